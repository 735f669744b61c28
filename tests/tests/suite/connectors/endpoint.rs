//! A port that takes records.

use std::sync::{Arc, Mutex};

use flowx_hosting::feed::{Inbox, Records, Undelivered, async_trait};
use flowx_hosting::testkit::{FeedFixture, check_feed};
use flowx_hosting::{Endpoint, Host};
use flowx_tests::{Line, Proxy, TestPostgres, free_port};

use super::*;

const TOKEN: &str = "0123456789abcdef";
const JSON: (&str, &str) = ("content-type", "application/json");

pub(super) async fn post(address: &str, headers: &[(&str, &str)], body: impl ToString) -> u16 {
    let url = reqwest::Url::parse(&format!("http://{address}/any/path")).unwrap();
    let client = flowx_connect::http_client::builder(&url, None)
        .unwrap()
        .build()
        .unwrap();
    let request = headers
        .iter()
        .fold(client.post(url), |request, (name, value)| {
            request.header(*name, *value)
        });
    let answer = request.body(body.to_string()).send().await.unwrap();
    let status = answer.status().as_u16();
    assert_eq!(
        answer.headers().contains_key("retry-after"),
        [429, 503].contains(&status)
    );
    status
}

fn address() -> String {
    format!("127.0.0.1:{}", free_port())
}

#[derive(Default)]
struct Ports(Mutex<String>);

impl FeedFixture for Ports {
    type Feed = Endpoint;

    async fn feed(&self, _: &str) -> Endpoint {
        let address = address();
        self.0.lock().unwrap().clone_from(&address);
        Endpoint::at(address)
    }

    async fn add(&self, _: &str, numbers: &[u64]) {
        let address = self.0.lock().unwrap().clone();
        assert_eq!(
            post(
                &address,
                &[JSON],
                Value::from_iter(numbers.iter().map(|n| json!({ "n": n })))
            )
            .await,
            200
        );
    }
}

#[tokio::test]
async fn it_passes_the_conformance_suite() {
    check_feed(&Ports::default()).await;
}

#[tokio::test]
async fn json_lines_and_each_mode_of_cloud_events_are_taken() {
    let address = address();
    let fed = Fed::by(Endpoint::at(&address)).await;
    let job = fed.start().await;
    let plain = |n| json!(reading(n, ""));
    let data = |n| json!({ "n": n, "text": "" });
    let event = |n| json!({ "specversion": "1.0", "id": "a", "source": "s", "type": "t", "time": at(n), "data": data(n) });
    let time = at(9).to_string();
    let binary = [
        JSON,
        ("ce-specversion", "1.0"),
        ("ce-id", "a%20b"),
        ("ce-time", &time),
    ];
    let requests = [
        (
            &[("content-type", "Application/JSON; charset=utf-8")][..],
            format!("\u{feff}{:#}", plain(1)),
        ),
        (&[JSON], json!([plain(2), plain(3)]).to_string()),
        (
            &[("content-type", "application/x-ndjson")],
            format!("{}\r\n\n{}", plain(4), plain(5)),
        ),
        (
            &[
                ("content-type", "application/cloudevents+json"),
                ("ce-specversion", "1.0"),
            ],
            event(6).to_string(),
        ),
        (
            &[("content-type", "application/cloudevents-batch+json")],
            json!([event(7), event(8)]).to_string(),
        ),
        (&binary, data(9).to_string()),
    ];
    for (headers, body) in requests {
        assert_eq!(post(&address, headers, body).await, 200);
    }
    fed.until_it_has(&Vec::from_iter(1..=9)).await;
    assert_eq!(
        fed.rows::<Reading>(),
        Vec::from_iter((1..=9).map(|n| reading(n, "")))
    );
    job.shutdown().await.unwrap();
    assert!(
        std::net::TcpStream::connect(&address).is_err(),
        "the port closes with the job"
    );
}

