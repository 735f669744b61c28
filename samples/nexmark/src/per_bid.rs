//! The queries that look at one bid at a time, and so need no window.

use flowx::prelude::*;
use schemars::JsonSchema;
use serde::Serialize;

use crate::events::{Bid, BidRow};

/// Passes every bid on.
#[flow("nexmark.q0", version = "1.0.0", profile = Streaming)]
#[stream_trigger("bids")]
pub fn q0(flow: Start<Cut<Bid>>) -> Flow<()> {
    flow.send("results", |values| unchanged(values.get()))
        .done()
}

fn unchanged(bids: &Cut<Bid>) -> Vec<BidRow> {
    bids.iter().map(BidRow::from).collect()
}

/// Converts each price from dollars to thousandths of a euro.
#[flow("nexmark.q1", version = "1.0.0", profile = Streaming)]
#[stream_trigger("bids")]
pub fn q1(flow: Start<Cut<Bid>>) -> Flow<()> {
    flow.send("results", |values| in_euros(values.get())).done()
}

fn in_euros(bids: &Cut<Bid>) -> Vec<BidRow> {
    let convert = |bid: &Bid| BidRow {
        price: bid.price * 908,
        ..BidRow::from(bid)
    };
    bids.iter().map(convert).collect()
}

/// Picks the bids for some auctions.
#[flow("nexmark.q2", version = "1.0.0", profile = Streaming)]
#[stream_trigger("bids", stages = [Watched])]
pub fn q2(flow: Start<Cut<Bid>>) -> Flow<()> {
    flow.send("results", |values| prices(values.get())).done()
}

#[derive(Default)]
struct Watched;

#[capability("nexmark.watched", version = "1.0.0", effects = none)]
impl Watched {
    fn filter(&self, bid: &Bid) -> bool {
        bid.auction.is_multiple_of(123)
    }
}

#[derive(Serialize, JsonSchema)]
struct Price {
    auction: u64,
    price: u64,
    time: i64,
}

fn prices(bids: &Cut<Bid>) -> Vec<Price> {
    let price = |bid: &Bid| Price {
        auction: bid.auction,
        price: bid.price,
        time: bid.date_time.as_millis(),
    };
    bids.iter().map(price).collect()
}
