//! A side output that appends to a JSON Lines file.

use std::collections::{HashSet, VecDeque};
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use flowx::{Rejected, SideOutput, StepError};
use xxhash_rust::xxh3::xxh3_128;

use super::{blocking, sync_directory};
use flowx_connect::RejectedRecord;

/// A repeat is looked for among this many of the last lines, which take about 3 MiB to remember.
const RECENT_LINES: usize = 50_000;
/// How much is read of what an earlier run or another process has written.
const RECENT_BYTES: u64 = 16 << 20;
const LINE_START: &[u8] = br#"{"key":"#;

/// A side output that appends each record to a file, as a line of JSON, and syncs it.
///
/// A line is a [`RejectedRecord`](flowx_connect::RejectedRecord). One that the last 50,000 lines already
/// have is not written again; after a restart, those within the last 16 MiB. A line that a crash tore
/// is replaced when its record comes again. To rotate the file, rename it.
///
/// ```
/// let side_output = flowx_files::RejectedFile::new("rejected.jsonl");
/// ```
#[derive(Clone)]
pub struct RejectedFile {
    path: Arc<Path>,
    recent: Arc<Mutex<Recent>>,
}

/// Digests of the file's last lines.
#[derive(Default)]
struct Recent {
    /// The file's length when they were taken.
    len: u64,
    order: VecDeque<u128>,
    digests: HashSet<u128>,
}

impl Recent {
    /// Returns whether the line is new.
    fn add(&mut self, line: &[u8]) -> bool {
        let digest = xxh3_128(line);
        if !self.digests.insert(digest) {
            return false;
        }
        self.order.push_back(digest);
        if self.order.len() > RECENT_LINES
            && let Some(oldest) = self.order.pop_front()
        {
            self.digests.remove(&oldest);
        }
        true
    }

    fn catch_up(&mut self, file: &mut File, len: u64) -> io::Result<()> {
        if len < self.len {
            *self = Self::default();
        }
        let from = self.len.max(len.saturating_sub(RECENT_BYTES));
        for line in read_at(file, from, len - from)?.split(|byte| *byte == b'\n') {
            self.add(line);
        }
        self.len = len;
        Ok(())
    }
}

impl RejectedFile {
    /// Appends to this file, which is created with its directory when the first record comes.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into().into(),
            recent: Arc::default(),
        }
    }

    fn append(&self, lines: &[Vec<u8>]) -> io::Result<()> {
        let mut remembered = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        // It is put back only on success, so that a failed write is never believed.
        let mut recent = std::mem::take(&mut *remembered);
        let directory = self
            .path
            .parent()
            .filter(|parent| *parent != Path::new(""))
            .unwrap_or(".".as_ref());
        fs::create_dir_all(directory)?;
        let mut file = OpenOptions::new()
            .read(true)
            .append(true)
            .create(true)
            .open(&self.path)?;
        if cfg!(unix) {
            // The host tries again. Waiting here for a frozen process would outlast the job.
            file.try_lock()?;
        }
        let len = end_last_line(&mut file)?;
        if len == 0 || recent.len == 0 {
            sync_directory(directory)?;
        }
        recent.catch_up(&mut file, len)?;

        let mut bytes = Vec::new();
        for line in lines.iter().filter(|line| recent.add(line)) {
            bytes.extend_from_slice(line);
            bytes.push(b'\n');
        }
        file.write_all(&bytes)?;
        // Even with nothing new: whoever wrote those lines may have died before syncing them.
        file.sync_data()?;
        recent.len += bytes.len() as u64;
        *remembered = recent;
        Ok(())
    }
}

fn read_at(file: &mut File, from: u64, len: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(from))?;
    file.take(len).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Leaves the file empty or ending in a newline, and returns its length.
///
/// A torn record was never acknowledged, so it is cut off and comes again. Anything else is kept.
fn end_last_line(file: &mut File) -> io::Result<u64> {
    let len = file.metadata()?.len();
    let mut start = len;
    while start > 0 {
        let from = start.saturating_sub(4096);
        let newline = memchr::memrchr(b'\n', &read_at(file, from, start - from)?);
        start = from + newline.map_or(0, |at| at as u64 + 1);
        if newline.is_some() {
            break;
        }
    }
    if start == len {
        Ok(len)
    } else if LINE_START.starts_with(&read_at(file, start, LINE_START.len() as u64)?) && cfg!(unix)
    {
        file.set_len(start).map(|()| start)
    } else {
        file.write_all(b"\n").map(|()| len + 1)
    }
}

impl SideOutput for RejectedFile {
    async fn write(&self, rejected: &[Rejected]) -> Result<(), StepError> {
        let this = self.clone();
        let lines = RejectedRecord::json_of(rejected)?;
        let written = blocking(move || this.append(&lines)).await;
        written.map_err(|error| format!("cannot write {}: {error}", self.path.display()).into())
    }
}

impl std::fmt::Debug for RejectedFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("RejectedFile").field(&self.path).finish()
    }
}
