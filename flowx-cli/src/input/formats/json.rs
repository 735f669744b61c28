//! JSON Lines, and documents that hold records in an array. A document is never held whole.

use serde::de::IgnoredAny;

use super::buffer::{BOM, Buffer, text};
use super::{Raw, Records};
use crate::error::Error;
use crate::input::options::{Format, Layout};
use crate::terminal::note;

/// How deep arrays and objects may nest. It is also the host's limit.
pub const MAX_DEPTH: usize = 128;
/// How many arrays a message offers for `--path`.
const MAX_ARRAYS: usize = 20;

/// What begins a comment or a Markdown fence, which people leave in JSON that they have edited.
const REMARKS: &[u8] = b"/#`";

/// Which kind of JSON a file holds, if any. One bad line at its start does not hide JSON Lines.
pub fn recognise(buffer: &Buffer) -> Option<Format> {
    let lines: Vec<_> = buffer
        .lines()
        .map(<[u8]>::trim_ascii)
        .filter(|line| line.first().is_some_and(|first| !REMARKS.contains(first)))
        .take(20)
        .collect();
    let is_object =
        |line: &[u8]| line.starts_with(b"{") && serde_json::from_str::<IgnoredAny>(&text(line)).is_ok();
    let objects = lines.iter().filter(|line| is_object(line)).count();
    let mut start = lines.iter().copied().flatten().filter(|byte| !byte.is_ascii_whitespace());
    let name = buffer.name().to_ascii_lowercase();
    let is_named = [".jsonl", ".ndjson"].iter().any(|suffix| name.trim_end_matches(".gz").ends_with(suffix));
    let opens_a_block = lines.first().is_some_and(|line| line.ends_with(b"{") || line.ends_with(b"["));
    match (start.next(), start.next()) {
        (Some(b'['), Some(b'{' | b']' | b'[')) => Some(Format::Json),
        (Some(b'['), _) if serde_json::from_slice::<IgnoredAny>(buffer.rest()).is_ok() => Some(Format::Json),
        _ if !opens_a_block && lines.len() > 1 && objects * 2 >= lines.len() => Some(Format::Jsonl),
        _ if !opens_a_block && is_named => Some(Format::Jsonl),
        (Some(b'{'), _) => Some(Format::Json),
        _ => None,
    }
}

pub struct Lines {
    pub buffer: Buffer,
    pub max_record: usize,
}

