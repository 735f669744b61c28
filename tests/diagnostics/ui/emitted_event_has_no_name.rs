mod support;
use support::*;

#[flow("report", version = "1.0.0", profile = Durable)]
fn report(flow: Start<Stats>) -> Flow<()> {
    flow.emit::<Alarm>(|_| Alarm { at: EventTime::default() }).done()
}

fn main() {}
