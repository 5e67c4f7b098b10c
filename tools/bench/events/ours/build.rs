//! Writes the functions of `sites-worker`, whose names must be literals.

use std::path::Path;

const SITES: usize = 5000;

fn main() -> std::io::Result<()> {
    let table = |name: &str, function: fn(usize) -> String| {
        let functions: Vec<_> = (0..SITES).map(function).collect();
        format!("static {name}: [fn(); {SITES}] = [{}];\n", functions.join(",\n"))
    };
    let traced = table("TRACED", |site| format!(r#"|| drop(fxtrace::span!("on", "site {site}"))"#));
    let floors = table("FLOORS", |site| format!("read_clock_twice::<{site}>"));
    println!("cargo::rerun-if-changed=build.rs");
    let folder = std::env::var_os("OUT_DIR").expect("run by Cargo");
    std::fs::write(Path::new(&folder).join("sites.rs"), traced + &floors)
}
