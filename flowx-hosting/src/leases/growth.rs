//! Serves a subscription whose sources say how many partitions it has.
//!
//! A worker has a fixed set of shares. When partitions are added it ends in good order, and another begins.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use flowx_connect::backoff::Backoff;
use tokio::time::{Instant, sleep};

use super::{Candidate, Seat, supervise};
use crate::fault::Fault;
use crate::pipeline::{Stream, Worker};
use crate::signals::Signal;
use crate::{Code, Error};

const COUNT_EVERY: Duration = Duration::from_secs(2);

/// `declared` has the trigger as it was written.
pub(crate) async fn supervise_growing(declared: Candidate, seat: &Seat) -> Result<(), Error> {
    let first = declared.worker.clone();
    let Some(stream) = first
        .stream
        .as_ref()
        .filter(|stream| stream.finds_partitions())
    else {
        return supervise(declared).await;
    };
    let label = &first.flow.label;
    while let Some(found) = first
        .job
        .signals
        .unless_reached(Signal::Shutdown, find(&declared, stream))
        .await
    {
        let found = found.map_err(|error| error.within(label));
        let Some(stream) = found.inspect_err(|error| tracing::error!("stopped: {error}"))? else {
            break;
        };
        let worker = Arc::new(Worker::new(
            first.job.clone(),
            first.flow.clone(),
            Some(stream),
        ));
        seat.give_to(&worker);
        let candidate = Candidate::new(
            worker.clone(),
            declared.renewer.clone(),
            declared.siblings.clone(),
        );
        tokio::select! {
            biased;
            outcome = supervise(candidate) => outcome?,
            never = keep_counting(&worker) => match never {},
        }
        if !worker.is_outgrown() {
            break;
        }
        tracing::info!("{label}: partitions have been added");
    }
    Ok(())
}

async fn keep_counting(worker: &Worker) -> Infallible {
    loop {
        let as_of = Instant::now();
        sleep(COUNT_EVERY).await;
        worker.recount_partitions(as_of).await;
    }
}

/// Waits until each input's partitions are known. `None` if a job that only catches up has nothing to read.
async fn find(declared: &Candidate, stream: &Stream) -> Result<Option<Stream>, Error> {
    let worker = &declared.worker;
    let outline = &worker.gauge.outline;
    let mut backoff = Backoff::shown_in(
        &worker.gauge.search,
        format!("{}: finding its partitions", worker.flow.label),
    );
    let mut is_fed = None;
    loop {
        let cause = match counts(worker, stream).await {
            Err(Fault::Stop(error)) => return Err(error),
            Err(Fault::Rebuild(cause)) => cause,
            Ok(counts) => {
                let Some(missing) = stream.first_uncounted(&counts) else {
                    backoff.succeeded();
                    return stream.with_partitions(&counts).map(Some);
                };
                let cause = format!(
                    "the stream `{}` does not exist",
                    worker.flow.config.key(missing)
                );
                match is_fed {
                    Some(true) => return Ok(None),
                    Some(false) => {
                        return Err(Error::new(
                            Code::SourceUnusable,
                            format_args!("{cause}; create it, or correct its name"),
                        ));
                    }
                    None => cause,
                }
            }
        };
        if let Some(siblings) = &declared.siblings {
            siblings.step_aside(&outline.name);
            if worker.job.until_caught_up {
                is_fed = Some(siblings.wait_for_feeders(outline).await);
            }
        }
        backoff.failed(cause).await;
    }
}

/// The counts never fall below the journal's, so a stream that has lost partitions is read, and reports that.
async fn counts(worker: &Worker, stream: &Stream) -> Result<Vec<u16>, Fault> {
    let config = &worker.flow.config;
    let trigger = &stream.registration.trigger;
    worker.journal().await.migrate().await?;
    let relatives = worker
        .journal()
        .await
        .relatives(&worker.flow.plan.info.id)
        .await?;
    let named = |name: &String| relatives.iter().find(|relative| relative.name == *name);
    let own = named(&trigger.name).or_else(|| named(trigger.renamed_from.as_ref()?));
    let own = own
        .map(|own| &own.subscription)
        .filter(|own| !own.declaration.is_empty());
    let stored = stream.stored_counts(config, own.map_or(&[], |own| &own.streams));
    match stream.count_partitions(config).await {
        Ok(found) => Ok(found
            .into_iter()
            .zip(stored)
            .map(|(found, stored)| found.max(stored))
            .collect()),
        Err(error) if error.code().is_some() => Err(Error::from(error).into()),
        Err(_) if stream.first_uncounted(&stored).is_none() => Ok(stored),
        Err(outage) => Err(Fault::Rebuild(outage.to_string())),
    }
}
