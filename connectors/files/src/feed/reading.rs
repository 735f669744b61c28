//! Reads one file into batches of records, on a thread that may block.

use flowx::Reason;
use flowx_connect::SourceError;
use flowx_connect::feed::Records;
use flowx_connect::rows::RowType;
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_blocking};

use super::FileFeed;
use super::listing::Found;
use super::shape::Shape;
use crate::records::{self, Layout, Raw, ReadError};

const BATCH_BYTES: usize = 512 << 10;
/// How many rows, or bytes of them, show a file's decimal mark.
const SAMPLE_ROWS: usize = 1_000;
const SAMPLE_BYTES: usize = 16 << 20;

/// The thread ends soon after this is dropped.
pub(super) struct Batches {
    received: mpsc::Receiver<Records>,
    thread: JoinHandle<Result<(), SourceError>>,
}

impl Batches {
    /// Each row of the file is one record, so that their count is a place in the file.
    pub async fn next(&mut self) -> Result<Option<Records>, SourceError> {
        if let Some(records) = self.received.recv().await {
            return Ok(Some(records));
        }
        let ended = (&mut self.thread).await;
        ended
            .map_err(|_| SourceError::unusable("the reader of a file panicked; see the log"))??;
        Ok(None)
    }
}

pub(super) fn read_in_background(
    feed: &FileFeed,
    file: &Found,
    record: &RowType,
    skipped: u64,
) -> Batches {
    let (sender, received) = mpsc::channel(1);
    let reading = Reading {
        feed: feed.clone(),
        file: file.clone(),
        record: record.clone(),
        skipped,
        sender,
    };
    let thread = spawn_blocking(move || {
        let outcome = reading.read();
        if !reading.file.is_unchanged() {
            // The next run sees what has become of it.
            let name = &reading.file.name;
            return Err(SourceError::unavailable(format_args!(
                "the file {name} changed while it was being read"
            )));
        }
        outcome.map_err(SourceError::unusable)
    });
    Batches { received, thread }
}

struct Reading {
    feed: FileFeed,
    file: Found,
    record: RowType,
    skipped: u64,
    sender: mpsc::Sender<Records>,
}

impl Reading {
    fn read(&self) -> Result<(), ReadError> {
        let wanted: Vec<_> = self
            .record
            .columns()
            .iter()
            .map(|column| &*column.name)
            .collect();
        let layout = Layout {
            skips_unwanted: self.record.is_closed(),
            ..self.feed.layout.clone()
        };
        let mut rows =
            records::open_path(&self.file.path, |file| Box::new(file), &layout, &wanted)?;
        let mut raw = Raw::default();
        let mut sample = Vec::new();
        let mut bytes = 0;
        while sample.len() < SAMPLE_ROWS && bytes < SAMPLE_BYTES && rows.read(&mut raw)? {
            bytes += raw.size_in_memory();
            sample.push(raw.clone());
        }
        if sample.is_empty() {
            return Ok(());
        }
        let shape = Shape::new(
            &self.file.name,
            &self.record,
            &*rows,
            &sample,
            self.feed.mark,
        )?;
        let mut sample = sample.into_iter();
        let mut batch = Records::default();
        let mut json = Vec::new();
        for number in 0.. {
            match sample.next() {
                Some(sampled) => raw = sampled,
                None if rows.read(&mut raw)? => {}
                None => break,
            }
            if number < self.skipped {
                continue;
            } else if let Some((reason, why)) = raw
                .fault
                .as_ref()
                .filter(|_| raw.is_row() || raw.text.is_empty())
            {
                // What is wrong with JSON is left to the host's decoder, which knows what a log may say of it.
                self.add_fault(&mut batch, &raw, *reason, why, shape.delimiter());
            } else {
                shape.write(&raw, &mut json)?;
                batch.push(&json);
            }
            if batch.as_bytes().len() >= BATCH_BYTES && !self.send(std::mem::take(&mut batch)) {
                return Ok(());
            }
        }
        if !batch.is_empty() {
            self.send(batch);
        }
        Ok(())
    }

    /// The side output gets the row's place with its text. The cause reaches the log, and has neither.
    fn add_fault(
        &self,
        batch: &mut Records,
        raw: &Raw,
        reason: Reason,
        why: &str,
        delimiter: char,
    ) {
        let cells: Vec<_> = raw.cells().collect();
        let text = cells.join(&delimiter.to_string());
        let place = format!("{}, line {}: {text}", self.file.name, raw.line);
        let cause = match reason {
            Reason::Oversized => "it is over 32 MiB, the limit for a record of a file",
            _ => why,
        };
        batch.push_unreadable(place.as_bytes(), cause);
    }

    /// Returns whether to go on. What was read from a file that has changed meanwhile is never sent.
    fn send(&self, batch: Records) -> bool {
        self.file.is_unchanged() && self.sender.blocking_send(batch).is_ok()
    }
}
