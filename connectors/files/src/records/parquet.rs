//! Parquet, as one JSON object for each row.

use std::fs::File;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch, StringArray};
use arrow_json::WriterBuilder;
use arrow_json::writer::LineDelimited;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};

use super::{Layout, Raw, ReadError, Records};

const BATCH_ROWS: i64 = 1_024;
const BATCH_BYTES: i64 = 4 << 20;

pub(super) struct Rows {
    name: String,
    max_record: usize,
    wanted: Vec<String>,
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
    pub fn open(
        name: &str,
        file: File,
        layout: &Layout,
        wanted: &[&str],
    ) -> Result<Self, ReadError> {
        // Parquet's own types are few. Those that a writer has noted for Arrow would be many.
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let builder = ParquetRecordBatchReaderBuilder::try_new_with_options(file, options)
            .map_err(|error| damaged(name, error))?;
        let fields = builder.schema().fields().iter().enumerate();
        let kept =
            fields.filter(|(_, field)| !layout.skips_unwanted || wanted.contains(&&**field.name()));
        let columns = ProjectionMask::roots(builder.parquet_schema(), kept.map(|(place, _)| place));
        let groups = builder.metadata().row_groups().iter();
        let row_bytes = groups
            .map(|group| group.total_byte_size() / group.num_rows().max(1))
            .max();
        let rows = (BATCH_BYTES / row_bytes.unwrap_or(1).max(1)).clamp(1, BATCH_ROWS);
        let batches = builder
            .with_projection(columns)
            .with_batch_size(rows as usize)
            .build()
            .map_err(|error| damaged(name, error))?;
        Ok(Self {
            name: name.to_owned(),
            max_record: layout.max_record,
            wanted: wanted.iter().map(|name| name.to_string()).collect(),
            batches,
            lines: String::new(),
            next: 0,
            count: 0,
        })
    }

    /// Some writers do not mark their strings as such. Any other binary column comes in hexadecimal.
    fn with_text(&self, batch: RecordBatch) -> Result<RecordBatch, ReadError> {
        let mut columns = Vec::new();
        for (field, array) in batch.schema().fields().iter().zip(batch.columns()) {
            let name = field.name();
            let not_text = |_| {
                ReadError::unreadable(
                    &self.name,
                    format_args!("its column `{name}` is binary, and not text in UTF-8"),
                )
            };
            let array: ArrayRef = match array.as_binary_opt().filter(|_| self.wanted.contains(name))
            {
                Some(bytes) => {
                    Arc::new(StringArray::try_from_binary(bytes.clone()).map_err(not_text)?)
                }
                None => array.clone(),
            };
            columns.push((name.clone(), array));
        }
        if columns.is_empty() {
            return Ok(batch);
        }
        RecordBatch::try_from_iter(columns).map_err(|error| damaged(&self.name, error))
    }

    fn refill(&mut self) -> Result<bool, ReadError> {
        let Some(batch) = self.batches.next() else {
            return Ok(false);
        };
        let batch = self.with_text(batch.map_err(|error| damaged(&self.name, error))?)?;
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
