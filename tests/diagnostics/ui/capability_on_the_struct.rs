mod support;
use support::*;

#[capability("check", version = "1.0.0", effects = none)]
struct Check;

#[flow("report", version = "1.0.0", profile = Durable)]
fn report(flow: Start<Stats>) -> Flow<bool> {
    flow.step::<Check>().returns()
}

fn main() {}
