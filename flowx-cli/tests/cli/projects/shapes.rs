//! The kinds of trigger, and what a restart or a change does to them.

use crate::Desk;

const FIELDS: &str = "fields = { k = 'text', n = 'int', at = 'time' }";

/// Records as `key:number@minute`.
fn records(spelt: &str) -> String {
    let record = |one: &str| {
        let [key, number, minute] = one.split([':', '@']).collect::<Vec<_>>()[..] else {
            panic!("{one}")
        };
        format!("{{\"k\":\"{key}\",\"n\":{number},\"at\":\"2026-01-01T00:{minute:0>2}:00Z\"}}\n")
    };
    spelt.split(' ').map(record).collect()
}

fn minutes(rows: String) -> String {
    rows.replace("2026-01-01T00:", "").replace(":00Z", "")
}

#[test]
fn rows_come_in_order_of_bounds_and_key_and_an_empty_window_gives_none() {
    for (trigger, columns, wanted) in [
        (
            "window = 'tumbling:10m', key = 'k'",
            "window_start k s",
            "00 a 2; 00 b 5; 30 a 8",
        ),
        (
            "window = 'tumbling:10m', empty = 5",
            "window_start s",
            "00 7; 30 8",
        ),
        (
            "window = 'hopping:20m/10m', lateness = '1m'",
            "window_end s",
            "10 7; 20 7; 40 8; 50 8",
        ),
        (
            "window = 'session:2m', key = 'k', lateness = '5m'",
            "window_end k s",
            "05 a 2; 06 b 5; 33 a 8",
        ),
    ] {
        let flow =
            format!("trigger = {{ source = 'in', {trigger} }}\n{FIELDS}\naggregates.s = 'sum(n)'");
        let desk = Desk::with_flow(&records("b:1@1 b:4@4 a:2@3 b:0@2 a:8@31"), &flow);
        assert_eq!(
            minutes(desk.batch().exits(0).rows(columns)),
            wanted,
            "{trigger}"
        );
    }
}

#[test]
fn an_id_an_end_a_zone_and_a_computed_key_have_their_roles() {
    let lines = r#"{"id":1,"shop":"A","zone":"Asia/Tokyo","from":"2026-01-01T14:00:00Z","to":"2026-01-01T16:00:00Z"}
        {"id":1,"shop":"a","zone":"Asia/Tokyo","from":"2026-01-01T14:00:00Z","to":"2026-01-01T16:00:00Z"}
        {"id":1,"shop":"b","zone":"UTC","from":"2026-01-01T14:00:00Z"}"#;
    let flow =
        "trigger = { source = 'in', window = 'tumbling:1d', key = 'lower', zone_from = 'zone' }
        fields = { id = 'int', shop = 'text', zone = 'text', from = 'time', to = 'time?' }
        event_time = 'from'
        event_end = 'to'
        event_id = 'id'
        operators = [{ compute = { lower = 'lower(shop)' } }, { drop = 'shop' }]
        aggregates.n = 'count(*)'";
    let ran = Desk::with_flow(lines, flow).batch().exits(1);
    assert_eq!(
        ran.rows("lower window_end n"),
        "a 2026-01-01T15:00:00Z 1; b 2026-01-02T00:00:00Z 1; a 2026-01-02T15:00:00Z 1"
    );
    assert_eq!(ran.diverted(), ["duplicate"]);
}

#[test]
fn a_union_gives_the_records_of_all_its_inputs_with_or_without_a_window() {
    let inputs = "inputs = [
        { name = 'new', source = 'in' },
        { name = 'old', source = 'old', fields = { at = 'time', cents = 'int?', k = 'text' }, operators = [{ compute.n = 'cents / 100' }, { drop = 'cents' }] },
    ]";
    let run = |trigger: &str, rest: &str, columns: &str| {
        let flow = format!(
            "{FIELDS}\noperators = [{{ filter = 'n <> 3' }}]\n{rest}\n[flows.f.trigger]\n{trigger}\n{inputs}\n[feeds.old]\nfile = 'old.csv'"
        );
        let desk = Desk::with_flow(&records("a:1@1 b:2@2 b:3@3"), &flow);
        desk.write(
            "old.csv",
            "at,k,cents\n2026-01-01T00:05:00Z,a,400\n2026-01-01T00:06:00Z,c,800\n",
        );
        desk.batch().exits(0).rows(columns)
    };
    let keyed = "window = 'tumbling:1h'\nkey = 'k'";
    let ranking = "aggregates.s = 'sum(n * 2)'\nquery = 'select k, s from input order by s desc'";
    assert_eq!(run(keyed, ranking, "k s"), "c 16; a 10; b 4");
    assert_eq!(run(keyed, "", "k n"), "a 1; a 4; b 2; c 8");
    let copied = run("", "", "n");
    assert!(["1; 2; 4; 8", "4; 8; 1; 2"].contains(&&*copied), "{copied}");
}

#[test]
fn a_join_gives_each_pair_under_the_names_of_its_inputs() {
    for (kind, wanted) in [("inner", "1 10; 1 20"), ("left", "1 10; 1 20; 2 null")] {
        let flow = format!(
            "{FIELDS}\njoin = '{kind}'
            [flows.f.trigger]
            inputs = [{{ name = 'l', source = 'in' }}, {{ name = 'r', source = 'right' }}]
            window = 'tumbling:5m'\non = 'k'\nbefore = '0s'\nafter = '10m'\nmax_matches = 9\nmax_held = 99\nmax_held_bytes = '1MiB'
            [feeds.right]\nfile = 'right.jsonl'"
        );
        let desk = Desk::with_flow(&records("a:1@1 b:2@2"), &flow);
        desk.write("right.jsonl", records("a:10@1 c:40@3 a:20@11 b:30@13"));
        assert_eq!(desk.batch().exits(0).rows("l__n r__n"), wanted);
    }
}

