//! Writes a few page views, and waits while silence closes the visits. It runs on the embedded default.

mod visits;

use std::time::{Duration, SystemTime};

use flowx_hosting::{Config, Error, Host, Producer, RejectedTable};
use visits::{PageView, summarise_visits};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let config = Config::from_env().await?;
    // `flowx rejected` lists the views that no visit could take.
    let job = Host::builder(config.clone())
        .subscribe(summarise_visits, RejectedTable::new(&config)?)
        .start()
        .await?;

    let mut producer = Producer::new(&config, "site.page-views")?;
    for (pause, visitor, page) in [
        (0, "visitor-1", "/"),
        (200, "crawler-bot", "/robots.txt"),
        (100, "visitor-2", "/pricing"),
        (300, "visitor-1", "/docs"),
        (400, "visitor-1", "/docs/windows"),
        (2_200, "visitor-2", "/sign-up"),
    ] {
        tokio::time::sleep(Duration::from_millis(pause)).await;
        producer
            .send(&PageView {
                visitor: visitor.into(),
                page: page.into(),
                at: SystemTime::now().into(),
            })
            .await?;
        producer.flush().await?;
    }
    println!("No more page views. After a second of silence, the clock closes what is open.");
    tokio::time::sleep(Duration::from_secs(4)).await;
    job.shutdown().await
}
