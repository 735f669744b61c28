//! A project in an application's own host.

use std::sync::{Arc, Mutex};

use flowx::Decimal;
use flowx::prelude::*;
use flowx_hosting::{Config, Endpoint, RejectedTable};
use flowx_project::Project;

use crate::Desk;

const PROJECT: &str = "format = 1
    [flows.totals]
    trigger = { source = 'sales', window = 'tumbling:1m', key = 'shop' }
    fields = { shop = 'text', price = 'decimal(5, 2)', at = 'time' }
    aggregates.total = 'sum(price)'
    emit = { event = 'shop.total', key = 'shop', partitions = 2 }
    side_output = 'table'";

#[derive(Event, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
struct Total {
    shop: String,
    total: Decimal,
    event_id: flowx::Uuid,
    #[event_time]
    window_start: EventTime,
}

struct Note(Arc<Mutex<Vec<(String, flowx::Uuid)>>>);

#[capability("totals.note", version = "1.0.0", effects = idempotent)]
impl Note {
    async fn run(&self, totals: &WindowBatch<Total, String>) -> Result<(), StepError> {
        let note = |total: &Total| (format!("{} {}", total.shop, total.total), total.event_id);
        self.0.lock().unwrap().extend(totals.iter().map(note));
        Ok(())
    }
}

#[flow("totals.compiled", version = "1.0.0", profile = Streaming)]
#[stream_trigger("shop.total", window = "tumbling:1h", key = shop, partitions = ByKey(2))]
fn compiled(flow: Start<WindowBatch<Total, String>>) -> Flow<()> {
    flow.step::<Note>().done()
}

#[tokio::test]
async fn a_project_feeds_a_compiled_flow_which_agrees_with_it_on_partitions() {
    let sales = ["a", "b", "c", "d", "a"].map(|shop| format!("{shop},1.25,2026-01-01T00:00:00Z\n"));
    let desk = Desk::with("sales.csv", format!("shop,price,at\n{}", sales.concat()));
    let text = format!("{PROJECT}\n[feeds.sales]\nfile = 'sales.csv'");
    let project = Project::parse(desk.path("p.toml"), &text).await.unwrap();
    let config = Config::embedded(desk.path("data")).await.unwrap();
    let rejected = RejectedTable::new(&config).unwrap();
    let noted = Arc::default();
    let host = project
        .host(config)
        .await
        .unwrap()
        .subscribe(compiled, rejected)
        .provide(Note(Arc::clone(&noted)));
    host.start().await.unwrap().wait().await.unwrap();

    let (mut totals, ids): (Vec<_>, std::collections::BTreeSet<_>) =
        noted.lock().unwrap().drain(..).unzip();
    totals.sort();
    assert_eq!(totals, ["a 2.50", "b 1.25", "c 1.25", "d 1.25"]);
    assert_eq!(ids.len(), 4);
}

#[tokio::test]
async fn each_sink_holds_the_applications_own_source_to_the_delivery_that_it_requires() {
    let desk = Desk::new();
    let text = format!("{PROJECT}\nsinks.shown.print = 'stdout'\nsinks.kept.csv = 'out'");
    let project = Project::parse(desk.path("p.toml"), &text).await.unwrap();
    let config = Config::embedded(desk.path("data")).await.unwrap();
    let host = project
        .host(config.feed("sales", Endpoint::at("127.0.0.1:0")))
        .await
        .unwrap();
    let refusal = host.start().await.unwrap_err().to_string();
    assert!(
        refusal.contains("requests ExactlyOnce delivery, but its source"),
        "{refusal}"
    );
}
