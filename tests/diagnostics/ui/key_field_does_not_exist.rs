mod support;
use support::*;

#[flow("readings", version = "1.0.0", profile = Streaming)]
#[stream_trigger("readings", window = "tumbling:1m", key = device)]
fn readings(flow: Start<WindowBatch<Reading, String>>) -> Flow<()> {
    flow.done()
}

fn main() {}
