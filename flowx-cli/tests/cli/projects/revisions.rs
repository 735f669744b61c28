//! Early results, corrections and repairs, in a project and from the command line.

use flowx_tests::{TestPostgres, TestRedis};

use crate::{Desk, Ran, pick};

const COLUMNS: &str = "shop total window_revision window_early";

/// A project that sums a Redis stream by the minute and the shop.
struct Shops {
    desk: Desk,
    redis: TestRedis,
    _postgres: TestPostgres,
}

impl Shops {
    fn new(keys: &str) -> Self {
        let redis = TestRedis::start();
        let postgres = TestPostgres::start();
        let desk = Desk {
            postgres: Some(postgres.url()),
            redis: Some(redis.url()),
            ..Desk::new()
        };
        let source = redis.key("sales");
        let project = format!(
            "format = 1
            [flows.f]
            trigger = {{ source = '{source}', window = 'tumbling:1m', key = 'shop', parallelism = 1, {keys} }}
            fields = {{ shop = 'text', n = 'int', at = 'time' }}
            aggregates.total = 'sum(n)'
            sinks.out.print = 'stdout'
            side_output = 'table'"
        );
        desk.write("p.toml", project);
        Self {
            desk,
            redis,
            _postgres: postgres,
        }
    }

    /// Sends each `shop,n,mm:ss`, and runs the project.
    fn after(&self, sales: &str) -> Ran {
        let key = self.redis.key("sales");
        for sale in sales.split_whitespace() {
            let [shop, n, at] = sale.split(',').collect::<Vec<_>>().try_into().unwrap();
            let at = format!("2026-01-01T00:{at}Z");
            self.redis
                .call::<String>(&["XADD", &key, "*", "shop", shop, "n", n, "at", &at]);
        }
        self.desk.run("run p.toml --until-caught-up").exits(0)
    }

    fn column(&self, command: &str, name: &str) -> Vec<String> {
        let lines = self.desk.json(command);
        let cells = lines.iter().map(|line| line[name].to_string());
        cells.map(|cell| cell.replace('"', "")).collect()
    }
}

#[test]
fn a_window_runs_early_on_time_and_again_for_the_keys_of_late_records() {
    let shops = Shops::new("early = '1h', corrections = '5m', revisions = 'Append'");
    let ran = shops.after("a,1,00:10 b,2,00:20");
    assert_eq!(ran.rows(COLUMNS), "a 1 0 true; b 2 0 true");
    let peeked = shops.desk.run("peek p.toml f --key b").exits(0);
    assert_eq!(peeked.rows("shop total"), "b 2");
    shops
        .desk
        .run("peek p.toml g")
        .exits(2)
        .says("no flow \"g\"");

    let ran = shops.after("a,4,00:30 c,8,01:00");
    assert_eq!(ran.rows(COLUMNS), "a 5 1 false; b 2 1 false; c 8 0 true");
    let ran = shops.after("b,16,00:40 b,32,00:41 d,64,00:42");
    assert_eq!(ran.rows(COLUMNS), "b 50 2 false; d 64 2 false");
    shops.desk.run("instances").exits(0).says("2, correction");

    shops.after("c,1,09:00 a,128,00:50");
    assert_eq!(shops.column("rejected", "reason"), ["late"]);
}

#[test]
fn a_recomputation_is_announced_and_recorded_and_takes_in_late_records() {
    let keys = "revisions = 'Append'";
    let shops = Shops::new(keys);
    let ran = shops.after("a,1,00:10 a,2,01:10 a,4,00:50 a,8,02:00");
    assert_eq!(ran.rows(COLUMNS), "a 1 0 false; a 2 0 false");

    let command = "recompute f --from 2026-01-01T00:00:00Z --to 2026-01-01T00:01:00Z";
    let run = |flags: &str| shops.desk.run(&format!("{command} {flags}"));
    run("--dry-run").exits(0).says("as a revision");
    run("").exits(2).says("--yes");
    shops.desk.run("repairs").exits(0).says("No repair");
    run("--yes").exits(0).says("is queued");
    assert_eq!(shops.after("").rows(COLUMNS), "a 5 1 false");
    assert_eq!(shops.column("repairs", "state"), ["done"]);
    assert_eq!(shops.column("operations", "action"), ["recompute"]);
    assert!(shops.column("rejected", "reason").is_empty());
    assert_eq!(shops.after("").out, "");
}