#[test]
fn a_chain_spreads_its_events_over_partitions_and_loses_none() {
    let project = format!(
        "format = 1\nfeeds.in.file = 'in.jsonl'
        [flows.down]
        trigger = {{ source = 'f.minute', window = 'tumbling:1h', key = 'k', partitions = 'ByKey(3)' }}
        aggregates = {{ minutes = 'count(*)', s = 'sum(s)', mean = 'avg(s)', top = 'max(s)' }}
        sinks.out.print = 'stdout'\nside_output = 'table'
        [flows.up]
        trigger = {{ source = 'in', window = 'tumbling:1m', key = 'k', parallelism = 8 }}\n{FIELDS}
        aggregates.s = 'sum(n * 0.5)'
        emit = {{ event = 'f.minute', key = 'k', partitions = 3 }}\nside_output = 'table'"
    );
    let desk = Desk::with("p.toml", project);
    let all = (0..30)
        .flat_map(|minute| ["a", "b", "c", "d"].map(|key| format!("{key}:{minute}@{minute}")));
    desk.write("in.jsonl", records(&all.collect::<Vec<_>>().join(" ")));
    let wanted = ["a", "b", "c", "d"]
        .map(|key| format!("{key} 30 217.5 14.5 false"))
        .join("; ");
    for flags in ["--batch", ""] {
        assert_eq!(
            desk.run(&format!("run p.toml {flags}"))
                .exits(0)
                .rows("k minutes s top window_partial"),
            wanted
        );
    }
}

/// A project on an embedded stream, whose first window is still open.
fn with_an_open_window(flow: &str) -> Desk {
    let desk = Desk::with_flow("", flow);
    std::fs::create_dir(desk.path(".flowx")).unwrap();
    desk.write(".flowx/s.jsonl", records("a:1@1 a:2@2"));
    assert_eq!(desk.run("run p.toml --until-caught-up").exits(0).out, "");
    desk.write(".flowx/s.jsonl", records("a:1@1 a:2@2 a:4@3 a:0@10"));
    desk
}

fn aggregating(rest: &str) -> String {
    format!("trigger = {{ source = 's', window = 'tumbling:10m', key = 'k' }}\n{FIELDS}\n{rest}")
}

#[test]
fn accumulators_outlive_a_restart_and_a_renaming_but_not_another_aggregate() {
    let all = "a = 'count(*)', b = 'sum(n * 1.5)', c = 'avg(cast(n as double))', d = 'first(k)', e = 'top(at, n, 1)', f = 'approx_distinct(n)', g = 'min(n * 0.1)'";
    let desk = with_an_open_window(&aggregating(&format!("aggregates = {{ {all} }}")));
    std::fs::copy(desk.path("p.toml"), desk.path("old.toml")).unwrap();

    desk.write_flow(&aggregating(&format!(
        "aggregates = {{ {} }}",
        all.replace("1.5", "2.5")
    )));
    desk.run("diff old.toml p.toml")
        .exits(1)
        .says("f.aggregates: version");
    assert_eq!(
        desk.run("run p.toml --until-caught-up")
            .exits(4)
            .says("stream.fold_changed")
            .out,
        ""
    );

    desk.write_flow(&aggregating(&format!(
        "aggregates = {{ {} }}",
        all.replace("b = 'sum(n * 1.5)'", "total = 'SUM( n*1.5 )'")
    )));
    let ran = desk.run("run p.toml --until-caught-up").exits(0);
    assert_eq!(
        minutes(ran.rows("a total c d e f g")),
        r#"3 10.5 2.3333333333333335 a ["03"] 3 0.1"#
    );
}

#[test]
fn a_changed_static_table_stops_the_flow_until_it_is_accepted() {
    let flow = aggregating(
        "operators = [{ lookup = 'rates', on = 'k' }]\naggregates.s = 'sum(rate)'\n[statics.rates]\nfile = 'rates.csv'\nfields = { k = 'text', rate = 'int' }",
    );
    let desk = Desk::with_flow("", &flow);
    desk.write("rates.csv", "k,rate\na,1\n");
    desk.run("run p.toml --until-caught-up").exits(0);
    desk.write("rates.csv", "\u{feff}rate;k\r\n1;a\r\n");
    desk.run("run p.toml --until-caught-up").exits(0);

    desk.write("rates.csv", "k,rate\na,2\n");
    let refused = desk
        .run("run p.toml --until-caught-up")
        .exits(4)
        .says("`rates` has changed");
    let way_on = refused
        .err
        .split('`')
        .find(|part| part.starts_with("accept = "))
        .unwrap();
    desk.write_flow(&format!("{flow}\n{way_on}"));
    desk.run("run p.toml --until-caught-up").exits(0);
}

#[test]
fn a_cutover_changes_the_aggregates_of_an_open_window() {
    let desk = with_an_open_window(&aggregating("aggregates.s = 'count(*)'"));
    let changed = aggregating("aggregates.s = 'sum(n)'");
    desk.write_flow(&changed.replace("key = 'k'", "key = 'k', name = 'sums', start = 'After(s)'"));
    assert_eq!(
        desk.run("run p.toml --until-caught-up")
            .exits(0)
            .rows("s window_partial"),
        "7 false"
    );
}
