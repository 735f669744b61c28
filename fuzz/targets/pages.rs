//! Redis replies: the page parser against a plain reading of RESP2, whole and in pieces.

#![no_main]

// By its path, so that the target needs no TLS stack.
#[path = "../../connectors/redis/src/resp.rs"]
#[allow(dead_code)]
mod resp;

use flowx::Cursor;
use resp::{Frames, PageParser, Stop, StreamInfo, guess_last_id};

/// An id, and the names and values of its fields.
type Entry = (String, Vec<Vec<u8>>);

enum Reply {
    Bulk(Vec<u8>),
    Array(Vec<Reply>),
    Other,
}

/// Takes one well-formed reply off the front.
fn reply(bytes: &mut &[u8], depth: u8) -> Option<Reply> {
    let end = bytes.iter().position(|byte| *byte == b'\n')?;
    let (marker, text) = bytes[..end].strip_suffix(b"\r")?.split_first()?;
    *bytes = &bytes[end + 1..];
    let size = || {
        str::from_utf8(text)
            .ok()
            .filter(|text| !text.starts_with('+'))?
            .parse::<usize>()
            .ok()
    };
    match (marker, text) {
        (b'$' | b'*', b"-1") | (b'+' | b':' | b'-', _) => Some(Reply::Other),
        (b'$', _) => {
            let (body, rest) = bytes.split_at_checked(size()?)?;
            *bytes = rest.strip_prefix(b"\r\n")?;
            Some(Reply::Bulk(body.to_vec()))
        }
        (b'*', _) => (0..size()?)
            .map(|_| reply(bytes, depth.checked_sub(1)?))
            .collect::<Option<_>>()
            .map(Reply::Array),
        _ => None,
    }
}

/// Rust would take a plus sign, which no id has.
fn unsigned(digits: &str) -> Option<u64> {
    digits.parse().ok().filter(|_| !digits.starts_with('+'))
}

fn entry(reply: &Reply) -> Option<Entry> {
    let Reply::Array(parts) = reply else {
        return None;
    };
    let [Reply::Bulk(id), Reply::Array(words)] = &parts[..] else {
        return None;
    };
    let (major, minor) = str::from_utf8(id).ok()?.split_once('-')?;
    let id = format!("{}-{}", unsigned(major)?, unsigned(minor)?);
    let words = words.iter().map(|word| {
        if let Reply::Bulk(word) = word {
            Some(word.clone())
        } else {
            None
        }
    });
    Some((
        id,
        words
            .collect::<Option<Vec<_>>>()
            .filter(|words| words.len() % 2 == 0)?,
    ))
}

#[derive(Debug, PartialEq)]
struct Parsed {
    outcome: Result<(), Stop>,
    info: Option<StreamInfo>,
    entries: Vec<Entry>,
}

/// Parses `bytes` as they would arrive, `step` at a time.
fn parse(bytes: &[u8], step: usize) -> Parsed {
    let mut parser = PageParser::new(Cursor::default());
    let mut outcome = Err(Stop::Incomplete);
    let mut arrived = 0;
    while outcome == Err(Stop::Incomplete) && arrived < bytes.len() {
        arrived = bytes.len().min(arrived + step);
        outcome = parser.parse(&bytes[..arrived], 1, usize::MAX);
        parser.has_trailer(&bytes[..arrived]);
        assert!(parser.entry_bytes() <= arrived);
    }
    let page = parser.page.with_buffer(bytes.to_vec());
    let words = |entry: flowx::Entry<'_>| {
        entry
            .fields()
            .flat_map(<[_; 2]>::from)
            .map(<[u8]>::to_vec)
            .collect()
    };
    let entries = page
        .entries()
        .map(|entry| (entry.id().to_string(), words(entry)))
        .collect();
    Parsed {
        outcome,
        info: parser.info,
        entries,
    }
}

const HEAD: &[u8] = b"+OK\r\n+QUEUED\r\n+QUEUED\r\n*2\r\n*2\r\n$6\r\nlength\r\n:0\r\n";

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    guess_last_id(bytes);
    drop(Frames::new(bytes, 0).streams_read());

    // The input is taken once as a whole reply, and once as only its entries.
    let with_head = [HEAD, bytes].concat();
    for bytes in [bytes, &with_head] {
        assert_eq!(
            parse(bytes, 1 + bytes.len() % 23),
            parse(bytes, bytes.len()),
            "pieces change the page"
        );
    }

    let mut rest = bytes;
    let Some(reply) = reply(&mut rest, 32) else {
        return;
    };
    let end = bytes.len() - rest.len();
    assert_eq!(Frames::new(bytes, 0).end_of_reply(), Ok(end));
    assert_eq!(
        Frames::new(&bytes[..end - 1], 0).end_of_reply(),
        Err(Stop::Incomplete)
    );
    let Reply::Array(entries) = reply else { return };
    if let Some(entries) = entries.iter().map(entry).collect() {
        let wanted = Parsed {
            outcome: Ok(()),
            info: Some(StreamInfo::default()),
            entries,
        };
        assert_eq!(parse(&with_head, with_head.len()), wanted);
    }
});
