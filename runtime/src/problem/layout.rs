//! The matrices of a problem, and how each lies in memory.

use serde::{Deserialize, Serialize};

use crate::problem::groups::{Cut, Groups};

/// How the entries of a batch are found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Batching {
    /// Plain GEMM: at most one entry, and BLAS's rule for leading dimensions.
    #[default]
    Single,
    /// Entries lie a fixed stride apart. The columns of A and of B may overlap.
    Strided,
    /// Each matrix address points at a device array of `batch` addresses. The columns of A and
    /// of B may overlap.
    Pointers,
    /// Entries are groups of different sizes. A matrix that each group
    /// [has to itself](Matrix::repeats_for) is strided, and the other strides do not matter.
    Grouped(Groups),
}

/// How one column-major matrix lies in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Layout {
    /// Elements from one column to the next.
    pub ld: u64,
    /// Elements from one batch entry to the next; 0 repeats an input.
    pub stride: u64,
    /// A power of two that divides the matrix's address (every entry's, for pointer arrays).
    /// Nothing is gained past 16.
    pub alignment: u32,
}

impl Layout {
    /// The best `alignment` that is true of an address.
    pub fn alignment_of(address: u64) -> u32 {
        1 << address.trailing_zeros().min(4)
    }
}

/// One of a problem's matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Matrix {
    /// The left factor.
    A,
    /// The right factor.
    B,
    /// The addend.
    C,
    /// The result.
    D,
    /// A second left factor, whose product is activated and multiplies A's.
    Gate,
    /// A second result, which receives the activation's argument.
    Aux,
}

impl Matrix {
    /// The four that every problem has, in order.
    pub const ALL: [Self; 4] = [Self::A, Self::B, Self::C, Self::D];
    /// Those that a main loop reads, in the order of its arguments.
    pub const FACTORS: [Self; 3] = [Self::A, Self::B, Self::Gate];

    /// The argument's name.
    pub fn name(self) -> &'static str {
        ["a", "b", "c", "d", "gate", "aux"][self as usize]
    }

    /// The name of its leading dimension.
    pub fn ld_name(self) -> &'static str {
        ["lda", "ldb", "ldc", "ldd", "ld_gate", "ld_aux"][self as usize]
    }

    /// The name of its batch stride.
    pub fn stride_name(self) -> &'static str {
        ["stride_a", "stride_b", "stride_c", "stride_d", "stride_gate", "stride_aux"][self as usize]
    }

    /// Whether a main loop reads it.
    pub fn is_factor(self) -> bool {
        matches!(self, Self::A | Self::B | Self::Gate)
    }

    /// Whether a call writes it.
    pub fn is_result(self) -> bool {
        matches!(self, Self::D | Self::Aux)
    }

    /// Whether each group has one to itself. It has a part of any other matrix.
    pub fn repeats_for(self, cut: Cut) -> bool {
        match self {
            Self::A | Self::Gate => cut == Cut::N,
            Self::B => cut == Cut::M,
            Self::C | Self::D | Self::Aux => cut == Cut::K,
        }
    }

    /// A factor's index in arrays that describe the two sides of the product. The gate is on A's.
    pub fn side(self) -> usize {
        usize::from(self == Self::B)
    }
}
