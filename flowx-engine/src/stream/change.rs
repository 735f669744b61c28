//! What a correction has beside the window's whole value.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// `I` is the flow's input.
#[derive(Serialize, Deserialize)]
#[serde(bound(serialize = "I: Serialize", deserialize = "I: Deserialize<'de>"))]
pub(crate) struct Change<I> {
    pub previous: Option<I>,
    /// It is shared, since the flow's events are made of it in place of the input.
    #[serde(serialize_with = "write", deserialize_with = "read")]
    pub added: Arc<I>,
}

fn write<I: Serialize, S: Serializer>(added: &Arc<I>, serializer: S) -> Result<S::Ok, S::Error> {
    I::serialize(added, serializer)
}

fn read<'de, I: Deserialize<'de>, D: Deserializer<'de>>(from: D) -> Result<Arc<I>, D::Error> {
    I::deserialize(from).map(Arc::new)
}
