//! Correct declarations, so that each case holds little but its mistake.
#![allow(unused_imports)]

pub use flowx::prelude::*;
pub use schemars::JsonSchema;
pub use serde::{Deserialize, Serialize};

#[derive(Event, Serialize, Deserialize, JsonSchema)]
pub struct Reading {
    pub device_id: String,
    pub celsius: f64,
    #[event_time]
    pub at: EventTime,
}

#[derive(Event, Serialize, Deserialize, JsonSchema)]
pub struct Alarm {
    #[event_time]
    pub at: EventTime,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Stats(pub usize);

pub struct Summarise;

#[capability("summarise", version = "1.0.0", effects = none)]
impl Summarise {
    fn run(&self, batch: &WindowBatch<Reading>) -> Stats {
        Stats(batch.len())
    }
}

pub struct Describe;

#[capability("describe", version = "1.0.0", effects = none)]
impl Describe {
    fn run(&self, stats: &Stats) -> String {
        stats.0.to_string()
    }
}

pub struct IsBusy;

#[capability("is-busy", version = "1.0.0", effects = none)]
impl IsBusy {
    fn run(&self, stats: &Stats) -> bool {
        stats.0 > 100
    }
}

pub struct Page;

#[capability("page", version = "1.0.0", effects = at_least_once)]
impl Page {
    fn run(&self, _: &Stats) -> bool {
        true
    }
}

pub struct ToAlarm;

#[capability("to-alarm", version = "1.0.0", effects = none)]
impl ToAlarm {
    fn map(&self, reading: Reading) -> Alarm {
        Alarm { at: reading.at }
    }
}

pub struct Discard;

impl SideOutput for Discard {
    async fn write(&self, _: &[Rejected]) -> Result<(), StepError> {
        Ok(())
    }
}
