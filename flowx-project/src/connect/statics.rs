//! Reads a static table, with the feed that reads any other file.

use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use flowx_connect::SourceError;
use flowx_connect::feed::{self, Feed, Notes, Records, Spool, Tap};
use flowx_hosting::FileFeed;

use crate::rows::{Cells, RowReader};

const MAX_TABLE_BYTES: usize = 64 << 20;

/// Takes the place of a journal's spool.
#[derive(Clone, Default)]
struct InMemory(Arc<Mutex<Records>>);

#[async_trait]
impl Spool for InMemory {
    async fn stage(&mut self, records: &Records) -> Result<(), SourceError> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.append(records);
        if all.as_bytes().len() > MAX_TABLE_BYTES {
            return Err(SourceError::unusable(
                "its rows are over 64 MiB of JSON, the limit for a static table",
            ));
        }
        Ok(())
    }

    async fn commit(&mut self, batch: &feed::Batch) -> Result<(), SourceError> {
        self.stage(&batch.records).await
    }
}

/// A table has no side output, so any row that does not fit is an error.
pub(crate) async fn read_table(file: &FileFeed, reader: &RowReader) -> Result<Vec<Cells>, String> {
    let spool = InMemory::default();
    let mut tap = Tap::new(
        "static".into(),
        reader.row_type().clone(),
        Notes::new(),
        Box::new(spool.clone()),
    );
    file.run(&mut tap)
        .await
        .map_err(|error| error.to_string())?;
    tap.caught_up().await.map_err(|error| error.to_string())?;
    let records = spool.0.lock().unwrap_or_else(PoisonError::into_inner);
    let numbered = (1..).zip(Records::read(records.as_bytes()));
    let row = |(number, record): (u64, _)| {
        cells(record, reader)
            .map_err(|why| format!("row {number} of the table does not fit: {why}"))
    };
    numbered.map(row).collect()
}

fn cells(record: feed::Record<'_>, reader: &RowReader) -> Result<Cells, String> {
    if let Some(fault) = record.fault {
        return Err(fault.to_owned());
    }
    let json = str::from_utf8(record.payload).map_err(|error| error.to_string())?;
    Ok(reader.read_json(json)?.cells)
}
