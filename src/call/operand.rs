//! The arrays that a product can have, and the reasons for which one is turned away.

use std::fmt;

use macrotile_runtime::Error;

/// An array's part in a product.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(
    missing_docs,
    reason = "they are the fields of `RawGemm`, with `Out` for D, and the groups' ends and indices"
)]
pub enum Operand {
    A,
    B,
    C,
    Out,
    Gate,
    Aux,
    Bias,
    GateBias,
    ScaleA,
    ScaleB,
    GateScale,
    Alpha,
    Beta,
    Offsets,
    Rows,
    OutRows,
    ScaleOut,
    Amax,
}

/// One value for each [`Operand`], indexed by it.
pub type PerOperand<T> = [T; Operand::ALL.len()];

impl Operand {
    /// Every one, in order.
    pub const ALL: [Self; 18] = {
        use Operand::*;
        [
            A, B, C, Out, Gate, Aux, Bias, GateBias, ScaleA, ScaleB, GateScale, Alpha, Beta,
            Offsets, Rows, OutRows, ScaleOut, Amax,
        ]
    };

    /// The groups' ends, and the indices to gather and to scatter by.
    pub const INDICES: [Self; 3] = [Self::Offsets, Self::Rows, Self::OutRows];

    /// The argument's name.
    pub fn name(self) -> &'static str {
        match self {
            Self::A => "a",
            Self::B => "b",
            Self::C => "c",
            Self::Out => "out",
            Self::Gate => "gate",
            Self::Aux => "aux",
            Self::Bias => "bias",
            Self::GateBias => "gate_bias",
            Self::ScaleA => "scale_a",
            Self::ScaleB => "scale_b",
            Self::GateScale => "gate_scale",
            Self::Alpha => "alpha",
            Self::Beta => "beta",
            Self::Offsets => "offsets",
            Self::Rows => "rows",
            Self::OutRows => "out_rows",
            Self::ScaleOut => "scale_out",
            Self::Amax => "amax",
        }
    }

    /// Whether a product writes it.
    pub fn is_result(self) -> bool {
        matches!(self, Self::Out | Self::Aux | Self::Amax)
    }

    /// Whether it is one number.
    pub(super) fn is_scalar(self) -> bool {
        matches!(self, Self::Alpha | Self::Beta | Self::ScaleOut | Self::Amax)
    }

    /// Whether it has rows and columns of its own, unlike a bias, a scale or a scalar.
    pub(super) fn is_matrix(self) -> bool {
        matches!(self, Self::A | Self::B | Self::C | Self::Out | Self::Gate | Self::Aux)
    }

    /// Whether it broadcasts to the result's shape, which lacks the axis of a vector factor.
    pub(super) fn follows_result(self) -> bool {
        matches!(self, Self::C | Self::Out | Self::Aux | Self::Bias | Self::GateBias)
    }
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Why a product of arrays did not run.
#[derive(Debug)]
pub enum Rejection {
    /// An array has the wrong shape, as the message says.
    Shape(String),
    /// No kernel can address this array where it lies. A row-major array of this shape can stand in
    /// for it: the shape keeps a length of 1 for the broadcast axes that need not be expanded.
    Layout(Operand, Vec<u64>),
    /// Anything else.
    Failure(Error),
}

impl From<Error> for Rejection {
    fn from(error: Error) -> Self {
        Self::Failure(error)
    }
}
