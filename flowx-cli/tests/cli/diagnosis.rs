//! Each way to be stuck is told by `flowx status` alone, and mended as docs/operations.md says.

use std::convert::identity;
use std::sync::atomic::Ordering::SeqCst;

use flowx_hosting::Outcome;
use flowx_hosting::status::{Reason, State};

use crate::site::{SECRET, Site};
use crate::stage::{NAME, Stage, by_minute, hopping};

#[test]
fn a_silent_stream_names_the_record_that_would_close_the_window() {
    let stage = Stage::new();
    let _node = stage.start("a", by_minute, identity);
    stage.diagnose(Reason::Input, &["the first entry of", &stage.key]);
    stage.beat([61, 100], 240);
    stage.until("it is read", |status| status.windows.open == 1);
    let says = [
        "a record at or after 2026-01-01T00:02:10Z",
        "Nothing has arrived there for 4m",
        "`idle`",
    ];
    let status = stage.diagnose(Reason::SilentStream, &says);
    assert_eq!(
        (status.state, status.lag.entries, status.resident.records),
        (State::Running, Some(0), 2)
    );
    assert_eq!(
        status.watermark.unwrap().to_string(),
        "2026-01-01T00:01:30Z"
    );
    assert_eq!(status.lanes[0].holder.as_deref(), Some("a"));

    stage.beat([130], 0);
    stage.is_mended("60+60:2");
}

#[test]
fn a_failing_step_is_named_before_its_first_commit_and_lag_and_trimming_go_on_being_measured() {
    let stage = Stage::new();
    stage.scene.step_fails.store(true, SeqCst);
    stage.beat([1; 4], 100);
    stage
        .redis
        .call::<u64>(&["XTRIM", &stage.key, "MAXLEN", "1"]);
    stage.beat([70], 90);
    let _node = stage.start("a", by_minute, |config| config.channel_capacity(8));
    let status = stage.diagnose(
        Reason::FailingStep,
        &["The step `beats.note`", "The log of a"],
    );
    assert_eq!((status.state, status.windows.pending), (State::Blocked, 1));
    assert!(status.waiting_for.instance.is_some() && stage.desk.json("instances").is_empty());

    stage.beat([71; 20], 60);
    stage.until("the channel is full", |status| {
        status.lag.entries >= Some(20)
    });
    stage.beat([72; 30], 0);
    let status = stage.until("what is unread counts", |status| {
        status.lag.entries >= Some(50)
    });
    assert!(
        status.lag.entries <= Some(51) && status.lag.seconds >= Some(1.0),
        "{:?}",
        status.lag
    );
    assert_eq!(
        status.trimming.map(|at| (at.margin, at.length, at.removed)),
        Some((0, 52, 3))
    );
    assert_eq!(status.also[0].reason, Reason::NearLoss);
    stage.diagnose(Reason::FailingStep, &["Also: Entries are lost if"]);

    stage.scene.step_fails.store(false, SeqCst);
    stage.is_mended("0+60:1?");
    stage.until("it has caught up", |status| {
        status.lag.entries == Some(0) && status.channel.records == 0
    });
}

#[test]
fn malformed_records_are_explained_without_their_value() {
    let stage = Stage::new();
    stage
        .redis
        .call::<String>(&["XADD", &stage.key, "*", "at", SECRET, "word", SECRET]);
    let node = stage.start("a", by_minute, identity);
    stage.until("it is checkpointed", |status| !status.malformed.is_empty());
    node.shut_down();
    stage.diagnose(
        Reason::NoHost,
        &["field `at`: expected a time, but it is not a time in a known spelling"],
    );
}

