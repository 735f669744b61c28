//! JSON, CloudEvents and Avro, and the fields that lie beside a value.
//!
//! The schema registry here is a stand-in with Confluent's API, since Maven Central has no real one.

use std::sync::atomic::{AtomicBool, Ordering};

use axum::extract::Path;
use axum::http::StatusCode;
use flowx::prelude::*;
use rdkafka::message::{Header, OwnedHeaders};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::*;

#[derive(Debug, Clone, Event, Serialize, Deserialize, JsonSchema)]
struct Wrapped {
    n: u32,
    #[serde(rename(deserialize = "$key"))]
    key: Option<String>,
    #[serde(rename(deserialize = "$header.tries"))]
    tries: Option<u8>,
    #[event_time]
    #[serde(rename(deserialize = "$timestamp"))]
    at: EventTime,
}

#[flow("test.unwrap", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks")]
fn unwrap(flow: Start<Cut<Wrapped>>) -> Flow<()> {
    flow.send("out", |values| {
        Vec::from_iter(values.get::<Cut<Wrapped>>().iter().cloned())
    })
    .done()
}

fn headers(pairs: &[(&str, &str)]) -> OwnedHeaders {
    pairs.iter().fold(OwnedHeaders::new(), |all, (key, value)| {
        all.insert(Header {
            key,
            value: Some(*value),
        })
    })
}

/// Runs a flow that sends to `out`, and returns its rows.
async fn rows(site: &mut Site, flow: impl flowx::StreamFlow) -> Vec<Value> {
    let ledger = Ledger::two_phase();
    site.world.config = site.world.config.clone().sink("out", ledger.clone());
    site.world.catch_up(flow).await.unwrap();
    let rows = ledger.book().rows.clone();
    rows.iter()
        .map(|row| serde_json::from_str(row).unwrap())
        .collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_key_a_header_and_the_timestamp_are_fields_that_no_value_can_fake() {
    let mut site = Site::new(1).await;
    let record = |value: &'static str| {
        Outgoing::to(&site.topic)
            .payload(value.as_bytes())
            .timestamp(at(5).as_millis())
    };
    site.server.send([
        record(r#"{"n":1}"#)
            .key(b"007")
            .headers(headers(&[("tries", "3")])),
        record(r#"{"n":2,"$key":"fake","$header.tries":9}"#),
    ]);
    let expected = [
        json!({"n": 1, "key": "007", "tries": 3, "at": at(5)}),
        json!({"n": 2, "key": null, "tries": null, "at": at(5)}),
    ];
    assert_eq!(rows(&mut site, unwrap).await, expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cloud_event_gives_its_data_and_time_in_both_modes() {
    let mut site = Site::new(1).await;
    let structured = json(
        &json!({"specversion": "1.0", "id": "x", "source": "s", "type": "t", "time": at(1), "data": {"n": 1}}),
    );
    let binary = headers(&[
        ("ce_specversion", "1.0"),
        ("ce_id", "y"),
        ("ce_time", &at(2).to_string()),
    ]);
    site.server.send([
        Outgoing::to(&site.topic).payload(&structured),
        Outgoing::to(&site.topic)
            .payload(br#"{"n":2}"#)
            .headers(binary),
    ]);
    assert_eq!(
        rows(&mut site, copy).await,
        [json!(tick(1, 1)), json!(tick(2, 2))]
    );
}

fn schema(id: u32) -> Option<Value> {
    let field = |name: &str, kind: Value| json!({"name": name, "type": kind});
    let time = field(
        "at",
        json!({"type": "long", "logicalType": "timestamp-millis"}),
    );
    let fields = match id {
        1 => json!([field("n", json!("int")), time]),
        // A later version has another order, a wider number, an optional field, and one that the flow does not know.
        2 => json!([
            time,
            field("key", json!(["null", "string"])),
            field("n", json!("long")),
            field("colour", json!("boolean"))
        ]),
        _ => return None,
    };
    Some(json!({"type": "record", "name": "Tick", "fields": fields}))
}

/// Returns its address. It fails the first request.
async fn registry() -> String {
    let has_failed = Arc::new(AtomicBool::new(false));
    let answer = async move |Path(id): Path<u32>| match schema(id) {
        _ if !has_failed.swap(true, Ordering::Relaxed) => {
            (StatusCode::SERVICE_UNAVAILABLE, String::new())
        }
        Some(schema) => (
            StatusCode::OK,
            json!({"schema": schema.to_string()}).to_string(),
        ),
        None => (
            StatusCode::NOT_FOUND,
            json!({"error_code": 40403}).to_string(),
        ),
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    let routes = axum::Router::new().route("/schemas/ids/{id}", axum::routing::get(answer));
    tokio::spawn(async { axum::serve(listener, routes).await });
    address
}

/// A number that is not negative, in Avro's zig-zag encoding.
fn long(number: i64) -> Vec<u8> {
    let mut rest = number * 2;
    let mut bytes = Vec::new();
    while rest > 0x7f {
        bytes.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    bytes.push(rest as u8);
    bytes
}

#[tokio::test(flavor = "multi_thread")]
async fn avro_is_read_by_each_record_s_own_schema() {
    let mut site = Site::new(1).await;
    let kafka = Kafka::connect(&format!(
        "{}?registry={}",
        site.server.url(),
        registry().await
    ))
    .await
    .unwrap();
    site.world.config = site.world.config.streams(kafka);
    let framed = |id: u8, parts: &[&[u8]]| [&[0, 0, 0, 0, id][..], &parts.concat()].concat();
    let millis = |second| long(at(second).as_millis());
    let values = [
        framed(1, &[&long(1), &millis(1)]),
        framed(2, &[&millis(2), &long(1), &long(2), b"ab", &long(2), &[1]]),
        framed(9, &[b"no such schema"]),
        framed(2, &[&millis(3)]),
        json(&tick(4, 4)),
    ];
    site.server.send(
        values
            .iter()
            .map(|value| Outgoing::to(&site.topic).payload(value)),
    );

    let second = Tick {
        key: "ab".into(),
        ..tick(2, 2)
    };
    assert_eq!(
        rows(&mut site, copy).await,
        [json!(tick(1, 1)), json!(second), json!(tick(4, 4))]
    );
    let rejected = site.world.rejected.all();
    assert_eq!(rejected.len(), 2);
    assert_says(&rejected[0].detail().unwrap(), &["no schema 9"]);
    assert_says(
        &rejected[1].detail().unwrap(),
        &["not Avro of the schema 2"],
    );
    assert_eq!(rejected[1].raw(), values[3]);
}
