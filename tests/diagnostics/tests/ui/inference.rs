//! Every builder method infers its types with no annotation. A flow's return type is the assertion.

use std::time::Duration;

use flowx::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{described, steps};

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Order(Vec<u32>);

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Price(u32);

#[derive(Serialize, Deserialize, JsonSchema)]
enum Size {
    Small,
    Large,
}

/// Only ever a mapped input, so it needs no serde.
#[derive(JsonSchema)]
struct Refusal(u32);

#[derive(Event, Serialize, JsonSchema)]
#[event("priced", version = "1.0.0")]
struct Priced {
    price: u32,
}

macro_rules! step {
    ($name:ident, $id:literal, $effects:ident, |$input:ident: $from:ty| -> $to:ty $body:block) => {
        struct $name;

        #[capability($id, version = "1.0.0", effects = $effects)]
        impl $name {
            fn run(&self, $input: &$from) -> $to $body
        }
    };
}

step!(IsEmpty, "is-empty", none, |order: Order| -> bool {
    order.0.is_empty()
});
step!(Total, "total", none, |order: Order| -> Price {
    Price(order.0.iter().sum())
});
step!(Flat, "flat", none, |_order: Order| -> Price { Price(1) });
step!(Item, "item", none, |item: u32| -> Price { Price(*item) });
step!(Halve, "halve", none, |price: Price| -> Price {
    Price(price.0 / 2)
});
step!(Refund, "refund", idempotent, |_price: Price| -> () {});
step!(
    Refuse,
    "refuse",
    at_least_once,
    |refusal: Refusal| -> String { refusal.0.to_string() }
);
step!(Measure, "measure", none, |order: Order| -> Size {
    if order.0.len() < 9 {
        Size::Small
    } else {
        Size::Large
    }
});

struct Book;

#[capability("book", version = "1.0.0", effects = transactional, authorization = Permission("books.write"))]
impl Book {
    async fn run(
        &self,
        ctx: &StepContext,
        price: &Price,
        tx: &mut flowx_hosting::Sql,
    ) -> Result<(), StepError> {
        tx.execute("insert into books values ($1, $2)", (ctx.now(), price.0))
            .await?;
        Ok(())
    }
}

struct Parse;

#[capability("parse", version = "1.0.0", effects = none, allow_impure = "the time is only printed")]
impl Parse {
    fn run(&self, text: &String) -> Result<u32, std::num::ParseIntError> {
        println!("{:?}", std::time::Instant::now());
        text.parse()
    }
}

struct Archive;

#[capability("archive", version = "1.0.0", effects = idempotent)]
impl Archive {
    async fn stage(&self, price: &Price, _: &StepContext) -> Result<u32, StepError> {
        Ok(price.0)
    }

    fn commit(&self, _: &u32) {}

    async fn recover(&self, _: &StepContext) -> std::io::Result<()> {
        Ok(())
    }
}

const AGAIN: Retry = Retry::named("again");

#[test]
fn when_keeps_its_values_inside() {
    #[flow("when", version = "1.0.0", profile = Durable)]
    fn when(flow: Start<Order>) -> Flow<Price> {
        flow.when::<IsEmpty>(|then| then.step::<Flat>())
            .step::<Total>()
            .returns()
    }
    assert_eq!(steps(when), ["is-empty", "total"]);
}

#[test]
fn either_keeps_the_value_of_its_branches() {
    #[flow("either", version = "1.0.0", profile = Durable)]
    fn either(flow: Start<Order>) -> Flow<Price> {
        flow.either::<IsEmpty>(
            |yes| yes.step::<Flat>(),
            |no| no.step::<Total>().retry(AGAIN),
        )
        .returns()
    }
    assert_eq!(
        described(either)["steps"][0]["branches"]["false"][0]["name"],
        "total"
    );
}

