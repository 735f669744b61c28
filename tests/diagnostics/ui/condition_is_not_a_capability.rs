mod support;
use support::*;

struct Plain;

#[flow("readings", version = "1.0.0", profile = Streaming)]
#[stream_trigger("readings", window = "tumbling:1m")]
fn readings(flow: Start<WindowBatch<Reading>>) -> Flow<()> {
    flow.when::<Plain>(|then| then.step::<Summarise>()).done()
}

fn main() {}
