//! Where a writer keeps an epoch's files until the journal has decided, and how they then appear.
//!
//! Each try at an epoch has a folder `.staging/WRITER/TRY`, with numbered files and a manifest of where each belongs.
//!
//! - A file appears by being renamed, so it is whole. Its name has the epoch's token, so writing it again replaces it.
//! - The manifest stays until the writer's next epoch. It is the proof that a missing file has been moved.
//! - A try's folder is removed by renaming it first. A writer that still uses it then finds no manifest.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use flowx_connect::sink::Recovered;

use crate::sync_directory;

const MANIFEST: &str = "manifest";
const DISCARDED: &str = "discarded";

#[derive(Clone)]
pub(super) struct Staging {
    folder: PathBuf,
    own: PathBuf,
}

/// Creates a folder and those above it, durably.
fn create_folders(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    let parent = folder
        .parent()
        .filter(|parent| !parent.as_os_str().is_empty());
    let parent = parent.unwrap_or(Path::new("."));
    create_folders(parent)?;
    fs::create_dir_all(folder)?;
    sync_directory(parent)
}

fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

impl Staging {
    pub fn new(folder: &Path, writer: &str) -> Self {
        Self {
            folder: folder.to_owned(),
            own: folder.join(".staging").join(writer),
        }
    }

    /// Removes the folder of every try but this one.
    pub fn discard_all_but(&self, kept: Option<&str>) -> io::Result<()> {
        create_folders(&self.own)?;
        for entry in Vec::from_iter(fs::read_dir(&self.own)?) {
            let path = entry?.path();
            if kept.is_some_and(|kept| path.ends_with(kept)) {
                continue;
            }
            let discarded = path.with_extension(DISCARDED);
            unless_missing(fs::rename(&path, &discarded))?;
            sync_directory(&self.own)?;
            unless_missing(fs::remove_dir_all(&discarded))?;
        }
        Ok(())
    }

    /// Begins a try, and returns its name.
    pub fn begin(&self) -> io::Result<String> {
        let name = format!("{:016x}", fastrand::u64(..));
        create_folders(&self.own.join(&name))?;
        Ok(name)
    }

    fn staged(&self, attempt: &str, number: usize) -> PathBuf {
        self.own.join(attempt).join(number.to_string())
    }

    pub fn create(&self, attempt: &str, number: usize) -> io::Result<File> {
        File::create_new(self.staged(attempt, number))
    }

    /// Makes a try durable. `paths` say where each of its files, which are synced, belongs.
    pub fn seal(&self, attempt: &str, paths: &[String]) -> io::Result<()> {
        let folder = self.own.join(attempt);
        let mut manifest = File::create_new(folder.join(MANIFEST))?;
        manifest.write_all(paths.join("\n").as_bytes())?;
        manifest.sync_all()?;
        sync_directory(&folder)
    }

    /// Moves each file of a try that is still staged to its place.
    pub fn publish(&self, attempt: &str) -> io::Result<Recovered> {
        let manifest = self.own.join(attempt).join(MANIFEST);
        let Some(paths) = unless_missing(fs::read_to_string(&manifest))? else {
            return Ok(Recovered::Discarded);
        };
        for (number, path) in paths.lines().enumerate() {
            let staged = self.staged(attempt, number);
            let target = self.folder.join(path);
            let parent = target.parent().unwrap_or(&self.folder);
            if staged.try_exists()? {
                create_folders(parent)?;
                fs::rename(staged, &target)?;
            }
            unless_missing(sync_directory(parent))?;
        }
        Ok(if manifest.try_exists()? {
            Recovered::Committed
        } else {
            Recovered::Discarded
        })
    }
}
