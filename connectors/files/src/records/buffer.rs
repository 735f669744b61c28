//! A file's bytes, unzipped and recoded as UTF-8, behind a buffer that can look ahead.

use std::io::{self, Cursor, Read};
use std::ops::Range;

use encoding_rs::UTF_8;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use super::{Layout, ReadError, Voice};

/// The longest line or JSON value that is read at all. One beyond `--max-record` is merely diverted.
pub const MAX_LINE: usize = 64 << 20;
/// How much of a file tells its format.
const HEAD: usize = 1 << 20;
const CHUNK: usize = 256 << 10;

fn not_utf_8(voice: Voice) -> String {
    let usual = (voice.option)("encoding", "windows-1252");
    format!("it is not text in UTF-8; name its encoding, which is most often {usual}")
}

pub struct Buffer {
    name: String,
    voice: Voice,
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
pub fn peeked(mut source: Box<dyn Read>) -> io::Result<(Vec<u8>, Box<dyn Read>)> {
    let mut first = Vec::new();
    source.by_ref().take(8).read_to_end(&mut first)?;
    Ok((first.clone(), Box::new(Cursor::new(first).chain(source))))
}

pub fn unzipped(source: Box<dyn Read>) -> io::Result<Box<dyn Read>> {
    let (first, source) = peeked(source)?;
    let refuse = |what: &str| Err(io::Error::other(what));
    match first[..] {
        [0x1f, 0x8b, ..] => Ok(Box::new(MultiGzDecoder::new(source))),
        [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => {
            refuse("it is a spreadsheet or a zip archive; save or unpack it as CSV")
        }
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
    /// A byte-order mark says what the encoding is, or else the layout does.
    pub fn open(name: &str, source: Box<dyn Read>, layout: &Layout) -> Result<Self, ReadError> {
        // UTF-8 passes through, so that a bad byte in it is refused and not replaced.
        let encoding = layout.encoding.filter(|encoding| *encoding != UTF_8);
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
            ..Self::of(&[], layout.voice)
        };
        while buffer.rest().len() < HEAD && buffer.fill()? {}
        let head = &buffer.rest()[..buffer.rest().len().min(4096)];
        let count = |byte| memchr::memchr_iter(byte, head).count();
        // NUL is valid UTF-8, but no table or JSON is full of it.
        if count(0) > head.len() / 8 {
            return Err(ReadError::unreadable(name, not_utf_8(layout.voice)));
        }
        if count(b'\r') > 2 * count(b'\n') {
            buffer.newline = b'\r';
        }
        Ok(buffer)
    }

    fn of(bytes: &[u8], voice: Voice) -> Self {
        let name = String::new();
        let source = Box::new(io::empty());
        let end = bytes.len();
        Self {
            name,
            voice,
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
            ..Self::of(self.rest(), self.voice)
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// An option of the layout, as the user would give it.
    pub fn option(&self, name: &str) -> String {
        (self.voice.option)(name, "")
    }

    pub fn note(&self, text: impl std::fmt::Display) {
        (self.voice.note)(&text.to_string());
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
    pub fn text(&self, range: Range<usize>) -> Result<&str, ReadError> {
        let text = str::from_utf8(&self.rest()[range]);
        let refusal = |_| {
            ReadError::invalid(format_args!(
                "{}, line {}: {}",
                self.name,
                self.line,
                not_utf_8(self.voice)
            ))
        };
        Ok(text.map_err(refusal)?.trim_end_matches(['\r', '\n']))
    }

    /// Adds to [`rest`](Self::rest), unless the input has ended.
    pub fn fill(&mut self) -> Result<bool, ReadError> {
        if self.is_drained {
            return Ok(false);
        } else if self.rest().len() > MAX_LINE {
            return Err(ReadError::Limit(format!(
                "{}, line {}: a line or JSON value is over 64 MiB, the limit; check {}, or name the array of records with {}",
                self.name,
                self.line,
                self.option("format"),
                self.option("path")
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
                    break other.map_err(|error| ReadError::unreadable(&self.name, error))?;
                }
            }
        };
        self.end += read;
        self.is_drained = read == 0;
        Ok(read > 0)
    }

    /// Where in [`rest`](Self::rest) the line that begins at `from` ends, after its newline.
    #[inline]
    pub fn line_end(&mut self, from: usize) -> Result<Option<usize>, ReadError> {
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
