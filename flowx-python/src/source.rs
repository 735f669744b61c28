//! A source that is written in Python. `flowx._reading` has the other half.

use async_trait::async_trait;
use flowx_hosting::source::{
    Cursor, EntryId, Limit, Page, Read, Reader, Release, Source, SourceError, Traits,
};
use pyo3::prelude::*;

use crate::calls::{Failure, Function, Ignored};
use crate::program::{Bytes, kept};

#[derive(FromPyObject)]
pub struct PythonSource {
    name: String,
    replays: bool,
    loses_silently: bool,
    may_repeat: bool,
    gives_watermarks: bool,
    is_finite: bool,
    open: Function,
    release: Function,
}

#[derive(FromPyObject)]
struct PythonReader {
    read: Function,
    close: Function,
}

#[derive(FromPyObject)]
struct Found {
    /// Each with its offset.
    entries: Vec<(u64, Bytes)>,
    /// In microseconds.
    watermark: Option<i64>,
    has_ended: bool,
}

fn source_error(Failure { kind, message }: Failure) -> SourceError {
    match &*kind {
        "lost" => SourceError::lost(message),
        "terminal" => SourceError::unusable(message),
        _ => SourceError::unavailable(message),
    }
}

#[async_trait]
impl Source for PythonSource {
    fn traits(&self) -> Traits {
        let mut traits = Traits::new(kept(&self.name));
        traits.replays = self.replays;
        traits.loses_silently = self.loses_silently;
        traits.may_repeat = self.may_repeat;
        traits.gives_watermarks = self.gives_watermarks;
        traits.is_finite = self.is_finite;
        traits
    }

    async fn open(&self, stream: &str) -> Result<Box<dyn Reader>, SourceError> {
        let reader = self.open.call::<PythonReader>((stream.to_owned(),));
        Ok(Box::new(reader.await.map_err(source_error)?))
    }

    async fn release(&self, stream: &str, release: Release<'_>) -> Result<(), SourceError> {
        let Some(offset) = release.resume.id.as_offset() else {
            return Ok(());
        };
        let told = (stream.to_owned(), release.subscription.to_owned(), offset);
        self.release
            .call::<Ignored>(told)
            .await
            .map_err(source_error)?;
        Ok(())
    }
}

#[async_trait]
impl Reader for PythonReader {
    async fn read(&mut self, after: Cursor, limit: Limit) -> Result<Read, SourceError> {
        let reading = self
            .read
            .call((after.id.as_offset(), limit.entries, limit.bytes));
        let found: Found = reading.await.map_err(source_error)?;
        let mut page = Page::after(after);
        for (offset, Bytes(payload)) in found.entries {
            page.push(EntryId::of_offset(offset), &payload);
        }
        Ok(match found.watermark {
            _ if !page.is_empty() => Read::Page(page),
            Some(micros) => Read::Watermark(flowx::EventTime::from_micros(micros)),
            None if found.has_ended => Read::End,
            None => Read::Idle,
        })
    }
}

impl Drop for PythonReader {
    fn drop(&mut self) {
        self.close.notify(());
    }
}
