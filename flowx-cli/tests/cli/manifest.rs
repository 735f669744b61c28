//! `diff` and `graph`, on a manifest that the library wrote.

use flowx::Manifest;
use flowx::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Desk, pick};

#[derive(Event, Serialize, Deserialize, JsonSchema)]
struct Tick {
    #[event_time]
    at: EventTime,
}

struct Count;

#[capability("ticks.count", version = "1.0.0", effects = none)]
impl Count {
    fn run(&self, ticks: &WindowBatch<Tick>) -> usize {
        ticks.len()
    }
}

#[flow("ticks.per-minute", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", window = "tumbling:1m")]
fn per_minute(flow: Start<WindowBatch<Tick>>) -> Flow<usize> {
    flow.step::<Count>().returns()
}

const FLOW: &str = "/flows/ticks.per-minute";

fn step(name: &str) -> Value {
    json!({ "name": name, "kind": "step" })
}

/// The library's manifest, with a branch and an event added.
fn base() -> Value {
    let mut manifest: Value =
        serde_json::from_str(&Manifest::new().flow(per_minute).to_json()).unwrap();
    let choice = json!({ "name": "big", "kind": "choice", "branches": { "yes": [step("alert")], "zero": [] } });
    let emit = json!({ "name": "tell", "kind": "emit", "event": "counted" });
    manifest["flows"]["ticks.per-minute"]["steps"]
        .as_array_mut()
        .unwrap()
        .extend([choice, emit]);
    let schema = json!({ "type": "object", "properties": { "n": { "type": "integer" } }, "required": ["n"] });
    manifest["events"]["counted"] = json!({ "version": "1.0.0", "schema": schema });
    manifest
}

/// The distinct classes of the changes that an edit at `pointer` makes.
#[track_caller]
fn classes(pointer: &str, edit: impl FnOnce(&mut Value)) -> String {
    let desk = Desk::with("old", base().to_string());
    let mut new = base();
    edit(new.pointer_mut(pointer).unwrap());
    desk.write("new", new.to_string());
    let ran = desk.run("diff old new --json");
    let found = pick(&ran.lines(), "change", "class");
    assert_eq!(ran.code, i32::from(found.contains("breaking")));
    let mut found: Vec<_> = found.split("; ").collect();
    found.dedup();
    found.join(" ")
}

#[test]
fn a_changed_window_shows_no_difference() {
    #[flow("ticks.per-minute", version = "1.0.0", profile = Streaming)]
    #[stream_trigger("ticks", window = "session:5m", lateness = "1h")]
    fn by_session(flow: Start<WindowBatch<Tick>>) -> Flow<usize> {
        flow.step::<Count>().returns()
    }

    let desk = Desk::with("old", Manifest::new().flow(per_minute).to_json());
    desk.write("new", Manifest::new().flow(by_session).to_json());
    assert_eq!(desk.run("diff old new").exits(0).out, "No difference.\n");
}

#[test]
fn a_change_of_steps_breaks_when_it_would_park_an_unfinished_instance() {
    let steps = |edit: fn(&mut Vec<Value>)| {
        classes(&format!("{FLOW}/steps"), |steps| {
            edit(steps.as_array_mut().unwrap())
        })
    };
    assert_eq!(steps(|steps| steps.push(step("last"))), "additive");
    assert_eq!(steps(|steps| steps.insert(0, step("first"))), "breaking");
    assert_eq!(steps(|steps| drop(steps.remove(0))), "breaking");
    assert_eq!(steps(|steps| steps.swap(0, 1)), "breaking");
    assert_eq!(
        steps(|steps| steps[1]["branches"]["no"] = json!([step("rest")])),
        "additive"
    );
    assert_eq!(
        steps(|steps| steps[1]["branches"]["yes"] = json!([step("alert"), step("page")])),
        "breaking"
    );
    assert_eq!(
        steps(|steps| steps[0]["policies"] = json!(["retry:often"])),
        "neutral"
    );
}

