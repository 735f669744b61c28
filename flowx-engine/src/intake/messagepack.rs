//! Records in MessagePack: where each ends, and the values in them that serde would misread.

use std::borrow::Cow;
use std::ops::Range;

use flowx_spec::format_time;
use rmp_serde::config::{DefaultConfig, HumanReadableConfig};
use rmp_serde::decode::ReadRefReader;
use serde::Deserialize;

use super::DecodeError;
use super::error::NOT_MESSAGEPACK;
use crate::data::{MAX_DEPTH, encode};

const NIL: u8 = 0xc0;

/// The next value. After a broken one nothing can be told apart, so it takes the rest.
pub(super) fn next_value(bytes: &[u8], from: usize) -> Range<usize> {
    from..end_of_value(bytes, from).unwrap_or(bytes.len())
}

/// Walks markers alone: skipping through serde would cost as much as decoding.
fn end_of_value(bytes: &[u8], mut at: usize) -> Option<usize> {
    let mut values_left = 1_usize;
    while values_left > 0 {
        let (token, inside) = first_token(bytes.get(at..)?)?;
        at += token.len();
        values_left = (values_left - 1).checked_add(inside)?;
    }
    Some(at)
}

/// The first marker with the bytes that belong to it, and how many values follow inside it.
#[inline]
fn first_token(bytes: &[u8]) -> Option<(&[u8], usize)> {
    let marker = *bytes.first()?;
    let size = |width: usize| {
        Some(
            bytes
                .get(1..1 + width)?
                .iter()
                .fold(0, |size, byte| size << 8 | usize::from(*byte)),
        )
    };
    let low = usize::from(marker & 0x1f);
    let nth = |first: u8| usize::from(marker - first);
    let (length, inside) = match marker {
        0x00..=0x7f | 0xc0 | 0xc2 | 0xc3 | 0xe0..=0xff => (0, 0),
        0x80..=0x8f => (0, 2 * low),
        0x90..=0x9f => (0, low & 0xf),
        0xa0..=0xbf => (low, 0),
        0xc1 => return None,
        0xc4..=0xc6 => (size(1 << nth(0xc4))?.checked_add(1 << nth(0xc4))?, 0),
        0xc7..=0xc9 => (size(1 << nth(0xc7))?.checked_add(1 + (1 << nth(0xc7)))?, 0),
        0xca | 0xcb => (4 << nth(0xca), 0),
        0xcc..=0xd3 => (1 << (marker & 3), 0),
        0xd4..=0xd8 => (1 + (1 << nth(0xd4)), 0),
        0xd9..=0xdb => (size(1 << nth(0xd9))?.checked_add(1 << nth(0xd9))?, 0),
        0xdc | 0xdd => (2 << nth(0xdc), size(2 << nth(0xdc))?),
        0xde | 0xdf => (2 << nth(0xde), size(2 << nth(0xde))?.checked_mul(2)?),
    };
    Some((bytes.get(..=length)?, inside))
}

/// A record with each timestamp as RFC 3339, and with nil for each number that is not finite, as in JSON.
pub(super) fn standard(record: &[u8]) -> Cow<'_, [u8]> {
    // Each of those values has one of these bytes.
    if memchr::memchr2(0x7f, 0xff, record).is_none() {
        return record.into();
    }
    let mut standard = Vec::with_capacity(record.len());
    let mut rest = record;
    while let Some((token, _)) = first_token(rest) {
        standard.extend_from_slice(replacement(token).as_deref().unwrap_or(token));
        rest = &rest[token.len()..];
    }
    standard.extend_from_slice(rest);
    standard.into()
}

fn replacement(token: &[u8]) -> Option<Vec<u8>> {
    let (seconds, nanos) = match token {
        [0xca, bits @ ..] if !f32::from_be_bytes(bits.try_into().ok()?).is_finite() => {
            return Some(vec![NIL]);
        }
        [0xcb, bits @ ..] if !f64::from_be_bytes(bits.try_into().ok()?).is_finite() => {
            return Some(vec![NIL]);
        }
        // A timestamp is the extension of type -1, in one of three sizes.
        [0xd6, 0xff, seconds @ ..] => (u32::from_be_bytes(seconds.try_into().ok()?).into(), 0),
        [0xd7, 0xff, both @ ..] => {
            let both = u64::from_be_bytes(both.try_into().ok()?);
            ((both % (1 << 34)) as i64, (both >> 34) as u32)
        }
        [0xc7, 12, 0xff, both @ ..] => {
            let (nanos, seconds) = both.split_first_chunk()?;
            (
                i64::from_be_bytes(seconds.try_into().ok()?),
                u32::from_be_bytes(*nanos),
            )
        }
        _ => return None,
    };
    let micros = seconds
        .saturating_mul(1_000_000)
        .saturating_add(i64::from(nanos / 1_000));
    encode(&format_time(micros)).ok()
}

pub(super) fn reader(
    record: &[u8],
) -> rmp_serde::Deserializer<ReadRefReader<'_, [u8]>, HumanReadableConfig<DefaultConfig>> {
    let mut reader = rmp_serde::Deserializer::from_read_ref(record).with_human_readable();
    reader.set_max_depth(MAX_DEPTH);
    reader
}

pub(super) fn to_json(record: &[u8]) -> Result<String, DecodeError> {
    let value = serde_json::Value::deserialize(&mut reader(&standard(record)));
    let value = value.map_err(|_| DecodeError::new(NOT_MESSAGEPACK))?;
    Ok(value.to_string())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_kind_of_value_ends_where_its_encoding_does() {
        let mut encoded = vec![
            encode(&1.5_f32).unwrap(),
            vec![0xd6, 0xff, 0, 0, 0, 1],
            vec![0xc7, 1, 5, 9],
        ];
        for size in [0, 15, 16, 31, 32, 255, 256, 70_000_usize] {
            let map: serde_json::Map<_, _> = (0..size)
                .map(|key| (key.to_string(), json!([null, true])))
                .collect();
            let numbers = json!([size, size << 20, -(size as i64), -(size as i64) << 20, 0.5]);
            encoded.extend(
                [
                    json!("x".repeat(size)),
                    json!(vec![1; size]),
                    map.into(),
                    numbers,
                ]
                .map(|value| encode(&value).unwrap()),
            );
            encoded.push(encode(serde_bytes::Bytes::new(&vec![0xc1; size])).unwrap());
        }
        for value in encoded {
            assert_eq!(
                next_value(&[&[0][..], &value, &[0]].concat(), 1),
                1..1 + value.len()
            );
            assert_eq!(next_value(&value[..value.len() - 1], 0), 0..value.len() - 1);
        }
    }
}
