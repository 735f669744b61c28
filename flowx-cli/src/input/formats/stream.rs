//! A Redis stream, read to its tail through the host's own reader, which changes nothing.

use std::collections::{BTreeMap, VecDeque};

use flowx::__private::{PACKED_JSON, PACKED_MESSAGEPACK};
use flowx::{Entry, Page};
use flowx_hosting::source::{Limit, Read, Reader, Source};
use serde::Deserialize;

use super::{MAX_DEPTH, Raw, Records};
use crate::error::Error;
use crate::servers::Servers;
use crate::terminal::note;

const PAGE: Limit = Limit::new(8_192, 8 << 20);
/// As in the host, the rest of a longer packed entry is diverted in one piece.
const MAX_PARTS: usize = 65_536;

/// Longer than any time. Each record of a packed entry gets a copy.
const MAX_STAMP: usize = 128;

pub struct Stream {
    reader: Box<dyn Reader>,
    servers: Servers,
    page: Page,
    /// How many of the page's entries have been unpacked.
    taken: usize,
    max_record: usize,
    ready: VecDeque<Raw>,
}

impl Stream {
    pub fn open(key: &str, max_record: usize) -> Result<Self, Error> {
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
            max_record,
            ready: VecDeque::new(),
        })
    }

    fn unpack(&mut self, ordinal: u64, entry: Entry<'_>) {
        let stamp = entry
            .field(b"event-time")
            .map(|time| String::from_utf8_lossy(&time[..time.len().min(MAX_STAMP)]).into_owned());
        let blank = Raw {
            entry: Some(entry.id()),
            arrival: entry.arrival().map(|time| time.as_micros()),
            stamp,
            ..Raw::default()
        };
        let before = self.ready.len();
        let mut push = |bytes: usize, json: Result<&str, String>| {
            let mut raw = blank.clone();
            match json {
                _ if !raw.begin(ordinal, bytes, self.max_record) => {}
                _ if self.ready.len() - before == MAX_PARTS => {
                    raw.fault = Some((
                        flowx::Reason::Oversized,
                        "a packed entry holds at most 65,536 records".into(),
                    ));
                }
                Ok(json) => raw.text.push_str(json),
                Err(why) => raw.refuse(why),
            }
            self.ready.push_back(raw);
        };
        if let Some(payload) = entry.payload() {
            push(payload.len(), utf8(payload));
        } else if let Some(lines) = entry.field(PACKED_JSON).filter(|lines| !lines.trim_ascii().is_empty()) {
            let lines =
                lines.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
            lines.take(MAX_PARTS + 1).for_each(|line| push(line.len(), utf8(line)));
        } else if let Some(mut rest) = entry.field(PACKED_MESSAGEPACK).filter(|packed| !packed.is_empty()) {
            for _ in 0..=MAX_PARTS {
                let length = rest.len();
                let mut reader = rmp_serde::Deserializer::new(&mut rest);
                reader.set_max_depth(MAX_DEPTH);
                let value = serde_json::Value::deserialize(&mut reader).map(|value| value.to_string());
                push(
                    length - rest.len(),
                    value.as_deref().map_err(|error| format!("not MessagePack: {error}")),
                );
                if value.is_err() || rest.is_empty() {
                    break;
                }
            }
        } else {
            let flat: Result<BTreeMap<_, _>, String> =
                entry.fields().map(|(name, value)| Ok((utf8(name)?, utf8(value)?))).collect();
            let json = flat.map(|fields| serde_json::json!(fields).to_string());
            push(
                entry.fields().map(|(name, value)| name.len() + value.len()).sum(),
                json.as_deref().map_err(Clone::clone),
            );
        }
    }
}

fn utf8(bytes: &[u8]) -> Result<&str, String> {
    str::from_utf8(bytes).map_err(|error| format!("not UTF-8: {error}"))
}

impl Records for Stream {
    fn read(&mut self, raw: &mut Raw) -> Result<bool, Error> {
        if self.ready.is_empty() {
            let end = self.page.end();
            if self.taken == self.page.len() {
                let Read::Page(page) = self.servers.call(self.reader.read(end, PAGE))? else {
                    return Ok(false);
                };
                (self.page, self.taken) = (page, 0);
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
