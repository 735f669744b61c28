//! Programs that come from PyPI, which `scripts/python` installs.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Once;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/python");

/// The interpreter that has them.
pub fn python() -> Command {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let installed = Command::new(SCRIPT).args(["-c", ""]).status();
        assert!(installed.unwrap().success(), "scripts/python fails");
    });
    Command::new(SCRIPT)
}

/// Lays the package `flowx` out beside this program, around the library that Cargo has built there, and returns its `PYTHONPATH`.
///
/// maturin would select other features than the workspace does, and so compile every dependency again.
pub fn python_package() -> PathBuf {
    const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../flowx-python/python/flowx");
    let program = std::env::current_exe().unwrap();
    let site = program.with_file_name("python");
    let package = site.join("flowx");
    _ = fs::remove_dir_all(&site);
    fs::create_dir_all(&package).unwrap();
    let sources = fs::read_dir(SOURCES).unwrap().map(Result::unwrap);
    for source in sources.filter(|source| source.path().is_file()) {
        fs::copy(source.path(), package.join(source.file_name())).unwrap();
    }
    let library = program.with_file_name(format!("{DLL_PREFIX}flowx_python{DLL_SUFFIX}"));
    fs::hard_link(library, package.join("_native.abi3.so")).unwrap();
    site
}

/// Runs statements in DuckDB, a reader and writer of files that shares no code with FlowX. It gives the last one's rows as text.
pub fn duckdb(statements: &str) -> Vec<Vec<String>> {
    const PROGRAM: &str = "
import duckdb, json, sys
database = duckdb.connect(config={'autoinstall_known_extensions': False})
database.sql(\"set timezone = 'UTC'\")
table = database.sql(sys.argv[1])
print(json.dumps([] if table is None else table.select(\"coalesce(columns(*)::varchar, 'NULL')\").fetchall()))";
    let run = python().args(["-c", PROGRAM, statements]).output().unwrap();
    assert!(
        run.status.success(),
        "{}",
        String::from_utf8_lossy(&run.stderr)
    );
    serde_json::from_slice(&run.stdout).unwrap()
}
