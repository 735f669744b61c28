//! One conformance suite, against every journal.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use flowx::{Cursor, Uuid};
use flowx_engine::trigger::Share;
use flowx_engine::windowing::{Checkpoint, LaneCheckpoint, Partial, PartialId, Segment, Snapshot};
use flowx_hosting::Database;
use flowx_journal::store::*;
use flowx_tests::TestPostgres;

use flowx_simulation::store::SimulatedStore;
use flowx_simulation::world::Node;

const LONG: Duration = Duration::from_secs(600);

fn holder(number: u128) -> Holder {
    Holder {
        id: Uuid::from_u128(number),
        node: format!("node '{number}'"),
    }
}

async fn register(store: &dyn Store, name: &str, renamed_from: Option<&str>) -> Subscription {
    let declaration = Declaration::from([("window".into(), name.into())]);
    store
        .register(&Registering {
            flow: "flow",
            name,
            renamed_from,
            streams: &["stream".into()],
            declaration: &declaration,
            shares: &[0],
        })
        .await
        .unwrap()
}

async fn take_share(store: &dyn Store, name: &str, number: i32, by: u128) -> Fence {
    let subscription = register(store, name, None).await.id;
    store.add_shares(subscription, &[number]).await.unwrap();
    store
        .acquire(
            ShareId {
                subscription,
                number,
            },
            &holder(by),
            LONG,
        )
        .await
        .unwrap()
        .expect("it is free")
}

pub async fn take(store: &dyn Store, name: &str, by: u128) -> Fence {
    take_share(store, name, 0, by).await
}

fn member(number: u128, subscriptions: &[i64]) -> Member {
    Member {
        holder: holder(number),
        subscriptions: subscriptions.to_vec(),
    }
}

async fn write(store: &dyn Store, fence: Fence, writes: Writes<'_>) -> StoreResult<()> {
    static SERIAL: AtomicI64 = AtomicI64::new(1_000);
    let witness = Witness {
        serial: SERIAL.fetch_add(1, Ordering::Relaxed),
        ..Witness::default()
    };
    store
        .begin(fence, Purpose::Journal)
        .await?
        .commit(writes, &witness)
        .await
}

fn created(number: u128, end: i64, outcome: Option<Outcome>) -> InstanceWrite {
    let new = NewInstance {
        flow_version: "1.0.0".into(),
        key: "\"k\"".into(),
        bounds: Some((0, end)),
        count: 3,
        digest: u64::MAX,
        run: None,
    };
    let events = vec![OutboxEvent {
        name: "event".into(),
        payload: number.to_string(),
    }];
    InstanceWrite {
        id: Uuid::from_u128(number),
        create: Some(new),
        chunk: (0, vec![0, 1]),
        events,
        run: Default::default(),
        parcels: Vec::new(),
        outcome,
    }
}

async fn conforms(store: &dyn Store) {
    store.migrate().await.unwrap();
    store.migrate().await.unwrap();
    names(store).await;
    leases(store).await;
    checkpoints(store).await;
    partials(store).await;
    instances(store).await;
    outbox_and_pruning(store).await;
    witnesses(store).await;
    receipts(store).await;
    handover(store).await;
}

async fn witnesses(store: &dyn Store) {
    let fence = take(store, "witnesses", 1).await;
    let commit = async |serial, follows: &[i64], forget_below| {
        let witness = Witness {
            serial,
            follows: follows.to_vec(),
            forget_below,
        };
        let write = created(100 + serial as u128, 10, None);
        store
            .begin(fence, Purpose::Journal)
            .await
            .unwrap()
            .commit(Writes::Instances(&[&write]), &witness)
            .await
    };
    commit(1, &[], None).await.unwrap();
    commit(2, &[1], None).await.unwrap();
    commit(3, &[1, 2], Some(2)).await.unwrap();
    assert!(matches!(
        commit(4, &[1, 3], None).await,
        Err(StoreError::WentBack)
    ));
    assert!(
        store
            .instance(Uuid::from_u128(104))
            .await
            .unwrap()
            .is_none()
    );
    assert_eq!(store.witness(fence).await.unwrap(), 3);
    assert_eq!(
        store.roster().await.unwrap().leases.last().unwrap().witness,
        3
    );

    let same_token = Fence {
        holder: holder(2).id,
        ..fence
    };
    assert!(matches!(
        write(store, same_token, Writes::Nothing).await,
        Err(StoreError::Fenced)
    ));
}

