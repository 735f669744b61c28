//! Lays the digest out for `templates/report.html`, which escapes every text and has no script.

use askama::Template;
use indicatif::HumanCount;

use super::Digest;
use super::arrivals::{Extent, Plot, Slice};
use super::axis::{Axis, Tick, Unit};
use super::timeline::Row;
use crate::results::{Diverted, InputSummary, meaning, source_name};
use crate::terminal::{counted, printable};

const ROW_HEIGHT: f64 = 30.0;
const BAR_HEIGHT: f64 = 23.0;
const LABEL_LETTERS: usize = 16;

#[derive(Template)]
#[template(path = "report.html")]
pub struct Page<'a> {
    digest: &'a Digest<'a>,
    title: String,
    figures: Vec<(String, &'static str)>,
    timeline: Option<Timeline>,
    /// Each input's name, counts and options.
    inputs: Vec<(String, [String; 4], String)>,
    /// What has a cadence.
    source: &'static str,
    charts: Vec<Chart>,
    reasons: Vec<Reason>,
    gaps: Vec<[String; 5]>,
}

struct Rect {
    x: f64,
    y: f64,
    width: f64,
    height: f64,
    class: &'static str,
    tip: String,
}

struct Timeline {
    span: String,
    height: f64,
    is_merged: bool,
    has_empty: bool,
    ticks: Vec<Tick>,
    /// Each row's baseline, short name and full name.
    labels: Vec<(f64, String, String)>,
    rects: Vec<Rect>,
}

/// Each of `range`, `placed`, `rejected` and `watermark` is an SVG path.
struct Chart {
    title: &'static str,
    x_title: &'static str,
    x_ticks: Vec<Tick>,
    y_ticks: Vec<Tick>,
    range: String,
    placed: String,
    rejected: String,
    watermark: String,
}

struct Reason {
    name: &'static str,
    meaning: &'static str,
    count: String,
    percent: f64,
    is_cut: bool,
    examples: Vec<(String, String)>,
}

impl<'a> Page<'a> {
    pub fn of(digest: &'a Digest<'a>) -> Self {
        let summary = digest.summary;
        let gaps = &digest.cadence.gaps;
        let figures = [
            (summary.records, "records"),
            (summary.windows, "windows"),
            (summary.placed, "placed"),
            (summary.diverted(), "diverted"),
            (
                gaps.len() as u64,
                if digest.cadence.incomplete {
                    "or more gaps"
                } else {
                    "cadence gaps"
                },
            ),
            (summary.peak_records, "resident at peak"),
        ];
        let mut figures = figures.to_vec();
        figures.splice(2..2, summary.incomplete.map(|count| (count, "incomplete")));
        let reason = |(name, examples): (&&'static str, &Vec<Diverted>)| {
            let count = summary.rejected.get(name).copied().unwrap_or(0);
            let example = |one: &Diverted| {
                (
                    printable(&one.whereabouts()).into_owned(),
                    printable(&one.facts()).into_owned(),
                )
            };
            Reason {
                name,
                meaning: examples.first().map_or("", |first| meaning(first.reason)),
                count: HumanCount(count).to_string(),
                percent: (count as f64 * 100.0 / summary.diverted() as f64).ceil(),
                is_cut: count > examples.len() as u64,
                examples: examples.iter().map(example).collect(),
            }
        };
        let inputs = summary
            .inputs
            .iter()
            .zip(digest.heading.input_options.values());
        let input = |((name, input), options): ((&String, &InputSummary), &Vec<String>)| {
            let counts = [input.records, input.placed, input.diverted, input.missing];
            let counts = counts.map(|count| HumanCount(count).to_string());
            (
                printable(name).into(),
                counts,
                printable(&options.join(", ")).into(),
            )
        };
        Self {
            digest,
            title: digest
                .heading
                .input
                .as_ref()
                .map_or("Windows in event-time order".into(), |name| {
                    printable(name).into()
                }),
            figures: figures
                .into_iter()
                .map(|(count, name)| (HumanCount(count).to_string(), name))
                .collect(),
            timeline: timeline(digest),
            inputs: inputs.map(input).collect(),
            source: if summary.inputs.is_empty() {
                "key"
            } else {
                "input"
            },
            charts: digest.arrivals.iter().flat_map(charts).collect(),
            reasons: digest.first_rejected.iter().map(reason).collect(),
            gaps: gaps.iter().map(|gap| gap.cells()).collect(),
        }
    }
}

