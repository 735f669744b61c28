//! Lays the digest out for `templates/report.html`, which escapes every text and has no script.

use askama::Template;
use flowx_spec::format_duration;
use indicatif::HumanCount;

use super::Digest;
use super::arrivals::{Extent, Plot, Slice};
use super::axis::{Axis, Tick, Unit};
use super::cadence::Gap;
use super::timeline::Row;
use crate::replay::{Diverted, label, meaning};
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
        let (summary, gaps) = (digest.summary, &digest.cadence.gaps);
        let figures = [
            (summary.records, "records"),
            (summary.windows, "windows"),
            (summary.placed, "placed"),
            (summary.diverted(), "diverted"),
            (gaps.len() as u64, if digest.cadence.incomplete { "or more gaps" } else { "cadence gaps" }),
            (summary.peak_records, "resident at peak"),
        ];
        let reason = |(name, examples): (&&'static str, &Vec<Diverted>)| {
            let count = summary.rejected.get(name).copied().unwrap_or(0);
            let example = |one: &Diverted| {
                (
                    one.place.map(|place| place.to_string()).unwrap_or_default(),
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
        let gap = |gap: &Gap| {
            let to = if gap.open { "the end".into() } else { gap.to.to_string() };
            [
                name(&gap.key),
                gap.from.to_string(),
                to,
                format_duration(gap.to.0 - gap.from.0),
                format_duration(gap.usual_us),
            ]
        };
        Self {
            digest,
            title: digest
                .heading
                .input
                .as_ref()
                .map_or("Windows in event-time order".into(), |name| printable(name).into()),
            figures: figures.map(|(count, name)| (HumanCount(count).to_string(), name)).into(),
            timeline: timeline(&digest.timeline, gaps),
            charts: digest.arrivals.iter().flat_map(charts).collect(),
            reasons: digest.first_rejected.iter().map(reason).collect(),
            gaps: gaps.iter().map(gap).collect(),
        }
    }
}

fn name(key: &crate::input::Key) -> String {
    if key.is_empty() { "all records".into() } else { printable(&label(key)).into() }
}

fn timeline(rows: &[Row], gaps: &[Gap]) -> Option<Timeline> {
    let bars = || rows.iter().flat_map(|row| &row.bars);
    let (first, last) = (bars().map(|bar| bar.start).min()?, bars().map(|bar| bar.end).max()?);
    let axis = Axis::over([first.0, last.0].into_iter(), 130.0, 1090.0);
    let fullest = bars().map(|bar| bar.records as f64 / bar.windows as f64).fold(1.0, f64::max);
    let (mut labels, mut rects) = (Vec::new(), Vec::new());
    for (number, row) in (1_u32..).zip(rows) {
        let (base, full) = (
            f64::from(number) * ROW_HEIGHT,
            if row.other_keys { "other keys".into() } else { name(&row.key) },
        );
        let mut rect = |from: i64, to: i64, height: f64, class, tip| {
            let (x, height) = (axis.at(from), height.round());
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
            let tip = format!(
                "{} to {}: {} in {}",
                bar.start,
                bar.end,
                counted(bar.records, "record"),
                counted(bar.windows, "window")
            );
            rect(bar.start.0, bar.end.0, height, "window", tip);
        }
        for gap in gaps.iter().filter(|gap| !row.other_keys && gap.key == row.key) {
            rect(gap.from.0, gap.to.0, BAR_HEIGHT, "gap", format!("silent from {} to {}", gap.from, gap.to));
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
    let chart =
        |title, unit, y: Axis, values: fn(&Extent) -> [i64; 2], watermark: fn(&Slice) -> Option<i64>| {
            // A dot for each extreme: a path of no length, with round caps.
            let dots = |pick: fn(&Slice) -> Option<Extent>| -> String {
                let points = slices().filter_map(|slice| Some((x.at(slice.at), values(&pick(slice)?))));
                points.flat_map(|(x, values)| values.map(|value| format!("M{x} {}h0", y.at(value)))).collect()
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
                watermark: if line.is_empty() { String::new() } else { format!("M{}", line.join("L")) },
            }
        };
    let times = |extent: &Extent| [extent.earliest_us, extent.latest_us];
    let lag = |slice: &Slice| Some(slice.newest_us - slice.watermark_us?);
    let placed = slices().filter_map(|slice| slice.placed).flat_map(|extent| times(&extent));
    let behind = slices()
        .flat_map(|slice| [slice.placed, slice.rejected])
        .flatten()
        .map(|extent| extent.most_behind_us);
    [
        chart(
            "Event time against arrival",
            Unit::Time,
            Axis::over(placed.chain(slices().map(|slice| slice.newest_us)), 230.0, 10.0),
            times,
            |slice| slice.watermark_us,
        ),
        chart(
            "How far behind the newest record",
            Unit::Duration,
            Axis::over(behind.chain(slices().filter_map(lag)).chain([0, 1_000]), 230.0, 10.0),
            |extent| [extent.least_behind_us, extent.most_behind_us],
            lag,
        ),
    ]
}
