//! A sink behind a node's faults. It is two-phase, or else knows a repeated epoch by its token.

use std::collections::BTreeMap;

use flowx::{Delivery, Uuid, Window};
use flowx_hosting::sink::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::world::{Defect, Failed, Node, World};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Shipped {
    pub n: u32,
    pub window: Window,
    pub key: String,
}

fn is_refused(row: &&str) -> bool {
    serde_json::from_str::<Shipped>(row).unwrap().n % 23 == 5
}

/// The system that takes the rows.
#[derive(Default)]
pub struct Destination {
    /// By the writers' id.
    desks: BTreeMap<String, Desk>,
    /// Each epoch that readers see, as often as it has appeared.
    visible: Vec<(Uuid, Vec<String>)>,
    /// The first call that broke the contract of a sink.
    breach: Option<&'static str>,
}

/// What the writers with one id have in common.
#[derive(Default)]
struct Desk {
    /// How many have recovered. All but the last are fenced.
    generation: u32,
    /// How many epochs they have begun.
    tries: u32,
    staged: Option<(Uuid, Vec<String>)>,
}

impl Desk {
    /// It names the try, since the token does not tell one that was withdrawn from the next.
    fn note(&self) -> String {
        self.tries.to_string()
    }
}

impl Destination {
    pub fn rows(&self) -> Result<impl Iterator<Item = &String>, &'static str> {
        let rows = self.visible.iter().flat_map(|(_, rows)| rows);
        self.breach.map_or(Ok(rows), Err)
    }

    fn rows_of(&self, token: Uuid) -> Option<&Vec<String>> {
        let epoch = self.visible.iter().find(|(seen, _)| *seen == token);
        epoch.map(|(_, rows)| rows)
    }

    fn desk(&mut self, id: &str) -> &mut Desk {
        self.desks.entry(id.into()).or_default()
    }
}

impl From<Failed> for SinkError {
    fn from(_: Failed) -> Self {
        Self::unavailable("a simulated fault")
    }
}

pub struct Outlet(pub Node, pub SinkTraits);

#[async_trait]
impl Sink for Outlet {
    fn traits(&self) -> SinkTraits {
        self.1
    }

    async fn open(&self, opening: Opening<'_>) -> Result<Box<dyn Writer>, SinkError> {
        self.0.cross("open sink").await?;
        Ok(Box::new(FaultyWriter {
            node: self.0.clone(),
            id: opening.id.into(),
            is_two_phase: self.1.delivery == Delivery::ExactlyOnce,
            generation: 0,
        }))
    }
}

struct FaultyWriter {
    node: Node,
    id: String,
    is_two_phase: bool,
    generation: u32,
}

impl FaultyWriter {
    /// Makes a call that a later writer's recovery fences.
    async fn call<T>(
        &self,
        name: &str,
        act: impl FnOnce(&mut Destination) -> T,
    ) -> Result<T, SinkError> {
        let unless_fenced = |World { destination, .. }: &mut World| {
            let is_latest = destination.desk(&self.id).generation == self.generation;
            is_latest.then(|| act(destination))
        };
        let answer = self.node.call(name, unless_fenced).await?;
        answer.ok_or_else(|| SinkError::unavailable("fenced"))
    }
}

#[async_trait]
impl Writer for FaultyWriter {
    async fn write(&mut self, epoch: Epoch<'_>) -> Result<(), SinkError> {
        if epoch.rows.iter().any(is_refused) {
            self.node.cross("refuse").await?;
            return Err(SinkError::refused("unlucky"));
        }
        let rows = Vec::from_iter(epoch.rows.iter().map(|row| row.to_string()));
        self.call("write", |destination| {
            let earlier = destination.rows_of(epoch.token).cloned();
            if earlier.as_ref().is_some_and(|earlier| *earlier != rows) {
                destination.breach = Some("a token came again with other rows");
            } else if self.is_two_phase {
                destination.desk(&self.id).staged = Some((epoch.token, rows));
            } else if earlier.is_none() {
                destination.visible.push((epoch.token, rows));
            }
        })
        .await
    }

    fn two_phase(&mut self) -> Option<&mut dyn TwoPhase> {
        self.is_two_phase.then_some(self)
    }
}

#[async_trait]
impl TwoPhase for FaultyWriter {
    async fn recover(&mut self, decided: Option<Decision<'_>>) -> Result<Recovered, SinkError> {
        let recover = |world: &mut World| {
            let destination = &mut world.destination;
            let desk = destination.desk(&self.id);
            desk.generation += 1;
            let generation = desk.generation;
            // Half of the time it has forgotten what was staged, as Kafka does.
            let staged = desk.staged.take().filter(|_| world.rng.bool());
            let is_decided = decided.is_some_and(|decision| decision.note == desk.note());
            let finished = staged.filter(|_| is_decided);
            let decided = decided.map(|decision| decision.token);
            destination.visible.extend(finished);
            let has_rows = decided.is_some_and(|token| destination.rows_of(token).is_some());
            if has_rows && world.defect != Some(Defect::DeniesCommittedEpochs) {
                (generation, Recovered::Committed)
            } else {
                (generation, Recovered::Discarded)
            }
        };
        let (generation, recovered) = self.node.call("recover", recover).await?;
        self.generation = generation;
        Ok(recovered)
    }

    async fn begin(&mut self, _: Uuid) -> Result<(), SinkError> {
        self.call("begin epoch", |destination| {
            destination.desk(&self.id).tries += 1
        })
        .await
    }

    async fn pre_commit(&mut self, _: Uuid) -> Result<String, SinkError> {
        self.call("pre-commit", |destination| {
            destination.desk(&self.id).note()
        })
        .await
    }

    async fn commit(&mut self, decision: Decision<'_>) -> Result<(), SinkError> {
        self.call("commit epoch", |destination| {
            match destination.desk(&self.id).staged.take() {
                Some(epoch) if epoch.0 == decision.token => {
                    destination.visible.push(epoch);
                }
                _ => destination.breach = Some("an epoch was committed that was not staged"),
            }
        })
        .await
    }

    async fn abort(&mut self, _: Uuid) -> Result<(), SinkError> {
        self.call("abort", |destination| {
            destination.desk(&self.id).staged = None;
        })
        .await
    }
}
