//! The operator's commands, on journals that a real host has written.

use flowx_hosting::Code;
use flowx_tests::TestPostgres;
use serde_json::Value;

use crate::site::{SECRET, Site};
use crate::{Desk, pick};

/// Some fields of each row, as `a b; a b`.
fn fields(rows: &[Value], names: &str) -> String {
    let row = |row: &Value| {
        names
            .split(' ')
            .map(|name| row[name].to_string())
            .collect::<Vec<_>>()
            .join(" ")
    };
    rows.iter()
        .map(row)
        .collect::<Vec<_>>()
        .join("; ")
        .replace(['"', '\\'], "")
}

fn oldest(site: &Site) -> String {
    site.desk.json("instances --oldest-first")[0]["id"]
        .as_str()
        .unwrap()
        .into()
}

#[test]
fn instances_are_listed_by_each_filter() {
    for site in Site::both() {
        site.catch_up(true).unwrap();
        site.tick(4, 4);
        site.catch_up(false).unwrap();
        let listed = |options: &str| {
            fields(
                &site.desk.json(&format!("instances {options}")),
                "key state",
            )
        };
        assert_eq!(listed(""), "c3 finished; c2 parked; c1 parked");
        assert_eq!(listed("--oldest-first --limit 2"), "c1 parked; c2 parked");
        assert_eq!(
            listed("--state parked,queued --subscription ticks.per-minute"),
            "c2 parked; c1 parked"
        );
        assert_eq!(
            listed("--key c2 --subscription ticks.per-minute/ticks"),
            "c2 parked"
        );
        assert_eq!(
            listed("--covering 2026-01-01T00:03:00Z --since 1h"),
            "c3 finished"
        );
        assert_eq!(listed("--key ';--"), "");
        site.sql(
            "update flowx.instance set ended_at = ended_at - 7200000000 where state = 'parked'",
        );
        assert_eq!(listed("--since 1h"), "c3 finished");

        site.desk
            .run("instances --state parked --limit 1")
            .exits(0)
            .says("out of fingers")
            .says("raise --limit");
        site.desk
            .run("instances --state running")
            .exits(0)
            .says("No instance matches");
        site.desk
            .run("instances --subscription ticks")
            .exits(4)
            .says("no flow or subscription \"ticks\"");
        site.desk
            .run("instances --state stuck")
            .exits(2)
            .says("parked");
    }
}

#[test]
fn show_gives_each_attempt_across_a_redrive_and_no_payload() {
    for site in Site::both() {
        site.catch_up(true).unwrap();
        let id = oldest(&site);
        for command in ["show", "redrive", "park"] {
            site.desk
                .run(&format!("{command} some.flow"))
                .exits(2)
                .says("`flowx instances` lists the ids");
        }
        site.desk
            .run(&format!("redrive {id} --dry-run"))
            .exits(0)
            .says("will run again");
        assert_eq!(site.desk.json("instances --state parked").len(), 2);
        let redriven = site.desk.json(&format!("redrive {id}"));
        assert_eq!(
            pick(&redriven, "done", "action subject"),
            format!("redrive {id}")
        );
        site.catch_up(false).unwrap();
        site.desk
            .run(&format!("redrive {id}"))
            .exits(4)
            .says("admin.refused")
            .says("is finished");
        assert_eq!(site.actions(), ["redrive"]);

        let shown = site.desk.json(&format!("show {id}")).remove(0);
        let attempts = shown["attempts"].as_array().unwrap();
        assert_eq!(
            fields(attempts, "generation step attempt outcome"),
            "0 ticks.join 1 done; 0 ticks.report 1 failed; 0 ticks.report 2 failed; \
             1 ticks.join 1 done; 1 ticks.report 1 failed; 1 ticks.report 2 done; 1 emit:ticks.counted 1 done"
        );
        assert_eq!(attempts[2]["error"], "out of fingers");
        assert!(attempts[5]["duration_us"].as_u64().unwrap() > 0);
        assert_ne!(attempts[1]["started_at"], attempts[2]["started_at"]);
        let table = site
            .desk
            .run(&format!("show {id}"))
            .exits(0)
            .says("finished since")
            .says("out of fingers");
        assert!(!table.out.contains('\x1b') && !format!("{shown}{}", table.out).contains(SECRET));
        site.desk
            .run(&format!("show {}", flowx::Uuid::nil()))
            .exits(4)
            .says("no instance has the id");
    }
}

