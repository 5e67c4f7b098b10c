//! Tells the build scripts of dependent crates where the headers are, in `DEP_FXTRACE_C_INCLUDE`.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::metadata=include={}/include", env!("CARGO_MANIFEST_DIR"));
}
