//! One run of a file feed: decides which files to read, and from which row.
//!
//! Each file has a note under its name, with a hash of its content and how many of its rows have been given.
//!
//! - A file whose content differs from its note stops the feed, since nothing tells which rows are new.
//! - The note of a file that has gone is kept for a while, under a key that no file can have. If its content turns up again, under any name, it is the same file.
//! - Other content under the name of a file that has gone is a new file.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use flowx_connect::SourceError;
use flowx_connect::feed::{MAX_NOTES, Tap};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::FileFeed;
use super::listing::{Found, Stamp, list};
use super::reading::read_in_background;
use crate::blocking;

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// It stands between the name and the hash in the key of a file that has gone.
const GONE: &str = "//";
const REMEMBERED_SECONDS: u64 = 7 * 86_400;

#[derive(Clone, Serialize, Deserialize)]
struct Note {
    stamp: Stamp,
    hash: u64,
    rows: u64,
    is_finished: bool,
    /// In seconds since 1970.
    gone_since: Option<u64>,
}

/// A file of a watched place that may still be being written.
struct Sighting {
    stamp: Stamp,
    since: Instant,
    has_changed: bool,
}

pub(super) struct Run<'a> {
    feed: &'a FileFeed,
    tap: &'a mut Tap,
    notes: BTreeMap<String, Note>,
    unsettled: BTreeMap<String, Sighting>,
}

async fn hash(file: &Found) -> Result<u64, SourceError> {
    let file = file.clone();
    blocking(move || file.hash()).await
}

impl<'a> Run<'a> {
    pub fn new(feed: &'a FileFeed, tap: &'a mut Tap) -> Result<Self, SourceError> {
        let mut notes = BTreeMap::new();
        for name in tap.note_keys() {
            notes.extend(tap.note(name)?.map(|note| (name.to_owned(), note)));
        }
        Ok(Self {
            feed,
            tap,
            notes,
            unsettled: BTreeMap::new(),
        })
    }

    pub async fn read_all(mut self) -> Result<(), SourceError> {
        loop {
            self.tap.commit().await?;
            let began = Instant::now();
            let place = self.feed.place.clone();
            let files = blocking(move || list(&place)).await?;
            // A large folder is looked at less often.
            let pause = LOOK_EVERY.max(10 * began.elapsed());
            let is_finite = self.feed.settle.is_none();
            if is_finite && files.is_empty() && self.notes.is_empty() {
                let place = self.feed.place.display();
                return Err(SourceError::unusable(format_args!(
                    "there is no file at {place}"
                )));
            }
            let has_waiting = self.read_round(&files).await?;
            if is_finite {
                return Ok(());
            } else if !has_waiting {
                self.tap.caught_up().await?;
            }
            sleep(pause).await;
        }
    }

    /// Returns whether a file has to settle before the feed has caught up.
    async fn read_round(&mut self, files: &[Found]) -> Result<bool, SourceError> {
        self.note_absences(files)?;
        // All are looked at first, so that they settle at the same time.
        let fresh = files.iter().filter(|file| !self.is_read(file));
        let fresh: Vec<_> = fresh.collect();
        self.note_sightings(&fresh);
        let settle = self.feed.settle.unwrap_or_default();
        let now = Instant::now();
        let (settled, unsettled): (Vec<_>, Vec<_>) = fresh
            .iter()
            .partition(|file| self.unsettled[&file.name].since + settle <= now);
        self.follow_moves(&settled, &fresh).await?;
        // Files that are seen together settle together, and so are read in order of name.
        for file in settled {
            self.read_file(file).await?;
        }
        // One that keeps growing holds up nothing.
        if unsettled
            .iter()
            .any(|file| !self.unsettled[&file.name].has_changed)
        {
            return Ok(true);
        }
        self.check_unfinished().map(|()| false)
    }

    /// Gives a file the note of its content, where that has gone from its old name or has been replaced there.
    async fn follow_moves(
        &mut self,
        settled: &[&Found],
        fresh: &[&Found],
    ) -> Result<(), SourceError> {
        let mut left: Vec<_> = self.gone().map(|(key, _)| key.clone()).collect();
        for file in fresh {
            if let Some(note) = self
                .notes
                .get(&file.name)
                .filter(|note| note.stamp != file.stamp)
                && (note.stamp.size != file.stamp.size || note.hash != hash(file).await?)
            {
                left.push(file.name.clone());
            }
        }
        let mut moves = Vec::new();
        for file in settled {
            let has_size = |key: &String| self.notes[key].stamp.size == file.stamp.size;
            let has_own = self.notes.contains_key(&file.name) && !left.contains(&file.name);
            if has_own || !left.iter().any(has_size) {
                continue;
            }
            let hash = hash(file).await?;
            let former = left
                .iter()
                .find(|key| has_size(key) && self.notes[*key].hash == hash);
            moves.extend(former.map(|key| (key.clone(), &file.name)));
        }
        // All are taken before any is stored, since one file may have moved to the old name of another.
        let moved: Vec<_> = moves
            .into_iter()
            .filter_map(|(former, name)| Some((name, self.forget(&former)?)))
            .collect();
        for (name, note) in moved {
            self.store(
                name,
                Note {
                    gone_since: None,
                    ..note
                },
            )?;
        }
        Ok(())
    }

