//! The `trace` binary.

fn main() -> std::process::ExitCode {
    fxtrace_cli::main()
}
