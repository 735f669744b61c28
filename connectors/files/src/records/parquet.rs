//! Parquet, as one JSON object for each row.

use std::fs::File;

use arrow_json::WriterBuilder;
use arrow_json::writer::LineDelimited;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};

use super::{Layout, Raw, ReadError, Records};

const BATCH_ROWS: usize = 1_024;

pub(super) struct Rows {
    name: String,
    max_record: usize,
    batches: ParquetRecordBatchReader,
    /// The rows of one batch as JSON Lines, and where the next of them begins.
    lines: String,
    next: usize,
    count: u64,
}

fn damaged(name: &str, cause: impl std::fmt::Display) -> ReadError {
    ReadError::unreadable(
        name,
        format_args!("it is damaged or unfinished Parquet ({cause})"),
    )
}

impl Rows {
    pub fn open(name: &str, file: File, layout: &Layout) -> Result<Self, ReadError> {
        let batches = ParquetRecordBatchReaderBuilder::try_new(file)
            .and_then(|builder| builder.with_batch_size(BATCH_ROWS).build())
            .map_err(|error| damaged(name, error))?;
        Ok(Self {
            name: name.to_owned(),
            max_record: layout.max_record,
            batches,
            lines: String::new(),
            next: 0,
            count: 0,
        })
    }

    fn refill(&mut self) -> Result<bool, ReadError> {
        let Some(batch) = self.batches.next() else {
            return Ok(false);
        };
        let batch = batch.map_err(|error| damaged(&self.name, error))?;
        let mut writer = WriterBuilder::new()
            .with_explicit_nulls(true)
            .build::<_, LineDelimited>(Vec::new());
        writer
            .write(&batch)
            .map_err(|error| ReadError::unreadable(&self.name, error))?;
        self.lines =
            String::from_utf8(writer.into_inner()).map_err(|error| damaged(&self.name, error))?;
        self.next = 0;
        Ok(true)
    }
}

impl Records for Rows {
    fn read(&mut self, raw: &mut Raw) -> Result<bool, ReadError> {
        loop {
            if let Some((line, _)) = self.lines[self.next..].split_once('\n') {
                self.next += line.len() + 1;
                self.count += 1;
                if raw.begin(self.count, line.len(), self.max_record) {
                    raw.text.push_str(line);
                }
                return Ok(true);
            } else if !self.refill()? {
                return Ok(false);
            }
        }
    }

    fn has_fixed_fields(&self) -> bool {
        true
    }
}
