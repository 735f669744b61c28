//! The auction's events, with only the fields that some query reads.

use flowx::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Event, Serialize, Deserialize, JsonSchema)]
pub struct Person {
    pub id: u64,
    pub name: String,
    #[event_time]
    pub date_time: EventTime,
}

#[derive(Event, Serialize, Deserialize, JsonSchema)]
pub struct Auction {
    pub seller: u64,
    #[event_time]
    pub date_time: EventTime,
}

#[derive(Event, Serialize, Deserialize, JsonSchema)]
pub struct Bid {
    pub auction: u64,
    pub bidder: u64,
    pub price: u64,
    pub extra: String,
    #[event_time]
    pub date_time: EventTime,
}

/// A bid as a result. Every row has a `time`, in milliseconds.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct BidRow {
    pub auction: u64,
    pub bidder: u64,
    pub price: u64,
    pub extra: String,
    pub time: i64,
}

impl From<&Bid> for BidRow {
    fn from(bid: &Bid) -> Self {
        Self {
            auction: bid.auction,
            bidder: bid.bidder,
            price: bid.price,
            extra: bid.extra.clone(),
            time: bid.date_time.as_millis(),
        }
    }
}
