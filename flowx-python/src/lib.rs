//! The native part of the Python package `flowx`. It is a binding, and decides nothing about a window.
//!
//! The package's Python code turns each flow into a project and the code that goes with it. `flowx-project`
//! checks those, and the usual host runs them. No thread of Rust ever takes the GIL: see `calls`.
//!
//! | Module | Holds |
//! |---|---|
//! | `calls`, `runtime`, `logs`, `errors` | how work, results and messages pass between the two languages |
//! | `program`, `steps`, `sql` | a flow's Python code, as `flowx-project` takes it |
//! | `source`, `sink`, `conformance` | connectors that are written in Python |
//! | `project`, `host`, `rig` | the ways to check and to run flows |

mod calls;
mod conformance;
mod errors;
mod host;
mod logs;
mod open;
mod program;
mod project;
mod rig;
mod runtime;
mod sink;
mod source;
mod sql;
mod steps;

use std::ffi::OsString;

use pyo3::prelude::*;

/// Runs the `flowx` command, and returns its exit code.
#[pyfunction]
fn command(py: Python<'_>, line: Vec<OsString>) -> u8 {
    py.detach(|| flowx_cli::main(line))
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        calls::{Call, next_call, post},
        command,
        conformance::{check_sink, check_source},
        host::{Job, publish, start},
        logs::{forward_logs, take_logs},
        project::{Project, check_identity, check_keys, manifest, trigger_keys},
        rig::{Rig, open_rig},
        runtime::Work,
        sql::Transaction,
        steps::Closed,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
