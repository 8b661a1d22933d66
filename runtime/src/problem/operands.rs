//! What changes from call to call: addresses and scalars.

use num_complex::Complex64;

use crate::{
    error::{Error, Result},
    problem::{
        dtype::DType,
        epilogue::Gate,
        factor::Scaling,
        groups::{Cut, Groups},
        layout::{Batching, Layout, Matrix},
        product::Problem,
        region::Region,
    },
};

/// Alpha or beta.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Coefficient {
    /// A value that the host knows.
    Host(Complex64),
    /// The device address of a value of [`Problem::scalar_dtype`], which is read when the kernel
    /// runs. The matrices that it multiplies must be there even if it is 0, though nothing in them
    /// then reaches D.
    Device(u64),
}

impl Coefficient {
    /// 0, on the host.
    pub const ZERO: Self = Self::Host(Complex64::ZERO);
    /// 1, on the host.
    pub const ONE: Self = Self::Host(Complex64::ONE);

    /// Whether kernels that write `output` are known to see 0. In their precision a tiny value is.
    pub fn is_zero(self, output: DType) -> bool {
        match self {
            Self::Device(_) => false,
            Self::Host(x) if matches!(output.real(), DType::F64 | DType::I32) => {
                x == Complex64::ZERO
            }
            Self::Host(x) => x.re as f32 == 0.0 && x.im as f32 == 0.0,
        }
    }
}

impl From<Complex64> for Coefficient {
    fn from(value: Complex64) -> Self {
        Self::Host(value)
    }
}

impl From<f64> for Coefficient {
    fn from(value: f64) -> Self {
        Self::Host(value.into())
    }
}

/// The device addresses and scalars of one call. What the [`Problem`] does not have is 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Operands {
    /// A. The factors and their scales are not read when alpha or k is 0.
    pub a: u64,
    /// B.
    pub b: u64,
    /// C. It is not read when beta is 0, and may be D itself.
    pub c: u64,
    /// D.
    pub d: u64,
    /// The gate's first element. An interleaved gate's is the one before or after A's.
    pub gate: u64,
    /// The activation's argument, which is written.
    pub aux: u64,
    /// The product's factor.
    pub alpha: Coefficient,
    /// C's factor.
    pub beta: Coefficient,
    /// The bias.
    pub bias: u64,
    /// The gate's bias, which a gated problem with a bias needs too.
    pub gate_bias: u64,
    /// A's scales.
    pub scale_a: u64,
    /// B's scales.
    pub scale_b: u64,
    /// The gate's scales, which a gated problem needs if A has scales.
    pub gate_scale: u64,
    /// For the block scales of A and its gate, and of B: the elements from one line's to the next,
    /// and from one block's to the next along k. Without them, each line's follow one another.
    pub block_strides: [Option<[u32; 2]>; 2],
    /// For a D of 8-bit floats, if not 0: an f32 that multiplies each result before it is rounded.
    pub scale_d: u64,
    /// Likewise, an f32 that receives the largest magnitude of any result before that scale.
    pub amax: u64,
    /// Whether `amax` is only ever raised, as for a later part of one product.
    pub raises_amax: bool,
    /// An i32 for each of the [`Groups`]: where it ends.
    pub ends: u64,
    /// An i32 for each of the product's n columns: which of B's it multiplies.
    pub gather: u64,
    /// An i32 for each of them: which column of C, D and `aux` is its own. Each must occur once.
    pub scatter: u64,
}

impl Operands {
    /// D = op(A) op(B), with C set to D.
    pub fn new(a: u64, b: u64, d: u64) -> Self {
        Self {
            a,
            b,
            c: d,
            d,
            gate: 0,
            aux: 0,
            alpha: Coefficient::ONE,
            beta: Coefficient::ZERO,
            bias: 0,
            gate_bias: 0,
            scale_a: 0,
            scale_b: 0,
            gate_scale: 0,
            block_strides: [None; 2],
            scale_d: 0,
            amax: 0,
            raises_amax: false,
            ends: 0,
            gather: 0,
            scatter: 0,
        }
    }

    /// Where a matrix's [region](Problem::region) starts. A's takes in an interleaved gate.
    pub fn address(&self, problem: &Problem, matrix: Matrix) -> u64 {
        match matrix {
            Matrix::A if problem.epilogue.gate == Some(Gate::Interleaved) => self.a.min(self.gate),
            _ => [self.a, self.b, self.c, self.d, self.gate, self.aux][matrix as usize],
        }
    }

    /// The elements from one line's scales to the next, and from one block's to the next along k.
    pub fn scale_strides(&self, problem: &Problem, side: usize) -> [u32; 2] {
        self.block_strides[side].unwrap_or([problem.scale_counts(side)[1] as u32, 1])
    }

    /// The elements from a side's first scale to just past its last, in one group.
    pub fn scale_span(&self, problem: &Problem, side: usize) -> u64 {
        let (counts, strides) = (problem.scale_counts(side), self.scale_strides(problem, side));
        let last = |axis: usize| Some(counts[axis].checked_sub(1)? * u64::from(strides[axis]));
        last(0).zip(last(1)).map_or(0, |(line, block)| line.saturating_add(block) + 1)
    }

