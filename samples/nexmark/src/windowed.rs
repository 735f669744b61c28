//! The queries over windows.

use std::collections::HashSet;

use flowx::fold::{Count, Merge};
use flowx::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::events::{Auction, Bid, BidRow, Person};

#[derive(Default)]
pub struct CountBids;

#[capability("nexmark.count-bids", version = "1.0.0", effects = none)]
impl CountBids {
    fn add(&self, count: &mut Count, _: &Bid) {
        count.add();
    }
}

/// Every two seconds, finds the auctions with the most bids in the last ten.
#[flow("nexmark.q5", version = "1.0.0", profile = Streaming)]
#[stream_trigger("bids", window = "hopping:10s/2s", key = auction, lateness = "4s")]
pub fn q5(flow: Start<AllKeys<CountBids, u64>>) -> Flow<()> {
    flow.send("results", |values| hottest(values.get())).done()
}

#[derive(Serialize, JsonSchema)]
struct HotAuction {
    auction: u64,
    bids: u64,
    time: i64,
}

fn hottest(auctions: &AllKeys<CountBids, u64>) -> Vec<HotAuction> {
    let most = auctions.iter().map(|(_, bids)| bids.value()).max();
    let hot = auctions
        .iter()
        .filter(|(_, bids)| Some(bids.value()) == most);
    let row = |(auction, bids): (&u64, &Count)| HotAuction {
        auction: *auction,
        bids: bids.value(),
        time: auctions.window().start().as_millis(),
    };
    hot.map(row).collect()
}

/// Finds the highest bids of each ten seconds.
#[flow("nexmark.q7", version = "1.0.0", profile = Streaming)]
#[stream_trigger("bids", window = "tumbling:10s", lateness = "4s")]
pub fn q7(flow: Start<Folded<KeepHighest>>) -> Flow<()> {
    flow.send("results", |values| highest(values.get())).done()
}

/// The bids that share the highest price so far.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Highest(Vec<BidRow>);

impl Highest {
    fn offer(&mut self, price: u64, bid: impl FnOnce() -> BidRow) {
        let highest = self.0.first().map_or(0, |bid| bid.price);
        if price > highest {
            self.0.clear();
        }
        if price >= highest {
            self.0.push(bid());
        }
    }
}

impl Merge for Highest {
    fn merge(&mut self, later: Self) {
        for bid in later.0 {
            self.offer(bid.price, || bid);
        }
    }
}

#[derive(Default)]
pub struct KeepHighest;

#[capability("nexmark.keep-highest", version = "1.0.0", effects = none)]
impl KeepHighest {
    fn add(&self, highest: &mut Highest, bid: &Bid) {
        highest.offer(bid.price, || bid.into());
    }
}

fn highest(window: &Folded<KeepHighest>) -> Vec<BidRow> {
    window.value().0.clone()
}

/// Finds the people who opened an auction in the ten seconds in which they registered.
#[flow("nexmark.q8", version = "1.0.0", profile = Streaming)]
#[stream_trigger("newcomers", window = "tumbling:10s", lateness = "4s", inputs = [people("people"), auctions("auctions")])]
pub fn q8(flow: Start<Aligned<(Person, Auction)>>) -> Flow<()> {
    flow.send("results", |values| new_sellers(values.get()))
        .done()
}

#[derive(Serialize, JsonSchema)]
struct NewSeller {
    id: u64,
    name: String,
    time: i64,
}

fn new_sellers(window: &Aligned<(Person, Auction)>) -> Vec<NewSeller> {
    let (people, auctions) = window.inputs();
    let sellers: HashSet<u64> = auctions.iter().map(|auction| auction.seller).collect();
    let selling = people.iter().filter(|person| sellers.contains(&person.id));
    let row = |person: &Person| NewSeller {
        id: person.id,
        name: person.name.clone(),
        time: window.window().start().as_millis(),
    };
    selling.map(row).collect()
}

/// Counts the bids of each bidder's sessions.
#[flow("nexmark.q11", version = "1.0.0", profile = Streaming)]
#[stream_trigger("bids", window = "session:10s", key = bidder, lateness = "4s", parallelism = 256)]
pub fn q11(flow: Start<Folded<CountBids, u64>>) -> Flow<()> {
    flow.send("results", |values| [session(values.get())])
        .done()
}

#[derive(Serialize, JsonSchema)]
struct Session {
    bidder: u64,
    bids: u64,
    time: i64,
    end: i64,
}

fn session(bids: &Folded<CountBids, u64>) -> Session {
    Session {
        bidder: *bids.key(),
        bids: bids.count(),
        time: bids.window().start().as_millis(),
        end: bids.window().end().as_millis(),
    }
}
