//! Rows as Parquet, by way of Arrow's arrays.

use std::fs::File;

use flowx_connect::rows::{Arrays, Cell, Column};
use flowx_connect::sink::SinkError;
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, GzipLevel};
use parquet::file::properties::WriterProperties;

/// One Parquet file that is being written.
pub(super) struct ParquetFile<'a> {
    writer: ArrowWriter<&'a File>,
    arrays: Arrays,
    columns: &'a [Column],
}

impl<'a> ParquetFile<'a> {
    pub fn new(
        file: &'a File,
        columns: &'a [Column],
        decimal_places: u8,
        is_gzip: bool,
    ) -> Result<Self, SinkError> {
        let arrays = Arrays { decimal_places };
        let compression = if is_gzip {
            Compression::GZIP(GzipLevel::default())
        } else {
            Compression::SNAPPY
        };
        let properties = WriterProperties::builder()
            .set_compression(compression)
            .build();
        // The arrays of no rows have the types of all the others.
        let schema = arrays
            .batch(columns, &[])
            .map_err(SinkError::unusable)?
            .schema();
        let writer =
            ArrowWriter::try_new(file, schema, Some(properties)).map_err(SinkError::unavailable)?;
        Ok(Self {
            writer,
            arrays,
            columns,
        })
    }

    pub fn write(&mut self, rows: &[Vec<Cell<'_>>]) -> Result<(), SinkError> {
        let batch = self
            .arrays
            .batch(self.columns, rows)
            .map_err(SinkError::refused)?;
        self.writer.write(&batch).map_err(SinkError::unavailable)
    }

    pub fn finish(self) -> Result<(), SinkError> {
        self.writer
            .close()
            .map(drop)
            .map_err(SinkError::unavailable)
    }
}
