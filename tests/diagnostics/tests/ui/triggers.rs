//! Every kind of key, stage, fold and decoder fits its trigger with no annotation.

use flowx::fold::{Count, Max, Merge};
use flowx::prelude::*;
use flowx::{DecodeError, Decoder, Entry, FlowDefinition};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::described;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
struct Site {
    floor: u8,
}

#[derive(Clone, Event, Serialize, Deserialize, JsonSchema)]
struct Reading {
    #[event_id]
    device: String,
    site: Site,
    owner: Option<u64>,
    #[event_time(unit = "ms")]
    at: EventTime,
    #[event_end]
    until: Option<EventTime>,
}

/// Never stored, and read by its own decoder, so it needs no serde.
#[derive(Event, JsonSchema)]
struct Tick {
    #[event_time]
    at: EventTime,
}

struct Arrivals;

impl Decoder<Tick> for Arrivals {
    fn decode(entry: Entry<'_>) -> Result<Tick, DecodeError> {
        entry
            .arrival()
            .map(|at| Tick { at })
            .ok_or_else(|| DecodeError::new("it has no arrival"))
    }
}

macro_rules! pure {
    ($name:ident, $id:literal, $($methods:tt)*) => {
        struct $name;

        #[capability($id, version = "1.0.0", effects = none)]
        impl $name { $($methods)* }
    };
}

pure! { Filter, "filter", fn filter(&self, reading: &Reading) -> bool { reading.owner.is_some() } }
pure! { Expand, "expand", fn expand(&self, reading: Reading) -> Vec<Reading> { vec![reading; 2] } }
pure! { Map, "map", fn map(&self, reading: Reading) -> Result<Tick, StepError> { Ok(Tick { at: reading.at }) } }
pure! { Filters, "filters", fn filter_batch(&self, all: &[Reading]) -> Vec<bool> { vec![true; all.len()] } }
pure! { Maps, "maps", fn map_batch(&self, all: &[Reading]) -> Vec<Reading> { all.to_vec() } }
pure! { Expands, "expands", fn expand_batch(&self, all: &[Reading]) -> Vec<Vec<Reading>> { vec![vec![]; all.len()] } }

#[derive(Default, Merge, Serialize, Deserialize, JsonSchema)]
struct Totals {
    count: Count,
    highest: Max,
}

pure! { Tally, "tally", fn add(&self, totals: &mut Totals, _: &Tick) { totals.count.add() } }
pure! { Latest, "latest",
    fn init(&self) -> i64 { i64::MIN }
    fn add(&self, latest: &mut i64, record: &Record<Reading>) { self.merge(latest, record.time().as_micros()) }
    fn merge(&self, latest: &mut i64, later: i64) { *latest = later.max(*latest) }
}
pure! { Read, "read", fn run(&self, window: &Folded<Latest, String>) -> i64 { *window.value() } }

macro_rules! key_fields {
    ($key:expr => $type:ty) => {{
        #[flow("keyed", version = "1.0.0", profile = Streaming)]
        #[stream_trigger("readings", window = "session:30s", key = $key)]
        fn keyed(flow: Start<WindowBatch<Reading, $type>>) -> Flow<()> {
            flow.done()
        }
        keyed::registrations()[0].trigger.inputs[0].key.clone()
    }};
}

#[test]
fn a_key_is_any_field_or_several() {
    assert_eq!(key_fields!(device => String), ["device"]);
    assert_eq!(key_fields!(site => Site), ["site"]);
    assert_eq!(key_fields!(owner => Option<u64>), ["owner"]);
    assert_eq!(key_fields!(site.floor => u8), ["site.floor"]);
    assert_eq!(
        key_fields!((site.floor, device) => (u8, String)),
        ["site.floor", "device"]
    );
}

#[test]
fn stages_chain_into_a_fold() {
    #[flow("staged", version = "1.0.0", profile = Streaming)]
    #[stream_trigger("readings", window = "tumbling:1m", stages = [Filter, Expand, Filters, Maps, Expands, Map])]
    #[stream_trigger("ticks", window = "hopping:5m/1m", decoder = Arrivals)]
    fn staged(flow: Start<Folded<Tally>>) -> Flow<()> {
        flow.done()
    }
    let triggers = &described(staged)["triggers"];
    assert_eq!(
        triggers[0]["inputs"][0]["stages"],
        json!(["filter", "expand", "filters", "maps", "expands", "map"])
    );
    assert_eq!(triggers[1]["fold"], "tally");
}

#[test]
fn a_step_reads_a_keyed_fold() {
    #[flow("folded", version = "1.0.0", profile = Streaming)]
    #[stream_trigger("readings", window = "tumbling:1m", key = device)]
    fn folded(flow: Start<Folded<Latest, String>>) -> Flow<i64> {
        flow.step::<Read>().returns()
    }
    assert_eq!(described(folded)["triggers"][0]["fold"], "latest");
}
