//! What reaches the side output, and what is said of it.

use flowx::Reason;
use flowx::prelude::*;
use flowx_engine::data::encode;

use super::invoice::invoices;
use super::stages::staged;
use super::{Fields, json, scan};
use crate::support::{Tick, at, tick, ticks, vary};

#[test]
fn the_cause_of_a_malformed_record_names_its_field_and_never_its_value() {
    let long = format!(r#"{{"weight":"a, expected {}"}}"#, "secret".repeat(200));
    let cases: [(Fields<'_>, _); 7] = [
        (
            &[("payload", br#"{"weight":"secret, expected secret"}"#)],
            "field `weight`: expected f64",
        ),
        (
            &[("payload", br#"{"id":123456}"#)],
            "field `id`: expected a string",
        ),
        (
            &[("weight", b"secret")],
            "field `weight`: expected a finite number that fits f64",
        ),
        (
            &[("time", b"secret")],
            "field `time`: expected a time, but it does not fit the declared format",
        ),
        (
            &[(
                "payload-msgpack",
                &encode(&serde_json::json!({ "buyer": 123_456 })).unwrap(),
            )],
            "field `buyer`: expected a string",
        ),
        (&[("payload", b"{secret")], "the record is not JSON"),
        (
            &[("payload", long.as_bytes())],
            "field `weight`: expected f64",
        ),
    ];
    for (fields, cause) in cases {
        assert_eq!(scan(invoices, &[fields]).causes, [cause]);
    }
    let by_own_decoder = scan(staged, &[&[("payload", b"secret,1")]]);
    assert_eq!(
        by_own_decoder.causes,
        ["its type or its decoder refuses it, and the side output has their words"]
    );
    let latest = scan(invoices, &cases.map(|(fields, _)| fields)).causes;
    assert_eq!(latest, [6, 5, 4, 3].map(|case| cases[case].1));
}

#[test]
fn a_bad_entry_is_diverted_with_its_bytes_and_moves_no_watermark() {
    let huge = vec![b' '; (1 << 20) + 1];
    let deep = [&br#"{"n":1,"at":1767225601,"key":"#[..], &[b'['; 100_000]].concat();
    let scanned = scan(
        ticks,
        &[
            &[("payload", b"\xff\0\r\n")],
            &[("payload", br#"{"n":1}"#)],
            &[("note", b"hello"), ("from", b"elsewhere")],
            &[(
                "payload",
                &json(&Tick {
                    until: Some(at(0)),
                    ..tick(1, 90)
                }),
            )],
            &[("payload", &deep)],
            &[("payload-jsonl", b" \n")],
            &[("payload", &json(&tick(2, 106)))],
            &[("payload", &huge)],
            &[("payload", &json(&tick(3, 1)))],
        ],
    );
    let reasons: Vec<Reason> = scanned.rejected.iter().map(Rejected::reason).collect();
    assert_eq!(
        reasons,
        [
            &[Reason::Malformed; 6][..],
            &[Reason::Future, Reason::Oversized]
        ]
        .concat()
    );
    assert_eq!(scanned.rejected[0].raw(), b"\xff\0\r\n");
    assert_eq!(
        scanned.rejected[2].raw(),
        b"*4\r\n$4\r\nnote\r\n$5\r\nhello\r\n$4\r\nfrom\r\n$9\r\nelsewhere\r\n"
    );
    assert_eq!(scanned.rejected[7].raw(), huge);
    assert!(
        scanned.rejected[1]
            .detail()
            .unwrap()
            .contains("missing field `at`")
    );
    assert!(
        !format!("{:?}", scanned.rejected[2]).contains("hello"),
        "Debug shows no payload"
    );
    assert_eq!(scanned.records, [("8".into(), tick(3, 1))]);
}

#[test]
fn a_fast_clock_counts_for_no_later_than_its_arrival() {
    let entries: [Fields<'_>; 2] = [
        &[("payload", &json(&tick(1, 105)))],
        &[("payload", &json(&tick(2, 99)))],
    ];
    assert_eq!(scan(ticks, &entries).reasons(), []);
    assert_eq!(
        scan(
            vary(ticks, |trigger| trigger.inputs[0].max_ahead = None),
            &entries
        )
        .reasons(),
        [("1".into(), Reason::Late)]
    );
}
