//! A Redis stream, read to its tail through the host's own reader, which changes nothing.

use std::collections::VecDeque;

use flowx::{Entry, Page, Reason};
use flowx_engine::intake::{TOO_MANY_RECORDS, for_each_record, time_apart};
use flowx_hosting::source::{Limit, Read, Reader, Source};

use super::{Layout, Raw, Records};
use crate::error::Error;
use crate::servers::Servers;
use crate::terminal::note;

const PAGE: Limit = Limit::new(8_192, 8 << 20);

pub struct Stream {
    reader: Box<dyn Reader>,
    servers: Servers,
    page: Page,
    /// How many of the page's entries have been unpacked.
    taken: usize,
    layout: Layout,
    ready: VecDeque<Raw>,
}

impl Stream {
    pub fn open(key: &str, layout: &Layout) -> Result<Self, Error> {
        let servers = Servers::new()?;
        let mut reader = servers.call(servers.redis()?.open(key))?;
        let earliest = servers.call(reader.earliest())?;
        if earliest.is_incomplete {
            note("The stream has been trimmed, so its first windows may be partial.");
        }
        Ok(Self {
            reader,
            servers,
            page: Page::after(earliest.cursor),
            taken: 0,
            layout: layout.clone(),
            ready: VecDeque::new(),
        })
    }

    fn unpack(&mut self, ordinal: u64, entry: Entry<'_>) {
        let apart = time_apart(entry);
        for_each_record(entry, self.layout.payload.as_deref(), |part| {
            let arrival = entry.arrival().map(|time| time.as_micros());
            let mut raw = Raw {
                entry: Some(entry.id()),
                arrival,
                ..Raw::default()
            };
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
}

impl Records for Stream {
    fn read(&mut self, raw: &mut Raw) -> Result<bool, Error> {
        if self.ready.is_empty() {
            let end = self.page.end();
            if self.taken == self.page.len() {
                let Read::Page(page) = self.servers.call(self.reader.read(end, PAGE))? else {
                    return Ok(false);
                };
                self.page = page;
                self.taken = 0;
            }
            // Packed entries can make a page millions of records, so it is unpacked in instalments.
            let page = std::mem::replace(&mut self.page, Page::after(end));
            let first = page.end().ordinal + 1 - page.len() as u64;
            for (ordinal, entry) in (first..).zip(page.entries()).skip(self.taken) {
                self.unpack(ordinal, entry);
                self.taken += 1;
                if self.ready.len() >= PAGE.entries {
                    break;
                }
            }
            self.page = page;
        }
        Ok(self.ready.pop_front().map(|next| *raw = next).is_some())
    }
}
