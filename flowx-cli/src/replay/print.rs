//! A replay's results for a person: the windows as they close, then what was not placed, then a summary.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Seek, Write};

use flowx::Reason;
use indicatif::HumanCount;
use tempfile::SpooledTempFile;

use super::results::{Diverted, Summary, Window, label};
use crate::terminal::{Align, Out, Table, counted, printable};

/// Lines about diverted records wait in memory up to this size, and beyond it in a temporary file.
const SPOOL_BYTES: usize = 1 << 20;

pub struct Printer {
    table: Table,
    has_key: bool,
    diverted: BTreeMap<Reason, BufWriter<SpooledTempFile>>,
}

/// Up to six decimals, where that says enough. JSON has every digit.
fn number(value: Option<f64>) -> String {
    match value {
        None => "-".into(),
        Some(value) if value != 0.0 && !(1e-3..1e15).contains(&value.abs()) => format!("{value:.5e}"),
        Some(value) => format!("{value:.6}").trim_end_matches('0').trim_end_matches('.').to_owned(),
    }
}

/// What a reason means, to follow a count of records.
pub fn meaning(reason: Reason) -> &'static str {
    match reason {
        Reason::Late => "came after the window closed",
        Reason::PartlyLate => "joined the open windows, and missed others",
        Reason::Unassigned => "between windows",
        Reason::Future => "too far ahead of the time of arrival",
        Reason::Duplicate => "the id and time of an earlier record",
        Reason::Oversized => "beyond a limit",
        _ => "cannot be read",
    }
}

impl Printer {
    pub fn new(has_key: bool, has_value: bool) -> Self {
        let texts = ["start", "end", "key"].into_iter().take(if has_key { 3 } else { 2 });
        let numbers = ["count", "sum", "min", "max", "mean"].into_iter().take(if has_value { 5 } else { 1 });
        let columns: Vec<_> =
            texts.map(|name| (name, Align::Left)).chain(numbers.map(|name| (name, Align::Right))).collect();
        Self { table: Table::new(&columns), has_key, diverted: BTreeMap::new() }
    }

    pub fn window(&mut self, out: &mut Out, window: &Window) -> io::Result<()> {
        let mut cells = vec![window.start.to_string(), window.end.to_string()];
        cells.extend(self.has_key.then(|| label(&window.key)));
        cells.push(window.count.to_string());
        if window.sum.is_some() {
            cells.extend([window.sum, window.min, window.max, window.mean].map(number));
        }
        self.table.row(out, cells)?;
        for member in &window.records {
            let place = member.place.map(|place| format!("{place}: ")).unwrap_or_default();
            let value = member.value.map(|value| format!("  {}", number(Some(value)))).unwrap_or_default();
            self.table.aside(out, format!("    {place}{}{value}", member.time))?;
        }
        Ok(())
    }

    pub fn diverted(&mut self, diverted: &Diverted) -> io::Result<()> {
        let spool = self
            .diverted
            .entry(diverted.reason)
            .or_insert_with(|| BufWriter::new(SpooledTempFile::new(SPOOL_BYTES)));
        let place = diverted.place.map(|place| format!("{place}: ")).unwrap_or_default();
        writeln!(spool, "  {place}{}", printable(&diverted.facts()))
    }

    pub fn finish(mut self, out: &mut Out, summary: &Summary) -> io::Result<()> {
        self.table.flush(out)?;
        for (reason, spool) in self.diverted {
            let count = summary.rejected.get(reason.as_str()).copied().unwrap_or(0);
            writeln!(out, "\n{} {reason} ({}):", HumanCount(count), meaning(reason))?;
            let mut lines = spool.into_inner()?;
            lines.rewind()?;
            io::copy(&mut lines, out)?;
        }
        let reasons: Vec<_> = summary
            .rejected
            .iter()
            .map(|(reason, count)| format!("{} {reason}", HumanCount(*count)))
            .collect();
        write!(
            out,
            "\n{}: {} placed in {}, ",
            counted(summary.records, "record"),
            HumanCount(summary.placed),
            counted(summary.windows, "window")
        )?;
        if summary.skipped > 0 {
            write!(out, "{} skipped by --start, ", HumanCount(summary.skipped))?;
        }
        writeln!(out, "{}.", if reasons.is_empty() { "none diverted".into() } else { reasons.join(", ") })?;
        if summary.stopped {
            writeln!(out, "Stopped at the late record, as --on-late says. Open windows are not shown.")?;
        }
        Ok(())
    }
}
