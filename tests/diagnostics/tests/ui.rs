//! What the compiler says about each mistake, and that it says nothing about correct declarations.
//!
//! After a change of wording, `TRYBUILD=overwrite cargo test -p flowx-tests-diagnostics` rewrites the expected output.
#![deny(warnings)]

#[path = "ui/catalogue.rs"]
mod catalogue;
#[path = "ui/inference.rs"]
mod inference;
#[path = "ui/placement.rs"]
mod placement;
#[path = "ui/triggers.rs"]
mod triggers;

/// With no passing case, trybuild runs `cargo check`, which is what an editor shows.
#[test]
fn each_mistake_gives_the_expected_error() {
    trybuild::TestCases::new().compile_fail("ui/*.rs");
}

/// A flow's entry in the manifest.
fn described(flow: impl flowx::FlowDefinition) -> serde_json::Value {
    fn id<F: flowx::FlowDefinition>(_: &F) -> &'static str {
        F::ID
    }

    let id = id(&flow);
    let manifest = flowx::Manifest::new().flow(flow).to_json();
    serde_json::from_str::<serde_json::Value>(&manifest).expect("a manifest is JSON")["flows"][id]
        .take()
}

/// The names of a flow's outermost steps.
fn steps(flow: impl flowx::FlowDefinition) -> Vec<String> {
    let flow = described(flow);
    let steps = flow["steps"].as_array().into_iter().flatten();
    steps
        .filter_map(|step| step["name"].as_str().map(str::to_owned))
        .collect()
}
