//! Standard output and standard error. Text from a file never reaches them as control codes.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Stdout, Write};

use indicatif::ProgressBar;
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

/// Buffered standard output.
pub struct Out(BufWriter<Screen>);

struct Screen {
    /// Not locked, since a project's sink may print from another thread.
    stdout: Stdout,
    outlives_reader: bool,
    progress: Option<ProgressBar>,
}

impl Screen {
    fn tolerate(&self, result: io::Result<()>) -> io::Result<()> {
        match result {
            Err(error) if self.outlives_reader && error.kind() == io::ErrorKind::BrokenPipe => {
                Ok(())
            }
            other => other,
        }
    }
}

impl Write for Screen {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // Standard output holds back an unfinished line, so the bar is redrawn below whole ones.
        let written = match &self.progress {
            Some(progress) => progress.suspend(|| self.stdout.write_all(bytes)),
            None => self.stdout.write_all(bytes),
        };
        self.tolerate(written).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        let flushed = self.stdout.flush();
        self.tolerate(flushed)
    }
}

impl Out {
    pub fn new() -> Self {
        let screen = Screen {
            stdout: io::stdout(),
            outlives_reader: false,
            progress: None,
        };
        Self(BufWriter::with_capacity(64 << 10, screen))
    }

    /// Goes on when the pipe closes, for a command whose effect or exit code matters beyond its output.
    pub fn outlive_reader(&mut self) {
        self.0.get_mut().outlives_reader = true;
    }

    /// Keeps output from running into a progress bar.
    pub fn share_screen_with(&mut self, progress: ProgressBar) {
        self.0.get_mut().progress = io::stdout().is_terminal().then_some(progress);
    }

    /// Takes down the progress bar, and writes what is buffered.
    pub fn finish(&mut self) -> io::Result<()> {
        self.0
            .get_mut()
            .progress
            .take()
            .inspect(ProgressBar::finish_and_clear);
        self.flush()
    }

    /// Writes one line for a person.
    pub fn line(&mut self, text: impl Display) -> io::Result<()> {
        writeln!(self.0, "{}", printable(&text.to_string()))
    }

    /// Writes one line of JSON.
    pub fn json(&mut self, value: &impl Serialize) -> io::Result<()> {
        serde_json::to_writer(&mut self.0, value)?;
        self.0.write_all(b"\n")
    }
}

impl Write for Out {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Writes one line to standard error. Nobody could be told that this failed.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", printable(&text.to_string()));
}

fn acts(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells out control characters, and those that reorder a line.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(acts) {
        return text.into();
    }
    let spell = |c: char| {
        if acts(c) {
            c.escape_default().to_string()
        } else {
            c.to_string()
        }
    };
    text.chars().map(spell).collect::<String>().into()
}

/// A TOML string. Its escapes include JSON's, and spell out whatever could act on a terminal.
pub fn toml_text(text: &str) -> String {
    let json = serde_json::Value::from(text).to_string();
    let spell = |c: char| {
        if acts(c) {
            format!("\\u{:04x}", u32::from(c))
        } else {
            c.to_string()
        }
    };
    json.chars().map(spell).collect()
}

/// `1 window`, `12,345 windows`.
pub fn counted(count: u64, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        indicatif::HumanCount(count),
        if count == 1 { "" } else { "s" }
    )
}

#[derive(Clone, Copy)]
pub enum Align {
    Left,
    Right,
}

/// A table that streams: it holds back some rows to measure them, and its columns only ever widen.
pub struct Table {
    columns: Vec<(Align, usize)>,
    held: Vec<Vec<String>>,
    has_rows: bool,
}

impl Table {
    const HELD_ROWS: usize = 500;
    /// One long cell does not push every other row apart.
    const MAX_PADDING: usize = 48;

    pub fn new(columns: &[(&str, Align)]) -> Self {
        Self {
            columns: columns
                .iter()
                .map(|(name, align)| (*align, name.width()))
                .collect(),
            held: vec![columns.iter().map(|(name, _)| (*name).to_owned()).collect()],
            has_rows: false,
        }
    }

    pub fn row(&mut self, out: &mut impl Write, mut cells: Vec<String>) -> io::Result<()> {
        for (cell, (_, width)) in cells.iter_mut().zip(&mut self.columns) {
            if let Cow::Owned(spelt) = printable(cell) {
                *cell = spelt;
            }
            *width = cell.width().min(Self::MAX_PADDING).max(*width);
        }
        self.hold(out, cells)
    }

    /// Adds a line below the last row that has no part in the columns.
    pub fn aside(&mut self, out: &mut impl Write, line: String) -> io::Result<()> {
        self.hold(out, vec![line])
    }

    fn hold(&mut self, out: &mut impl Write, cells: Vec<String>) -> io::Result<()> {
        self.held.push(cells);
        self.has_rows = true;
        if self.held.len() >= Self::HELD_ROWS {
            self.flush(out)
        } else {
            Ok(())
        }
    }

    /// Writes the rows held back. A table without rows prints nothing.
    pub fn flush(&mut self, out: &mut impl Write) -> io::Result<()> {
        if !self.has_rows {
            return Ok(());
        }
        let mut line = String::new();
        for row in self.held.drain(..) {
            line.clear();
            for (cell, (align, width)) in row.iter().zip(&self.columns) {
                let padding = " ".repeat(width.saturating_sub(cell.width()));
                line.extend(match align {
                    Align::Left => [cell, &padding, "  "],
                    Align::Right => [&padding, cell, "  "],
                });
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_aligns_wide_letters_and_spells_out_control_codes() {
        let mut table = Table::new(&[("key", Align::Left), ("n", Align::Right)]);
        let mut out = Vec::new();
        table
            .row(&mut out, vec!["東京".into(), "10".into()])
            .unwrap();
        table
            .row(&mut out, vec!["\x1b".into(), "2".into()])
            .unwrap();
        table.flush(&mut out).unwrap();
        assert_eq!(
            String::from_utf8(out).unwrap(),
            "key      n\n東京    10\n\\u{1b}   2\n"
        );
    }
}
