//! `libmacrotile.so`. `types.rs`, `calls.rs` and `weights.rs` are the source of `macrotile.h`.

#![allow(non_camel_case_types, reason = "these are C's names")]

mod arguments;
mod boundary;
mod by_name;
mod calls;
mod miopen;
mod sized;
mod types;
mod weights;
