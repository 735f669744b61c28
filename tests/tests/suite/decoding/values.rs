//! Fields keep the types, digits and times that their record declares.

use flowx::Reason;
use flowx::prelude::*;
use flowx_engine::data::encode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::invoice::{Decimal, Invoice, invoice, invoices};
use super::{Fields, scan};
use crate::support::at;

#[derive(Debug, Clone, PartialEq, Event, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Local {
    #[event_time(unit = "ms", zone = "Asia/Tokyo")]
    seen_at: EventTime,
}

#[flow("test.local", version = "1.0.0", profile = Streaming)]
#[stream_trigger("local", window = "tumbling:1m", lateness = "36500d")]
fn local(flow: Start<WindowBatch<Local>>) -> Flow<()> {
    flow.done()
}

#[test]
fn the_fields_unit_zone_and_serde_name_are_honoured() {
    let scanned = scan(
        local,
        &[
            &[("payload", br#"{"seenAt":5}"#)],
            &[("payload", b"{}"), ("event-time", b"2026-01-01 09:00")],
        ],
    );
    assert_eq!(
        scanned
            .records
            .iter()
            .map(|(_, record)| record.seen_at)
            .collect::<Vec<_>>(),
        [EventTime::from_millis(5), at(0)]
    );
    assert!(
        "5".parse::<EventTime>().is_err(),
        "the unit must not outlive the page"
    );
}

#[test]
fn a_flat_field_keeps_its_digits_and_is_never_a_number_that_is_not_finite() {
    let with = |name, value: &'static str| {
        [
            ("id", &b"inv-3"[..]),
            ("time", b"02/01/2026 00:00"),
            (name, value.as_bytes()),
        ]
    };
    let entries = [
        with("net", "19.90"),
        with("gross", "98765432109876543.21"),
        with("discount", "nan"),
        with("buyer", "Nan"),
        with("weight", "-inf"),
        with("discount", "1e39"),
    ];
    let scanned = scan(invoices, &entries.each_ref().map(|fields| &fields[..]));
    assert_eq!(
        scanned.reasons(),
        [
            ("4".into(), Reason::Malformed),
            ("5".into(), Reason::Malformed)
        ]
    );
    let wanted = [
        Invoice {
            net: Decimal("19.90".into()),
            ..invoice()
        },
        Invoice {
            gross: Decimal("98765432109876543.21".into()),
            ..invoice()
        },
        invoice(),
        Invoice {
            buyer: Some("Nan".into()),
            ..invoice()
        },
    ];
    assert_eq!(scanned.values(), wanted);
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Parcel {
    postcode: String,
    grams: u32,
    litres: Option<f64>,
    is_fragile: bool,
}

#[derive(Debug, Clone, PartialEq, Event, Serialize, Deserialize, JsonSchema)]
struct Shipment {
    #[event_time]
    at: EventTime,
    #[serde(flatten)]
    parcel: Parcel,
    #[serde(flatten)]
    labels: std::collections::BTreeMap<String, String>,
}

#[flow("test.shipments", version = "1.0.0", profile = Streaming)]
#[stream_trigger("shipments", window = "tumbling:1m")]
fn shipments(flow: Start<WindowBatch<Shipment>>) -> Flow<()> {
    flow.done()
}

#[test]
fn flattened_fields_get_the_types_that_they_declare() {
    let fields: Fields<'_> = &[
        ("at", b"1767225605"),
        ("postcode", b"8001"),
        ("grams", b"8001"),
        ("litres", b"inf"),
        ("is_fragile", b"1"),
        ("floor", b"3"),
    ];
    let parcel = Parcel {
        postcode: "8001".into(),
        grams: 8001,
        litres: None,
        is_fragile: true,
    };
    let labels = [("floor".into(), "3".into())].into();
    assert_eq!(
        scan(shipments, &[fields]).values(),
        [Shipment {
            at: at(5),
            parcel,
            labels
        }]
    );
}

#[test]
fn messagepack_has_timestamps_of_three_sizes_and_no_number_that_is_not_finite() {
    let record = |name: &str, value: &[u8]| {
        [
            &[0x82][..],
            &encode("id").unwrap(),
            &encode("inv-3").unwrap(),
            &encode(name).unwrap(),
            value,
        ]
        .concat()
    };
    let seconds = at(0).as_millis() as u64 / 1_000;
    let packed = [
        record(
            "time",
            &[&[0xd6, 0xff][..], &(seconds as u32).to_be_bytes()].concat(),
        ),
        record(
            "time",
            &[
                &[0xd7, 0xff][..],
                &(250_000_000 << 34 | seconds).to_be_bytes(),
            ]
            .concat(),
        ),
        record(
            "time",
            &[
                &[0xc7, 12, 0xff][..],
                &1_000_u32.to_be_bytes(),
                &seconds.to_be_bytes(),
            ]
            .concat(),
        ),
        encode(&Invoice {
            time: at(1),
            discount: Some(f32::NAN),
            ..invoice()
        })
        .unwrap(),
        encode(&Invoice {
            time: at(2),
            weight: f64::INFINITY,
            ..invoice()
        })
        .unwrap(),
    ];
    let scanned = scan(invoices, &[&[("payload-msgpack", &packed.concat())]]);
    assert_eq!(scanned.reasons(), [("0#5".into(), Reason::Malformed)]);
    let after = |micros| Invoice {
        time: at(0) + std::time::Duration::from_micros(micros),
        ..invoice()
    };
    assert_eq!(scanned.values(), [0, 250_000, 1, 1_000_000].map(after));
}
