//! Windows, each option of a trigger, and the limits.

use std::io::Read;
use std::process::Stdio;

use crate::{Desk, Ran, pick};

/// Replays rows whose times are seconds, and gives each window's count and sum, and what was diverted.
#[track_caller]
fn replayed(rows: &str, flags: &str) -> (String, String) {
    let desk = Desk::with("in.csv", rows.replace(' ', "\n"));
    let lines = desk.json(&format!(
        "replay in.csv --time t --time-unit s --value v {flags}"
    ));
    (
        pick(&lines, "window", "sum"),
        pick(&lines, "rejected", "index reason"),
    )
}

#[test]
fn each_option_of_a_trigger_changes_the_result_as_it_would_in_a_host() {
    let cases = [
        (
            "t,v 1,1 12,2 9,4",
            "--window tumbling:10s",
            "1.0; 2.0",
            "2 late",
        ),
        (
            "t,v 1,1 12,2 9,4",
            "--window tumbling:10s --lateness 3s",
            "5.0; 2.0",
            "",
        ),
        (
            "t,v 1,1 92,2 9,4",
            "--window tumbling:10s --watermark off",
            "5.0; 2.0",
            "",
        ),
        (
            "t,v 1,1 9,2 12,4",
            "--window tumbling:10s --offset -5s",
            "1.0; 6.0",
            "",
        ),
        (
            "t,v 11,1 9,2",
            "--window hopping:10s/5s",
            "3.0; 1.0",
            "1 partly_late",
        ),
        (
            "t,v 11,1 9,2",
            "--window hopping:10s/5s --on-late Divert",
            "1.0; 1.0",
            "1 late",
        ),
        (
            "t,v 1,1 7,2",
            "--window hopping:5s/10s",
            "1.0",
            "1 unassigned",
        ),
        (
            "t,v 0,1 10,2 5,4 30,8",
            "--window session:5s --lateness 9s",
            "7.0; 8.0",
            "",
        ),
        (
            "t,v 9,1 11,2",
            "--window session:5s --cut 10s",
            "1.0; 2.0",
            "",
        ),
        (
            "t,v,e 1,1,25 21,2,",
            "--window tumbling:10s --end e",
            "1.0; 1.0; 3.0",
            "",
        ),
        (
            "t,v,d 1,1,19s 21,2,0:00:01 22,4,-1s",
            "--window tumbling:10s --duration d",
            "1.0; 1.0; 2.0",
            "2 malformed",
        ),
        (
            "t,v,d 1,1,9500",
            "--window tumbling:10s --duration d --duration-unit ms",
            "1.0; 1.0",
            "",
        ),
        (
            "t,v,id 1,1,a 1,2,a 2,4,a",
            "--window tumbling:10s --id id",
            "5.0",
            "1 duplicate",
        ),
        (
            "t,v,a 1,1,1 900,2,2 3,4,3",
            "--window tumbling:10s --arrival a",
            "5.0",
            "1 future",
        ),
        (
            "t,v,a 1,1,1 99,2,2 3,4,3",
            "--window tumbling:10s --arrival a",
            "5.0; 2.0",
            "",
        ),
        (
            "t,v,a 1,1,1 99,2,2 3,4,3",
            "--window tumbling:10s --arrival a --max-ahead off",
            "1.0; 2.0",
            "2 late",
        ),
        (
            "t,v,a 1,1,1 2,2,5 3,4,50",
            "--window tumbling:10s --arrival a --idle 30s",
            "3.0",
            "2 late",
        ),
        (
            "t,v,a 1,1,1 2,2,60 3,4,120",
            "--window tumbling:10s --arrival a --start 1970-01-01T00:01 --until 1970-01-01T00:02",
            "2.0",
            "",
        ),
        (
            "t,v,x 1,1,a 2,2,aaaaaaaaaaaaaaaaaaaa",
            "--window tumbling:10s --max-record 20B",
            "1.0",
            "1 oversized",
        ),
    ];
    for (rows, flags, windows, diverted) in cases {
        assert_eq!(
            replayed(rows, flags),
            (windows.into(), diverted.into()),
            "{flags}"
        );
    }
}

#[test]
fn a_zone_places_both_local_times_and_calendar_days() {
    let desk = Desk::with("in.csv", "time\n2026-03-29 00:30\n");
    let bounds = |flags| {
        pick(
            &desk.json(&format!("replay in.csv --zone Europe/Berlin {flags}")),
            "window",
            "start end",
        )
    };
    assert_eq!(
        bounds("--window tumbling:1d"),
        "2026-03-28T23:00:00Z 2026-03-29T22:00:00Z"
    );
    assert_eq!(
        bounds("--window tumbling:1h"),
        "2026-03-28T23:00:00Z 2026-03-29T00:00:00Z"
    );
    assert_eq!(
        bounds("--window tumbling:1h --time-zone UTC"),
        "2026-03-29T00:00:00Z 2026-03-29T01:00:00Z"
    );
}

