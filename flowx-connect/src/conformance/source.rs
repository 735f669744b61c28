//! The behaviour that the engine needs of every source.

use std::time::Duration;

use flowx::{Cursor, EntryId};

use crate::Code;
use crate::{Limit, MAX_STATE_BYTES, Read, Reader, Seek, Source};

/// A source under test, and the means to write to it.
pub trait SourceFixture {
    /// The source's type.
    type Source: Source;

    /// The source, which has no streams yet.
    fn source(&self) -> &Self::Source;

    /// Appends an entry whose `payload` is this line of JSON.
    fn append(&self, stream: &str, payload: &str) -> impl Future<Output = ()>;

    /// Creates an empty stream, where one has to exist before it is read. If the source knows partitions, the stream has one.
    fn create(&self, _stream: &str) -> impl Future<Output = ()> {
        async {}
    }

    /// Deletes a stream and returns `true`; or returns `false` if that can never happen to this source.
    fn delete(&self, _stream: &str) -> impl Future<Output = bool> {
        async { false }
    }
}

/// Runs the conformance suite, and panics at the first rule that the source breaks.
///
/// It uses streams whose names begin with `conformance.`, and checks what the source's [`Traits`](crate::Traits) promise.
pub async fn check_source(fixture: &impl SourceFixture) {
    pages_keep_order_and_limits(fixture).await;
    if fixture.source().traits().replays {
        any_cursor_replays(fixture).await;
    }
    if !fixture.source().traits().is_finite {
        the_tail_follows_appends(fixture).await;
    }
    if !fixture.source().traits().loses_silently {
        a_recreated_stream_is_reported(fixture).await;
    }
    seeking_finds_what_reading_would(fixture).await;
}

type Entries = Vec<(EntryId, String)>;

#[track_caller]
fn ok<T>(result: Result<T, crate::SourceError>) -> T {
    result.unwrap_or_else(|error| panic!("a call failed on a healthy source: {error}"))
}

fn payload(number: usize) -> String {
    format!(
        "{{\"n\":{number},\"text\":\"gerät {}\"}}",
        "x".repeat(number % 7 * 30)
    )
}

async fn open(fixture: &impl SourceFixture, stream: &str) -> Box<dyn Reader> {
    let source = fixture.source();
    let traits = source.traits();
    match traits.partitioner {
        Some(_) => ok(source.open(&traits.partition(stream, 0)).await),
        None => ok(source.open(stream).await),
    }
}

async fn filled(
    fixture: &impl SourceFixture,
    stream: &str,
    count: usize,
) -> (Box<dyn Reader>, Cursor) {
    fixture.create(stream).await;
    for number in 0..count {
        fixture.append(stream, &payload(number)).await;
    }
    if fixture.source().traits().partitioner.is_some() {
        assert_eq!(
            ok(fixture.source().partitions(stream).await),
            Some(1),
            "a source counts a stream's partitions"
        );
    }
    let mut reader = open(fixture, stream).await;
    let earliest = ok(reader.earliest().await);
    assert!(
        !earliest.is_incomplete,
        "nothing was removed from a new stream"
    );
    (reader, earliest.cursor)
}

/// Reads to the tail. Returns the entries, and the cursor after each page.
async fn drain(
    reader: &mut dyn Reader,
    mut cursor: Cursor,
    limit: Limit,
) -> (Entries, Vec<Cursor>) {
    let mut entries = Entries::new();
    let mut cursors = Vec::new();
    for _ in 0..10_000 {
        let page = match ok(reader.read(cursor, limit).await) {
            Read::Page(page) => page,
            Read::Watermark(_) => continue,
            Read::Idle | Read::End => return (entries, cursors),
        };
        assert!(
            (1..=limit.entries).contains(&page.len()),
            "a page has 1 to `limit.entries` entries, not {}",
            page.len()
        );
        assert_eq!(
            page.end().ordinal,
            cursor.ordinal + page.len() as u64,
            "a page is made with `Page::after` of the cursor asked for"
        );
        let sizes: Vec<usize> = page
            .entries()
            .map(|entry| entry.payload().map_or(0, <[u8]>::len))
            .collect();
        assert!(
            sizes[..sizes.len() - 1].iter().sum::<usize>() <= limit.bytes,
            "a page takes no further entry once it has `limit.bytes`"
        );
        for entry in page.entries() {
            assert!(
                entry.id() > entries.last().map_or(cursor.id, |(id, _)| *id),
                "ids rise strictly, from above 0-0"
            );
            entries.push((
                entry.id(),
                String::from_utf8_lossy(entry.payload().unwrap_or_default()).into(),
            ));
        }
        cursor = page.end();
        cursors.push(cursor);
    }
    panic!("the reader never reached the tail of a short stream");
}

fn limit(fixture: &impl SourceFixture, entries: usize, bytes: usize) -> Limit {
    let traits = fixture.source().traits();
    Limit::new(entries.min(traits.max_batch).max(traits.min_batch), bytes)
}

