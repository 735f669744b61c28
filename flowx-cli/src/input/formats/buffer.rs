//! A file's bytes, unzipped and with UTF-16 recoded, behind a buffer that can look ahead.

use std::borrow::Cow;
use std::io::{self, Cursor, Read};

use encoding_rs::{UTF_16BE, UTF_16LE, WINDOWS_1252};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use crate::error::Error;

/// The longest line or JSON value that is read at all. One beyond `--max-record` is merely diverted.
pub const MAX_LINE: usize = 64 << 20;
/// How much of a file tells its format.
const HEAD: usize = 1 << 20;
const CHUNK: usize = 256 << 10;
pub const BOM: &[u8] = "\u{feff}".as_bytes();

pub struct Buffer {
    name: String,
    source: Box<dyn Read>,
    bytes: Vec<u8>,
    start: usize,
    end: usize,
    is_drained: bool,
    newline: u8,
    /// The line of the next byte, from 1.
    pub line: u64,
}

/// A source's first bytes, and the source as it was.
fn peeked(mut source: Box<dyn Read>) -> io::Result<(Vec<u8>, Box<dyn Read>)> {
    let mut first = Vec::new();
    source.by_ref().take(8).read_to_end(&mut first)?;
    Ok((first.clone(), Box::new(Cursor::new(first).chain(source))))
}

fn decoded(source: Box<dyn Read>) -> io::Result<Box<dyn Read>> {
    let (mut first, mut source) = peeked(source)?;
    if first.starts_with(&[0x1f, 0x8b]) {
        (first, source) = peeked(Box::new(MultiGzDecoder::new(source)))?;
    }
    let refuse = |what: &str| Err(io::Error::other(what));
    let encoding = match first[..] {
        [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => {
            return refuse("it is a spreadsheet or a zip archive; save or unpack it as CSV");
        }
        [b'P', b'A', b'R', b'1', ..] => return refuse("it is Parquet; export it as CSV or JSON Lines"),
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => return refuse("it is UTF-32; save it as UTF-8"),
        [0xff, 0xfe, ..] | [1..=255, 0, 1..=255, 0, ..] => UTF_16LE,
        [0xfe, 0xff, ..] | [0, 1..=255, 0, 1..=255, ..] => UTF_16BE,
        _ => return Ok(source),
    };
    Ok(Box::new(DecodeReaderBytesBuilder::new().encoding(Some(encoding)).build(source)))
}

/// A record that is not UTF-8 is taken for Windows-1252, in which every byte is a character.
pub fn text(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| WINDOWS_1252.decode_without_bom_handling(bytes).0, Cow::Borrowed)
}

impl Buffer {
    pub fn open(name: &str, source: Box<dyn Read>) -> Result<Self, Error> {
        let source = decoded(source).map_err(|error| Error::unreadable(name.as_ref(), error))?;
        let mut buffer = Self { name: name.to_owned(), source, is_drained: false, ..Self::of(&[]) };
        while buffer.rest().len() < HEAD && buffer.fill()? {}
        while buffer.rest().starts_with(BOM) {
            buffer.start += BOM.len();
        }
        let head = &buffer.rest()[..buffer.rest().len().min(4096)];
        let count = |byte| memchr::memchr_iter(byte, head).count();
        if count(0) > head.len() / 8
            || head.iter().filter(|byte| matches!(byte, 1..=8)).count() > 8 + head.len() / 64
        {
            return Err(Error::unreadable(
                name.as_ref(),
                "it is not text; give CSV, TSV or JSON, plain or in gzip",
            ));
        }
        if count(b'\r') > 2 * count(b'\n') {
            buffer.newline = b'\r';
        }
        Ok(buffer)
    }

    fn of(bytes: &[u8]) -> Self {
        let (name, source, end) = (String::new(), Box::new(io::empty()), bytes.len());
        Self { name, source, bytes: bytes.to_vec(), start: 0, end, is_drained: true, newline: b'\n', line: 1 }
    }

    /// A copy of what is buffered, to try a format on.
    pub fn head(&self) -> Self {
        Self { newline: self.newline, ..Self::of(self.rest()) }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The lines that are buffered, the last perhaps in part.
    pub fn lines(&self) -> impl Iterator<Item = &[u8]> {
        self.rest().split(|byte| *byte == self.newline)
    }

    #[inline]
    pub fn rest(&self) -> &[u8] {
        &self.bytes[self.start..self.end]
    }

    /// Adds to [`rest`](Self::rest), unless the input has ended.
    pub fn fill(&mut self) -> Result<bool, Error> {
        if self.is_drained {
            return Ok(false);
        } else if self.rest().len() > MAX_LINE {
            return Err(Error::Limit(format!(
                "{}, line {}: a line or JSON value is over 64 MiB, the limit; check --format, or name the array of records with --path",
                self.name, self.line
            )));
        }
        if self.start > 0 {
            self.bytes.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        self.bytes.resize(self.bytes.len().max(self.end + CHUNK), 0);
        let read = loop {
            match self.source.read(&mut self.bytes[self.end..self.end + CHUNK]) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                other => break other.map_err(|error| Error::unreadable(self.name.as_ref(), error))?,
            }
        };
        (self.end, self.is_drained) = (self.end + read, read == 0);
        Ok(read > 0)
    }

    /// Where in [`rest`](Self::rest) the line that begins at `from` ends, after its newline.
    #[inline]
    pub fn line_end(&mut self, from: usize) -> Result<Option<usize>, Error> {
        let mut searched = from;
        loop {
            if let Some(at) = memchr::memchr(self.newline, &self.rest()[searched..]) {
                return Ok(Some(searched + at + 1));
            }
            searched = self.rest().len();
            if !self.fill()? {
                return Ok((searched > from).then_some(searched));
            }
        }
    }

    #[inline]
    pub fn consume_lines(&mut self, bytes: usize, lines: u64) {
        self.start += bytes;
        self.line += lines;
    }

    #[inline]
    pub fn consume(&mut self, bytes: usize) {
        let lines = self.rest()[..bytes].iter().filter(|byte| **byte == self.newline).count();
        self.consume_lines(bytes, lines as u64);
    }
}
