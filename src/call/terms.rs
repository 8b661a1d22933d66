//! The optional operands as a caller sees them: the bias, the scales, the gate and the groups.

use macrotile_runtime::{Axis, Cut, Scaling};

use crate::call::matrix::RawMatrix;

/// The address of a vector that is added to every batch entry.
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

impl Bias {
    /// A bias along `axis`, or none.
    pub fn new(axis: Option<Axis>, address: u64) -> Self {
        match axis {
            None => Self::None,
            Some(Axis::Row) => Self::PerRow(address),
            Some(Axis::Column) => Self::PerColumn(address),
        }
    }

    pub(super) fn split(self) -> (Option<Axis>, u64) {
        match self {
            Self::None => (None, 0),
            Self::PerRow(address) => (Some(Axis::Row), address),
            Self::PerColumn(address) => (Some(Axis::Column), address),
        }
    }

    pub(super) fn transposed(self) -> Self {
        match self {
            Self::None => Self::None,
            Self::PerRow(address) => Self::PerColumn(address),
            Self::PerColumn(address) => Self::PerRow(address),
        }
    }
}

/// The address of a factor's f32 scales, shared by every batch entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scale {
    /// No scale.
    #[default]
    None,
    /// One value.
    PerTensor(u64),
    /// For A, one value for each row of D; for B, one for each column.
    PerRow(u64),
    /// The same for each 128 of k. The inputs must be 8-bit floats, both scaled by blocks.
    Block1x128(u64),
    /// The same, but 128 rows of A, or columns of B, share theirs.
    Block128x128(u64),
}

impl Scale {
    /// Scales of any kind.
    pub fn new(scaling: Scaling, address: u64) -> Self {
        match scaling {
            Scaling::None => Self::None,
            Scaling::Tensor => Self::PerTensor(address),
            Scaling::Vector => Self::PerRow(address),
            Scaling::Block1x128 => Self::Block1x128(address),
            Scaling::Block128x128 => Self::Block128x128(address),
        }
    }

    pub(super) fn split(self) -> (Scaling, u64) {
        match self {
            Self::None => (Scaling::None, 0),
            Self::PerTensor(address) => (Scaling::Tensor, address),
            Self::PerRow(address) => (Scaling::Vector, address),
            Self::Block1x128(address) => (Scaling::Block1x128, address),
            Self::Block128x128(address) => (Scaling::Block128x128, address),
        }
    }
}

/// One of the product's two factors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The left one.
    A,
    /// The right one.
    B,
}

/// A matrix that takes one factor's place in a second product. That product is activated, and
/// multiplies the first, element by element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawGate {
    /// The factor whose place it takes. D must be column-major for A, and row-major for B.
    pub side: Side,
    /// It has that factor's type, sides and order, or is interleaved with it: the two have the same
    /// strides, with 2 along m or n, and start one element apart.
    pub matrix: RawMatrix,
}

/// How a product is cut into groups: see [`Groups`](crate::Groups). Here m counts the rows of D as
/// the caller sees it, and n its columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawGroups {
    /// What is cut. A matrix that each group has to itself is found by its `batch_stride`.
    pub cut: Cut,
    /// The address of an i32 for each group: where it ends.
    pub ends: u64,
    /// With a cut of m, the address of an i32 for each of the product's rows: which of A's it
    /// multiplies. A and D must be row-major. With a cut of n, likewise for the columns of B.
    pub gather: Option<u64>,
    /// The like indices into C, D and `aux`. Each must occur once.
    pub scatter: Option<u64>,
    /// Elements from one group's bias to the next, in the gate's too. With 0 they share one.
    pub bias_stride: u64,
    /// The same for the scales of A and of B. A gate's go with those of its side.
    pub scale_strides: [u64; 2],
}

impl RawGroups {
    /// Groups that share any bias and scales, with no indices.
    pub fn new(cut: Cut, ends: u64) -> Self {
        Self { cut, ends, gather: None, scatter: None, bias_stride: 0, scale_strides: [0; 2] }
    }

    pub(super) fn transposed(self) -> Self {
        let cut = match self.cut {
            Cut::M => Cut::N,
            Cut::N => Cut::M,
            Cut::K => Cut::K,
        };
        Self { cut, scale_strides: [self.scale_strides[1], self.scale_strides[0]], ..self }
    }
}
