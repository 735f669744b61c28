//! A visit is one visitor's page views, with no pause above two seconds; a real site would say 30m.

use flowx::fold::{First, Last, Merge};
use flowx::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[flow("site.visits", version = "1.0.0", profile = Streaming)]
#[stream_trigger("site.page-views", window = "session:2s", cut = "24h", key = visitor, lateness = "500ms", idle = "1s", stages = [DropBots])]
pub fn summarise_visits(flow: Start<Folded<TraceVisit, String>>) -> Flow<String> {
    flow.step::<DescribeVisit>().step::<Print>().returns()
}

#[derive(Event, Serialize, Deserialize, JsonSchema)]
pub struct PageView {
    pub visitor: String,
    pub page: String,
    #[event_time]
    pub at: EventTime,
}

#[derive(Default)]
struct DropBots;

#[capability("site.drop-bots", version = "1.0.0", effects = none)]
impl DropBots {
    fn filter(&self, view: &PageView) -> bool {
        !view.visitor.ends_with("-bot")
    }
}

/// All that a visit keeps, however many pages it has.
#[derive(Default, Merge, Serialize, Deserialize, JsonSchema)]
pub struct Trace {
    landing: First<String>,
    exit: Last<String>,
}

#[derive(Default)]
pub struct TraceVisit;

#[capability("site.trace-visit", version = "1.0.0", effects = none)]
impl TraceVisit {
    fn add(&self, trace: &mut Trace, view: &Record<PageView>) {
        trace.landing.add(view, |view| Some(view.page.clone()));
        trace.exit.add(view, |view| Some(view.page.clone()));
    }
}

#[derive(Default)]
struct DescribeVisit;

#[capability("site.describe-visit", version = "1.0.0", effects = none)]
impl DescribeVisit {
    fn run(&self, visit: &Folded<TraceVisit, String>) -> String {
        let [landing, exit] = [visit.value().landing.value(), visit.value().exit.value()]
            .map(|page| page.map_or("", String::as_str));
        format!(
            "{} came to {landing} and left from {exit}; pages: {}",
            visit.key(),
            visit.count()
        )
    }
}

#[derive(Default)]
struct Print;

#[capability("site.print", version = "1.0.0", effects = at_least_once)]
impl Print {
    fn run(&self, line: &String) {
        println!("{}", line.escape_debug());
    }
}

#[cfg(test)]
mod tests {
    use flowx_hosting::testkit::Harness;

    use super::*;

    #[tokio::test]
    async fn views_form_visits_across_a_restart_and_bots_form_none() {
        let kit = Harness::new(summarise_visits).await;
        let at = |millis: i64| EventTime::from_millis(1_767_225_600_000 + millis);
        for (visitor, page, millis) in [
            ("v", "/a", 0),
            ("a-bot", "/", 100),
            ("v", "/c", 2_400),
            ("v", "/b", 2_000),
            ("v", "/d", 9_000),
        ] {
            kit.push(&PageView {
                visitor: visitor.into(),
                page: page.into(),
                at: at(millis),
            });
            kit.run().await.unwrap();
        }
        kit.advance_to(at(11_001));
        kit.run().await.unwrap();
        let lines: Vec<String> = kit
            .outputs::<DescribeVisit>()
            .iter()
            .map(ToString::to_string)
            .collect();
        assert_eq!(
            lines,
            [
                "v came to /a and left from /c; pages: 3",
                "v came to /d and left from /d; pages: 1"
            ]
        );
    }
}
