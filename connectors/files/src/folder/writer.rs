//! One share's writer: sorts an epoch's rows into files, and takes those through the two phases.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::sync::Arc;

use async_trait::async_trait;
use flate2::Compression;
use flate2::write::GzEncoder;
use flowx::Uuid;
use flowx_connect::rows::{Cell, Column, cells};
use flowx_connect::sink::{Decision, Epoch, Opening, Recovered, SinkError, TwoPhase, Writer};

use super::partition::Partitioning;
use super::staging::Staging;
use super::{FolderSink, Format, csv};
use crate::blocking;

/// An epoch with rows for more folders is refused, so that the host writes fewer rows at once.
const MAX_FILES: usize = 1_000;

pub(super) struct FolderWriter {
    files: Arc<Files>,
    /// The name of the try that has been staged.
    attempt: Option<String>,
}

/// All that is needed to write files, for a thread that may block.
struct Files {
    sink: FolderSink,
    staging: Staging,
    /// There are none for JSON Lines in one folder, which take any row.
    columns: Vec<Column>,
    /// Those that the folders do not hold.
    written: Vec<Column>,
    partitioning: Partitioning,
}

impl FolderWriter {
    pub fn new(sink: &FolderSink, opening: Opening<'_>) -> Result<Self, SinkError> {
        let columns = match sink.format {
            Format::JsonLines if sink.levels.is_empty() => &[],
            _ => opening.row.closed_columns().map_err(SinkError::unusable)?,
        };
        let partitioning = Partitioning::new(&sink.levels, columns).map_err(SinkError::unusable)?;
        let written = (0..columns.len()).filter(|place| !partitioning.takes(*place));
        let written: Vec<_> = written.map(|place| columns[place].clone()).collect();
        if written.is_empty() && !columns.is_empty() {
            return Err(SinkError::unusable(
                "every field names folders, so its files would have no column",
            ));
        }
        let files = Files {
            sink: sink.clone(),
            staging: Staging::new(&sink.folder, opening.id),
            columns: columns.to_vec(),
            written,
            partitioning,
        };
        Ok(Self {
            files: Arc::new(files),
            attempt: None,
        })
    }

    async fn staging<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Staging) -> io::Result<T> + Send + 'static,
    ) -> Result<T, SinkError> {
        let files = self.files.clone();
        blocking(move || work(&files.staging).map_err(|error| files.trouble(error))).await
    }
}

impl Files {
    /// A full disk may pass. A missing permission will not.
    fn trouble(&self, error: io::Error) -> SinkError {
        let cause = format_args!("{}: {error}", self.sink.folder.display());
        match error.kind() {
            ErrorKind::PermissionDenied | ErrorKind::NotADirectory | ErrorKind::AlreadyExists => {
                SinkError::unusable(cause)
            }
            _ => SinkError::unavailable(cause),
        }
    }

