//! A project's side outputs.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flowx::{Rejected, SideOutput, StepError};
use flowx_hosting::{Config, Error, RejectedFile, RejectedRecord, RejectedStream, RejectedTable};

use crate::file::Node;

/// Where one flow's diverted records go.
#[derive(Clone)]
pub(crate) enum Diverted {
    Table(RejectedTable),
    File(Arc<RejectedFile>),
    Stream(RejectedStream),
    /// For a batch, which keeps nothing.
    StandardError,
}

/// Flows that name one file share its writer.
#[derive(Default)]
pub(crate) struct SideOutputs(BTreeMap<PathBuf, Arc<RejectedFile>>);

impl SideOutputs {
    pub fn open(
        &mut self,
        options: &Node,
        folder: &Path,
        config: &Config,
    ) -> Result<Diverted, Error> {
        Ok(
            match (
                options.text("file"),
                options.text("stream"),
                options.text("connection"),
            ) {
                (Some(file), ..) => {
                    let shared = self.0.entry(folder.join(file));
                    Diverted::File(
                        shared
                            .or_insert_with_key(|path| Arc::new(RejectedFile::new(path)))
                            .clone(),
                    )
                }
                (_, Some(stream), Some(connection)) => {
                    Diverted::Stream(RejectedStream::on(config, connection, stream)?)
                }
                (_, Some(stream), None) => Diverted::Stream(RejectedStream::new(config, stream)?),
                (None, None, _) => Diverted::Table(RejectedTable::new(config)?),
            },
        )
    }
}

impl SideOutput for Diverted {
    async fn write(&self, rejected: &[Rejected]) -> Result<(), StepError> {
        match self {
            Self::Table(table) => table.write(rejected).await,
            Self::File(file) => file.write(rejected).await,
            Self::Stream(stream) => stream.write(rejected).await,
            Self::StandardError => {
                for record in rejected {
                    let line = serde_json::to_string(&RejectedRecord::of(record))? + "\n";
                    // The side output is retried until it succeeds, and a closed pipe never opens again.
                    _ = io::stderr().write_all(line.as_bytes());
                }
                Ok(())
            }
        }
    }
}