#[test]
fn a_failing_side_output_is_said_to_hold_the_checkpoint() {
    let stage = Stage::new();
    stage.scene.side_output_fails.store(true, SeqCst);
    stage.beat([1, 70, 2], 0);
    let _node = stage.start("a", by_minute, identity);
    let status = stage.diagnose(
        Reason::FailingSideOutput,
        &["The side output has been failing", "checkpoint is held"],
    );
    assert!(status.diverted.is_empty());

    stage.scene.side_output_fails.store(false, SeqCst);
    stage.is_mended("0+60:1");
    stage.until("it is counted", |status| {
        status.diverted.get("late") == Some(&1)
    });
}

#[test]
fn an_overflow_names_the_limit_to_raise() {
    let stage = Stage::new();
    stage.beat([1, 2, 3, 4, 5, 70], 0);
    let outcome = stage
        .start("a", by_minute, |config| config.resident_records(3))
        .outcome();
    assert!(
        matches!(&outcome, Outcome::Failed(stop) if stop.subscription == NAME),
        "{outcome:?}"
    );
    let status = stage.diagnose(
        Reason::Stopped,
        &["raise FLOWX_RESIDENT_RECORDS", "No host is running"],
    );
    assert_eq!(
        status.waiting_for.code.as_deref(),
        Some("stream.window_overflow")
    );

    let _node = stage.start("a", by_minute, |config| config.resident_records(10));
    stage.is_mended("0+60:5");
}

#[test]
fn a_trimmed_stream_gives_the_command_that_accepts_the_loss() {
    let stage = Stage::new();
    stage.beat([1, 70], 9);
    let node = stage.start("a", by_minute, identity);
    stage.is_mended("0+60:1");
    node.shut_down();
    stage.diagnose(Reason::NoHost, &["start one"]);
    stage.beat([71, 72, 130], 0);
    stage
        .redis
        .call::<u64>(&["XTRIM", &stage.key, "MAXLEN", "2"]);
    assert!(matches!(
        stage.start("a", by_minute, identity).outcome(),
        Outcome::RecoveryRequired(_)
    ));
    stage.diagnose(
        Reason::Stopped,
        &[
            "stream.trimmed",
            "2 entries were trimmed",
            &format!("`flowx accept-loss {NAME}`"),
        ],
    );

    stage
        .desk
        .run(&format!("accept-loss {NAME} --yes"))
        .exits(0);
    stage.diagnose(Reason::Stopped, &["the loss is accepted; restart"]);
    let _node = stage.start("a", by_minute, identity);
    stage.is_mended("0+60:1 60+60:1?");
}

#[test]
fn a_dead_lease_holder_is_named_and_another_host_takes_over() {
    let stage = Stage::new();
    stage.beat([1, 70], 9);
    let node = stage.start("doomed", by_minute, identity);
    stage.is_mended("0+60:1");
    node.checkpoint();
    drop(node);
    stage.beat([130], 0);
    let status = stage.diagnose(
        Reason::DeadHolder,
        &["doomed has died", "No other host has this flow; start one"],
    );
    assert_eq!(status.state, State::Unserved);

    let _node = stage.start("heir", by_minute, identity);
    stage.is_mended("0+60:1 60+60:1");
    stage.desk.run("status").says("Hosts: heir");
}

#[test]
fn a_changed_window_is_refused_on_record_and_a_reset_lets_it_begin_anew() {
    let stage = Stage::new();
    stage.beat([31, 70], 9);
    let node = stage.start("old", by_minute, identity);
    stage.is_mended("0+60:1");
    assert!(matches!(
        stage.start("new", hopping, identity).outcome(),
        Outcome::RecoveryRequired(_)
    ));
    let beside = stage.until("it is on record", |status| !status.also.is_empty());
    assert_eq!(
        (beside.state, beside.also[0].reason),
        (State::Running, Reason::RefusedDeploy)
    );
    let reset = format!("reset {NAME}");
    stage
        .desk
        .run(&format!("{reset} --yes"))
        .exits(4)
        .says(&format!("`flowx pause {NAME}`"));
    node.shut_down();
    stage.diagnose(
        Reason::Stopped,
        &[
            "The deploy on new was refused",
            "`window` was",
            &format!("`flowx {reset}`"),
        ],
    );

    stage
        .desk
        .run(&reset)
        .exits(2)
        .says("effects and events repeat")
        .says("add --yes");
    stage.desk.run(&format!("{reset} --yes")).exits(0);
    stage.diagnose(Reason::NoHost, &["It has been reset"]);
    let _node = stage.start("new", hopping, identity);
    // The first hopping window has the bounds of a finished one, and runs all the same.
    stage.is_mended("0+60:1 0+60:1");
    stage.until("both are on record", |_| {
        stage.desk.json("instances --state finished").len() == 2
    });
    assert!(matches!(
        stage.start("old", by_minute, identity).outcome(),
        Outcome::RecoveryRequired(_)
    ));
}

