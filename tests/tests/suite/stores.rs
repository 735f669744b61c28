//! One conformance suite, against every journal.

use std::time::Duration;

use flowx::__private::{Checkpoint, Segment, Snapshot};
use flowx::{Cursor, Uuid};
use flowx_hosting::__private::*;
use flowx_hosting::Database;
use flowx_tests::TestPostgres;

use crate::simulation::store::SimulatedStore;
use crate::simulation::world::Node;

const LONG: Duration = Duration::from_secs(600);

fn holder(number: u128) -> Holder {
    Holder { id: Uuid::from_u128(number), node: format!("node '{number}'") }
}

async fn register(store: &dyn Store, name: &str, renamed_from: Option<&str>) -> Subscription {
    let declaration = Declaration::from([("window".into(), name.into())]);
    store
        .register(&Registering {
            flow: "flow",
            name,
            renamed_from,
            stream: "stream",
            declaration: &declaration,
        })
        .await
        .unwrap()
}

async fn take(store: &dyn Store, name: &str, number: u128) -> Fence {
    match store.acquire(register(store, name, None).await.id, &holder(number), LONG).await.unwrap() {
        Lease::Granted(fence) => fence,
        Lease::HeldBy(node) => panic!("{node} holds it"),
    }
}

async fn write(store: &dyn Store, fence: Fence, writes: Writes<'_>) -> StoreResult<()> {
    store.begin(fence).await?.commit(writes).await
}

fn created(number: u128, end: i64, outcome: Option<Outcome>) -> InstanceWrite {
    let new = NewInstance {
        flow_version: "1.0.0",
        key: "\"k\"".into(),
        bounds: Some((0, end)),
        count: 3,
        digest: u64::MAX,
    };
    let events = vec![OutboxEvent { name: "event".into(), payload: number.to_string() }];
    InstanceWrite { id: Uuid::from_u128(number), create: Some(new), chunk: (0, vec![0, 1]), events, outcome }
}

async fn conforms(store: &dyn Store) {
    store.migrate().await.unwrap();
    store.migrate().await.unwrap();
    names(store).await;
    leases(store).await;
    checkpoints(store).await;
    instances(store).await;
    outbox_and_pruning(store).await;
}

async fn names(store: &dyn Store) {
    let first = register(store, "first", None).await;
    assert_eq!(register(store, "second", Some("first")).await, first);
    assert_eq!(register(store, "third", Some("second")).await, first);
    assert_eq!(register(store, "second", None).await, first);
    assert_ne!(register(store, "fresh", Some("unknown")).await.id, first.id);
}

async fn leases(store: &dyn Store) {
    let first = take(store, "leases", 1).await;
    assert_eq!(
        store.acquire(first.subscription, &holder(2), LONG).await.unwrap(),
        Lease::HeldBy("node '1'".into())
    );
    let again = take(store, "leases", 1).await;
    assert!(again.token > first.token, "a holder that rebuilds fences its own past");
    store.renew(again, LONG).await.unwrap();
    store.renew(again, Duration::ZERO).await.unwrap();
    take(store, "leases", 2).await;
    assert!(matches!(store.renew(again, LONG).await, Err(StoreError::Fenced)));
    assert!(matches!(write(store, again, Writes::Relayed(0)).await, Err(StoreError::Fenced)));
}

async fn checkpoints(store: &dyn Store) {
    let fence = take(store, "checkpoints", 1).await;
    assert_eq!(store.restore(fence.subscription).await.unwrap().checkpoint, None);
    let mut checkpoint = Checkpoint::at(Cursor::default());
    (checkpoint.mark.resume.cursor.hash, checkpoint.mark.settled.watermark) = (Some(u64::MAX), i64::MAX);
    let segment = |serial| Segment { serial, version: "1.0.0".into(), body: vec![serial as u8, 0] };
    for (added, dropped) in [((1..=100).map(segment).collect(), vec![]), (vec![segment(101)], vec![1, 2])] {
        write(
            store,
            fence,
            Writes::Checkpoint {
                checkpoint: &checkpoint,
                snapshot: &Snapshot { added, dropped },
                rebased: false,
            },
        )
        .await
        .unwrap();
    }
    let restored = store.restore(fence.subscription).await.unwrap();
    assert_eq!(
        (restored.checkpoint, restored.segments),
        (Some(checkpoint), (3..=101).map(segment).collect())
    );
}

