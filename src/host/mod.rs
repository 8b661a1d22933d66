//! Products of matrices and arrays that lie in host memory.

pub(crate) mod arrays;
mod compaction;
pub(crate) mod gemm;
mod pipeline;
mod staging;
pub(crate) mod tiling;
