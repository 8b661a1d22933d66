//! The committed header is what cbindgen makes of the source.

use std::{env, fs};

#[test]
fn the_header_is_current() {
    let config = cbindgen::Config::from_file("cbindgen.toml").unwrap();
    let sources = cbindgen::Builder::new()
        .with_config(config)
        .with_src("src/types.rs")
        .with_src("src/calls.rs")
        .with_src("src/weights.rs");
    let mut header = Vec::new();
    sources.generate().unwrap().write(&mut header);
    if env::var_os("UPDATE_HEADER").is_some() {
        fs::write("include/macrotile.h", &header).unwrap();
    }
    let current = fs::read("include/macrotile.h").unwrap() == header;
    assert!(current, "run `UPDATE_HEADER=1 cargo test -p macrotile-c`");
}
