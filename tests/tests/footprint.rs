//! What open windows are counted at covers what they allocate, up to and through their close.
//!
//! This counts allocations, and so has an allocator and a binary of its own.

#![allow(clippy::unwrap_used, reason = "helpers of tests fail by panicking")]

use std::collections::{BTreeMap, HashSet};

use flowx::prelude::*;
use flowx::{Cursor, EntryId, Page, StreamFlow};
use flowx_engine::windowing::{Checkpoint, END_OF_TIME, LaneCheckpoint};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const RECORDS: u64 = 20_000;
const PAGE: u64 = 100;

#[derive(Event, Serialize, Deserialize, JsonSchema)]
struct Visit {
    user: String,
    #[event_id]
    id: Option<u64>,
    #[serde(default)]
    scores: Vec<u64>,
    #[event_time]
    at: EventTime,
}

#[derive(Default)]
struct Counting;

#[capability("footprint.counting", version = "1.0.0", effects = none)]
impl Counting {
    fn add(&self, count: &mut flowx::fold::Count, _: &Visit) {
        count.add();
    }
}

type Collected = (HashSet<String>, BTreeMap<u64, u64>);

#[derive(Default)]
struct Collecting;

#[capability("footprint.collecting", version = "1.0.0", effects = none)]
impl Collecting {
    fn add(&self, (names, counts): &mut Collected, visit: &Visit) {
        names.insert(visit.at.as_micros().to_string());
        *counts.entry(visit.at.as_micros() as u64 % 3).or_default() += 1;
    }

    fn merge(&self, (names, counts): &mut Collected, later: Collected) {
        names.extend(later.0);
        counts.extend(later.1);
    }
}

macro_rules! every_shape {
    ($name:ident($input:ty)) => {
        #[flow("footprint", version = "1.0.0", profile = Streaming)]
        #[stream_trigger("visits", name = "tumbling", window = "tumbling:1d", key = user)]
        #[stream_trigger("visits", name = "hopping", window = "hopping:3d/1d", key = user)]
        #[stream_trigger("visits", name = "short", window = "tumbling:1s", key = user, lateness = "1d")]
        #[stream_trigger("visits", name = "session", window = "session:1d", key = user)]
        fn $name(flow: Start<$input>) -> Flow<()> {
            flow.done()
        }
    };
}

every_shape!(records(WindowBatch<Visit, String>));
every_shape!(counting(Folded<Counting, String>));
every_shape!(collections(Folded<Collecting, String>));

/// Each key has `per_key` records, with these fields beside their key and time.
fn assert_covered<F: StreamFlow>(_: F, per_key: u64, fields: impl Fn(u64) -> String) {
    for registration in F::registrations() {
        let checkpoint = Checkpoint {
            lanes: vec![LaneCheckpoint::at(0, Cursor::default())],
            ..Checkpoint::default()
        };
        let mut scan = flowx_tests::unlimited_scan(&registration, checkpoint, Vec::new());
        let mut counted = 0;
        let allocated = allocation_counter::measure(|| {
            for first in (0..RECORDS).step_by(PAGE as usize) {
                let mut page = Page::after(scan.cursor(0));
                for n in first..first + PAGE {
                    let user = n / per_key;
                    let at = 1_767_225_600 + n;
                    page.push(
                        EntryId::new(n + 1, 0),
                        format!(r#"{{"user":"{user:036}",{}"at":{at}}}"#, fields(n)).as_bytes(),
                    );
                }
                scan.load(0, flowx_tests::decoded(&registration, page))
                    .unwrap();
                assert!(scan.next().unwrap().is_none());
            }
            counted = scan.lane(0).open.bytes;
            drop(scan.snapshot().unwrap());
            scan.advance(0, END_OF_TIME);
            assert!(!scan.next().unwrap().unwrap().windows.is_empty());
        });
        // A list's spare capacity is in this figure although it is never touched, and an allocator's headers are not.
        let ratio = allocated.bytes_max as f64 / counted as f64;
        let case = format!(
            "{} with {per_key} for each key and {:?}",
            registration.trigger.name,
            fields(0)
        );
        println!("{case}: {ratio:.2}");
        assert!(
            (0.3..=1.25).contains(&ratio),
            "{case}: it allocates {ratio:.2} times what is counted"
        );
    }
}

#[test]
fn windows_of_records() {
    for per_key in [1, 5, 1_000] {
        assert_covered(records, per_key, |_| String::new());
    }
    assert_covered(records, 1, |n| format!(r#""id":{n},"#));
    assert_covered(records, 5, |_| {
        format!(r#""scores":[{}0],"#, "0,".repeat(40))
    });
}

#[test]
fn folds() {
    assert_covered(counting, 1, |_| String::new());
    for per_key in [1, 100] {
        assert_covered(counting, per_key, |n| format!(r#""id":{n},"#));
        assert_covered(collections, per_key, |_| String::new());
    }
}
