//! Spans, metrics, the HTTP routes and the page.

mod page;
mod routes;
mod server;
mod telemetry;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::{HeaderMap, Request};
use flowx::prelude::*;
use flowx_hosting::Job;
use serde_json::Value;
use tower::ServiceExt;

use crate::support::{Tick, World, second_of, tick, until};

const TOKEN: &str = "an-example-token-0123";
const KEY: &str = "<img src=x id=key>";
const ERROR: &str = "</td><script>document.title='run'</script>";
/// The subscription's name, as a label writes it.
const LABEL: &str = r#"subscription="test.watched/<i>\"ticks\"""#;

#[derive(Default)]
struct Inspect;

#[capability("test.inspect", version = "1.0.0", effects = none)]
impl Inspect {
    fn run(&self, batch: &WindowBatch<Tick, String>) -> Result<usize, StepError> {
        match second_of(batch.window().start()) {
            20 => Err(StepError::terminal(ERROR)),
            _ => Ok(batch.len()),
        }
    }
}

#[flow("test.watched", version = "1.0.0", profile = Streaming, owner = "<u>us</u>")]
#[stream_trigger("ticks", name = "<i>\"ticks\"", window = "tumbling:10s", key = key, checkpoint = "100ms", parallelism = 1)]
fn watched(flow: Start<WindowBatch<Tick, String>>) -> Flow<()> {
    flow.step::<Inspect>().done()
}

/// Two windows that finish, one that is parked, one left open, and a late record.
fn push_ticks(world: &World) {
    for second in [1, 11, 21, 31, 2] {
        let tick = Tick {
            key: KEY.into(),
            ..tick(0, second)
        };
        world
            .streams
            .push("ticks", b"payload", &serde_json::to_vec(&tick).unwrap());
    }
}

/// Waits until the status has all that [`push_ticks`] leads to.
async fn settle(job: &Job) {
    until("the ticks are accounted for", async || {
        let status = job.status().await.subscriptions.remove(0);
        (
            status.windows.parked,
            status.diverted.get("late"),
            status.windows.open,
        ) == (1, Some(&1), 1)
    })
    .await;
}

struct Answer {
    status: u16,
    headers: HeaderMap,
    text: String,
}

impl Answer {
    fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap()
    }
}

async fn ask(router: &Router, method: &str, path: &str, headers: &[(&str, &str)]) -> Answer {
    let request = Request::builder().method(method).uri(path);
    let request = headers.iter().fold(request, |request, &(name, value)| {
        request.header(name, value)
    });
    let (head, body) = router
        .clone()
        .oneshot(request.body(Body::empty()).unwrap())
        .await
        .unwrap()
        .into_parts();
    let text = String::from_utf8(to_bytes(body, usize::MAX).await.unwrap().into()).unwrap();
    Answer {
        status: head.status.as_u16(),
        headers: head.headers,
        text,
    }
}

async fn get(router: &Router, path: &str) -> Answer {
    ask(router, "GET", path, &[]).await
}
