//! The names of topics and partitions, and the offsets in cursors.

use flowx::{Cursor, EntryId};
use flowx_connect::SourceError;
use rdkafka::{Offset, TopicPartitionList};

pub(crate) fn checked(topic: &str) -> Result<&str, SourceError> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if (1..=249).contains(&topic.len()) && topic.bytes().all(is_legal) {
        return Ok(topic);
    }
    Err(SourceError::unusable(format_args!(
        "{topic:?} cannot be a topic, whose name has up to 249 letters, digits and `._-`; rename it, or use `map_stream`"
    )))
}

/// Takes apart `topic` or `topic/3`.
pub(crate) fn split(stream: &str) -> Result<(&str, Option<u16>), SourceError> {
    let numbered = stream
        .rsplit_once('/')
        .and_then(|(topic, number)| Some((topic, number.parse().ok()?)));
    match numbered {
        Some((topic, number)) => Ok((checked(topic)?, Some(number))),
        None => Ok((checked(stream)?, None)),
    }
}

#[derive(Clone)]
pub(crate) struct Partition {
    pub topic: String,
    pub number: u16,
}

impl Partition {
    pub fn parse(stream: &str) -> Result<Self, SourceError> {
        match split(stream)? {
            (topic, Some(number)) => Ok(Self {
                topic: topic.to_owned(),
                number,
            }),
            (topic, None) => Err(SourceError::unusable(format_args!(
                "name a partition of the topic, as in `{topic}/0`"
            ))),
        }
    }

    pub fn at(&self, offset: i64) -> Result<TopicPartitionList, SourceError> {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&self.topic, self.number.into(), Offset::Offset(offset))
            .map_err(SourceError::unusable)?;
        Ok(list)
    }
}

/// The first offset that can follow a cursor.
pub(crate) fn offset_after(cursor: Cursor) -> Result<i64, SourceError> {
    match cursor.id.as_offset() {
        Some(offset) => Ok(offset.cast_signed() + 1),
        None if cursor.id == EntryId::default() => Ok(0),
        None => Err(SourceError::rewound(
            "the checkpoint is of another kind of server",
        )),
    }
}

/// The place before an offset, which was not reached by reading.
pub(crate) fn cursor_before(offset: i64) -> Cursor {
    let mut cursor = Cursor::default();
    if offset > 0 {
        cursor.ordinal = offset.cast_unsigned();
        cursor.id = EntryId::of_offset(cursor.ordinal - 1);
    }
    cursor
}
