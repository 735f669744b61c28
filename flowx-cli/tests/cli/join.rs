//! `flowx join`.

use serde_json::json;

use crate::{Desk, pick};

const JOIN: &str = "join l.csv r.csv --time t --time-unit s --before 2s --after 5s";

fn desk() -> Desk {
    let desk = Desk::with("l.csv", "t,k\n18,a\n10,a\n10,\n10,c\nsoon,a\n");
    desk.write("r.csv", "t,k\n15,a\n16,a\n8,a\n7,a\n10,\n10,b\n21,a\n");
    desk
}

#[test]
fn both_bounds_are_included_and_a_null_key_matches_nothing() {
    let lines = desk().json(&format!("{JOIN} --key k"));
    assert_eq!(pick(&lines, "match", "left right"), "0 1; 0 6; 1 2; 1 0");
    assert_eq!(
        pick(&lines, "unmatched", "left null_key"),
        "2 true; 3 false"
    );
    assert_eq!(
        pick(&lines, "rejected", "input line reason"),
        "left 6 malformed"
    );
    let summary = lines.last().unwrap();
    assert_eq!(
        summary["left"],
        json!({ "records": 5, "matched": 2, "null_keys": 1, "rejected": 1 })
    );
    assert_eq!(
        summary["right"],
        json!({ "records": 7, "matched": 4, "null_keys": 1, "rejected": 0 })
    );
    assert_eq!(
        pick(&desk().json(JOIN), "summary", "pairs unmatched"),
        "14 0"
    );
    desk()
        .run(&format!("{JOIN} --key k"))
        .exits(0)
        .says("4 pairs.")
        .says("null key")
        .says("left, line 6");
}

#[test]
fn a_side_has_its_own_fields_and_clock() {
    let desk = desk();
    desk.write("r.csv", "at,who\n110,c\n");
    let own = "--set right.time=at --set right.key=who --set right.clock-offset=-100s";
    assert_eq!(
        pick(
            &desk.json(&format!("{JOIN} --key k {own}")),
            "match",
            "left right"
        ),
        "3 0"
    );
    desk.run(JOIN).exits(2).says("--set right.OPTION=VALUE");
}

#[test]
fn a_pair_names_the_windows_that_hold_both_records() {
    let starts = |window: &str| {
        let lines = desk().json(&format!("{JOIN} --key k --window {window}"));
        let pairs = lines.iter().filter_map(|line| line["windows"].as_array());
        let seconds = pairs.map(|windows| {
            windows
                .iter()
                .map(|window| &window["start"].as_str().unwrap()[17..19])
        });
        seconds
            .map(|starts| starts.collect::<Vec<_>>().join("+"))
            .collect::<Vec<_>>()
    };
    assert_eq!(starts("tumbling:10s"), ["10", "", "", "10"]);
    assert_eq!(starts("hopping:10s/5s"), ["10+15", "15", "05", "10"]);
    desk()
        .run(&format!("{JOIN} --window session:1s"))
        .exits(2)
        .says("sessions cannot");
}

#[test]
fn a_join_beyond_its_budget_prints_nothing() {
    desk().run(&format!("{JOIN} --max-comparisons 14")).exits(0);
    for flags in [
        "--max-comparisons 13",
        "--max-comparisons 27 --window hopping:10s/5s",
    ] {
        let ran = desk()
            .run(&format!("{JOIN} {flags} --json"))
            .exits(3)
            .says("raise --max-comparisons");
        assert_eq!(ran.out, "");
    }
}