fn timeline(digest: &Digest<'_>) -> Option<Timeline> {
    let rows: Vec<_> = digest.timeline.iter().chain(&digest.inputs).collect();
    let bars = || rows.iter().flat_map(|row| &row.bars);
    let first = bars().map(|bar| bar.start).min()?;
    let last = bars().map(|bar| bar.end).max()?;
    let axis = Axis::over([first.0, last.0].into_iter(), 130.0, 1090.0);
    let fullest = |rows: &[Row]| {
        let bars = rows.iter().flat_map(|row| &row.bars);
        bars.map(|bar| bar.records as f64 / bar.windows as f64)
            .fold(1.0, f64::max)
    };
    let fullest_key = fullest(&digest.timeline);
    let mut labels = Vec::new();
    let mut rects = Vec::new();
    for (number, row) in (1_u32..).zip(&rows) {
        let base = f64::from(number) * ROW_HEIGHT;
        let full = if row.other_keys {
            "other keys".into()
        } else {
            source_name(row.input.as_deref(), &row.key)
        };
        // Inputs differ in rate by orders of magnitude, so each has a scale of its own.
        let fullest = if row.input.is_some() {
            fullest(std::slice::from_ref(row))
        } else {
            fullest_key
        };
        let mut rect = |from: i64, to: i64, height: f64, class, tip| {
            let x = axis.at(from);
            let height = height.round();
            let width = axis.at(to) - x;
            rects.push(Rect {
                x,
                y: base - height,
                width: (width - (width / 8.0).min(2.0)).max(1.0),
                height,
                class,
                tip,
            });
        };
        for bar in &row.bars {
            let height = (BAR_HEIGHT * bar.records as f64 / bar.windows as f64 / fullest).max(2.0);
            let mut tip = format!(
                "{} to {}: {} in {}",
                bar.start,
                bar.end,
                counted(bar.records, "record"),
                counted(bar.windows, "window")
            );
            if bar.lacking > 0 {
                let fault = if row.input.is_some() {
                    "without this input"
                } else {
                    "incomplete"
                };
                tip += &format!(", {} {fault}", HumanCount(bar.lacking));
            }
            let (height, class) = match (bar.records, bar.lacking, &row.input) {
                (0, 0, _) => (BAR_HEIGHT, "empty"),
                (_, 0, _) => (height, "window"),
                (0, _, Some(_)) => (BAR_HEIGHT, "missing"),
                _ => (height.max(6.0), "window incomplete"),
            };
            rect(bar.start.0, bar.end.0, height, class, tip);
        }
        let gaps = digest.cadence.gaps.iter();
        for gap in
            gaps.filter(|gap| !row.other_keys && (&gap.input, &gap.key) == (&row.input, &row.key))
        {
            rect(
                gap.from.0,
                gap.to.0,
                BAR_HEIGHT,
                "gap",
                format!("silent from {} to {}", gap.from, gap.to),
            );
        }
        let short = match full.char_indices().nth(LABEL_LETTERS) {
            Some((cut, _)) => format!("{}…", &full[..cut]),
            None => full.clone(),
        };
        labels.push((base - 6.0, short, full));
    }
    Some(Timeline {
        span: format!("{first} to {last}"),
        height: rows.len() as f64 * ROW_HEIGHT + 4.0,
        is_merged: bars().any(|bar| bar.windows > 1),
        has_empty: rects.iter().any(|rect| rect.class == "empty"),
        ticks: axis.ticks(Unit::Time, 9),
        labels,
        rects,
    })
}

/// The second chart is the first with its diagonal taken out, as on a long input seconds vanish beside hours.
fn charts(plot: &Plot) -> [Chart; 2] {
    let slices = || plot.slices.iter();
    let x = Axis::over(slices().map(|slice| slice.at), 78.0, 510.0);
    let (x_unit, x_title) = if plot.by_clock {
        (Unit::Time, "time of arrival")
    } else {
        (Unit::Count, "records, in order of arrival")
    };
    let chart = |title,
                 unit,
                 y: Axis,
                 values: fn(&Extent) -> [i64; 2],
                 watermark: fn(&Slice) -> Option<i64>| {
        // A dot for each extreme: a path of no length, with round caps.
        let dots = |pick: fn(&Slice) -> Option<Extent>| -> String {
            let points = slices().filter_map(|slice| Some((x.at(slice.at), values(&pick(slice)?))));
            points
                .flat_map(|(x, values)| values.map(|value| format!("M{x} {}h0", y.at(value))))
                .collect()
        };
        let range = |slice: &Slice| {
            let [from, to] = values(&slice.placed?).map(|value| y.at(value));
            Some(format!("M{} {from}V{to}", x.at(slice.at)))
        };
        let line: Vec<_> = slices()
            .filter_map(|slice| Some(format!("{} {}", x.at(slice.at), y.at(watermark(slice)?))))
            .collect();
        Chart {
            title,
            x_title,
            x_ticks: x.ticks(x_unit, 5),
            y_ticks: y.ticks(unit, 6),
            range: slices().filter_map(range).collect(),
            placed: dots(|slice| slice.placed),
            rejected: dots(|slice| slice.rejected),
            watermark: if line.is_empty() {
                String::new()
            } else {
                format!("M{}", line.join("L"))
            },
        }
    };
    let times = |extent: &Extent| [extent.earliest_us, extent.latest_us];
    let lag = |slice: &Slice| Some(slice.newest_us - slice.watermark_us?);
    let placed = slices()
        .filter_map(|slice| slice.placed)
        .flat_map(|extent| times(&extent));
    let behind = slices()
        .flat_map(|slice| [slice.placed, slice.rejected])
        .flatten()
        .map(|extent| extent.most_behind_us);
    [
        chart(
            "Event time against arrival",
            Unit::Time,
            Axis::over(
                placed.chain(slices().map(|slice| slice.newest_us)),
                230.0,
                10.0,
            ),
            times,
            |slice| slice.watermark_us,
        ),
        chart(
            "How far behind the newest record",
            Unit::Duration,
            Axis::over(
                behind.chain(slices().filter_map(lag)).chain([0, 1_000]),
                230.0,
                10.0,
            ),
            |extent| [extent.least_behind_us, extent.most_behind_us],
            lag,
        ),
    ]
}
