//! Parses the reply to `MULTI; XINFO STREAM; XRANGE; EXEC` in place: a page is ranges of the reply's own buffer.

use std::ops::Range;

use flowx::{Cursor, EntryId, Page};

/// How the fields of the usual entry begin.
const ONLY_A_PAYLOAD: &[u8] = b"*2\r\n$7\r\npayload\r\n";

/// Why parsing stopped.
#[derive(Debug, PartialEq, Eq)]
pub enum Stop {
    Incomplete,
    Garbled,
    /// Redis replied with an error.
    Error(Box<str>),
}

/// A place in a buffer of RESP2.
pub struct Frames<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl<'a> Frames<'a> {
    pub fn new(bytes: &'a [u8], at: usize) -> Self {
        Self { bytes, at }
    }

    /// The number after `marker`: a length, a count or an integer.
    #[inline(always)]
    fn number(&mut self, marker: u8) -> Result<usize, Stop> {
        let digit = |byte: &u8| usize::from(byte - b'0');
        match self.bytes.get(self.at..).unwrap_or_default() {
            [first, ones @ b'0'..=b'9', b'\r', _, ..] if *first == marker => {
                self.at += 4;
                Ok(digit(ones))
            }
            [first, tens @ b'0'..=b'9', ones @ b'0'..=b'9', b'\r', _, ..] if *first == marker => {
                self.at += 5;
                Ok(digit(tens) * 10 + digit(ones))
            }
            _ => self.long_number(marker),
        }
    }

    fn long_number(&mut self, marker: u8) -> Result<usize, Stop> {
        match self.line()? {
            (first, digits) if first == marker => decimal(digits)
                .and_then(|number| number.try_into().ok())
                .ok_or(Stop::Garbled),
            _ => Err(Stop::Garbled),
        }
    }

    /// A line's first byte and the rest of it.
    fn line(&mut self) -> Result<(u8, &'a [u8]), Stop> {
        let (first, rest) = self
            .bytes
            .get(self.at..)
            .and_then(<[u8]>::split_first)
            .ok_or(Stop::Incomplete)?;
        if !b"+-:$*".contains(first) {
            return Err(Stop::Garbled);
        }
        let text = &rest[..memchr::memchr(b'\n', rest).ok_or(Stop::Incomplete)?];
        self.at += text.len() + 2;
        match (first, text.strip_suffix(b"\r").ok_or(Stop::Garbled)?) {
            (b'-', error) => Err(Stop::Error(String::from_utf8_lossy(error).into())),
            (_, text) => Ok((*first, text)),
        }
    }

    #[inline(always)]
    fn bulk(&mut self) -> Result<Range<usize>, Stop> {
        let length = self.number(b'$')?;
        self.body(length)
    }

    #[inline(always)]
    fn body(&mut self, length: usize) -> Result<Range<usize>, Stop> {
        if length.saturating_add(2) > self.bytes.len() - self.at {
            return Err(Stop::Incomplete);
        }
        self.at += length + 2;
        Ok(self.at - length - 2..self.at - 2)
    }

    #[inline(always)]
    fn id(&mut self) -> Result<EntryId, Stop> {
        let text = &self.bytes[self.bulk()?];
        // The sequence number is short, so the dash is near the end.
        let dash = text
            .iter()
            .rposition(|byte| *byte == b'-')
            .ok_or(Stop::Garbled)?;
        decimal(&text[..dash])
            .zip(decimal(&text[dash + 1..]))
            .map(|(major, minor)| EntryId::new(major, minor))
            .ok_or(Stop::Garbled)
    }

    /// Passes over one whole reply, or stops at an error in it.
    pub fn skip(&mut self) -> Result<(), Stop> {
        self.pass(false)
    }

    /// Where one whole reply ends, even if it is or holds an error.
    pub fn end_of_reply(mut self) -> Result<usize, Stop> {
        self.pass(true).map(|()| self.at)
    }

