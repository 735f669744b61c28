//! The macros work wherever and however they are written. `test` is a `cfg` that holds here.

use flowx::fold::Merge;
use flowx::{Event, FlowDefinition};

use crate::{described, steps};

/// Imports nothing but the builder's traits, and reuses names that generated code might rely on.
mod by_full_path {
    use flowx::builder::{Returns as _, Steps as _};

    #[expect(dead_code, reason = "only their names matter")]
    mod decoys {
        pub struct Result;
        pub struct Option;
        pub struct Vec;
        pub struct Box;
    }
    #[allow(unused_imports)]
    use decoys::*;

    /// A record.
    #[derive(flowx::Event, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
    pub struct Click {
        #[cfg(not(test))]
        #[event_time]
        pub absent: Absent,
        /// When.
        #[cfg_attr(test, event_time)]
        pub at: flowx::EventTime,
    }

    pub struct Count;

    /// Before the attribute.
    #[flowx::capability("count", version = "1.0.0", effects = none)]
    /// After it.
    impl Count {
        #[cfg(not(test))]
        async fn run(&self, absent: &Absent) -> Absent {
            std::time::Instant::now()
        }

        /// The one that is compiled.
        #[cfg(test)]
        #[cfg_attr(test, inline)]
        fn run(&self, batch: &flowx::WindowBatch<Click>) -> usize {
            batch.len()
        }
    }

    /// Before the attributes.
    #[flowx::flow("clicks", version = "1.0.0", profile = Streaming)]
    /// Between them.
    #[flowx::stream_trigger("clicks", window = "tumbling:1m")]
    /// After them.
    pub fn clicks(flow: flowx::Start<flowx::WindowBatch<Click>>) -> flowx::Flow<usize> {
        flow.step::<Count>().returns()
    }
}

/// Imports each name, so that one which an expansion drops would be reported as unused.
mod by_import {
    use flowx::fold::Count;
    use flowx::{Flow, Folded, Start, WindowBatch, capability, flow, stream_trigger};

    use super::by_full_path::Click;

    #[stream_trigger("first", window = "tumbling:1m")]
    #[flow("trigger-first", version = "1.0.0", profile = Streaming)]
    #[cfg_attr(test, stream_trigger("second", window = "tumbling:1m"))]
    #[cfg_attr(not(test), stream_trigger("absent", window = "tumbling:1m"))]
    #[cfg(test)]
    pub(super) fn trigger_first(flow: Start<WindowBatch<Click>>) -> Flow<()> {
        flow.done()
    }

    #[flow("absent", version = "1.0.0", profile = Durable)]
    #[cfg(not(test))]
    pub(super) fn trigger_first(flow: Start<Absent>) -> Flow<()> {
        flow.done()
    }

    pub struct Tally;

    #[cfg_attr(test, capability("tally", version = "1.0.0", effects = none))]
    impl Tally {
        fn add(&self, count: &mut Count, _: &Click) {
            count.add();
        }

        #[cfg(not(test))]
        fn merge(&self, _: &mut Absent, _: Absent) {}
    }

    #[cfg_attr(test, flow("tallied", version = "1.0.0", profile = Streaming))]
    #[stream_trigger("clicks", window = "tumbling:1m")]
    pub(super) fn tallied(flow: Start<Folded<Tally>>) -> Flow<()> {
        flow.done()
    }
}

mod from_macro_rules {
    use flowx::fold::{Count, Merge};
    use flowx::prelude::*;

    macro_rules! declare {
        ($flow:ident, $id:literal, $window:expr, $stage:path, $key:ident: $key_type:ty, $time:ty, $total:ty, $run:ident) => {
            #[derive(Event, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
            pub struct Visit {
                #[event_id]
                pub $key: $key_type,
                #[event_time]
                pub at: $time,
            }

            #[derive(Default, Merge)]
            pub struct Totals(pub $total);

            struct Size;

            #[capability($id, version = "1.0.0", effects = none)]
            impl Size {
                fn $run(&self, batch: &WindowBatch<Visit, $key_type>) -> usize {
                    batch.len()
                }
            }

            #[flow($id, version = "1.0.0", profile = Streaming)]
            #[stream_trigger($id, window = $window, key = $key, stages = [$stage])]
            pub fn $flow(flow: Start<WindowBatch<Visit, $key_type>>) -> Flow<usize> {
                flow.step::<Size>().returns()
            }
        };
    }

    macro_rules! flows_named {
        ($($name:ident)*) => {$(
            #[flow("named", version = "1.0.0", profile = Ephemeral)]
            #[allow(dead_code)]
            fn $name(flow: Start<()>) -> Flow<()> {
                flow.done()
            }
        )*};
    }

    // No generated variable may have the name of a flow.
    flows_named!(info later output probe record result results slot);

    declare!(visits, "visits", "tumbling:1m", Known, page: String, EventTime, Count, run);

    macro_rules! attach {
        (#[$attribute:meta] $item:item) => {
            #[$attribute]
            $item
        };
    }

    struct Known;

    attach! {
        #[capability("known", version = "1.0.0", effects = none)]
        impl Known {
            fn filter(&self, visit: &Visit) -> bool {
                !visit.page.is_empty()
            }
        }
    }
}

#[test]
fn macros_work_by_full_path_with_documentation() {
    assert_eq!(steps(by_full_path::clicks), ["count"]);
}

#[test]
fn cfg_chooses_a_field_and_a_method() {
    assert_eq!(by_full_path::Click::TIME_FIELD, "at");
    assert_eq!(
        described(by_import::tallied)["triggers"][0]["fold"],
        "tally"
    );
}

#[test]
fn cfg_chooses_triggers_on_either_side_of_the_flow() {
    let registrations = by_import::trigger_first::registrations();
    let sources: Vec<_> = registrations
        .iter()
        .map(|registration| registration.trigger.inputs[0].source.clone())
        .collect();
    assert_eq!(sources, ["first", "second"]);
}

#[test]
fn macros_work_from_macro_rules() {
    assert_eq!(
        described(from_macro_rules::visits)["triggers"][0]["inputs"][0]["stages"][0],
        "known"
    );
    let (mut left, mut right) = <(from_macro_rules::Totals, from_macro_rules::Totals)>::default();
    right.0.add();
    left.merge(right);
    assert_eq!(left.0.value(), 1);
}
