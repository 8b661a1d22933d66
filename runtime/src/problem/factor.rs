//! A factor of the product: its type, its operation, its layout and its scales.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{
    error::{Error, Result, serde_as_text},
    problem::{dtype::DType, layout::Layout, packing::Packing},
};

/// A or B.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Factor {
    /// The element type.
    pub dtype: DType,
    /// What is done to the stored matrix before the product.
    pub op: Op,
    /// How it lies in memory.
    pub layout: Layout,
    /// The f32 scales that multiply it.
    pub scaling: Scaling,
    /// If it is a packed weight, how. Only a transposed A can be one. `dtype` is then what its
    /// codes decode to, and its layout counts bytes.
    pub packing: Option<Packing>,
}

/// How many scales a factor has. Every batch entry shares them.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum Scaling {
    /// None.
    #[default]
    None,
    /// One.
    Tensor,
    /// For A, one for each row of D; for B, one for each column.
    Vector,
    /// The same for each 128 of k. The inputs must be 8-bit floats, both scaled by blocks.
    #[serde(rename = "block_1x128")]
    Block1x128,
    /// The same, but 128 rows of A, or columns of B, share theirs.
    #[serde(rename = "block_128x128")]
    Block128x128,
}

impl Scaling {
    /// The k that a block's scale covers.
    pub const BLOCK: u64 = 128;

    /// Whether the scales change along k, so that the main loop must apply them.
    pub fn is_by_blocks(self) -> bool {
        matches!(self, Self::Block1x128 | Self::Block128x128)
    }

    /// Which scale goes with an element, if any does, for scales with these `strides` across lines
    /// and along k.
    pub fn index(self, line: u64, k: u64, strides: [u32; 2]) -> Option<u64> {
        let [across, along] = match self {
            Self::None => return None,
            Self::Tensor => [0, 0],
            Self::Vector => [line, 0],
            Self::Block1x128 => [line, k / Self::BLOCK],
            Self::Block128x128 => [line / Self::BLOCK, k / Self::BLOCK],
        };
        Some(across * u64::from(strides[0]) + along * u64::from(strides[1]))
    }

    /// How many scales there are across a factor's `lines`, which are A's rows or B's columns, and
    /// how many along k.
    pub fn counts(self, lines: u64, k: u64) -> [u64; 2] {
        match self {
            Self::None => [0, 0],
            Self::Tensor => [1, 1],
            Self::Vector => [lines, 1],
            Self::Block1x128 => [lines, k.div_ceil(Self::BLOCK)],
            Self::Block128x128 => [lines, k].map(|size| size.div_ceil(Self::BLOCK)),
        }
    }
}

/// What is done to an input before the product.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Op {
    /// Nothing.
    #[default]
    N,
    /// Transpose.
    T,
    /// Conjugate transpose. For real types it is the same as `T`.
    C,
}

/// The operations on A and on B, written `NN`, `TN`, `NC` and so on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Trans(pub Op, pub Op);

impl Trans {
    /// The four pairs that need kernels of their own; conjugation is a run-time flag.
    pub const LAYOUTS: [Self; 4] =
        [Self(Op::N, Op::N), Self(Op::N, Op::T), Self(Op::T, Op::N), Self(Op::T, Op::T)];

    /// The same pair with `T` for `C`.
    pub fn layout(self) -> Self {
        Self(self.0.min(Op::T), self.1.min(Op::T))
    }

    /// For A and for B, whether neighbours along k are neighbours in memory.
    pub fn k_major(self) -> [bool; 2] {
        [self.0 != Op::N, self.1 == Op::N]
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl FromStr for Op {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim() {
            "N" | "n" => Ok(Self::N),
            "T" | "t" => Ok(Self::T),
            "C" | "c" => Ok(Self::C),
            _ => Err(Error::argument("trans", format!("{text:?} is not N, T or C"))),
        }
    }
}

impl fmt::Display for Trans {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.0, self.1)
    }
}

impl FromStr for Trans {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let pair = text.trim().split_at_checked(1);
        pair.and_then(|(a, b)| Some(Self(a.parse().ok()?, b.parse().ok()?))).ok_or_else(|| {
            Error::argument("trans", format!("{text:?} is not two of the letters N, T and C"))
        })
    }
}

serde_as_text!(Op);
serde_as_text!(Trans);
