mod support;
use support::*;

#[flow("inputs", version = "1.0.0", profile = Streaming)]
#[stream_trigger("both", window = "tumbling:1m", inputs = [a("a"), b("b")])]
fn inputs(flow: Start<Aligned<(Reading, String)>>) -> Flow<()> {
    flow.done()
}

fn main() {}