#[test]
fn a_resubmitted_record_counts_once() {
    let shops = Shops::new("revisions = 'Append'");
    shops.after("a,1,00:10 a,2,01:10 a,4,00:50 a,x,00:51");
    let resubmit = |flags: &str| shops.desk.run(&format!("resubmit f --yes {flags}"));
    resubmit("--reason future").exits(4).says("no such record");
    resubmit("").exits(0).says("2 rejected records");
    resubmit("").exits(0);
    assert_eq!(shops.after("").rows(COLUMNS), "a 5 1 false");
    assert_eq!(shops.column("rejected", "reason"), ["malformed"]);
}

#[test]
fn a_repair_of_a_flow_that_takes_no_revisions_is_refused() {
    let shops = Shops::new("lateness = '0s'");
    shops.after("a,1,00:10 a,2,01:10");
    let run = |command: &str| shops.desk.run(command);
    run("recompute f --yes --from 2026-01-01 --to 2026-01-02")
        .exits(4)
        .says("`revisions` set to `Replace`");
    run("recompute f --yes --from 2026-01-02 --to 2026-01-01")
        .exits(2)
        .says("not after");
    run("skip f").exits(4).says("fold");
    let id = shops.column("instances", "id").remove(0);
    run(&format!("park {id}")).exits(4).says("finished");
    assert!(shops.column("operations", "action").is_empty());
}

#[test]
fn what_cannot_be_revised_is_refused_by_the_check() {
    let cases = [
        ("window = 'tumbling:1m', corrections = '1h'", "revisions"),
        (
            "window = 'session:1m', early = '1s', revisions = 'Append'",
            "session",
        ),
        ("window = 'tumbling:1m', revisions = 'Sometimes'", "Replace"),
    ];
    for (keys, cause) in cases {
        let flow = format!(
            "trigger = {{ source = 'in', {keys} }}\nfields = {{ n = 'int', at = 'time' }}\naggregates.total = 'sum(n)'"
        );
        Desk::with_flow("", &flow)
            .run("check p.toml")
            .exits(1)
            .says(cause);
    }
    let of_records = "trigger = { source = 'in', window = 'tumbling:1m', corrections = '1h', revisions = 'Append' }
        fields = { n = 'int', at = 'time' }";
    let checked = Desk::with_flow("", of_records).run("check p.toml --json");
    assert_eq!(
        pick(&checked.exits(1).lines(), "mistake", "code"),
        "FLOWX1048"
    );
}

#[test]
fn a_sink_that_would_count_a_window_twice_is_refused() {
    let flow = "trigger = { source = 'in', window = 'tumbling:1m', corrections = '1h', revisions = 'Replace' }
        fields = { n = 'int', at = 'time' }
        aggregates.total = 'sum(n)'";
    let ran = Desk::with_flow("n,at\n1,2026-01-01T00:00:00Z\n", flow).batch();
    assert_ne!(ran.code, 0);
    assert_eq!(ran.says("upsert").out, "");
}

/// A project whose flow `f` sums the watched folder `in` by the minute.
fn over_a_feed(desk: &Desk, keys: &str, rest: &str) {
    let project = format!(
        "format = 1
        feeds.in = {{ file = 'in', watch = true, settled = '0s' }}
        [flows.f]
        trigger = {{ source = 'in', window = 'tumbling:1m', {keys} }}
        fields = {{ n = 'int', at = 'time' }}
        aggregates.total = 'sum(n)'
        sinks.out.print = 'stdout'
        side_output = 'table'
        {rest}"
    );
    desk.write("p.toml", project);
}

fn with_a_feed() -> Desk {
    let desk = Desk::new();
    std::fs::create_dir(desk.path("in")).unwrap();
    let records = "n,at\n1,2026-01-01T00:00:10Z\n2,2026-01-01T00:00:20Z\n4,2026-01-01T00:01:10Z\n";
    desk.write("in/1.csv", records);
    desk
}

const CATCH_UP: &str = "run p.toml --until-caught-up";

