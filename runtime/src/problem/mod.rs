//! What a caller asks for. A [`Problem`](product::Problem) is all that selects a kernel, and
//! [`Operands`](operands::Operands) are the addresses and scalars of one call.

pub(crate) mod dtype;
pub(crate) mod epilogue;
pub(crate) mod factor;
pub(crate) mod family;
pub(crate) mod groups;
pub(crate) mod layout;
mod names;
pub(crate) mod operands;
pub(crate) mod packing;
pub(crate) mod product;
pub(crate) mod region;
mod stored;
