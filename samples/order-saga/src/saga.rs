//! The flow, and capabilities that print what a real one would ask of another service.

use flowx::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[flow("orders.place", version = "1.0.0", profile = Durable, delivery = EffectivelyOnce)]
pub fn place_order(flow: Start<Order>) -> Flow<Shipment> {
    flow.for_each(
        |ctx| ctx.get::<Order>().lines.clone(),
        4,
        |line| line.step::<Reserve>().compensate::<Release>(),
    )
    .when::<IsValuable>(|valuable| valuable.step::<Approve>())
    .step::<Charge>()
    .retry(Retry::named("payments"))
    .compensate::<Refund>()
    .either::<IsValuable>(
        |valuable| valuable.step::<BookCourier>(),
        |other| other.step::<BookPost>(),
    )
    .returns()
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Order {
    pub card: String,
    pub lines: Vec<Line>,
}

impl Order {
    fn cents(&self) -> u64 {
        self.lines.iter().map(|line| u64::from(line.cents)).sum()
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Line {
    pub sku: String,
    pub cents: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
struct Reservation {
    sku: String,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Payment {
    reference: String,
    cents: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Shipment {
    pub carrier: String,
}

#[derive(Default)]
struct Reserve;

#[capability("stock.reserve", version = "1.0.0", effects = idempotent)]
impl Reserve {
    fn run(&self, line: &Line) -> Reservation {
        println!("  reserved the {}", line.sku);
        Reservation {
            sku: line.sku.clone(),
        }
    }
}

#[derive(Default)]
struct Release;

#[capability("stock.release", version = "1.0.0", effects = idempotent)]
impl Release {
    fn run(&self, reservation: &Reservation) {
        println!("  released the {}", reservation.sku);
    }
}

#[derive(Default)]
struct IsValuable;

#[capability("orders.is-valuable", version = "1.0.0", effects = none)]
impl IsValuable {
    fn run(&self, order: &Order) -> bool {
        order.cents() >= 100_000
    }
}

#[derive(Default)]
struct Approve;

#[capability("orders.approve", version = "1.0.0", effects = none, authorization = Permission("orders.approve"))]
impl Approve {
    fn run(&self, _: &Order) {}
}

pub struct Charge {
    pub declined_card: String,
}

#[capability("payments.charge", version = "1.0.0", effects = idempotent, authorization = Authenticated)]
impl Charge {
    fn run(&self, order: &Order, context: &StepContext) -> Result<Payment, StepError> {
        if order.card == self.declined_card {
            return Err(StepError::terminal("the card was declined"));
        }
        println!("  charged {} cents", order.cents());
        // A payment service that is given this key charges once, however often it is asked.
        Ok(Payment {
            reference: context.idempotency_key(),
            cents: order.cents(),
        })
    }
}

#[derive(Default)]
struct Refund;

#[capability("payments.refund", version = "1.0.0", effects = idempotent)]
impl Refund {
    fn run(&self, payment: &Payment) {
        println!("  refunded {} cents", payment.cents);
    }
}

#[derive(Default)]
struct BookCourier;

#[capability("shipping.courier", version = "1.0.0", effects = idempotent)]
impl BookCourier {
    fn run(&self, _: &Order) -> Shipment {
        Shipment {
            carrier: "courier".into(),
        }
    }
}

#[derive(Default)]
struct BookPost;

#[capability("shipping.post", version = "1.0.0", effects = idempotent)]
impl BookPost {
    fn run(&self, _: &Order) -> Shipment {
        Shipment {
            carrier: "post".into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use flowx::Principal;
    use flowx_hosting::testkit::Harness;

    use super::*;

    async fn harness() -> Harness<place_order> {
        Harness::new(place_order).await.provide(Charge {
            declined_card: "4000".into(),
        })
    }

    fn order(cents: u32) -> Order {
        Order {
            card: "4242".into(),
            lines: ["a", "b"]
                .map(|sku| Line {
                    sku: sku.into(),
                    cents,
                })
                .into(),
        }
    }

    #[tokio::test]
    async fn a_valuable_order_needs_approval_and_goes_by_courier() {
        let kit = harness().await.run_steps_twice();
        let clerk = Principal::new("clerk");
        assert!(kit.call("1", order(60_000), clerk.clone()).await.is_err());
        assert_eq!(
            (kit.outputs::<Release>().len(), kit.calls::<Charge>()),
            (2, 0)
        );
        let shipment = kit
            .call("2", order(60_000), clerk.with_permission("orders.approve"))
            .await
            .unwrap();
        assert_eq!(shipment.carrier, "courier");
    }

    #[tokio::test]
    async fn a_failed_shipment_refunds_and_releases_even_across_a_crash() {
        let kit = harness()
            .await
            .replace::<BookPost>(|_, _| Err(StepError::terminal("on strike")));
        kit.crash_before::<Release>();
        assert!(
            kit.call("1", order(100), Principal::new("clerk"))
                .await
                .unwrap_err()
                .to_string()
                .contains("on strike")
        );
        assert_eq!(
            [
                kit.calls::<Charge>(),
                kit.calls::<Refund>(),
                kit.calls::<Release>()
            ],
            [1, 1, 2]
        );
    }
}
