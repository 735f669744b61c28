//! The table and the chart.

use std::fmt::Write;
use std::path::Path;

use crate::child::Cost;

/// One figure from each run.
#[derive(Clone, Default)]
pub struct Runs(pub Vec<f64>);

impl FromIterator<f64> for Runs {
    fn from_iter<I: IntoIterator<Item = f64>>(figures: I) -> Self {
        Self(figures.into_iter().collect())
    }
}

impl Runs {
    pub fn quantile(&self, share: f64) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted[((sorted.len() - 1) as f64 * share).round() as usize]
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    /// Each figure as a share of the other's from the same run.
    pub fn over(&self, other: &Self) -> Self {
        self.0
            .iter()
            .zip(&other.0)
            .map(|(figure, other)| figure / other)
            .collect()
    }

    /// The median, and the range.
    pub fn spread(&self) -> String {
        format!(
            "{:.2} ({:.2}–{:.2})",
            self.median(),
            self.quantile(0.0),
            self.quantile(1.0)
        )
    }

    pub fn millions(&self) -> String {
        format!("{:.2} M", self.median() / 1e6)
    }
}

pub fn rates(records: u64, costs: &[Cost]) -> Runs {
    costs
        .iter()
        .map(|cost| records as f64 / cost.seconds)
        .collect()
}

pub fn mib(costs: &[Cost]) -> Runs {
    costs.iter().map(|cost| cost.mib).collect()
}

pub fn figure(records: u64, costs: &[Cost]) -> String {
    format!(
        "{} records/s, {:.0} MiB",
        rates(records, costs).millions(),
        mib(costs).median()
    )
}

pub fn header() {
    println!("| Work | Median | Baseline | Ratio (range) | Result |\n|---|---|---|---|---|");
}

pub fn row(work: &str, figure: String, baseline: String, ratio: &Runs, result: String) {
    println!(
        "| {work} | {figure} | {baseline} | {} | {result} |",
        ratio.spread()
    );
}

pub fn chart(path: &Path, bars: &[(&str, f64)]) {
    let longest = bars.iter().map(|(_, rate)| *rate).fold(0.0, f64::max);
    let height = 48 + 30 * bars.len();
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 760 {height}\" width=\"760\" font-family=\"sans-serif\" font-size=\"13\" role=\"img\">\n\
         <rect width=\"760\" height=\"{height}\" rx=\"6\" fill=\"#fff\"/>\n\
         <text x=\"12\" y=\"24\" font-weight=\"bold\">Million records a second, in one-minute windows</text>\n"
    );
    for (index, (name, rate)) in bars.iter().enumerate() {
        let y = 40 + 30 * index;
        let width = rate / longest * 460.0;
        let colour = if name.starts_with("FlowX") {
            "#2b6cb0"
        } else {
            "#9aa4af"
        };
        let label = |x: f64, anchor: &str, text: &str| {
            format!(
                "<text x=\"{x:.0}\" y=\"{}\" text-anchor=\"{anchor}\">{text}</text>",
                y + 15
            )
        };
        let name = label(230.0, "end", name);
        let figure = label(248.0 + width, "start", &format!("{:.2}", rate / 1e6));
        writeln!(svg, "{name}<rect x=\"240\" y=\"{y}\" width=\"{width:.0}\" height=\"20\" rx=\"2\" fill=\"{colour}\"/>{figure}").unwrap();
    }
    std::fs::write(path, svg + "</svg>\n").unwrap();
}
