//! Branches, loops, subflows, callers and authorization. Each flow is also crashed between every two steps.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use flowx::prelude::*;
use flowx::{Manifest, Principal};
use flowx_hosting::testkit::{Harness, assert_manifest};
use flowx_hosting::{Code, Host};
use flowx_tests::TestPostgres;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::support::{Notes, World, assert_says, until};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Order {
    items: Vec<u32>,
    discount: u32,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
enum Size {
    Small,
    Medium,
    Large,
}

macro_rules! pure {
    ($($name:ident $id:literal |$input:ident: $type:ty| -> $output:ty $body:block)*) => {$(
        #[derive(Default)]
        struct $name;

        #[capability($id, version = "1.0.0", effects = none)]
        impl $name {
            fn run(&self, $input: &$type) -> $output $body
        }
    )*};
}

pure! {
    IsBulk "is-bulk" |order: Order| -> bool { order.items.len() > 2 }
    Discount "discount" |order: Order| -> Order { Order { discount: 10, ..order.clone() } }
    SizeOf "size-of" |order: Order| -> Size { [Size::Small, Size::Medium, Size::Large][order.items.len().clamp(1, 3) - 1] }
    Letter "letter" |_order: Order| -> char { 'L' }
    Parcel "parcel" |_order: Order| -> char { 'P' }
    Total "total" |order: Order| -> i64 { i64::from(order.items.iter().sum::<u32>()) - i64::from(order.discount) }
    Gift "gift" |_order: Order| -> i8 { 1 }
    NoGift "no-gift" |_order: Order| -> i8 { 0 }
    Receipt "receipt" |text: String| -> Result<String, StepError> {
        if text.contains("666") { Err(StepError::terminal("cursed")) } else { Ok(text.clone()) }
    }
}

struct Pick(Notes);

#[capability("pick", version = "1.0.0", effects = idempotent)]
impl Pick {
    async fn run(&self, item: &u32) -> Result<u64, StepError> {
        tokio::time::sleep(Duration::from_millis(u64::from(*item % 3))).await;
        if *item == 13 {
            return Err(StepError::terminal("sold out"));
        }
        self.0.add(format!("pick {item}"));
        Ok(u64::from(*item) * 100)
    }
}

struct PutBack(Notes);

#[capability("put-back", version = "1.0.0", effects = idempotent)]
impl PutBack {
    fn run(&self, shelf: &u64) {
        self.0.add(format!("put back {}", shelf / 100));
    }
}

#[flow("picking", version = "1.0.0", profile = Durable)]
fn picking(flow: Start<Order>) -> Flow<Vec<u64>> {
    flow.for_each(
        |ctx| ctx.get::<Order>().items.clone(),
        2,
        |item| item.step::<Pick>().compensate::<PutBack>(),
    )
    .returns()
}

#[flow("ordering", version = "1.0.0", profile = Durable)]
fn ordering(flow: Start<Order>) -> Flow<String> {
    flow.when::<IsBulk>(|bulk| bulk.update::<Discount>())
        .either::<IsBulk>(|bulk| bulk.step::<Gift>(), |other| other.step::<NoGift>())
        .switch::<SizeOf>(|size| {
            size.case(Size::Small, |small| small.step::<Letter>())
                .otherwise(|other| other.step::<Parcel>())
        })
        .parallel(|all| {
            all.branch(|first| first.subflow::<picking>())
                .branch(|second| second.step::<Total>())
        })
        .step_with::<Receipt>(|ctx| {
            format!(
                "{} {} {:?} {}",
                ctx.get::<i8>(),
                ctx.get::<char>(),
                ctx.get::<Vec<u64>>(),
                ctx.get::<i64>()
            )
        })
        .returns()
}

async fn order(
    items: &[u32],
    crash_after: usize,
) -> (Result<String, flowx_hosting::Error>, Vec<String>) {
    let notes = Notes::default();
    let kit = Harness::new(ordering)
        .await
        .provide(Pick(notes.clone()))
        .provide(PutBack(notes.clone()));
    kit.crash_after_steps(crash_after);
    (
        kit.call(
            "1",
            Order {
                items: items.into(),
                discount: 0,
            },
            Principal::anonymous(),
        )
        .await,
        notes.all(),
    )
}

#[tokio::test]
async fn every_construct_gives_its_value_and_resumes_in_the_middle() {
    assert_eq!(order(&[7], usize::MAX).await.0.unwrap(), "0 L [700] 7");
    for crash_after in 0..12 {
        let (receipt, mut notes) = order(&[20, 4, 30], crash_after).await;
        assert_eq!(
            receipt.unwrap(),
            "1 P [2000, 400, 3000] 44",
            "after {crash_after} calls"
        );
        notes.sort();
        notes.dedup();
        assert_eq!(notes, ["pick 20", "pick 30", "pick 4"]);
    }
}

#[tokio::test]
async fn what_loops_and_subflows_committed_is_compensated_once() {
    for (items, picked) in [(&[1, 666, 2][..], 3), (&[3, 13], 1)] {
        for crash_after in 0..15 {
            let (receipt, notes) = order(items, crash_after).await;
            assert_eq!(receipt.unwrap_err().code(), Code::FlowFailed);
            let mut undone: Vec<_> = notes
                .iter()
                .filter_map(|note| note.strip_prefix("put back "))
                .collect();
            undone.sort_unstable();
            let mut done: Vec<_> = notes
                .iter()
                .filter_map(|note| note.strip_prefix("pick "))
                .collect();
            done.sort_unstable();
            done.dedup();
            assert_eq!(
                (undone.len(), &undone),
                (picked, &done),
                "after {crash_after} calls: {notes:?}"
            );
        }
    }
}

#[test]
fn every_construct_is_in_the_manifest_and_the_schema_is_committed() {
    let manifest: serde_json::Value =
        serde_json::from_str(&Manifest::new().flow(ordering).to_json()).unwrap();
    let steps = &manifest["flows"]["ordering"]["steps"];
    assert_eq!(steps[1]["name"], "is-bulk#2");
    assert_eq!(steps[2]["branches"]["Small"][0]["capability"], "letter");
    assert_eq!(steps[3]["branches"]["picking"][0]["flow"], "picking");
    assert_eq!(
        manifest["flows"]["picking"]["steps"][0]["branches"]["*"][0]["compensation"],
        "put-back"
    );

    let schema = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/manifest.schema.json");
    if std::env::var_os("FLOWX_UPDATE_MANIFEST").is_some() {
        std::fs::write(schema, Manifest::json_schema()).unwrap();
    }
    assert_eq!(
        std::fs::read_to_string(schema).unwrap(),
        Manifest::json_schema(),
        "rerun with FLOWX_UPDATE_MANIFEST=1"
    );
}

#[test]
fn a_stale_manifest_fails_with_a_diff() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &file,
        Manifest::new()
            .flow(picking)
            .to_json()
            .replace("\"concurrency\": 2", "\"concurrency\": 9"),
    )
    .unwrap();
    let panic =
        std::panic::catch_unwind(|| assert_manifest(&Manifest::new().flow(picking), file.path()))
            .unwrap_err();
    assert_says(
        panic.downcast_ref::<String>().unwrap(),
        &[
            "is stale",
            "-          \"concurrency\": 9",
            "+          \"concurrency\": 2",
        ],
    );
}

