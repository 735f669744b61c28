mod support;
use support::*;

#[flow("readings", version = "1.0.0", profile = Streaming)]
#[stream_trigger("readings", window = "tumbling:1m", key = device_id)]
fn readings(flow: Start<WindowBatch<Reading, u32>>) -> Flow<()> {
    flow.done()
}

fn main() {}