    fn pass(&mut self, passes_errors: bool) -> Result<(), Stop> {
        let mut left = 1_usize;
        while left > 0 {
            left -= 1;
            let size = |digits| {
                decimal(digits)
                    .and_then(|size| usize::try_from(size).ok())
                    .ok_or(Stop::Garbled)
            };
            match self.line() {
                Ok((b'$' | b'*', b"-1")) => {}
                Ok((b'$', digits)) => self.body(size(digits)?).map(|_| ())?,
                Ok((b'*', digits)) => left = left.saturating_add(size(digits)?),
                Ok(_) => {}
                Err(Stop::Error(_)) if passes_errors => {}
                Err(stop) => return Err(stop),
            }
        }
        Ok(())
    }

    /// The keys for which a reply to `XREAD` has entries.
    pub fn streams_read(mut self) -> Result<Vec<&'a [u8]>, Stop> {
        let mut keys = Vec::new();
        if !self.bytes.starts_with(b"*-1") {
            for _ in 0..self.number(b'*')? {
                self.number(b'*')?;
                keys.push(&self.bytes[self.bulk()?]);
                self.skip()?;
            }
        }
        Ok(keys)
    }
}

#[inline(always)]
fn decimal(digits: &[u8]) -> Option<u64> {
    if !(1..=19).contains(&digits.len()) {
        return str::from_utf8(digits).ok()?.parse().ok();
    }
    let mut number = 0_u64;
    let mut valid = true;
    let mut rest = digits;
    if let Some((eight, after)) = digits.split_first_chunk() {
        // An id has thirteen digits. These eight are checked at once, and then summed by pairs, fours and eights.
        let bytes = u64::from_le_bytes(*eight).wrapping_sub(0x3030_3030_3030_3030);
        valid = (bytes | bytes.wrapping_add(0x7676_7676_7676_7676)) & 0x8080_8080_8080_8080 == 0;
        let pairs = bytes.wrapping_mul(10).wrapping_add(bytes >> 8) & 0x00ff_00ff_00ff_00ff;
        let fours = pairs.wrapping_mul(100).wrapping_add(pairs >> 16) & 0x0000_ffff_0000_ffff;
        number = fours.wrapping_mul(10_000).wrapping_add(fours >> 32) & 0xffff_ffff;
        rest = after;
    }
    for byte in rest {
        let digit = byte.wrapping_sub(b'0');
        valid &= digit < 10;
        number = number.wrapping_mul(10).wrapping_add(digit.into());
    }
    valid.then_some(number)
}

/// A guess, from the end of a reply alone, at its last entry's id. A payload can mislead it.
pub fn guess_last_id(bytes: &[u8]) -> Option<EntryId> {
    let tail = &bytes[bytes.len().saturating_sub(4096)..];
    let line = tail[..memchr::memmem::rfind(tail, ONLY_A_PAYLOAD)?]
        .strip_suffix(b"\r\n")?
        .rsplit(|byte| *byte == b'\n')
        .next()?;
    let (major, minor) = line.split_at(memchr::memchr(b'-', line)?);
    Some(EntryId::new(decimal(major)?, decimal(&minor[1..])?))
}

/// What `XINFO STREAM` says.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct StreamInfo {
    pub length: u64,
    pub last_generated: EntryId,
    pub max_deleted: EntryId,
    /// Absent before Redis 7.
    pub added: Option<u64>,
    /// Absent when the stream is empty.
    pub first: Option<EntryId>,
    /// How many consumer groups it has.
    pub groups: u64,
}

