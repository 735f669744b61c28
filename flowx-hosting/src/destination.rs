//! Where a row of the outbox is to be sent.

use flowx_engine::flow::plan::EmitPlan;
use serde::{Deserialize, Serialize};

use crate::Config;
use crate::journal::StreamAddress;

/// A stream to which the outbox sends. It is stored in each row's `name`, so its fields are a format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Destination {
    #[serde(flatten)]
    pub contents: Contents,
    /// `None` for the default connection.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub connection: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partition: Option<u16>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Contents {
    /// Emitted events, by their declared name. The host that sends them decides which key that means.
    Events(String),
    /// A side output's records, by the key of their stream.
    Rejected(String),
}

impl Destination {
    pub fn of_event(emit: &EmitPlan, partition: Option<u16>) -> Self {
        Self {
            contents: Contents::Events(emit.event.to_string()),
            connection: emit.connection.as_deref().map(str::to_owned),
            partition,
        }
    }

    /// The event's name where that says everything, as it always does in format 1, and otherwise JSON.
    pub fn stored(&self) -> String {
        match (&self.contents, &self.connection, self.partition) {
            (Contents::Events(name), None, None) => name.clone(),
            // Texts always serialise.
            _ => serde_json::to_string(self).unwrap_or_default(),
        }
    }

    pub fn of_stored(name: &str) -> Self {
        serde_json::from_str(name).unwrap_or_else(|_| Self {
            contents: Contents::Events(name.to_owned()),
            connection: None,
            partition: None,
        })
    }

    /// The whole stream, whichever partition of it this is.
    pub fn stream(&self, config: &Config) -> StreamAddress {
        let key = match &self.contents {
            Contents::Events(name) => config.key(name),
            Contents::Rejected(key) => key,
        };
        StreamAddress {
            key: key.to_owned(),
            connection: self.connection.clone(),
        }
    }

    pub fn address(&self, config: &Config) -> StreamAddress {
        let mut address = self.stream(config);
        let traits = config.publisher_traits(self.connection.as_deref());
        // Where every stream has partitions, events with no key all go to the first, which keeps them in order.
        let is_pinned =
            traits.partitioner.is_some() && matches!(self.contents, Contents::Events(_));
        if let Some(partition) = self.partition.or(is_pinned.then_some(0)) {
            address.key = traits.partition(&address.key, partition);
        }
        address
    }
}
