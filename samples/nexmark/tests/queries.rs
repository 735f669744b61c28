//! Each query on a few events.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use flowx::StreamFlow;
use flowx_hosting::testkit::Harness;
use nexmark_flows::per_bid::{q0, q1, q2};
use nexmark_flows::windowed::{q5, q7, q8, q11};
use serde_json::{Value, json};

/// 2025-01-01, in milliseconds.
const START: i64 = 1_735_689_600_000;
/// Auction, bidder, price and second.
const BIDS: [[i64; 4]; 4] = [[123, 1, 5, 0], [7, 2, 9, 1], [7, 1, 9, 3], [8, 1, 2, 14]];

/// These columns of each row, with times in seconds from the start.
async fn results<F: StreamFlow + Copy>(kit: Harness<F>, columns: &str) -> Vec<Vec<i64>> {
    kit.end_input();
    kit.run().await.unwrap();
    let cell = |row: &Value, name: &str| match (name, row[name].as_i64().unwrap()) {
        ("time" | "end", millis) => (millis - START) / 1_000,
        (_, number) => number,
    };
    let pick = |row: &Value| columns.split(' ').map(|name| cell(row, name)).collect();
    let mut rows: Vec<_> = kit.sent::<Value>("results").iter().map(pick).collect();
    rows.sort();
    rows
}

async fn of_bids(query: impl StreamFlow + Copy, columns: &str) -> Vec<Vec<i64>> {
    let kit = Harness::new(query).await;
    for [auction, bidder, price, second] in BIDS {
        let time = START + second * 1_000;
        kit.push(&json!({"auction": auction, "bidder": bidder, "price": price, "extra": "", "date_time": time}));
    }
    results(kit, columns).await
}

#[tokio::test]
async fn bids_are_passed_on_converted_and_picked() {
    assert_eq!(
        of_bids(q0, "time price").await,
        [[0, 5], [1, 9], [3, 9], [14, 2]]
    );
    assert_eq!(of_bids(q1, "price").await, [[1816], [4540], [8172], [8172]]);
    assert_eq!(of_bids(q2, "auction price").await, [[123, 5]]);
}

#[tokio::test]
async fn ties_share_the_first_place() {
    let hottest = of_bids(q5, "time auction bids").await;
    assert_eq!(hottest[..3], [[-8, 7, 1], [-8, 123, 1], [-6, 7, 2]]);
    assert_eq!(of_bids(q7, "time price").await, [[1, 9], [3, 9], [14, 2]]);
}

#[tokio::test]
async fn a_pause_ends_a_session() {
    let sessions = of_bids(q11, "bidder bids time end").await;
    assert_eq!(sessions, [[1, 1, 14, 24], [1, 2, 0, 13], [2, 1, 1, 11]]);
}

#[tokio::test]
async fn a_new_seller_has_an_auction_in_the_same_window() {
    let mut kit = Harness::new(q8).await;
    for id in [1, 2, 3] {
        kit.push(&json!({"id": id, "name": "a", "date_time": START}));
    }
    kit.end_input();
    kit.select_source("auctions");
    for (seller, second) in [(1, 2), (1, 9), (2, 10)] {
        kit.push(&json!({"seller": seller, "date_time": START + second * 1_000}));
    }
    assert_eq!(results(kit, "id time").await, [[1, 0]]);
}
