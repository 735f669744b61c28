mod support;
use support::*;

#[derive(Default, flowx::fold::Merge)]
struct Totals(flowx::fold::Count);

struct Check;

#[capability("check", version = "1.0.0", effects = none)]
impl Check {
    fn add(&self, totals: &mut Totals, _: &Reading) {
        totals.0.add();
    }
}

#[flow("readings", version = "1.0.0", profile = Streaming)]
#[stream_trigger("readings", window = "tumbling:1m")]
fn readings(flow: Start<Folded<Check>>) -> Flow<()> {
    flow.done()
}

fn main() {}
