//! Macrotile.
pub use macrotile_runtime::*;
