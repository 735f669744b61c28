//! Times that are neither ISO 8601 nor numbers, such as those of HTTP, Go, JavaScript and spreadsheets.
//!
//! They differ in their punctuation and in the order of their parts, too widely for a list of patterns.
//! So a text is taken apart into the three parts of a date, a time of day and a zone, and jiff judges those.

use jiff::civil::{Date, Time};

use super::{TimeError, Written, WrittenZone, midnight, since_midnight};
use crate::duration::{DAY, HOUR, MINUTE};
use crate::{ParseError, Zone};

const MONTHS: &str =
    "january february march april may june july august september october november december";
const WEEKDAYS: &str = "monday tuesday wednesday thursday friday saturday sunday";
/// Words that stand between the parts of a time, or after the number of a day.
const FILLERS: [&str; 7] = ["t", "at", "of", "st", "nd", "rd", "th"];
const SEPARATORS: [char; 9] = [' ', ',', '.', '/', '-', '_', ':', '[', ']'];

/// The order of the parts of a date.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DateOrder {
    /// Day, month, year.
    Dmy,
    /// Month, day, year.
    Mdy,
    /// Year, month, day.
    Ymd,
}

impl DateOrder {
    /// Every order.
    pub const ALL: [Self; 3] = [Self::Dmy, Self::Mdy, Self::Ymd];

    /// Parses `dmy`, `mdy` or `ymd`.
    pub fn parse(text: &str) -> Result<Self, ParseError> {
        let place = ["dmy", "mdy", "ymd"]
            .iter()
            .position(|name| name.eq_ignore_ascii_case(text));
        place
            .map(|place| Self::ALL[place])
            .ok_or_else(|| ParseError::new("write dmy, mdy or ymd"))
    }

    /// The date that `parts` give in this order, if there is one.
    fn date(self, parts: [Part<'_>; 3]) -> Option<Date> {
        let [year, month, day] = match (self, parts) {
            (Self::Dmy, [day, month, year]) => [year, month, day],
            (Self::Mdy, [month, day, year]) => [year, month, day],
            (Self::Ymd, in_order) => in_order,
        };
        let (Part::Digits(year), Part::Digits(day)) = (year, day) else {
            return None;
        };
        let year = match (year.len(), year.parse::<i16>().ok()?) {
            (4, year) => year,
            // Two digits mean 1969 to 2068, as they do to strptime.
            (2, year @ ..69) => 2000 + year,
            (2, year) => 1900 + year,
            _ => return None,
        };
        let month = match month {
            Part::Digits(digits) => digits.parse().ok()?,
            Part::Month(number) => number,
        };
        Date::new(year, month, day.parse().ok().filter(|_| day.len() <= 2)?).ok()
    }
}

/// One of the three parts of a date.
#[derive(Clone, Copy)]
enum Part<'a> {
    Digits(&'a str),
    /// A month that is given by its name.
    Month(i8),
}

/// What has been found so far in a text.
#[derive(Default)]
struct Found<'a> {
    date: Vec<Part<'a>>,
    has_dotted_date: bool,
    /// Microseconds since midnight.
    time_of_day: Option<i64>,
    zone: WrittenZone<'a>,
}

pub(super) fn read(text: &str, order: Option<DateOrder>) -> Result<Written<'_>, TimeError> {
    let mut found = Found::default();
    let mut rest = text;
    loop {
        let (separator, next) = split_while(rest, |c| SEPARATORS.contains(&c));
        rest = match next.chars().next() {
            None => break,
            Some('0'..='9') => found.take_number(separator, next)?,
            Some(_) => found.take_word(next)?,
        };
    }
    let local = midnight(found.date(order)?) + found.time_of_day.unwrap_or(0);
    Ok(Written {
        local,
        zone: found.zone,
    })
}

/// Whether `text` is plainly a time of day without a date, such as `9:30 PM` or `21.30.00`.
pub fn is_time_of_day(text: &str) -> bool {
    let is_punctuated = text.contains(':') || text.matches('.').count() == 2;
    let mut found = Found::default();
    is_punctuated && found.take_time_of_day(text.trim()).is_ok_and(str::is_empty)
}

