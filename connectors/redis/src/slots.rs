//! A cluster's hash slots: which one a key is in, and which node has each.

use std::ops::RangeInclusive;

use crc::{CRC_16_XMODEM, Crc};
use redis::{FromRedisValue, Value};

use super::address::Address;

pub(super) const LAST_SLOT: u16 = 16_383;
static CRC: Crc<u16> = Crc::<u16>::new(&CRC_16_XMODEM);

/// The CRC-16/XMODEM of the key, or of its `{tag}` if it has one.
pub(super) fn slot_of(key: &str) -> u16 {
    let tag = key
        .split_once('{')
        .and_then(|(_, rest)| rest.split_once('}'))
        .map(|(tag, _)| tag);
    let hashed = tag.filter(|tag| !tag.is_empty()).unwrap_or(key);
    CRC.checksum(hashed.as_bytes()) & LAST_SLOT
}

pub(super) struct Shard {
    pub slots: RangeInclusive<u16>,
    pub primary: Address,
    pub replicas: Vec<Address>,
}

/// Reads the reply to `CLUSTER SLOTS` that `informant` gave.
pub(super) fn shards(informant: &Address, reply: &[Value]) -> Option<Vec<Shard>> {
    let number = |value| u16::from_redis_value_ref(value).ok();
    let address = |node: &Value| {
        let [host, port, ..] = node.as_sequence()? else {
            return None;
        };
        let host = Option::<String>::from_redis_value_ref(host).ok()?;
        Some(informant.announced(
            &host.unwrap_or_default(),
            u16::from_redis_value_ref(port).ok()?,
        ))
    };
    let mut shards = Vec::with_capacity(reply.len());
    for range in reply {
        let [first, last, primary, replicas @ ..] = range.as_sequence()? else {
            return None;
        };
        shards.push(Shard {
            slots: number(first)?..=number(last)?,
            primary: address(primary)?,
            replicas: replicas.iter().filter_map(address).collect(),
        });
    }
    Some(shards)
}

#[cfg(test)]
mod tests {
    use super::slot_of;

    #[test]
    fn slots_follow_the_cluster_specification() {
        assert_eq!(slot_of("123456789"), 0x31c3);
        assert_eq!(slot_of("a{123456789}{b}"), 0x31c3);
        assert_eq!(slot_of("x{{bar}}"), slot_of("{bar"));
        assert_ne!(slot_of("foo{}{bar}"), slot_of("bar"));
    }
}