#[test]
fn switch_keeps_the_value_of_its_cases() {
    #[flow("switch", version = "1.0.0", profile = Durable)]
    fn switch(flow: Start<Order>) -> Flow<Price> {
        flow.switch::<Measure>(|size| {
            size.case(Size::Small, |small| small.step::<Flat>())
                .otherwise(|other| other.step::<Total>())
        })
        .step::<Refund>()
        .returns()
    }
    assert_eq!(
        described(switch)["steps"][0]["branches"]["Small"][0]["name"],
        "flat"
    );
}

#[test]
fn parallel_keeps_the_value_of_each_branch() {
    #[flow("parallel", version = "1.0.0", profile = Durable)]
    fn parallel(flow: Start<Order>) -> Flow<Size> {
        flow.parallel(|all| {
            all.branch(|one| one.step::<Total>())
                .branch(|two| two.step::<Measure>())
        })
        .step::<Book>()
        .returns()
    }
    assert_eq!(steps(parallel), ["parallel", "book"]);
}

#[test]
fn for_each_keeps_a_list() {
    #[flow("each", version = "1.0.0", profile = Ephemeral)]
    fn each(flow: Start<Order>) -> Flow<Vec<Price>> {
        flow.for_each(
            |ctx| ctx.get::<Order>().0.clone(),
            4,
            |item| item.step::<Item>(),
        )
        .returns()
    }
    assert_eq!(described(each)["steps"][0]["concurrency"], 4);
}

#[test]
fn a_subflow_gives_its_output_and_update_replaces_it() {
    #[flow("inner", version = "1.0.0", profile = Durable)]
    fn inner(flow: Start<Order>) -> Flow<Price> {
        flow.step::<Total>().returns()
    }
    #[flow("outer", version = "1.0.0", profile = Durable)]
    fn outer(flow: Start<Order>) -> Flow<Price> {
        flow.subflow::<inner>()
            .update::<Halve>()
            .retry(AGAIN)
            .returns()
    }
    #[flow("mapped", version = "1.0.0", profile = Durable)]
    fn mapped(flow: Start<String>) -> Flow<Price> {
        flow.step::<Parse>()
            .subflow_with::<inner>(|ctx| Order(vec![*ctx.get()]))
            .returns()
    }
    assert_eq!(steps(outer), ["inner", "halve"]);
    assert_eq!(steps(mapped), ["parse", "inner"]);
}

#[test]
fn sinks_and_events_add_no_value() {
    #[flow("sink", version = "1.0.0", profile = Durable)]
    fn sink(flow: Start<Price>) -> Flow<Price> {
        flow.sink::<Archive>()
            .retry(AGAIN)
            .sink_with::<Archive>(|_| Price(0))
            .emit(|ctx| Priced {
                price: ctx.get::<Price>().0,
            })
            .returns()
    }
    assert_eq!(
        steps(sink),
        [
            "archive:stage",
            "archive:commit",
            "archive:stage#2",
            "archive:commit#2",
            "emit:priced"
        ]
    );
}

#[test]
fn policies_fallback_and_compensation_follow_a_step_in_any_order() {
    #[flow("saga", version = "1.0.0", profile = Durable)]
    fn saga(flow: Start<Order>) -> Flow<()> {
        flow.step::<Total>()
            .compensate::<Refund>()
            .timeout(Timeout::named("quick", Duration::from_secs(1)))
            .fallback::<Flat>()
            .retry(AGAIN)
            .circuit_breaker(CircuitBreaker::named("prices", 3, Duration::from_secs(1)))
            .concurrency(Concurrency::named("few", 2))
            .step_with::<Refuse>(|ctx| Refusal(ctx.get::<Price>().0))
            .compensate_with::<Refuse>(|_| Refusal(0))
            .done()
    }
    let steps = &described(saga)["steps"];
    assert_eq!(
        [&steps[0]["fallback"], &steps[0]["compensation"]],
        ["flat", "refund"]
    );
    assert_eq!(steps[0]["policies"].as_array().map(Vec::len), Some(4));
    assert_eq!(steps[1]["compensation"], "refuse");
}