#[tokio::test]
async fn what_was_confirmed_survives_and_nothing_is_confirmed_while_the_journal_is_down() {
    let postgres = TestPostgres::start();
    let proxy = Proxy::to(&postgres.url());
    let [first, second] = [address(), address()];
    let fed = Fed::in_world(World::postgres(&proxy.url()).await, Endpoint::at(&first));
    let job = fed.start().await;
    let standby = Host::builder(fed.world.config.clone().feed("in", Endpoint::at(&second)));
    let standby = standby
        .subscribe(copy_readings, fed.world.rejected.clone())
        .start()
        .await
        .unwrap();
    assert_eq!(post(&first, &[JSON], json!(reading(1, ""))).await, 200);
    assert_eq!(post(&second, &[JSON], json!(reading(2, ""))).await, 200);
    fed.until_it_has(&[1, 2]).await;
    standby.shutdown().await.unwrap();

    let name = fed.world.status().await.name;
    fed.admin().pause(&name).await.unwrap();
    until("it is paused", async || {
        fed.world.status().await.shares[0].holder.is_none()
    })
    .await;
    assert_eq!(post(&first, &[JSON], json!(reading(3, ""))).await, 200);
    proxy.set(Line::Down);
    assert_eq!(post(&first, &[JSON], json!(reading(4, ""))).await, 503);
    _ = job.cancel().await;
    proxy.set(Line::Up);

    until("it is resumed", async || {
        fed.admin().resume(&name).await.is_ok()
    })
    .await;
    assert_eq!(fed.catch_up().await.unwrap(), [1, 2, 3]);
}

#[derive(Default)]
struct Counting {
    taken: Notes<usize>,
    is_full: Mutex<bool>,
}

#[async_trait]
impl Inbox for Counting {
    async fn deliver(&self, records: &Records) -> Result<(), Undelivered> {
        if *self.is_full.lock().unwrap() {
            return Err(Undelivered::Full);
        }
        self.taken.add(records.len());
        Ok(())
    }
}

async fn listening(endpoint: Endpoint) -> Arc<Counting> {
    let inbox = Arc::new(Counting::default());
    tokio::spawn(endpoint.listen(inbox.clone()).await.unwrap().unwrap());
    inbox
}

#[tokio::test]
async fn a_request_that_is_refused_gives_no_record() {
    let address = address();
    let inbox = listening(Endpoint::at(&address).token(TOKEN).unwrap().max_body(20)).await;
    let token = ("authorization", &*format!("Bearer {TOKEN}"));
    assert_eq!(post(&address, &[JSON], "{}").await, 401);
    assert_eq!(
        post(
            &address,
            &[JSON, ("authorization", "Bearer 0123456789abcdeF")],
            "{}"
        )
        .await,
        401
    );
    assert_eq!(
        post(&address, &[token, ("content-type", "text/plain")], "{}").await,
        415
    );
    assert_eq!(
        post(&address, &[token, JSON, ("content-encoding", "gzip")], "{}").await,
        415
    );
    assert_eq!(post(&address, &[token, JSON], "{}\n{").await, 400);
    assert_eq!(post(&address, &[token, JSON], "{}".repeat(11)).await, 413);
    assert_eq!(post(&address, &[token, JSON], "{}".repeat(10)).await, 200);
    *inbox.is_full.lock().unwrap() = true;
    assert_eq!(post(&address, &[token, JSON], "{}").await, 429);
    assert_eq!(inbox.taken.all(), [10]);
}

#[tokio::test]
async fn without_a_token_it_is_for_this_machine_alone_and_its_rate_is_limited() {
    let error = Fed::by(Endpoint::at("0.0.0.0:0"))
        .await
        .catch_up()
        .await
        .unwrap_err();
    assert_says(&error, &["the feed `in`", "beyond loopback", "`.token`"]);
    let address = address();
    let inbox = listening(Endpoint::at(&address).max_rate(0)).await;
    assert_eq!(
        post(&address, &[JSON, ("host", "example.com")], "{}").await,
        403
    );
    assert_eq!(post(&address, &[JSON], "{}").await, 429);
    assert_eq!(inbox.taken.all().len(), 0);
}