    fn extension(&self) -> &'static str {
        match self.sink.format {
            Format::Csv if self.sink.is_gzip => "csv.gz",
            Format::Csv => "csv",
            Format::JsonLines if self.sink.is_gzip => "jsonl.gz",
            Format::JsonLines => "jsonl",
            #[cfg(feature = "parquet")]
            Format::Parquet { .. } => "parquet",
        }
    }

    fn by_folder<'a>(
        &self,
        rows: Vec<&'a str>,
    ) -> Result<BTreeMap<String, Vec<&'a str>>, SinkError> {
        if self.partitioning.is_flat() {
            return Ok(BTreeMap::from([(String::new(), rows)]));
        }
        let mut folders = BTreeMap::<_, Vec<_>>::new();
        for row in rows {
            let cells = cells(&self.columns, row).map_err(SinkError::refused)?;
            folders
                .entry(self.partitioning.folder(&cells)?)
                .or_default()
                .push(row);
            if folders.len() > MAX_FILES {
                return Err(SinkError::refused("these rows belong in too many folders"));
            }
        }
        Ok(folders)
    }

    /// Writes a try at an epoch, and returns its name.
    fn stage(&self, token: Uuid, rows: Vec<&str>) -> Result<String, SinkError> {
        let trouble = |error| self.trouble(error);
        let folders = self.by_folder(rows)?;
        let attempt = self.staging.begin().map_err(trouble)?;
        let mut paths = Vec::new();
        for (folder, rows) in folders {
            let file = self
                .staging
                .create(&attempt, paths.len())
                .map_err(trouble)?;
            self.write_file(&file, &rows)?;
            file.sync_all().map_err(trouble)?;
            // The number keeps two files apart where the file system takes `North` and `north` for one folder.
            paths.push(format!(
                "{folder}part-{token}-{}.{}",
                paths.len(),
                self.extension()
            ));
        }
        self.staging.seal(&attempt, &paths).map_err(trouble)?;
        Ok(attempt)
    }

    /// The cells of a row that its file holds.
    fn cells<'a>(&self, row: &'a str) -> Result<Vec<Cell<'a>>, SinkError> {
        let mut cells = cells(&self.columns, row).map_err(SinkError::refused)?;
        let mut places = 0..;
        cells.retain(|_| {
            places
                .next()
                .is_some_and(|place| !self.partitioning.takes(place))
        });
        Ok(cells)
    }

    fn write_file(&self, file: &File, rows: &[&str]) -> Result<(), SinkError> {
        match self.sink.format {
            #[cfg(feature = "parquet")]
            Format::Parquet { decimal_places } => {
                const BATCH_ROWS: usize = 4_096;
                let mut parquet = super::parquet::ParquetFile::new(
                    file,
                    &self.written,
                    decimal_places,
                    self.sink.is_gzip,
                )?;
                for rows in rows.chunks(BATCH_ROWS) {
                    let rows: Result<Vec<_>, _> = rows.iter().map(|row| self.cells(row)).collect();
                    parquet.write(&rows?)?;
                }
                parquet.finish()
            }
            _ if self.sink.is_gzip => {
                let mut zipped = GzEncoder::new(file, Compression::default());
                self.write_text(&mut zipped, rows)?;
                Ok(zipped.try_finish()?)
            }
            _ => self.write_text(file, rows),
        }
    }

    fn write_text(&self, out: impl Write, rows: &[&str]) -> Result<(), SinkError> {
        let mut out = BufWriter::with_capacity(64 << 10, out);
        if self.sink.format == Format::Csv {
            csv::write_header(&mut out, &self.written)?;
        }
        for row in rows {
            if self.sink.format == Format::Csv {
                csv::write_row(&mut out, &self.written, &self.cells(row)?)?;
            } else if self.written.len() == self.columns.len() {
                writeln!(out, "{row}")?;
            } else {
                let names = self.written.iter().map(|column| &column.name);
                let members: BTreeMap<_, _> = names.zip(self.cells(row)?).collect();
                serde_json::to_writer(&mut out, &members).map_err(io::Error::from)?;
                writeln!(out)?;
            }
        }
        Ok(out.flush()?)
    }
}

#[async_trait]
impl Writer for FolderWriter {
    async fn write(&mut self, epoch: Epoch<'_>) -> Result<(), SinkError> {
        let files = self.files.clone();
        let token = epoch.token;
        // A row has no line break.
        let lines = epoch.rows.join("\n");
        self.attempt =
            Some(blocking(move || files.stage(token, lines.split('\n').collect())).await?);
        Ok(())
    }

    async fn close(&mut self) -> Result<(), SinkError> {
        self.staging(|staging| staging.discard_all_but(None)).await
    }

    fn two_phase(&mut self) -> Option<&mut dyn TwoPhase> {
        Some(self)
    }
}

#[async_trait]
impl TwoPhase for FolderWriter {
    async fn recover(&mut self, decided: Option<Decision<'_>>) -> Result<Recovered, SinkError> {
        let attempt = decided.map(|decision| decision.note.to_owned());
        self.staging(move |staging| {
            staging.discard_all_but(attempt.as_deref())?;
            attempt.map_or(Ok(Recovered::Discarded), |attempt| {
                staging.publish(&attempt)
            })
        })
        .await
    }

    async fn begin(&mut self, _token: Uuid) -> Result<(), SinkError> {
        self.staging(|staging| staging.discard_all_but(None)).await
    }

    async fn pre_commit(&mut self, _token: Uuid) -> Result<String, SinkError> {
        self.attempt
            .take()
            .ok_or_else(|| SinkError::unusable("no rows were written"))
    }

    async fn commit(&mut self, decision: Decision<'_>) -> Result<(), SinkError> {
        let attempt = decision.note.to_owned();
        match self
            .staging(move |staging| staging.publish(&attempt))
            .await?
        {
            Recovered::Committed => Ok(()),
            Recovered::Discarded => {
                Err(SinkError::unavailable("its staged files have been removed"))
            }
        }
    }

    async fn abort(&mut self, _token: Uuid) -> Result<(), SinkError> {
        self.staging(|staging| staging.discard_all_but(None)).await
    }
}
