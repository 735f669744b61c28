//! From Kafka to Kafka. It needs `FLOWX_KAFKA_CONNECTION`, `FLOWX_POSTGRES_CONNECTION` and the topics
//! `readings`, `alerts` and `minutes`.

use flowx::prelude::*;
use flowx_hosting::{Config, Error, Host, Kafka, RejectedTable};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const TOO_HOT: f64 = 90.0;

#[derive(Clone, Event, Serialize, Deserialize, JsonSchema)]
struct Reading {
    machine: String,
    celsius: f64,
    #[event_time]
    at: EventTime,
}

#[derive(Serialize, JsonSchema)]
struct Minute {
    machine: String,
    start: EventTime,
    readings: usize,
}

fn too_hot(cut: &Cut<Reading>) -> Vec<Reading> {
    cut.iter()
        .filter(|reading| reading.celsius > TOO_HOT)
        .cloned()
        .collect()
}

fn minute(batch: &WindowBatch<Reading, String>) -> Minute {
    Minute {
        machine: batch.key().clone(),
        start: batch.window().start(),
        readings: batch.len(),
    }
}

/// With no window, the flow runs for each cut of the topic.
#[flow("overheating.alerts", version = "1.0.0", profile = Streaming, delivery = ExactlyOnce)]
#[stream_trigger("readings")]
fn alerts(flow: Start<Cut<Reading>>) -> Flow<()> {
    flow.send("alerts", |values| too_hot(values.get())).done()
}

#[flow("overheating.minutes", version = "1.0.0", profile = Streaming, delivery = ExactlyOnce)]
#[stream_trigger("readings", window = "tumbling:1m", lateness = "10s", key = machine, partitions = ByKey)]
fn minutes(flow: Start<WindowBatch<Reading, String>>) -> Flow<()> {
    flow.send("minutes", |values| [minute(values.get())]).done()
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let config = Config::from_env().await?;
    let kafka: Kafka = config.connection()?;
    let config = config
        .sink("alerts", kafka.sink("alerts").key("machine"))
        .sink("minutes", kafka.sink("minutes").key("machine"));
    let rejected = RejectedTable::new(&config)?;
    let host = Host::builder(config)
        .subscribe(alerts, rejected.clone())
        .subscribe(minutes, rejected);
    host.start().await?.run_until_signal().await
}
