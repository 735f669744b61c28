//! Small files that are read whole, and output files that appear whole or not at all.

use std::fs::File;
use std::io::{self, BufWriter, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytes;
use tempfile::{NamedTempFile, TempPath};

use crate::error::Error;

/// UTF-8, or UTF-16 with a byte-order mark, as PowerShell writes it.
pub fn read_text(path: &Path, max_mib: u64) -> Result<String, Error> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| {
            DecodeReaderBytes::new(file)
                .take((max_mib << 20) + 1)
                .read_to_end(&mut bytes)
        })
        .map_err(|error| Error::unreadable(path, error))?;
    if bytes.len() as u64 > max_mib << 20 {
        return Err(Error::Limit(format!(
            "{} is over {max_mib} MiB, the limit for this kind of file",
            path.display()
        )));
    }
    String::from_utf8(bytes)
        .map_err(|_| Error::unreadable(path, "it is not UTF-8; save it as that"))
}

pub fn unwritable(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::System(format!("cannot write {}: {error}", path.display()))
}

/// A file that takes its name once it is complete, and is removed if it never is.
pub struct Draft {
    pub writer: BufWriter<File>,
    temporary: TempPath,
    path: PathBuf,
}

impl Draft {
    pub fn create(directory: &Path, name: &str) -> Result<Self, Error> {
        // `File::create_new` gives the usual permissions, where a temporary file would be private.
        let (file, temporary) = std::fs::create_dir_all(directory)
            .and_then(|()| {
                tempfile::Builder::new().make_in(directory, |path| File::create_new(path))
            })
            .map(NamedTempFile::into_parts)
            .map_err(unwritable(directory))?;
        Ok(Self {
            writer: BufWriter::new(file),
            temporary,
            path: directory.join(name),
        })
    }

    pub fn finish(self) -> Result<PathBuf, Error> {
        drop(
            self.writer
                .into_inner()
                .map_err(|error| unwritable(&self.path)(error.into_error()))?,
        );
        self.temporary
            .persist(&self.path)
            .map_err(|error| unwritable(&self.path)(error.error))?;
        Ok(self.path)
    }
}