async fn receipts(store: &dyn Store) {
    let fence = take(store, "receipts", 1).await;
    let events = ["a", "b", "a", "a"].map(|name| OutboxEvent {
        name: name.into(),
        payload: String::new(),
    });
    write(store, fence, Writes::Events(&events)).await.unwrap();
    let unsent = async || -> Vec<i64> {
        store
            .unrelayed(fence.share, 9)
            .await
            .unwrap()
            .iter()
            .map(|(seq, _)| *seq)
            .collect()
    };
    let numbers = unsent().await;
    let sent = [0, 1, 2].map(|index| Sent {
        name: events[index].name.clone(),
        first: numbers[index],
        receipt: index.to_string(),
    });
    write(
        store,
        fence,
        Writes::Relayed {
            last: numbers[3],
            receipts: &sent,
        },
    )
    .await
    .unwrap();
    assert_eq!(
        store.receipts(fence.share).await.unwrap(),
        [sent[2].clone(), sent[1].clone()]
    );

    write(store, fence, Writes::Lost(&sent[2])).await.unwrap();
    assert_eq!(unsent().await, numbers[2..]);
    assert_eq!(store.receipts(fence.share).await.unwrap(), sent[..2]);
    write(store, fence, Writes::Lost(&sent[0])).await.unwrap();
    assert_eq!(unsent().await, [numbers[0], numbers[2], numbers[3]]);
    write(store, fence, Writes::Lost(&sent[1])).await.unwrap();
    assert_eq!(unsent().await, numbers);
}

async fn handover(store: &dyn Store) {
    let old = take(store, "old", 1).await;
    let new = take(store, "new", 1).await;
    let id = old.share.subscription;
    write(store, old, Writes::Instances(&[&created(200, 10, None)]))
        .await
        .unwrap();
    assert_eq!(store.seal(id).await.unwrap(), None, "it is held");
    store.release(old).await.unwrap();
    let retired = Declaration::from([("retired".into(), String::new())]);
    let hand_over = async |seal: Option<i64>| {
        store
            .hand_over(id, seal.unwrap(), &retired, new.share.subscription)
            .await
            .unwrap()
    };

    let broken = store.seal(id).await.unwrap();
    store.release(take(store, "old", 2).await).await.unwrap();
    assert!(!hand_over(broken).await);
    assert!(hand_over(store.seal(id).await.unwrap()).await);
    assert_eq!(store.unrelayed(new.share, 9).await.unwrap().len(), 1);
    let relatives = store.relatives("flow").await.unwrap();
    let old = relatives
        .iter()
        .find(|relative| relative.name == "old")
        .unwrap();
    assert_eq!(
        (
            old.has_run,
            &old.subscription.declaration,
            old.subscription.streams.len()
        ),
        (true, &retired, 0)
    );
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
    let beside = take_share(store, "leases", 1, 1).await;
    assert_eq!(
        store.acquire(first.share, &holder(2), LONG).await.unwrap(),
        None
    );
    let again = take(store, "leases", 1).await;
    assert!(
        again.token > first.token,
        "a holder that rebuilds fences its own past"
    );

    let holders = async || -> Vec<_> {
        store
            .roster()
            .await
            .unwrap()
            .leases
            .iter()
            .map(|lease| lease.holder.map(|id| id.as_u128()))
            .collect()
    };
    let one = member(1, &[first.share.subscription]);
    store.release(first).await.unwrap();
    store
        .renew(&member(2, &[]), &[first.share], Duration::ZERO, "[]")
        .await
        .unwrap();
    store
        .renew(&one, &[first.share, beside.share], LONG, "[]")
        .await
        .unwrap();
    assert_eq!(
        holders().await,
        [Some(1), Some(1)],
        "a stale fence and another node change nothing"
    );
    assert_eq!(
        store.roster().await.unwrap().members,
        std::slice::from_ref(&one)
    );

    store.release(again).await.unwrap();
    store.renew(&one, &[first.share], LONG, "[]").await.unwrap();
    assert_eq!(
        holders().await,
        [None, Some(1)],
        "a late renewal does not undo a release"
    );
    take(store, "leases", 2).await;
    assert!(matches!(
        write(store, again, Writes::Nothing).await,
        Err(StoreError::Fenced)
    ));
    write(store, beside, Writes::Nothing).await.unwrap();
    store.withdraw(one.holder.id).await.unwrap();
    assert_eq!(store.roster().await.unwrap().members, []);
}

