mod support;
use support::*;

struct Check;

#[capability("check", version = "1.0.0", effects = none)]
impl Check {
    fn run(&self, _: &Stats) -> &str {
        "busy"
    }
}

#[flow("report", version = "1.0.0", profile = Durable)]
fn report(flow: Start<Stats>) -> Flow<String> {
    flow.step::<Check>().returns()
}

fn main() {}
