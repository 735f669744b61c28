//! Splits a row into cells. Spaces around a cell are dropped and those inside its quotes are kept, which is
//! why no CSV crate does this: they do not say which cells were quoted.

use super::Raw;

#[derive(Clone, Copy, PartialEq)]
pub enum Quotes {
    Enclose,
    AreText,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Split {
    Whole,
    /// The text ends inside quotes, so the row may go on in the next line.
    Open,
    /// A quote that spans lines ends in the middle of a cell.
    Broken,
}

/// Replaces the cells of `raw` with those of `row`.
#[inline]
pub fn split(mut row: &str, delimiter: char, quotes: Quotes, raw: &mut Raw) -> Split {
    let is_padding =
        |c: char| c != delimiter && (c.is_whitespace() || matches!(c, '\0' | '\u{feff}'));
    raw.text.clear();
    raw.ends.clear();
    loop {
        // Where spaces part the cells, several count as one.
        row = row.trim_start_matches(|c| c == ' ' || is_padding(c));
        let mut after_quotes = None;
        if let Some(inner) = row.strip_prefix('"').filter(|_| quotes == Quotes::Enclose) {
            let Some(length) = quoted_length(inner) else {
                return Split::Open;
            };
            let rest = inner[length + 1..].trim_start_matches(is_padding);
            if rest.is_empty() || rest.starts_with(delimiter) {
                raw.text.push_str(&inner[..length].replace("\"\"", "\""));
                after_quotes = Some(rest);
            } else if inner[..length].contains(['\n', '\r']) {
                return Split::Broken;
            }
        }
        let rest = after_quotes.unwrap_or_else(|| {
            let length = row
                .bytes()
                .position(|byte| char::from(byte) == delimiter)
                .unwrap_or(row.len());
            raw.text
                .push_str(row[..length].trim_end_matches(is_padding));
            &row[length..]
        });
        raw.ends.push(raw.text.len());
        match rest.strip_prefix(delimiter) {
            Some(next) => row = next,
            None => return Split::Whole,
        }
    }
}

/// How far it is to the first quote that is not doubled.
fn quoted_length(text: &str) -> Option<usize> {
    let mut at = text.find('"')?;
    while text[at + 1..].starts_with('"') {
        at += 2 + text[at + 2..].find('"')?;
    }
    Some(at)
}
