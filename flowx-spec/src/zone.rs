//! Time zones: those of the IANA database, and fixed offsets.

use std::borrow::Cow;
use std::sync::LazyLock;

use jiff::Timestamp;
use jiff::fmt::temporal::TimeZoneAnnotation;
use jiff::tz::{Offset, TimeZone, TimeZoneDatabase};
use serde::{Deserialize, Serialize};

use crate::duration::SECOND;
use crate::time::offset;
use crate::{Instants, ParseError};

/// Compiled in, so that all nodes of one build agree whatever their systems have installed.
static ZONES: LazyLock<TimeZoneDatabase> = LazyLock::new(TimeZoneDatabase::bundled);

/// The starts of the years 2001 and 2100. Further back, most zones have had offsets that fit no window.
const STEADY_FROM: Timestamp = Timestamp::constant(978_307_200, 0);
const STEADY_UNTIL: Timestamp = Timestamp::constant(4_102_444_800, 0);

/// An IANA time zone, or a fixed offset from UTC.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Zone {
    rules: TimeZone,
    name: Cow<'static, str>,
}

impl From<Zone> for String {
    fn from(zone: Zone) -> Self {
        zone.name.into_owned()
    }
}

impl TryFrom<String> for Zone {
    type Error = ParseError;

    fn try_from(name: String) -> Result<Self, ParseError> {
        Self::parse(&name)
    }
}

impl Zone {
    /// Coordinated Universal Time.
    pub const UTC: Self = Self {
        rules: TimeZone::UTC,
        name: Cow::Borrowed("UTC"),
    };

    /// Looks up a name such as `Europe/Berlin`, or reads an offset such as `+02:00`.
    pub fn parse(name: &str) -> Result<Self, ParseError> {
        let rules = match offset(name.strip_prefix("UTC").unwrap_or(name)) {
            Some((micros, "")) => {
                Offset::from_seconds((micros / SECOND) as i32).map(TimeZone::fixed)
            }
            _ => ZONES.get(name),
        };
        rules.ok().and_then(Self::of).ok_or_else(|| {
            ParseError::new(format!(
                "{name:?} is not a time zone; write an IANA name, as in \"Europe/Berlin\", or an offset, as in \"+02:00\""
            ))
        })
    }

    /// The zone that a time names in brackets.
    pub(crate) fn annotated(annotation: &TimeZoneAnnotation<'_>) -> Option<Self> {
        annotation.to_time_zone_with(&ZONES).ok().and_then(Self::of)
    }

    fn of(rules: TimeZone) -> Option<Self> {
        if rules.is_unknown() {
            return None;
        }
        let name = match rules.iana_name() {
            Some(name) => name.to_owned(),
            None => {
                let seconds = rules.to_fixed_offset().ok()?.seconds();
                let sign = if seconds < 0 { '-' } else { '+' };
                format!(
                    "{sign}{:02}:{:02}",
                    seconds.abs() / 3_600,
                    seconds.abs() / 60 % 60
                )
            }
        };
        Some(Self {
            rules,
            name: name.into(),
        })
    }

    /// The zone's IANA name, or its offset as `+02:00`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The instants at which this zone's clocks show `local`. A reading that they skip moves forward by the
    /// length of the gap.
    pub(crate) fn instants(&self, local: i64) -> Instants {
        let both = Timestamp::from_microsecond(local).and_then(|reading| {
            let candidates = self
                .rules
                .to_ambiguous_timestamp(TimeZone::UTC.to_datetime(reading));
            let earlier = candidates.compatible()?.as_microsecond();
            let later = candidates.later()?.as_microsecond();
            Ok(Instants { earlier, later })
        });
        both.unwrap_or(local.into())
    }

    /// The instant at which this zone's clocks show `local` and go by `abbreviation`, if there is one.
    pub(crate) fn instant_called(&self, local: i64, abbreviation: &str) -> Option<i64> {
        let Instants { earlier, later } = self.instants(local);
        [earlier, later].into_iter().find(|instant| {
            Timestamp::from_microsecond(*instant).is_ok_and(|at| {
                self.rules
                    .to_offset_info(at)
                    .abbreviation()
                    .eq_ignore_ascii_case(abbreviation)
            })
        })
    }

    /// The date that this zone's clocks show at `instant`.
    pub fn date(&self, instant: i64) -> Option<jiff::civil::Date> {
        Some(
            self.rules
                .to_datetime(Timestamp::from_microsecond(instant).ok()?)
                .date(),
        )
    }

    /// What this zone's clocks show at `instant`.
    pub(crate) fn local(&self, instant: i64) -> i64 {
        let offset =
            Timestamp::from_microsecond(instant).map_or(0, |at| self.rules.to_offset(at).seconds());
        instant + i64::from(offset) * SECOND
    }

    /// How far this zone's clocks are ahead of UTC, less any whole `period`s, if that is the same throughout
    /// this century.
    pub(crate) fn steady_offset(&self, period: i64) -> Option<i64> {
        let remainder = |offset: Offset| (i64::from(offset.seconds()) * SECOND).rem_euclid(period);
        let first = remainder(self.rules.to_offset(STEADY_FROM));
        let mut changes = self
            .rules
            .following(STEADY_FROM)
            .take_while(|change| change.timestamp() < STEADY_UNTIL);
        changes
            .all(|change| remainder(change.offset()) == first)
            .then_some(first)
    }
}
