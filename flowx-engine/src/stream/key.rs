//! Keys, which give each device, user or account windows of its own.

use std::convert::Infallible;
use std::hash::Hash;

use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A type that can key windows: a string, an integer, your own enum or newtype, or a tuple of them.
///
/// Its JSON is part of the instance id, so equal keys must serialise alike and different keys differently.
pub trait Key: Clone + Ord + Hash + Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<K: Clone + Ord + Hash + Serialize + DeserializeOwned + Send + Sync + 'static> Key for K {}

#[diagnostic::on_unimplemented(
    message = "FLOWX1045: `{Self}` cannot be a key",
    label = "a key is a string, an integer, your own enum or newtype, or a tuple of them",
    note = "give your own type `#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]`; round a float to an integer in a stage"
)]
#[doc(hidden)]
pub trait KeyType {
    const CHECKED: () = ();
}

#[diagnostic::do_not_recommend]
impl<K: Key + JsonSchema> KeyType for K {}

#[diagnostic::on_unimplemented(
    message = "FLOWX1045: the trigger's key fields do not make a `{Self}`",
    label = "the fields that `key` names are `{Fields}`",
    note = "give the flow's input the fields' types, as in `WindowBatch<Reading, String>` or `WindowBatch<Reading, (String, u32)>`"
)]
#[doc(hidden)]
pub trait KeyFrom<Fields>: Sized {
    /// Copies the fields into `slot`, reusing its memory, so that a record costs no allocation.
    fn fill(slot: &mut Option<Self>, fields: Fields);
}

#[diagnostic::do_not_recommend]
impl<K: Clone> KeyFrom<&K> for K {
    fn fill(slot: &mut Option<K>, field: &K) {
        match slot {
            Some(key) => key.clone_from(field),
            None => *slot = Some(field.clone()),
        }
    }
}

/// With one candidate the compiler would infer the fields from the key, and report a mismatch in its own words.
#[diagnostic::do_not_recommend]
impl<K> KeyFrom<Infallible> for K {
    fn fill(_: &mut Option<K>, never: Infallible) {
        match never {}
    }
}

macro_rules! key_from_tuples {
    ($(($($part:ident $index:tt),+))+) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($part: Clone),+> KeyFrom<($(&$part,)+)> for ($($part,)+) {
            fn fill(slot: &mut Option<Self>, fields: ($(&$part,)+)) {
                match slot {
                    Some(key) => {
                        $(key.$index.clone_from(fields.$index);)+
                    }
                    None => *slot = Some(($(fields.$index.clone(),)+)),
                }
            }
        }
    )+};
}

key_from_tuples! {
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
}
