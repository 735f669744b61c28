//! Publishes the outbox, in commit order and at least once.

use std::sync::Arc;
use std::time::Duration;

use flowx::__private::{Duty, PAYLOAD};
use tokio::sync::{Mutex, Notify};

use super::session::Session;
use crate::executor::Fault;
use crate::journal::Writes;
use crate::patience::Patience;
use crate::source::within;

const BATCH: usize = 256;
/// The pause after a round, so that a busy relay commits once for many events.
const LINGER: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Relay {
    pub emitted: Arc<Notify>,
    draining: Mutex<()>,
}

impl Relay {
    pub async fn run(session: Arc<Session>) -> Result<(), Fault> {
        loop {
            session.relay.drain(&session).await?;
            tokio::time::sleep(LINGER).await;
            session.relay.emitted.notified().await;
            session.committer.give_way().await;
        }
    }

    /// Returns when the events committed before the call are published.
    pub async fn drain(&self, session: &Session) -> Result<(), Fault> {
        let (worker, config) = (&session.worker, &session.worker.flow.config);
        let emits = session.tenure.share().duty != Duty::Contribute;
        let Some(publisher) = config.publisher.as_ref().filter(|_| emits) else { return Ok(()) };
        let _alone = self.draining.lock().await;
        loop {
            let events = worker.journal().await.unrelayed(session.fence.share, BATCH).await?;
            let Some((last, _)) = events.last() else { return Ok(()) };
            let mut patience = Patience::shown_in(
                &session.tenure.seat().gauge.relay,
                format!("{}: relaying events", worker.flow.label),
            );
            for run in events.chunk_by(|a, b| a.1.name == b.1.name) {
                let stream = config.key(&run[0].1.name);
                let payloads: Vec<&[u8]> = run.iter().map(|(_, event)| event.payload.as_bytes()).collect();
                while let Err(error) = within(
                    config.tuning.io_timeout,
                    publisher.publish(stream, PAYLOAD, &payloads, crate::source::Confirm::Accepted),
                )
                .await
                {
                    patience.failed(error).await;
                }
                patience.succeeded();
            }
            session.write(Writes::Relayed(*last)).await?;
            if events.len() < BATCH {
                return Ok(());
            }
        }
    }
}
