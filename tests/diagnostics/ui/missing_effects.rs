mod support;
use support::*;

struct Check;

#[capability("check", version = "1.0.0")]
impl Check {
    fn run(&self, stats: &Stats) -> bool {
        stats.0 > 0
    }
}

#[flow("report", version = "1.0.0", profile = Durable)]
fn report(flow: Start<Stats>) -> Flow<bool> {
    flow.step::<Check>().returns()
}

fn main() {}
