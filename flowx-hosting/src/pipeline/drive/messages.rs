//! What the driver does with each kind of message from a reader.

use flowx_engine::windowing::END_OF_TIME;

use super::{Driver, ReaderState};
use crate::fault::Fault;
use crate::pipeline::read::inbox::{Backlog, Message, Room};
use crate::pipeline::scan_failure::scan_failure;

impl Driver<'_> {
    pub(super) async fn take_message(&mut self, reader: usize) -> Result<(), Fault> {
        let Some((message, room)) = self.inboxes.each[reader].messages.pop_front() else {
            return Ok(());
        };
        match message {
            Message::Page {
                decoding,
                backlog,
                source_state,
            } => {
                self.checkpointer
                    .keep_source_state(reader, source_state)
                    .await?;
                let mut page = decoding.finish().await?;
                self.vouch(&mut page).await?;
                self.quiet.end_silence(reader);
                self.begin_scanning(reader, room, backlog);
                self.scan.load(reader, page).map_err(scan_failure)?;
                self.checkpointer.judge(&mut *self.scan, reader).await?;
                self.look_over_page(reader).await?;
            }
            Message::Partials {
                partials,
                frontier,
                backlog,
            } => {
                // The lanes have followed promises whose holes the merge must know of too.
                self.following.upstreams.poll().await?;
                self.learn_of_upstream()?;
                self.look_for_additions().await?;
                self.begin_scanning(reader, room, backlog);
                let gathered = self.scan.collect(&partials, frontier).map_err(scan_failure);
                let gathered = gathered.inspect_err(|_| self.scan_is_sound = false)?;
                self.gathering = (backlog == Backlog::MoreWaiting).then_some(gathered);
            }
            Message::Watermark(watermark) => {
                let delay = self
                    .stream
                    .registration
                    .trigger
                    .delay(self.lanes[reader].input);
                self.advance(reader, watermark.saturating_sub(delay))
                    .await?;
            }
            Message::Silence {
                length,
                looks,
                source_state,
            } => {
                self.checkpointer
                    .keep_source_state(reader, source_state)
                    .await?;
                self.take_silence(reader, length, looks).await?;
            }
            Message::End => {
                self.readers[reader] = ReaderState {
                    at_end: true,
                    ..ReaderState::default()
                };
                if !self.is_merge() {
                    self.quiet.end_silence(reader);
                    self.checkpointer
                        .reach_tail(reader, self.scan.cursor(reader))
                        .await?;
                    self.advance(reader, END_OF_TIME).await?;
                }
            }
            Message::Stop(error) => {
                self.term
                    .held
                    .failed_lane
                    .get_or_init(|| self.lanes[reader].number);
                self.source_failure = Some(error);
            }
        }
        Ok(())
    }

    fn begin_scanning(&mut self, reader: usize, room: Room, backlog: Backlog) {
        self.readers[reader].room = Some(room);
        self.readers[reader].is_stall_logged = false;
        self.is_scanning = true;
        self.backlog = backlog;
        self.runner.follow(backlog);
    }

    /// Stores an advance of a lane's watermark, and then gives it to the scan.
    pub(super) async fn advance(&mut self, lane: usize, watermark: i64) -> Result<(), Fault> {
        self.is_scanning |= self
            .checkpointer
            .advance(&mut *self.scan, lane, watermark)
            .await?;
        Ok(())
    }
}
