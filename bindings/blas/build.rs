//! `dlclose` must not unmap the library: its threads, thread-local destructors and exit handlers
//! outlive the call that made them.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=../blas/build.rs");
}
