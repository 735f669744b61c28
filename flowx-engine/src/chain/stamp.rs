//! What a relayed event carries beside its payload, by which it is told from its own repeat.

use std::fmt;

use uuid::Uuid;

use crate::window::{Run, Window};

/// The name of the entry's field that holds the stamp.
pub const STAMP: &[u8] = b"flowx-stamp";
/// How an event's JSON begins where the stamp has to travel inside it.
const OPENING: &str = "{\"flowx-stamp\":\"";

/// One commit of one term. If the journal does not have it, the journal has gone back, and the event will be emitted anew.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Claim {
    /// A random id of the term.
    pub term: i64,
    /// Counted from 1 among that term's commits of events.
    pub commit: i64,
}

/// The run of a window that emitted an event. Recomputing the window voids the events of its earlier runs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct EmittingRun {
    /// The first half of the instance's id, which all the runs of a window share.
    pub window: i64,
    /// The number of its revision.
    pub revision: u32,
    /// Whether the window was recomputed, so that the event takes the place of the earlier ones.
    pub restates: bool,
}

impl EmittingRun {
    /// Describes an instance, with its window if it has one.
    pub fn of(instance: Uuid, window: Option<Window>) -> Self {
        Self {
            window: instance.as_u64_pair().0.cast_signed(),
            revision: window.map_or(0, |window| window.revision()),
            restates: window.is_some_and(|window| window.run() == Run::Recomputed),
        }
    }

    fn read(window: u64, twice_revision: u64) -> Option<Self> {
        Some(Self {
            window: window.cast_signed(),
            revision: u32::try_from(twice_revision / 2).ok()?,
            restates: twice_revision % 2 == 1,
        })
    }
}

/// An event's place among those of its origin. It is written as eight hexadecimal numbers joined by dots. A stored format.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    /// The id of the journal whose flow emitted it.
    pub journal: i64,
    /// A random id of one share's events in one stream.
    pub origin: i64,
    /// Counted from 1 within the origin, without gaps.
    pub number: u64,
    /// The commit that stored it.
    pub claim: Claim,
    /// The share's [frontier](super::Promise::frontier) at that commit.
    pub frontier: i64,
    /// The instance that emitted it.
    pub run: EmittingRun,
}

impl Stamp {
    /// Reads what `Display` wrote.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let mut parts = str::from_utf8(text).ok()?.split('.');
        let mut next = || u64::from_str_radix(parts.next()?, 16).ok();
        Some(Self {
            journal: next()?.cast_signed(),
            origin: next()?.cast_signed(),
            number: next()?,
            claim: Claim {
                term: next()?.cast_signed(),
                commit: next()?.cast_signed(),
            },
            frontier: next()?.cast_signed(),
            run: EmittingRun::read(next()?, next()?)?,
        })
    }
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            journal,
            origin,
            number,
            claim: Claim { term, commit },
            frontier,
            run,
        } = self;
        let window = run.window;
        let revision = 2 * u64::from(run.revision) + u64::from(run.restates);
        write!(
            f,
            "{journal:x}.{origin:x}.{number:x}.{term:x}.{commit:x}.{frontier:x}.{window:x}.{revision:x}"
        )
    }
}

/// Puts a stamp into an event's JSON as its first member, as the outbox and a file keep it.
pub fn with_stamp(json: &str, stamp: impl fmt::Display) -> String {
    let members = json.strip_prefix('{').unwrap_or(json);
    format!("{OPENING}{stamp}\",{members}")
}

/// Undoes [`with_stamp`]: returns the stamp and the JSON, or `None` if there is no stamp.
pub fn split_stamp(json: &[u8]) -> Option<(&str, String)> {
    let rest = str::from_utf8(json.strip_prefix(OPENING.as_bytes())?).ok()?;
    let (stamp, members) = rest.split_once("\",")?;
    Stamp::parse(stamp.as_bytes())?;
    Some((stamp, format!("{{{members}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_has_a_fixed_spelling_and_comes_off_its_json_whole() {
        let claim = Claim {
            term: 11,
            commit: 2,
        };
        let stamp = Stamp {
            journal: 255,
            origin: 7,
            number: 16,
            claim,
            frontier: -1,
            run: EmittingRun {
                window: 171,
                revision: 3,
                restates: true,
            },
        };
        let json = with_stamp(r#"{"a":1}"#, stamp);
        assert_eq!(
            json,
            r#"{"flowx-stamp":"ff.7.10.b.2.ffffffffffffffff.ab.7","a":1}"#
        );
        let (text, payload) = split_stamp(json.as_bytes()).unwrap();
        assert_eq!(
            (Stamp::parse(text.as_bytes()), &*payload),
            (Some(stamp), r#"{"a":1}"#)
        );
        assert_eq!(split_stamp(br#"{"flowx-stamp":"mine","a":1}"#), None);
    }

    #[test]
    fn only_a_recomputed_run_takes_the_place_of_earlier_ones() {
        let time = crate::time::EventTime::from_micros;
        for (run, restates) in [(Run::Correction, false), (Run::Recomputed, true)] {
            let window = Window::new(time(0), time(1)).with_revision(run, 4);
            let wanted = EmittingRun {
                window: 9,
                revision: 4,
                restates,
            };
            assert_eq!(
                EmittingRun::of(Uuid::from_u64_pair(9, 1), Some(window)),
                wanted
            );
        }
    }
}
