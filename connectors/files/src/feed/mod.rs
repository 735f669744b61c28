//! Files as a feed: one, those that match a pattern, or those in a folder.

mod listing;
mod reading;
mod run;
mod shape;

use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use encoding_rs::Encoding;
use flowx::Delivery;
use flowx_connect::feed::{Feed, FeedTraits, Tap};
use flowx_connect::{Code, Error, SourceError};

use crate::records::{Format, Layout, Voice};
use crate::spelling::Mark;

const MAX_RECORD_BYTES: usize = 32 << 20;

/// Reads CSV, JSON Lines, JSON and Parquet files, plain or in gzip, each once and in order of name.
///
/// The content of a file shows its format. A restart goes on at the file and the row.
///
/// ```
/// let every_export = flowx_files::FileFeed::new("exports/*.csv.gz");
/// let as_they_come = flowx_files::FileFeed::new("incoming").watch();
/// ```
#[derive(Debug, Clone)]
pub struct FileFeed {
    place: PathBuf,
    /// For a watched place, how long a file must stay the same before it is read.
    settle: Option<Duration>,
    layout: Layout,
    mark: Option<Mark>,
}

fn spell_option(name: &str, value: &str) -> String {
    let method = if name == "path" { "records_at" } else { name };
    match value {
        "" => format!("`.{method}`"),
        value => format!("`.{method}({value:?})`"),
    }
}

impl FileFeed {
    /// A file, a folder with all that is below it, or a pattern such as `logs/**/*.jsonl`.
    ///
    /// The feed ends after the last file, which closes every window.
    pub fn new(place: impl Into<PathBuf>) -> Self {
        Self {
            place: place.into(),
            settle: None,
            layout: Layout {
                format: None,
                delimiter: None,
                encoding: None,
                path: None,
                max_record: MAX_RECORD_BYTES,
                skips_unwanted: false,
                voice: Voice {
                    option: spell_option,
                    note: |note| tracing::info!("{}", flowx_connect::one_line(note)),
                },
            },
            mark: None,
        }
    }

    /// Never ends, and reads each new file once it has stayed the same for two seconds.
    pub fn watch(self) -> Self {
        self.watch_settled(Duration::from_secs(2))
    }

    /// The same with another time. Zero suits files that are renamed into place when they are complete.
    pub fn watch_settled(mut self, time: Duration) -> Self {
        self.settle = Some(time);
        self
    }

    /// Names the format of text whose content does not show it.
    pub fn format(mut self, format: Format) -> Self {
        self.layout.format = Some(format);
        self
    }

    /// Names the ASCII character between cells, such as `b' '`.
    pub fn delimiter(mut self, delimiter: u8) -> Result<Self, Error> {
        if !delimiter.is_ascii() || matches!(delimiter, b'"' | b'\r' | b'\n') {
            return Err(Error::new(
                Code::Config,
                "a delimiter is an ASCII character other than a quote or a line break",
            ));
        }
        self.layout.delimiter = Some(char::from(delimiter));
        Ok(self)
    }

    /// Names the encoding of files that are not UTF-8 and have no byte-order mark, such as `windows-1252`.
    pub fn encoding(mut self, name: &str) -> Result<Self, Error> {
        let unknown = || {
            Error::new(
                Code::Config,
                "an encoding has a name such as windows-1252, shift_jis or utf-16le",
            )
        };
        self.layout.encoding =
            Some(Encoding::for_label_no_replacement(name.as_bytes()).ok_or_else(unknown)?);
        Ok(self)
    }

    /// Names the array of records in a JSON document, by its dotted path.
    pub fn records_at(mut self, path: impl Into<String>) -> Self {
        self.layout.path = Some(path.into());
        self
    }

    /// Names the decimal mark of CSV files in which a number such as `1,234` could have either.
    pub fn decimal(mut self, mark: Mark) -> Self {
        self.mark = Some(mark);
        self
    }
}

#[async_trait]
impl Feed for FileFeed {
    fn traits(&self) -> FeedTraits {
        let mut traits = FeedTraits::with_history("files", Delivery::ExactlyOnce);
        traits.is_finite = self.settle.is_none();
        traits
    }

    async fn run(&self, tap: &mut Tap) -> Result<(), SourceError> {
        run::Run::new(self, tap)?.read_all().await
    }
}
