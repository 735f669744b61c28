//! `flowx drift`.

use crate::{Desk, Ran, pick};

const DRIFT: &str = "drift in.csv --observed seen --reference truth";

/// A clock that is 250 ms ahead, and gains 3 ms in 10 s.
fn anchors(count: i64) -> String {
    let row = |n| {
        format!(
            "{},{}\n",
            1_767_225_600_000 + n * 10_000,
            1_767_225_599_750 + n * 9_997
        )
    };
    format!("seen,truth\n{}", (0..count).map(row).collect::<String>())
}

#[test]
fn a_fit_is_reported_with_its_residuals_and_a_replay_takes_its_text() {
    let desk = Desk::with(
        "in.csv",
        anchors(9) + "1767225700000,1767225704720\n1767225710000,\n",
    );
    let lines = desk.json(DRIFT);
    assert_eq!(
        pick(
            &lines,
            "fit",
            "rate_ppm offset_ms epoch anchors pairs median_residual_ms max_residual_ms"
        ),
        "-300.0 -250.0 2026-01-01T00:00:00Z 10 45 0.0 5000.0"
    );
    assert!(pick(&lines, "anchor", "line residual_ms").ends_with("10 0.0; 11 5000.0"));
    assert_eq!(
        pick(&lines, "rejected", "line detail"),
        "12 `truth` is missing or empty"
    );
    desk.run(DRIFT)
        .exits(0)
        .says("line 11: 5s")
        .says("Left out: 1 unusable record")
        .says("clock_drift = \"-250ms");

    let mut replay =
        desk.command("replay in.csv --time seen --window tumbling:1ms --json --clock-drift");
    let replayed = Ran::of(replay.arg(lines[0]["correction"].as_str().unwrap()))
        .exits(0)
        .lines();
    assert_eq!(replayed[8]["start"], lines[9]["reference"]);
}

#[test]
fn a_constant_offset_needs_few_anchors_and_a_drift_says_so() {
    let desk = Desk::with("in.csv", anchors(3));
    desk.run(DRIFT).exits(2).says("needs 5").says("--constant");
    assert_eq!(
        pick(
            &desk.json(&format!("{DRIFT} --constant")),
            "fit",
            "option correction"
        ),
        "clock_offset -253ms"
    );
    desk.run("drift in.csv --observed seen --reference true")
        .exits(2)
        .says("--reference: there is no field");
    desk.write("in.csv", anchors(3_001));
    desk.run(DRIFT).exits(3).says("at most 3000 anchors");
}
