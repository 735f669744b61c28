//! A flow that is put together at run time runs on the same host as a compiled one.

use std::future::ready;

use flowx::dynamic::{
    Catalog, DynamicError, DynamicFlow, Effects, FoldFn, Identity, Inlet, Intake, TriggerSpec,
};
use flowx::prelude::*;
use flowx::{DecodeError, Reason};
use flowx_hosting::{Host, Sql};

use crate::support::*;

fn identity(id: &str) -> Identity {
    Identity::new(id, "1.0.0").unwrap()
}

fn trigger() -> TriggerSpec {
    serde_json::from_str(r#"{ "source": "ticks", "window": "tumbling:10s", "lateness": "2s" }"#)
        .unwrap()
}

fn host(world: &World, flow: DynamicFlow) -> Host {
    Host::builder(world.config.clone()).subscribe_dynamic(flow, world.rejected.clone())
}

/// Entries are `number<separator>second`. Each odd number is dropped, and 4 fails.
fn intake(separator: char) -> Intake<Tick> {
    let decode = move |entry: flowx::Entry<'_>| {
        let text = String::from_utf8_lossy(entry.payload().unwrap_or_default());
        let (n, second) = text
            .split_once(separator)
            .ok_or(DecodeError::new("no separator"))?;
        Ok(tick(n.parse().unwrap(), second.parse().unwrap()))
    };
    Intake::decoded_with(decode).expand(identity("test.evens"), |tick| match tick.n {
        4 => Err("unlucky".into()),
        n if n % 2 == 1 => Ok(Vec::new()),
        _ => Ok(vec![tick]),
    })
}

fn push(world: &World, entries: &[&str]) {
    for entry in entries {
        world.streams.push("ticks", b"payload", entry.as_bytes());
    }
}

#[tokio::test]
async fn closures_and_compiled_steps_run_together_and_survive_a_restart() {
    let world = World::sqlite().await;
    let calls = Notes::<i64>::default();
    let flow = || {
        let calls = calls.clone();
        let note = move |summary: &Summary, _: &StepContext| ready(Ok(calls.add(summary.0)));
        let catalog = Catalog::default()
            .with::<Summarise>()
            .with::<Store>()
            .with_fn(identity("test.note"), Effects::AtLeastOnce, note);
        let flow = DynamicFlow::of_batches(
            identity("test.dynamic"),
            &trigger(),
            [Inlet::unkeyed(intake('@'))],
        );
        let steps = ["test.summarise", "test.note", "test.store"];
        steps
            .iter()
            .try_fold(flow.unwrap(), |flow, id| flow.step(&catalog, id))
            .unwrap()
    };
    push(&world, &["2@1", "3@2", "4@3", "junk", "6@12"]);
    catch_up(host(&world, flow())).await.unwrap();
    push(&world, &["8@13", "10@22"]);
    catch_up(host(&world, flow())).await.unwrap();

    assert_eq!(
        world.summaries().await,
        [whole(0, &[2]), whole(10, &[6, 8])]
    );
    assert_eq!(calls.all(), [0, 10]);
    let rejected = world.rejected.all();
    assert_eq!(rejected[0].detail(), Some("test.evens: unlucky"));
    assert_eq!(
        rejected.iter().map(Rejected::reason).collect::<Vec<_>>(),
        [Reason::StageFailed, Reason::Malformed]
    );
}

#[tokio::test]
async fn a_fold_of_closures_keeps_its_accumulators_and_writes_in_the_journals_transaction() {
    type Members = Folded<FoldFn<Tick, Vec<u32>>, u32>;
    let world = World::sqlite().await;
    let flow = |divisor: u32| {
        let catalog = Catalog::default().with_transactional_fn(
            identity("test.keep"),
            |fold: &Members, _, tx: &mut Sql| {
                Box::pin(async move {
                    let summary = Summary((*fold.key()).into(), fold.value().clone(), false);
                    let row = (serde_json::to_string(&summary)?,);
                    Ok(tx.execute("insert into summary values ($1)", row).await?)
                })
            },
        );
        let inlet = Inlet::new(intake(','), move |tick: &Tick, key| {
            *key = Some(tick.n % divisor)
        });
        let fold = FoldFn::new(
            |members: &mut Vec<u32>, tick: &Record<Tick>| members.push(tick.n),
            Extend::extend,
        );
        let trigger = trigger().with("key", ["n"]);
        let flow = DynamicFlow::of_folds(
            identity("test.dynamic"),
            &trigger,
            [inlet],
            identity("test.members"),
            fold,
        );
        flow.unwrap().step(&catalog, "test.keep").unwrap()
    };
    push(&world, &["2,1", "8,2"]);
    catch_up(host(&world, flow(4))).await.unwrap();
    push(&world, &["6,3", "10,12"]);
    catch_up(host(&world, flow(4))).await.unwrap();
    assert_eq!(world.summaries().await, [whole(0, &[8]), whole(2, &[2, 6])]);
}

#[tokio::test]
async fn mistakes_are_refused_before_anything_runs() {
    let begin = |trigger: &TriggerSpec| {
        DynamicFlow::of_batches(
            identity("test.dynamic"),
            trigger,
            [Inlet::unkeyed(intake('@'))],
        )
    };
    assert_says(
        &begin(&trigger().with("lateness", "soon")).err().unwrap(),
        &["FLOWX1049", "soon"],
    );
    assert_eq!(
        begin(&trigger().with("key", ["n"])).err(),
        Some(DynamicError::Key)
    );
    let catalog = Catalog::default().with::<Store>();
    for (id, complaint) in [
        ("test.store", "no earlier step gives"),
        ("test.other", "has no step"),
    ] {
        assert_says(
            &begin(&trigger()).unwrap().step(&catalog, id).err().unwrap(),
            &[id, complaint],
        );
    }

    let world = World::sqlite().await;
    let other = DynamicFlow::of_batches(
        identity("test.other"),
        &trigger(),
        [Inlet::unkeyed(intake(','))],
    );
    let both = host(&world, begin(&trigger()).unwrap())
        .subscribe_dynamic(other.unwrap(), world.rejected.clone());
    assert_says(
        &both.start().await.unwrap_err(),
        &["both have the id `test.evens`"],
    );
}