const DISORDERED: &str = "time,who,v
2026-01-01T00:00:01Z,a,1.5
2026-01-01T00:00:02Z,a,2.5
2026-01-01T00:01:10Z,\x1b[31m,
2026-01-01T00:00:30Z,a,9
soon,a,1
";

#[test]
fn a_person_gets_a_table_then_every_record_not_placed_then_a_summary() {
    let ran = Desk::with("in.csv", DISORDERED)
        .run("replay in.csv --window tumbling:1m --key who --value v --records");
    let expected = r#"start                 end                   key         count  sum  min  max  mean
2026-01-01T00:00:00Z  2026-01-01T00:01:00Z  a               2    4  1.5  2.5     2
    line 2: 2026-01-01T00:00:01Z  1.5
    line 3: 2026-01-01T00:00:02Z  2.5
2026-01-01T00:01:00Z  2026-01-01T00:02:00Z  \u{1b}[31m      1    0    -    -     -
    line 4: 2026-01-01T00:01:10Z

1 late (came after the window closed):
  line 5: 2026-01-01T00:00:30Z, key a, the watermark was 2026-01-01T00:01:10Z

1 malformed (cannot be read):
  line 6: `time` is "soon": it is not a time in a known spelling, such as 2026-01-31T12:00:00Z; --time-format takes a pattern

5 records: 3 placed in 2 windows, 1 late, 1 malformed.
"#;
    assert_eq!(ran.out, expected);
    assert_eq!(
        ran.err,
        "Event time is `time`; --time names another field.\n"
    );
}

#[test]
fn on_late_stop_ends_at_the_late_record() {
    let ran = Desk::with("in.csv", DISORDERED)
        .run("replay in.csv --window tumbling:1m --on-late stop --json")
        .exits(1);
    assert_eq!(
        pick(&ran.lines(), "summary", "records windows stopped"),
        "4 1 true"
    );
}

#[test]
fn several_keys_are_an_array_and_an_absent_one_is_null() {
    let desk = Desk::with(
        "in.jsonl",
        "{\"t\":1767225600,\"a\":7,\"b\":\"x\"}\n{\"t\":1767225601,\"b\":\"x\"}\n",
    );
    assert_eq!(
        pick(
            &desk.json("replay in.jsonl --window tumbling:1m --key a --key b"),
            "window",
            "key"
        ),
        "[null,x]; [7,x]"
    );
}

#[test]
fn standard_input_gives_what_the_file_gives() {
    let desk = Desk::with("in.csv", DISORDERED);
    for line in ["replay - --window tumbling:1m", "advise --json"] {
        let piped = Ran::of(
            desk.command(line)
                .stdin(std::fs::File::open(desk.path("in.csv")).unwrap()),
        )
        .exits(0);
        let named = desk.run(&format!("{} in.csv", line.replace(" - ", " ")));
        assert_eq!(piped.out, named.out.replace("\\\"in\\\"", "\\\"events\\\""));
    }
}

#[test]
fn align_gives_the_same_bytes_for_any_order() {
    let mut random = fastrand::Rng::with_seed(1);
    let row = |n| {
        format!(
            "{},{},{:e},{}\n",
            1_767_225_600 + random.u32(0..300),
            n % 3,
            random.f64() * 10_f64.powi(n % 20),
            n % 7
        )
    };
    let mut rows: Vec<_> = (0..400)
        .map(row)
        .chain(["never,1,1,1\n".into(), "1767225600,1,much,1\n".into()])
        .collect();
    let desk = Desk::new();
    let mut outputs = Vec::new();
    for round in 0..3 {
        fastrand::Rng::with_seed(round).shuffle(&mut rows);
        desk.write(
            &format!("{round}.csv"),
            format!("time,k,v,id\n{}", rows.concat()),
        );
        let line = format!(
            "align {round}.csv --window hopping:20s/30s --key k --value v --id id --records --output out"
        );
        let printed = ["", " --json"].map(|json| {
            desk.run(&format!("{line}{json}"))
                .exits(0)
                .says("unassigned")
                .out
        });
        outputs.push((
            printed,
            ["report.html", "report.json", "results.jsonl"]
                .map(|name| desk.read(&format!("out/{name}"))),
        ));
    }
    assert!(outputs[0] == outputs[1] && outputs[1] == outputs[2]);
    assert!(!outputs[0].0[1].contains("late"));
}

#[test]
fn a_closed_pipe_ends_the_command_quietly_but_does_not_cost_the_report() {
    let rows: String = (0..20_000)
        .map(|second| format!("{}\n", 1_767_225_600 + second))
        .collect();
    let desk = Desk::with("in.csv", format!("t\n{rows}"));
    for (flags, said) in [("", ""), ("--output .", "The report is ./report.html\n")] {
        let mut command = desk.command(&format!(
            "replay in.csv --time t --window tumbling:1s {flags}"
        ));
        let mut child = command
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        child
            .stdout
            .take()
            .unwrap()
            .read_exact(&mut [0; 10])
            .unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!(
            (
                output.status.code(),
                String::from_utf8(output.stderr).unwrap()
            ),
            (Some(0), said.into())
        );
    }
    assert_eq!(desk.read("results.jsonl").lines().count(), 20_001);
}

#[test]
fn input_beyond_a_limit_is_refused_by_name_and_leaves_no_report() {
    let desk = Desk::with("in.csv", DISORDERED);
    desk.run("replay in.csv --window hopping:1h/1s --max-windows 1000 --output out")
        .exits(3)
        .says("raise --max-windows");
    assert_eq!(std::fs::read_dir(desk.path("out")).unwrap().count(), 0);
    desk.write(
        "long.csv",
        format!("time\n2026-01-01\n{}", "x".repeat(65 << 20)),
    );
    desk.run("replay long.csv --window tumbling:1m")
        .exits(3)
        .says("line 3: a line or JSON value is over 64 MiB");
    desk.write("deep.json", "[".repeat(100_000));
    desk.run("replay deep.json --window tumbling:1m")
        .exits(3)
        .says("nests deeper than 128");
    desk.write(
        "deep.jsonl",
        format!(
            "{{\"t\":1767225600}}\n{{\"t\":1767225600,\"x\":{}{}}}",
            "[".repeat(200),
            "]".repeat(200)
        ),
    );
    desk.run("replay deep.jsonl --window tumbling:1m")
        .exits(0)
        .says("line 2: it nests deeper than 128");
    desk.write(
        "full.csv",
        format!("t\n{}", "1767225600\n".repeat(1_000_001)),
    );
    desk.run("replay full.csv --window tumbling:1m --records")
        .exits(3)
        .says("1,000,000 records to list in one window");
}

#[test]
fn unusable_options_are_refused_with_the_way_on() {
    let desk = Desk::with("in.csv", DISORDERED);
    for (flags, said) in [
        ("", "give a window"),
        (
            "--window sliding:1m",
            "--window: \"sliding:1m\" is not a window",
        ),
        ("--window tumbling:1m --lateness 10", "not a duration"),
        ("--window tumbling:1m --cut 1h", "--cut: only a session"),
        ("--window tumbling:1m --idle 1m", "--arrival"),
        (
            "--window tumbling:1m --watermark off --lateness 1s",
            "remove --lateness",
        ),
        (
            "--window tumbling:1m --key whom",
            "the fields are `time`, `who`, `v`",
        ),
        (
            "--window tumbling:1m --time who",
            "no record of in.csv is usable; line 2",
        ),
    ] {
        desk.run(&format!("replay in.csv {flags}"))
            .exits(2)
            .says(said);
    }
}

#[test]
fn early_runs_and_corrections_are_shown_as_revisions() {
    let runs = |rows: &str, flags: &str| {
        let desk = Desk::with("in.csv", rows.replace(' ', "\n"));
        let lines = desk.json(&format!(
            "replay in.csv --time t --time-unit s --value v --window tumbling:10s {flags}"
        ));
        (
            pick(&lines, "window", "run revision sum"),
            pick(&lines, "rejected", "index reason"),
        )
    };
    let (corrected, diverted) = runs("t,v 1,1 12,2 8,4 9,8 30,16 7,32", "--corrections 20s");
    let wanted = "on_time 0 1.0; correction 1 13.0; on_time 0 2.0; on_time 0 16.0";
    assert_eq!((&*corrected, &*diverted), (wanted, "5 late"));
    let (early, _) = runs("t,v 0,1 3,2 4,4 6,8", "--early 3s");
    assert_eq!(early, "early 0 1.0; early 1 7.0; on_time 2 15.0");

    let desk = Desk::with("in.csv", "t\n1\n");
    desk.run("replay in.csv --time t --time-unit s --window session:5s --corrections 1m")
        .exits(2)
        .says("session");
}
