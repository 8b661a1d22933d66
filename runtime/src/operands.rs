//! What changes from call to call: addresses, scalars and the epilogue.

use std::str::FromStr;

use num_complex::Complex64;

use crate::{Batching, DType, Error, Layout, Matrix, Problem, Region, Result};

/// The function applied to each finished element.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Activation {
    /// The identity.
    #[default]
    None,
    /// max(x, 0), with NaN kept.
    Relu,
    /// GELU in its tanh form, as in hipBLASLt and cuBLASLt.
    Gelu,
    /// x / (1 + exp(-x)).
    Silu,
}

impl FromStr for Activation {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "none" => Ok(Self::None),
            "relu" => Ok(Self::Relu),
            "gelu" => Ok(Self::Gelu),
            "silu" => Ok(Self::Silu),
            _ => Err(Error::argument(
                "activation",
                format!("{text:?} is not none, relu, gelu or silu"),
            )),
        }
    }
}

/// The address of a vector in the output type that is added to every batch entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Bias {
    /// No bias.
    #[default]
    None,
    /// m values, one for each row of D.
    PerRow(u64),
    /// n values, one for each column of D.
    PerColumn(u64),
}

/// The address of f32 factors for an 8-bit input, shared by every batch entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scale {
    /// No scale.
    #[default]
    None,
    /// One value.
    PerTensor(u64),
    /// For A, one value for each row of D; for B, one for each column.
    PerRow(u64),
}

impl Bias {
    pub(crate) fn address(self) -> u64 {
        match self {
            Self::None => 0,
            Self::PerRow(address) | Self::PerColumn(address) => address,
        }
    }
}

impl Scale {
    pub(crate) fn address(self) -> u64 {
        match self {
            Self::None => 0,
            Self::PerTensor(address) | Self::PerRow(address) => address,
        }
    }
}

/// D = activation(alpha scale_a scale_b op(A) op(B) + beta C + bias), by device address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Operands {
    /// A. It and the scales are not read when alpha or k is 0.
    pub a: u64,
    /// B. It is not read when alpha or k is 0.
    pub b: u64,
    /// C. It is not read when beta is 0, and may be D itself.
    pub c: u64,
    /// D.
    pub d: u64,
    /// The product's factor.
    pub alpha: Complex64,
    /// C's factor.
    pub beta: Complex64,
    /// The bias.
    pub bias: Bias,
    /// The activation; real types only.
    pub activation: Activation,
    /// A's scale.
    pub scale_a: Scale,
    /// B's scale.
    pub scale_b: Scale,
}

impl Operands {
    /// D = op(A) op(B), with C set to D.
    pub fn new(a: u64, b: u64, d: u64) -> Self {
        Self {
            a,
            b,
            c: d,
            d,
            alpha: Complex64::ONE,
            beta: Complex64::ZERO,
            bias: Bias::None,
            activation: Activation::None,
            scale_a: Scale::None,
            scale_b: Scale::None,
        }
    }

    /// A matrix's address.
    pub fn address(&self, matrix: Matrix) -> u64 {
        [self.a, self.b, self.c, self.d][matrix as usize]
    }

    /// Whether the call touches a matrix at all.
    pub fn uses(&self, problem: &Problem, matrix: Matrix) -> bool {
        // Kernels see the scalars in their own precision, where a tiny one is zero.
        let double = matches!(problem.output.real(), DType::F64 | DType::I32);
        let nonzero = |x: Complex64| match double {
            true => x != Complex64::ZERO,
            false => x.re as f32 != 0.0 || x.im as f32 != 0.0,
        };
        !problem.is_empty()
            && match matrix {
                Matrix::A | Matrix::B => problem.k > 0 && nonzero(self.alpha),
                Matrix::C => nonzero(self.beta),
                Matrix::D => true,
            }
    }

    /// `problem` with the alignments that these addresses have. Pointer arrays keep theirs,
    /// since the entries cannot be seen from the host.
    pub fn aligned(&self, mut problem: Problem) -> Problem {
        if problem.batching != Batching::Pointers {
            for matrix in Matrix::ALL {
                let address = if self.uses(&problem, matrix) { self.address(matrix) } else { 0 };
                problem.layout_mut(matrix).alignment = Layout::alignment_of(address);
            }
        }
        problem
    }

    /// Checks these operands against a valid problem.
    pub fn validate(&self, problem: &Problem) -> Result<()> {
        self.validate_for_type(problem.input)?;
        if problem.is_empty() {
            return Ok(());
        }
        let pointers = problem.batching == Batching::Pointers;
        let d = problem.region(Matrix::D, self.d);
        let apart_from_d = |name, region: Region| match !pointers && region.overlaps(&d) {
            true => Err(Error::argument("d", format!("it overlaps {name}"))),
            false => Ok(()),
        };
        for matrix in Matrix::ALL.into_iter().rev().filter(|&matrix| self.uses(problem, matrix)) {
            let alignment = if pointers { 8 } else { problem.layout(matrix).alignment.into() };
            check_address(matrix.name(), self.address(matrix), alignment)?;
            let region = problem.region(matrix, self.address(matrix));
            let in_place = matrix == Matrix::C
                && self.c == self.d
                && (d.columns == 1 || region.column_pitch == d.column_pitch)
                && (d.entries == 1 || region.entry_pitch == d.entry_pitch);
            if matrix != Matrix::D && !in_place {
                apart_from_d(matrix.name(), region)?;
            }
        }
        let vector = |name, address, count: u64, dtype: DType| {
            check_address(name, address, dtype.real().bytes() as u64)?;
            apart_from_d(name, Region::contiguous(address, count * dtype.bytes() as u64))
        };
        match self.bias {
            Bias::None => {}
            Bias::PerRow(address) => vector("bias", address, problem.m, problem.output)?,
            Bias::PerColumn(address) => vector("bias", address, problem.n, problem.output)?,
        }
        for (name, scale, rows) in
            [("scale_a", self.scale_a, problem.m), ("scale_b", self.scale_b, problem.n)]
        {
            match scale {
                Scale::None => {}
                Scale::PerTensor(address) => vector(name, address, 1, DType::F32)?,
                Scale::PerRow(address) => vector(name, address, rows, DType::F32)?,
            }
        }
        Ok(())
    }

    fn validate_for_type(&self, input: DType) -> Result<()> {
        let (complex, scaled) = (input.is_complex(), input.bytes() == 1);
        let rules = [
            ("alpha", !complex && self.alpha.im != 0.0, "takes real scalars"),
            ("beta", !complex && self.beta.im != 0.0, "takes real scalars"),
            ("activation", complex && self.activation != Activation::None, "takes no activation"),
            ("scale_a", !scaled && self.scale_a != Scale::None, "takes no scales; 8-bit types do"),
            ("scale_b", !scaled && self.scale_b != Scale::None, "takes no scales; 8-bit types do"),
        ];
        match rules.into_iter().find(|rule| rule.1) {
            Some((name, _, rule)) => Err(Error::argument(name, format!("{input} {rule}"))),
            None => Ok(()),
        }
    }
}

fn check_address(name: &'static str, address: u64, alignment: u64) -> Result<()> {
    if address == 0 {
        return Err(Error::argument(name, "it is null"));
    }
    if address >= 1 << 63 || !address.is_multiple_of(alignment) {
        let rule = format!("{address:#x} is not a device address aligned to {alignment} bytes");
        return Err(Error::argument(name, rule));
    }
    Ok(())
}