    fn is_read(&self, file: &Found) -> bool {
        let note = self.notes.get(&file.name);
        note.is_some_and(|note| note.is_finished && note.stamp == file.stamp)
    }

    fn note_sightings(&mut self, fresh: &[&Found]) {
        let now = Instant::now();
        let mut before = std::mem::take(&mut self.unsettled);
        for file in fresh {
            let sighting = match before.remove(&file.name) {
                Some(same) if same.stamp == file.stamp => same,
                earlier => Sighting {
                    stamp: file.stamp,
                    since: now,
                    has_changed: earlier.is_some(),
                },
            };
            self.unsettled.insert(file.name.clone(), sighting);
        }
    }

    fn store(&mut self, name: &str, note: Note) -> Result<(), SourceError> {
        self.tap.set_note(name, &note)?;
        self.notes.insert(name.to_owned(), note);
        Ok(())
    }

    fn forget(&mut self, name: &str) -> Option<Note> {
        self.tap.remove_note(name);
        self.notes.remove(name)
    }

    fn gone(&self) -> impl Iterator<Item = (&String, &Note)> {
        self.notes
            .iter()
            .filter(|(_, note)| note.gone_since.is_some())
    }

    fn note_absences(&mut self, files: &[Found]) -> Result<(), SourceError> {
        let now = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .as_secs();
        let present: BTreeSet<_> = files.iter().map(|file| &file.name).collect();
        let absent = self
            .notes
            .iter()
            .filter(|(name, _)| !present.contains(name));
        let mut absent: Vec<_> = absent
            .map(|(name, note)| (name.clone(), note.clone()))
            .collect();
        absent.sort_by_key(|(_, note)| note.gone_since.unwrap_or(now));
        let surplus = (files.len() + absent.len()).saturating_sub(MAX_NOTES);
        for (index, (name, note)) in absent.into_iter().enumerate() {
            let is_old = note
                .gone_since
                .is_some_and(|since| now > since + REMEMBERED_SECONDS);
            if note.is_finished && (is_old || index < surplus) {
                self.forget(&name);
            } else if note.gone_since.is_none() {
                self.forget(&name);
                self.store(
                    &format!("{name}{GONE}{:x}", note.hash),
                    Note {
                        gone_since: Some(now),
                        ..note
                    },
                )?;
            }
        }
        Ok(())
    }

    /// A file that went before its end has not turned up under another name either.
    fn check_unfinished(&mut self) -> Result<(), SourceError> {
        let unfinished = self.gone().filter(|(_, note)| !note.is_finished);
        for (name, rows) in Vec::from_iter(unfinished.map(|(name, note)| (name.clone(), note.rows)))
        {
            if !self.tap.accepts_loss() {
                return Err(SourceError::lost(format_args!(
                    "the file {} was removed after only {rows} of its rows were read",
                    name.split(GONE).next().unwrap_or_default()
                )));
            }
            self.forget(&name);
        }
        Ok(())
    }

    /// How far a file with this content has been read already.
    fn recognise(&self, file: &Found, hash: u64) -> Result<Note, SourceError> {
        let new = Note {
            stamp: file.stamp,
            hash,
            rows: 0,
            is_finished: false,
            gone_since: None,
        };
        match self.notes.get(&file.name) {
            Some(own) if own.hash == hash && own.stamp.size == file.stamp.size => Ok(Note {
                stamp: file.stamp,
                ..own.clone()
            }),
            Some(own) if self.tap.accepts_loss() => Ok(Note {
                rows: own.rows,
                ..new
            }),
            Some(own) if own.rows > 0 => Err(SourceError::lost(format_args!(
                "the file {} has changed since {} of its rows were read; accepting that goes on after as many rows",
                file.name, own.rows
            ))),
            _ => Ok(new),
        }
    }

    async fn read_file(&mut self, file: &Found) -> Result<(), SourceError> {
        let mut note = self.recognise(file, hash(file).await?)?;
        if !note.is_finished {
            let mut batches = read_in_background(self.feed, file, self.tap.record(), note.rows);
            while let Some(records) = batches.next().await? {
                self.tap.push_all(&records).await?;
                note.rows += records.len() as u64;
                self.store(&file.name, note.clone())?;
                self.tap.commit().await?;
            }
            note.is_finished = true;
        }
        self.store(&file.name, note)?;
        self.tap.commit().await
    }
}
