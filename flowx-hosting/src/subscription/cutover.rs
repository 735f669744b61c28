//! `start = After("old")`: takes up where another subscription's windows ended.
//!
//! The old subscription is handed over only while no node holds it and its checkpoint says exactly
//! which windows have run. One transaction then fences and retires it, so its checkpoint never moves
//! again, and each lane of the new one derives its own from that.
//!
//! If it was stopped between two windows that closed together, this host first finishes them, as the
//! old trigger would have. If its open windows cannot be given to the new ones, it runs those too,
//! marked partial. That is so for sessions, and for a fold whose records the stream no longer has.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use flowx_engine::capability::erased::BoxFuture;
use flowx_engine::registration::Registration;
use flowx_engine::trigger::{Join, Share, StartAt, Trigger};
use flowx_engine::windowing::{END_OF_TIME, LaneCheckpoint, Rules, cut_of};
use flowx_spec::ShapeOptions;
use flowx_spec::{MAX_TIME, Shape, TimeFormat, micros, parse_duration};
use tokio::time::sleep;

use super::connection::Connection;
use super::session::Session;
use super::{Shared, Signal, Stream, Worker, locate};
use crate::coordination::{SUCCESSOR, check_cutover, check_finishing, repeats_history};
use crate::executor::{Executable, Fault};
use crate::journal::{Declaration, Relative, ShareId, Subscription};
use crate::{Code, Error};

const LOOK_AGAIN: Duration = Duration::from_millis(250);

/// What the old subscription had done when it was handed over.
pub(super) struct Predecessor {
    declaration: Declaration,
    lanes: BTreeMap<u16, OldLane>,
    /// A window that its checkpoint has not passed has begun, or it has a loss to go past.
    is_unsettled: bool,
}

struct OldLane {
    checkpoint: LaneCheckpoint,
    /// `None` for sessions.
    cut: Option<i64>,
    has_open_windows: bool,
}

/// How far the old trigger has to run before it can be handed over.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Finish {
    ClosedWindows,
    AllWindows,
}

fn duration(declaration: &Declaration, field: &str) -> Option<i64> {
    parse_duration(declaration.get(field)?).ok().map(micros)
}

fn shape_options(declaration: &Declaration) -> ShapeOptions<'_> {
    let field = |name| declaration.get(name).map(String::as_str);
    ShapeOptions {
        window: field("window").unwrap_or_default(),
        offset: field("offset"),
        zone: field("zone"),
        cut: field("cut"),
    }
}

/// Waits until the subscription that this one follows has been handed over, and sees to that if no other node does.
///
/// `None` if it follows none, or if the journal never had it, as in a new environment.
pub(super) async fn take_over(
    session: &Session,
    stream: &Stream,
    own: &Subscription,
) -> Result<Option<Arc<Predecessor>>, Fault> {
    let StartAt::After(name) = stream.registration.trigger.start else {
        return Ok(None);
    };
    let worker = &session.worker;
    let mut known = worker.predecessor.lock().await;
    let mut has_waited = false;
    let mut has_finished = false;
    loop {
        let relatives = worker
            .journal()
            .await
            .relatives(worker.flow.plan.info.id)
            .await?;
        let old = relatives
            .iter()
            .find(|relative| relative.name == name && relative.subscription.id != own.id);
        let Some(old) = old else { return Ok(None) };
        let declaration = &old.subscription.declaration;
        match declaration.get(SUCCESSOR) {
            Some(successor) if *successor == own.first_name => {
                if known.is_none() {
                    *known = Some(Arc::new(
                        Predecessor::read(worker, &old.subscription).await?,
                    ));
                }
                return Ok(known.clone());
            }
            None if declaration.is_empty() && !old.has_run => return Ok(None),
            None if declaration.is_empty() => return Err(repeats_history(old).into()),
            _ => check_cutover(old, &worker.streams(), &stream.declaration)?,
        }

        *known = None;
        let Some(seal) = seal(worker, old.subscription.id).await? else {
            if !std::mem::replace(&mut has_waited, true) {
                tracing::info!(
                    "{}: it takes over from `{name}` once the hosts of that have stopped",
                    worker.flow.label
                );
            }
            sleep(LOOK_AGAIN).await;
            continue;
        };
        let predecessor = Predecessor::read(worker, &old.subscription).await?;
        match predecessor.left_to_finish(worker, stream).await? {
            // Instances from before a reset can make it seem unsettled for ever.
            Some(how) if !(has_finished && how == Finish::ClosedWindows) => {
                finish(session, stream, old, how).await?;
                has_finished = true;
            }
            _ => {
                let mut retired = declaration.clone();
                retired.insert(SUCCESSOR.into(), own.first_name.clone());
                if worker
                    .journal()
                    .await
                    .hand_over(old.subscription.id, seal, &retired, own.id)
                    .await?
                {
                    tracing::info!("{}: it has taken over from `{name}`", worker.flow.label);
                }
            }
        }
    }
}