#[test]
fn a_flow_that_reads_a_feed_is_repaired_and_gains_an_aggregate() {
    let desk = with_a_feed();
    let failing = "operators = [{ filter = '1 / (n - 2) < 9' }]";
    over_a_feed(&desk, "revisions = 'Append'", failing);
    assert_eq!(desk.run(CATCH_UP).exits(0).rows("total"), "1");

    over_a_feed(&desk, "revisions = 'Append'", "");
    desk.run("resubmit f --yes").exits(0);
    assert_eq!(desk.run(CATCH_UP).exits(0).rows("total"), "3");

    let keys = "revisions = 'Append', corrections = '1h', name = 'second', start = 'After(in)'";
    over_a_feed(&desk, keys, "aggregates.count = 'count(*)'");
    desk.write(
        "in/2.csv",
        "n,at\n8,2026-01-01T00:01:20Z\n16,2026-01-01T00:02:00Z\n",
    );
    let ran = desk.run(CATCH_UP).exits(0);
    assert_eq!(ran.rows("total count window_partial"), "12 2 false");
}

/// Rolls the minutes of `f` up to hours, and prints those alone.
fn chained(desk: &Desk, keys: &str, aggregate: &str, reader: &str) {
    let project = format!(
        "format = 1
        feeds.in = {{ file = 'in', watch = true, settled = '0s' }}
        [flows.f]
        trigger = {{ source = 'in', window = 'tumbling:1m', revisions = 'Append', {keys} }}
        fields = {{ n = 'int', at = 'time' }}
        aggregates.total = 'sum(n)'
        {aggregate}
        emit.event = 'minute'
        side_output = 'table'
        [flows.g]
        trigger = {{ source = 'minute', window = 'tumbling:1h', revisions = 'Append' }}
        aggregates.total = 'sum(total)'
        sinks.out.print = 'stdout'
        side_output = 'table'
        {reader}"
    );
    desk.write("p.toml", project);
}

/// The first flow gains the aggregate `peak` in the middle of an hour. Then a minute after that is recomputed.
fn repair_after_a_new_aggregate(desk: &Desk, reader: &str) -> Ran {
    chained(desk, "lateness = '0s'", "", "");
    desk.run(CATCH_UP).exits(0);
    let keys = "name = 'second', start = 'After(in)'";
    chained(desk, keys, "aggregates.peak = 'max(n)'", "");
    desk.write("in/2.csv", "n,at\n0,2026-01-01T01:05:00Z\n");
    assert_eq!(desk.run(CATCH_UP).exits(0).rows("total"), "7");

    chained(desk, keys, "aggregates.peak = 'max(n)'", reader);
    let minute = "--from 2026-01-01T00:01:00Z --to 2026-01-01T00:02:00Z";
    desk.run(&format!("recompute f {minute} --yes")).exits(0);
    desk.run(CATCH_UP).exits(0)
}

#[test]
fn a_repair_downstream_counts_the_events_from_before_a_new_aggregate() {
    let desk = with_a_feed();
    let ran = repair_after_a_new_aggregate(&desk, "");
    assert_eq!(ran.rows("total window_revision"), "7 1");
}

#[test]
fn a_repair_that_cannot_read_an_earlier_event_is_refused_until_it_can() {
    let desk = with_a_feed();
    let reader = |peak: &str| {
        format!("fields = {{ total = 'int', peak = '{peak}', window_start = 'time' }}")
    };
    let ran = repair_after_a_new_aggregate(&desk, &reader("int"));
    assert_eq!(ran.rows("total"), "");
    desk.run("repairs").says("does not decode any more");

    let keys = "name = 'second', start = 'After(in)'";
    chained(&desk, keys, "aggregates.peak = 'max(n)'", &reader("int?"));
    let hour = "--from 2026-01-01T00:00:00Z --to 2026-01-01T01:00:00Z";
    desk.run(&format!("recompute g {hour} --yes")).exits(0);
    assert_eq!(desk.run(CATCH_UP).exits(0).rows("total"), "7");
}

#[test]
fn a_reset_is_refused_where_a_flow_downstream_would_count_twice() {
    let desk = with_a_feed();
    chained(&desk, "lateness = '0s'", "", "");
    desk.run(CATCH_UP).exits(0);
    for flags in ["--yes", "--dry-run"] {
        let ran = desk.run(&format!("reset f/in {flags}"));
        ran.exits(4).says("count twice in g/minute");
    }
    desk.run("reset g/minute --yes").exits(0);
    desk.write("in/2.csv", "n,at\n0,2026-01-01T01:05:00Z\n");
    assert_eq!(desk.run(CATCH_UP).exits(0).rows("total"), "7");
    desk.run("reset f/in --yes --allow-repeats").exits(0);
}

