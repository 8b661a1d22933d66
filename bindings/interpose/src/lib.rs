//! What the libraries that stand in front of another's symbols share.

mod callers;
mod exceptions;
pub mod loader;

pub use callers::Callers;
pub use exceptions::HeldExceptions;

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
