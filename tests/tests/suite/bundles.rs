//! Windows that finish in one commit share a row of the journal, and behave like any others.

use std::time::Duration;

use flowx::Uuid;
use flowx::prelude::*;
use flowx_engine::data::encode;
use flowx_engine::window::WindowIds;
use flowx_hosting::Admin;
use flowx_hosting::admin::{InstanceFilter, PruneScope};
use flowx_journal::log::{Entry, Fact};
use flowx_journal::store::{
    Holder, InstanceWrite, NewInstance, OutboxEvent, Outcome, ShareId, Store as _, Writer, Writes,
};
use flowx_tests::TestPostgres;

use crate::support::{Store, Summarise, Tick, World, at, members, tick, until};

#[flow("test.bundled", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", window = "tumbling:10s")]
fn bundled(flow: Start<WindowBatch<Tick>>) -> Flow<()> {
    flow.step::<Summarise>().step::<Store>().done()
}

const SHARE: ShareId = ShareId {
    subscription: 1,
    number: 0,
};

/// The window that starts at ten times this many seconds, as a host would finish it.
fn finished(number: i64, key: &str) -> InstanceWrite {
    let ids = WindowIds {
        flow: "test.bundled".into(),
        first_name: "ticks".into(),
        resets: 0,
    };
    let window = Window::new(at(number * 10), at(number * 10 + 10));
    let entry = Entry {
        seq: 0,
        generation: 0,
        at: 0,
        path: format!("step-{number}"),
        fact: Fact::Begun,
        attempt: None,
    };
    InstanceWrite {
        id: ids.of(key, window),
        create: Some(NewInstance {
            flow_version: "1.0.0".into(),
            key: key.into(),
            bounds: Some((window.start().as_micros(), window.end().as_micros())),
            count: number.cast_unsigned(),
            digest: u64::MAX,
            run: None,
        }),
        chunk: (0, encode(&[entry]).unwrap()),
        events: Vec::new(),
        run: Default::default(),
        parcels: Vec::new(),
        outcome: Some(Outcome::Finished { output: None }),
    }
}

/// Commits each group as a host would that then dies before its checkpoint.
async fn commit(world: &World, groups: &[Vec<InstanceWrite>]) {
    world.catch_up(bundled).await.unwrap();
    let holder = Holder {
        id: Uuid::nil(),
        node: "dying".into(),
    };
    let store = &world.database;
    let lease = store.acquire(SHARE, &holder, Duration::from_secs(600));
    let fence = lease.await.unwrap().unwrap();
    let writer = Writer::new(std::sync::Arc::new(store.clone()), fence);
    for group in groups {
        let writes = Vec::from_iter(group);
        writer.write(Writes::Instances(&writes)).await.unwrap();
    }
    store.release(fence).await.unwrap();
}

async fn on_each_journal(test: impl AsyncFn(World, &'static str)) {
    test(World::sqlite().await, "select count(*) from flowx_bundle").await;
    let postgres = TestPostgres::start();
    let world = World::postgres(&postgres.url()).await;
    test(world, "select count(*) from flowx.bundle").await;
}

#[tokio::test]
async fn a_restart_runs_no_bundled_window_again_and_pruning_waits_for_the_checkpoint() {
    on_each_journal(async |world, bundles| {
        let all_but_one = (0..10).filter(|number| *number != 4);
        let group = all_but_one.map(|number| finished(number, ""));
        commit(&world, &[group.collect()]).await;
        assert_eq!(world.count(bundles).await, 1);
        let admin = Admin::new(world.database.clone());
        let everything = PruneScope::older_than(Duration::ZERO);
        let prunable = async || admin.plan_prune(&everything).await.unwrap();
        assert_eq!(prunable().await.rows.instances, 0);

        for number in 0..12 {
            let record = serde_json::to_vec(&tick(number, i64::from(number) * 10 + 1)).unwrap();
            world.streams.push("ticks", b"payload", &record);
        }
        world.catch_up(bundled).await.unwrap();
        assert_eq!(members(&world.summaries().await), [4, 10]);

        until("all are older than now", async || {
            prunable().await.rows.instances == 11
        })
        .await;
        assert_eq!(admin.prune(&prunable().await).await.unwrap().instances, 11);
        assert_eq!(world.count(bundles).await, 0);
    })
    .await;
}

#[tokio::test]
async fn bundled_windows_are_listed_shown_and_known_to_repairs() {
    on_each_journal(async |world, bundles| {
        let key = |number: i64| format!("\"k{}\"", number % 3);
        let group = |first: i64| Vec::from_iter((first..first + 8).map(|n| finished(n, &key(n))));
        let mut groups = Vec::from_iter([0, 8, 16, 24].map(group));
        // It has more to do, and so needs rows of its own.
        groups[0].push(InstanceWrite {
            outcome: None,
            ..finished(50, "\"k10\"")
        });
        for (number, write) in groups[0].iter_mut().enumerate() {
            write.events.push(OutboxEvent {
                name: "event".into(),
                payload: number.to_string(),
            });
        }
        commit(&world, &groups).await;
        assert_eq!(world.count(bundles).await, 4);
        let events = world.database.unrelayed(SHARE, 99).await.unwrap();
        let events = String::from_iter(events.into_iter().map(|(_, event)| event.payload));
        assert_eq!(events, "012345678");

        let admin = Admin::new(world.database.clone());
        let listed = async |limit, change: fn(&mut InstanceFilter)| {
            let mut filter = InstanceFilter::default();
            change(&mut filter);
            let found = admin.instances(&filter, limit).await.unwrap();
            Vec::from_iter(found.iter().map(|instance| instance.records))
        };
        assert_eq!(listed(99, |_| {}).await.len(), 33);
        assert_eq!(listed(2, |_| {}).await, [31, 30]);
        assert_eq!(
            listed(4, |f| f.key = Some("k1".into())).await,
            [31, 28, 25, 22]
        );
        assert_eq!(listed(9, |f| f.covering = Some(at(90))).await, [9]);
        let oldest = listed(2, |filter| {
            filter.oldest_first = true;
            filter.key = Some("\"k0\"".into());
        });
        assert_eq!(oldest.await, [0, 3]);

        let shown = admin.instance(groups[1][2].id).await.unwrap();
        assert_eq!(shown.summary.key.as_deref(), Some("\"k1\""));
        assert_eq!(shown.summary.start, Some(at(100)));
        assert_eq!(shown.attempts[0].step, "step-10");
        admin
            .instance(Uuid::from_u128(u128::MAX / 7))
            .await
            .unwrap_err();

        let ends = at(70).as_micros()..at(90).as_micros();
        let repairs = world.database.repairs().unwrap();
        let past = repairs.past_runs(SHARE, ends).await.unwrap();
        assert_eq!(Vec::from_iter(past.iter().map(|run| run.count)), [7, 8]);
    })
    .await;
}
