//! `replay` and `align` on several inputs.

use serde_json::{Value, json};

use crate::{Desk, pick};

const REPLAY: &str = "--time t --time-unit s --window tumbling:10s";

/// A file for each name, with a record at each second.
fn files(inputs: &[(&str, &[i64])]) -> Desk {
    let desk = Desk::new();
    for (name, seconds) in inputs {
        let rows: String = seconds
            .iter()
            .map(|second| format!("{second},1\n"))
            .collect();
        desk.write(&format!("{name}.csv"), format!("t,v\n{rows}"));
    }
    desk
}

/// Each window as the second at which it starts, and some of its fields.
fn windows(lines: &[Value], fields: &str) -> String {
    pick(lines, "window", &format!("start {fields}"))
        .replace("1970-01-01T00:00:", "")
        .replace("1970-01-01T00:", "")
}

#[test]
fn each_input_is_late_by_its_own_watermark_and_the_order_of_files_changes_nothing() {
    let desk = files(&[("cam", &[1, 12, 3, 35]), ("mic", &[2, 4, 13, 5, 25])]);
    let flags = format!("{REPLAY} --value v --set mic.lateness=5s --records --output out");
    let lines = desk.json(&format!("replay cam.csv mic.csv {flags}"));
    assert_eq!(
        windows(&lines, "count sum complete missing"),
        "00Z 4 4.0 true []; 10Z 2 2.0 true []; 20Z 1 1.0 false [cam]; 30Z 1 1.0 false [mic]"
    );
    assert_eq!(pick(&lines, "rejected", "input index reason"), "cam 2 late");
    let first = lines.iter().find(|line| line["type"] == "window").unwrap();
    assert_eq!(
        [
            &first["inputs"]["cam"]["count"],
            &first["inputs"]["mic"]["records"][2]["index"]
        ],
        [1, 3]
    );
    let summary = lines.last().unwrap();
    let cam = json!({ "optional": false, "records": 4, "placed": 3, "diverted": 1, "missing": 1 });
    assert_eq!(
        (&summary["incomplete"], &summary["inputs"]["cam"]),
        (&json!(2), &cam)
    );
    let page = desk.read("out/report.html");
    assert_eq!(desk.json(&format!("replay mic.csv cam.csv {flags}")), lines);
    assert!(desk.read("out/report.html") == page);
    desk.run(&format!("replay cam.csv mic.csv {REPLAY}"))
        .says("cam, line 4: ")
        .says("2 of them incomplete");
}

