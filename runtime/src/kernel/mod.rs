//! The kernels that a plan can launch: their names, their arguments, and the numbers that their
//! source is given.

pub mod args;
pub(crate) mod config;
pub(crate) mod entry;
pub(crate) mod fusion;
pub(crate) mod group_tiling;
pub(crate) mod reduce;
pub(crate) mod repack;
pub(crate) mod slicing;
pub(crate) mod source;
