//! Reads a JSON Lines file. Each read opens it afresh, and checks that the cursor's line is still there.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read as _, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use flowx::{Cursor, EntryId, Page};
use tokio::time::{Instant, sleep};

use super::blocking;
use flowx_connect::{Limit, PAYLOAD, Read, Reader, STAMP, SourceError, split_stamp};

/// The longest line; the same as the largest value in Redis.
const MAX_LINE_BYTES: u64 = 512 << 20;
const POLL: Duration = Duration::from_millis(20);
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

pub(super) struct LineReader {
    path: PathBuf,
    is_finite: bool,
    /// The file's length before the last read.
    length: Option<u64>,
}

impl LineReader {
    pub fn new(path: PathBuf, is_finite: bool) -> Self {
        Self {
            path,
            is_finite,
            length: None,
        }
    }

    fn length_now(&self) -> Option<u64> {
        self.path.metadata().ok().map(|metadata| metadata.len())
    }
}

#[async_trait]
impl Reader for LineReader {
    async fn read(&mut self, after: Cursor, limit: Limit) -> Result<Read, SourceError> {
        self.length = self.length_now();
        let path = self.path.clone();
        let is_finite = self.is_finite;
        let page = blocking(move || read_page(&path, is_finite, after, limit)).await?;
        Ok(match (page.is_empty(), is_finite) {
            (false, _) => Read::Page(page),
            (true, true) => Read::End,
            (true, false) => Read::Idle,
        })
    }

    async fn wait(&mut self, _: Cursor, timeout: Duration) -> Result<(), SourceError> {
        let until = Instant::now() + timeout;
        while self.length_now() == self.length && Instant::now() < until {
            sleep(POLL.min(timeout)).await;
        }
        Ok(())
    }
}

fn read_page(
    path: &Path,
    is_finite: bool,
    after: Cursor,
    limit: Limit,
) -> Result<Page, SourceError> {
    let mut page = Page::after(after);
    let file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            return match (after.ordinal, is_finite) {
                (0, false) => Ok(page),
                (0, true) => Err(SourceError::unusable(format_args!(
                    "{} does not exist; check the directory and the source's name",
                    path.display()
                ))),
                _ => Err(SourceError::rewound("its file does not exist")),
            };
        }
        other => other?,
    };
    // A finite file's last line needs no newline, so one that the relay is still writing would be taken for whole.
    if is_finite && cfg!(unix) {
        file.lock_shared()?;
    }
    let number = after.id.major().max(1);
    let offset = after.id.minor();
    let mut lines = Lines {
        file: BufReader::with_capacity(64 << 10, file),
        is_finite,
        number,
        offset,
        line: Vec::new(),
    };
    lines.file.seek(SeekFrom::Start(offset))?;
    if let Some(hash) = after.hash {
        let mut again = Page::after(Cursor::default());
        lines.next_into(&mut again)?;
        if (again.end().id, again.end().hash) != (after.id, Some(hash)) {
            return Err(SourceError::rewound(format_args!(
                "line {number} is not the one that was read"
            )));
        }
    }
    while page.len() < limit.entries && page.bytes() < limit.bytes && lines.next_into(&mut page)? {}
    Ok(page)
}

struct Lines {
    file: BufReader<File>,
    is_finite: bool,
    /// Of the next line.
    number: u64,
    offset: u64,
    line: Vec<u8>,
}

impl Lines {
    /// Appends the next line that is not blank; `false` when no whole one is left.
    fn next_into(&mut self, page: &mut Page) -> Result<bool, SourceError> {
        loop {
            self.line.clear();
            let length = self
                .file
                .by_ref()
                .take(MAX_LINE_BYTES)
                .read_until(b'\n', &mut self.line)? as u64;
            if length == MAX_LINE_BYTES {
                return Err(SourceError::unusable(format_args!(
                    "line {} has 512 MiB or more; check that the file is JSON Lines",
                    self.number
                )));
            } else if length == 0 || !(self.is_finite || self.line.ends_with(b"\n")) {
                return Ok(false);
            }
            let id = EntryId::new(self.number, self.offset);
            self.number += 1;
            self.offset += length;
            let line = self
                .line
                .strip_prefix(BYTE_ORDER_MARK)
                .unwrap_or(&self.line);
            let line = line.strip_suffix(b"\n").unwrap_or(line);
            if !line.trim_ascii().is_empty() {
                let line = line.strip_suffix(b"\r").unwrap_or(line);
                match split_stamp(line) {
                    Some((stamp, json)) => page
                        .push_fields(id, [(PAYLOAD, json.as_bytes()), (STAMP, stamp.as_bytes())]),
                    None => page.push(id, line),
                }
                return Ok(true);
            }
        }
    }
}
