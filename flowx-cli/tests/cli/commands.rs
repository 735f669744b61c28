//! `validate`, `advise`, `demo`, `explain`, completions, and options from a file.

use crate::{Desk, pick};

#[test]
fn validate_lists_faults_of_records_and_only_counts_lateness() {
    let desk = Desk::with("in.csv", "t,v\n2026-01-02,1\n2026-01-01,x\n2026-01-01,2\n");
    desk.run("validate in.csv")
        .exits(0)
        .says("3 records, 0 problems.");
    desk.run("validate in.csv --window tumbling:1h")
        .exits(0)
        .says("late or between windows: 2");
    desk.run("validate in.csv --value v")
        .exits(1)
        .says("line 3: malformed: `v` is \"x\"");
    desk.run("validate in.csv --window tumbling:0s")
        .exits(2)
        .says("has no length");
}

#[test]
fn the_advised_lateness_keeps_what_it_promises() {
    let behind = |n| {
        if n == 1_500 {
            500
        } else if n % 200 == 7 {
            31
        } else {
            0
        }
    };
    let rows: String = (0..2_000)
        .map(|n| format!("{},a\n", 1_767_225_600 + n - behind(n)))
        .collect();
    let desk = Desk::new();
    desk.write("doors.csv", format!("time,Door ID\n{rows}"));
    let advice = desk.json("advise doors.csv --window tumbling:1s --key door_id");
    assert_eq!(
        pick(&advice, "lateness", "keeps lateness late"),
        "99% 0s 11; 99.9% 30s 1; all 8m19s 0"
    );
    assert!(pick(&advice, "disorder", "up_to records").ends_with("1m 10; 10m 1"));
    let trigger =
        r#"#[stream_trigger("doors", window = "tumbling:1s", lateness = "30s", key = door_id)]"#;
    assert_eq!(advice.last().unwrap()["trigger"], trigger);

    let replayed = desk.json("replay doors.csv --window tumbling:1s --lateness 30s --key door_id");
    assert_eq!(pick(&replayed, "rejected", "index"), "1500");
    assert_eq!(
        pick(&advice, "lateness", "peak_records")
            .split("; ")
            .nth(1)
            .unwrap(),
        pick(&replayed, "summary", "peak_records")
    );
    desk.run("advise doors.csv")
        .exits(0)
        .says("window = \"tumbling:10s\"")
        .says("The worst is line 1502");
}

#[test]
fn options_come_from_toml_or_json_and_a_flag_wins() {
    let desk = Desk::with(
        "in.csv",
        "t,k\n2026-01-01T00:00:00Z,a\n2026-01-01T00:01:00Z,a\n",
    );
    desk.write(
        "a.toml",
        "window = \"tumbling:1m\"\nkey = [\"k\"]\nmax_windows = 9\nlateness = \"1s\"\njson = true\n",
    );
    desk.write(
        "a.json",
        "\u{feff}{\"window\": \"tumbling:1m\", \"key\": \"k\", \"json\": true}",
    );
    for (line, windows) in [
        ("replay in.csv --config a.toml", "a 1; a 1"),
        ("replay --config a.json -- in.csv", "a 1; a 1"),
        ("align in.csv --config a.toml --window tumbling:1h", "a 2"),
    ] {
        assert_eq!(
            pick(&desk.run(line).exits(0).lines(), "window", "key count"),
            windows
        );
    }
    for (content, said) in [
        (
            "latenes = \"1s\"",
            "`latenes` is not an option; did you mean `lateness`?",
        ),
        (
            "[replay]\nwindow = \"tumbling:1m\"",
            "`replay` is not an option",
        ),
        (
            "lateness = 10",
            "bad.toml: invalid value '10' for '--lateness",
        ),
        ("records = \"yes\"", "`records` is true or false"),
        ("\nwindow = tumbling", "line 2"),
    ] {
        desk.write("bad.toml", content);
        desk.run("replay in.csv --config bad.toml")
            .exits(2)
            .says(said);
    }
}

#[test]
fn the_demo_can_be_replayed_as_it_says_and_overwrites_no_edit() {
    let desk = Desk::new();
    let demo = desk
        .run("demo")
        .exits(0)
        .says("late")
        .says("malformed")
        .says("greenhouse: silent for");
    assert_eq!(
        desk.run("replay flowx-demo/readings.csv --config flowx-demo/flowx.toml")
            .out,
        demo.out
    );
    let report = desk.read("flowx-demo/report/report.json");
    desk.run("demo").exits(0);
    assert_eq!(desk.read("flowx-demo/report/report.json"), report);
    desk.write("flowx-demo/flowx.toml", "# mine");
    desk.run("demo").exits(2).says("would be overwritten");
    assert_eq!(desk.read("flowx-demo/flowx.toml"), "# mine");
}

#[test]
fn explain_serves_one_section_for_either_kind_of_code() {
    let desk = Desk::new();
    assert!(
        desk.run("explain flowx1042")
            .exits(0)
            .out
            .starts_with("FLOWX1042")
    );
    assert!(
        !desk
            .run("explain stream.trimmed:")
            .exits(0)
            .says("flowx accept-loss")
            .out
            .contains("## ")
    );
    desk.run("explain trimmed")
        .exits(2)
        .says("did you mean stream.trimmed?");
    desk.run("explain")
        .exits(0)
        .says("FLOWX1042\n")
        .says("admin.refused\n");
}

#[test]
fn completions_know_the_commands_and_their_flags() {
    for shell in ["bash", "zsh", "fish", "powershell"] {
        Desk::new()
            .run(&format!("completions {shell}"))
            .exits(0)
            .says("accept-loss")
            .says("lateness");
    }
}
