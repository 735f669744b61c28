mod support;
use support::*;

struct Order;

struct Check;

#[capability("check", version = "1.0.0", effects = none)]
impl Check {
    fn run(&self, _: &Order) {}
}

#[flow("report", version = "1.0.0", profile = Durable)]
fn report(flow: Start<Order>) -> Flow<()> {
    flow.step::<Check>().done()
}

fn main() {}