/// `None` while a host serves the subscription, or stands by for it.
async fn seal(worker: &Worker, id: i64) -> Result<Option<i64>, Fault> {
    let journal = worker.journal().await;
    let roster = journal.roster().await?;
    let mut leases = roster
        .leases
        .iter()
        .filter(|lease| lease.share.subscription == id);
    let is_offered = roster
        .members
        .iter()
        .any(|member| member.subscriptions.contains(&id));
    if leases.any(|lease| lease.holder.is_some() || (is_offered && !lease.is_paused)) {
        return Ok(None);
    }
    Ok(journal.seal(id).await?)
}

impl Predecessor {
    async fn read(worker: &Worker, old: &Subscription) -> Result<Self, Fault> {
        let declaration = old.declaration.clone();
        let shape = Shape::parse(shape_options(&declaration)).map_err(|error| {
            Error::new(
                Code::JournalUnusable,
                format_args!(
                    "the stored window of `{}` does not parse: {error}",
                    old.first_name
                ),
            )
        })?;
        let roster = worker.journal().await.roster().await?;
        let shares = roster
            .leases
            .iter()
            .map(|lease| lease.share)
            .filter(|share| share.subscription == old.id);
        let mut predecessor = Self {
            declaration,
            lanes: BTreeMap::new(),
            is_unsettled: false,
        };
        // Where there is a merge, it comes first, and it alone runs windows.
        let mut merged = None;
        for share @ ShareId { number, .. } in shares {
            let restored = worker.journal().await.restore(share).await?;
            let has_sessions = matches!(shape, Shape::Session { .. });
            predecessor.is_unsettled |=
                restored.has_run_past_checkpoint(has_sessions) || restored.accepted_loss.is_some();
            let checkpoint = restored.checkpoint.unwrap_or_default();
            if number == Share::MERGE {
                merged = Some(checkpoint.released.watermark);
            }
            let released = merged.unwrap_or(checkpoint.released.watermark);
            for lane in checkpoint.lanes {
                let holds_records = lane.mark.resume.cursor.id < lane.mark.settled.cursor.id;
                let may_hold_more =
                    holds_records || merged.is_some() || !restored.segments.is_empty();
                let has_open_windows =
                    released != END_OF_TIME && (may_hold_more || lane.ended_after().is_some());
                let cut = cut_of(shape.clone(), released);
                predecessor.lanes.insert(
                    lane.number,
                    OldLane {
                        checkpoint: lane,
                        cut,
                        has_open_windows,
                    },
                );
            }
        }
        Ok(predecessor)
    }

    fn is_fold(&self) -> bool {
        self.declaration.contains_key("fold")
    }

    fn max_ahead(&self, lane: &OldLane, connection: &Connection, trigger: &Trigger) -> Option<i64> {
        let stored = lane.checkpoint.rules.as_ref().map(|rules| rules.present);
        stored
            .or_else(|| Rules::declared(&self.declaration, &trigger.inputs[connection.lane.input]))?
            .max_ahead
    }

    async fn left_to_finish(
        &self,
        worker: &Arc<Worker>,
        stream: &Stream,
    ) -> Result<Option<Finish>, Error> {
        let trigger = &stream.registration.trigger;
        let mut finish = self.is_unsettled.then_some(Finish::ClosedWindows);
        let has_ended = |lane: &OldLane| lane.checkpoint.ended_after().is_some();
        // An earlier host has begun to end it.
        if self.lanes.values().any(has_ended)
            && self.lanes.values().any(|lane| lane.has_open_windows)
        {
            return Ok(Some(Finish::AllWindows));
        }
        for spec in trigger.lanes() {
            let Some(lane) = self.lanes.get(&spec.number).filter(|lane| !has_ended(lane)) else {
                continue;
            };
            let mut connection = Connection::new(worker, stream, spec, &Arc::default());
            // The old trigger stops for a loss in its own name, under which an operator can accept it.
            if locate::loss(&mut connection, &lane.checkpoint.mark)
                .await?
                .is_some()
            {
                finish = Some(Finish::ClosedWindows);
            }
            let can_be_read_again = match lane.cut {
                _ if !lane.has_open_windows => true,
                None => false,
                Some(_) if !self.is_fold() => true,
                Some(cut) => {
                    let max_ahead = self.max_ahead(lane, &connection, trigger);
                    locate::oldest(&mut connection, cut, max_ahead).await?.1
                }
            };
            if !can_be_read_again {
                return Ok(Some(Finish::AllWindows));
            }
        }
        Ok(finish)
    }

