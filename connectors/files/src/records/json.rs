//! JSON Lines, and documents that hold records in an array. A document is never held whole.

use flowx_engine::intake::standard_json;
use serde::de::IgnoredAny;

use super::buffer::Buffer;
use super::{Format, Layout, Raw, ReadError, Records};

/// How deep arrays and objects may nest. It is also the host's limit.
pub const MAX_DEPTH: usize = 128;
/// How many arrays a message offers for `--path`.
const MAX_ARRAYS: usize = 20;

/// How much of a member's name counts towards a path.
const MAX_NAME_BYTES: usize = 1_024;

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
    let is_object = |line: &[u8]| {
        let line = String::from_utf8_lossy(line);
        line.starts_with('{') && serde_json::from_str::<IgnoredAny>(&standard_json(&line)).is_ok()
    };
    let objects = lines.iter().filter(|line| is_object(line)).count();
    let mut start = lines
        .iter()
        .copied()
        .flatten()
        .filter(|byte| !byte.is_ascii_whitespace());
    let name = buffer.name().to_ascii_lowercase();
    let is_named = [".jsonl", ".ndjson"]
        .iter()
        .any(|suffix| name.trim_end_matches(".gz").ends_with(suffix));
    let opens_a_block = lines
        .first()
        .is_some_and(|line| line.ends_with(b"{") || line.ends_with(b"["));
    match (start.next(), start.next()) {
        (Some(b'['), Some(b'{' | b']' | b'[')) => Some(Format::Json),
        (Some(b'['), _) if serde_json::from_slice::<IgnoredAny>(buffer.rest()).is_ok() => {
            Some(Format::Json)
        }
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
    fn read(&mut self, raw: &mut Raw) -> Result<bool, ReadError> {
        while let Some(end) = self.buffer.line_end(0)? {
            // Files that were joined keep their byte-order marks.
            let line = self
                .buffer
                .text(0..end)?
                .trim_start_matches('\u{feff}')
                .trim_ascii();
            let is_blank = matches!(line, "" | "\x1a");
            if raw.begin(self.buffer.line, line.len(), self.max_record) {
                raw.set_json(line);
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
    /// The objects and arrays that the reader is in, from the outermost.
    within: Vec<Level>,
    has_found: bool,
    /// The paths of other arrays of objects.
    passed: Vec<String>,
}

/// An object or an array, with its dotted path. The items of an array have the path of the array.
enum Level {
    Object(String),
    Array(String),
}

impl Document {
    pub fn new(buffer: Buffer, layout: &Layout) -> Result<Self, ReadError> {
        let given = layout
            .path
            .as_deref()
            .map(|path| path.replace("[]", "").replace("[*]", ""));
        let given = given.map(|path| path.trim_start_matches(['$', '.']).to_owned());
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
            has_found: false,
            passed: Vec::new(),
        }
    }

    /// The path of the records, if the file is one object around one array of objects.
    fn only_array(buffer: &Buffer) -> Result<Option<String>, ReadError> {
        let mut top = Self::at(buffer.head(), None, 0);
        if top.peek()? != Some(b'{') || (top.skip_value().is_ok() && top.peek()?.is_some()) {
            return Ok(None);
        }
        // No array has this path, so the search passes them all, until the head runs out.
        let mut search = Self::at(buffer.head(), Some("\0".into()), 0);
        let _ = search.read(&mut Raw::default());
        if search.passed.len() > 1 {
            return Err(ReadError::invalid(format_args!(
                "{} has several arrays that could hold its records; name one with {}: {}",
                buffer.name(),
                buffer.option("path"),
                search.passed.join(", ")
            )));
        }
        Ok(search.passed.pop().inspect(|path| {
            buffer.note(format_args!(
                "Reading the array `{path}`; {} names another.",
                buffer.option("path")
            ))
        }))
    }

    /// The next byte that is not space, a remark, or punctuation between values.
    #[inline]
    fn peek(&mut self) -> Result<Option<u8>, ReadError> {
        loop {
            let rest = self.buffer.rest();
            let found = rest.iter().position(|byte| {
                !matches!(byte, b',' | b':' | b'\x1a') && !byte.is_ascii_whitespace()
            });
            self.buffer.consume(found.unwrap_or(rest.len()));
            if self
                .buffer
                .rest()
                .first()
                .is_some_and(|first| REMARKS.contains(first))
            {
                let end = self.buffer.line_end(0)?;
                self.buffer.consume(end.unwrap_or(0));
            } else if found.is_some() || !self.buffer.fill()? {
                return Ok(self.buffer.rest().first().copied());
            }
        }
    }

    /// The length of the value at the buffer's start: at least a byte, and at most the rest of the file.
    #[inline]
    fn value_length(&mut self) -> Result<usize, ReadError> {
        let mut at = 0;
        let mut depth = 0;
        let mut in_string = false;
        let mut escaped = false;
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

    fn skip_value(&mut self) -> Result<(), ReadError> {
        self.value_length()
            .map(|length| self.buffer.consume(length))
    }

    fn too_deep(&self) -> ReadError {
        let name = self.buffer.name();
        let line = self.buffer.line;
        ReadError::Limit(format!(
            "{name}, line {line}: JSON nests deeper than {MAX_DEPTH}, the limit; look for a missing bracket"
        ))
    }

    /// Reads the name of a member of the object at `path`, and gives the member's own path.
    fn member(&mut self, path: &str) -> Result<String, ReadError> {
        let length = self.value_length()?;
        let key = self.buffer.text(0..length)?;
        let name = serde_json::from_str(key).unwrap_or_else(|_| key.to_owned());
        self.buffer.consume(length);
        let name = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
        Ok(if path.is_empty() {
            name.to_owned()
        } else {
            format!("{path}.{name}")
        })
    }

    /// Enters the next value if the records may be inside it, and otherwise passes it.
    fn enter_or_pass(&mut self, path: String) -> Result<(), ReadError> {
        let wanted = format!("{}.", self.path.as_deref().unwrap_or_default()).to_ascii_lowercase();
        let is_on_the_way =
            path.is_empty() || wanted.starts_with(&format!("{path}.").to_ascii_lowercase());
        let level = match self.peek()? {
            Some(b'{' | b'[') if self.within.len() == MAX_DEPTH => return Err(self.too_deep()),
            Some(b'{') => Level::Object(path),
            Some(b'[') if is_on_the_way => {
                self.has_found |= self.holds_records(&path);
                Level::Array(path)
            }
            _ => {
                let items = self.buffer.rest().strip_prefix(b"[").unwrap_or_default();
                let holds_objects = items.trim_ascii_start().starts_with(b"{");
                if holds_objects && self.passed.len() < MAX_ARRAYS && !self.passed.contains(&path) {
                    self.passed.push(path);
                }
                return self.skip_value();
            }
        };
        self.within.push(level);
        self.buffer.consume(1);
        Ok(())
    }

    fn holds_records(&self, path: &str) -> bool {
        self.path
            .as_deref()
            .unwrap_or_default()
            .eq_ignore_ascii_case(path)
    }

    fn end(&mut self, raw: &mut Raw) -> Result<bool, ReadError> {
        if let Some(path) = self.path.as_ref().filter(|_| !self.has_found) {
            let arrays = if self.passed.is_empty() {
                "none".into()
            } else {
                self.passed.join(", ")
            };
            return Err(ReadError::invalid(format_args!(
                "{}: {} has no array at `{path}`; its arrays of objects are: {arrays}",
                self.buffer.option("path"),
                self.buffer.name()
            )));
        }
        raw.begin(self.buffer.line, 0, self.max_record);
        raw.refuse("the file ends inside its array, so it may have been cut short");
        Ok(self
            .within
            .drain(..)
            .any(|level| matches!(level, Level::Array(_))))
    }
}

impl Records for Document {
    fn read(&mut self, raw: &mut Raw) -> Result<bool, ReadError> {
        while let Some(byte) = self.peek()? {
            let path = match (self.within.last(), byte) {
                (Some(Level::Object(_)), b'}') | (Some(Level::Array(_)), b']') => {
                    self.within.pop();
                    self.buffer.consume(1);
                    continue;
                }
                (Some(Level::Object(path)), _) => {
                    let path = self.member(&path.clone())?;
                    self.enter_or_pass(path)?;
                    continue;
                }
                (Some(Level::Array(path)), _) => path,
                (None, _) => "",
            };
            if byte == b'[' || !self.holds_records(path) {
                self.enter_or_pass(path.to_owned())?;
                continue;
            }
            let length = self.value_length()?;
            if raw.begin(self.buffer.line, length, self.max_record) {
                raw.set_json(self.buffer.text(0..length)?);
            }
            self.buffer.consume(length);
            return Ok(true);
        }
        self.end(raw)
    }
}
