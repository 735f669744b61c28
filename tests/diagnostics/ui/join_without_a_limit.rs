mod support;
use support::*;

#[flow("inputs", version = "1.0.0", profile = Streaming)]
#[stream_trigger("both", window = "tumbling:1m", before = "0s", after = "1m", max_held = 9, max_held_bytes = "1MiB", inputs = [a("a"), b("b")])]
fn inputs(flow: Start<Joined<Reading, Reading>>) -> Flow<()> {
    flow.done()
}

fn main() {}
