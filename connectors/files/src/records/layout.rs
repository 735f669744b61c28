//! What a user may say of a file where its content does not show it, and how the reader answers.

use std::fmt::Display;

use encoding_rs::Encoding;

/// A format of text. Parquet is always known by its content.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// Rows with a delimiter that the content shows.
    Csv,
    /// Rows with tabs.
    Tsv,
    /// One JSON value to a line.
    Jsonl,
    /// A document that holds its records in an array.
    Json,
}

/// How a file is split into records.
#[derive(Debug, Clone)]
pub struct Layout {
    /// `None` lets the content show it.
    pub format: Option<Format>,
    /// The ASCII character between cells.
    pub delimiter: Option<char>,
    /// That of a file which is not UTF-8 and has no byte-order mark.
    pub encoding: Option<&'static Encoding>,
    /// The dotted path of the array of records in a JSON document.
    pub path: Option<String>,
    /// A record with more bytes is oversized.
    pub max_record: usize,
    /// Whether the columns of Parquet that are not wanted may be left unread.
    pub skips_unwanted: bool,
    /// How to speak to the user.
    pub voice: Voice,
}

/// How the reader speaks to its user, who is at a terminal or has written a program.
#[derive(Debug, Clone, Copy)]
pub struct Voice {
    /// Spells an option of the [`Layout`] as the user would give it, with a value unless that is empty.
    pub option: fn(&str, &str) -> String,
    /// Tells of a choice that was made for the user.
    pub note: fn(&str),
}

/// Why a file cannot be read. Each message names the file, the cause and the way on.
#[derive(Debug, Clone, thiserror::Error)]
pub enum ReadError {
    /// The file or an option is unusable.
    #[error("{0}")]
    Invalid(String),
    /// The file is beyond a stated limit.
    #[error("{0}")]
    Limit(String),
}

impl ReadError {
    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::Invalid(message.to_string())
    }

    pub(crate) fn unreadable(name: &str, cause: impl Display) -> Self {
        Self::Invalid(format!("cannot read {name}: {cause}"))
    }
}