    /// Whether the call touches a matrix at all.
    #[inline(always)]
    pub fn uses(&self, problem: &Problem, matrix: Matrix) -> bool {
        !problem.is_empty()
            && problem.has(matrix)
            && match matrix {
                Matrix::C => !self.beta.is_zero(problem.output),
                Matrix::D | Matrix::Aux => true,
                _ => problem.k > 0 && !self.alpha.is_zero(problem.output),
            }
    }

    /// `problem` with what only these operands show: whether C is read, and the alignments.
    /// Pointer arrays keep theirs, since the entries cannot be seen from the host.
    #[inline]
    pub fn aligned(&self, mut problem: Problem) -> Problem {
        problem.epilogue.reads_c = !self.beta.is_zero(problem.output);
        if problem.batching != Batching::Pointers {
            for matrix in [Matrix::Gate, Matrix::Aux, Matrix::A, Matrix::B, Matrix::C, Matrix::D] {
                if problem.has(matrix) {
                    let used = self.uses(&problem, matrix);
                    let address = if used { self.address(&problem, matrix) } else { 0 };
                    problem.layout_mut(matrix).alignment = Layout::alignment_of(address);
                }
            }
        }
        problem
    }

    /// Checks these operands against a valid problem.
    pub fn validate(&self, problem: &Problem) -> Result<()> {
        self.validate_scalars(problem)?;
        if problem.is_empty() {
            return Ok(());
        }
        self.validate_presence(problem)?;
        let pointers = problem.batching == Batching::Pointers;
        self.visit_matrices(
            problem,
            #[inline(always)]
            |matrix| {
                let alignment = if pointers { 8 } else { problem.layout(matrix).alignment.into() };
                check_address(matrix.name(), self.address(problem, matrix), alignment)
            },
        )?;
        self.visit_vectors(problem, |name, address, count, dtype| match count {
            0 => Ok(()),
            _ => check_address(name, address, dtype.real().bytes() as u64),
        })?;
        if self.amax != 0 {
            let (others, written) = (Self { amax: 0, ..*self }, Region::contiguous(self.amax, 4));
            if let Some(name) = others.first_overlap(problem, &written, |_| false) {
                return Err(Error::argument("amax", format!("it overlaps {name}")));
            }
        }
        for result in [Matrix::D, Matrix::Aux] {
            if !pointers && problem.has(result) {
                let written = problem.region(result, self.address(problem, result));
                let spared = |matrix| {
                    matrix == result || (matrix == Matrix::C && self.holds_c(problem, result))
                };
                if let Some(name) = self.first_overlap(problem, &written, spared) {
                    return Err(Error::argument(result.name(), format!("it overlaps {name}")));
                }
            }
        }
        Ok(())
    }

