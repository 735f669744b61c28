//! From the end of the node with the merge to another node's first result from records sent since.

use flowx_tests::signal;

use super::Spread;
use super::feed::Feed;
use crate::report::{Runs, row};
use crate::rows::Bench;

const SPREAD: Spread = Spread {
    lanes: 4,
    keys: 1,
    records_per_window: 100,
};
/// Quick enough that a result hardly waits for its window's records.
const MINUTES_PER_SECOND: u64 = 50;
/// The default.
const LEASE_SECONDS: f64 = 10.0;

fn seconds_after(bench: &Bench, ending: &str) -> f64 {
    let postgres = bench.postgres.sibling();
    let mut feed = Feed::new(&bench.redis, SPREAD);
    let nodes = [(); 2].map(|()| SPREAD.spawn(&bench.redis, &postgres));
    let gives_a_row = |query: &str| postgres.try_sql(query).is_ok_and(|rows| !rows.is_empty());
    let is_level = "select 1 from flowx.lease where holder is not null group by node
        having count(*) = 2 and (select count(holder) from flowx.lease) = 5 and exists (select 1 from minute_total)";
    feed.flow(MINUTES_PER_SECOND, |_| gives_a_row(is_level));

    // Just after a renewal is the worst moment to die.
    let merge = || {
        postgres
            .sql("select node, expires_at from flowx.lease where share = -1")
            .remove(0)
    };
    let before = merge();
    feed.flow(MINUTES_PER_SECOND, |_| merge() != before);
    let holder = nodes
        .iter()
        .map(|node| node.0.id())
        .find(|id| format!("process {id}") == before[0])
        .unwrap();
    signal(holder, ending);

    let result = format!(
        "select 1 from minute_total where minute >= {} and process <> {holder}",
        feed.minute()
    );
    let waited = feed.flow(MINUTES_PER_SECOND, |_| gives_a_row(&result));
    feed.close();
    feed.check(&postgres);
    waited.as_secs_f64()
}

pub fn measure(bench: &Bench) {
    for (work, ending, baseline, allowed) in [
        (
            "Takeover after kill -9",
            "KILL",
            "the lease time plus a second",
            LEASE_SECONDS + 1.0,
        ),
        (
            "Handover after SIGTERM",
            "TERM",
            "the lease time",
            LEASE_SECONDS,
        ),
    ] {
        let seconds: Runs = (0..bench.runs)
            .map(|_| seconds_after(bench, ending))
            .collect();
        let ratio = seconds.0.iter().map(|seconds| seconds / allowed).collect();
        let figure = format!("{:.2} s", seconds.median());
        row(
            work,
            figure,
            format!("{baseline}: {allowed} s"),
            &ratio,
            "digests".into(),
        );
    }
}
