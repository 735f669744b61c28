//! Counts each page's clicks by the minute in which they happened.

use flowx::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[flow("clicks.per-minute", version = "1.0.0", profile = Streaming)]
#[stream_trigger("clicks", window = "tumbling:1m", key = page, lateness = "10s")]
pub fn clicks_per_minute(flow: Start<WindowBatch<Click, String>>) -> Flow<Tally> {
    flow.step::<CountClicks>().step::<PrintTally>().returns()
}

#[derive(Event, Serialize, Deserialize, JsonSchema)]
pub struct Click {
    pub page: String,
    #[event_time]
    pub at: EventTime,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Tally {
    window: Window,
    page: String,
    clicks: usize,
}

#[derive(Default)]
struct CountClicks;

#[capability("clicks.count", version = "1.0.0", effects = none)]
impl CountClicks {
    fn run(&self, batch: &WindowBatch<Click, String>) -> Tally {
        let window = batch.window();
        let page = batch.key().clone();
        let clicks = batch.len();
        Tally {
            window,
            page,
            clicks,
        }
    }
}

#[derive(Default)]
struct PrintTally;

#[capability("clicks.print", version = "1.0.0", effects = at_least_once)]
impl PrintTally {
    fn run(&self, tally: &Tally) {
        println!(
            "{}  {:?}  clicks: {}",
            tally.window, tally.page, tally.clicks
        );
    }
}

#[cfg(test)]
mod tests {
    use flowx_hosting::testkit::Harness;

    use super::*;

    #[tokio::test]
    async fn a_minute_counts_its_clicks_and_a_late_one_is_diverted() {
        let kit = Harness::new(clicks_per_minute).await;
        for time in ["12:00:05", "12:00:50", "12:01:30", "12:00:55"] {
            let at = format!("2026-01-01T{time}Z").parse().unwrap();
            let page = "/".to_owned();
            kit.push(&Click { page, at });
        }
        kit.run().await.unwrap();

        let tallies = kit.outputs::<CountClicks>();
        assert_eq!(tallies.len(), 1);
        assert_eq!(tallies[0].clicks, 2);
        assert_eq!(kit.rejected().len(), 1);
    }
}
