mod support;
use support::*;

#[flow("readings", version = "1.0.0", profile = Streaming)]
#[stream_trigger("readings", window = "tumbling:1m", stages = [ToAlarm, ToAlarm])]
fn readings(flow: Start<WindowBatch<Alarm>>) -> Flow<()> {
    flow.done()
}

fn main() {}
