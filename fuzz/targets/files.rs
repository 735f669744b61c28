//! The CLI's reading of a file in a format that nobody has named.

#![no_main]

// The CLI is a binary, so its modules come by their paths. The two that reach outside are stood in for.
#[allow(dead_code)]
#[path = "../../flowx-cli/src/error.rs"]
mod error;
#[allow(dead_code, unused_imports)]
#[path = "../../flowx-cli/src/input/mod.rs"]
mod input;

mod terminal {
    pub fn note(_: impl std::fmt::Display) {}
}

mod servers {
    use crate::error::Error;

    pub enum Servers {}

    impl Servers {
        pub fn new() -> Result<Self, Error> {
            Err(Error::invalid("a fuzz target has no servers"))
        }

        pub fn call<T, E>(&self, _: impl Future<Output = Result<T, E>>) -> Result<T, Error> {
            match *self {}
        }

        pub fn streams(&self, _: Option<&str>) -> Result<&Self, Error> {
            match *self {}
        }

        pub fn source(&self) -> &dyn flowx_hosting::source::Source {
            match *self {}
        }
    }
}

use std::io::Write;
use std::sync::LazyLock;

use clap::Parser;
use flowx_spec::{MAX_TIME, MIN_TIME};
use input::{Event, Input, Layout, Notation, Origin, Reading, Roles};
use serde_json::value::RawValue;

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    layout: Layout,
    #[command(flatten)]
    notation: Notation,
    #[command(flatten)]
    roles: Roles,
}

static BARE: LazyLock<Flags> = LazyLock::new(|| Flags::parse_from(["flowx"]));
static NAMED: LazyLock<Flags> = LazyLock::new(|| {
    Flags::parse_from("flowx --time t --key k --value v --duration d --duration-unit s".split(' '))
});

#[derive(Debug, PartialEq)]
struct Record {
    line: u64,
    text: String,
    event: Result<String, String>,
}

/// A file's records, unless it is refused.
fn read(
    bytes: &[u8],
    Flags {
        layout,
        notation,
        roles,
    }: &Flags,
) -> Option<Vec<Record>> {
    let mut file = tempfile::NamedTempFile::with_suffix(".txt").unwrap();
    file.write_all(bytes).unwrap();
    let origin = Origin::of_file(file.path().to_owned());
    let notation = Notation {
        time_is_optional: true,
        ..notation.clone()
    };
    let reading = Reading {
        layout: layout.clone(),
        notation,
        roles: roles.clone(),
    };
    let mut input = Input::open_quietly(&origin, &reading).ok()?;
    let mut records = Vec::<Record>::new();
    let mut event = Event::default();
    while let Some((place, fault)) = input.read(&mut event).ok()? {
        assert!(records.last().map_or(1, |last| last.line) <= place.line);
        assert!(input.raw.excerpt().len() <= 160);
        let decoded = fault.map_or(Ok(()), Err).map(|()| {
            assert!(MIN_TIME <= event.time && event.end.unwrap_or(event.time) <= MAX_TIME);
            assert!(event.value.is_none_or(f64::is_finite));
            format!("{event:?}")
        });
        let event = decoded.map_err(|fault| fault.detail);
        records.push(Record {
            line: place.line,
            text: input.raw.text.clone(),
            event,
        });
    }
    Some(records)
}

/// The records of a well-formed JSON array of objects, or of well-formed JSON Lines.
fn objects(text: &str) -> Option<Vec<&str>> {
    let lines = || {
        text.lines()
            .map(|line| serde_json::from_str(line).ok())
            .collect::<Option<Vec<_>>>()
    };
    let values: Vec<&RawValue> = serde_json::from_str(text)
        .ok()
        .or_else(|| lines().filter(|all| all.len() > 1))?;
    // Carriage returns can be taken for the ends of lines.
    let is_plain = !text.contains('\r') && values.iter().all(|value| value.get().starts_with('{'));
    is_plain.then(|| values.into_iter().map(RawValue::get).collect())
}

/// The same text in gzip, or in UTF-16.
fn disguised(text: &str) -> Vec<u8> {
    if text.len().is_multiple_of(2) {
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
        gzip.write_all(text.as_bytes()).unwrap();
        gzip.finish().unwrap()
    } else {
        [0xfeff]
            .into_iter()
            .chain(text.encode_utf16())
            .flat_map(u16::to_le_bytes)
            .collect()
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    read(bytes, &NAMED);
    let Some(records) = read(bytes, &BARE) else {
        return;
    };
    // A second byte-order mark is part of the text.
    let is_plain = |text: &&str| !text.starts_with('\u{feff}');
    let Some(text) = str::from_utf8(bytes).ok().filter(is_plain) else {
        return;
    };
    if let Some(objects) = objects(text) {
        assert_eq!(
            records
                .iter()
                .map(|record| record.text.as_str())
                .collect::<Vec<_>>(),
            objects
        );
    }
    assert_eq!(read(&disguised(text), &BARE), Some(records));
});
