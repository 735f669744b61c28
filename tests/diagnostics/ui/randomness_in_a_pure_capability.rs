mod support;
use support::*;

struct Check;

#[capability("check", version = "1.0.0", effects = none)]
impl Check {
    fn run(&self, _: &Stats) -> bool {
        fastrand::bool()
    }
}

#[flow("report", version = "1.0.0", profile = Durable)]
fn report(flow: Start<Stats>) -> Flow<bool> {
    flow.step::<Check>().returns()
}

fn main() {}
