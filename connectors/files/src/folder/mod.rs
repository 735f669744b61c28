//! A folder as a sink. Each epoch becomes one file in each of the folders that its rows belong in.

mod csv;
#[cfg(feature = "parquet")]
mod parquet;
mod partition;
mod staging;
mod writer;

use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use flowx_connect::sink::{Opening, Sink, SinkError, SinkTraits, Writer};
use partition::Level;
pub(crate) use partition::NULL_FOLDER;

/// Writes rows as files, exactly once. A reader never sees half a file.
///
/// ```
/// # use std::time::Duration;
/// let sink = flowx_files::FolderSink::csv("archive")
///     .by_date("window_start")
///     .by_field("region")
///     .roll_after(Duration::from_secs(600));
/// ```
#[derive(Debug, Clone)]
pub struct FolderSink {
    folder: PathBuf,
    format: Format,
    is_gzip: bool,
    levels: Vec<Level>,
    roll_after: Duration,
    roll_at: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Format {
    Csv,
    JsonLines,
    #[cfg(feature = "parquet")]
    Parquet {
        decimal_places: u8,
    },
}

impl FolderSink {
    fn new(folder: PathBuf, format: Format) -> Self {
        Self {
            folder,
            format,
            is_gzip: false,
            levels: Vec::new(),
            roll_after: Duration::from_secs(60),
            roll_at: 32 << 20,
        }
    }

    /// CSV files with a header. Text that a spreadsheet would take for a formula gets a `'` in front.
    pub fn csv(folder: impl Into<PathBuf>) -> Self {
        Self::new(folder.into(), Format::Csv)
    }

    /// JSON Lines files.
    pub fn json_lines(folder: impl Into<PathBuf>) -> Self {
        Self::new(folder.into(), Format::JsonLines)
    }

    /// Parquet files, compressed with Snappy. A decimal has 18 places after its point, and 20 before.
    #[cfg(feature = "parquet")]
    pub fn parquet(folder: impl Into<PathBuf>) -> Self {
        Self::parquet_with_places(folder, 18)
    }

    /// The same, with so many of a decimal's 38 digits after its point. A row whose decimal does not fit is refused, and never rounded.
    #[cfg(feature = "parquet")]
    pub fn parquet_with_places(folder: impl Into<PathBuf>, decimal_places: u8) -> Self {
        let decimal_places = decimal_places.min(38);
        Self::new(folder.into(), Format::Parquet { decimal_places })
    }

    /// Compresses with gzip: whole files of text, and the pages of Parquet.
    pub fn gzip(mut self) -> Self {
        self.is_gzip = true;
        self
    }

    /// Adds a level of folders such as `date=2026-01-31`, by the day in UTC of a time or a date.
    pub fn by_date(mut self, field: impl Into<String>) -> Self {
        self.levels.push(Level::Date(field.into()));
        self
    }

    /// Adds a level of folders such as `region=north`. As in Hive, the files then leave that column out.
    pub fn by_field(mut self, field: impl Into<String>) -> Self {
        self.levels.push(Level::Field(field.into()));
        self
    }

    /// How long rows are gathered for one file. The default is a minute.
    pub fn roll_after(mut self, time: Duration) -> Self {
        self.roll_after = time;
        self
    }

    /// How many bytes of rows, as JSON, end a file sooner. The default is 32 MiB, and the most is 256 MiB.
    pub fn roll_at(mut self, bytes: usize) -> Self {
        self.roll_at = bytes;
        self
    }
}

#[async_trait]
impl Sink for FolderSink {
    fn traits(&self) -> SinkTraits {
        let mut traits = SinkTraits::two_phase("a folder");
        traits.max_rows = usize::MAX;
        traits.max_bytes = self.roll_at;
        traits.gather = self.roll_after;
        traits
    }

    async fn open(&self, opening: Opening<'_>) -> Result<Box<dyn Writer>, SinkError> {
        Ok(Box::new(writer::FolderWriter::new(self, opening)?))
    }
}
