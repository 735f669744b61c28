mod support;
use support::*;

struct Row;

struct Check;

#[capability("check", version = "1.0.0", effects = none)]
impl Check {
    fn run(&self, _: &Row) {}
}

#[flow("report", version = "1.0.0", profile = Durable)]
fn report(flow: Start<Stats>) -> Flow<()> {
    flow.step_with::<Check>(|_| Row).done()
}

fn main() {}
