//! Writes a few made-up orders, and runs the chain until it has caught up. It runs on the embedded default.

mod deliveries;

use std::time::{Duration, SystemTime};

use deliveries::{Order, Restaurant, minutes, today, top_ten, totals};
use flowx::{Decimal, EventTime};
use flowx_hosting::{Config, Error, Host, Producer, RejectedTable};

const RESTAURANTS: [(&str, &str, &str); 4] = [
    ("Berlin", "Curry Corner", "Europe/Berlin"),
    ("Berlin", "Pretzel Stand", "Europe/Berlin"),
    ("Tokyo", "Noodle Bar", "Asia/Tokyo"),
    ("Tokyo", "Rice Bowl", "Asia/Tokyo"),
];

/// The made-up order with this number. Two come each minute.
fn order(number: u64, first: EventTime) -> Order {
    let (city, name, zone) = RESTAURANTS[number as usize % RESTAURANTS.len()];
    Order {
        restaurant: Restaurant {
            city: city.into(),
            name: name.into(),
            zone: zone.into(),
        },
        customer: number % 7,
        price: Decimal::new(890 + (number * 370 % 1_500) as i64, 2),
        minutes_to_door: (15 + number * 7 % 30) as f64,
        at: first + Duration::from_secs(number * 30),
    }
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let config = Config::from_env().await?;
    // Ten minutes of orders from two days ago, and one from now that lets their hours and days close.
    let now = EventTime::from(SystemTime::now());
    let mut producer = Producer::new(&config, "orders")?;
    for number in 0..20 {
        producer
            .send(&order(number, now - Duration::from_secs(2 * 86_400)))
            .await?;
    }
    producer.send(&order(0, now)).await?;
    producer.flush().await?;

    let rejected = RejectedTable::new(&config)?;
    let host = Host::builder(config)
        .subscribe(minutes, rejected.clone())
        .subscribe(totals, rejected.clone())
        .subscribe(today, rejected.clone())
        .subscribe(top_ten, rejected);
    host.until_caught_up().start().await?.wait().await
}

#[cfg(test)]
mod tests {
    use flowx_hosting::testkit::Harness;

    use super::deliveries::{Describe, DescribeToday, Rank};
    use super::*;

    #[tokio::test]
    async fn a_day_has_a_running_total_until_it_closes() {
        let kit = Harness::new(today).await;
        let noon = "2026-01-01T11:00:00Z".parse().unwrap();
        for number in [0, 4] {
            kit.push(&order(number, noon));
            kit.run().await.unwrap();
        }
        kit.end_input();
        kit.run().await.unwrap();

        let lines = kit.outputs::<DescribeToday>();
        let running = lines
            .iter()
            .map(|line| line.split_once("Curry Corner: ").unwrap().1);
        assert_eq!(
            Vec::from_iter(running),
            ["8.90 so far", "32.60 so far", "32.60 in all"]
        );
    }

    #[tokio::test]
    async fn minutes_add_up_to_hours_and_to_each_citys_own_day_despite_a_crash() {
        let kit = Harness::new(minutes).await.and(totals).and(top_ten);
        // Midnight in Tokyo falls between the fourth order and the fifth.
        (0..8).for_each(|number| kit.push(&order(number, "2026-01-01T14:58:00Z".parse().unwrap())));
        kit.end_input();
        kit.crash_after_steps(9);
        kit.run().await.unwrap();

        let lines = kit.outputs::<Describe>();
        let mut lines: Vec<&str> = lines
            .iter()
            .map(|line| line.as_str())
            .filter(|line| line.contains("Curry") || line.contains("Noodle"))
            .collect();
        lines.sort_unstable();
        assert_eq!(
            lines,
            [
                "2025-12-31T15:00:00Z to 2026-01-01T15:00:00Z  Noodle Bar: 16.30 from 1 customers, p95 29 min",
                "2025-12-31T23:00:00Z to 2026-01-01T23:00:00Z  Curry Corner: 32.60 from 2 customers, p95 15 min",
                "2026-01-01T14:00:00Z to 2026-01-01T15:00:00Z  Curry Corner: 8.90 from 1 customers, p95 15 min",
                "2026-01-01T14:00:00Z to 2026-01-01T15:00:00Z  Noodle Bar: 16.30 from 1 customers, p95 29 min",
                "2026-01-01T15:00:00Z to 2026-01-01T16:00:00Z  Curry Corner: 23.70 from 1 customers, p95 43 min",
                "2026-01-01T15:00:00Z to 2026-01-01T16:00:00Z  Noodle Bar: 16.10 from 1 customers, p95 27 min",
                "2026-01-01T15:00:00Z to 2026-01-02T15:00:00Z  Noodle Bar: 16.10 from 1 customers, p95 27 min",
            ]
        );
        let whole = "2026-01-01T14:57:00Z to 2026-01-01T15:02:00Z  top in Berlin: Curry Corner, Pretzel Stand; Tokyo: Rice Bowl, Noodle Bar";
        assert_eq!(*kit.outputs::<Rank>()[3], whole);
    }
}
