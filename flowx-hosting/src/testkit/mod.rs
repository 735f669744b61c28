//! Tests a flow with no server: the real engine, on a stream in memory and a SQLite file.
//!
//! Enable the `testkit` feature in `dev-dependencies`. A [`Harness`] drives a flow,
//! [`assert_manifest`] keeps a committed manifest fresh, and [`check_source`], [`check_feed`] and [`check_sink`] test your own connectors.

mod harness;
mod malformed;
#[doc(hidden)]
mod memory;
mod recorder;
mod rig;
mod rows;

use std::path::Path;

use flowx::Manifest;
pub use flowx_connect::conformance::{
    FeedFixture, SinkFixture, SourceFixture, check_feed, check_sink, check_source,
};
pub use harness::Harness;
#[doc(hidden)]
pub use memory::Memory;
pub use rig::Rig;

/// Panics with a diff unless the file at `path` holds this manifest. With `FLOWX_UPDATE_MANIFEST=1` it rewrites the file.
#[track_caller]
pub fn assert_manifest(manifest: &Manifest, path: impl AsRef<Path>) {
    let path = path.as_ref();
    let current = manifest.to_json();
    if std::env::var_os("FLOWX_UPDATE_MANIFEST").is_some_and(|value| value == "1") {
        return std::fs::write(path, current)
            .unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
    }
    let committed = std::fs::read_to_string(path)
        .unwrap_or_default()
        .replace("\r\n", "\n");
    let diff = similar::TextDiff::from_lines(&committed, &current)
        .unified_diff()
        .header("committed", "current")
        .to_string();
    assert!(
        committed == current,
        "{} is stale; review this change, then rerun with FLOWX_UPDATE_MANIFEST=1\n{diff}",
        path.display()
    );
}