#[test]
fn a_field_that_names_the_input_gives_what_separate_files_give() {
    let desk = files(&[("cam", &[1, 12, 3, 35]), ("mic", &[2, 4, 13, 5, 25])]);
    desk.write(
        "all.csv",
        "t,who\n1,cam\n12,cam\n3,cam\n35,cam\n2,mic\n4,mic\n13,mic\n5,mic\n25,mic\n7,\nx,typo\n",
    );
    for command in ["replay", "align"] {
        let together = desk.json(&format!("{command} all.csv --input-field who {REPLAY}"));
        let apart = desk.json(&format!("{command} mic.csv cam.csv {REPLAY}"));
        assert_eq!(
            windows(&together, "inputs missing"),
            windows(&apart, "inputs missing")
        );
        assert_eq!(together.last().unwrap()["rejected"]["malformed"], 2);
        assert!(windows(&apart, "count").starts_with(if command == "align" {
            "00Z 5;"
        } else {
            "00Z 3;"
        }));
    }
    let listed = desk.run(&format!(
        "replay all.csv --input-field who --inputs cam,radar {REPLAY} --json"
    ));
    assert!(windows(&listed.lines(), "missing").starts_with("00Z [radar]"));
    listed.says(r#"\"mic\" is not one of the inputs"#);
}

#[test]
fn a_file_without_records_is_an_input_that_is_always_missing() {
    let desk = files(&[("a", &[1]), ("b", &[])]);
    desk.write("c.jsonl", "");
    assert_eq!(
        windows(
            &desk.json(&format!("replay a.csv b.csv c.jsonl {REPLAY}")),
            "missing"
        ),
        "00Z [b,c]"
    );
    let lines = desk.json("join a.csv b.csv --time t --time-unit s");
    assert_eq!(pick(&lines, "unmatched", "left"), "0");
}

#[test]
fn a_dense_file_is_not_read_ahead_of_a_sparse_one() {
    let (dense, sparse): (Vec<_>, Vec<_>) =
        ((0..20_000).collect(), (0..20_000).step_by(10).collect());
    let lines =
        files(&[("a", &dense), ("b", &sparse)]).json(&format!("replay a.csv b.csv {REPLAY}"));
    assert_eq!(pick(&lines, "summary", "windows incomplete"), "2000 0");
    assert!(lines.last().unwrap()["peak_records"].as_u64().unwrap() < 25);
}

#[test]
fn an_optional_input_gives_what_it_had_when_the_required_ones_passed() {
    let desk = Desk::with(
        "all.csv",
        "t,who\n1,cam\n2,gps\n11,cam\n3,gps\n21,cam\n22,gps\n",
    );
    desk.write("cam.csv", "t,got\n1,1\n11,11\n21,21\n");
    desk.write("gps.csv", "t,got\n2,2\n3,12\n22,22\n");
    for inputs in ["all.csv --input-field who", "cam.csv gps.csv --arrival got"] {
        let lines = desk.json(&format!("replay {inputs} {REPLAY} --optional gps"));
        assert_eq!(
            windows(&lines, "count complete missing"),
            "00Z 2 true []; 10Z 1 true [gps]; 20Z 2 true []"
        );
        assert_eq!(pick(&lines, "rejected", "input reason"), "gps late");
    }
    // Without times of arrival, a file has had everything from the start.
    let lines = desk.json(&format!("replay cam.csv gps.csv {REPLAY} --optional gps"));
    assert_eq!(
        windows(&lines, "count complete"),
        "00Z 3 true; 10Z 1 true; 20Z 2 true"
    );
}

#[test]
fn an_idle_input_moves_at_clock_pace_and_at_least_as_far_as_the_newest() {
    for (rows, flags, late) in [
        ("1,1,a\n2,2,b\n3,30,b\n", "", ""),
        ("1,1,a\n2,2,b\n3,30,b\n", "--set b.idle=5s", "2"),
        ("1,1,a\n2,2,b\n3,30,b\n", "--set b.idle=40s", ""),
        // Clock pace alone would leave b at 8.
        ("2,102,b\n45,107,a\n31,108,b\n", "--set b.idle=5s", "2"),
        (
            "2,102,b\n45,107,a\n31,108,b\n",
            "--set b.idle=5s --set b.lateness=6s",
            "",
        ),
        ("1,101,a\n45,107,a\n31,108,b\n", "--set b.idle=5s", "2"),
    ] {
        let desk = Desk::with("all.csv", format!("t,got,who\n{rows}"));
        let lines = desk.json(&format!(
            "replay all.csv --input-field who --arrival got {REPLAY} {flags}"
        ));
        assert_eq!(pick(&lines, "rejected", "index"), late, "{rows} {flags}");
    }
}

#[test]
fn empty_windows_run_up_to_their_limit_and_not_past_the_end() {
    let desk = files(&[("a", &[1, 55]), ("b", &[2])]);
    for command in ["replay", "align"] {
        let lines = desk.json(&format!("{command} a.csv {REPLAY} --empty 2"));
        assert_eq!(windows(&lines, "count"), "00Z 1; 10Z 0; 20Z 0; 50Z 1");
        let lines = desk.json(&format!("{command} a.csv b.csv {REPLAY} --empty 1"));
        assert_eq!(
            windows(&lines, "complete missing"),
            "00Z true []; 10Z false [a,b]; 50Z false [b]"
        );
    }
    desk.run(&format!("replay a.csv {REPLAY} --empty 9 --max-windows 4"))
        .exits(3)
        .says("--max-windows");
}

#[test]
fn a_correction_shifts_times_and_scales_no_duration() {
    let desk = files(&[("a", &[1])]);
    desk.write("b.jsonl", r#"{"shot": 1000000, "length": "9999ms"}"#);
    let own = "--set b.time=shot --set b.time-unit=ms --set b.duration=length";
    let mut command = desk.command(&format!("replay a.csv b.jsonl {REPLAY} {own} --json"));
    command.args([
        "--set",
        "b.clock-drift=-1000s 10000ppm from 1970-01-01T00:00:00Z",
    ]);
    // Scaled by 1%, it would reach into a third window.
    assert_eq!(
        windows(&crate::Ran::of(&mut command).exits(0).lines(), "missing"),
        "00Z [b]; 10Z [a]"
    );
    assert_eq!(
        windows(
            &desk.json(&format!("replay a.csv {REPLAY} --clock-offset 20s")),
            "count"
        ),
        "20Z 1"
    );
}

#[test]
fn gaps_are_per_input_and_a_late_record_fills_one() {
    let steady: Vec<_> = (0..100).collect();
    let backlog: Vec<_> = (0..20).chain(50..100).chain(20..40).collect();
    let desk = files(&[("a", &steady), ("b", &backlog), ("c", &[60, 99])]);
    let lines = desk.json(&format!(
        "replay a.csv b.csv c.csv {REPLAY} --set c.cadence=50s"
    ));
    assert_eq!(
        pick(&lines, "gap", "input from to").replace("1970-01-01T00:", ""),
        "c 00:00Z 01:00Z; b 00:39Z 00:50Z"
    );
    desk.run(&format!("replay a.csv b.csv {REPLAY}"))
        .says("b: silent for 11s");
}

#[test]
fn options_that_cannot_be_met_are_refused_with_the_way_on() {
    let desk = files(&[("a", &[1]), ("b", &[2])]);
    desk.write(
        "many.csv",
        format!(
            "t,who\n{}",
            (0..40).map(|n| format!("1,d{n}\n")).collect::<String>()
        ),
    );
    for (flags, said) in [
        ("a.csv a.csv", "two inputs are called `a`"),
        ("a.csv --input b.csv", "write NAME=FILE"),
        ("--input a=- --input b=-", "only one of the inputs"),
        ("a.csv b.csv --set c.lateness=1s", "the inputs are a, b"),
        ("a.csv b.csv --set a.window=1s", "it may have clock-offset"),
        (
            "a.csv b.csv --set a.decimal=dot",
            "[possible values: point, comma]",
        ),
        ("a.csv b.csv --set a.delimiter=;", "input a: --"),
        ("a.csv b.csv --set a=1s", "NAME.OPTION=VALUE"),
        ("a.csv b.csv --set a.idle=1s --set a.idle=2s", "set twice"),
        (
            "a.csv b.csv --set a.clock-offset=1s --set a.clock-drift=1s",
            "not both",
        ),
        ("a.csv b.csv --set a.key=v", "number of fields"),
        (
            "a.csv b.csv --set b.value=w",
            "input b: --value: there is no field `w`",
        ),
        ("a.csv b.csv --set a.idle=1s", "--arrival"),
        (
            "a.csv b.csv --optional a --optional b",
            "every input is optional",
        ),
        ("a.csv --optional a", "for named inputs"),
        ("a.csv --empty 1 --key v", "no key"),
        ("a.csv --empty 10001", "10000"),
        ("- --input-field who", "--inputs"),
        ("many.csv --input-field who", "at most 32 inputs"),
    ] {
        desk.run(&format!("replay {flags} {REPLAY}"))
            .exits(2)
            .says(said);
    }
    desk.run("replay a.csv b.csv --window session:1s")
        .exits(2)
        .says("sessions cannot have several inputs");
    desk.run("replay a.csv --empty 1 --window session:1s")
        .exits(2)
        .says("so none is empty");
    desk.run(&format!("align a.csv b.csv {REPLAY} --set a.lateness=1s"))
        .exits(2)
        .says("no `lateness`");
}
