//! Finds the files of a place, in the order in which they are read.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};
use std::time::UNIX_EPOCH;

use flowx_connect::SourceError;
use flowx_connect::feed::MAX_NOTES;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;
use xxhash_rust::xxh3::Xxh3;

const MAX_DEPTH: usize = 16;
/// What downloads, uploads and editors call a file that they have not finished.
const UNFINISHED: [&str; 6] = [".tmp", ".part", ".partial", ".filepart", ".crdownload", "~"];

#[derive(Clone)]
pub(super) struct Found {
    pub path: PathBuf,
    /// Its path from the folder, or from where the pattern begins.
    pub name: String,
    pub stamp: Stamp,
}

/// What changes whenever a file is written to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Stamp {
    pub size: u64,
    /// In nanoseconds.
    modified: u64,
}

impl Stamp {
    fn from(about: &Metadata) -> io::Result<Self> {
        let age = about.modified()?.duration_since(UNIX_EPOCH);
        Ok(Self {
            size: about.len(),
            modified: age.unwrap_or_default().as_nanos() as u64,
        })
    }
}

impl Found {
    /// Whether the file is still as it was when it was found.
    pub fn is_unchanged(&self) -> bool {
        let stamp = self.path.metadata().and_then(|about| Stamp::from(&about));
        stamp.is_ok_and(|stamp| stamp == self.stamp)
    }

    pub fn hash(&self) -> Result<u64, SourceError> {
        let failed = |error| trouble(&self.path, error);
        let mut file = File::open(&self.path).map_err(failed)?;
        let mut hash = Xxh3::new();
        let mut block = vec![0; 256 << 10];
        loop {
            match file.read(&mut block).map_err(failed)? {
                0 => return Ok(hash.digest()),
                read => hash.update(&block[..read]),
            }
        }
    }
}

fn trouble(path: &Path, cause: impl std::fmt::Display) -> SourceError {
    SourceError::unavailable(format_args!("{}: {cause}", path.display()))
}

/// Hidden files, the markers of Spark and Hive, and lock files of spreadsheets hold no records.
fn is_passed_over(name: &std::ffi::OsStr) -> bool {
    let name = name.to_string_lossy();
    let is_marker = name.starts_with('_') && !name.contains('=');
    is_marker
        || name.starts_with('.')
        || name.starts_with("~$")
        || UNFINISHED.iter().any(|end| name.ends_with(end))
}

fn is_wild(part: &Component<'_>) -> bool {
    part.as_os_str().to_string_lossy().contains(['*', '?', '['])
}

/// The folder that names are counted from, and the paths.
fn candidates(place: &Path) -> Result<(PathBuf, Vec<PathBuf>), SourceError> {
    if place.is_dir() {
        let walk = WalkDir::new(place)
            .follow_links(true)
            .max_depth(MAX_DEPTH)
            .into_iter();
        let mut paths = Vec::new();
        for entry in
            walk.filter_entry(|entry| entry.depth() == 0 || !is_passed_over(entry.file_name()))
        {
            match entry {
                Ok(entry) if entry.depth() == MAX_DEPTH && entry.file_type().is_dir() => {
                    return Err(SourceError::unusable(format_args!(
                        "{} is {MAX_DEPTH} folders deep, the limit",
                        entry.path().display()
                    )));
                }
                Ok(entry) => paths.push(entry.into_path()),
                Err(error)
                    if error
                        .io_error()
                        .is_some_and(|error| error.kind() == io::ErrorKind::NotFound) => {}
                Err(error) => return Err(SourceError::unavailable(error)),
            }
        }
        return Ok((place.to_owned(), paths));
    }
    if place.exists() || !place.components().any(|part| is_wild(&part)) {
        return Ok((
            place.parent().unwrap_or(place).to_owned(),
            vec![place.to_owned()],
        ));
    }
    let plain = place.components().filter(|part| *part != Component::CurDir);
    let root: PathBuf = plain.take_while(|part| !is_wild(part)).collect();
    let options = glob::MatchOptions {
        require_literal_leading_dot: true,
        ..glob::MatchOptions::new()
    };
    let matches = glob::glob_with(&place.to_string_lossy(), options)
        .map_err(|error| SourceError::unusable(format_args!("{}: {error}", place.display())))?;
    let mut paths: Vec<_> = matches
        .collect::<Result<_, _>>()
        .map_err(SourceError::unavailable)?;
    paths.retain(|path| {
        !path
            .strip_prefix(&root)
            .unwrap_or(path)
            .iter()
            .any(is_passed_over)
    });
    Ok((root, paths))
}

/// A name in which each number is padded, so that `part-2` comes before `part-10`.
fn sort_key(name: &str) -> Vec<u8> {
    let mut key = Vec::new();
    for run in name
        .as_bytes()
        .chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit())
    {
        if run[0].is_ascii_digit() {
            key.resize(key.len() + 20_usize.saturating_sub(run.len()), b'0');
        }
        key.extend(run);
    }
    key
}

pub(super) fn list(place: &Path) -> Result<Vec<Found>, SourceError> {
    let (root, paths) = candidates(place)?;
    let mut found = Vec::new();
    for path in paths {
        let about = match path.metadata() {
            Ok(about) if about.is_file() => about,
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                return Err(trouble(&path, error));
            }
            _ => continue,
        };
        let name = path
            .strip_prefix(&root)
            .unwrap_or(&path)
            .to_str()
            .ok_or_else(|| {
                SourceError::unusable(format_args!(
                    "the name of {} is not UTF-8; rename it",
                    path.display()
                ))
            })?;
        found.push(Found {
            name: name.replace(std::path::MAIN_SEPARATOR, "/"),
            stamp: Stamp::from(&about)?,
            path,
        });
    }
    if found.len() > MAX_NOTES {
        return Err(SourceError::unusable(format_args!(
            "{} has over 100,000 files, the limit; move away those that have been read",
            place.display()
        )));
    }
    found.sort_by_cached_key(|file| (sort_key(&file.name), file.name.clone()));
    Ok(found)
}
