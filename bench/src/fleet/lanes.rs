//! One node's CPU time for each record, over 256 partitions and over one.

use super::Spread;
use super::feed::Feed;
use crate::report::{Runs, row};
use crate::rows::Bench;

/// A thousand a second.
const RECORDS_PER_WINDOW: u64 = 60_000;

pub fn measure(bench: &Bench, records: u64) {
    let [(one, _), (many, digest)] = [1, 256].map(|lanes| {
        let spread = Spread {
            lanes,
            keys: 1,
            records_per_window: RECORDS_PER_WINDOW,
        };
        let mut feed = Feed::new(&bench.redis, spread);
        let mut digest = String::new();
        feed.send_until(records);
        feed.close();
        let nanos = (0..bench.runs).map(|_| {
            let postgres = bench.postgres.sibling();
            let seconds = spread.catch_up(&bench.redis, &postgres);
            digest = feed.check(&postgres);
            seconds * 1e9 / records as f64
        });
        (nanos.collect::<Runs>(), digest)
    });
    row(
        &format!("A fold over 256 partitions, {RECORDS_PER_WINDOW} records a window"),
        format!("{:.0} ns of CPU a record", many.median()),
        format!("one partition: {:.0} ns", one.median()),
        &many.over(&one),
        digest,
    );
}
