//! Uses every macro in a crate where `flowx` is called `event_flows`.
#![cfg(test)]
#![deny(warnings)]

use event_flows::fold::{Count, Merge};
use event_flows::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Event, Serialize, Deserialize, JsonSchema)]
#[event("click", version = "1.0.0")]
struct Click {
    #[event_id]
    page: String,
    #[event_time]
    at: EventTime,
}

#[derive(Default, Merge, Serialize, Deserialize, JsonSchema)]
struct Totals(Count);

struct Tally;

#[capability("clicks.tally", version = "1.0.0", effects = none)]
impl Tally {
    #[cfg(test)]
    fn add(&self, totals: &mut Totals, _: &Click) {
        totals.0.add();
    }
}

struct Report;

#[capability("clicks.report", version = "1.0.0", effects = none)]
impl Report {
    fn run(&self, window: &Folded<Tally, String>) -> u64 {
        window.count()
    }
}

#[flow("clicks.per-page", version = "1.0.0", profile = Streaming)]
#[stream_trigger("clicks", window = "tumbling:1m", key = page)]
fn per_page(flow: Start<Folded<Tally, String>>) -> Flow<u64> {
    flow.step::<Report>().returns()
}

#[test]
fn the_macros_find_the_crate_under_its_new_name() {
    let manifest = event_flows::Manifest::new().flow(per_page).to_json();
    for id in ["clicks.per-page", "clicks.tally", "clicks.report"] {
        assert!(manifest.contains(id), "{id} is not in {manifest}");
    }
}
