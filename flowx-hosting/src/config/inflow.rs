//! Where the records of one input come from: a connection's streams, or a feed.

use std::sync::Arc;

use flowx_connect::feed::Feed;
use tokio::sync::Notify;

use crate::source::{Source, Traits};

#[derive(Clone)]
pub(crate) enum Inflow {
    Streams(Arc<dyn Source>),
    Feed(Arc<ConfiguredFeed>),
}

impl Inflow {
    pub fn traits(&self) -> Traits {
        match self {
            Self::Streams(source) => source.traits(),
            Self::Feed(configured) => configured.feed.traits().of_spool(),
        }
    }
}

/// A feed, as the configuration has it.
pub(crate) struct ConfiguredFeed {
    pub feed: Box<dyn Feed>,
    /// Notified when this node has delivered records to the feed's spools.
    pub delivered: Notify,
}

impl ConfiguredFeed {
    pub fn new(feed: impl Feed) -> Self {
        Self {
            feed: Box::new(feed),
            delivered: Notify::new(),
        }
    }
}