async fn partials(store: &dyn Store) {
    let partial = |first_end, lane, last_end| Partial {
        id: PartialId {
            first_end,
            lane,
            serial: 0,
        },
        last_end,
        version: "1.0.0".into(),
        body: vec![0, lane as u8],
    };
    let commit = async |number, watermark, partials| {
        let fence = take_share(store, "partials", number, 1).await;
        let mut checkpoint = Checkpoint::default();
        checkpoint.released.watermark = watermark;
        let snapshot = Snapshot {
            partials,
            ..Snapshot::default()
        };
        write(
            store,
            fence,
            Writes::Checkpoint {
                checkpoint: &checkpoint,
                snapshot: &snapshot,
            },
        )
        .await
        .unwrap();
        fence.share.subscription
    };
    commit(1, 45, vec![partial(10, 1, 30), partial(40, 1, 40)]).await;
    let id = commit(0, 25, vec![partial(10, 0, 10), partial(20, 0, 20)]).await;
    let next = async |after, limit| {
        let fence = take_share(store, "partials", 0, 1).await;
        store
            .begin(fence, Purpose::Journal)
            .await
            .unwrap()
            .partials(after, 25, limit)
            .await
            .unwrap()
    };
    assert_eq!(
        next(None, 2).await,
        [partial(10, 0, 10), partial(10, 1, 30)]
    );
    assert_eq!(
        next(Some(partial(10, 1, 30).id), 9).await,
        [partial(20, 0, 20)]
    );
    commit(Share::MERGE, 25, Vec::new()).await;
    assert_eq!(
        next(None, 9).await,
        [partial(10, 1, 30)],
        "one of its windows is not merged yet"
    );
    let frontiers = store.frontiers(id).await.unwrap();
    assert_eq!(
        frontiers
            .iter()
            .map(|(lane, frontier)| (*lane, frontier.passed.all))
            .collect::<Vec<_>>(),
        [(0, 25), (1, 45)]
    );
}

async fn checkpoints(store: &dyn Store) {
    let fence = take(store, "checkpoints", 1).await;
    assert_eq!(store.restore(fence.share).await.unwrap().checkpoint, None);
    let mut lane = LaneCheckpoint::at(0, Cursor::default());
    lane.mark.resume.cursor.hash = Some(u64::MAX);
    lane.mark.settled.watermark = i64::MAX;
    let checkpoint = Checkpoint {
        lanes: vec![lane],
        ..Checkpoint::default()
    };
    let segment = |serial| Segment {
        serial,
        version: "1.0.0".into(),
        body: vec![serial as u8, 0],
    };
    for (added, dropped) in [
        ((1..=100).map(segment).collect(), vec![]),
        (vec![segment(101)], vec![1, 2]),
    ] {
        write(
            store,
            fence,
            Writes::Checkpoint {
                checkpoint: &checkpoint,
                snapshot: &Snapshot {
                    added,
                    dropped,
                    ..Snapshot::default()
                },
            },
        )
        .await
        .unwrap();
    }
    let restored = store.restore(fence.share).await.unwrap();
    assert_eq!(
        (restored.checkpoint, restored.segments),
        (Some(checkpoint), (3..=101).map(segment).collect())
    );
}

