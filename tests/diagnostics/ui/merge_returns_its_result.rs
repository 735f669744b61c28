mod support;
use support::*;

struct Check;

#[capability("check", version = "1.0.0", effects = none)]
impl Check {
    fn add(&self, total: &mut f64, reading: &Reading) {
        *total += reading.celsius;
    }

    fn merge(&self, earlier: f64, later: f64) -> f64 {
        earlier + later
    }
}

#[flow("readings", version = "1.0.0", profile = Streaming)]
#[stream_trigger("readings", window = "tumbling:1m")]
fn readings(flow: Start<Folded<Check>>) -> Flow<()> {
    flow.done()
}

fn main() {}
