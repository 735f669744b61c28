//! The record that most tests use, and a fold of it.

use flowx::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// 2026-01-01, in seconds.
const EPOCH: i64 = 1_767_225_600;

pub fn at(second: i64) -> EventTime {
    EventTime::from_secs(EPOCH + second)
}

pub fn second_of(time: EventTime) -> i64 {
    time.as_millis().div_euclid(1_000) - EPOCH
}

#[derive(Debug, Clone, PartialEq, Event, Serialize, Deserialize, JsonSchema)]
pub struct Tick {
    pub n: u32,
    #[serde(default)]
    pub key: String,
    #[event_time]
    pub at: EventTime,
    #[event_end]
    pub until: Option<EventTime>,
    #[event_id]
    pub id: Option<u32>,
}

pub fn tick(n: u32, second: i64) -> Tick {
    Tick {
        n,
        key: String::new(),
        at: at(second),
        until: None,
        id: None,
    }
}

#[derive(Default)]
pub struct Collect;

#[capability("test.collect", version = "1.0.0", effects = none)]
impl Collect {
    fn add(&self, members: &mut Vec<u32>, tick: &Tick) {
        members.push(tick.n);
    }

    fn merge(&self, members: &mut Vec<u32>, later: Vec<u32>) {
        members.extend(later);
    }
}
