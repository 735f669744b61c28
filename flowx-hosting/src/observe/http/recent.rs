//! The page's recent instances. All viewers share one reading, so their number does not load the journal.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use axum::routing::{MethodRouter, get};
use serde::Serialize;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use crate::admin::{InstanceDetail, InstanceFilter, InstanceState};
use crate::observe::Monitor;
use crate::{Admin, Code, Error};

const MAX_INSTANCES: usize = 10;
const MAX_ATTEMPTS: usize = 100;
const MIN_REST: Duration = Duration::from_secs(2);
/// The rest after a reading is this many times its length, so a slow journal is asked less.
const REST_FACTOR: u32 = 10;
const TIME_LIMIT: Duration = Duration::from_secs(3);

#[derive(Clone, Default, Serialize)]
struct Reading {
    instances: Vec<InstanceDetail>,
    /// Why they are not fresh.
    error: Option<String>,
}

/// The last reading, and when the next is due.
#[derive(Default)]
struct Recent(Mutex<(Option<Instant>, Reading)>);

pub(super) fn route<S: Clone + Send + Sync + 'static>(monitor: &Monitor) -> MethodRouter<S> {
    let mut flows: Vec<_> = monitor
        .0
        .flows
        .iter()
        .map(|flow| flow.plan.info.id.clone())
        .collect();
    flows.sort_unstable();
    flows.dedup();
    let recent = Arc::new(Recent::default());
    let admin = monitor.admin();
    get(async move || match &admin {
        Some(admin) => super::json(&recent.read(admin, &flows).await),
        None => super::json(&Reading::default()),
    })
}

impl Recent {
    async fn read(&self, admin: &Admin, flows: &[Arc<str>]) -> Reading {
        let (due, reading) = &mut *self.0.lock().await;
        let began = Instant::now();
        if due.is_none_or(|due| due <= began) {
            // Set first, as a client that leaves drops this future.
            *due = Some(began + MIN_REST);
            match timeout(TIME_LIMIT, newest(admin, flows, &reading.instances)).await {
                Ok(Ok(instances)) => {
                    *reading = Reading {
                        instances,
                        error: None,
                    }
                }
                // An error's text may name a server or a file.
                Ok(Err(error)) => {
                    reading.error = Some(format!("The journal cannot be read: {}.", error.code()))
                }
                Err(_) => reading.error = Some("The journal did not answer in time.".into()),
            }
            *due = Some(Instant::now() + MIN_REST.max(began.elapsed() * REST_FACTOR));
        }
        reading.clone()
    }
}

async fn newest(
    admin: &Admin,
    flows: &[Arc<str>],
    known: &[InstanceDetail],
) -> Result<Vec<InstanceDetail>, Error> {
    let mut summaries = Vec::new();
    for flow in flows {
        let mut filter = InstanceFilter::default();
        filter.subscription = Some(flow.to_string());
        summaries.extend(
            present(admin.instances(&filter, MAX_INSTANCES as u32).await)?
                .into_iter()
                .flatten(),
        );
    }
    summaries.sort_by_key(|summary| Reverse(summary.changed_at));
    let mut details = Vec::new();
    for summary in summaries.into_iter().take(MAX_INSTANCES) {
        let has_ended = matches!(
            summary.state,
            InstanceState::Finished | InstanceState::Parked
        );
        match known
            .iter()
            .find(|known| has_ended && known.summary == summary)
        {
            Some(known) => details.push(known.clone()),
            None => details.extend(present(admin.instance(summary.id).await)?.map(shortened)),
        }
    }
    Ok(details)
}

/// A flow that is not in the journal, or an instance that has just been pruned, is nothing to show.
fn present<T>(found: Result<T, Error>) -> Result<Option<T>, Error> {
    match found {
        Err(error) if error.code() == Code::Refused => Ok(None),
        found => found.map(Some),
    }
}

fn shortened(mut detail: InstanceDetail) -> InstanceDetail {
    let excess = detail.attempts.len().saturating_sub(MAX_ATTEMPTS);
    detail.attempts = detail.attempts.split_off(excess);
    detail.is_truncated |= excess > 0;
    detail
}
