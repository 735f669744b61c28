//! What servers and peers send: `pgoutput`, Avro, the bodies of HTTP, ClickHouse's types, stamps and a spool's chunks.

#![no_main]
#![allow(dead_code)]

// The parsers are private to their crates, so they come by their paths.
#[path = "../../connectors/kafka/src/avro.rs"]
mod avro;
#[path = "../../connectors/http/src/body.rs"]
mod body;
#[path = "../../connectors/clickhouse/src/types.rs"]
mod clickhouse;
#[path = "../../connectors/postgres/src/replication/messages.rs"]
mod pgoutput;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use flowx::Decimal;
use flowx_connect::feed::Records;
use flowx_connect::rows::RowType;
use flowx_engine::chain::{Stamp, split_stamp, with_stamp};
use serde::de::IgnoredAny;

const AVRO: &str = r#"{"type":"record","name":"r","fields":[
    {"name":"a","type":["null","string","double",{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}]},
    {"name":"b","type":{"type":"map","values":{"type":"enum","name":"e","symbols":["x","y"]}}},
    {"name":"c","type":{"type":"array","items":["long","r"]}}]}"#;

#[derive(schemars::JsonSchema)]
struct Priced {
    a: Decimal,
    b: Vec<Option<Decimal>>,
    c: BTreeMap<String, Counted>,
}

#[derive(schemars::JsonSchema)]
struct Counted {
    n: u32,
}

static SCHEMA: LazyLock<serde_avro_fast::Schema> = LazyLock::new(|| AVRO.parse().unwrap());
static PRICED: LazyLock<RowType> =
    LazyLock::new(|| RowType::of_schema(schemars::schema_for!(Priced).as_value()));

fn is_json(bytes: &[u8]) -> bool {
    serde_json::from_slice::<IgnoredAny>(bytes).is_ok()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    pgoutput::Message::parse(bytes);
    Records::read(bytes).count();

    if let Some(json) = avro::to_json(&SCHEMA, bytes) {
        assert!(is_json(&json));
    }
    for path in [None, Some("a.b")] {
        let records = body::records(bytes, path).unwrap_or_default();
        assert!(Records::read(records.as_bytes()).all(|record| is_json(record.payload)));
    }
    if let Some(quoted) = PRICED.with_quoted_decimals(bytes) {
        assert!(is_json(quoted.as_bytes()));
        assert_eq!(PRICED.with_quoted_decimals(quoted.as_bytes()), None);
    }
    if let Ok(declared) = str::from_utf8(bytes) {
        let column = clickhouse::Type::parse(declared);
        for field in PRICED.columns() {
            column.can_read(&field.kind);
            column.can_write(&field.kind);
        }
    }
    if let Some(stamp) = Stamp::parse(bytes) {
        assert_eq!(Stamp::parse(stamp.to_string().as_bytes()), Some(stamp));
    }
    if let Some((stamp, json)) = split_stamp(bytes) {
        assert_eq!(with_stamp(&json, stamp).as_bytes(), bytes);
    }
});
