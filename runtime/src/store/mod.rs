//! Compiled kernels on disk: the cache, and bundles.

pub(crate) mod bundle;
pub(crate) mod files;
mod limit;
pub(crate) mod manifest;