impl Records for Lines {
    fn read(&mut self, raw: &mut Raw) -> Result<bool, Error> {
        while let Some(end) = self.buffer.line_end(0)? {
            let line = &self.buffer.rest()[..end];
            // Files that were joined keep their byte-order marks.
            let line = line.strip_prefix(BOM).unwrap_or(line).trim_ascii();
            let is_blank = matches!(line, b"" | b"\x1a");
            if raw.begin(self.buffer.line, line.len(), self.max_record) {
                raw.text.push_str(&text(line));
            }
            self.buffer.consume_lines(end, 1);
            if !is_blank {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Finds where values begin and end. serde_json reads each, so one bad record spoils no other.
pub struct Document {
    buffer: Buffer,
    max_record: usize,
    /// The dotted path of the array. Without one, the records are at the top, in an array or not.
    path: Option<String>,
    /// The names of the objects that the reader is in. The outermost has none.
    within: Vec<String>,
    in_array: bool,
    has_found: bool,
    /// The paths of other arrays of objects.
    passed: Vec<String>,
}

impl Document {
    pub fn new(buffer: Buffer, layout: &Layout) -> Result<Self, Error> {
        let given = layout.path.as_deref().map(|path| path.trim_start_matches(['$', '.']).to_owned());
        let path = match given {
            None => Self::only_array(&buffer)?,
            given => given.filter(|path| !path.is_empty()),
        };
        Ok(Self::at(buffer, path, layout.max_record))
    }

    fn at(buffer: Buffer, path: Option<String>, max_record: usize) -> Self {
        Self {
            buffer,
            max_record,
            path,
            within: Vec::new(),
            in_array: false,
            has_found: false,
            passed: Vec::new(),
        }
    }

    /// The path of the records, if the file is one object around one array of objects.
    fn only_array(buffer: &Buffer) -> Result<Option<String>, Error> {
        let mut top = Self::at(buffer.head(), None, 0);
        if top.peek()? != Some(b'{') || (top.skip_value().is_ok() && top.peek()?.is_some()) {
            return Ok(None);
        }
        // No array has this path, so the search passes them all, until the head runs out.
        let mut search = Self::at(buffer.head(), Some("\0".into()), 0);
        let _ = search.read(&mut Raw::default());
        if search.passed.len() > 1 {
            return Err(Error::invalid(format_args!(
                "{} has several arrays that could hold its records; name one with --path: {}",
                buffer.name(),
                search.passed.join(", ")
            )));
        }
        Ok(search
            .passed
            .pop()
            .inspect(|path| note(format_args!("Reading the array `{path}`; --path names another."))))
    }

    /// The next byte that is not space, a remark, or punctuation between values.
    #[inline]
    fn peek(&mut self) -> Result<Option<u8>, Error> {
        loop {
            let rest = self.buffer.rest();
            let found = rest
                .iter()
                .position(|byte| !matches!(byte, b',' | b':' | b'\x1a') && !byte.is_ascii_whitespace());
            self.buffer.consume(found.unwrap_or(rest.len()));
            if self.buffer.rest().first().is_some_and(|first| REMARKS.contains(first)) {
                let end = self.buffer.line_end(0)?;
                self.buffer.consume(end.unwrap_or(0));
            } else if found.is_some() || !self.buffer.fill()? {
                return Ok(self.buffer.rest().first().copied());
            }
        }
    }

    /// The length of the value at the buffer's start: at least a byte, and at most the rest of the file.
    #[inline]
    fn value_length(&mut self) -> Result<usize, Error> {
        let (mut at, mut depth, mut in_string, mut escaped) = (0, 0, false, false);
        loop {
            for byte in &self.buffer.rest()[at..] {
                at += 1;
                match byte {
                    _ if escaped => escaped = false,
                    b'\\' if in_string => escaped = true,
                    // No string spans lines, so a missing quote does not swallow the file.
                    b'"' | b'\n' if in_string && depth == 0 => return Ok(at),
                    b'"' | b'\n' if in_string => in_string = false,
                    _ if in_string => {}
                    b'"' => in_string = true,
                    b'{' | b'[' if depth == MAX_DEPTH => return Err(self.too_deep()),
                    b'{' | b'[' => depth += 1,
                    b'}' | b']' if depth == 1 => return Ok(at),
                    b'}' | b']' | b',' | b'\n' if depth == 0 => return Ok((at - 1).max(1)),
                    b'}' | b']' => depth -= 1,
                    _ => {}
                }
            }
            if !self.buffer.fill()? {
                return Ok(at);
            }
        }
    }

    fn skip_value(&mut self) -> Result<(), Error> {
        self.value_length().map(|length| self.buffer.consume(length))
    }

    fn too_deep(&self) -> Error {
        let (name, line) = (self.buffer.name(), self.buffer.line);
        Error::Limit(format!(
            "{name}, line {line}: JSON nests deeper than {MAX_DEPTH}, the limit; look for a missing bracket"
        ))
    }

    /// Enters or passes one member of an object on the way to the array.
    fn member(&mut self) -> Result<(), Error> {
        let length = self.value_length()?;
        let key = text(&self.buffer.rest()[..length.min(1024)]);
        let name = serde_json::from_str(&key).unwrap_or_else(|_| key.into_owned());
        self.buffer.consume(length);
        match self.peek()? {
            Some(b'{') if self.within.len() == MAX_DEPTH => return Err(self.too_deep()),
            Some(b'{') => {
                self.within.push(name);
                self.buffer.consume(1);
            }
            Some(b'[') => {
                let path = [self.within.get(1..).unwrap_or_default(), &[name]].concat().join(".");
                if self.path.as_ref().is_some_and(|wanted| wanted.eq_ignore_ascii_case(&path)) {
                    self.enter_array();
                    return Ok(());
                }
                let holds_objects = self.buffer.rest()[1..].trim_ascii_start().starts_with(b"{");
                if holds_objects && self.passed.len() < MAX_ARRAYS && !self.passed.contains(&path) {
                    self.passed.push(path);
                }
                self.skip_value()?;
            }
            _ => self.skip_value()?,
        }
        Ok(())
    }

    fn enter_array(&mut self) {
        (self.in_array, self.has_found) = (true, true);
        self.buffer.consume(1);
    }

    fn end(&mut self, raw: &mut Raw) -> Result<bool, Error> {
        if let Some(path) = self.path.as_ref().filter(|_| !self.has_found) {
            let arrays = if self.passed.is_empty() { "none".into() } else { self.passed.join(", ") };
            return Err(Error::invalid(format_args!(
                "--path: {} has no array at `{path}`; its arrays of objects are: {arrays}",
                self.buffer.name()
            )));
        }
        raw.begin(self.buffer.line, 0, self.max_record);
        raw.refuse("the file ends inside its array, so it may have been cut short");
        Ok(std::mem::take(&mut self.in_array))
    }
}

impl Records for Document {
    fn read(&mut self, raw: &mut Raw) -> Result<bool, Error> {
        while let Some(byte) = self.peek()? {
            match (byte, self.in_array, self.path.is_some()) {
                (b']', true, _) => {
                    self.in_array = false;
                    self.buffer.consume(1);
                }
                (b'[', false, false) => self.enter_array(),
                (_, true, _) | (_, _, false) => {
                    let length = self.value_length()?;
                    if raw.begin(self.buffer.line, length, self.max_record) {
                        raw.text.push_str(&text(&self.buffer.rest()[..length]));
                    }
                    self.buffer.consume(length);
                    return Ok(true);
                }
                (b'{', ..) if self.within.is_empty() => {
                    self.within.push(String::new());
                    self.buffer.consume(1);
                }
                (b'}', ..) => {
                    self.within.pop();
                    self.buffer.consume(1);
                }
                _ if self.within.is_empty() => self.skip_value()?,
                _ => self.member()?,
            }
        }
        self.end(raw)
    }
}
