mod support;
use support::*;

#[derive(Serialize, Deserialize, JsonSchema)]
struct Site(u32);

#[derive(Event, Serialize, Deserialize, JsonSchema)]
struct Click {
    site: Site,
    #[event_time]
    at: EventTime,
}

#[flow("readings", version = "1.0.0", profile = Streaming)]
#[stream_trigger("readings", window = "tumbling:1m", key = site)]
fn readings(flow: Start<WindowBatch<Click, Site>>) -> Flow<()> {
    flow.done()
}

fn main() {}
