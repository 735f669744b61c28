mod support;
use support::*;

#[flow("readings", version = "1.0.0", profile = Streaming)]
fn readings(flow: Start<WindowBatch<Reading>>) -> Flow<Stats> {
    flow.step::<Summarise>().returns()
}

fn wire(host: flowx_hosting::Host) -> flowx_hosting::Host {
    host.subscribe(readings, Discard)
}

fn main() {}
