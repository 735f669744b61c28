//! What one node writes to PostgreSQL each second, by lanes, keys and the rate at which windows end.

use std::time::Duration;

use flowx_tests::TestPostgres;

use super::Spread;
use super::feed::Feed;
use crate::report::{Runs, row};
use crate::rows::Bench;

/// Lanes, keys, and window ends a second.
const CASES: [(u16, u64, u64); 7] = [
    (1, 1, 10),
    (4, 1, 2),
    (4, 1, 10),
    (16, 1, 10),
    (64, 1, 2),
    (4, 125, 2),
    (16, 125, 2),
];
const WARM_UP: Duration = Duration::from_secs(1);
const SPAN: Duration = Duration::from_secs(4);

/// PostgreSQL's own statistics lag by seconds, so triggers count the rows, the flow's own among them.
const COUNT_ROWS: &str = "
    create sequence rows_written;
    create function count_row() returns trigger language plpgsql
        as $$ begin perform nextval('public.rows_written'); return null; end $$;
    do $$ declare name text; begin
        for name in select relid::regclass from pg_stat_user_tables loop
            execute format('create trigger counts after insert or update or delete on %s
                for each row execute function count_row()', name);
        end loop;
    end $$";

/// Transactions that wrote, which alone take an id; rows; bytes of the write-ahead log; and results.
fn counters(postgres: &TestPostgres) -> [f64; 4] {
    let query =
        "select pg_snapshot_xmax(pg_current_snapshot()), last_value, pg_current_wal_lsn() - '0/0',
        (select count(*) from minute_total) from rows_written";
    let row = postgres.sql(query).remove(0);
    std::array::from_fn(|column| row[column].parse().unwrap())
}

pub fn measure(bench: &Bench) {
    for (lanes, keys, ends) in CASES {
        let spread = Spread {
            lanes,
            keys,
            records_per_window: (u64::from(lanes) * keys).max(640),
        };
        let postgres = bench.postgres.sibling();
        let mut feed = Feed::new(&bench.redis, spread);
        // A first run makes the tables.
        spread.catch_up(&bench.redis, &postgres);
        postgres.sql(COUNT_ROWS);

        let _node = spread.spawn(&bench.redis, &postgres);
        feed.flow(ends, |elapsed| {
            elapsed >= WARM_UP && counters(&postgres)[3] > 0.0
        });
        let before = counters(&postgres);
        let seconds = feed.flow(ends, |elapsed| elapsed >= SPAN).as_secs_f64();
        let after = counters(&postgres);
        feed.close();

        let [transactions, rows, bytes, results] =
            std::array::from_fn(|at| (after[at] - before[at]) / seconds);
        let expected = (u64::from(lanes) + 1) * ends;
        row(
            &format!("Writes: lanes {lanes}, keys {keys}, {ends} window ends/s"),
            format!(
                "{transactions:.0} transactions/s, {rows:.0} rows/s, {:.0} KiB/s of log, {results:.0} results/s",
                bytes / 1024.0
            ),
            format!("(lanes + 1) × ends: {expected}/s"),
            &Runs(vec![transactions / expected as f64]),
            feed.check(&postgres),
        );
    }
}