#[test]
fn an_input_may_widen_and_an_event_may_gain_fields() {
    let record = format!("{FLOW}/input/$defs/Tick");
    assert_eq!(
        classes(&record, |tick| tick["properties"]["n"] =
            json!({ "type": "string" })),
        "additive"
    );
    assert_eq!(
        classes(&record, |tick| tick["required"] = json!([])),
        "additive"
    );
    assert_eq!(
        classes(&record, |tick| tick["required"] = json!(["at", "n"])),
        "breaking"
    );
    assert_eq!(
        classes(&record, |tick| tick["description"] = json!("A tick.")),
        "neutral"
    );

    let event = "/events/counted/schema";
    let gain = |schema: &mut Value| {
        (schema["properties"]["m"], schema["required"]) = (json!(true), json!(["n", "m"]))
    };
    assert_eq!(classes(event, gain), "additive");
    assert_eq!(
        classes(event, |schema| schema["required"] = json!([])),
        "breaking"
    );
    assert_eq!(
        classes(event, |schema| schema["properties"]["n"]["type"] =
            json!(["integer", "null"])),
        "breaking"
    );
}

#[test]
fn a_narrower_output_suits_a_caller_but_not_the_journal() {
    assert_eq!(
        classes(&format!("{FLOW}/output"), |output| output["maximum"] =
            json!(9)),
        "additive"
    );
    assert_eq!(
        classes(
            "/capabilities/ticks.count/output",
            |output| output["maximum"] = json!(9)
        ),
        "breaking"
    );
}

#[test]
fn contracts_beside_schemas_are_classed_too() {
    assert_eq!(classes("/flows", |flows| *flows = json!({})), "breaking");
    assert_eq!(classes("/events", |events| *events = json!({})), "breaking");
    assert_eq!(
        classes(FLOW, |flow| flow["delivery"] = json!("at_least_once")),
        "breaking"
    );
    assert_eq!(
        classes(FLOW, |flow| flow["triggers"][0]["inputs"][0]["source"] =
            json!("tocks")),
        "breaking"
    );
    assert_eq!(
        classes(FLOW, |flow| flow["owner"] = json!("clocks")),
        "neutral"
    );
    assert_eq!(
        classes(
            "/capabilities/ticks.count",
            |count| count["authorization"] = json!("authenticated")
        ),
        "breaking"
    );
}

#[test]
fn a_graph_has_every_path_and_names_stay_text() {
    let desk = Desk::with("m", base().to_string().replace("alert", "a\\\"]-->x<b>`"));
    let expected = r#"flowchart TD
  subgraph f0["ticks.per-minute 1.0.0 · streaming"]
    n1[("ticks")]
    n2["ticks.count"]
    n1 -->|"window"| n2
    n3{"big"}
    n2 --> n3
    n4["a#34;#93;--#62;x#60;b#62;#96;"]
    n3 -->|"yes"| n4
    n5>"emit counted"]
    n4 --> n5
    n3 -->|"zero"| n5
    n6(["done"])
    n5 --> n6
  end
"#;
    assert_eq!(desk.run("graph m").exits(0).out, expected);
    desk.run("graph m --flow other")
        .exits(2)
        .says("it has ticks.per-minute");
}

#[test]
fn a_graph_joins_an_event_to_the_trigger_that_reads_it() {
    #[flow("ticks.per-hour", version = "1.0.0", profile = Streaming)]
    #[stream_trigger("counted", window = "tumbling:1h")]
    fn per_hour(flow: Start<WindowBatch<Tick>>) -> Flow<()> {
        flow.done()
    }

    let hours: Value = serde_json::from_str(&Manifest::new().flow(per_hour).to_json()).unwrap();
    let mut both = base();
    both["flows"]["ticks.per-hour"] = hours["flows"]["ticks.per-hour"].clone();
    let desk = Desk::with("m", both.to_string());
    let graph = desk.run("graph m").exits(0).out.clone();
    for line in ["n1[(\"counted\")]", "n7>\"emit counted\"]", "n7 ==> n1"] {
        assert!(graph.contains(line), "{graph}");
    }
}

#[test]
fn what_is_no_manifest_is_refused_rather_than_called_breaking() {
    let desk = Desk::with("newer", r#"{"manifest_version":2}"#);
    desk.write("other", "[]");
    desk.run("diff newer newer")
        .exits(2)
        .says("manifest version 2");
    desk.run("diff other other")
        .exits(2)
        .says("is not a manifest");
    desk.run("diff gone gone").exits(2).says("cannot read gone");
}
