//! Numbers and names as people spell them. Nothing that has two readings is guessed.

mod number;

use flowx_spec::TimeFormat;
pub use number::{Mark, Numbers};

/// Why a text gives no value.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Misspelt {
    /// It has no reading.
    #[error("{0}")]
    Unreadable(String),
    /// It is a date with several readings.
    #[error(
        "day, month and year could be in more than one order; say --date-order dmy, mdy or ymd"
    )]
    DateOrder,
    /// It is a local time with two readings.
    #[error(
        "the clocks repeat an hour here, and the order of the records does not tell its two passes apart; sort them by time, or say --repeated-hour earlier"
    )]
    RepeatedHour,
    /// It is a number with two readings.
    #[error("its mark could be decimal or group thousands; say --decimal point or --decimal comma")]
    DecimalOrGroup,
}

/// Says why a text has no reading.
pub fn unreadable(why: impl ToString) -> Misspelt {
    Misspelt::Unreadable(why.to_string())
}

/// A name without case, spaces or punctuation, so that `Event Time` finds `event_time`.
pub fn simplified(name: &str) -> String {
    name.chars()
        .filter(|c| c.is_alphanumeric())
        .flat_map(char::to_lowercase)
        .collect()
}

/// Whether a cell stands for no value.
#[inline]
pub fn is_missing(text: &str) -> bool {
    let words = [
        "", "-", "--", "—", "–", "?", "na", "n/a", "#n/a", "nan", "null", "none", "\\N",
    ];
    words.iter().any(|word| word.eq_ignore_ascii_case(text))
}

/// Whether a cell is a number or a time, and so no column's name.
pub(crate) fn is_data(cell: &str) -> bool {
    let is_number =
        !is_missing(cell) && !matches!(Numbers::default().read(cell), Err(Misspelt::Unreadable(_)));
    is_number || TimeFormat::NONE.recognises(cell)
}
