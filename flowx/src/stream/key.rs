//! Keys, which give each device, user or account windows of its own.

use std::hash::Hash;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// A type that can key windows: a string, an integer, your own enum or newtype, or a tuple of them.
///
/// Its JSON is part of the instance id, so equal keys must serialise alike and different keys differently.
pub trait Key: Clone + Ord + Hash + Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<K: Clone + Ord + Hash + Serialize + DeserializeOwned + Send + Sync + 'static> Key for K {}

#[diagnostic::on_unimplemented(
    message = "FLOWX1042: the trigger's key fields do not make a `{Self}`",
    label = "these fields are `{Fields}`",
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
