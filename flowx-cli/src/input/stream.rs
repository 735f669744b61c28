//! A stream, read to its present tail through the host's own reader, which changes nothing.
//!
//! A topic's partitions are merged in order of arrival.

use std::collections::VecDeque;

use flowx::{Entry, EntryId, Page, Reason};
use flowx_engine::intake::{TOO_MANY_RECORDS, for_each_record, time_apart};
use flowx_hosting::source::{Limit, Read, Reader, Source};

use super::{Layout, Raw};
use crate::error::Error;
use crate::servers::Servers;
use crate::terminal::note;

/// What all partitions together may have read ahead.
const PAGE: Limit = Limit::new(8_192, 8 << 20);

pub struct Stream {
    partitions: Vec<Partition>,
    servers: Servers,
}

struct Partition {
    reader: Box<dyn Reader>,
    limit: Limit,
    /// The newest entry when reading began. A busy stream would otherwise have no end.
    newest: Option<EntryId>,
    has_ended: bool,
    page: Page,
    /// How many of the page's entries have been unpacked.
    taken: usize,
    layout: Layout,
    ready: VecDeque<Raw>,
}

fn partition_names(
    servers: &Servers,
    source: &dyn Source,
    key: &str,
) -> Result<Vec<String>, Error> {
    let traits = source.traits();
    if traits.partitioner.is_none() || key.contains('/') {
        return Ok(vec![key.to_owned()]);
    }
    let count = servers.call(source.partitions(key))?;
    let count = count.ok_or_else(|| Error::invalid(format_args!("there is no topic `{key}`")))?;
    Ok((0..count)
        .map(|number| traits.partition(key, number))
        .collect())
}

impl Stream {
    pub fn open(key: &str, layout: &Layout) -> Result<Self, Error> {
        let servers = Servers::new()?;
        let streams = servers.streams(layout.connection.as_deref())?;
        let names = partition_names(&servers, streams.source(), key)?;
        let mut partitions = Vec::new();
        let mut is_incomplete = false;
        for name in &names {
            let mut reader = servers.call(streams.source().open(name))?;
            let earliest = servers.call(reader.earliest())?;
            is_incomplete |= earliest.is_incomplete;
            partitions.push(Partition {
                reader,
                limit: Limit::new(PAGE.entries.div_ceil(names.len()), PAGE.bytes / names.len()),
                newest: earliest.newest,
                has_ended: false,
                page: Page::after(earliest.cursor),
                taken: 0,
                layout: layout.clone(),
                ready: VecDeque::new(),
            });
        }
        if is_incomplete {
            note("The stream has been trimmed, so its first windows may be partial.");
        }
        Ok(Self {
            partitions,
            servers,
        })
    }
}

impl Partition {
    fn unpack(&mut self, ordinal: u64, entry: Entry<'_>) {
        let apart = time_apart(entry);
        for_each_record(entry, self.layout.payload.as_deref(), |part| {
            let arrival = entry.arrival().map(|time| time.as_micros());
            let mut raw = Raw::default();
            raw.entry = Some(entry.id());
            raw.arrival = arrival;
            if raw.begin(ordinal, part.bytes.len(), self.layout.max_record) {
                match part.body.map(|body| body.to_json()) {
                    Some(Ok(json)) => raw.set_json(&json),
                    Some(Err(error)) => raw.refuse(error.to_string()),
                    None => raw.fault = Some((Reason::Oversized, TOO_MANY_RECORDS.into())),
                }
            }
            raw.stamp = apart.as_deref().map(str::to_owned).or(raw.stamp);
            self.ready.push_back(raw);
        });
    }

    /// Makes a record ready, unless there is no more.
    fn fill(&mut self, servers: &Servers) -> Result<(), Error> {
        while self.ready.is_empty() && !self.has_ended {
            if self.taken < self.page.len() {
                self.unpack_some();
            } else if let Read::Page(page) =
                servers.call(self.reader.read(self.page.end(), self.limit))?
            {
                self.page = page;
                self.taken = 0;
            } else {
                self.has_ended = true;
            }
        }
        Ok(())
    }

    /// Packed entries can make a page millions of records, so it is unpacked in instalments.
    fn unpack_some(&mut self) {
        let end = self.page.end();
        let page = std::mem::replace(&mut self.page, Page::after(end));
        let first = end.ordinal + 1 - page.len() as u64;
        for (ordinal, entry) in (first..).zip(page.entries()).skip(self.taken) {
            self.has_ended = self.newest.is_some_and(|newest| entry.id() > newest);
            if self.has_ended || self.ready.len() >= self.limit.entries {
                break;
            }
            if !entry.is_tombstone() {
                self.unpack(ordinal, entry);
            }
            self.taken += 1;
        }
        self.page = page;
    }
}

impl Stream {
    /// Fills `raw` with the next record, unless the stream has no more.
    pub fn read(&mut self, raw: &mut Raw) -> Result<bool, Error> {
        for partition in &mut self.partitions {
            partition.fill(&self.servers)?;
        }
        let queues = self
            .partitions
            .iter_mut()
            .map(|partition| &mut partition.ready);
        let first = queues
            .filter(|queue| !queue.is_empty())
            .min_by_key(|queue| queue[0].arrival);
        Ok(first
            .and_then(VecDeque::pop_front)
            .map(|next| *raw = next)
            .is_some())
    }
}
