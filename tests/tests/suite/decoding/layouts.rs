//! Where in an entry its records and their times are found.

use flowx::Reason;
use flowx_engine::data::encode;

use super::invoice::{Invoice, invoice, invoices};
use super::{json, scan};
use crate::support::{at, tick, ticks, vary};

#[test]
fn every_layout_gives_the_same_record() {
    let scanned = scan(
        ticks,
        &[
            &[("payload", br#"{"n":7,"at":"2026-01-01T00:00:05Z"}"#)],
            &[("payload", br#"{"n":7}"#), ("event-time", b"2026-01-01 01:00:05+0100")],
            &[("event-time", b"1767225605000"), ("payload", br#"{"n":7,"at":"1999-01-01T00:00:00Z"}"#)],
            &[("n", b"7"), ("at", b"1767225605"), ("until", b""), ("extra", b"\xff")],
            &[("n", b" 7 "), ("event-time", b"2026-01-01T00:00:05Z")],
            &[("payload", br#"{"specversion":"1.0","id":"x","source":"s","type":"t","time":"2026-01-01T00:00:05Z","data":{"n":7}}"#)],
            &[("payload-jsonl", b"\n{\"n\":7,\"at\":1767225605.0}\r\n")],
            &[("payload-msgpack", &encode(&tick(7, 5)).unwrap())],
        ],
    );
    assert_eq!(scanned.reasons(), []);
    assert_eq!(
        scanned
            .records
            .into_iter()
            .map(|(_, tick)| tick)
            .collect::<Vec<_>>(),
        vec![tick(7, 5); 8]
    );
}

#[test]
fn the_entry_id_places_a_record_and_fills_only_a_missing_time() {
    let scanned = scan(
        vary(ticks, |trigger| trigger.inputs[0].time_from_entry_id = true),
        &[
            &[("payload", br#"{"n":1}"#)],
            &[("n", b"2"), ("at", b"")],
            // By their own times, these would be from the future and late.
            &[("payload", &json(&tick(3, 900)))],
            &[("n", b"4"), ("at", b"2026-01-01T00:00:05Z")],
            &[("payload-msgpack", &encode(&tick(5, 6)).unwrap())],
        ],
    );
    assert_eq!(scanned.reasons(), []);
    assert_eq!(scanned.times, [at(100); 5]);
    assert_eq!(
        scanned.values(),
        [
            tick(1, 100),
            tick(2, 100),
            tick(3, 900),
            tick(4, 5),
            tick(5, 6)
        ]
    );
}

#[test]
fn a_cloud_event_gives_its_data_although_its_envelope_would_fit() {
    let envelope = |data: (&str, serde_json::Value)| serde_json::json!({ "id": "envelope", "time": "2026-01-02T00:00:00Z", data.0: data.1, "specversion": "1.0" });
    let plain = envelope(("data", serde_json::json!({ "id": "inv-3" })));
    let encoded = envelope(("data_base64", "eyJpZCI6Imludi0zIn0=".into()));
    let scanned = scan(
        invoices,
        &[
            &[("payload", plain.to_string().as_bytes())],
            &[("payload", encoded.to_string().as_bytes())],
            &[("payload-jsonl", plain.to_string().as_bytes())],
            &[("payload-msgpack", &encode(&plain).unwrap())],
            &[
                ("specversion", b"1.0"),
                ("id", b"e"),
                ("time", b"2026-01-02T00:00:00Z"),
                ("data", br#"{"id":"inv-3"}"#),
            ],
            &[(
                "payload",
                envelope(("data_base64", "?".into())).to_string().as_bytes(),
            )],
        ],
    );
    assert_eq!(scanned.reasons(), [("5".into(), Reason::Malformed)]);
    assert_eq!(scanned.values(), vec![invoice(); 5]);
}

#[test]
fn json_may_be_in_a_named_field_and_have_a_mark_or_a_bare_nan() {
    let scanned = scan(
        invoices,
        &[
            &[
                ("kind", b"invoice"),
                ("body", br#"{"id":"inv-3","time":"02/01/2026 00:00"}"#),
            ],
            &[(
                "payload",
                "\u{feff}{\"id\":\"inv-3\",\"time\":\"02/01/2026 00:00\"}".as_bytes(),
            )],
            &[(
                "body",
                br#"{"id":"inv-3","time":"02/01/2026 00:00","discount":NaN,"x":[-Infinity]}"#,
            )],
            &[(
                "body",
                br#"{"id":"inv-3","time":"02/01/2026 00:00","buyer":"\" NaN","discount":NaN}"#,
            )],
            &[(
                "body",
                br#"{"id":"inv-3","time":"02/01/2026 00:00","weight":NaN}"#,
            )],
        ],
    );
    assert_eq!(scanned.reasons(), [("4".into(), Reason::Malformed)]);
    let quoted = Invoice {
        buyer: Some("\" NaN".into()),
        ..invoice()
    };
    assert_eq!(scanned.values(), [invoice(), invoice(), invoice(), quoted]);
}

#[test]
fn each_record_of_a_packed_entry_has_its_own_position_and_fate() {
    let lines = [
        json(&tick(1, 50)),
        b"{oops".to_vec(),
        json(&tick(3, 0)),
        json(&tick(4, 51)),
    ]
    .join(&b'\n');
    let packed = [
        encode(&tick(5, 52)).unwrap(),
        encode("not a tick").unwrap(),
        encode(&tick(7, 53)).unwrap(),
        vec![0xdc, 0xff],
    ]
    .concat();
    let scanned = scan(
        ticks,
        &[
            &[("payload-jsonl", &lines)],
            &[("payload-msgpack", &packed)],
        ],
    );
    assert_eq!(
        scanned
            .records
            .iter()
            .map(|(position, _)| position)
            .collect::<Vec<_>>(),
        ["0#1", "0#4", "1#1", "1#3"]
    );
    let wanted = [
        ("0#2", Reason::Malformed),
        ("0#3", Reason::Late),
        ("1#2", Reason::Malformed),
        ("1#4", Reason::Malformed),
    ];
    assert_eq!(
        scanned.reasons(),
        wanted.map(|(position, reason)| (position.to_owned(), reason))
    );
    assert_eq!(
        [scanned.rejected[0].raw(), scanned.rejected[1].raw()],
        [b"{oops".to_vec(), json(&tick(3, 0))]
    );
}
