//! The arguments of the epilogue, in the main kernels and in the reduction.

use num_complex::Complex64;

use crate::{
    kernel::args::{EpilogueArgs, MatrixArgs, flag},
    problem::{
        dtype::DType,
        epilogue::{Activation, Axis, Gate},
        factor::Scaling,
        groups::Groups,
        layout::Matrix,
        operands::{Coefficient, Operands},
        product::Problem,
    },
};

impl EpilogueArgs {
    /// What the problem fixes.
    pub(super) fn new(problem: &Problem) -> Self {
        let bias = problem.epilogue.bias;
        let flags =
            flag::when(bias.is_some_and(|it| it.axis == Axis::Column), flag::BIAS_PER_COLUMN)
                | flag::when(bias.is_some_and(|it| it.dtype == DType::F32), flag::BIAS_IS_F32)
                | flag::when(problem.a.scaling == Scaling::Vector, flag::SCALE_A_VECTOR)
                | flag::when(problem.b.scaling == Scaling::Vector, flag::SCALE_B_VECTOR);
        Self {
            c: MatrixArgs::new(problem, Matrix::C),
            d: MatrixArgs::new(problem, Matrix::D),
            aux: MatrixArgs::new(problem, Matrix::Aux),
            flags,
            activation: problem.epilogue.activation as u32,
            ..Self::default()
        }
    }

    /// Adds one call's addresses and scalars.
    pub(super) fn bind(&mut self, problem: &Problem, operands: &Operands) {
        let split = |scalar| match scalar {
            Coefficient::Host(value) => (value, 0),
            Coefficient::Device(address) => (Complex64::ZERO, address),
        };
        (self.d.address, self.aux.address) = (operands.d, operands.aux);
        (self.bias, self.gate_bias) = (operands.bias, operands.gate_bias);
        (self.scale_d, self.amax) = (operands.scale_d, operands.amax);
        if let Some(groups) = problem.groups() {
            self.bind_groups(groups, problem, operands);
        }
        if operands.uses(problem, Matrix::C) {
            let (beta, address) = split(operands.beta);
            (self.beta_re, self.beta_im, self.beta_address) = (beta.re, beta.im, address);
            self.c.address = operands.c;
        }
        if operands.uses(problem, Matrix::A) {
            let (alpha, address) = split(operands.alpha);
            (self.alpha_re, self.alpha_im, self.alpha_address) = (alpha.re, alpha.im, address);
            if !problem.a.scaling.is_by_blocks() {
                (self.scale_a, self.scale_b) = (operands.scale_a, operands.scale_b);
                self.gate_scale = operands.gate_scale;
            }
            let interleaved = problem.epilogue.gate == Some(Gate::Interleaved);
            self.flags |= flag::when(interleaved && operands.gate < operands.a, flag::GATE_FIRST);
        }
        let terms = [self.c.address, self.bias, self.scale_a, self.scale_b, self.scale_d];
        let is_bare = (self.alpha_re, self.alpha_im) == (1.0, 0.0)
            && terms == [0; 5]
            && [self.aux.address, self.amax] == [0; 2]
            && problem.epilogue.activation == Activation::None;
        self.flags |= flag::when(is_bare, flag::BARE);
    }

    /// A vector that the call lacks keeps a pitch of 0, so that its address is 0 for every group.
    fn bind_groups(&mut self, groups: &Groups, problem: &Problem, operands: &Operands) {
        (self.scatter, self.columns) = (operands.scatter, problem.n as u32);
        let bias_bytes = problem.epilogue.bias.map_or(0, |bias| bias.dtype.bytes() as u32);
        self.bias_pitch = groups.bias_stride * bias_bytes;
        let pitch = |side: usize, scaling| {
            let is_read = scaling != Scaling::None && operands.uses(problem, Matrix::A);
            if is_read { groups.scale_strides[side] * size_of::<f32>() as u32 } else { 0 }
        };
        (self.scale_a_pitch, self.scale_b_pitch) =
            (pitch(0, problem.a.scaling), pitch(1, problem.b.scaling));
    }
}