    /// The checkpoint with which the new lane begins; `None` if the old one never read anything.
    pub async fn bequeath(
        &self,
        connection: &mut Connection,
        trigger: &Trigger,
    ) -> Result<Option<LaneCheckpoint>, Error> {
        let Some(lane) = self.lanes.get(&connection.lane.number) else {
            return Ok(None);
        };
        let cut = lane.cut.unwrap_or(i64::MIN);
        let (from, is_whole) = if self.is_fold() && lane.has_open_windows {
            let max_ahead = self.max_ahead(lane, connection, trigger);
            locate::oldest(connection, cut, max_ahead).await?
        } else if lane.has_open_windows {
            (lane.checkpoint.mark.resume.cursor, true)
        } else {
            (lane.checkpoint.mark.settled.cursor, true)
        };
        let before = trigger.join.map_or(0, |join| join.before);
        let missing_reach = before
            .saturating_sub(duration(&self.declaration, "before").unwrap_or(before))
            .max(0);
        let mut successor =
            lane.checkpoint
                .successor(from, cut, trigger, connection.lane.input, missing_reach);
        // The stream was trimmed between the handover and now.
        if !is_whole {
            successor.gap_through = successor.gap_through.max(Some(from.id));
        }
        Ok(Some(successor))
    }
}

/// The deployed trigger with the old one's name and windows.
fn old_registration(deployed: &Registration, old: &Relative, how: Finish) -> Registration {
    // A trigger's texts are static. These few bytes are kept once for each try at a handover.
    let declaration: &'static Declaration =
        Box::leak(Box::new(old.subscription.declaration.clone()));
    let until = declaration
        .get("until")
        .and_then(|until| TimeFormat::default().parse(until).ok());
    let join = deployed.trigger.join.map(|join| Join {
        before: duration(declaration, "before").unwrap_or(join.before),
        after: duration(declaration, "after").unwrap_or(join.after),
        ..join
    });
    let mut registration = deployed.clone();
    registration.trigger = Trigger {
        name: old.name.clone().leak(),
        renamed_from: None,
        shape: shape_options(declaration),
        empty: declaration
            .get("empty")
            .and_then(|empty| empty.parse().ok())
            .unwrap_or(0),
        join,
        start: StartAt::Earliest,
        // With an `until`, the windows that the end cuts short are marked partial.
        until: until.or((how == Finish::AllWindows).then_some(MAX_TIME)),
        ..deployed.trigger.clone()
    };
    registration
}

/// Runs the deployed flow for the old subscription, under its own name, lease and checkpoint, up to the tail.
fn finish<'a>(
    session: &'a Session,
    stream: &'a Stream,
    old: &'a Relative,
    how: Finish,
) -> BoxFuture<'a, Result<(), Fault>> {
    Box::pin(async move {
        check_finishing(old, &stream.declaration)?;
        let worker = &session.worker;
        let label = format!("{}/{}", worker.flow.plan.info.id, old.name);
        let which = match how {
            Finish::ClosedWindows => "closed windows",
            Finish::AllWindows => "open windows, which are marked partial",
        };
        tracing::info!(
            "{}: before it takes over, {label} runs its {which}",
            worker.flow.label
        );
        let signals = session.tenure.signals.clone();
        let shared = Shared {
            until_caught_up: true,
            signals: signals.clone(),
            ..worker.job.clone()
        };
        let stream = Stream {
            registration: Arc::new(old_registration(&stream.registration, old, how)),
            source: stream.source.clone(),
            side_output: stream.side_output.clone(),
            declaration: old.subscription.declaration.clone(),
            statics: stream.statics.clone(),
            siblings: None,
            ends_at_tail: how == Finish::AllWindows,
        };
        let flow = Arc::new(Executable {
            label,
            ..Executable::clone(&worker.flow)
        });
        let finished = Arc::new(Worker::new(shared, flow, Some(stream)))
            .supervise()
            .await;
        if signals.has_reached(Signal::Shutdown) {
            return Err(Fault::Rebuild(super::LEFT_BEFORE_START.into()));
        }
        match finished {
            // Another node has handed it over meanwhile.
            Err(error) if error.code() == Code::DeclarationChanged => Ok(()),
            finished => Ok(finished?),
        }
    })
}
