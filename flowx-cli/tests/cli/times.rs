//! Times that need the rest of their file: those in several columns, in a repeated hour, or far from the others.

use crate::{Desk, pick};

/// Each window's start and count, for rows that are parted by `|`.
#[track_caller]
fn windows(rows: &str, flags: &str) -> String {
    let lines =
        Desk::with("in.csv", rows.replace('|', "\n")).json(&format!("replay in.csv {flags}"));
    pick(&lines, "window", "start count")
}

#[test]
fn a_time_may_be_joined_from_any_number_of_columns() {
    for (rows, flags) in [
        ("d,t|2026-05-20,5|2026-05-20,930", "--time d+t"),
        ("d,t|20260520,500|20260520,93000", "--time d+t"),
        ("y,m,d,h,n|2026,5,20,0,5|2026,5,20,9,30", "--time y+m+d+h+n"),
        (
            "d,m,y,t|20,May,2026,0:05|20,May,2026,9:30",
            "--time d+m+y+t",
        ),
        ("d,t|46162,0:05|46162,9:30", "--time d+t --time-unit excel"),
        (
            "on,clock|5/20/2026 12:00:00 AM,12:05 AM|5/20/2026 12:00:00 AM,9:30 AM",
            "",
        ),
        ("on,clock|20.5.2026,0.05.00|20.5.2026,9.30.00", ""),
        ("time|05.20.2026 0:05|05.20.2026 9:30", ""),
        ("time|202605200005|202605200930", ""),
    ] {
        let found = windows(rows, &format!("--window tumbling:1m {flags}"));
        assert_eq!(
            found, "2026-05-20T00:05:00Z 1; 2026-05-20T09:30:00Z 1",
            "{rows}"
        );
    }
}

#[test]
fn the_order_of_a_file_tells_the_passes_of_a_repeated_hour_apart() {
    let file = |clocks: &str| format!("t|2026-11-01 {}", clocks.replace(' ', "|2026-11-01 "));
    let flags = "--window tumbling:1h --lateness 1m --zone America/Chicago";
    for (clocks, first, second) in [
        ("0:50 1:10 1:50 1:20 2:00", 2, 1),
        ("0:59 1:00 1:59:59 1:00:01 1:59:58 1:30 1:29:58 2:00", 3, 3),
        ("0:00 1:00 1:00 2:00", 1, 1),
        ("0:00 0:00 1:00 1:00 1:00 1:00 2:00 2:00", 2, 2),
    ] {
        let wanted = format!("2026-11-01T06:00:00Z {first}; 2026-11-01T07:00:00Z {second};");
        let found = windows(&file(clocks), flags);
        assert!(found.contains(&wanted), "{clocks}: {found}");
    }
    for clocks in ["3:00 1:30 0:30", "0:00 1:00 1:00 1:00 2:00"] {
        let desk = Desk::with("in.csv", file(clocks).replace('|', "\n"));
        desk.run(&format!("replay in.csv {flags}"))
            .exits(2)
            .says("--repeated-hour earlier");
    }
    let merged = windows(
        &file("1:50 1:20"),
        &format!("{flags} --repeated-hour earlier"),
    );
    assert_eq!(merged, "2026-11-01T06:00:00Z 2");
}

#[test]
fn windows_of_hours_follow_the_zone_or_are_refused() {
    let rows = "t|2026-05-20T12:00:00Z";
    assert_eq!(
        windows(rows, "--window tumbling:1h --zone Asia/Kathmandu"),
        "2026-05-20T11:15:00Z 1"
    );
    assert_eq!(
        windows(rows, "--window tumbling:8h --zone -03:00"),
        "2026-05-20T11:00:00Z 1"
    );
    assert_eq!(
        windows(rows, "--window tumbling:1d --zone -03:00"),
        "2026-05-20T03:00:00Z 1"
    );
    Desk::with("in.csv", "t\n2026-05-20\n")
        .run("replay in.csv --window tumbling:8h --zone Europe/London")
        .exits(2)
        .says("--time-zone");
}

/// A record every ten seconds for 1,000 seconds, in which some have another time.
fn with_strays(strays: &[(usize, i64)]) -> Desk {
    let mut times: Vec<i64> = (0..100).map(|n| 1_767_225_600 + 10 * n).collect();
    strays
        .iter()
        .for_each(|(index, shift)| times[*index] += shift);
    Desk::with(
        "in.csv",
        times
            .iter()
            .fold("t\n".to_owned(), |file, time| format!("{file}{time}\n")),
    )
}

const YEAR: i64 = 365 * 86_400;

#[test]
fn a_time_far_ahead_of_its_neighbours_is_diverted_and_makes_no_other_late() {
    let desk = with_strays(&[(0, YEAR), (40, 86_400), (60, 9 * YEAR), (61, 9 * YEAR)]);
    let lines = desk.json("replay in.csv --window tumbling:1m");
    assert_eq!(
        pick(&lines, "rejected", "index reason"),
        "0 future; 40 future; 60 future; 61 future"
    );
    assert_eq!(
        pick(&desk.json("advise in.csv"), "lateness", "lateness"),
        "0s; 0s; 0s"
    );
    desk.run("validate in.csv").exits(1).says("line 42: future");
    let kept = desk.json("replay in.csv --window tumbling:1m --max-ahead off");
    assert_eq!(pick(&kept, "summary", "placed"), "3");
    assert_eq!(
        pick(
            &desk.json("align in.csv --window tumbling:1m"),
            "summary",
            "placed"
        ),
        "100"
    );
}

#[test]
fn a_pause_in_a_file_is_no_leap() {
    let pause: Vec<_> = (50..100).map(|index| (index, YEAR)).collect();
    assert_eq!(
        pick(
            &with_strays(&pause).json("replay in.csv --window tumbling:1m"),
            "summary",
            "placed"
        ),
        "100"
    );
}

#[test]
fn advice_does_not_wait_for_a_stale_time() {
    let advice = with_strays(&[(0, -YEAR), (30, -20 * YEAR), (70, -25)]).json("advise in.csv");
    assert_eq!(pick(&advice, "lateness", "lateness"), "15s; 15s; 15s");
    assert!(
        pick(&advice, "summary", "stale trigger")
            .starts_with(r"1 #[stream_trigger(\in\, window = \tumbling:5m\")
    );
}

#[test]
fn a_file_that_is_newest_first_points_to_align() {
    let reversed: Vec<_> = (0..100).map(|index| (index, -20 * index as i64)).collect();
    for line in ["replay in.csv --window tumbling:1m", "advise in.csv"] {
        with_strays(&reversed)
            .run(line)
            .exits(0)
            .says("`flowx align`");
        assert!(!with_strays(&[(70, -500)]).run(line).err.contains("align"));
    }
}
