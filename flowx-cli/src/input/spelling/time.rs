//! Everyday spellings of times. Each is rewritten as RFC 3339 for the host's own parser, which
//! alone knows calendars, zones and ranges.

use std::cell::RefCell;

use flowx_spec::{TimeFormat, TimeUnit, Zone, format_time};
use jiff::fmt::strtime;

use super::{Misspelt, narrowed, unreadable};

const MAX_BYTES: usize = 100;
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum DateOrder {
    /// Day, month, year
    Dmy,
    /// Month, day, year
    Mdy,
    /// Year, month, day, for years of two digits
    Ymd,
}

/// The unit of a time that is a number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Epoch(TimeUnit),
    /// Days since 1899-12-30, on the local clock.
    Excel,
}

impl Unit {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        match text {
            "excel" => Ok(Self::Excel),
            _ => TimeUnit::parse(text).map(Self::Epoch).map_err(|_| "write s, ms, us, ns or excel"),
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Times {
    pub format: TimeFormat,
    is_excel: bool,
    pattern: Option<String>,
    order: Option<DateOrder>,
    /// The last date that was rewritten, and as what. Most records share theirs with the one before.
    recent: RefCell<(String, Option<String>)>,
}

impl Times {
    pub fn new(
        unit: Option<Unit>,
        zone: Option<Zone>,
        pattern: Option<String>,
        order: Option<DateOrder>,
    ) -> Self {
        let epoch = if let Some(Unit::Epoch(unit)) = unit { Some(unit) } else { None };
        let (format, is_excel) = (TimeFormat { unit: epoch, zone }, unit == Some(Unit::Excel));
        Self { format, is_excel, pattern, order, recent: RefCell::default() }
    }

    /// Takes the order of day and month that most of the values show.
    pub fn learn<'a>(&mut self, values: impl Iterator<Item = &'a str>) {
        if self.order.is_some() {
            return;
        }
        let reads = |text, order| {
            rewritten(text, Some(order))
                .is_some_and(|time| time.is_ok_and(|time| self.format.parse(&time).is_ok()))
        };
        let doubtful = values.filter(|text| self.format.parse(text).is_err());
        let lean: i64 = doubtful
            .map(|text| i64::from(reads(text, DateOrder::Dmy)) - i64::from(reads(text, DateOrder::Mdy)))
            .sum();
        self.recent.take();
        self.order = (lean != 0).then_some(if lean > 0 { DateOrder::Dmy } else { DateOrder::Mdy });
    }

    /// Whether it is a time, in one reading or in two.
    pub fn recognises(&self, text: &str) -> bool {
        !matches!(self.read(text), Err(Misspelt::Unreadable(_)))
    }

    #[inline]
    pub fn read(&self, text: &str) -> Result<i64, Misspelt> {
        if self.pattern.is_none()
            && !self.is_excel
            && text.as_bytes().get(1) != Some(&b'.')
            && let Ok(time) = self.format.parse(text)
        {
            return Ok(time);
        }
        self.everyday(text)
    }

    /// An everyday date, a space, and a time of day as RFC 3339 has it.
    fn by_recent_date(&self, text: &str) -> Option<i64> {
        let (date, clock) = text.split_once(' ')?;
        let mut recent = self.recent.borrow_mut();
        if recent.0 != date {
            *recent = (date.to_owned(), rewritten(date, self.order).and_then(Result::ok));
        }
        self.format.parse(&[recent.1.as_deref()?, clock].join(" ")).ok()
    }

