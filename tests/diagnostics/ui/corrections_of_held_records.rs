mod support;
use support::*;

#[flow("revised", version = "1.0.0", profile = Streaming)]
#[stream_trigger("a", window = "tumbling:1m", corrections = "1h", revisions = Replace)]
fn revised(flow: Start<WindowBatch<Reading>>) -> Flow<()> {
    flow.done()
}

fn main() {}