/// Each `take_` method reads from the start of a text, and returns what is left of it.
impl<'a> Found<'a> {
    fn take_number(&mut self, separator: &str, text: &'a str) -> Result<&'a str, TimeError> {
        let (digits, rest) = split_digits(text);
        let looks_like_an_hour = digits.len() <= 2 && rest.starts_with(':');
        match self.date.len() {
            0 if digits.len() == 8 => {
                self.date = [&digits[..4], &digits[4..6], &digits[6..]]
                    .map(Part::Digits)
                    .into();
            }
            0 | 2 if looks_like_an_hour && self.time_of_day.is_none() => {
                return self.take_time_of_day(text);
            }
            0..=2 => {
                self.has_dotted_date |= self.date.len() == 1 && separator.starts_with('.');
                self.date.push(Part::Digits(digits));
            }
            // `2026-01-31-05:00` is a date with an offset, and `Jan 31 10.00.05` has no year.
            _ if separator == "." || (separator == "-" && text.len() <= "05:00".len()) => {
                return Err(TimeError::UnknownSpelling);
            }
            _ if self.time_of_day.is_none() => return self.take_time_of_day(text),
            _ => return Err(TimeError::UnknownSpelling),
        }
        Ok(rest)
    }

    fn take_word(&mut self, text: &'a str) -> Result<&'a str, TimeError> {
        let (word, rest) = split_letters(text);
        match place_among(MONTHS, word) {
            Some(month) => self.date.push(Part::Month(month)),
            None if place_among(WEEKDAYS, word).is_some() || is_any_of(&FILLERS, word) => {}
            None => return Err(TimeError::UnknownSpelling),
        }
        Ok(rest)
    }

    /// Takes `10:00:05.25`, `10.00.05`, `10 0 5`, `100005` or a shorter form, with its AM or PM and its zone.
    fn take_time_of_day(&mut self, text: &'a str) -> Result<&'a str, TimeError> {
        // Spaces may part its numbers only once the date is whole, as the next number could belong to that.
        let marks = if self.date.len() == 3 { ":. " } else { ":." };
        let (numbers, rest) = clock_numbers(text, marks).ok_or(TimeError::UnknownSpelling)?;
        let [mut hour, minute, second] = numbers.map(|digits| digits.parse::<i8>().unwrap_or(0));
        let has_seconds = !numbers[2].is_empty();
        let (fraction, rest) = match rest.strip_prefix(['.', ',']).map(split_digits) {
            Some((digits, rest)) if has_seconds && !digits.is_empty() => (digits, rest),
            _ => ("", rest),
        };
        let digits = fraction.bytes().chain([b'0'; 9]).take(9);
        let nanos = digits.fold(0, |nanos, digit| nanos * 10 + i32::from(digit - b'0'));
        if matches!(rest, ":" | ".") {
            return Err(TimeError::UnknownSpelling);
        }

        let mut rest = rest.trim_start();
        if let Some((half_day, after)) = meridiem(rest) {
            if hour > 12 {
                return Err(TimeError::NoSuchTime);
            }
            hour = hour % 12 + half_day;
            rest = after.trim_start();
        }
        // A leap second counts as the second before it.
        let second = if second == 60 { 59 } else { second };
        self.time_of_day = Some(match (hour, minute, second, nanos) {
            (24, 0, 0, 0) => DAY,
            _ => since_midnight(
                Time::new(hour, minute, second, nanos).map_err(|_| TimeError::NoSuchTime)?,
            ),
        });
        self.take_zone(rest)
    }

    fn take_zone(&mut self, text: &'a str) -> Result<&'a str, TimeError> {
        let (word, rest) = split_letters(text);
        if rest.starts_with('/') || text.starts_with('[') {
            let (name, rest) = split_while(text, |c| c != ' ');
            let zone = Zone::parse(name.trim_matches(['[', ']']))
                .map_err(|_| TimeError::UnknownSpelling)?;
            self.zone = WrittenZone::Named(zone);
            return Ok(rest);
        }
        let is_utc = is_any_of(&["z", "ut", "utc", "gmt"], word);
        let signed = rest.trim_start();
        let (offset, rest) = if (is_utc || word.is_empty()) && signed.starts_with(['+', '-']) {
            offset(signed).ok_or(TimeError::UnknownSpelling)?
        } else if is_utc {
            (0, rest)
        } else if is_abbreviation(word) {
            self.zone = WrittenZone::Abbreviation(word);
            return Ok(rest);
        } else {
            return Ok(text);
        };
        self.zone = WrittenZone::Offset(offset);
        Ok(if only_names_the_offset(rest) {
            ""
        } else {
            rest
        })
    }

    fn date(&self, declared: Option<DateOrder>) -> Result<Date, TimeError> {
        let is_year = |part: &Part<'_>| matches!(part, Part::Digits(digits) if digits.len() > 2);
        let parts = match self.date[..] {
            [first, second, third] => [first, second, third],
            [] if self.time_of_day.is_some() => return Err(TimeError::NoDate),
            [_, _] if !self.date.iter().any(is_year) => return Err(TimeError::NoYear),
            _ => return Err(TimeError::UnknownSpelling),
        };
        let orders: &[DateOrder] = match (parts, &declared) {
            _ if is_year(&parts[0]) => &[DateOrder::Ymd],
            ([Part::Month(_), ..], _) => &[DateOrder::Mdy],
            ([.., last], Some(DateOrder::Ymd)) if !is_year(&last) => &[DateOrder::Ymd],
            ([_, Part::Month(_), _], _) => &[DateOrder::Dmy],
            (_, Some(order @ (DateOrder::Dmy | DateOrder::Mdy))) => std::slice::from_ref(order),
            // Those who write dates with dots put the month in the middle.
            _ if self.has_dotted_date => &[DateOrder::Dmy, DateOrder::Ymd],
            _ => &DateOrder::ALL,
        };
        let mut dates = orders.iter().filter_map(|order| order.date(parts));
        let date = dates.next().ok_or(TimeError::NoSuchTime)?;
        if dates.all(|other| other == date) {
            Ok(date)
        } else {
            Err(TimeError::UnknownOrder)
        }
    }
}

/// The digits of the hour, the minute and the second, of which the last two may be empty, and the rest of the
/// text. One of `marks` parts them, or nothing does.
fn clock_numbers<'a>(text: &'a str, marks: &str) -> Option<([&'a str; 3], &'a str)> {
    let (first, mut rest) = split_digits(text);
    match first.len() {
        1 | 2 => {}
        4 | 6 => return Some(([&first[..2], &first[2..4], &first[4..]], rest)),
        _ => return None,
    }
    let mut numbers = [first, "", ""];
    let mark = rest.chars().next().filter(|mark| marks.contains(*mark));
    for number in &mut numbers[1..] {
        match mark
            .and_then(|mark| rest.strip_prefix(mark))
            .map(split_digits)
        {
            // `10.5` is more likely half past ten than five past.
            Some((digits, after))
                if digits.len() == 2 || (digits.len() == 1 && mark != Some('.')) =>
            {
                *number = digits;
                rest = after;
            }
            _ => break,
        }
    }
    Some((numbers, rest))
}

/// The hours that a leading AM or PM adds, and the rest of the text.
fn meridiem(text: &str) -> Option<(i8, &str)> {
    [("am", 0), ("a.m.", 0), ("pm", 12), ("p.m.", 12)]
        .into_iter()
        .find_map(|(word, hours)| {
            let (start, rest) = text.split_at_checked(word.len())?;
            (start.eq_ignore_ascii_case(word) && split_letters(rest).0.is_empty())
                .then_some((hours, rest))
        })
}

/// A leading `+01:00`, `+0100`, `+01` or `+1` in microseconds, and the rest of the text.
pub(crate) fn offset(text: &str) -> Option<(i64, &str)> {
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let (digits, rest) = split_digits(text.strip_prefix(['+', '-'])?);
    let (hours, (minutes, rest)) = match (digits.len(), rest.strip_prefix(':')) {
        (1 | 2, Some(minutes)) => (digits, split_digits(minutes)),
        (1 | 2, None) => (digits, ("00", rest)),
        (4, None) => (&digits[..2], (&digits[2..], rest)),
        _ => return None,
    };
    let hours = hours.parse::<i64>().ok().filter(|hours| *hours < 24)?;
    let minutes = minutes
        .parse::<i64>()
        .ok()
        .filter(|number| minutes.len() == 2 && *number < 60)?;
    Some((sign * (hours * HOUR + minutes * MINUTE), rest))
}

/// Whether what follows an offset adds nothing to it: `[Europe/Paris]`, JavaScript's `(Central European Time)`,
/// or Go's `CET` or `+03`, which may have a reading of the monotonic clock, `m=+0.25`, after it.
fn only_names_the_offset(text: &str) -> bool {
    let name = text
        .split_once(" m=")
        .map_or(text, |(name, _)| name)
        .trim_start();
    let is_bracketed = name.starts_with(['(', '[']) && name.ends_with([')', ']']);
    let is_offset = text.starts_with(' ') && offset(name).is_some_and(|(_, rest)| rest.is_empty());
    name.is_empty()
        || is_bracketed
        || is_offset
        || is_abbreviation(name)
        || Zone::parse(name).is_ok()
}

fn is_abbreviation(word: &str) -> bool {
    let is_other_word = place_among(MONTHS, word)
        .or(place_among(WEEKDAYS, word))
        .is_some();
    (3..=5).contains(&word.len())
        && word.bytes().all(|byte| byte.is_ascii_alphabetic())
        && !is_other_word
}

/// The place, from 1, of the name that begins with `word`, which needs three letters.
fn place_among(names: &str, word: &str) -> Option<i8> {
    let begins = |name: &str| {
        name.get(..word.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(word))
    };
    if word.len() < 3 {
        return None;
    }
    (1..)
        .zip(names.split(' '))
        .find_map(|(place, name)| begins(name).then_some(place))
}

fn is_any_of(words: &[&str], word: &str) -> bool {
    words.iter().any(|known| known.eq_ignore_ascii_case(word))
}

fn split_digits(text: &str) -> (&str, &str) {
    split_while(text, |c| c.is_ascii_digit())
}

fn split_letters(text: &str) -> (&str, &str) {
    split_while(text, |c| c.is_ascii_alphabetic())
}

fn split_while(text: &str, belongs: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !belongs(c)).unwrap_or(text.len()))
}
