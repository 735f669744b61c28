//! Sends a few clicks, and counts them. The stream and the journal are files in `.flowx`.

mod clicks;

use std::time::{Duration, SystemTime};

use clicks::{Click, clicks_per_minute};
use flowx_hosting::{Config, Error, Host, Producer, RejectedTable};

#[tokio::main]
async fn main() -> Result<(), Error> {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .init();
    let config = Config::from_env().await?;

    // Made-up input. The last click is too late for its window.
    let mut producer = Producer::new(&config, "clicks")?;
    let now = SystemTime::now();
    for (page, age) in [("/", 200), ("/docs", 199), ("/", 130), ("/", 0), ("/", 600)] {
        let at = (now - Duration::from_secs(age)).into();
        let page = page.to_owned();
        producer.send(&Click { page, at }).await?;
    }
    producer.flush().await?;

    // A service leaves out `until_caught_up`, and runs until it is stopped.
    let job = Host::builder(config.clone())
        .subscribe(clicks_per_minute, RejectedTable::new(&config)?)
        .until_caught_up()
        .start()
        .await?;
    job.run_until_signal().await?;
    println!("`flowx instances` lists the windows, and `flowx rejected` the late clicks.");
    Ok(())
}
