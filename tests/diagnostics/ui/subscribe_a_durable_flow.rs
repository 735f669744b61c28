mod support;
use support::*;

#[flow("report", version = "1.0.0", profile = Durable)]
fn report(flow: Start<Stats>) -> Flow<()> {
    flow.done()
}

fn wire(host: flowx_hosting::Host) -> flowx_hosting::Host {
    host.subscribe(report, Discard)
}

fn main() {}
