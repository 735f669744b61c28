//! Windows by key or input, and time, merged into ever coarser bars so that any number of them fits a page.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::input::Key;
use crate::results::{Time, Window, key_json};

/// Keys beyond the first so many share a row.
const MAX_ROWS: usize = 16;
const MAX_BARS: usize = 200;

/// One window, or several neighbours.
#[derive(Clone, Copy, Serialize)]
pub struct Bar {
    pub start: Time,
    pub end: Time,
    pub windows: u64,
    pub records: u64,
    /// How many of its windows lack a required input; in an input's row, that input.
    pub lacking: u64,
}

#[derive(Serialize)]
pub struct Row {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<String>,
    #[serde(serialize_with = "key_json")]
    pub key: Key,
    pub other_keys: bool,
    pub bars: Vec<Bar>,
}

#[derive(Default)]
struct Bars {
    /// Windows share a bar when their starts agree but for this many low bits.
    shift: u32,
    bars: BTreeMap<i64, Bar>,
}

impl Bars {
    fn insert(&mut self, bar: Bar) {
        let merge = |known: &mut Bar| {
            known.start = known.start.min(bar.start);
            known.end = known.end.max(bar.end);
            known.windows += bar.windows;
            known.records += bar.records;
            known.lacking += bar.lacking;
        };
        self.bars
            .entry(bar.start.0 >> self.shift)
            .and_modify(merge)
            .or_insert(bar);
    }

    fn add(&mut self, bar: Bar) {
        self.insert(bar);
        while self.bars.len() > MAX_BARS {
            self.shift += 1;
            std::mem::take(&mut self.bars)
                .into_values()
                .for_each(|bar| self.insert(bar));
        }
    }
}

#[derive(Default)]
pub struct Timeline {
    rows: BTreeMap<Key, Bars>,
    others: Bars,
    inputs: Vec<(String, Bars)>,
}

impl Timeline {
    pub fn add(&mut self, window: &Window<'_>) {
        if self.rows.len() < MAX_ROWS {
            self.rows.entry(window.key.clone()).or_default();
        }
        let bar = |records, lacks: bool| Bar {
            start: window.start,
            end: window.end,
            windows: 1,
            records,
            lacking: lacks.into(),
        };
        let is_incomplete = window
            .shares
            .as_ref()
            .is_some_and(|shares| !shares.complete);
        self.rows
            .get_mut(&window.key)
            .unwrap_or(&mut self.others)
            .add(bar(window.totals.count, is_incomplete));
        // Every window has every input.
        for (lane, (name, share)) in window
            .shares
            .iter()
            .flat_map(|shares| &shares.inputs)
            .enumerate()
        {
            if lane == self.inputs.len() {
                self.inputs.push(((*name).to_owned(), Bars::default()));
            }
            self.inputs[lane].1.add(bar(share.count, share.count == 0));
        }
    }

    /// The rows of keys, and those of inputs.
    pub fn rows(self) -> (Vec<Row>, Vec<Row>) {
        let row = |input, key, other_keys, bars: Bars| Row {
            input,
            key,
            other_keys,
            bars: bars.bars.into_values().collect(),
        };
        let others =
            (!self.others.bars.is_empty()).then(|| row(None, Key::new(), true, self.others));
        (
            self.rows
                .into_iter()
                .map(|(key, bars)| row(None, key, false, bars))
                .chain(others)
                .collect(),
            self.inputs
                .into_iter()
                .map(|(name, bars)| row(Some(name), Key::new(), false, bars))
                .collect(),
        )
    }
}
