mod support;
use support::*;

#[flow("report", version = "1.0.0", profile = Durable)]
fn report(flow: Start<Stats>) -> Flow<()> {
    let extra = 1;
    flow.step_with::<Page>(move |_| Stats(extra)).done()
}

fn main() {}
