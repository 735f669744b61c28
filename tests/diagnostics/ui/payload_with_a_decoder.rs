mod support;
use support::*;

struct Csv;

impl flowx::Decoder<Reading> for Csv {
    fn decode(_: flowx::Entry<'_>) -> Result<Reading, flowx::DecodeError> {
        Err(flowx::DecodeError::new("not yet"))
    }
}

#[flow("readings", version = "1.0.0", profile = Streaming)]
#[stream_trigger("readings", window = "tumbling:1m", decoder = Csv, payload = "body")]
fn readings(flow: Start<WindowBatch<Reading>>) -> Flow<Stats> {
    flow.step::<Summarise>().returns()
}

fn main() {}