async fn instances(store: &dyn Store) {
    let (fence, first) = (take(store, "instances", 1).await, created(1, 10, None));
    drop(store.begin(fence).await.unwrap());
    write(store, fence, Writes::Instances(&[&first])).await.unwrap();
    write(store, fence, Writes::Instances(&[&created(2, 20, None), &first]))
        .await
        .expect_err("an instance is created once");
    write(store, fence, Writes::Instances(&[&InstanceWrite { create: None, ..first.clone() }]))
        .await
        .expect_err("a chunk is written once");
    assert_eq!(
        store.restore(fence.subscription).await.unwrap().newest_end,
        Some(10),
        "a refused commit leaves nothing"
    );

    let stored = store.instance(first.id).await.unwrap().unwrap();
    assert_eq!(
        (stored.state, stored.count, stored.digest, stored.log),
        (State::Running, 3, u64::MAX, vec![(0, vec![0, 1])])
    );

    let id = Uuid::from_u128(3);
    for input in [b"first", b"later"] {
        store.submit(fence.subscription, id, &NewInstance::default(), input).await.unwrap();
    }
    assert_eq!(store.queued(fence.subscription, 9).await.unwrap(), [id]);
    assert_eq!(store.instance(id).await.unwrap().unwrap().input.unwrap(), b"first");
    let finish =
        InstanceWrite { create: None, ..created(3, 0, Some(Outcome::Finished { output: Some(vec![7]) })) };
    write(store, fence, Writes::Instances(&[&finish])).await.unwrap();
    assert_eq!(
        (
            store.queued(fence.subscription, 9).await.unwrap(),
            store.instance(id).await.unwrap().unwrap().output
        ),
        (vec![], Some(vec![7]))
    );
}

async fn outbox_and_pruning(store: &dyn Store) {
    let (fence, finished) = (take(store, "pruning", 1).await, || Some(Outcome::Finished { output: None }));
    let parked = Some(Outcome::Parked { input: Some(vec![0]), error: "why".into() });
    let writes = [
        created(14, 10, finished()),
        created(13, 20, finished()),
        created(12, 10, parked),
        created(11, 10, None),
    ];
    write(store, fence, Writes::Instances(&writes.each_ref())).await.unwrap();
    let unsent = async || store.unrelayed(fence.subscription, 9).await.unwrap();
    assert_eq!(
        unsent().await.iter().map(|(_, event)| &event.payload[..]).collect::<Vec<_>>(),
        ["14", "13", "12", "11"]
    );
    write(store, fence, Writes::Relayed(unsent().await[1].0)).await.unwrap();

    tokio::time::sleep(Duration::from_millis(5)).await;
    for (retention, wanted) in [(LONG, [true; 4]), (Duration::ZERO, [false, true, true, true])] {
        while store.prune(fence.subscription, 20, retention, 1).await.unwrap() {}
        for (write, is_kept) in writes.iter().zip(wanted) {
            assert_eq!(
                store.instance(write.id).await.unwrap().is_some(),
                is_kept,
                "{} after {retention:?}",
                write.id
            );
        }
    }
    assert_eq!(unsent().await.len(), 2);
    assert_eq!(
        store.instance(writes[3].id).await.unwrap().unwrap().state,
        State::Parked,
        "no scan would rebuild it"
    );
}

#[tokio::test]
async fn postgres_conforms() {
    let server = TestPostgres::start();
    conforms(&Database::postgres(&server.url()).await.unwrap()).await;
    assert_eq!(server.sql("select count(*) from flowx.outbox where relayed_at is not null"), [["0"]]);
    assert_eq!(server.sql("select count(*) from pg_tables where schemaname = 'public'"), [["0"]]);
}

#[tokio::test]
async fn sqlite_conforms() {
    let directory = tempfile::tempdir().unwrap();
    conforms(&Database::sqlite(directory.path().join("deep/journal.sqlite")).await.unwrap()).await;
}

#[tokio::test(start_paused = true)]
async fn the_simulated_store_conforms() {
    conforms(&SimulatedStore(Node::in_new_world(0, 0, None))).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn many_nodes_migrate_at_once() {
    let server = TestPostgres::start();
    let start = async |_| {
        let database = Database::postgres(&server.url()).await.unwrap();
        database.setup("create table if not exists own (n int)").await.unwrap();
        database.migrate().await.unwrap();
        register(&database, "same", None).await.id
    };
    let ids = futures_util::future::join_all((0..8).map(start)).await;
    assert_eq!(ids, [ids[0]; 8]);
}

#[tokio::test]
async fn an_open_transaction_blocks_neither_renewal_nor_takeover_and_cannot_commit_after_it() {
    let server = TestPostgres::start();
    let store = Database::postgres(&server.url()).await.unwrap();
    store.migrate().await.unwrap();
    let fence = take(&store, "frozen", 1).await;
    let frozen = store.begin(fence).await.unwrap();
    store.renew(fence, Duration::ZERO).await.unwrap();
    take(&store, "frozen", 2).await;
    frozen.commit(Writes::Instances(&[&created(1, 10, None)])).await.unwrap_err();
    assert_eq!(server.sql("select count(*) from flowx.instance"), [["0"]]);
}