#[test]
fn rejected_records_are_listed_exported_and_pruned_only_on_request() {
    for site in Site::both() {
        site.tick(4, 1);
        let add = redis::cmd("XADD")
            .arg(&site.key)
            .arg("5-0")
            .arg("payload")
            .arg(b"\0\xff\n")
            .clone();
        add.exec(&mut site.redis.connection()).unwrap();
        site.catch_up(false).unwrap();

        let rows = site.desk.json("rejected --all");
        assert_eq!(
            fields(&rows, "position reason field raw_base64"),
            "4-0 late null null; 5-0 malformed payload AP8K"
        );
        assert!(rows[0]["raw"].as_str().unwrap().contains(SECRET));
        assert_eq!(
            site.desk
                .json("rejected --reason malformed --since 1h --subscription ticks.per-minute"),
            rows[1..]
        );
        assert_eq!(
            site.desk
                .json(&format!("rejected --after {}", rows[0]["number"])),
            rows[1..]
        );
        let table = site
            .desk
            .run("rejected --limit 1")
            .exits(0)
            .says("late")
            .says("raise --limit");
        assert!(!table.out.contains(SECRET) && !table.out.contains("malformed"));
        site.desk
            .run("rejected --reason tardy")
            .exits(2)
            .says("partly_late");

        site.sql("update flowx.rejected set stored_at = 1 where reason = 'late'");
        assert_eq!(site.desk.json("rejected --since 1h"), rows[1..]);
        site.desk.run("prune --yes").exits(0);
        assert_eq!(site.desk.json("rejected").len(), 2);
        site.desk
            .run("prune --rejected --yes")
            .exits(0)
            .says("Deleted")
            .says("1 rejected record");
        assert_eq!(site.desk.json("rejected"), rows[1..]);
    }
}

#[test]
fn pruning_needs_consent_and_keeps_what_is_parked_unsent_or_ahead_of_the_checkpoint() {
    for site in Site::both() {
        site.catch_up(true).unwrap();
        (4..=6).for_each(|minute| site.tick(minute, minute));
        site.catch_up(false).unwrap();
        assert_eq!(
            pick(
                &site.desk.json("prune --dry-run"),
                "plan",
                "instances events"
            ),
            "0 0"
        );

        site.sql("update flowx.instance set ended_at = 1");
        site.sql(
            "update flowx.instance set window_end = window_end + 3600000000 where key = '\"c5\"'",
        );
        site.sql("update flowx.outbox set relayed_at = case when seq > 1 then 1 end");
        site.desk
            .run("prune")
            .exits(2)
            .says("2 finished instances and 2 relayed events")
            .says("--yes");
        assert_eq!(
            (site.desk.json("instances").len(), site.actions().len()),
            (5, 0)
        );

        let pruned = site
            .desk
            .json("prune --yes --subscription ticks.per-minute/ticks");
        assert_eq!(pick(&pruned, "done", "instances events rejected"), "2 2 0");
        assert_eq!(fields(&site.desk.json("instances"), "key"), "c5; c2; c1");
        assert_eq!(
            site.sql("select count(distinct instance) from flowx.log"),
            Some(3)
        );
        assert_eq!(site.sql("select count(*) from flowx.outbox"), Some(1));
        site.desk
            .run("operations")
            .exits(0)
            .says("prune")
            .says("instances 2, events 2");

        site.catch_up(false).unwrap();
        assert_eq!(
            site.desk.json("instances").len(),
            3,
            "no pruned window runs again"
        );
    }
}

#[test]
fn trimming_needs_consent_and_keeps_what_a_restart_reads() {
    for site in Site::both() {
        site.catch_up(false).unwrap();
        let trim = format!("trim {}", site.key);
        site.desk
            .run(&trim)
            .exits(2)
            .says("ticks.per-minute/ticks is furthest behind")
            .says("--yes");
        site.desk.run(&format!("{trim} --yes --dry-run")).exits(0);
        assert_eq!(site.len(), 3);
        let trimmed = site.desk.json(&format!("{trim} --yes"));
        assert!(site.len() < 3);
        assert_eq!(
            pick(&trimmed, "done", "removed"),
            (3 - site.len()).to_string()
        );
        assert_eq!(site.actions(), ["trim"]);
        site.catch_up(false).unwrap();
    }
}

#[test]
fn a_subscription_goes_on_only_after_its_loss_is_accepted() {
    for site in Site::both() {
        site.catch_up(false).unwrap();
        site.tick(4, 4);
        site.redis.call::<u64>(&["XTRIM", &site.key, "MAXLEN", "1"]);
        assert_eq!(site.catch_up(false).unwrap_err().code(), Code::Trimmed);
        site.desk
            .run("accept-loss ticks.per-minute/ticks")
            .exits(2)
            .says("nothing was changed");
        assert_eq!(site.catch_up(false).unwrap_err().code(), Code::Trimmed);
        site.desk
            .run("accept-loss ticks.per-minute/ticks --yes")
            .exits(0)
            .says("stream.trimmed");
        assert_eq!(site.actions(), ["accept-loss"]);
        site.catch_up(false).unwrap();
    }
}

#[test]
fn a_missing_journal_is_not_created() {
    let mut desk = Desk::new();
    let postgres = TestPostgres::start();
    desk.run("instances")
        .exits(2)
        .says("there is no journal at");
    desk.run("migrate --grant app")
        .exits(2)
        .says("FLOWX_POSTGRES_CONNECTION");
    desk.run("doctor").exits(1).says("there is no journal at");
    desk.postgres = Some(postgres.url());
    desk.run("instances")
        .exits(4)
        .says("this database has no FlowX journal");
    assert!(!desk.path(".flowx").exists());
}
