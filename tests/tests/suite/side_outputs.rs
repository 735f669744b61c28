//! The ready side outputs: each keeps every byte, and is safe to write twice.

use flowx::prelude::*;
use flowx_hosting::admin::RejectedFilter;
use flowx_hosting::{Admin, Code, Config, Redis, RejectedFile, RejectedStream, RejectedTable};
use flowx_tests::{TestPostgres, TestRedis};
use serde_json::Value;

use crate::support::{World, assert_says, capture_log, ticks, until};

const PAYLOADS: [&[u8]; 3] = [b"\0'); drop table x; --\n", b"\xff\0\xfe", b""];

/// What a real subscription diverts of these payloads, none of which decodes.
async fn diverted(world: &World, payloads: &[&[u8]]) -> Vec<Rejected> {
    payloads
        .iter()
        .for_each(|payload| world.streams.push("ticks", b"payload", payload));
    world.catch_up(ticks).await.unwrap();
    assert_eq!(world.rejected.all().len(), payloads.len());
    world.rejected.all()
}

#[track_caller]
fn assert_holds(lines: &[&str], rejected: &[Rejected]) {
    let lines: Vec<Value> = lines
        .iter()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let keys: Vec<_> = lines
        .iter()
        .map(|line| line["key"].as_str().unwrap())
        .collect();
    assert_eq!(keys, rejected.iter().map(Rejected::key).collect::<Vec<_>>());
    assert_eq!(lines[0]["raw"].as_str().unwrap().as_bytes(), PAYLOADS[0]);
    assert_eq!(
        [
            &lines[1]["raw_base64"],
            &lines[2]["raw"],
            &lines[2]["reason"]
        ],
        ["/wD+", "", "malformed"]
    );
}

async fn stored(world: &World) -> (Vec<Vec<u8>>, usize) {
    let admin = Admin::new(world.database.clone());
    let mut filter = RejectedFilter::default();
    let mut all = Vec::new();
    let mut pages = 0;
    loop {
        let page = admin.rejected(&filter, u32::MAX).await.unwrap();
        let Some(last) = page.last() else {
            return (all, pages);
        };
        filter.after = last.number;
        pages += 1;
        all.extend(page.into_iter().map(|row| row.record.raw));
    }
}

