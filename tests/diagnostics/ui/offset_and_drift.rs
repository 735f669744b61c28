mod support;
use support::*;

#[flow("inputs", version = "1.0.0", profile = Streaming)]
#[stream_trigger("both", window = "tumbling:1m", clock_offset = "1s", clock_drift = "1s 5ppm from 2026-01-01T00:00Z")]
fn inputs(flow: Start<WindowBatch<Reading>>) -> Flow<()> {
    flow.done()
}

fn main() {}
