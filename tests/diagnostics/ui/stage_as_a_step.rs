mod support;
use support::*;

#[flow("readings", version = "1.0.0", profile = Streaming)]
#[stream_trigger("readings", window = "tumbling:1m")]
fn readings(flow: Start<WindowBatch<Reading>>) -> Flow<()> {
    flow.step::<ToAlarm>().done()
}

fn main() {}
