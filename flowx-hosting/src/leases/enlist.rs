//! Enters a subscription in the journal, and refuses a deploy that does not fit what is there.

use std::sync::Arc;

use flowx_connect::backoff::Backoff;
use flowx_engine::trigger::StartAt;
use flowx_journal::status::chain::Chains;
use flowx_journal::status::report::{Halt, Outline};
use tokio::sync::{Mutex, Notify};

use super::{LeaseRenewer, Siblings};
use crate::fault::Fault;
use crate::journal::{Declaration, Deploy, Registering, Relative, Subscription};
use crate::pipeline::{Predecessor, Stream, Worker};
use crate::{Code, Error, declaration};

/// A worker that asks for its subscription's leases.
pub(crate) struct Candidate {
    pub worker: Arc<Worker>,
    pub renewer: Arc<LeaseRenewer>,
    /// `None` for an old trigger that is only being finished.
    pub siblings: Option<Arc<Siblings>>,
    /// The journal has gone back to before the subscription began, so its id means nothing any more.
    pub(super) forgotten: Notify,
    /// The subscription that this one has taken over from, once that is done. Locked while it is being done.
    pub(super) predecessor: Mutex<Option<Arc<Predecessor>>>,
}

impl Candidate {
    pub fn new(
        worker: Arc<Worker>,
        renewer: Arc<LeaseRenewer>,
        siblings: Option<Arc<Siblings>>,
    ) -> Self {
        Self {
            worker,
            renewer,
            siblings,
            forgotten: Notify::new(),
            predecessor: Mutex::new(None),
        }
    }

    /// Waits out any outage, and then until the job's other subscriptions have enlisted too.
    pub(super) async fn enlist(&self) -> Result<Subscription, Error> {
        let mut backoff = Backoff::new(format!("{}: the journal", self.worker.flow.label));
        let enlisted = loop {
            match self.try_to_enlist().await {
                Ok(subscription) => {
                    backoff.succeeded();
                    self.worker.gauge.id.send_replace(Some(subscription.id));
                    break Ok(subscription);
                }
                Err(Fault::Stop(error)) => break Err(error),
                Err(Fault::Rebuild(cause)) => backoff.failed(cause).await,
            }
        };
        if let Some(siblings) = &self.siblings {
            siblings.enter_and_wait(&self.worker.gauge.outline).await;
            if self.worker.job.until_caught_up && enlisted.is_ok() {
                siblings.wait_for_feeders(&self.worker.gauge.outline).await;
            }
        }
        enlisted
    }

    async fn try_to_enlist(&self) -> Result<Subscription, Fault> {
        self.check_history().await?;
        let subscription = self.find().await?;
        if let Err(error) = self.check(&subscription) {
            return Err(self.refuse(subscription.id, error).await);
        }
        self.check_chains(subscription.id).await?;
        let outline = &self.worker.gauge.outline;
        let journal = self.worker.journal().await;
        journal.add_shares(subscription.id, &outline.shares).await?;
        let emits = &outline.emits;
        let has_cuts = outline.has_cuts;
        let outline = &serde_json::to_string(outline).unwrap_or_default();
        journal
            .note_deploy(
                subscription.id,
                Deploy::Accepted {
                    outline,
                    emits,
                    has_cuts,
                },
            )
            .await?;
        Ok(subscription)
    }

    /// Finds the subscription in the journal, and refuses it if it is not the one deployed here.
    pub(super) async fn register(&self) -> Result<Subscription, Fault> {
        let subscription = self.find().await?;
        self.check(&subscription)?;
        Ok(subscription)
    }

    /// Keeps a refusal with a subscription. No lease is taken, so a status would otherwise know nothing of it.
    async fn refuse(&self, subscription: i64, error: Error) -> Fault {
        let refusal = Halt {
            node: Some(self.renewer.holder.node.clone()),
            at: Some(self.worker.flow.config.now().as_micros()),
            ..Halt::of(&error)
        };
        let refusal = &serde_json::to_string(&refusal).unwrap_or_default();
        _ = self
            .worker
            .journal()
            .await
            .note_deploy(subscription, Deploy::Refused { refusal })
            .await;
        error.into()
    }

