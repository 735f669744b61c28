//! The JSON fast path against serde_json: it gives the same value, or none.
//!
//! Any crate in a program may switch on features of serde_json, so run this with those too:
//! `cargo test -p flowx --test plain_json --features serde_json/arbitrary_precision,serde_json/preserve_order`.

use std::collections::BTreeMap;
use std::fmt::Debug;

use flowx_engine::intake::from_plain_json;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

#[derive(Debug, Deserialize)]
enum Kind {
    A,
    B(#[expect(dead_code)] u8),
}

#[derive(Debug, Deserialize)]
struct Wrapped(#[expect(dead_code)] String);

#[derive(Debug, Deserialize)]
#[expect(dead_code, reason = "compared through Debug")]
struct Typed {
    a: Option<f64>,
    b: Option<f32>,
    c: Option<i64>,
    d: Option<Wrapped>,
    e: Option<(u8, bool)>,
    f: Option<Kind>,
    g: Option<BTreeMap<u8, Vec<u64>>>,
}

/// Swallows an error, as `serde_with::DefaultOnError` and many hand-written functions do.
fn or_none<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    reader: D,
) -> Result<Option<T>, D::Error> {
    Ok(T::deserialize(reader).ok())
}

#[derive(Debug, Deserialize)]
#[expect(dead_code, reason = "compared through Debug")]
struct Forgiving {
    #[serde(default, deserialize_with = "or_none")]
    a: Option<u64>,
    #[serde(default, deserialize_with = "or_none")]
    b: Option<i64>,
    #[serde(default, deserialize_with = "or_none")]
    c: Option<f64>,
    #[serde(default, deserialize_with = "or_none")]
    d: Option<String>,
    #[serde(default, deserialize_with = "or_none")]
    e: Option<BTreeMap<u8, u8>>,
    #[serde(default, deserialize_with = "or_none")]
    f: Option<Kind>,
    #[serde(default, deserialize_with = "or_none")]
    g: Option<i128>,
}

#[derive(Debug, Deserialize)]
#[serde(untagged)]
#[expect(dead_code, reason = "compared through Debug")]
enum Untagged {
    Whole(i64),
    Fraction(f64),
    Exact(serde_json::Number),
    Text(String),
}

/// serde reads these through a buffer of its own.
#[derive(Debug, Deserialize)]
#[expect(dead_code, reason = "compared through Debug")]
struct Buffered {
    h: Option<Untagged>,
    #[serde(flatten)]
    rest: Typed,
}

fn agrees<T: DeserializeOwned + Debug>(text: &str) -> bool {
    let quick = from_plain_json::<T>(text).map(|value| format!("{value:?}"));
    assert!(
        quick.is_none()
            || quick
                == serde_json::from_str::<T>(text)
                    .ok()
                    .map(|value| format!("{value:?}")),
        "{text} gave {quick:?}"
    );
    quick.is_some()
}

fn texts() -> impl Strategy<Value = String> {
    let leaf = prop_oneof![
        4 => "-?[0-9]{1,3}(\\.[0-9]{0,4})?",
        2 => "-?[1-9][0-9]{0,20}(\\.[0-9]{1,20})?([eE]-?[0-9]{1,3})?",
        2 => "\"[AB1 é]{0,2}\"",
        2 => "\"([a-z é!#\u{7f}]{0,19}(\\\\n|\\\\\"|\t)?){1,2}\"",
        1 => "true|false|null|nul|truer",
    ];
    let value = leaf.prop_recursive(3, 12, 3, |inner| {
        let members = prop::collection::vec(
            ("[a-h1]", " ?", inner.clone())
                .prop_map(|(key, space, value)| format!("\"{key}\"{space}:{space}{value}")),
            0..3,
        );
        prop_oneof![
            prop::collection::vec(inner, 0..3).prop_map(|items| format!("[{}]", items.join(", "))),
            members.prop_map(|members| format!("{{{}}}", members.join(","))),
        ]
    });
    ("[a-h]", value).prop_map(|(key, value)| format!("{{\"{key}\":{value}}}"))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 10_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn it_agrees_with_serde_json_on_whole_and_damaged_texts(text in texts(), at: prop::sample::Index, damage in "[,:\"{}\\[\\]0. \0-]?") {
        let mut pieces: Vec<String> = text.chars().map(String::from).collect();
        at.get_mut(&mut pieces).insert_str(0, &damage);
        let inserted = pieces.concat();
        *at.get_mut(&mut pieces) = damage;
        for text in [text, inserted, pieces.concat()] {
            agrees::<Typed>(&text);
            agrees::<Forgiving>(&text);
            agrees::<Buffered>(&text);
            agrees::<serde_json::Value>(&text);
        }
    }
}

#[test]
fn usual_records_take_the_fast_path() {
    assert!(agrees::<Typed>(
        r#" {"a": -21.57, "b":0.1,"c":-3,"d":"gerät-0001","e":[1,true],"f":"A","g":null,"other":{"x":[3]}} "#
    ));
    assert!(!agrees::<serde_json::Value>(&"[".repeat(100_000)));
}

#[test]
fn a_swallowed_error_hands_the_record_to_serde_json() {
    let text = r#"{"a":10000000000000000000}"#;
    assert!(!agrees::<Forgiving>(text));
    assert!(
        agrees::<Forgiving>(r#"{"a":1}"#),
        "the next record takes the fast path again"
    );
}

#[test]
fn a_fractional_epoch_is_a_time() {
    let time =
        serde_json::from_str::<flowx::EventTime>("1767225600.25").map(|time| time.to_string());
    assert_eq!(time.ok().as_deref(), Some("2026-01-01T00:00:00.25Z"));
}
