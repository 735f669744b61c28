//! The partition to which a key belongs. Producers depend on these rules, so they are frozen.

use serde::Serialize;

use crate::trigger::Partitioner;

/// Returns a key's partition. `scratch` is room for its JSON.
#[inline]
pub fn partition_of(
    key: &impl Serialize,
    partitions: u16,
    partitioner: Partitioner,
    scratch: &mut Vec<u8>,
) -> serde_json::Result<u16> {
    scratch.clear();
    serde_json::to_writer(&mut *scratch, key)?;
    Ok(partition_of_json(scratch, partitions, partitioner))
}

/// Returns the partition of a key that is given as JSON.
#[inline]
pub fn partition_of_json(json: &[u8], partitions: u16, partitioner: Partitioner) -> u16 {
    let hash = match partitioner {
        Partitioner::Kafka => kafka_hash(json).into(),
        _ => xxhash_rust::xxh3::xxh3_64(json),
    };
    (hash % u64::from(partitions.max(1))) as u16
}

/// A string is hashed as its UTF-8, which is what Kafka's `StringSerializer` writes. Any other key is hashed as its JSON.
fn kafka_hash(json: &[u8]) -> u32 {
    let hash = |bytes: &[u8]| murmur2::murmur2(bytes, murmur2::KAFKA_SEED) & 0x7fff_ffff;
    match json {
        [b'"', text @ .., b'"'] if !text.contains(&b'\\') => hash(text),
        _ => serde_json::from_slice::<String>(json)
            .map_or_else(|_| hash(json), |text| hash(text.as_bytes())),
    }
}
