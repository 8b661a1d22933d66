//! Settings that come from environment variables. One that is empty counts as unset.

use std::{env, str::FromStr};

use crate::error::{Error, Result};

/// Whether `MACROTILE_BATCH_INVARIANT` turns batch-invariant mode on.
pub fn batch_invariant() -> Result<bool> {
    const NAME: &str = "MACROTILE_BATCH_INVARIANT";
    match parsed::<String>(NAME, "0 or 1")?.as_deref() {
        None | Some("0") => Ok(false),
        Some("1") => Ok(true),
        Some(other) => Err(Error::argument(NAME, format!("{other:?} is not 0 or 1"))),
    }
}

/// `MACROTILE_BACKGROUND_THREADS`: how many threads may compile kernels before they are needed.
pub fn background_threads() -> Result<Option<usize>> {
    parsed("MACROTILE_BACKGROUND_THREADS", "a number of threads")
}

/// `MACROTILE_MEMORY_LIMIT`: the bytes of device memory that a preloaded library may take.
pub fn memory_limit() -> Result<Option<usize>> {
    parsed("MACROTILE_MEMORY_LIMIT", "a number of bytes")
}

/// `MACROTILE_CACHE_LIMIT`, in bytes.
pub(crate) fn cache_limit() -> Result<Option<u64>> {
    parsed("MACROTILE_CACHE_LIMIT", "a number of bytes")
}

/// A variable's value, or an error that says what was `expected`.
fn parsed<T: FromStr>(name: &'static str, expected: &str) -> Result<Option<T>> {
    let Some(text) = env::var_os(name).filter(|text| !text.is_empty()) else { return Ok(None) };
    let value = text.to_str().and_then(|text| text.parse().ok());
    value.map(Some).ok_or_else(|| Error::argument(name, format!("{text:?} is not {expected}")))
}