    /// Refuses a new name under which the flow would run its history again, or that could never take over.
    ///
    /// This comes before the name is stored, so that a mended trigger can still use it.
    async fn check_history(&self) -> Result<(), Fault> {
        let worker = &self.worker;
        let Some(stream) = &worker.stream else {
            return Ok(());
        };
        worker.journal().await.migrate().await?;
        let relatives = worker
            .journal()
            .await
            .relatives(&worker.flow.plan.info.id)
            .await?;
        let streams = worker.streams();
        if let Some(other) =
            declaration::repeated_by(&stream.registration.trigger, &streams, &relatives)
        {
            return Err(self
                .refuse(other.subscription.id, declaration::repeats_history(other))
                .await);
        }
        if let Some(old) = about_to_take_over(stream, &relatives)
            && let Err(error) = declaration::check_cutover(old, &streams, &stream.declaration)
        {
            return Err(self.refuse(old.subscription.id, error).await);
        }
        match declaration::revived_by(&stream.registration.trigger, &relatives) {
            Some(retired) => self.check_revival(retired.subscription.id).await,
            None => Ok(()),
        }
    }

    /// Refuses to run a retired subscription's windows again if flows downstream would count their events twice.
    async fn check_revival(&self, id: i64) -> Result<(), Fault> {
        let outlines = self.outlines(id).await?;
        let below = Chains(outlines.iter().collect()).below(&self.worker.gauge.outline);
        match below.into_iter().find(|reader| !reader.has_cuts) {
            Some(reader) => Err(declaration::repeats_events(&reader.name).into()),
            None => Ok(()),
        }
    }

    /// The outlines of this job's subscriptions, and those of the journal's others. `id` is this one's.
    async fn outlines(&self, id: i64) -> Result<Vec<Outline>, Fault> {
        let deployed = self.siblings.iter().flat_map(|job| &job.outlines);
        let stored = self.worker.journal().await.outlines().await?;
        let others = stored
            .iter()
            .filter(|(other, _)| *other != id)
            .filter_map(|(_, json)| serde_json::from_str::<Outline>(json).ok())
            .filter(|other| deployed.clone().all(|own| own.name != other.name));
        Ok(deployed.clone().cloned().chain(others).collect())
    }

    /// Refuses a subscription that does not fit the flows which feed it, on this host or on others.
    async fn check_chains(&self, id: i64) -> Result<(), Fault> {
        if self.siblings.is_none() || self.worker.stream.is_none() {
            return Ok(());
        }
        let outlines = self.outlines(id).await?;
        let chains = Chains(outlines.iter().collect());
        match chains.misfit(&self.worker.gauge.outline) {
            Some(misfit) => Err(self.refuse(id, Error::new(Code::Start, misfit)).await),
            None => Ok(()),
        }
    }

    fn check(&self, subscription: &Subscription) -> Result<(), Error> {
        let Some(stream) = &self.worker.stream else {
            return Ok(());
        };
        declaration::check(
            &self.worker.flow.label,
            &subscription.declaration,
            &stream.declaration,
            &stream.statics,
        )
    }

    async fn find(&self) -> Result<Subscription, Fault> {
        let worker = &self.worker;
        let journal = worker.journal().await;
        journal.migrate().await?;
        let trigger = worker
            .stream
            .as_ref()
            .map(|stream| &stream.registration.trigger);
        let none = Declaration::new();
        let wanted = Registering {
            flow: &worker.flow.plan.info.id,
            name: trigger.map_or("", |trigger| &trigger.name),
            renamed_from: trigger.and_then(|trigger| trigger.renamed_from.as_deref()),
            streams: &worker.streams(),
            declaration: worker
                .stream
                .as_ref()
                .map_or(&none, |stream| &stream.declaration),
            shares: &worker.gauge.outline.shares,
        };
        Ok(journal.register(&wanted).await?)
    }
}

/// The subscription that a trigger is to take over from, while the journal does not have the trigger itself.
fn about_to_take_over<'a>(stream: &Stream, relatives: &'a [Relative]) -> Option<&'a Relative> {
    let trigger = &stream.registration.trigger;
    let StartAt::After(old) = &trigger.start else {
        return None;
    };
    let named = |name: &String| relatives.iter().find(|relative| relative.name == *name);
    let is_known = named(&trigger.name)
        .or_else(|| named(trigger.renamed_from.as_ref()?))
        .is_some();
    named(old).filter(|old| !is_known && !old.subscription.declaration.is_empty())
}
