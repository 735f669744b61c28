mod support;
use support::*;

#[flow("report", version = "1.0.0", profile = Durable)]
fn report(flow: Start<Stats>) -> Flow<()> {
    flow.step_with::<Page>(|ctx| Stats(*ctx.get::<usize>())).done()
}

fn main() {}
