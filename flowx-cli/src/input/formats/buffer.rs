//! A file's bytes, unzipped and recoded as UTF-8, behind a buffer that can look ahead.

use std::io::{self, Cursor, Read};
use std::ops::Range;

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use crate::error::Error;

/// The longest line or JSON value that is read at all. One beyond `--max-record` is merely diverted.
pub const MAX_LINE: usize = 64 << 20;
/// How much of a file tells its format.
const HEAD: usize = 1 << 20;
const CHUNK: usize = 256 << 10;
const NOT_UTF_8: &str =
    "it is not text in UTF-8; name its encoding, which is most often --encoding windows-1252";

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

fn unzipped(source: Box<dyn Read>) -> io::Result<Box<dyn Read>> {
    let (first, source) = peeked(source)?;
    let refuse = |what: &str| Err(io::Error::other(what));
    match first[..] {
        [0x1f, 0x8b, ..] => Ok(Box::new(MultiGzDecoder::new(source))),
        [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => {
            refuse("it is a spreadsheet or a zip archive; save or unpack it as CSV")
        }
        [b'P', b'A', b'R', b'1', ..] => refuse("it is Parquet; export it as CSV or JSON Lines"),
        [b'B', b'Z', b'h', b'1'..=b'9', ..] => {
            refuse("it is in bzip2; unpack it, or pipe it in from bzcat")
        }
        [0xfd, b'7', b'z', b'X', b'Z', ..] => {
            refuse("it is in xz; unpack it, or pipe it in from xzcat")
        }
        [0x28, 0xb5, 0x2f, 0xfd, ..] => {
            refuse("it is in zstd; unpack it, or pipe it in from zstdcat")
        }
        _ => Ok(source),
    }
}

impl Buffer {
    /// A byte-order mark says what the encoding is, or else `encoding` does.
    pub fn open(
        name: &str,
        source: Box<dyn Read>,
        encoding: Option<&'static Encoding>,
    ) -> Result<Self, Error> {
        let source = unzipped(source).map_err(|error| Error::unreadable(name.as_ref(), error))?;
        // UTF-8 passes through, so that a bad byte in it is refused and not replaced.
        let encoding = encoding.filter(|encoding| *encoding != UTF_8);
        let source = DecodeReaderBytesBuilder::new()
            .encoding(encoding)
            .utf8_passthru(encoding.is_none())
            .bom_override(true)
            .strip_bom(true)
            .build(source);
        let mut buffer = Self {
            name: name.into(),
            source: Box::new(source),
            is_drained: false,
            ..Self::of(&[])
        };
        while buffer.rest().len() < HEAD && buffer.fill()? {}
        let head = &buffer.rest()[..buffer.rest().len().min(4096)];
        let count = |byte| memchr::memchr_iter(byte, head).count();
        // NUL is valid UTF-8, but no table or JSON is full of it.
        if count(0) > head.len() / 8 {
            return Err(Error::unreadable(name.as_ref(), NOT_UTF_8));
        }
        if count(b'\r') > 2 * count(b'\n') {
            buffer.newline = b'\r';
        }
        Ok(buffer)
    }

    fn of(bytes: &[u8]) -> Self {
        let name = String::new();
        let source = Box::new(io::empty());
        let end = bytes.len();
        Self {
            name,
            source,
            bytes: bytes.to_vec(),
            start: 0,
            end,
            is_drained: true,
            newline: b'\n',
            line: 1,
        }
    }

    /// A copy of what is buffered, to try a format on.
    pub fn head(&self) -> Self {
        Self {
            newline: self.newline,
            ..Self::of(self.rest())
        }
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

    /// A part of [`rest`](Self::rest), without the newline at its end.
    #[inline]
    pub fn text(&self, range: Range<usize>) -> Result<&str, Error> {
        let text = str::from_utf8(&self.rest()[range]);
        let refusal = |_| {
            Error::invalid(format_args!(
                "{}, line {}: {NOT_UTF_8}",
                self.name, self.line
            ))
        };
        Ok(text.map_err(refusal)?.trim_end_matches(['\r', '\n']))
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
            self.end -= self.start;
            self.start = 0;
        }
        self.bytes.resize(self.bytes.len().max(self.end + CHUNK), 0);
        let read = loop {
            match self
                .source
                .read(&mut self.bytes[self.end..self.end + CHUNK])
            {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                other => {
                    break other.map_err(|error| Error::unreadable(self.name.as_ref(), error))?;
                }
            }
        };
        self.end += read;
        self.is_drained = read == 0;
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
        let lines = self.rest()[..bytes]
            .iter()
            .filter(|byte| **byte == self.newline)
            .count();
        self.consume_lines(bytes, lines as u64);
    }
}
