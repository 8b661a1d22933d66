//! The one lowering from what a caller describes to a `Problem` and its `Operands`.
//!
//! Arrays of any rank [fold](folded) into [GEMMs](gemm) of [matrices](matrix) in either order, and
//! each of those lowers to the runtime's column-major terms. Front ends only fill these structs in.

pub(crate) mod array;
pub(crate) mod array_gemm;
pub(crate) mod array_groups;
mod array_scales;
pub(crate) mod folded;
pub(crate) mod gemm;
pub(crate) mod launch;
pub(crate) mod matrix;
pub(crate) mod operand;
pub(crate) mod terms;
