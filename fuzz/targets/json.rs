//! The JSON fast path against serde_json, and packed entries against their records decoded one by one.

#![no_main]

use std::collections::BTreeMap;
use std::fmt::Debug;

use flowx::prelude::*;
use flowx::{Cursor, EntryId, FlowDefinition, Page, Reason};
use flowx_engine::intake::{PACKED_JSON, PACKED_MESSAGEPACK, from_plain_json};
use flowx_engine::windowing::{Checkpoint, END_OF_TIME, LaneCheckpoint, Load, Resident, ScanSetup};
use schemars::JsonSchema;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
enum Kind {
    A,
    B(u8),
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
struct Wrapped(String);

#[derive(Debug, Event, Serialize, Deserialize, JsonSchema)]
struct Typed {
    #[event_time]
    t: EventTime,
    a: Option<f64>,
    b: Option<f32>,
    c: Option<i64>,
    d: Option<Wrapped>,
    e: Option<(u8, bool, char, ())>,
    f: Option<Kind>,
    g: Option<BTreeMap<u8, Vec<u64>>>,
}

#[flow("fuzz.typed", version = "1.0.0", profile = Streaming)]
#[stream_trigger("typed", window = "tumbling:1m", watermark = Off)]
fn typed(flow: Start<WindowBatch<Typed>>) -> Flow<()> {
    flow.done()
}

/// `Debug` tells `-0.0` from `0.0`, which `==` does not.
fn shown(value: impl Debug) -> String {
    format!("{value:?}")
}

fn agrees<T: DeserializeOwned + Debug>(text: &str) {
    if let Some(quick) = from_plain_json::<T>(text) {
        assert_eq!(
            shown(quick),
            shown(serde_json::from_str::<T>(text).unwrap())
        );
    }
}

/// Each record of a packed entry as the engine decodes it, in order; `None` where it is malformed.
fn unpacked(field: &[u8], bytes: &[u8]) -> Vec<Option<String>> {
    let registration = typed::registrations().remove(0);
    let mut page = Page::after(Cursor::default());
    page.push_fields(EntryId::new(1, 0), [(field, bytes)]);
    let unlimited = Load {
        records: usize::MAX,
        bytes: usize::MAX,
    };
    let lanes = vec![LaneCheckpoint::at(0, Cursor::default())];
    let setup = ScanSetup {
        ids: Default::default(),
        share: registration.shares().remove(0),
        checkpoint: Checkpoint {
            lanes,
            ..Checkpoint::default()
        },
        stored: Vec::new(),
        provided: Default::default(),
        resident: Resident::new(unlimited).into(),
        ahead: unlimited,
    };
    let mut scan = registration.scan(setup).unwrap();
    let mut fates = Vec::new();
    let decoder = registration.decoder(0, &Default::default()).unwrap();
    let rules = flowx_engine::rules::Rules::of(&registration.trigger, 0);
    scan.load(0, decoder.decode(page, rules)).unwrap();
    for _ in 0..2 {
        while let Some(produced) = scan.next().unwrap() {
            for window in &produced.windows {
                let records = window
                    .input
                    .downcast_ref::<WindowBatch<Typed>>()
                    .unwrap()
                    .records();
                fates.extend(
                    records
                        .iter()
                        .map(|record| (record.position(), Some(shown(&**record)))),
                );
            }
            assert!(
                produced
                    .rejected
                    .iter()
                    .all(|rejected| rejected.reason() == Reason::Malformed)
            );
            fates.extend(
                produced
                    .rejected
                    .iter()
                    .map(|rejected| (rejected.position(), None)),
            );
        }
        scan.advance(0, END_OF_TIME);
    }
    fates.sort();
    fates.into_iter().map(|(_, fate)| fate).collect()
}

fn lines(bytes: &[u8]) -> Vec<Option<String>> {
    let lines = bytes
        .split(|byte| *byte == b'\n')
        .map(<[u8]>::trim_ascii_start)
        .filter(|line| !line.is_empty());
    lines
        .map(|line| {
            serde_json::from_str::<Typed>(str::from_utf8(line).ok()?)
                .ok()
                .map(shown)
        })
        .collect()
}

fn values(mut rest: &[u8]) -> Vec<Option<String>> {
    let mut values = Vec::new();
    while !rest.is_empty() {
        let from = rest;
        let mut walker = rmp_serde::Deserializer::new(&mut rest);
        walker.set_max_depth(from.len() + 1);
        if IgnoredAny::deserialize(&mut walker).is_err() {
            return [values, vec![None]].concat();
        }
        let mut reader = rmp_serde::Deserializer::from_read_ref(from).with_human_readable();
        reader.set_max_depth(128);
        values.push(Typed::deserialize(&mut reader).ok().map(shown));
    }
    values
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(text) = str::from_utf8(bytes) {
        agrees::<Typed>(text);
        agrees::<serde_json::Value>(text);
        agrees::<Vec<f32>>(text);
        agrees::<IgnoredAny>(text);
    }
    // serde alone reads no CloudEvent, byte-order mark, timestamp or number that is not finite as a host does.
    let has = |part: &[u8]| bytes.windows(part.len()).any(|window| window == part);
    if has(b"specversion") {
        return;
    }
    if !bytes.trim_ascii().is_empty()
        && !["NaN", "Infinity", "\u{feff}"]
            .iter()
            .any(|part| has(part.as_bytes()))
    {
        assert_eq!(unpacked(PACKED_JSON, bytes), lines(bytes));
    }
    if has(&[0x7f]) || has(&[0xff]) {
        unpacked(PACKED_MESSAGEPACK, bytes);
    } else if !bytes.is_empty() {
        assert_eq!(unpacked(PACKED_MESSAGEPACK, bytes), values(bytes));
    }
});
