mod support;
use support::*;

const QUICK: Timeout = Timeout::named("quick", std::time::Duration::from_secs(1));

#[flow("report", version = "1.0.0", profile = Durable)]
fn report(flow: Start<Stats>) -> Flow<()> {
    flow.timeout(QUICK).step::<Page>().done()
}

fn main() {}
