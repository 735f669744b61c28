//! The times of one role, such as the event time. The host's reader reads each; this adds what only a whole
//! file can show: the order of its dates, compact dates, the width of `hhmm`, and the hour that is repeated.

use std::borrow::Cow;

use flowx_files::spelling::{Misspelt, is_missing, unreadable};
use flowx_spec::{DateOrder, TimeError, TimeFormat, TimePattern};

use super::decoder::Fault;
use super::pick::{Cells, Slot};
use super::repeated_hour::RepeatedHour;

#[derive(Clone, Default)]
pub struct Times {
    /// One field, or several that are joined; none where the role is not used.
    pub slots: Vec<Slot>,
    pub format: TimeFormat,
    /// Without it, a repeated local time is the earlier one.
    pub repeated_hour: Option<RepeatedHour>,
    /// How many digits the last of several fields has in full, where `930` stands for `0930`.
    clock_digits: usize,
}

impl Times {
    pub fn new(slots: Vec<Slot>, format: &TimeFormat) -> Self {
        Self {
            slots,
            format: format.clone(),
            ..Self::default()
        }
    }

    /// Its fields, as `--time` would name them.
    pub fn name(&self) -> String {
        self.slots
            .iter()
            .map(|slot| slot.name.as_str())
            .collect::<Vec<_>>()
            .join("+")
    }

    /// Learns from a file's first records how its digits are meant.
    pub fn learn(&mut self, sample: &[Cells<'_>]) -> Result<(), String> {
        let Some(last) = self.slots.last() else {
            return Ok(());
        };
        let cells = || {
            sample
                .iter()
                .map(|cells| cells.text(last))
                .filter(|text| !is_missing(text))
        };
        // `1.76987E+12` has lost its minutes, though it still reads as an epoch.
        let is_rounded = |text: &&str| text.find("E+").is_some_and(|digits| digits < 10);
        if let Some(text) = cells()
            .filter(is_rounded)
            .find(|text| self.format.parse(text).is_ok())
        {
            return Err(format!(
                "`{}` is \"{text}\": a spreadsheet has rounded this time; export the column as whole numbers",
                last.name
            ));
        }
        if self.slots.len() > 1 {
            let numbers = cells().filter(|text| text.bytes().all(|byte| byte.is_ascii_digit()));
            if self
                .format
                .pattern
                .as_ref()
                .is_none_or(|pattern| pattern.as_str().contains("%H%M"))
            {
                self.clock_digits = numbers
                    .map(str::len)
                    .max()
                    .unwrap_or(0)
                    .next_multiple_of(2)
                    .min(6);
            }
        } else if self.format.pattern.is_none()
            && self.format.unit.is_none()
            && let Some((example, pattern)) =
                cells().find_map(|text| Some((text, TimePattern::of_digits(text)?)))
            && 2 * cells()
                .filter_map(TimePattern::of_digits)
                .filter(|other| *other == pattern)
                .count()
                > cells().count()
        {
            if self.format.parse(example).is_ok() {
                return Err(format!(
                    "`{}` is \"{example}\", which could be a date or an epoch; say --time-format {} or --time-unit s",
                    last.name,
                    pattern.as_str()
                ));
            }
            self.format.pattern = Some(pattern);
        }
        Ok(())
    }

    /// How many of a file's first records have a time if dates are in this order.
    pub fn readable_in(&self, order: DateOrder, sample: &[Cells<'_>]) -> usize {
        let mut trial = self.clone();
        trial.format.order = Some(order);
        sample
            .iter()
            .filter_map(|cells| trial.text(cells))
            .filter(|text| trial.format.parse(text).is_ok())
            .count()
    }

    /// The time as one text, unless a field of it has no value.
    #[inline]
    fn text<'a>(&self, cells: &'a Cells<'_>) -> Option<Cow<'a, str>> {
        let text = |slot| Some(cells.text(slot)).filter(|text| !is_missing(text));
        let (first, others) = self.slots.split_first()?;
        let Some((last, middle)) = others.split_last() else {
            return text(first).map(Cow::Borrowed);
        };
        let first = text(first)?;
        let mut joined = self
            .format
            .date_alone(first)
            .unwrap_or_else(|| first.to_owned());
        for slot in middle {
            joined = format!("{joined} {}", text(slot)?);
        }
        let last = text(last)?;
        let width = if last.bytes().all(|byte| byte.is_ascii_digit()) {
            self.clock_digits
        } else {
            0
        };
        Some(format!("{joined} {last:0>width$}").into())
    }

    /// The time of a record, unless it has none.
    #[inline]
    pub fn read(&mut self, cells: &Cells<'_>) -> Result<Option<i64>, Fault> {
        let Some(text) = self.text(cells) else {
            return Ok(None);
        };
        self.parse(&text)
            .map(Some)
            .map_err(|why| Fault::in_field(&self.name(), &text, why))
    }

    #[inline]
    pub fn parse(&mut self, text: &str) -> Result<i64, Misspelt> {
        let instants = self.format.instants(text).map_err(with_advice)?;
        match &mut self.repeated_hour {
            Some(repeated_hour) => repeated_hour.choose(instants).ok_or(Misspelt::RepeatedHour),
            None => Ok(instants.earlier),
        }
    }
}

#[cold]
fn with_advice(error: TimeError) -> Misspelt {
    let advice = match error {
        TimeError::UnknownOrder => return Misspelt::DateOrder,
        TimeError::UnknownSpelling => "--time-format takes a pattern",
        TimeError::OtherFormat | TimeError::NoSuchTime => "check --time-format and --date-order",
        TimeError::NoDate => "join it to its date, as in --time date+time",
        TimeError::NoYear => "FlowX guesses none, so add it to the file",
        TimeError::Abbreviation => "name the zone that uses it, as in --time-zone America/New_York",
        TimeError::UnknownUnit => {
            "give --time-unit s, ms, us, ns, excel or filetime, or --time-format"
        }
        TimeError::OutOfRange => "check --time-unit",
    };
    unreadable(format_args!("{error}; {advice}"))
}
