mod support;
use support::*;

#[flow("inputs", version = "1.0.0", profile = Streaming)]
#[stream_trigger("a", window = "session:1m", partitions = 4)]
fn inputs(flow: Start<WindowBatch<Reading>>) -> Flow<()> {
    flow.done()
}

fn main() {}
