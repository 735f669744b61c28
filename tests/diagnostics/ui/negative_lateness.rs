mod support;
use support::*;

#[flow("readings", version = "1.0.0", profile = Streaming)]
#[stream_trigger("readings", window = "tumbling:1m", lateness = "-10s")]
fn readings(flow: Start<WindowBatch<Reading>>) -> Flow<Stats> {
    flow.step::<Summarise>().returns()
}

fn main() {}
