//! Scans a page of entries, for the tests of how they become records.

mod diverted;
mod invoice;
mod layouts;
mod stages;
mod values;

use flowx::prelude::*;
use flowx::{Cursor, EntryId, FlowDefinition, Page, Reason};
use flowx_engine::windowing::{Checkpoint, END_OF_TIME, LaneCheckpoint};

use crate::support::{Tick, at};

type Fields<'a> = &'a [(&'a str, &'a [u8])];

struct Scanned<T> {
    records: Vec<(String, T)>,
    /// The time that placed each record.
    times: Vec<EventTime>,
    rejected: Vec<Rejected>,
    removed: Vec<(String, u64)>,
    /// What the checkpoint says of malformed records.
    causes: Vec<String>,
}

impl<T> Scanned<T> {
    fn values(self) -> Vec<T> {
        self.records.into_iter().map(|(_, record)| record).collect()
    }

    fn reasons(&self) -> Vec<(String, Reason)> {
        self.rejected
            .iter()
            .map(|rejected| (position(rejected.position()), rejected.reason()))
            .collect()
    }
}

/// Without the time of arrival, which is the same for all.
fn position(position: flowx::Position) -> String {
    position.to_string().split_once('-').unwrap().1.to_owned()
}

/// Scans entries that all arrive at second 100, to the end of time.
fn scan<T: Clone + 'static, F: FlowDefinition<Input = WindowBatch<T>>>(
    _flow: F,
    entries: &[Fields<'_>],
) -> Scanned<T> {
    let registration = F::registrations().remove(0);
    let mut page = Page::after(Cursor::default()).with_arrival_ids();
    for (index, fields) in (0..).zip(entries) {
        page.push_fields(
            EntryId::new(at(100).as_millis() as u64, index),
            fields.iter().map(|(name, value)| (name.as_bytes(), *value)),
        );
    }
    let lanes = vec![LaneCheckpoint::at(0, Cursor::default())];
    let mut checkpoint = Checkpoint {
        lanes,
        ..Checkpoint::default()
    };
    let mut scan = flowx_tests::unlimited_scan(&registration, checkpoint.clone(), Vec::new());
    scan.load(0, flowx_tests::decoded(&registration, page))
        .unwrap();

    let mut scanned = Scanned {
        records: Vec::new(),
        times: Vec::new(),
        rejected: Vec::new(),
        removed: Vec::new(),
        causes: Vec::new(),
    };
    for _ in 0..2 {
        while let Some(produced) = scan.next().unwrap() {
            let batches = produced
                .windows
                .iter()
                .map(|window| window.input.downcast_ref::<WindowBatch<T>>().unwrap());
            for record in batches.flat_map(WindowBatch::records) {
                scanned
                    .records
                    .push((position(record.position()), T::clone(record)));
                scanned.times.push(record.time());
            }
            scanned.rejected.extend(produced.rejected);
        }
        scan.advance(0, END_OF_TIME);
    }
    scan.measure_gaps(&mut checkpoint);
    scanned.causes = checkpoint
        .lanes
        .remove(0)
        .malformed
        .into_iter()
        .map(|found| found.cause)
        .collect();
    Scanned {
        removed: scan.mark().lanes.remove(0).removed.into_iter().collect(),
        ..scanned
    }
}

fn json(tick: &Tick) -> Vec<u8> {
    serde_json::to_vec(tick).unwrap()
}