async fn pages_keep_order_and_limits(fixture: &impl SourceFixture) {
    for (index, (entries, bytes)) in [
        (1, 1 << 20),
        (7, 1 << 20),
        (1_000, 1 << 20),
        (1_000, 200),
        (1_000, 1),
    ]
    .into_iter()
    .enumerate()
    {
        let (mut reader, start) = filled(fixture, &format!("conformance.order.{index}"), 20).await;
        let (read, _) = drain(&mut *reader, start, limit(fixture, entries, bytes)).await;
        let payloads: Vec<String> = read.into_iter().map(|(_, payload)| payload).collect();
        assert_eq!(
            payloads,
            (0..20).map(payload).collect::<Vec<_>>(),
            "every entry comes once, in order and unchanged"
        );
    }
}

async fn any_cursor_replays(fixture: &impl SourceFixture) {
    let (mut reader, start) = filled(fixture, "conformance.replay", 12).await;
    let (all, cursors) = drain(&mut *reader, start, limit(fixture, 1, 1 << 20)).await;
    let state = reader.state();
    assert!(
        state.as_ref().map_or(0, String::len) <= MAX_STATE_BYTES,
        "a reader's state is small"
    );
    // A crash after any call is a new reader, which has only a cursor and the state.
    for cursor in cursors.into_iter().rev().chain([start]) {
        let mut fresh = open(fixture, "conformance.replay").await;
        if let Some(state) = &state {
            ok(fresh.restore(state));
        }
        let (rest, _) = drain(&mut *fresh, cursor, limit(fixture, 5, 1 << 20)).await;
        assert_eq!(
            rest,
            all[(cursor.ordinal - start.ordinal) as usize..],
            "a new reader gives the same entries, with the same ids, after any cursor"
        );
    }
}

async fn the_tail_follows_appends(fixture: &impl SourceFixture) {
    let (mut reader, mut cursor) = filled(fixture, "conformance.tail", 0).await;
    for number in 0..3 {
        assert!(
            matches!(
                ok(reader.read(cursor, limit(fixture, 5, 1 << 20)).await),
                Read::Idle | Read::Watermark(_)
            ),
            "the tail of a live stream is `Idle`"
        );
        let waited = tokio::time::timeout(
            Duration::from_secs(30),
            reader.wait(cursor, Duration::from_millis(20)),
        )
        .await;
        ok(waited.unwrap_or_else(|_| panic!("`wait` returns within its timeout")));
        fixture.append("conformance.tail", &payload(number)).await;
        let (entries, cursors) = drain(&mut *reader, cursor, limit(fixture, 5, 1 << 20)).await;
        assert_eq!(entries.len(), 1, "an appended entry is read");
        cursor = cursors[0];
    }
}

async fn a_recreated_stream_is_reported(fixture: &impl SourceFixture) {
    let (mut reader, start) = filled(fixture, "conformance.loss", 5).await;
    let cursor = drain(&mut *reader, start, limit(fixture, 5, 1 << 20))
        .await
        .1
        .pop()
        .unwrap_or(start);
    let holds = ok(reader.holds(cursor, limit(fixture, 5, 1 << 20)).await);
    assert!(holds, "a stream holds the entry that was read from it last");
    if !fixture.delete("conformance.loss").await {
        return;
    }
    for refill in [0, 3, 9] {
        if refill == 3 {
            fixture.create("conformance.loss").await;
        }
        for number in 0..refill {
            fixture
                .append("conformance.loss", &payload(100 + number))
                .await;
        }
        let mut reader = open(fixture, "conformance.loss").await;
        let code = reader
            .read(cursor, limit(fixture, 5, 1 << 20))
            .await
            .err()
            .and_then(|error| error.code());
        assert_eq!(
            code,
            Some(Code::Rewound),
            "reading on in a deleted or recreated stream is `SourceError::rewound`"
        );
        let mut reader = open(fixture, "conformance.loss").await;
        let holds = ok(reader.holds(cursor, limit(fixture, 5, 1 << 20)).await);
        assert!(
            !holds,
            "a deleted or recreated stream holds no entry of the old one"
        );
    }
}

async fn seeking_finds_what_reading_would(fixture: &impl SourceFixture) {
    let (mut reader, start) = filled(fixture, "conformance.seek", 6).await;
    let Some(tail) = ok(reader.seek(Seek::Tail).await) else {
        return;
    };
    let limit = limit(fixture, 10, 1 << 20);
    assert_eq!(
        drain(&mut *reader, tail, limit).await.0,
        [],
        "nothing follows the tail"
    );
    let Read::Page(page) = ok(reader.read(start, limit).await) else {
        panic!("a reader that has sought still reads after any cursor");
    };
    for time in page.entries().filter_map(|entry| entry.arrival()) {
        let Some(cursor) = ok(reader.seek(Seek::Arrival(time)).await) else {
            return;
        };
        let first = page.entries().find(|entry| entry.arrival() >= Some(time));
        let (found, _) = drain(&mut *reader, cursor, limit).await;
        assert_eq!(
            found.first().map(|(id, _)| *id),
            first.map(|entry| entry.id()),
            "seeking a time finds the first entry that arrived then or later"
        );
    }
}
