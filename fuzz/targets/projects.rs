//! Project files in TOML and JSON, with their SQL.

#![no_main]

use std::sync::LazyLock;

use flowx_project::{LoadError, Project};
use tokio::runtime::{Builder, Runtime};

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().build().unwrap());

libfuzzer_sys::fuzz_target!(|text: &str| {
    // A static table could name any file of this machine.
    if text.contains("statics") {
        return;
    }
    match RUNTIME.block_on(Project::parse("project.toml", text)) {
        Ok(project) => assert!(!project.manifest().to_json().is_empty()),
        Err(LoadError::Mistakes(mistakes)) => assert!(!mistakes.is_empty()),
        Err(other) => panic!("{other}"),
    }
});