async fn instances(store: &dyn Store) {
    let fence = take(store, "instances", 1).await;
    let first = created(1, 10, None);
    drop(store.begin(fence, Purpose::Steps).await.unwrap());
    write(store, fence, Writes::Instances(&[&first]))
        .await
        .unwrap();
    write(
        store,
        fence,
        Writes::Instances(&[&created(2, 20, None), &first]),
    )
    .await
    .expect_err("an instance is created once");
    write(
        store,
        fence,
        Writes::Instances(&[&InstanceWrite {
            create: None,
            ..first.clone()
        }]),
    )
    .await
    .expect_err("a chunk is written once");
    assert_eq!(
        store.restore(fence.share).await.unwrap().newest_end,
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
        store
            .submit(fence.share.subscription, id, &NewInstance::default(), input)
            .await
            .unwrap();
    }
    assert_eq!(store.queued(fence.share, 9).await.unwrap(), [id]);
    assert_eq!(
        store.instance(id).await.unwrap().unwrap().input.unwrap(),
        b"first"
    );
    let finish = InstanceWrite {
        create: None,
        ..created(
            3,
            0,
            Some(Outcome::Finished {
                output: Some(vec![7]),
            }),
        )
    };
    write(store, fence, Writes::Instances(&[&finish]))
        .await
        .unwrap();
    assert_eq!(
        (
            store.queued(fence.share, 9).await.unwrap(),
            store.instance(id).await.unwrap().unwrap().output
        ),
        (vec![], Some(vec![7]))
    );
}

async fn outbox_and_pruning(store: &dyn Store) {
    let fence = take(store, "pruning", 1).await;
    let finished = || Some(Outcome::Finished { output: None });
    let parked = Some(Outcome::Parked {
        input: Some(vec![0]),
        error: "why".into(),
    });
    let writes = [
        created(14, 10, finished()),
        created(13, 20, finished()),
        created(12, 10, parked),
        created(11, 10, None),
    ];
    write(store, fence, Writes::Instances(&writes.each_ref()))
        .await
        .unwrap();
    let unsent = async || store.unrelayed(fence.share, 9).await.unwrap();
    assert_eq!(
        unsent()
            .await
            .iter()
            .map(|(_, event)| &event.payload[..])
            .collect::<Vec<_>>(),
        ["14", "13", "12", "11"]
    );
    write(
        store,
        fence,
        Writes::Relayed {
            last: unsent().await[1].0,
            receipts: &[],
        },
    )
    .await
    .unwrap();

    let mut checkpoint = Checkpoint::default();
    checkpoint.released.watermark = 20;
    write(
        store,
        fence,
        Writes::Checkpoint {
            checkpoint: &checkpoint,
            snapshot: &Snapshot::default(),
        },
    )
    .await
    .unwrap();

    // SQLite's clock counts milliseconds, and a row has to be older than the retention.
    tokio::time::sleep(Duration::from_millis(5)).await;
    for (retention, wanted) in [
        (LONG, [true; 4]),
        (Duration::ZERO, [false, true, true, true]),
    ] {
        while store.prune(fence.share, retention, 1).await.unwrap() {}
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
    assert_eq!(
        server.sql("select count(*) from flowx.outbox where relayed_at is not null"),
        [["0"]]
    );
    assert_eq!(
        server.sql("select count(*) from pg_tables where schemaname = 'public'"),
        [["0"]]
    );
}

#[tokio::test]
async fn sqlite_conforms() {
    let directory = tempfile::tempdir().unwrap();
    conforms(
        &Database::sqlite(directory.path().join("deep/journal.sqlite"))
            .await
            .unwrap(),
    )
    .await;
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
        database
            .setup("create table if not exists own (n int)")
            .await
            .unwrap();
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
    let frozen = store.begin(fence, Purpose::Steps).await.unwrap();
    store
        .renew(&member(1, &[]), &[fence.share], Duration::ZERO, "[]")
        .await
        .unwrap();
    take(&store, "frozen", 2).await;
    frozen
        .commit(
            Writes::Instances(&[&created(1, 10, None)]),
            &Witness::default(),
        )
        .await
        .unwrap_err();
    assert_eq!(server.sql("select count(*) from flowx.instance"), [["0"]]);
}
