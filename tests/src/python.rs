//! Programs that come from PyPI, which `scripts/python` installs.

use std::process::Command;
use std::sync::Once;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/python");

pub(crate) fn python() -> Command {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let installed = Command::new(SCRIPT).args(["-c", ""]).status();
        assert!(installed.unwrap().success(), "scripts/python fails");
    });
    Command::new(SCRIPT)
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