    /// The name of the first operand in use that shares a byte with `region`, other than the
    /// matrices that are `spared`. The entries of pointer arrays cannot be seen.
    pub(crate) fn first_overlap(
        &self,
        problem: &Problem,
        region: &Region,
        spared: impl Fn(Matrix) -> bool,
    ) -> Option<&'static str> {
        let matrices = self.visit_matrices(
            problem,
            #[inline(always)]
            |matrix| {
                let overlaps = problem.batching != Batching::Pointers
                    && !spared(matrix)
                    && problem.region(matrix, self.address(problem, matrix)).overlaps(region);
                if overlaps { Err(matrix.name()) } else { Ok(()) }
            },
        );
        let vectors = |()| {
            self.visit_vectors(problem, |name, address, count, dtype| {
                let own = Region::contiguous(address, count.saturating_mul(dtype.bytes() as u64));
                if own.overlaps(region) { Err(name) } else { Ok(()) }
            })
        };
        matrices.and_then(vectors).err()
    }

    /// Gives `visit` each matrix that the call touches, until it fails. Every call comes through
    /// here, and spelled out, each matrix's own case is settled by the compiler.
    #[inline(always)]
    fn visit_matrices<E>(
        &self,
        problem: &Problem,
        visit: impl Fn(Matrix) -> Result<(), E>,
    ) -> Result<(), E> {
        let if_used = std::convert::identity(
            #[inline(always)]
            |matrix| if self.uses(problem, matrix) { visit(matrix) } else { Ok(()) },
        );
        if_used(Matrix::Aux)?;
        if_used(Matrix::Gate)?;
        if_used(Matrix::D)?;
        if_used(Matrix::C)?;
        if_used(Matrix::B)?;
        if_used(Matrix::A)
    }

    /// Whether C is D itself, element for element. `aux` is written first, so it cannot be C.
    fn holds_c(&self, problem: &Problem, result: Matrix) -> bool {
        result == Matrix::D
            && self.c == self.d
            && (problem.n == 1 || problem.c.ld == problem.d.ld)
            && (problem.entries(result) == 1 || problem.c.stride == problem.d.stride)
    }

    /// Gives `visit` the name, address, length and type of each vector and device scalar that the
    /// call has, until it fails. Most calls have none, and then this costs a few tests.
    #[inline(always)]
    fn visit_vectors<E>(
        &self,
        problem: &Problem,
        mut visit: impl FnMut(&'static str, u64, u64, DType) -> Result<(), E>,
    ) -> Result<(), E> {
        let gated = problem.epilogue.gate.is_some();
        let groups = problem.groups().unwrap_or(const { &Groups::new(Cut::N) });
        let before_last_group = |stride| problem.batch.saturating_sub(1) * u64::from(stride);
        if let Some(bias) = problem.epilogue.bias {
            let length = before_last_group(groups.bias_stride) + problem.axis_length(bias.axis);
            visit("bias", self.bias, length, bias.dtype)?;
            if gated {
                visit("gate_bias", self.gate_bias, length, bias.dtype)?;
            }
        }
        let scales = [
            ("scale_a", self.scale_a, problem.a.scaling, 0),
            ("scale_b", self.scale_b, problem.b.scaling, 1),
            (
                "gate_scale",
                self.gate_scale,
                if gated { problem.a.scaling } else { Scaling::None },
                0,
            ),
        ];
        for (name, address, scaling, side) in scales {
            if scaling != Scaling::None {
                let length = match self.scale_span(problem, side) {
                    0 => 0,
                    own => before_last_group(groups.scale_strides[side]).saturating_add(own),
                };
                visit(name, address, length, DType::F32)?;
            }
        }
        for (name, address) in [("scale_d", self.scale_d), ("amax", self.amax)] {
            if address != 0 {
                visit(name, address, 1, DType::F32)?;
            }
        }
        for (name, scalar) in [("alpha", &self.alpha), ("beta", &self.beta)] {
            if let Coefficient::Device(address) = *scalar {
                visit(name, address, 1, problem.scalar_dtype())?;
            }
        }
        if problem.groups().is_some() {
            visit("ends", self.ends, problem.batch, DType::I32)?;
        }
        if groups.gather_from.is_some() {
            visit("gather", self.gather, problem.n, DType::I32)?;
        }
        if groups.scatter { visit("scatter", self.scatter, problem.n, DType::I32) } else { Ok(()) }
    }

    fn validate_scalars(&self, problem: &Problem) -> Result<()> {
        let input = problem.input();
        for (name, scalar) in [("alpha", self.alpha), ("beta", self.beta)] {
            if matches!(scalar, Coefficient::Host(x) if x.im != 0.0) && !input.is_complex() {
                return Err(Error::argument(name, format!("{input} takes real scalars")));
            }
        }
        if problem.epilogue.gate.is_some() && !self.beta.is_zero(problem.output) {
            return Err(Error::argument(
                "c",
                "a product with a gate takes no C, so beta must be 0",
            ));
        }
        Ok(())
    }

    /// An address that the problem has no use for would be dropped without a word.
    fn validate_presence(&self, problem: &Problem) -> Result<()> {
        let epilogue = &problem.epilogue;
        let (gated, scales_a) = (epilogue.gate.is_some(), problem.a.scaling != Scaling::None);
        let optional = [
            ("gate", self.gate, gated),
            ("aux", self.aux, epilogue.aux.is_some()),
            ("bias", self.bias, epilogue.bias.is_some()),
            ("gate_bias", self.gate_bias, gated && epilogue.bias.is_some()),
            ("scale_a", self.scale_a, scales_a),
            ("scale_b", self.scale_b, problem.b.scaling != Scaling::None),
            ("gate_scale", self.gate_scale, gated && scales_a),
            ("ends", self.ends, problem.groups().is_some()),
            ("gather", self.gather, problem.groups().is_some_and(|it| it.gather_from.is_some())),
            ("scatter", self.scatter, problem.groups().is_some_and(|it| it.scatter)),
        ];
        for (name, address, has) in optional {
            if address != 0 && !has {
                return Err(Error::argument(name, "it is given, but the problem has none"));
            }
        }
        for (name, address) in [("scale_d", self.scale_d), ("amax", self.amax)] {
            if address != 0 && !problem.output.is_fp8() {
                let rule = format!("it goes with a result of 8-bit floats, not {}", problem.output);
                return Err(Error::argument(name, rule));
            }
        }
        if self.block_strides != [None; 2] && !problem.a.scaling.is_by_blocks() {
            return Err(Error::argument("block_strides", "the problem has no block scales"));
        }
        let interleaved = epilogue.gate == Some(Gate::Interleaved) && self.uses(problem, Matrix::A);
        if interleaved && self.a.abs_diff(self.gate) != problem.input().bytes() as u64 {
            let rule = "interleaved, it must start one element before or after a";
            return Err(Error::argument("gate", rule));
        }
        Ok(())
    }
}

fn check_address(name: &'static str, address: u64, alignment: u64) -> Result<()> {
    if address == 0 {
        return Err(Error::argument(name, "it is null"));
    }
    // Alignments are powers of two, and a mask spares every call several divisions.
    if address >= 1 << 63 || address & (alignment - 1) != 0 {
        let rule = format!("{address:#x} is not a device address aligned to {alignment} bytes");
        return Err(Error::argument(name, rule));
    }
    Ok(())
}
