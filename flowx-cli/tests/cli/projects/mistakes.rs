//! What `flowx check` says.

use crate::{Desk, pick};

fn places(desk: &Desk, file: &str) -> String {
    pick(
        &desk.run(&format!("check {file} --json")).exits(1).lines(),
        "mistake",
        "line column code",
    )
}

#[test]
fn every_mistake_is_reported_at_once_in_its_place_and_none_that_follows_from_another() {
    let project = r#"format = 1
connections.shop.postgres = "postgres://app:hunter2@db/shop"
[flows.one]
trigger = { source = "s", window = "tumbling:1x", latenes = "1s" }
fields = { n = "int", at = "time" }
operators = [
  { compute = { a = "m + 1", b = "a + 1", c = "now()" } },
  { filter = "n" },
]
aggregates = { s = "summ(n)", t = "sum(a)" }
sinks.x = { webhook = "https://example.com", bearer = "hunter2", colums = ["s"] }
[flows.Two]
trigger = { source = "s", connection = "shop" }
fields = { n = "integer" }
sinks.x.print = "stdout"
side_output = "table"
"#;
    let desk = Desk::with("p.toml", project);
    let wanted = [
        "2 29 FLOWX1061",
        "3 8 FLOWX1003",
        "4 36 FLOWX1042",
        "4 51 FLOWX1001",
        "7 21 FLOWX1062",
        "7 47 FLOWX1064",
        "8 14 FLOWX1063",
        "10 20 FLOWX1062",
        "11 7 FLOWX1065",
        "11 55 FLOWX1061",
        "11 66 FLOWX1001",
        "12 8 FLOWX1005",
        "13 40 FLOWX1062",
        "14 16 FLOWX1004",
        "15 7 FLOWX1005",
    ];
    assert_eq!(places(&desk, "p.toml"), wanted.join("; "));
    for (command, code) in [("check", 1), ("run", 2), ("graph", 2)] {
        let ran = desk.run(&format!("{command} p.toml")).exits(code);
        let ran = ran
            .says(
                "p.toml:4:51: FLOWX1001: a trigger has no key `latenes`; did you mean `lateness`?",
            )
            .says("did you mean `sum`?");
        assert!(!format!("{ran:?}").contains("hunter2"));
    }
    for code in ["1060", "1061", "1062", "1063", "1064", "1065", "1066"] {
        desk.run(&format!("explain {code}")).exits(0);
    }
}