impl StreamInfo {
    /// `None` when there is no such key.
    pub fn parse(frames: &mut Frames<'_>) -> Result<Option<Self>, Stop> {
        let words = match frames.number(b'*') {
            Err(Stop::Error(reply)) if reply.contains("no such key") => return Ok(None),
            other => other?,
        };
        let mut info = Self::default();
        for _ in 0..words / 2 {
            match &frames.bytes[frames.bulk()?] {
                b"length" => info.length = frames.number(b':')? as u64,
                b"entries-added" => info.added = Some(frames.number(b':')? as u64),
                b"groups" => info.groups = frames.number(b':')? as u64,
                b"last-generated-id" => info.last_generated = frames.id()?,
                b"max-deleted-entry-id" => info.max_deleted = frames.id()?,
                b"first-entry" if info.length > 0 => {
                    frames.number(b'*')?;
                    info.first = Some(frames.id()?);
                    frames.skip()?;
                }
                _ => frames.skip()?,
            }
        }
        Ok(Some(info))
    }
}

/// Parses one reply as it arrives. No byte of a whole entry is looked at twice.
pub struct PageParser {
    pub info: Option<StreamInfo>,
    pub page: Page,
    /// How many replies precede the one with the page: OK, QUEUED and QUEUED.
    pub preamble: usize,
    /// Whether that reply is a pair of the stream's counters and the entries, and not the entries alone.
    pub has_info: bool,
    /// How many entries the reply has; known once the part before them is parsed.
    pub total: Option<usize>,
    /// Where the entries begin, and where the next one does.
    entries: Range<usize>,
}

impl PageParser {
    pub fn new(after: Cursor) -> Self {
        Self {
            info: None,
            page: Page::after(after).with_arrival_ids(),
            preamble: 3,
            has_info: true,
            total: None,
            entries: 0..0,
        }
    }

    /// The bytes that precede the entries.
    pub fn head_bytes(&self) -> usize {
        self.entries.start
    }

    /// The bytes of the entries parsed so far.
    pub fn entry_bytes(&self) -> usize {
        self.entries.len()
    }

    /// Goes on in `bytes`, which are all that has arrived. It stops early, with entries left
    /// over, once it has at least `min_entries` entries in more than `max_bytes` bytes.
    pub fn parse(
        &mut self,
        bytes: &[u8],
        min_entries: usize,
        max_bytes: usize,
    ) -> Result<(), Stop> {
        let mut frames = Frames::new(bytes, self.entries.end);
        let total = match self.total {
            Some(total) => total,
            None => self.head(&mut frames)?,
        };
        while self.page.len() < total
            && (self.entries.len() < max_bytes || self.page.len() < min_entries)
        {
            if let Err(stop) = self.entry(&mut frames) {
                self.page.truncate(self.page.len());
                return Err(stop);
            }
            self.entries.end = frames.at;
        }
        Ok(())
    }

    /// Whether `bytes` have the one line that follows the last entry.
    pub fn has_trailer(&self, bytes: &[u8]) -> bool {
        bytes[self.entries.end..].ends_with(b"\n")
    }

    fn head(&mut self, frames: &mut Frames<'_>) -> Result<usize, Stop> {
        (0..self.preamble).try_for_each(|_| frames.skip())?;
        if self.has_info {
            frames.number(b'*')?;
            self.info = StreamInfo::parse(frames)?;
        }
        let total = frames.number(b'*')?;
        self.page.reserve(total.min(1 << 16));
        self.total = Some(total);
        self.entries = frames.at..frames.at;
        Ok(total)
    }

    #[inline(always)]
    fn entry(&mut self, frames: &mut Frames<'_>) -> Result<(), Stop> {
        frames.number(b'*')?;
        let id = frames.id()?;
        if frames.bytes[frames.at..].starts_with(ONLY_A_PAYLOAD) {
            frames.at += ONLY_A_PAYLOAD.len();
            self.page.index_field(
                frames.at - b"payload\r\n".len()..frames.at - 2,
                frames.bulk()?,
            );
        } else {
            for _ in 0..frames.number(b'*')? / 2 {
                self.page.index_field(frames.bulk()?, frames.bulk()?);
            }
        }
        self.page.index_entry(id);
        Ok(())
    }
}
