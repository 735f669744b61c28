mod support;
use support::*;

#[derive(Event, Serialize, Deserialize)]
struct Click {
    #[event_time]
    at: EventTime,
}

struct Check;

#[capability("check", version = "1.0.0", effects = none)]
impl Check {
    fn run(&self, clicks: &WindowBatch<Click>) -> usize {
        clicks.len()
    }
}

#[flow("readings", version = "1.0.0", profile = Streaming)]
#[stream_trigger("readings", window = "tumbling:1m")]
fn readings(flow: Start<WindowBatch<Click>>) -> Flow<usize> {
    flow.step::<Check>().returns()
}

fn wire(host: flowx_hosting::Host) -> flowx_hosting::Host {
    host.subscribe(readings, Discard)
}

fn main() {}
