mod support;
use support::*;

#[derive(Event, JsonSchema)]
struct Click {
    #[event_time]
    at: EventTime,
}

struct Check;

#[capability("check", version = "1.0.0", effects = none)]
impl Check {
    fn add(&self, count: &mut flowx::fold::Count, _: &Click) {
        count.add();
    }
}

#[flow("readings", version = "1.0.0", profile = Streaming)]
#[stream_trigger("readings", window = "tumbling:1m")]
fn readings(flow: Start<Folded<Check>>) -> Flow<()> {
    flow.done()
}

fn main() {}