    fn everyday(&self, text: &str) -> Result<i64, Misspelt> {
        let standard = |text: &str| self.format.parse(text).map_err(unreadable);
        if let Some(time) = self.pattern.as_ref().and_then(|pattern| by_pattern(pattern, text)) {
            return standard(&time);
        }
        if let Some(time) = self.by_recent_date(text) {
            return Ok(time);
        }
        let text = &*narrowed(text);
        let number = text.replacen(',', ".", 1);
        match number.parse::<f64>() {
            // To the millisecond, which is all that a spreadsheet keeps.
            Ok(days) if self.is_excel && (0.0..2_500_000.0).contains(&days) => standard(
                format_time(((days - 25_569.0) * 86_400_000.0).round() as i64 * 1_000).trim_end_matches('Z'),
            ),
            Ok(_) if text.find("E+").is_some_and(|digits| digits < 10) => {
                Err(unreadable("a spreadsheet has rounded this time; export the column as whole numbers"))
            }
            Ok(_) => {
                standard(&number).or_else(|_| standard(&compact(text).unwrap_or_default())).map_err(|_| {
                    unreadable(match self.format.unit {
                        Some(_) => "the time is outside the years 1000 to 8999; check --time-unit",
                        None => {
                            "the number is not a time between 1973 and 2286 in any unit; give --time-unit s, ms, us, ns or excel"
                        }
                    })
                })
            }
            Err(_) if is_clock(text) => {
                Err(unreadable("it has no date; join two fields, as in --time date+time"))
            }
            Err(_) => standard(text)
                .or_else(|_| {
                    standard(
                        &compact(text)
                            .map(Ok)
                            .or_else(|| rewritten(text, self.order))
                            .unwrap_or(Ok(String::new()))?,
                    )
                })
                .map_err(|why| match why {
                    Misspelt::Unreadable(_) => unreadable(
                        "not a time that exists, in a known spelling; --time-format takes a pattern",
                    ),
                    ambiguous => ambiguous,
                }),
        }
    }
}

/// Whether it is a time of day without a date.
pub fn is_clock(text: &str) -> bool {
    clock(&text.to_ascii_lowercase()).is_some_and(|(_, rest)| rest.is_empty())
}

fn by_pattern(pattern: &str, text: &str) -> Option<String> {
    let parsed = strtime::parse(pattern, text).ok()?;
    parsed
        .to_timestamp()
        .map(|time| time.to_string())
        .or_else(|_| parsed.to_datetime().map(|time| time.to_string()))
        .ok()
}

fn digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// `20260131`, `20260131120000` and `20260131T120000Z`.
fn compact(text: &str) -> Option<String> {
    let date = text.get(..8).filter(|date| digits(date).1.is_empty())?;
    let (time, rest) = digits(text[8..].trim_start_matches(['T', ' ', '_', '-']));
    let date = format!("{}-{}-{}", &date[..4], &date[4..6], &date[6..]);
    match time.len() {
        0 => rest.is_empty().then_some(date),
        2 if rest.starts_with(':') => Some(format!("{date}T{time}{rest}")),
        4 => Some(format!("{date}T{}:{}{rest}", &time[..2], &time[2..])),
        6 => Some(format!("{date}T{}:{}:{}{rest}", &time[..2], &time[2..4], &time[4..])),
        _ => None,
    }
}

/// A time of day at the start of lower-case text, with its offset, and what follows it.
fn clock(text: &str) -> Option<(String, &str)> {
    let (hour, rest) = digits(text);
    let (minutes, rest) = rest
        .split_at(rest.bytes().take_while(|byte| matches!(byte, b'0'..=b'9' | b':' | b'.' | b',')).count());
    let (mut hour, mut rest) =
        (hour.parse::<u8>().ok().filter(|_| minutes.starts_with(':'))?, rest.trim_start());
    for (word, shift) in [("am", 0), ("a.m.", 0), ("pm", 12), ("p.m.", 12)] {
        if let Some(after) = rest.strip_prefix(word) {
            (hour, rest) = ((hour <= 12).then_some(hour % 12 + shift)?, after.trim_start());
        }
    }
    let utc = ["utc", "gmt", "z"].iter().find_map(|name| rest.strip_prefix(name));
    rest = utc.unwrap_or(rest).trim_start();
    let mut offset = utc.map(|_| "Z".to_owned()).unwrap_or_default();
    if rest.starts_with(['+', '-']) {
        let (written, name) = rest.split_at(rest.find([' ', '[']).unwrap_or(rest.len()));
        let pad = if digits(&written[1..]).0.len() == 1 { "0" } else { "" };
        offset = format!("{}{pad}{}", &written[..1], &written[1..]);
        // A zone's name adds nothing to its offset, but a year may follow.
        rest = if name.trim().parse::<u16>().is_ok() { name } else { "" };
    }
    Some((format!("T{hour:02}{}{offset}", minutes.trim_end_matches(',')), rest))
}

/// `None` for text that is no date.
fn rewritten(text: &str, order: Option<DateOrder>) -> Option<Result<String, Misspelt>> {
    let text = (text.len() <= MAX_BYTES).then(|| text.to_ascii_lowercase())?;
    // The hour is the first run of one or two digits before a colon; a web server's log has one after the year too.
    let hour_before = |(colon, _)| {
        Some(text[..colon].trim_end_matches(|c: char| c.is_ascii_digit()).len())
            .filter(|start| (1..=2).contains(&(colon - start)))
    };
    let (before, (time, after)) = match text.match_indices(':').find_map(hour_before) {
        Some(start) => (
            text[..start]
                .strip_suffix('t')
                .filter(|date| date.ends_with(|c: char| c.is_ascii_digit()))
                .unwrap_or(&text[..start]),
            clock(&text[start..])?,
        ),
        None => (&text[..], (String::new(), "")),
    };
    let names = |word: &str, name: &&str| word.len() >= 3 && name.starts_with(word);
    let (mut month, mut numbers) = (None, Vec::new());
    for word in [before, after].into_iter().flat_map(|part| part.split(|c: char| !c.is_alphanumeric())) {
        match digits(word) {
            ("", "" | "at" | "of") => {}
            ("", _) if WEEKDAYS.iter().any(|name| names(word, name)) => {}
            ("", _) if month.is_none() => {
                month = Some((MONTHS.iter().position(|name| names(word, name))? + 1).to_string())
            }
            (number, "" | "st" | "nd" | "rd" | "th") => numbers.push(number),
            _ => return None,
        }
    }
    let is_year_first =
        numbers.first()?.len() == 4 || (order == Some(DateOrder::Ymd) && numbers.last()?.len() < 4);
    let [year, month, day] = match (month.as_deref(), &numbers[..]) {
        (Some(month), &[year, day]) | (None, &[year, month, day]) if is_year_first => [year, month, day],
        (Some(month), &[day, year]) => [year, month, day],
        (None, &[first, second, year]) => {
            let is_day = |number: &str| number.parse::<u8>().is_ok_and(|number| number > 12);
            match order {
                Some(DateOrder::Mdy) => [year, first, second],
                Some(DateOrder::Dmy) => [year, second, first],
                // Nobody writes the month first with dots.
                _ if is_day(first) || first == second || before.contains('.') => [year, second, first],
                _ if is_day(second) => [year, first, second],
                _ => return Some(Err(Misspelt::DayOrMonth)),
            }
        }
        _ => return None,
    };
    // As strptime does.
    let century = match year.len() {
        2 if year < "69" => "20",
        2 => "19",
        _ => "",
    };
    Some(Ok(format!("{century}{year}-{month:0>2}-{day:0>2}{time}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn everyday_spellings_give_the_same_instant() {
        let spellings = "2026-01-31T15:04:05Z|2026/01/31 15:04:05|2026-1-31T15:04:05|31.01.2026 15:04:05|1/31/2026 3:04:05 PM\
            |31/01/26, 15:04:05|31-Jan-2026 15:04:05|January 31st, 2026 at 3:04:05pm|Sat, 31 Jan 2026 16:04:05 +0100\
            |31/Jan/2026:10:04:05 -0500|Sat Jan 31 15:04:05 UTC 2026|20260131T150405Z|20260131150405|1769871845,0\
            |2026-01-31T16:04:05+01:00[Europe/Berlin]|Sat Jan 31 2026 16:04:05 GMT+0100 (Central European Time)\
            |2026-01-31 16:04:05 UTC+1|1.769871845e9";
        for text in spellings.split('|') {
            assert_eq!(
                Times::default().read(text).map(format_time).as_deref(),
                Ok("2026-01-31T15:04:05Z"),
                "{text}"
            );
        }
    }

    #[test]
    fn what_is_not_certainly_a_time_is_refused() {
        for text in [
            "",
            "soon",
            "31/02/2026",
            "12:00",
            "2026-01-31 12:00 EST",
            "1.76987E+12",
            "42",
            "1/2/3",
            "é:é",
            "1234567é",
        ] {
            assert!(Times::default().read(text).is_err(), "{text}");
        }
    }

    #[test]
    fn the_rest_of_the_column_settles_day_and_month() {
        let read = |column: &[&str]| {
            let mut times = Times::default();
            times.learn(column.iter().copied());
            times.read("01/02/2026").map(format_time)
        };
        assert_eq!(read(&["03/04/2026"]), Err(Misspelt::DayOrMonth));
        assert_eq!(read(&["13/04/2026"]).unwrap(), "2026-02-01T00:00:00Z");
        assert_eq!(read(&["04/13/2026"]).unwrap(), "2026-01-02T00:00:00Z");
    }

    #[test]
    fn a_pattern_or_a_spreadsheet_s_days_can_be_declared() {
        let by_pattern = Times { pattern: Some("%Y%m%d%H%M".into()), ..Times::default() };
        assert_eq!(format_time(by_pattern.read("202601311200").unwrap()), "2026-01-31T12:00:00Z");
        let by_days = Times { is_excel: true, ..Times::default() };
        assert_eq!(format_time(by_days.read("46053,5").unwrap()), "2026-01-31T12:00:00Z");
    }
}
