//! `include_dir!` cannot tell Cargo when a file is added to a directory that it embeds.

fn main() {
    println!("cargo::rerun-if-changed=solutions");
    println!("cargo::rerun-if-changed=logic");
}