#[test]
fn a_fold_whose_feed_has_kept_no_records_is_told_the_ways_on() {
    let desk = with_a_feed();
    over_a_feed(&desk, "lateness = '0s'", "");
    desk.run(CATCH_UP).exits(0);
    let keys = "name = 'second', start = 'After(in)'";
    over_a_feed(&desk, keys, "aggregates.count = 'count(*)'");
    let ran = desk.run(CATCH_UP);
    ran.says("stream.fold_changed").says("flowx reset f/in");
}

#[test]
fn an_upsert_needs_the_window_and_the_key() {
    let cases = [
        ("'window_start'", Some("add `shop` to")),
        ("'shop'", Some("add `window_start` to")),
        ("['shop', 'window_end']", None),
    ];
    for (upsert, refusal) in cases {
        let project = format!(
            "format = 1
            [flows.f]
            trigger = {{ source = 'in', window = 'tumbling:1m', key = 'shop', revisions = 'Replace' }}
            fields = {{ shop = 'text', n = 'int', at = 'time' }}
            aggregates.total = 'sum(n)'
            sinks.out = {{ postgres = 'totals', upsert = {upsert} }}
            side_output = 'table'"
        );
        let ran = Desk::with("p.toml", project).run("check p.toml");
        ran.exits(refusal.is_some().into())
            .says(refusal.unwrap_or("No mistakes"));
    }
}

#[test]
fn behind_corrections_only_what_adds_up_is_taken() {
    let cases = [
        ("aggregates.x = 'sum(total)'", true),
        (
            "aggregates.x = 'sum(2 * total - orders) FILTER (WHERE length(shop) > 1)'",
            true,
        ),
        (
            "aggregates = { x = 'max(most)', y = 'min(window_end)', z = 'approx_distinct(shop)' }",
            true,
        ),
        (
            "operators = [{ compute = { twice = 'total * 2' } }, { drop = ['total'] }]\naggregates.x = 'sum(twice)'",
            true,
        ),
        ("aggregates.x = 'sum(-CAST(total AS DOUBLE) / 100)'", true),
        (
            "aggregates.x = 'sum(CASE WHEN length(shop) > 1 THEN coalesce(total, 0) ELSE 0 END)'",
            true,
        ),
        ("aggregates.x = 'sum(total / 100)'", false),
        (
            "aggregates.x = 'sum(CASE WHEN length(shop) > 1 THEN total ELSE 1 END)'",
            false,
        ),
        ("event_id = 'shop'\naggregates.x = 'sum(total)'", false),
        ("event_time = 'last'\naggregates.x = 'sum(total)'", false),
        ("aggregates.x = 'count(*)'", false),
        ("aggregates.x = 'max(total)'", false),
        ("aggregates.x = 'sum(most)'", false),
        ("aggregates.x = 'sum(mean)'", false),
        ("aggregates.x = 'sum(total * orders)'", false),
        ("aggregates.x = 'sum(total + 1)'", false),
        (
            "aggregates.x = 'sum(total) FILTER (WHERE orders > 1)'",
            false,
        ),
        (
            "operators = [{ filter = 'total > 9' }]\naggregates.x = 'sum(total)'",
            false,
        ),
    ];
    let revised = "window = 'tumbling:1m', corrections = '1h', revisions = 'Append'";
    for (below, is_taken) in cases {
        let project = format!(
            "format = 1
            [flows.above]
            trigger = {{ source = 'in', key = 'shop', {revised} }}
            fields = {{ shop = 'text', n = 'int', at = 'time' }}
            aggregates = {{ total = 'sum(n)', orders = 'count(*)', most = 'max(n)', mean = 'avg(n)', last = 'max(at)' }}
            emit.event = 'minutes'
            side_output = 'table'
            [flows.below]
            trigger = {{ source = 'minutes', {revised} }}
            sinks.out.print = 'stdout'
            side_output = 'table'
            {below}"
        );
        let ran = Desk::with("p.toml", project).run("check p.toml");
        ran.says(if is_taken {
            "No mistakes"
        } else {
            "`above` takes corrections"
        });
    }
}
