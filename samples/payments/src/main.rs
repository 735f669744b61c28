//! Writes an hour of made-up payments, and reconciles them. It runs on the embedded default.

mod payments;

use std::time::{Duration, SystemTime};

use flowx::EventTime;
use flowx_hosting::{Config, Error, Host, Producer, RejectedTable};
use payments::{Authorisation, Capture, reconcile};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let config = Config::from_env().await?;
    let mut authorised = Producer::new(&config, "payments.authorised")?;
    let mut captured = Producer::new(&config, "payments.captured")?;
    let began = EventTime::from(SystemTime::now()) - Duration::from_mins(65);
    for minute in 0..60 {
        let payment_id = format!("pay-{minute}");
        let cents = 500 + 25 * minute;
        let at = began + Duration::from_mins(minute.into());
        authorised
            .send(&Authorisation {
                payment_id: payment_id.clone(),
                cents,
                at,
            })
            .await?;
        if minute % 7 != 3 {
            captured
                .send(&Capture {
                    payment_id: Some(payment_id),
                    cents,
                    at: at + Duration::from_mins(4),
                })
                .await?;
        }
    }
    authorised.flush().await?;
    captured.flush().await?;
    Host::builder(config.clone())
        .subscribe(reconcile, RejectedTable::new(&config)?)
        .until_caught_up()
        .start()
        .await?
        .wait()
        .await
}
