//! The `trace` binary again: cargo builds only a package's own binaries for its tests.

fn main() -> std::process::ExitCode {
    fxtrace_cli::main()
}
