//! Places three orders with a `Durable` flow: one ships, one is declined, and one needs a manager.
//!
//! It runs on the embedded default. A second run gives the same answers and runs no step, since
//! each order's id names an instance that has already ended.

mod saga;

use flowx::Principal;
use flowx_hosting::{Config, Error, Host};
use saga::{Charge, Line, Order, place_order};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let config = Config::from_env().await?;
    let job = Host::builder(config)
        .register(place_order)
        .provide(Charge {
            declined_card: "4000".into(),
        })
        .start()
        .await?;

    let line = |sku: &str, cents| Line {
        sku: sku.into(),
        cents,
    };
    for (id, card, lines) in [
        (
            "order-1",
            "4242",
            vec![line("kettle", 4_500), line("mug", 900)],
        ),
        (
            "order-2",
            "4000",
            vec![line("toaster", 3_900), line("tray", 1_200)],
        ),
        ("order-3", "4242", vec![line("espresso-machine", 129_000)]),
    ] {
        println!("{id}:");
        match job
            .run(
                place_order,
                id,
                Order {
                    card: card.into(),
                    lines,
                },
                Principal::new("clerk"),
            )
            .await
        {
            Ok(shipment) => println!("  placed, and goes by {}", shipment.carrier),
            Err(error) => println!("  not placed: {error}"),
        }
    }
    job.shutdown().await
}
