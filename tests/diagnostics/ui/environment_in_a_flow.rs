mod support;
use support::*;

#[flow("report", version = "1.0.0", profile = Durable)]
fn report(flow: Start<Stats>) -> Flow<()> {
    if std::env::var("QUIET").is_ok() { flow.done() } else { flow.step::<Page>().done() }
}

fn main() {}
