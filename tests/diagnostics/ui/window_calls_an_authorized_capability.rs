mod support;
use support::*;

struct Check;

#[capability("check", version = "1.0.0", effects = none, authorization = Authenticated)]
impl Check {
    fn run(&self, stats: &Stats) -> bool {
        stats.0 > 0
    }
}

#[flow("readings", version = "1.0.0", profile = Streaming)]
#[stream_trigger("readings", window = "tumbling:1m")]
fn readings(flow: Start<WindowBatch<Reading>>) -> Flow<Stats> {
    flow.step::<Summarise>().step::<Check>().returns()
}

fn main() {}
