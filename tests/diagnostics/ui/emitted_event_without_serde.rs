mod support;
use support::*;

#[derive(Event)]
#[event("reported", version = "1.0.0")]
struct Reported {}

#[flow("report", version = "1.0.0", profile = Durable)]
fn report(flow: Start<Stats>) -> Flow<()> {
    flow.emit::<Reported>(|_| Reported {}).done()
}

fn main() {}