#[test]
fn a_retired_subscription_leaves_the_status_until_it_is_deployed_again() {
    let stage = Stage::new();
    stage.beat([1, 70], 9);
    let node = stage.start("a", by_minute, identity);
    stage.is_mended("0+60:1");
    stage
        .desk
        .run(&format!("retire {NAME} --yes"))
        .exits(4)
        .says("a host serves");
    node.shut_down();
    stage.desk.run(&format!("retire {NAME} --yes")).exits(0);
    assert!(!stage.desk.run("status").out.contains(NAME));
    stage
        .desk
        .run("trim beats --yes")
        .exits(4)
        .says("no subscription in this journal reads");
    let _node = stage.start("b", by_minute, identity);
    stage.is_mended("0+60:1 0+60:1");
}

#[test]
fn a_pause_frees_the_lease_of_a_running_host_and_makes_a_reset_safe() {
    let stage = Stage::new();
    stage.beat([1, 70], 9);
    let _node = stage.start("a", by_minute, identity);
    stage.is_mended("0+60:1");
    stage
        .desk
        .run(&format!("pause {NAME}"))
        .exits(0)
        .says("Paused");
    stage
        .desk
        .run(&format!("pause {NAME}"))
        .exits(0)
        .says("paused already");
    stage.until("it has let go", |status| status.shares[0].holder.is_none());
    stage.beat([130], 0);
    let status = stage.diagnose(
        Reason::Paused,
        &[&format!("`flowx resume {NAME}`"), "Hosts: a"],
    );
    assert_eq!(status.lanes[0].entries, 2);

    stage
        .desk
        .run(&format!("reset {NAME} --yes"))
        .exits(0)
        .says("flowx resume");
    stage.desk.run(&format!("resume {NAME}")).exits(0);
    stage.is_mended("0+60:1 0+60:1 60+60:1");
    let actions: Vec<_> = stage
        .desk
        .json("operations")
        .iter()
        .map(|line| line["action"].clone())
        .collect();
    assert_eq!(actions, ["resume", "reset", "pause", "migrate"]);
    for command in ["pause", "resume", "reset", "status"] {
        stage
            .desk
            .run(&format!("{command} beats.count/x';--"))
            .exits(4)
            .says("`flow/name`");
    }
}

#[test]
fn parked_instances_are_in_the_status_of_either_journal_and_outlast_a_reset() {
    for site in Site::both() {
        site.catch_up(true).unwrap();
        site.desk
            .run("status")
            .exits(0)
            .says("unserved")
            .says("2 instances are parked")
            .says("EffectivelyOnce");
        site.desk
            .run("reset ticks.per-minute/ticks --yes")
            .exits(0)
            .says("2 parked instances");
        let parked = site.desk.json("instances --state parked");
        site.desk
            .run(&format!("redrive {}", parked[0]["id"].as_str().unwrap()))
            .exits(0);
        site.catch_up(false).unwrap();
        assert_eq!(site.desk.json("instances --state finished").len(), 3);
        assert_eq!(
            site.desk.json("status")[0]["subscriptions"][0]["windows"]["parked"],
            1
        );
    }
}
