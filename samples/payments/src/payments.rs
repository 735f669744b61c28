//! An authorisation should be captured within a quarter of an hour. This finds those that are not.

use flowx::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[flow("payments.reconcile", version = "1.0.0", profile = Streaming)]
#[stream_trigger(
    "payments",
    window = "tumbling:5m",
    lateness = "30s",
    inputs = [authorisations("payments.authorised"), captures("payments.captured")],
    on = payment_id,
    before = "0s",
    after = "15m",
    max_held = 1_000_000,
    max_held_bytes = "256MiB",
    max_matches = 1_000_000
)]
pub fn reconcile(flow: Start<Joined<Authorisation, Capture>>) -> Flow<Reconciled> {
    flow.step::<Reconcile>().step::<Report>().returns()
}

#[derive(Event, Serialize, Deserialize, JsonSchema)]
pub struct Authorisation {
    pub payment_id: String,
    pub cents: u32,
    #[event_time]
    pub at: EventTime,
}

/// A payment may be captured in several parts. A capture made by hand names no payment.
#[derive(Event, Serialize, Deserialize, JsonSchema)]
pub struct Capture {
    pub payment_id: Option<String>,
    pub cents: u32,
    #[event_time]
    pub at: EventTime,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reconciled {
    window: Window,
    captured_cents: u64,
    never_captured: Vec<String>,
}

#[derive(Default)]
struct Reconcile;

#[capability("payments.match-captures", version = "1.0.0", effects = none)]
impl Reconcile {
    fn run(&self, payments: &Joined<Authorisation, Capture>) -> Reconciled {
        Reconciled {
            window: payments.window(),
            captured_cents: payments
                .pairs()
                .map(|(_, capture)| u64::from(capture.cents))
                .sum(),
            never_captured: payments
                .unmatched()
                .map(|authorisation| authorisation.payment_id.clone())
                .collect(),
        }
    }
}

#[derive(Default)]
struct Report;

#[capability("payments.report", version = "1.0.0", effects = at_least_once)]
impl Report {
    fn run(
        &self,
        Reconciled {
            window,
            captured_cents,
            never_captured,
        }: &Reconciled,
    ) {
        println!("{window}: {captured_cents} cents captured; never captured: {never_captured:?}");
    }
}

#[cfg(test)]
mod tests {
    use flowx_hosting::testkit::Harness;

    use super::*;

    #[tokio::test]
    async fn an_authorisation_is_flagged_only_once_its_quarter_of_an_hour_is_over() {
        let mut kit = Harness::new(reconcile).await;
        let at = |minute: i64| EventTime::from_secs(1_767_225_600 + 60 * minute);
        for (payment, minute) in [
            ("in-parts", 0),
            ("just-in-time", 1),
            ("too-late", 2),
            ("next", 6),
        ] {
            kit.push(&Authorisation {
                payment_id: payment.into(),
                cents: 100,
                at: at(minute),
            });
        }
        kit.select_source("payments.captured");
        for (payment, cents, minute) in [
            ("in-parts", 60, 3),
            ("in-parts", 40, 9),
            ("just-in-time", 7, 16),
            ("too-late", 1, 18),
        ] {
            kit.push(&Capture {
                payment_id: Some(payment.into()),
                cents,
                at: at(minute),
            });
        }
        kit.run().await.unwrap();
        assert!(
            kit.inputs().is_empty(),
            "a capture for the first five minutes can still come"
        );

        kit.push(&Capture {
            payment_id: None,
            cents: 5,
            at: at(21),
        });
        kit.run().await.unwrap();
        let window = Window::new(at(0), at(5));
        let never_captured = vec!["too-late".into()];
        assert_eq!(
            kit.outputs::<Reconcile>(),
            [Reconciled {
                window,
                captured_cents: 107,
                never_captured
            }
            .into()]
        );
    }
}
