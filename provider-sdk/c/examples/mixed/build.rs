//! Compiles the C half against the headers of the `fxtrace-c` that is linked.

fn main() {
    let headers = std::env::var("DEP_FXTRACE_C_INCLUDE").unwrap();
    println!("cargo::rerun-if-changed=codec.c");
    println!("cargo::rerun-if-changed={headers}");
    cc::Build::new().file("codec.c").include(headers).compile("codec");
}
