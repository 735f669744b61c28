//! A replay's results for a person: the windows as they close, then what was not placed, then a summary.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Seek, Write};

use flowx::Reason;
use indicatif::HumanCount;
use tempfile::SpooledTempFile;

use super::rules::{LaneRules, Rules};
use crate::results::{Diverted, Gaps, Summary, Totals, Window, label, meaning};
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
        Some(value) if value != 0.0 && !(1e-3..1e15).contains(&value.abs()) => {
            format!("{value:.5e}")
        }
        Some(value) => format!("{value:.6}")
            .trim_end_matches('0')
            .trim_end_matches('.')
            .to_owned(),
    }
}

impl Printer {
    pub fn new(has_key: bool, rules: &Rules, lanes: &[LaneRules]) -> Self {
        let has_value = lanes.iter().any(|lane| lane.keep.values);
        let names: Vec<_> = lanes
            .iter()
            .filter_map(|lane| lane.name.as_deref().map(printable))
            .collect();
        let texts = ["start", "end", "key"]
            .into_iter()
            .take(if has_key { 3 } else { 2 })
            .chain(rules.has_revisions().then_some("revision"));
        let numbers = ["count", "sum", "min", "max", "mean"]
            .into_iter()
            .take(if has_value { 5 } else { 1 });
        let numbers = numbers.chain(names.iter().map(AsRef::as_ref));
        let verdicts = ["complete", "missing"]
            .into_iter()
            .filter(|_| !names.is_empty());
        let left = |name| (name, Align::Left);
        let columns: Vec<_> = texts
            .map(left)
            .chain(numbers.map(|name| (name, Align::Right)))
            .chain(verdicts.map(left))
            .collect();
        Self {
            table: Table::new(&columns),
            has_key,
            diverted: BTreeMap::new(),
        }
    }

    pub fn window(&mut self, out: &mut Out, window: &Window<'_>) -> io::Result<()> {
        let Window { totals, shares, .. } = window;
        let mut cells = vec![window.start.to_string(), window.end.to_string()];
        cells.extend(self.has_key.then(|| label(&window.key)));
        cells.extend(
            window
                .revision
                .map(|of| format!("{}, {}", of.revision, of.run)),
        );
        cells.push(totals.count.to_string());
        if totals.sum.is_some() {
            cells.extend([totals.sum, totals.min, totals.max, totals.mean].map(number));
        }
        if let Some(shares) = shares {
            cells.extend(shares.inputs.values().map(|share| share.count.to_string()));
            cells.extend([
                if shares.complete { "yes" } else { "no" }.into(),
                shares.missing.join(", "),
            ]);
        }
        self.table.row(out, cells)?;
        self.members(out, None, totals)?;
        let mut inputs = shares.iter().flat_map(|shares| &shares.inputs);
        inputs.try_for_each(|(name, share)| self.members(out, Some(name), share))
    }

    fn members(&mut self, out: &mut Out, input: Option<&str>, totals: &Totals) -> io::Result<()> {
        for member in &totals.records {
            let input = input
                .map(|name| format!("{}, ", printable(name)))
                .unwrap_or_default();
            let place = member
                .place
                .map(|place| format!("{place}: "))
                .unwrap_or_default();
            let value = member
                .value
                .map(|value| format!("  {}", number(Some(value))))
                .unwrap_or_default();
            self.table
                .aside(out, format!("    {input}{place}{}{value}", member.time))?;
        }
        Ok(())
    }

    pub fn diverted(&mut self, diverted: &Diverted) -> io::Result<()> {
        let spool = self
            .diverted
            .entry(diverted.reason)
            .or_insert_with(|| BufWriter::new(SpooledTempFile::new(SPOOL_BYTES)));
        let place = diverted.whereabouts();
        let colon = if place.is_empty() { "" } else { ": " };
        writeln!(
            spool,
            "  {}{colon}{}",
            printable(&place),
            printable(&diverted.facts())
        )
    }

    pub fn finish(
        mut self,
        out: &mut Out,
        summary: &Summary,
        gaps: Option<&Gaps>,
    ) -> io::Result<()> {
        self.table.flush(out)?;
        for (reason, spool) in self.diverted {
            let count = summary.rejected.get(reason.as_str()).copied().unwrap_or(0);
            writeln!(
                out,
                "\n{} {reason} ({}):",
                HumanCount(count),
                meaning(reason)
            )?;
            let mut lines = spool.into_inner()?;
            lines.rewind()?;
            io::copy(&mut lines, out)?;
        }
        gaps.into_iter()
            .try_for_each(|gaps| print_gaps(out, gaps))?;
        print_inputs(out, summary)?;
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
        if let Some(incomplete) = summary.incomplete {
            write!(out, "{} of them incomplete, ", HumanCount(incomplete))?;
        }
        if summary.skipped > 0 {
            write!(out, "{} skipped by --start, ", HumanCount(summary.skipped))?;
        }
        writeln!(
            out,
            "{}.",
            if reasons.is_empty() {
                "none diverted".into()
            } else {
                reasons.join(", ")
            }
        )?;
        if summary.stopped {
            writeln!(
                out,
                "Stopped at the late record, as --on-late says. Open windows are not shown."
            )?;
        }
        Ok(())
    }
}

fn print_gaps(out: &mut Out, Gaps { gaps, incomplete }: &Gaps) -> io::Result<()> {
    if !gaps.is_empty() {
        let more = if *incomplete {
            ", and there may be more"
        } else {
            ""
        };
        writeln!(
            out,
            "\n{}{more}:",
            counted(gaps.len() as u64, "cadence gap")
        )?;
    }
    gaps.iter()
        .map(|gap| gap.cells())
        .try_for_each(|[name, from, to, length, usual]| {
            writeln!(
                out,
                "  {name}: silent for {length}, from {from} to {to}; the usual interval is {usual}"
            )
        })
}

fn print_inputs(out: &mut Out, summary: &Summary) -> io::Result<()> {
    let numbers =
        ["records", "placed", "diverted", "windows missed"].map(|name| (name, Align::Right));
    let mut table = Table::new(&[[("input", Align::Left)].as_slice(), &numbers].concat());
    if !summary.inputs.is_empty() {
        writeln!(out)?;
    }
    for (name, input) in &summary.inputs {
        let name = format!("{name}{}", if input.optional { " (optional)" } else { "" });
        let counts = [input.records, input.placed, input.diverted, input.missing];
        table.row(
            out,
            [name]
                .into_iter()
                .chain(counts.map(|count| HumanCount(count).to_string()))
                .collect(),
        )?;
    }
    table.flush(out)
}
