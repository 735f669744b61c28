//! The page parser against the `redis` crate's.

use flowx::{Cursor, EntryId};
use flowx_redis::resp::{PageParser, Stop, StreamInfo};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use redis::FromRedisValue;

type Entry = ((u64, u64), Vec<(Vec<u8>, Vec<u8>)>);

fn bulk(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [
        format!("${}\r\n", bytes.as_ref().len()).as_bytes(),
        bytes.as_ref(),
        b"\r\n",
    ]
    .concat()
}

fn array(items: Vec<Vec<u8>>) -> Vec<u8> {
    [format!("*{}\r\n", items.len()).into_bytes(), items.concat()].concat()
}

fn entry(((major, minor), fields): &Entry) -> Vec<u8> {
    array(vec![
        bulk(format!("{major}-{minor}")),
        array(
            fields
                .iter()
                .flat_map(|(name, value)| [bulk(name), bulk(value)])
                .collect(),
        ),
    ])
}

const QUEUED: &[u8] = b"+OK\r\n+QUEUED\r\n+QUEUED\r\n";

fn reply(entries: &[Entry]) -> Vec<u8> {
    let edge = |edge: Option<&Entry>| edge.map_or(b"$-1\r\n".to_vec(), entry);
    let info = [
        ("length", format!(":{}\r\n", entries.len()).into_bytes()),
        ("last-generated-id", bulk("9-9")),
        ("max-deleted-entry-id", bulk("3-1")),
        ("entries-added", b":1234\r\n".to_vec()),
        ("groups", b":2\r\n".to_vec()),
        (
            "from-a-later-version",
            array(vec![
                b"+x\r\n".to_vec(),
                b"*-1\r\n".to_vec(),
                b":-5\r\n".to_vec(),
            ]),
        ),
        ("first-entry", edge(entries.first())),
        ("last-entry", edge(entries.last())),
    ];
    let info = array(
        info.into_iter()
            .flat_map(|(name, value)| [bulk(name), value])
            .collect(),
    );
    [
        QUEUED,
        &array(vec![info, array(entries.iter().map(entry).collect())]),
    ]
    .concat()
}

fn entries() -> impl Strategy<Value = Vec<Entry>> {
    let bytes = || {
        prop_oneof![
            prop::collection::vec(prop::sample::select(&b"\r\n*$-12a\xff\0"[..]), 0..14),
            prop::collection::vec(any::<u8>(), 95..105)
        ]
    };
    let part = || prop_oneof![0..20_u64, any::<u64>(), Just(u64::MAX)];
    prop::collection::vec(
        (
            (part(), part()),
            prop::collection::vec(
                (prop_oneof![bytes(), Just(b"payload".to_vec())], bytes()),
                1..3,
            ),
        ),
        0..4,
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn it_agrees_with_the_redis_crate_at_every_split(entries in entries()) {
        let bytes = reply(&entries);
        let redis::Value::Array(replies) = redis::parse_redis_value(&bytes[QUEUED.len()..]).unwrap() else { panic!("not an array") };
        let each = replies[1].as_sequence().unwrap().iter();
        let wanted: Vec<(String, Vec<Vec<u8>>)> = each.map(|entry| FromRedisValue::from_redis_value_ref(entry).unwrap()).collect();
        let first = entries.first().map(|((major, minor), _)| EntryId::new(*major, *minor));
        let info = StreamInfo { length: entries.len() as u64, last_generated: EntryId::new(9, 9), max_deleted: EntryId::new(3, 1), added: Some(1234), first, groups: 2 };

        for split in 0..bytes.len() {
            let mut parser = PageParser::new(Cursor::default());
            prop_assert_eq!(parser.parse(&bytes[..split], 1, usize::MAX), Err(Stop::Incomplete), "at {}", split);
            prop_assert_eq!(parser.parse(&bytes, 1, usize::MAX), Ok(()));
            prop_assert_eq!(parser.info, Some(info));
            let page = parser.page.with_buffer(bytes.clone());
            let words = |entry: flowx::Entry<'_>| entry.fields().flat_map(|(name, value)| [name.to_vec(), value.to_vec()]).collect::<Vec<_>>();
            prop_assert_eq!(&page.entries().map(|entry| (entry.id().to_string(), words(entry))).collect::<Vec<_>>(), &wanted);
        }
    }

    #[test]
    fn a_damaged_reply_gives_an_error_or_entries_that_can_be_read(entries in entries(), at: prop::sample::Index, byte: u8) {
        let mut bytes = reply(&entries);
        *at.get_mut(&mut bytes) = byte;
        let mut parser = PageParser::new(Cursor::default());
        let outcome = parser.parse(&bytes, 1, usize::MAX);
        let page = parser.page.with_buffer(bytes.clone());
        prop_assert!(outcome.is_err() || page.entries().flat_map(|entry| entry.fields()).all(|(name, value)| name.len() + value.len() < bytes.len()));
    }
}

#[test]
fn it_stops_at_the_byte_limit_with_at_least_the_entries_asked_for() {
    let entries: Vec<Entry> = (1..=5)
        .map(|id| ((id, 0), vec![(b"payload".to_vec(), vec![b'x'; 100])]))
        .collect();
    let mut parser = PageParser::new(Cursor::default());
    assert_eq!(parser.parse(&reply(&entries), 2, 1), Ok(()));
    assert_eq!((parser.page.len(), parser.total), (2, Some(5)));
}