/// Waits for ever on the first node, so that another has to finish the instance.
struct Handover(&'static str, Notes);

#[capability("handover", version = "1.0.0", effects = idempotent, authorization = Authenticated)]
impl Handover {
    async fn run(&self, _: &u64, context: &StepContext) -> String {
        self.1.add(self.0);
        if self.0 == "first" {
            std::future::pending::<()>().await;
        }
        format!(
            "{} for {}",
            self.0,
            context.principal().unwrap().id().unwrap()
        )
    }
}

#[flow("handing-over", version = "1.0.0", profile = Durable)]
fn handing_over(flow: Start<u32>) -> Flow<String> {
    flow.step::<Pick>().step::<Handover>().returns()
}

#[tokio::test]
async fn any_node_resumes_a_durable_instance_and_its_id_starts_it_once() {
    let server = TestPostgres::start();
    let world = World::postgres(&server.url()).await;
    let notes = Notes::default();
    let node = |name| {
        Host::builder(world.config.clone())
            .register(handing_over)
            .provide(Pick(notes.clone()))
            .provide(Handover(name, notes.clone()))
            .start()
    };

    let first = node("first").await.unwrap();
    let started = first
        .start(handing_over, "order-1", 5, Principal::new("ann"))
        .await
        .unwrap();
    until("the first node is stuck", async || notes.all().len() == 2).await;
    let second = node("second").await.unwrap();
    first.cancel().await.unwrap();
    assert_eq!(started.result().await.unwrap_err().code(), Code::NotRunning);

    assert_eq!(
        second
            .run(handing_over, "order-1", 6, Principal::new("bob"))
            .await
            .unwrap(),
        "second for ann"
    );
    assert_eq!(notes.all(), ["pick 5", "first", "second"]);
    assert_eq!(
        second
            .run(handing_over, "order-2", 1, Principal::anonymous())
            .await
            .unwrap_err()
            .code(),
        Code::Forbidden
    );
    assert_eq!(
        second
            .run(handing_over, "", 1, Principal::new("ann"))
            .await
            .unwrap_err()
            .code(),
        Code::InvalidInput
    );
}

#[derive(Default)]
struct Approve;

#[capability("approve", version = "1.0.0", effects = none, authorization = Permission("orders.approve"))]
impl Approve {
    fn run(&self, _: &Order) {}
}

#[flow("approving", version = "1.0.0", profile = Ephemeral)]
fn approving(flow: Start<Order>) -> Flow<Vec<u64>> {
    flow.subflow::<picking>()
        .when::<IsBulk>(|bulk| bulk.step::<Approve>())
        .returns()
}

#[tokio::test]
async fn a_permission_in_a_branch_is_checked_when_reached_and_an_ephemeral_flow_compensates() {
    let notes = Notes::default();
    let job = Host::builder(Default::default())
        .register(approving)
        .provide(Pick(notes.clone()))
        .provide(PutBack(notes.clone()))
        .start()
        .await
        .unwrap();
    let run = async |items: &[u32], caller| {
        job.run(
            approving,
            "1",
            Order {
                items: items.into(),
                discount: 0,
            },
            caller,
        )
        .await
    };

    assert_eq!(run(&[3], Principal::anonymous()).await, Ok(vec![300]));
    assert_says(
        &run(&[3, 6, 9], Principal::new("ann")).await.unwrap_err(),
        &["flow.forbidden", "permission:orders.approve"],
    );
    assert_eq!(
        notes
            .all()
            .iter()
            .filter(|note| note.starts_with("put back"))
            .count(),
        3
    );
    assert!(
        run(
            &[3, 6, 9],
            Principal::new("ann").with_permission("orders.approve")
        )
        .await
        .is_ok()
    );
}

struct NextInvoice(AtomicU32);

#[capability("next-invoice", version = "1.0.0", effects = idempotent)]
impl NextInvoice {
    fn run(&self, _: &()) -> u32 {
        self.0.fetch_add(1, SeqCst)
    }
}

#[flow("invoicing", version = "1.0.0", profile = Durable)]
fn invoicing(flow: Start<()>) -> Flow<u32> {
    flow.step::<NextInvoice>().returns()
}

#[tokio::test]
async fn the_kit_exposes_a_step_that_only_claims_to_be_idempotent_and_can_replace_it() {
    let kit = Harness::new(invoicing)
        .await
        .provide(NextInvoice(AtomicU32::new(1)))
        .run_steps_twice();
    assert_says(
        &kit.call("1", (), Principal::anonymous()).await.unwrap_err(),
        &["`next-invoice` says that it is idempotent"],
    );
    let kit = Harness::new(invoicing)
        .await
        .replace::<NextInvoice>(|(), context| Ok(context.new_id().as_fields().0))
        .run_steps_twice();
    assert_eq!(
        kit.call("1", (), Principal::anonymous()).await.unwrap(),
        *kit.outputs::<NextInvoice>()[0]
    );
}
