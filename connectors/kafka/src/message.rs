//! Turns a Kafka record into an entry of a page.

use std::panic::{AssertUnwindSafe, catch_unwind};

use flowx::{EntryId, EventTime, Page};
use flowx_connect::{PACKED_JSON, PACKED_MESSAGEPACK, PAYLOAD, STAMP};
use rdkafka::Message;
use rdkafka::message::Headers;

/// The header that names the field which a record's value is, where that is not `payload`.
pub(crate) const FIELD_HEADER: &str = "flowx-field";
pub(crate) const STAMP_HEADER: &str = "flowx-stamp";
/// A CloudEvent in binary mode has its time here, and its data as the value.
const CLOUD_EVENT_TIME: &str = "ce_time";

pub(crate) fn push(page: &mut Page, message: &impl Message) {
    let id = EntryId::of_offset(message.offset().cast_unsigned());
    let headers = message.headers();
    match (message.payload(), headers) {
        (None, _) => page.push_tombstone(id),
        (Some(value), None) => page.push(id, value),
        (Some(value), Some(headers)) => push_with_headers(page, id, value, headers),
    }
    if let Some(millis) = message.timestamp().to_millis() {
        page.set_arrival(EventTime::from_micros(millis.saturating_mul(1_000)));
    }
    if let Some(key) = message.key() {
        page.set_key(key);
    }
}

fn push_with_headers(page: &mut Page, id: EntryId, value: &[u8], headers: &impl Headers) {
    let last = |name: &str| {
        all(headers)
            .filter(|(found, _)| *found == name)
            .last()
            .map(|(_, value)| value)
    };
    let packed = [PACKED_JSON, PACKED_MESSAGEPACK]
        .into_iter()
        .find(|field| Some(*field) == last(FIELD_HEADER));
    let fields = [
        Some((packed.unwrap_or(PAYLOAD), value)),
        last(STAMP_HEADER).map(|stamp| (STAMP, stamp)),
        last(CLOUD_EVENT_TIME).map(|time| (&b"event-time"[..], time)),
    ];
    page.push_fields(id, fields.into_iter().flatten());
    for (name, value) in
        all(headers).filter(|(name, _)| ![FIELD_HEADER, STAMP_HEADER].contains(name))
    {
        page.add_header(name.as_bytes(), value);
    }
}

/// The headers that have a value, and a name that is text.
fn all(headers: &impl Headers) -> impl Iterator<Item = (&str, &[u8])> {
    // rdkafka panics on a name that is not UTF-8, and has no other way to it. One record must not stop the reader.
    let get = |index| catch_unwind(AssertUnwindSafe(|| headers.try_get(index)));
    let readable = (0..headers.count()).filter_map(move |index| get(index).ok().flatten());
    readable.filter_map(|header| Some((header.key, header.value?)))
}
