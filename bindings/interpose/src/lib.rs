//! What the libraries that stand in front of another's symbols share.

mod callers;
mod exceptions;
pub mod loader;

use std::env;

pub use callers::Callers;
pub use exceptions::HeldExceptions;
use macrotile::{Error, Result};

/// Joins literals into a `&CStr`.
#[macro_export]
macro_rules! symbol {
    ($($part:literal),+) => {
        const {
            match ::std::ffi::CStr::from_bytes_with_nul(concat!($($part),+, "\0").as_bytes()) {
                Ok(symbol) => symbol,
                Err(_) => panic!("a symbol ends in its only NUL"),
            }
        }
    };
}

/// The bytes of device memory that `MACROTILE_MEMORY_LIMIT` allows, if it is set.
pub fn memory_limit() -> Result<Option<usize>> {
    let limit = env::var("MACROTILE_MEMORY_LIMIT").ok().filter(|text| !text.is_empty());
    let parse = |text: String| {
        let rule = format!("{text:?} is not a number of bytes");
        text.trim().parse().map_err(|_| Error::argument("MACROTILE_MEMORY_LIMIT", rule))
    };
    limit.map(parse).transpose()
}
