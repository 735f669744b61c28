//! The commands on Kafka, and those for the rows that a sink has refused.

use std::collections::BTreeSet;

use flowx::prelude::*;
use flowx_hosting::{Config, Database, Host, Kafka, RejectedTable};
use flowx_tests::{TestKafka, eventually};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Desk, Ran, pick};

#[derive(Clone, Event, Serialize, Deserialize, JsonSchema)]
struct Sale {
    shop: String,
    #[event_time]
    at: EventTime,
}

#[flow("sales.copy", version = "1.0.0", profile = Streaming)]
#[stream_trigger("sales")]
fn copy(flow: Start<Cut<Sale>>) -> Flow<()> {
    flow.send("copies", |values| {
        Vec::from_iter(values.get::<Cut<Sale>>().iter().cloned())
    })
    .done()
}

/// Copies what is there, with this field as each record's key.
#[tokio::main]
async fn run_host(desk: &Desk, key: &str) {
    let kafka = Kafka::connect(desk.kafka.as_ref().unwrap()).await.unwrap();
    let journal = Database::sqlite(desk.path(".flowx/journal.sqlite"))
        .await
        .unwrap();
    let config = Config::new()
        .journal(journal)
        .sink("copies", kafka.sink("copies").key(key))
        .streams(kafka);
    let rejected = RejectedTable::new(&config).unwrap();
    let job = Host::builder(config)
        .subscribe(copy, rejected)
        .until_caught_up()
        .start()
        .await
        .unwrap();
    job.wait().await.unwrap();
}

#[test]
fn a_file_goes_to_a_topic_which_is_replayed_examined_and_copied() {
    let kafka = TestKafka::start(&["auto.create.topics.enable=false"]);
    kafka.create("sales", 2, &[("retention.ms", "3600000")]);
    kafka.create("copies", 1, &[]);
    let desk = Desk {
        kafka: Some(kafka.url()),
        ..Desk::new()
    };
    std::fs::create_dir(desk.path(".flowx")).unwrap();
    desk.write(
        "a.csv",
        "shop,at\na,2026-01-01T00:00:01Z\nb,2026-01-01T00:00:02Z\n",
    );
    desk.write("b.csv", "shop,at\nc,2026-01-01T00:01:03Z\n");
    desk.run("publish a.csv --to nowhere")
        .exits(4)
        .says("`nowhere` does not exist");
    desk.run("publish a.csv --to sales/1").exits(0);
    desk.run("publish b.csv --to sales/0 --pack").exits(0);

    // The second partition's records arrived first, so none is late.
    let replayed = desk.json("replay --stream sales --time at --window tumbling:1m");
    assert_eq!(pick(&replayed, "window", "count"), "2; 1");
    desk.run("replay --stream nowhere --window tumbling:1m")
        .exits(2)
        .says("there is no topic");
    let mut named =
        desk.command("replay --stream sales/0 --connection east --time at --window tumbling:1m");
    Ran::of(named.env("FLOWX_KAFKA_CONNECTION_EAST", kafka.url())).exits(0);

    run_host(&desk, "town");
    desk.run("doctor")
        .exits(0)
        .says("has 1 broker")
        .says("sales keeps records for 1h");
    desk.run("trim sales --yes").exits(2).says("retention.ms");
    desk.run("status")
        .exits(0)
        .says("copies: 0 waiting, 3 refused")
        .says("flowx refused");
    desk.run("refused --sink copies")
        .exits(0)
        .says("the row has no field `town`");
    let refused = desk.json("refused --all");
    assert_eq!(refused.len(), 3);

    let discard = format!("discard --after {}", refused[1]["number"]);
    desk.run(&discard)
        .exits(2)
        .says("1 refused row will be deleted")
        .says("--yes");
    desk.run(&format!("{discard} --yes"))
        .exits(0)
        .says("Deleted 1 refused row");
    desk.run("resend --subscription sales.copy")
        .exits(0)
        .says("Put 2 refused rows back");
    run_host(&desk, "shop");
    let copies = eventually("the rows appear", || {
        Some(kafka.values("copies")).filter(|rows| rows.len() >= 2)
    });
    // Each partition's rows are sent by themselves.
    let resent = refused[..2]
        .iter()
        .map(|refused| refused["row"].as_str().unwrap());
    assert_eq!(copies.len(), 2);
    assert_eq!(
        BTreeSet::from_iter(copies.iter().map(String::as_str)),
        BTreeSet::from_iter(resent)
    );
    desk.run("refused").exits(0).says("No refused row matches.");
}
