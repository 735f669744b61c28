//! Files for FlowX: streams as JSON Lines files, a step that writes a file for each window, and a side output.
//!
//! The feature `folders` adds a feed that reads CSV and JSON, and a sink that writes them. The feature `parquet` adds that format to both.

#[cfg(feature = "folders")]
mod feed;
#[cfg(feature = "folders")]
mod folder;
mod reader;
#[cfg(feature = "folders")]
pub mod records;
mod rejected;
mod sink;
#[cfg(feature = "folders")]
pub mod spelling;

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read as _, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use flowx_connect::PACKED_MESSAGEPACK;
pub use rejected::RejectedFile;
pub use sink::{FileContent, FileSink};
#[cfg(feature = "folders")]
pub use {feed::FileFeed, folder::FolderSink};

use flowx_connect::{
    Confirm, PAYLOAD, Publisher, Reader, Receipt, Source, SourceError, Stamped, Traits, with_stamp,
};

/// A directory in which each stream is a file, `name.jsonl`, with one JSON record to a line.
///
/// Only append to it. A line counts once it has its newline. An entry's id is its line number
/// and byte offset, and entries have no arrival time.
#[derive(Debug, Clone)]
pub struct Files {
    directory: PathBuf,
    is_finite: bool,
}

impl Files {
    /// Live streams in this directory: the end of a file is only its tail.
    pub fn new(directory: impl Into<PathBuf>) -> Self {
        Self {
            directory: directory.into(),
            is_finite: false,
        }
    }

    /// Declares the files complete. At the end of one, every window closes and its subscription ends.
    pub fn finite(self) -> Self {
        Self {
            is_finite: true,
            ..self
        }
    }

    /// The file of a stream. Characters that a file's name cannot safely have are percent-encoded.
    pub fn path(&self, stream: &str) -> PathBuf {
        let safe = |byte: u8| match byte {
            b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'.' | b'_' | b'-' => {
                char::from(byte).to_string()
            }
            _ => format!("%{byte:02X}"),
        };
        self.directory
            .join(stream.bytes().map(safe).collect::<String>() + ".jsonl")
    }
}

async fn blocking<T: Send + 'static, E: From<io::Error> + Send + 'static>(
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, E> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(io::Error::other)?
}

/// Makes the creation or renaming of a file in `directory` durable.
fn sync_directory(directory: &Path) -> io::Result<()> {
    if cfg!(unix) {
        File::open(directory)?.sync_all()
    } else {
        Ok(())
    }
}

#[async_trait]
impl Source for Files {
    fn traits(&self) -> Traits {
        let mut traits = Traits::new("JSON Lines files");
        traits.is_finite = self.is_finite;
        traits.keeps_stamps = true;
        traits
    }

    async fn open(&self, stream: &str) -> Result<Box<dyn Reader>, SourceError> {
        Ok(Box::new(reader::LineReader::new(
            self.path(stream),
            self.is_finite,
        )))
    }
}

#[async_trait]
impl Publisher for Files {
    /// The file is synced before this returns, so it needs no receipt.
    async fn publish(
        &self,
        stream: &str,
        field: &[u8],
        values: &[&[u8]],
        confirm: Confirm,
    ) -> Result<Option<Receipt>, SourceError> {
        if matches!(confirm, Confirm::Replicated(_)) {
            return Err(SourceError::unusable("a file has no replicas to wait for"));
        }
        if field == PACKED_MESSAGEPACK {
            return Err(SourceError::unusable(
                "a JSON Lines file cannot hold MessagePack; choose another packing",
            ));
        }
        let lines: Vec<u8> = values
            .iter()
            .flat_map(|value| [*value, b"\n"])
            .flatten()
            .copied()
            .collect();
        let directory = self.directory.clone();
        let path = self.path(stream);
        blocking(move || Ok(append(&directory, &path, &lines).map(|()| None)?)).await
    }

    /// A line has no room beside its JSON, so the stamp goes inside it, and the reader takes it out again.
    async fn publish_events(
        &self,
        stream: &str,
        events: &[Stamped<'_>],
    ) -> Result<Option<Receipt>, SourceError> {
        let line = |event: &Stamped<'_>| match event.stamp {
            Some(stamp) => with_stamp(event.payload, stamp),
            None => event.payload.to_owned(),
        };
        let lines: Vec<String> = events.iter().map(line).collect();
        let lines: Vec<&[u8]> = lines.iter().map(String::as_bytes).collect();
        self.publish(stream, PAYLOAD, &lines, Confirm::WithReceipt)
            .await
    }
}

fn append(directory: &Path, path: &Path, lines: &[u8]) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    let mut file = OpenOptions::new()
        .read(true)
        .append(true)
        .create(true)
        .open(path)?;
    if cfg!(unix) {
        file.lock()?;
    }
    let mut last = *b"\n";
    if file.metadata()?.len() == 0 {
        sync_directory(directory)?;
    } else {
        file.seek(SeekFrom::End(-1))?;
        file.read_exact(&mut last)?;
    }
    // A writer that died in the middle of a line must not spoil the next one too.
    file.write_all(if last == *b"\n" { b"" } else { b"\n" })?;
    file.write_all(lines)?;
    file.sync_data()
}
