mod support;
use support::*;

use std::time::Instant;

#[flow("report", version = "1.0.0", profile = Durable)]
fn report(flow: Start<Stats>) -> Flow<()> {
    flow.step_with::<Page>(|_| Stats(Instant::now().elapsed().as_secs() as usize)).done()
}

fn main() {}
