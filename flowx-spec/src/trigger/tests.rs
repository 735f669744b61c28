//! What a front end other than the attribute relies on. The compiler's cases cover each rule.

use serde_json::json;

use super::*;
use crate::Code;

fn spec(json: serde_json::Value) -> TriggerSpec {
    serde_json::from_value(json).unwrap()
}

fn places(spec: &TriggerSpec) -> Vec<(Code, Option<usize>, Culprit)> {
    let mistakes = spec.validate().unwrap_err().into_iter();
    mistakes
        .map(|mistake| (mistake.code, mistake.input, mistake.culprit))
        .collect()
}

#[test]
fn a_spec_reads_from_json_and_back() {
    let written = json!({
        "source": "studio", "window": "tumbling:1s", "lateness": "2s", "key": ["site"],
        "partitions": "ByKey(2)", "start": "At(2026-01-01T00:00:00Z)", "parallelism": 4,
        "inputs": [
            { "name": "camera", "source": "video", "connection": "media" },
            { "name": "sound", "source": "audio", "lateness": "5s", "optional": true },
        ],
    });
    let spec = spec(written.clone());
    assert_eq!(serde_json::to_value(&spec).unwrap(), written);
    let trigger = spec.validate().unwrap();
    assert_eq!(trigger.start, StartAt::At(1_767_225_600_000_000));
    assert_eq!((trigger.lag(0), trigger.lag(1)), (2_000_000, 5_000_000));
    assert_eq!(trigger.inputs[0].connection.as_deref(), Some("media"));
    assert_eq!(trigger.lanes()[3].partition, Some(1));
}

#[test]
fn each_mistake_is_reported_once_where_it_is_written() {
    let spec = spec(json!({
        "source": "studio", "window": "tumbling:1s", "lateness": "soon", "parallelism": 1.5,
        "inputs": [
            { "name": "camera", "source": "video" },
            { "name": "sound", "source": "audio", "idle": "0s", "window": "tumbling:2s" },
        ],
    }));
    assert_eq!(
        places(&spec),
        [
            (Code::Tuning, None, Culprit::Value("parallelism")),
            (Code::Tuning, None, Culprit::Value("lateness")),
            (Code::UnknownKey, Some(1), Culprit::Key("window".into())),
            (Code::Tuning, Some(1), Culprit::Value("idle")),
        ]
    );
}

#[test]
fn every_listed_key_is_read() {
    for key in KEYS {
        let spec = TriggerSpec::new("clicks")
            .with("window", "tumbling:1m")
            .with(key.name, Value::Other);
        let is_blamed = |(_, _, culprit): &(_, _, Culprit)| *culprit == Culprit::Value(key.name);
        assert!(places(&spec).iter().any(is_blamed), "{}", key.name);
    }
}
