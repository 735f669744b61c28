//! The `flowx` command as a program. The Python package runs the same library.

use std::process::ExitCode;

fn main() -> ExitCode {
    flowx_cli::main(std::env::args_os().collect()).into()
}