#[tokio::test]
async fn the_log_and_the_status_say_why_records_are_malformed_and_that_none_was_placed() {
    const CAUSE: &str = "field `n`: expected u32";
    let (log, _guard) = capture_log();
    let world = World::sqlite().await;
    diverted(&world, &[&br#"{"n":"sesame","at":1767225600}"#[..]; 3]).await;
    assert_says(
        &log(),
        &[
            CAUSE,
            "has placed no record in any window; it diverted 3 as malformed",
        ],
    );
    let status = Admin::new(world.database.clone())
        .status(None)
        .await
        .unwrap();
    assert_eq!(status.subscriptions[0].malformed, [CAUSE]);

    world.push([1]);
    world.catch_up(ticks).await.unwrap();
    assert_eq!(log().matches("placed no record").count(), 1);
    assert_eq!(log().matches(CAUSE).count(), 1);
    assert!(!log().contains("sesame"));
}

#[tokio::test]
async fn a_job_says_that_its_stream_gave_it_nothing() {
    let (log, _guard) = capture_log();
    World::sqlite().await.catch_up(ticks).await.unwrap();
    assert_says(
        &log(),
        &["has placed no record in any window, and diverted none"],
    );
}

#[tokio::test]
async fn the_table_keeps_each_record_once_and_another_at_the_same_position_too() {
    let postgres = TestPostgres::start();
    let reborn = diverted(&World::sqlite().await, &[b"of a recreated stream"]).await;
    for world in [
        World::sqlite().await,
        World::postgres(&postgres.url()).await,
    ] {
        let rejected = diverted(&world, &PAYLOADS).await;
        let table = RejectedTable::new(&world.config).unwrap();
        table
            .write(&[&rejected[..2], &rejected[..1]].concat())
            .await
            .unwrap();
        table.write(&rejected).await.unwrap();
        assert_eq!(stored(&world).await.0, PAYLOADS);

        assert_eq!(reborn[0].key(), rejected[0].key());
        table.write(&reborn).await.unwrap();
        assert_eq!(stored(&world).await.0.len(), 4);
    }
    assert_eq!(
        postgres.sql("select count(distinct xmin::text) from flowx.rejected"),
        [["3"]],
        "a commit for each batch"
    );
}

#[tokio::test]
async fn a_batch_does_not_overtake_one_with_lower_numbers() {
    let postgres = TestPostgres::start();
    let world = World::postgres(&postgres.url()).await;
    let rejected = diverted(&world, &PAYLOADS).await;
    let table = RejectedTable::new(&world.config).unwrap();
    // The first row takes its number, and then waits for the second writer to wait too.
    postgres.sql(
        "create function linger() returns trigger language plpgsql as $$ begin
            while new.seq = 1 and not exists (select from flowx.rejected where seq > 1) and not exists (
                select from pg_locks where not granted and pg_backend_pid() = any(pg_blocking_pids(pid))
            ) loop perform pg_sleep(0.01); end loop;
            if exists (select from flowx.rejected where seq > new.seq) then raise 'overtaken'; end if;
            return new;
        end $$;
        create trigger linger before insert on flowx.rejected for each row execute function linger()",
    );
    let second = async {
        let has_begun = "select count(*) from flowx.rejected_seq_seq where is_called";
        until("the first has its number", async || {
            world.count(has_begun).await == 1
        })
        .await;
        table.write(&rejected[1..]).await
    };
    tokio::try_join!(table.write(&rejected[..1]), second).unwrap();
    assert_eq!(stored(&world).await.0, PAYLOADS);
}

#[tokio::test]
async fn large_records_are_read_back_in_pages_of_bounded_size() {
    let world = World::sqlite().await;
    let large = vec![b'x'; 9 << 20];
    let rejected = diverted(&world, &[&large, &large, b"small"]).await;
    RejectedTable::new(&world.config)
        .unwrap()
        .write(&rejected)
        .await
        .unwrap();
    let (all, pages) = stored(&world).await;
    assert_eq!(
        (all.iter().map(Vec::len).collect::<Vec<_>>(), pages),
        (vec![9 << 20, 9 << 20, 5], 2)
    );
}

#[tokio::test]
async fn the_stream_is_never_trimmed_and_a_repeat_has_the_same_key() {
    let rejected = diverted(&World::sqlite().await, &PAYLOADS).await;
    let redis = TestRedis::start();
    let config = Config::new()
        .streams(Redis::connect(&redis.url()).await.unwrap())
        .max_event_stream_len(1);
    let stream =
        RejectedStream::new(&config.map_stream("rejected", redis.key("r")), "rejected").unwrap();
    // Redis trims whole nodes of up to 100 entries.
    for _ in 0..100 {
        stream.write(&rejected).await.unwrap();
    }
    let entries: Vec<(String, (String, String))> =
        redis.call(&["XRANGE", &redis.key("r"), "-", "+"]);
    let payloads: Vec<&str> = entries.iter().map(|(_, (_, payload))| &**payload).collect();
    assert_eq!(payloads.len(), 300);
    payloads
        .chunks(3)
        .for_each(|batch| assert_holds(batch, &rejected));
    assert_eq!(
        RejectedStream::new(&Config::new(), "rejected")
            .unwrap_err()
            .code(),
        Code::Config
    );
}

#[tokio::test]
async fn the_file_has_each_record_once_wherever_a_crash_tore_it() {
    let world = World::sqlite().await;
    let (rejected, path) = (
        diverted(&world, &PAYLOADS).await,
        world.directory.path().join("new/rejected.jsonl"),
    );
    let first = RejectedFile::new(&path);
    let second = RejectedFile::new(&path);
    first.write(&rejected[..1]).await.unwrap();
    second.write(&rejected[..2]).await.unwrap();
    first.write(&rejected).await.unwrap();
    let whole = std::fs::read_to_string(&path).unwrap();
    assert_holds(&whole.lines().collect::<Vec<_>>(), &rejected);

    let line = whole.find('\n').unwrap();
    for len in [
        0,
        1,
        30,
        line,
        line + 1,
        line + 4,
        whole.len() - 1,
        whole.len(),
    ] {
        std::fs::write(&path, &whole[..len]).unwrap();
        RejectedFile::new(&path).write(&rejected).await.unwrap();
        assert_eq!(
            std::fs::read_to_string(&path).unwrap(),
            whole,
            "torn after {len} bytes"
        );
    }
}

#[tokio::test]
async fn the_file_keeps_what_is_not_its_own_and_goes_on_after_a_failure_or_rotation() {
    let world = World::sqlite().await;
    let (rejected, path) = (
        diverted(&world, &PAYLOADS).await,
        world.directory.path().join("rejected.jsonl"),
    );
    let file = RejectedFile::new(&path);
    let note = "a note ".repeat(2_000);
    std::fs::create_dir(&path).unwrap();
    assert!(
        file.write(&rejected)
            .await
            .unwrap_err()
            .to_string()
            .contains("rejected.jsonl")
    );
    std::fs::remove_dir(&path).unwrap();

    std::fs::write(&path, &note).unwrap();
    file.write(&rejected).await.unwrap();
    let text = std::fs::read_to_string(&path).unwrap();
    assert_holds(
        &text
            .strip_prefix(&(note + "\n"))
            .unwrap()
            .lines()
            .collect::<Vec<_>>(),
        &rejected,
    );

    std::fs::rename(&path, path.with_extension("old")).unwrap();
    file.write(&rejected).await.unwrap();
    assert_holds(
        &std::fs::read_to_string(&path)
            .unwrap()
            .lines()
            .collect::<Vec<_>>(),
        &rejected,
    );
}
