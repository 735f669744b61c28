//! The commands around a project.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::CHECKOUT;
use crate::Desk;

#[test]
fn a_new_project_runs_and_the_operator_sees_it() {
    let desk = Desk::new();
    desk.run("new counts --project").exits(0);
    desk.run("check counts/project.toml")
        .exits(0)
        .says("No mistakes.");
    let run = || {
        desk.run("run counts/project.toml --until-caught-up")
            .exits(0)
    };
    assert_eq!(
        run().rows("page clicks slowest"),
        "/ 2 31; /prices 1 48; / 1 9"
    );
    assert_eq!(run().out, "");
    desk.run("status").exits(0).says("clicks-per-minute/clicks");
    desk.run("rejected").exits(0).says("late");
    desk.run("graph counts/project.toml")
        .exits(0)
        .says("clicks-per-minute.aggregates");
    desk.write(
        "manifest.json",
        desk.run("manifest counts/project.toml").exits(0).out,
    );
    desk.run("diff manifest.json counts/project.toml")
        .exits(0)
        .says("No difference.");
    desk.run("run counts/project.toml --batch")
        .exits(2)
        .says("`clicks` never ends");
}

#[test]
fn a_signal_stops_it_cleanly_and_it_goes_on_from_there() {
    let desk = Desk::new();
    desk.run("new counts --project").exits(0);
    let mut running = desk
        .command("run counts/project.toml")
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(running.stdout.take().unwrap()).lines();
    assert_eq!(lines.by_ref().take(3).count(), 3);
    flowx_tests::signal(running.id(), "TERM");
    assert!(running.wait().unwrap().success());
    desk.write(
        "counts/incoming/more.csv",
        "page,millis,at\n/,3,2026-01-01T12:02:40Z\n/,1,2026-01-01T12:09:00Z\n",
    );
    let ran = desk
        .run("run counts/project.toml --until-caught-up")
        .exits(0);
    assert_eq!(ran.rows("page clicks slowest"), "/ 2 17");
}

#[test]
fn advise_prints_a_project_that_runs_with_the_types_of_the_file() {
    let csv = "Sold At;Shop;Zip;Price;Weight;Count;Gift;Due\n\
        13.01.2026 10:00;a;01234;1,50;0,125;1;true;2026-02-01\n\
        13.01.2026 10:05;b;54321;12,00;3;;false;2026-02-02\n";
    let json = r#"{"ts":1767225600000,"user":{"id":"7","age":30},"tags":[1],"note":{"a":1},"code":1}
        {"ts":1767225601000,"user":{"id":"8"},"tags":"x","note":"none","code":"b"}"#;
    let of_csv = [
        r#"zip = { type = "text", from = "Zip" }"#,
        r#""decimal(18, 2)", from = "Price""#,
        r#""float", from = "Weight""#,
        r#""int?""#,
        r#""bool""#,
        r#""date""#,
    ];
    let of_json = [
        r#"user_id = { type = "text", from = ["user", "id"] }"#,
        r#"user_age = { type = "int?""#,
    ];
    for (records, options, types, wanted) in [
        (
            csv,
            "--time sold_at --key Shop --time-zone Europe/Berlin",
            &of_csv[..],
            "2026-01-13T09:00:00Z 1; 2026-01-13T09:00:00Z 1",
        ),
        (json, "", &of_json, "2026-01-01T00:00:00Z 2"),
    ] {
        let desk = Desk::with("in.txt", records);
        let advised = desk
            .run(&format!(
                "advise in.txt --project --window tumbling:1h {options}"
            ))
            .exits(0);
        desk.write(
            "p.toml",
            &types
                .iter()
                .fold(advised, |advised, wanted| advised.says(wanted))
                .out,
        );
        assert_eq!(desk.batch().exits(0).rows("window_start records"), wanted);
    }
}

#[test]
fn the_schema_in_the_manual_is_the_one_that_the_command_prints() {
    let stored = std::fs::read_to_string(format!("{CHECKOUT}/docs/project.schema.json")).unwrap();
    assert!(
        Desk::new().run("schema").exits(0).out == stored,
        "run `flowx schema > docs/project.schema.json`"
    );
}

#[test]
fn a_batch_that_would_wait_for_a_flow_with_no_window_is_refused() {
    let flows = "trigger.source = 'in'\nfields.at = 'time'\nemit.event = 'copies'
        [flows.g]
        trigger = { source = 'copies', window = 'tumbling:1h' }
        aggregates.n = 'count(*)'
        sinks.counts.print = 'stdout'
        side_output = 'table'";
    let ran = Desk::with_flow("at\n2026-01-01T00:00:00Z\n", flows).batch();
    ran.says("`copies` never ends");
}
