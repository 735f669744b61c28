//! How many different values there were.

use std::collections::{BTreeSet, HashSet};
use std::io::Cursor;

use datasketches::hll::{HllSketch, HllType, HllUnion};
use foldhash::fast::RandomState;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_64;

use super::Merge;
use super::sketch::{Binary, Sketch};

/// The sketch has 2¹² registers.
const PRECISION: u8 = 12;

/// A count of distinct values: exact up to `EXACT` of them, and beyond that with a standard error of 1.7%.
///
/// A value is known by a 64-bit hash of its JSON, so it keeps none of them. Neither the order of the values nor the
/// way in which they are merged changes the count. Each value that is counted exactly takes about 30 bytes.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Distinct")]
pub struct Distinct<const EXACT: usize = 1_000>(Hashes);

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum Hashes {
    Exact(
        #[serde(serialize_with = "in_order")]
        #[schemars(with = "BTreeSet<u64>")]
        HashSet<u64, RandomState>,
    ),
    /// The HyperLogLog of Apache DataSketches.
    Sketch(Sketch<HllUnion>),
}

/// A hash set's own order would make the stored bytes differ from run to run, a sketch's too.
fn sorted(hashes: &HashSet<u64, RandomState>) -> impl ExactSizeIterator<Item = u64> {
    let mut all = Vec::from_iter(hashes.iter().copied());
    all.sort_unstable();
    all.into_iter()
}

fn in_order<S: Serializer>(
    hashes: &HashSet<u64, RandomState>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(sorted(hashes))
}

impl Binary for HllUnion {
    fn to_bytes(&self) -> Vec<u8> {
        self.serialize(HllType::Hll4)
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let mut union = Self::new(PRECISION).ok()?;
        union.update(&HllSketch::deserialize(bytes).ok()?);
        Some(union)
    }
}

impl<const EXACT: usize> Default for Distinct<EXACT> {
    fn default() -> Self {
        Self(Hashes::Exact(HashSet::default()))
    }
}

impl<const EXACT: usize> Distinct<EXACT> {
    /// Counts a value, unless its JSON is `null`, as that of `None` and NaN is.
    pub fn add(&mut self, value: &(impl Serialize + ?Sized)) {
        // Most values are short, and then need no allocation.
        let mut short = Cursor::new([0; 64]);
        if serde_json::to_writer(&mut short, value).is_ok() {
            self.add_json(&short.get_ref()[..short.position() as usize]);
        } else if let Ok(long) = serde_json::to_vec(value) {
            self.add_json(&long);
        }
    }

    fn add_json(&mut self, json: &[u8]) {
        if json != b"null" {
            self.add_hash(xxh3_64(json));
        }
    }

    /// The count, which is zero of no values.
    pub fn value(&self) -> u64 {
        match &self.0 {
            Hashes::Exact(hashes) => hashes.len() as u64,
            // The sketch's other estimate is a little better, but depends on the order of the values.
            Hashes::Sketch(sketch) => sketch.0.composite_estimate().round() as u64,
        }
    }

    /// Whether the count is exact.
    pub fn is_exact(&self) -> bool {
        matches!(self.0, Hashes::Exact(_))
    }

    fn add_hash(&mut self, hash: u64) {
        match &mut self.0 {
            Hashes::Sketch(sketch) => sketch.0.update_value(hash),
            Hashes::Exact(hashes) => {
                hashes.insert(hash);
                if hashes.len() > EXACT
                    && let Ok(mut sketch) = HllUnion::new(PRECISION)
                {
                    sorted(hashes).for_each(|hash| sketch.update_value(hash));
                    self.0 = Hashes::Sketch(Sketch(Box::new(sketch)));
                }
            }
        }
    }
}

impl<const EXACT: usize> Merge for Distinct<EXACT> {
    fn merge(&mut self, later: Self) {
        match (&mut self.0, later.0) {
            (_, Hashes::Exact(hashes)) => sorted(&hashes).for_each(|hash| self.add_hash(hash)),
            (Hashes::Sketch(own), Hashes::Sketch(other)) => {
                own.0.update(&other.0.to_sketch(HllType::Hll8))
            }
            (Hashes::Exact(_), sketch) => {
                let earlier = std::mem::replace(self, Self(sketch));
                self.merge(earlier);
            }
        }
    }
}
