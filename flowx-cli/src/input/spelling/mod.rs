//! Times, numbers and names as people spell them. Nothing that has two readings is guessed.

mod number;
mod time;

use std::borrow::Cow;

pub use number::{Mark, Numbers};
pub use time::{DateOrder, Times, Unit, is_clock};

/// Why a text gives no value.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Misspelt {
    #[error("{0}")]
    Unreadable(String),
    #[error("day and month could be either way round; say --date-order dmy or --date-order mdy")]
    DayOrMonth,
    #[error("its mark could be decimal or group thousands; say --decimal point or --decimal comma")]
    DecimalOrGroup,
}

fn unreadable(why: impl ToString) -> Misspelt {
    Misspelt::Unreadable(why.to_string())
}

/// Full-width digits and punctuation as ASCII, and no-break spaces as spaces.
fn narrowed(text: &str) -> Cow<'_, str> {
    let narrow = |c: char| match c {
        '\u{ff01}'..='\u{ff5e}' => char::from_u32(u32::from(c) - 0xfee0).unwrap_or(c),
        _ if c.is_whitespace() => ' ',
        _ => c,
    };
    if text.is_ascii() { text.into() } else { text.chars().map(narrow).collect() }
}

/// A name without case, spaces or punctuation, so that `Event Time` finds `event_time`.
pub fn simplified(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Whether a cell stands for no value.
#[inline]
pub fn is_missing(text: &str) -> bool {
    let words = ["", "-", "--", "—", "–", "?", "na", "n/a", "#n/a", "nan", "null", "none", "\\N"];
    words.iter().any(|word| word.eq_ignore_ascii_case(text))
}

/// Whether a cell is a number or a time, and so no column's name.
pub fn is_data(cell: &str) -> bool {
    let is_number =
        !is_missing(cell) && !matches!(Numbers::default().read(cell), Err(Misspelt::Unreadable(_)));
    is_number || Times::default().recognises(cell)
}
