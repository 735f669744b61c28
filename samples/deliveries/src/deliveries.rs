//! Orders by restaurant and minute, rolled up to hours and to local days, and ranked in each city.

use flowx::Decimal;
use flowx::fold::{DecimalSum, Distinct, Merge, Quantiles};
use flowx::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[flow("deliveries.minutes", version = "1.0.0", profile = Streaming)]
#[stream_trigger("orders", window = "tumbling:1m", lateness = "10s", key = restaurant, parallelism = 32)]
pub fn minutes(flow: Start<Folded<AddOrders, Restaurant>>) -> Flow<()> {
    flow.emit::<Minute>(|ctx| {
        let minute: &Folded<AddOrders, Restaurant> = ctx.get();
        Minute {
            restaurant: minute.key().clone(),
            at: minute.window().start(),
            totals: minute.value().clone(),
        }
    })
    .done()
}

#[flow("deliveries.totals", version = "1.0.0", profile = Streaming)]
#[stream_trigger("deliveries.minute", name = "hours", window = "tumbling:1h", key = restaurant)]
#[stream_trigger("deliveries.minute", name = "days", window = "tumbling:1d", key = restaurant, zone_from = restaurant.zone)]
pub fn totals(flow: Start<Folded<AddMinutes, Restaurant>>) -> Flow<String> {
    flow.step::<Describe>().step::<Print>().returns()
}

#[flow("deliveries.top-ten", version = "1.0.0", profile = Streaming)]
#[stream_trigger("deliveries.minute", window = "hopping:5m/1m", key = restaurant)]
pub fn top_ten(flow: Start<AllKeys<AddMinutes, Restaurant>>) -> Flow<String> {
    flow.step::<Rank>().step::<Print>().returns()
}

/// Each restaurant's day as it stands, every ten seconds. It reads the orders themselves, so it waits for no minute to close.
#[flow("deliveries.today", version = "1.0.0", profile = Streaming)]
#[stream_trigger(
    "orders", window = "tumbling:1d", lateness = "10s", key = restaurant, zone_from = restaurant.zone,
    early = "10s", revisions = Replace
)]
pub fn today(flow: Start<Folded<AddOrders, Restaurant>>) -> Flow<String> {
    flow.step::<DescribeToday>().step::<Print>().returns()
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Restaurant {
    pub city: String,
    pub name: String,
    pub zone: String,
}

#[derive(Event, Serialize, Deserialize, JsonSchema)]
pub struct Order {
    pub restaurant: Restaurant,
    pub customer: u64,
    pub price: Decimal,
    pub minutes_to_door: f64,
    #[event_time]
    pub at: EventTime,
}

#[derive(Clone, Default, Merge, Serialize, Deserialize, JsonSchema)]
pub struct Totals {
    revenue: DecimalSum,
    minutes_to_door: Quantiles,
    customers: Distinct,
}

#[derive(Event, Serialize, Deserialize, JsonSchema)]
#[event("deliveries.minute", version = "1.0.0")]
pub struct Minute {
    restaurant: Restaurant,
    #[event_time]
    at: EventTime,
    totals: Totals,
}

#[derive(Default)]
pub struct AddOrders;

#[capability("deliveries.add-orders", version = "1.0.0", effects = none)]
impl AddOrders {
    fn add(&self, sums: &mut Totals, order: &Order) {
        sums.revenue.add(order.price);
        sums.minutes_to_door.add(order.minutes_to_door);
        sums.customers.add(&order.customer);
    }
}

#[derive(Default)]
pub struct AddMinutes;

#[capability("deliveries.add-minutes", version = "1.0.0", effects = none)]
impl AddMinutes {
    fn add(&self, sums: &mut Totals, minute: &Minute) {
        sums.merge(minute.totals.clone());
    }
}

#[derive(Default)]
pub struct Describe;

#[capability("deliveries.describe", version = "1.0.0", effects = none)]
impl Describe {
    fn run(&self, period: &Folded<AddMinutes, Restaurant>) -> Result<String, StepError> {
        let revenue = period
            .value()
            .revenue
            .value()
            .ok_or(StepError::terminal("the revenue overflows"))?;
        let p95 = period.value().minutes_to_door.at(0.95).unwrap_or_default();
        let customers = period.value().customers.value();
        Ok(format!(
            "{}  {}: {revenue} from {customers} customers, p95 {p95:.0} min",
            period.window(),
            period.key().name
        ))
    }
}

#[derive(Default)]
pub struct DescribeToday;

#[capability("deliveries.describe-today", version = "1.0.0", effects = none)]
impl DescribeToday {
    fn run(&self, day: &Folded<AddOrders, Restaurant>) -> Result<String, StepError> {
        let revenue = day.value().revenue.value();
        let revenue = revenue.ok_or(StepError::terminal("the revenue overflows"))?;
        let state = if day.window().is_early() {
            "so far"
        } else {
            "in all"
        };
        Ok(format!(
            "{}  {}: {revenue} {state}",
            day.window(),
            day.key().name
        ))
    }
}

#[derive(Default)]
pub struct Rank;

#[capability("deliveries.rank", version = "1.0.0", effects = none)]
impl Rank {
    fn run(&self, all: &AllKeys<AddMinutes, Restaurant>) -> String {
        let mut ranked: Vec<_> = all.iter().collect();
        ranked.sort_by_key(|(restaurant, sums)| {
            (&restaurant.city, std::cmp::Reverse(sums.revenue.value()))
        });
        let cities = ranked
            .chunk_by(|left, right| left.0.city == right.0.city)
            .map(|city| {
                let names: Vec<_> = city
                    .iter()
                    .take(10)
                    .map(|(restaurant, _)| &*restaurant.name)
                    .collect();
                format!("{}: {}", city[0].0.city, names.join(", "))
            });
        format!(
            "{}  top in {}",
            all.window(),
            cities.collect::<Vec<_>>().join("; ")
        )
    }
}

#[derive(Default)]
struct Print;

#[capability("deliveries.print", version = "1.0.0", effects = at_least_once)]
impl Print {
    fn run(&self, line: &String) {
        println!("{}", line.escape_debug());
    }
}