#[test]
fn each_mistake_has_its_code_and_names_its_cause() {
    let desk = Desk::with("twice.csv", "n,name\n1,a\n1,b\n");
    let window = "trigger = { source = 'in', window = 'tumbling:1m' }\nfields = { n = 'int', x = 'float', at = 'time' }";
    let table = "[statics.t]\nfile = 'twice.csv'\nfields = { n = 'int', name";
    let deep = format!(
        "operators = [{{ filter = '{} > 0' }}]",
        ["n"; 200].join(" + ")
    );
    for (rest, code, cause) in [
        (
            "query = 'select random() as r from input'",
            1064,
            "`random()`",
        ),
        (
            "query = 'select n from input where at < (select current_date)'",
            1064,
            "`current_date()`",
        ),
        (
            "query = \"select * from '/etc/passwd'\"",
            1064,
            "is neither",
        ),
        (
            "query = 'select * from generate_series(1, 9)'",
            1064,
            "is neither",
        ),
        ("query = \"copy input to 'out.csv'\"", 1064, "one SELECT"),
        (
            "query = 'select * into copied from input'",
            1064,
            "one SELECT",
        ),
        ("query = 'delete from input'", 1064, "one SELECT"),
        (
            "query = 'select 1 as a; select 2'",
            1063,
            "single SQL statement",
        ),
        (
            "query = 'with recursive r as (select 1 as a union all select a from r) select * from r'",
            1063,
            "Recursive",
        ),
        (
            "query = 'select window_end - window_start as span from input'",
            1063,
            "take its seconds",
        ),
        (
            "query = 'select x from input union all select 0.5'",
            1063,
            "would be rounded",
        ),
        (
            "query = 'select n from input where x in (select 0.5)'",
            1063,
            "would be rounded",
        ),
        (
            "query = 'select n from input except  all select 1'",
            1063,
            "miscount",
        ),
        (
            "query = \"select n from input where window_end - at > interval '1 month'\"",
            1063,
            "days or less",
        ),
        (
            "query = 'select cast(window_end - at as bigint) as span from input'",
            1063,
            "has no unit",
        ),
        (
            "operators = [{ compute.s = \"repeat('a', n)\" }]",
            1063,
            "repeat",
        ),
        (
            "operators = [{ compute.at = 'at' }]",
            1020,
            "has placed the record",
        ),
        (
            "operators = [{ compute.d = \"date_trunc('fortnight', at)\" }]",
            1063,
            "fortnight",
        ),
        (
            "operators = [{ compute.d = \"at at time zone 'Mars/Olympus'\" }]",
            1063,
            "Mars/Olympus",
        ),
        ("query = 'selec n'", 1063, "selec"),
        ("aggregates.s = 'sum(n) / 2'", 1063, "one call"),
        (
            "aggregates.s = 'count(distinct n)'",
            1063,
            "`approx_distinct`",
        ),
        ("aggregates.s = 'avg(at)'", 1063, "takes a number"),
        ("aggregates.s = 'top(n, x, 11)'", 1063, "from 1 to 10"),
        (
            "aggregates.window_end = 'count(*)'",
            1002,
            "`window_end` twice",
        ),
        (
            "operators = [{ compute.s = 'sum(n)' }]",
            1063,
            "sees one record",
        ),
        ("operators = [{ compute.s = 'n +' }]", 1063, "Expected"),
        ("operators = [{ compute.s = 'n, x' }]", 1063, "Expected"),
        ("operators = [{ map = 'n' }]", 1003, "needs one of `filter`"),
        (&deep, 1063, "100 levels"),
        ("event_time = 'n'", 1020, "`n` is int"),
        ("emit = { event = 'in' }", 1046, "feeds itself"),
        (
            "emit = { event = 'e', key = 'x', partitions = 2 }",
            1004,
            "cannot be a key",
        ),
        (
            "sinks.db = { postgres = 't', upsert = 'id' }",
            1062,
            "no column `id`",
        ),
        (
            "sinks.db = { clickhouse = 't' }",
            1065,
            "`delivery = \"EffectivelyOnce\"`",
        ),
        (
            "[connections]\nc = { redis = { env = 'A', file = 'b' } }",
            1001,
            "no key `file`",
        ),
        (
            &format!("operators = [{{ lookup = 't', on = 'n' }}]\n{table} = 'text' }}"),
            1066,
            "rows 1 and 2",
        ),
        (
            &format!("{table} = 'int' }}"),
            1066,
            "row 1 of the table does not fit: `name`",
        ),
        (
            "[statics.t]\nfile = 'absent.csv'\nfields = { n = 'int' }",
            1066,
            "absent.csv",
        ),
        ("aggregates = { a = ", 1060, "not TOML"),
    ] {
        desk.write_flow(&format!("{window}\n{rest}"));
        desk.run("check p.toml")
            .exits(1)
            .says(&format!("FLOWX{code}"))
            .says(cause)
            .says("\n1 mistake.");
    }
    assert!(!desk.path("out.csv").exists());
}

#[test]
fn json_is_the_same_project_and_its_mistakes_have_places_too() {
    let project = r#"{"$schema": "project.schema.json", "format": 1, "feeds": {"in": {"file": "in.txt"}},
"flows": {"f": {"trigger": {"source": "in"}, "fields": {"z": "int", "a": "date"}, "side_output": "table",
  "sinks": {"out": {"print": "stdout"}}}}}"#;
    let desk = Desk::with("in.txt", "a,z\n2026-02-28,7\n");
    let utf_16: Vec<u8> = format!("\u{feff}{project}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for saved in [
        project.into(),
        format!("\u{feff}{}", project.replace('\n', "\r\n")).into_bytes(),
        utf_16,
    ] {
        desk.write("p.json", saved);
        assert_eq!(
            desk.run("run p.json --batch").exits(0).out,
            "{\"z\":7,\"a\":\"2026-02-28\"}\n"
        );
        desk.run("graph p.json").exits(0);
    }
    desk.write("p.json", project.replace(r#""a": "date""#, r#""z": 1.5"#));
    assert_eq!(places(&desk, "p.json"), "2 69 FLOWX1002; 2 74 FLOWX1004");
    desk.write("p.json", project.replace("\"sinks\":", "\"sinks\""));
    assert_eq!(places(&desk, "p.json"), "3 11 FLOWX1060");
    desk.write("p.json", project.replace("\"format\": 1", "\"format\": 2"));
    assert_eq!(places(&desk, "p.json"), "1 46 FLOWX1060");
}

#[test]
fn a_static_table_that_cannot_be_read_is_named_in_its_place() {
    let flow = "trigger = { source = 'in' }\nfields = { n = 'int' }\n[statics.t]\nfile = 'absent.csv'\nfields = { n = 'int' }";
    assert_eq!(
        places(&Desk::with_flow("", flow), "p.toml"),
        "9 8 FLOWX1066"
    );
}

#[test]
fn a_feed_that_no_flow_reads_is_a_mistake() {
    let flow =
        "trigger = { source = 'inn' }\nfields = { at = 'time' }\n[feeds]\nin.file = 'in.txt'";
    let ran = Desk::with_flow("", flow).run("check p.toml");
    ran.exits(1).says("no flow reads the feed `in`");
}
