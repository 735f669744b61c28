mod support;
use support::*;

#[flow("readings", version = "1.0.0", profile = Streaming, window = "tumbling:1m")]
#[stream_trigger("readings", window = "tumbling:1m")]
fn readings(flow: Start<WindowBatch<Reading>>) -> Flow<Stats> {
    flow.step::<Summarise>().returns()
}

fn main() {}
