//! Holds the lease, and runs one session after another until the subscription ends.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::{Signal, Worker, declaration, session};
use crate::executor::Fault;
use crate::journal::{Declaration, Fence, Lease, Registering, Subscription, Writes};
use crate::patience::Patience;
use crate::{Code, Error};

/// How long the last writes of an ending subscription may take. Without them the lease simply expires.
const FAREWELL: Duration = Duration::from_secs(2);

impl Worker {
    pub async fn supervise(self: Arc<Self>) -> Result<(), Error> {
        let mut fence = None;
        let outcome = self.sessions(&mut fence).await.map_err(|error| error.within(&self.flow.label));
        if let Err(error) = &outcome {
            tracing::error!("stopped: {error}");
        }
        if let Some(fence) = fence {
            drop(timeout(FAREWELL, self.let_go(fence, outcome.as_ref().err())).await);
        }
        outcome
    }

    async fn sessions(self: &Arc<Self>, held: &mut Option<Fence>) -> Result<(), Error> {
        let mut patience = Patience::new(format!("{}: the journal", self.flow.label));
        loop {
            let acquired = tokio::select! {
                biased;
                () = self.signals.reached(Signal::Shutdown) => return Ok(()),
                acquired = self.acquire(&mut patience) => acquired,
            };
            let outcome = match acquired {
                Ok((subscription, fence)) => {
                    if held.replace(fence).is_none() {
                        tracing::info!("{}: {} holds the lease", self.flow.label, self.holder.node);
                    }
                    session::run(self, &subscription, fence, &mut patience).await
                }
                Err(fault) => Err(fault),
            };
            match outcome {
                Ok(()) => return Ok(()),
                Err(Fault::Stop(error)) => return Err(error),
                Err(Fault::Rebuild(cause)) => tokio::select! {
                    biased;
                    () = self.signals.reached(Signal::Shutdown) => return Ok(()),
                    () = patience.failed(cause) => {}
                },
            }
        }
    }

    async fn acquire(&self, patience: &mut Patience) -> Result<(Subscription, Fence), Fault> {
        let ttl = self.flow.config.tuning.lease_ttl;
        let (mut checked, mut waiting_for) = (None::<(Subscription, Instant)>, None);
        loop {
            // A deploy may migrate the journal or accept a change while this node stands by.
            let (subscription, at) = match checked.take().filter(|(_, at)| at.elapsed() < ttl / 2) {
                Some(recent) => recent,
                None => (self.register().await?, Instant::now()),
            };
            match self.store.acquire(subscription.id, &self.holder, ttl).await? {
                Lease::Granted(fence) if waiting_for.is_none() => return Ok((subscription, fence)),
                Lease::Granted(fence) => {
                    tracing::info!("{}: {} takes over", self.flow.label, self.holder.node);
                    return Ok((self.register().await?, fence));
                }
                Lease::HeldBy(node) => {
                    patience.succeeded();
                    if waiting_for.as_ref() != Some(&node) {
                        tracing::info!(
                            "{}: {} waits for the lease, which {node} holds",
                            self.flow.label,
                            self.holder.node
                        );
                    }
                    waiting_for = Some(node);
                }
            }
            checked = Some((subscription, at));
            sleep((ttl / 8).min(Duration::from_millis(500))).await;
        }
    }

    async fn register(&self) -> Result<Subscription, Fault> {
        self.store.migrate().await?;
        let trigger = self.stream.as_ref().map(|stream| &stream.registration.trigger);
        let none = Declaration::new();
        let wanted = Registering {
            flow: self.flow.plan.info.id,
            name: trigger.map_or("", |trigger| trigger.name),
            renamed_from: trigger.and_then(|trigger| trigger.renamed_from),
            stream: self.key(),
            declaration: self.stream.as_ref().map_or(&none, |stream| &stream.declaration),
        };
        let subscription = self.store.register(&wanted).await?;
        if let Some(stream) = &self.stream {
            declaration::check(&subscription.declaration, &stream.declaration, &stream.statics)?;
        }
        self.registered.send_replace(Some(subscription.id));
        Ok(subscription)
    }

    async fn let_go(&self, fence: Fence, error: Option<&Error>) -> Result<(), Fault> {
        if let Some(error) = error.filter(|error| error.code() != Code::SchemaNewer) {
            let stopped = Writes::Stopped { code: error.code().as_str(), message: &error.to_string() };
            self.store.begin(fence).await?.commit(stopped).await?;
        }
        Ok(self.store.renew(fence, Duration::ZERO).await?)
    }
}
