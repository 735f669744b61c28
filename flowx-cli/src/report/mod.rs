//! `--output DIR`: every result as JSON Lines, and a digest of bounded size as JSON and as a page.

mod arrivals;
mod axis;
mod page;
mod timeline;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use askama::Template;
use serde::Serialize;

use crate::error::Error;
use crate::files::Draft;
use crate::results::{Diverted, Gaps, Observer, Seen, Summary, Window};
use arrivals::Arrivals;
use timeline::Timeline;

/// How many diverted records of each reason the digest shows.
const EXAMPLES: usize = 50;

/// What was replayed, and how.
#[derive(Serialize)]
pub struct Heading {
    /// The input's name. `None` when the order of arrival is ignored, so that only content matters.
    pub input: Option<String>,
    #[serde(serialize_with = "as_object")]
    pub options: Vec<(&'static str, String)>,
    pub gap_factor: f64,
    /// What each named input has of its own, in order of name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub input_options: BTreeMap<String, Vec<String>>,
    /// Whether records are read in one order of arrival, which can be drawn.
    #[serde(skip)]
    pub has_order: bool,
}

fn as_object<S: serde::Serializer>(
    pairs: &[(&str, String)],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().map(|(key, value)| (key, value)))
}

pub struct Report {
    directory: PathBuf,
    results: Draft,
    heading: Heading,
    timeline: Timeline,
    arrivals: Arrivals,
    examples: BTreeMap<&'static str, Vec<Diverted>>,
}

/// The content of `report.json`, and all that the page is drawn from.
#[derive(Serialize)]
struct Digest<'a> {
    report_version: u32,
    #[serde(flatten)]
    heading: &'a Heading,
    summary: &'a Summary,
    timeline: Vec<timeline::Row>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    inputs: Vec<timeline::Row>,
    arrivals: Option<arrivals::Plot>,
    first_rejected: &'a BTreeMap<&'static str, Vec<Diverted>>,
    cadence: Gaps,
}

impl Report {
    pub fn create(directory: &Path, heading: Heading) -> Result<Self, Error> {
        let results = Draft::create(directory, "results.jsonl")?;
        Ok(Self {
            directory: directory.to_owned(),
            results,
            heading,
            timeline: Default::default(),
            arrivals: Default::default(),
            examples: Default::default(),
        })
    }

    /// Adds a line to `results.jsonl`.
    pub fn result(&mut self, result: &impl Serialize) -> std::io::Result<()> {
        serde_json::to_writer(&mut self.results.writer, result)?;
        self.results.writer.write_all(b"\n")
    }

    /// Writes the files, and returns the page's path.
    pub fn finish(mut self, summary: &Summary, cadence: Gaps) -> Result<PathBuf, Error> {
        self.result(summary)?;
        let (timeline, inputs) = self.timeline.rows();
        let digest = Digest {
            report_version: 1,
            heading: &self.heading,
            summary,
            timeline,
            inputs,
            arrivals: self.arrivals.plot().filter(|_| self.heading.has_order),
            first_rejected: &self.examples,
            cadence,
        };
        let mut json = Draft::create(&self.directory, "report.json")?;
        serde_json::to_writer_pretty(&mut json.writer, &digest).map_err(std::io::Error::from)?;
        json.writer.write_all(b"\n")?;
        let mut html = Draft::create(&self.directory, "report.html")?;
        page::Page::of(&digest).write_into(&mut html.writer)?;
        self.results.finish()?;
        json.finish()?;
        html.finish()
    }
}

impl Observer for Report {
    fn record(&mut self, seen: &Seen<'_>) {
        self.arrivals.add(seen);
    }

    fn window(&mut self, window: &Window<'_>) -> Result<(), Error> {
        // The timeline draws each window once.
        if window
            .revision
            .is_none_or(|revision| revision.run == flowx::Run::OnTime)
        {
            self.timeline.add(window);
        }
        Ok(self.result(window)?)
    }

    fn diverted(&mut self, diverted: &Diverted) -> Result<(), Error> {
        let examples = self.examples.entry(diverted.reason.as_str()).or_default();
        if examples.len() < EXAMPLES {
            examples.push(diverted.clone());
        }
        Ok(self.result(diverted)?)
    }
}
