//! Counts durations in bounded memory, each rounded up to three significant digits.

use std::collections::BTreeMap;

#[derive(Default)]
pub struct Histogram {
    /// At most 900 entries for each power of ten.
    counts: BTreeMap<i64, u64>,
    total: u64,
}

impl Histogram {
    /// Counts a duration that is not negative.
    #[inline]
    pub fn add(&mut self, duration: i64) {
        let step = 10_i64.pow(duration.max(1).ilog10().saturating_sub(2));
        *self
            .counts
            .entry((duration + step - 1) / step * step)
            .or_default() += 1;
        self.total += 1;
    }

    pub fn count(&self) -> u64 {
        self.total
    }

    pub fn count_up_to(&self, limit: i64) -> u64 {
        self.counts.range(..=limit).map(|(_, count)| count).sum()
    }

    /// The least duration that so many thousandths of all are within; 0 of none.
    pub fn quantile(&self, thousandths: u64) -> i64 {
        let wanted = (self.total * thousandths).div_ceil(1_000);
        let mut seen = 0;
        let reaches = |(_, count): &(&i64, &u64)| {
            seen += **count;
            seen >= wanted
        };
        self.counts
            .iter()
            .find(reaches)
            .map_or(0, |(duration, _)| *duration)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_quantile_is_never_below_the_true_one() {
        let mut histogram = super::Histogram::default();
        (1..=10_001).for_each(|duration| histogram.add(duration));
        assert_eq!(
            [50, 990, 1_000].map(|share| histogram.quantile(share)),
            [501, 9_910, 10_100]
        );
    }
}
