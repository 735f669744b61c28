//! How far the servers' clocks are from this machine's, and from each other.

use std::time::{Instant, SystemTime};

use flowx::EventTime;
use flowx_spec::{format_duration, micros};

use super::{Findings, Level};

/// Skew up to this many microseconds passes.
const TOLERATED: i64 = 1_000_000;

/// A server's clock against this machine's, in microseconds.
pub(super) struct Clock {
    name: String,
    ahead: i64,
    /// Half the round trip, within which the server read its clock.
    doubt: i64,
}

impl Clock {
    pub fn read<E>(
        name: impl Into<String>,
        ask: impl FnOnce() -> Result<EventTime, E>,
    ) -> Result<Self, E> {
        let here = EventTime::from(SystemTime::now());
        let began = Instant::now();
        let there = ask()?;
        let doubt = micros(began.elapsed()) / 2;
        Ok(Self {
            name: name.into(),
            ahead: there.as_micros().saturating_sub(here.as_micros() + doubt),
            doubt,
        })
    }

    fn against(&self, other: &Self) -> (Level, String) {
        let ahead = self.ahead.saturating_sub(other.ahead);
        let doubt = self.doubt + other.doubt;
        let skew = ahead.saturating_abs();
        let (this, that) = (&self.name, &other.name);
        if skew - doubt <= TOLERATED {
            let bound = format_duration((skew + doubt) / 1_000 * 1_000 + 1_000);
            return (Level::Ok, format!("{this} is within {bound} of {that}"));
        }
        let skew = format_duration(skew / 1_000 * 1_000);
        let side = if ahead > 0 { "ahead of" } else { "behind" };
        (
            Level::Warning,
            format!("{this} is {skew} {side} {that}; synchronise the clocks, with NTP for example"),
        )
    }
}

pub(super) fn judge(servers: &[Clock], findings: &mut Findings) {
    let here = Clock {
        name: "this machine".into(),
        ahead: 0,
        doubt: 0,
    };
    // The first is the journal's. A cluster's primaries are compared with that, and not each with each.
    for (index, clock) in servers.iter().enumerate() {
        let others = [&here].into_iter().chain(&servers[..index.min(1)]);
        others.for_each(|other| findings.add("clocks", clock.against(other)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skew_is_a_warning_only_beyond_the_doubt_of_its_reading() {
        let clock = |name: &str, ahead, doubt| Clock {
            name: name.into(),
            ahead,
            doubt,
        };
        let mut findings = Findings::default();
        judge(
            &[clock("a", 1_500_000, 600_000), clock("b", -90_000_000, 0)],
            &mut findings,
        );
        let levels: Vec<_> = findings.0.iter().map(|finding| finding.level).collect();
        assert_eq!(levels, [Level::Ok, Level::Warning, Level::Warning]);
        assert!(
            findings.0[1]
                .message
                .starts_with("b is 1m30s behind this machine")
        );
    }
}
