mod support;
use support::*;

struct Plain;

#[flow("readings", version = "1.0.0", profile = Streaming)]
#[stream_trigger("readings", window = "tumbling:1m")]
fn readings(flow: Start<WindowBatch<Reading>>) -> Flow<Stats> {
    flow.step_with::<Plain>(|_| 1).step::<Summarise>().returns()
}

fn main() {}
