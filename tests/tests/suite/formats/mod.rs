//! Resumes from what each released format has stored. Neither the fixtures nor their flows may ever change.
//!
//! `FLOWX_WRITE_FIXTURES=DIRECTORY` has the newest format's last test leave its journals there.

mod v1;
mod v2;

use std::fs;
use std::path::{Path, PathBuf};

use flowx_hosting::Database;
use flowx_tests::TestPostgres;
use tempfile::TempDir;

const SQLITE: &str = "journal.sqlite";
const DUMP: &str = "postgres.sql";

fn fixtures(version: &str) -> PathBuf {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    root.join("fixtures").join(version)
}

fn copy_streams(from: &Path, to: &Path) {
    for file in fs::read_dir(from).unwrap().map(Result::unwrap) {
        if file.file_name().to_str().unwrap().ends_with(".jsonl") {
            fs::copy(file.path(), to.join(file.file_name())).unwrap();
        }
    }
}

/// A folder with a copy of that version's streams.
fn stored_streams(version: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    copy_streams(&fixtures(version), folder.path());
    folder
}

async fn stored_sqlite(version: &str, folder: &Path) -> Database {
    fs::copy(fixtures(version).join(SQLITE), folder.join(SQLITE)).unwrap();
    Database::sqlite(folder.join(SQLITE)).await.unwrap()
}

async fn stored_postgres(version: &str, server: &TestPostgres) -> Database {
    server.sql(&fs::read_to_string(fixtures(version).join(DUMP)).unwrap());
    Database::postgres(&server.url()).await.unwrap()
}

async fn column(database: &Database, query: &'static str) -> Vec<String> {
    let rows = database.query(query, ()).await.unwrap();
    rows.iter().map(|row| row.get(0).unwrap()).collect()
}

/// Where the fixtures of this kind of journal are to be left, if anywhere.
fn place_for_fixtures(kind: &str, streams: &Path) -> Option<PathBuf> {
    let place = PathBuf::from(std::env::var_os("FLOWX_WRITE_FIXTURES")?).join(kind);
    fs::create_dir_all(&place).unwrap();
    copy_streams(streams, &place);
    Some(place)
}

async fn keep_sqlite(database: &Database, streams: &Path) {
    if let Some(place) = place_for_fixtures("sqlite", streams) {
        let file = place.join(SQLITE);
        let vacuum = database.execute("vacuum into $1", (file.to_str().unwrap(),));
        vacuum.await.unwrap();
    }
}

fn keep_postgres(server: &TestPostgres, streams: &Path) {
    let Some(place) = place_for_fixtures("postgres", streams) else {
        return;
    };
    let dump = std::process::Command::new("pg_dump")
        .args(["--inserts", "--no-owner", &server.url()])
        .output()
        .unwrap();
    let dump = String::from_utf8(dump.stdout).unwrap();
    // Comments, and what only psql reads, are left out.
    let statements = dump
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with(['-', '\\']));
    let statements: String = statements.flat_map(|line| [line, "\n"]).collect();
    fs::write(place.join(DUMP), statements).unwrap();
}
