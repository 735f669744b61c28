//! Tells from the watermark's pace that a window is about to close.

use std::time::Duration;

use tokio::time::Instant;

/// Time enough to open a transaction, and little enough that the pace will hold.
const NOTICE: Duration = Duration::from_millis(3);

#[derive(Default)]
pub(super) struct Forecast(Option<Approach>);

/// The watermark's way to the next close.
struct Approach {
    due: i64,
    from: i64,
    since: Instant,
    is_foretold: bool,
}

impl Forecast {
    /// Whether the watermark will reach `due` within the notice. It says so at most once for each `due`.
    pub fn foretells(&mut self, watermark: i64, due: i64, now: Instant) -> bool {
        let is_near = self.0.as_ref().is_some_and(|Approach { from, since, .. }| {
            let (come, left) = (watermark.saturating_sub(*from), due.saturating_sub(watermark));
            come > 0 && (now - *since).as_secs_f64() * left as f64 <= NOTICE.as_secs_f64() * come as f64
        });
        self.0.take_if(|approach| approach.due != due);
        let approach =
            self.0.get_or_insert(Approach { due, from: watermark, since: now, is_foretold: false });
        is_near && !std::mem::replace(&mut approach.is_foretold, true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The milliseconds at which a close is foretold, given the watermark at each.
    fn foretold(size: i64, watermarks: impl Iterator<Item = i64>) -> Vec<u64> {
        let (mut forecast, began) = (Forecast::default(), Instant::now());
        let foretells = |(millis, watermark): &(u64, i64)| {
            let due = (watermark / size + 1) * size;
            forecast.foretells(*watermark, due, began + Duration::from_millis(*millis))
        };
        (0..).zip(watermarks).filter(foretells).map(|(millis, _)| millis).collect()
    }

    #[test]
    fn each_close_is_foretold_once_and_just_ahead_at_any_pace() {
        for pace in [2, 1_000, 6_000_000] {
            let watermarks = (0..300).map(|millis| millis * pace + pace / 2);
            assert_eq!(foretold(100 * pace, watermarks), [97, 197, 297]);
        }
    }

    #[test]
    fn a_watermark_that_stands_still_foretells_nothing() {
        assert!(foretold(100, std::iter::repeat_n(99, 300)).is_empty());
    }
}
