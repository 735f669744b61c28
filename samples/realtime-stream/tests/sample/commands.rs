//! The sample's command line.

use std::process::Command;

use flowx_tests::{TestPostgres, TestRedis};

use crate::process::{Node, on_servers, sample};

fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn with_no_arguments_it_shows_itself_and_a_second_run_continues() {
    let redis = TestRedis::private();
    let postgres = TestPostgres::start();
    let directory = tempfile::tempdir().unwrap();
    let mut embedded = sample();
    embedded.env("FLOWX_DATA_DIR", directory.path());
    std::thread::scope(|scope| {
        for (mut command, journal) in [
            (embedded, "SQLite"),
            (on_servers(&redis.url(), &postgres.url()), "PostgreSQL"),
        ] {
            scope.spawn(move || {
                let runs = [printed(&mut command), printed(&mut command)];
                assert!(
                    runs.iter().all(|run| run.contains(journal)
                        && run.matches("late: ").count() == 1
                        && run.contains(" s behind")),
                    "{runs:?}"
                );
                let minutes = runs
                    .iter()
                    .flat_map(|run| run.lines())
                    .filter(|line| line.contains("devices"))
                    .map(|line| line[14..16].parse::<u32>().unwrap());
                assert!(minutes.eq(0..19), "{runs:?}");
            });
        }
    });
}

#[test]
fn produce_and_consume_work_apart() {
    let redis = TestRedis::private();
    let postgres = TestPostgres::start();
    printed(on_servers(&redis.url(), &postgres.url()).args(["produce", "--batches", "21"]));
    printed(on_servers(&redis.url(), &postgres.url()).args([
        "consume",
        "--flow",
        "per-device",
        "--until-caught-up",
    ]));
    assert_eq!(
        postgres.sql(
            "select count(distinct window_start), count(distinct device_id) from device_aggregate"
        ),
        [["3", "12"]]
    );
    assert_eq!(
        printed(sample().arg("manifest")),
        realtime_stream::manifest().to_json()
    );
}

#[test]
fn of_two_copies_one_waits_and_takes_over_after_a_clean_stop() {
    let redis = TestRedis::private();
    let postgres = TestPostgres::start();
    let mut first = Node::start("first", &redis.url(), &postgres.url());
    first.says("first holds the lease");
    let mut second = Node::start("second", &redis.url(), &postgres.url());
    second.says("second waits for the lease, which first holds");
    first.signal("TERM");
    assert!(first.exits_cleanly());
    second.says("second takes over");
    second.signal("INT");
    assert!(second.exits_cleanly());
    assert_eq!(
        postgres.sql("select holder is null from flowx.lease"),
        [["t"]],
        "the lease was released, not left to expire"
    );
}

#[test]
fn a_bad_setting_fails_at_once_naming_the_variable_and_no_password() {
    let redis = TestRedis::start();
    let postgres = TestPostgres::private();
    for (variable, value) in [
        (
            "FLOWX_POSTGRES_CONNECTION",
            postgres.url().replace("test-password", "hunter2"),
        ),
        ("FLOWX_POSTGRES_CONNECTION", "Password=hunter2;Host".into()),
        ("FLOWX_POSTGRES_CONNECTION", String::new()),
        (
            "FLOWX_REDIS_CONNECTION",
            redis.url().replace("redis://", "redis://nobody:hunter2@"),
        ),
        ("FLOWX_REDIS_CONNECTION", "redis://:hunter2@:x".into()),
        ("FLOWX_LEASE_TTL", "soon".into()),
        ("FLOWX_CHANNEL_CAPACITY", "0".into()),
        ("FLOWX_HTTP", "http://me:hunter2@127.0.0.1:0".into()),
    ] {
        let output = on_servers(&redis.url(), &postgres.url())
            .arg("consume")
            .env(variable, &value)
            .output()
            .unwrap();
        let complaint = String::from_utf8(output.stderr).unwrap();
        assert!(
            !output.status.success()
                && complaint.contains(variable)
                && !complaint.contains("hunter2"),
            "{value}: {complaint}"
        );
    }
}
