//! A two-phase sink that writes one file for each instance.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use flowx::{StepContext, StepError, Uuid, capability};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{blocking, sync_directory};

/// Writes a file for each window, exactly once: it appears whole, or not at all.
///
/// Its name is the window's start, an id and the extension, as in `20260101T120000Z-6f1c….jsonl`.
/// Files are staged in `.staging` below the directory, which every node must share.
///
/// ```
/// # use flowx::prelude::*;
/// # use flowx_files::{FileContent, FileSink};
/// #[flow("report", version = "1.0.0", profile = Durable, delivery = ExactlyOnce)]
/// fn report(flow: Start<Vec<u32>>) -> Flow<()> {
///     flow.sink_with::<FileSink>(|ctx| FileContent::json_lines(ctx.get::<Vec<u32>>())).done()
/// }
/// ```
#[derive(Debug, Clone)]
pub struct FileSink {
    directory: PathBuf,
}

/// What a [`FileSink`] writes.
#[derive(JsonSchema)]
pub struct FileContent {
    extension: &'static str,
    #[schemars(with = "Vec<u8>")]
    bytes: Result<Arc<[u8]>, String>,
}

impl FileContent {
    /// These bytes, in a file with this extension of letters, digits and dots.
    pub fn new(extension: &'static str, bytes: impl AsRef<[u8]>) -> Self {
        let is_plain = extension
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'.');
        let refusal =
            || format!("the extension {extension:?} has more than letters, digits and dots");
        Self {
            extension,
            bytes: is_plain.then(|| bytes.as_ref().into()).ok_or_else(refusal),
        }
    }

    /// One line of JSON for each value.
    pub fn json_lines(values: impl IntoIterator<Item: Serialize>) -> Self {
        let lines = values
            .into_iter()
            .map(|value| serde_json::to_string(&value).map(|line| line + "\n"));
        let text: Result<String, _> = lines.collect();
        Self {
            extension: "jsonl",
            bytes: text
                .map(|text| text.as_bytes().into())
                .map_err(|error| error.to_string()),
        }
    }
}

/// A file that a [`FileSink`] has written and not yet published.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct StagedFile {
    staged: String,
    name: String,
}

fn staged_name(context: &StepContext) -> String {
    Uuid::new_v5(&context.instance_id(), context.idempotency_key().as_bytes()).to_string()
}

impl FileSink {
    /// A sink that writes into this directory, which is created if need be.
    pub fn new(directory: impl Into<PathBuf>) -> Self {
        Self {
            directory: directory.into(),
        }
    }

    fn staging(&self) -> PathBuf {
        self.directory.join(".staging")
    }
}

#[capability("flowx.file-sink", version = "1.0.0", effects = idempotent)]
impl FileSink {
    async fn stage(
        &self,
        content: &FileContent,
        context: &StepContext,
    ) -> Result<StagedFile, StepError> {
        let bytes = content.bytes.clone().map_err(StepError::terminal)?;
        let staging = self.staging();
        let staged = staged_name(context);
        let start = context
            .window()
            .map_or(context.now(), |window| window.start())
            .to_string()
            .replace(['-', ':'], "");
        let name = format!("{start}-{staged}.{}", content.extension);
        let path = staging.join(&staged);
        blocking(move || {
            fs::create_dir_all(&staging)?;
            // A node that has lost its lease may still be writing, so each writer has its own file until it is whole.
            let own = path.with_extension(Uuid::new_v4().to_string());
            let mut file = File::create(&own)?;
            file.write_all(&bytes)?;
            file.sync_all()?;
            fs::rename(own, path)?;
            sync_directory(&staging)
        })
        .await?;
        Ok(StagedFile { staged, name })
    }

    async fn commit(&self, file: &StagedFile) -> Result<(), StepError> {
        let directory = self.directory.clone();
        let from = self.staging().join(&file.staged);
        let to = self.directory.join(&file.name);
        let is_shared = self.staging().is_dir();
        blocking(move || match fs::rename(from, to) {
            // An earlier attempt has published it, and a consumer may have taken it since.
            Err(error) if error.kind() == io::ErrorKind::NotFound && is_shared => Ok(()),
            renamed => renamed.and_then(|()| sync_directory(&directory)),
        })
        .await?;
        Ok(())
    }

    async fn recover(&self, context: &StepContext) -> Result<(), StepError> {
        let staging = self.staging();
        let staged = staged_name(context);
        blocking(move || {
            fs::create_dir_all(&staging)?;
            let files = fs::read_dir(staging)?.collect::<io::Result<Vec<_>>>()?;
            files
                .iter()
                .filter(|file| file.file_name().to_string_lossy().starts_with(&staged))
                .try_for_each(|file| fs::remove_file(file.path()))
        })
        .await?;
        Ok(())
    }
}
