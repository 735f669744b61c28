//! Moves the watermark of each chained lane behind the flows that emit to its stream.

use std::time::Duration;

use flowx_engine::chain::{Feed, NO_FRONTIER};
use flowx_engine::intake::Decoded;
use flowx_engine::windowing::END_OF_TIME;
use tokio::time::Instant;

use super::Driver;
use crate::fault::Fault;
use crate::journal::Emitter;
use crate::pipeline::read::upstream::{Upstreams, feed_of};

/// The pause between looks at the journal. It doubles while nothing changes.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(320);

/// The pause while no lane is chained, after which a flow may have been deployed upstream.
const UNCHAINED_PAUSE: Duration = Duration::from_secs(2);

pub(super) struct Following {
    pub upstreams: Upstreams,
    /// For each lane of the share, unless it is not chained.
    lanes: Vec<Option<ChainedLane>>,
    /// When to look at the journal; `None` if no lane can be chained.
    pub due: Option<Instant>,
    pause: Duration,
    /// Whether a lane or the journal has moved since the watermarks were worked out.
    pub has_news: bool,
}

struct ChainedLane {
    stream: String,
    /// The origins whose events are all excused, and of which the lane has read those that its stream has.
    passed: Vec<i64>,
    /// More such origins, once a read that begins after this request to look finds nothing.
    passing: Option<(u64, Vec<i64>)>,
}

impl Following {
    /// `streams` has the address of each lane's stream, if the lane is chained.
    pub fn new(upstreams: Upstreams, streams: impl Iterator<Item = Option<String>>) -> Self {
        let lane = |stream| ChainedLane {
            stream,
            passed: Vec::new(),
            passing: None,
        };
        let lanes: Vec<_> = streams.map(|stream| stream.map(lane)).collect();
        let due = upstreams.can_be_chained().then(Instant::now);
        Self {
            upstreams,
            lanes,
            due,
            pause: SHORTEST_PAUSE,
            has_news: true,
        }
    }

    pub fn is_chained(&self, lane: usize) -> bool {
        self.lanes[lane].is_some()
    }

    /// Notes that a lane's reader is at the tail, after this many requests to look.
    pub fn note_tail(&mut self, lane: usize, looks: u64) {
        if let Some(chained) = &mut self.lanes[lane]
            && let Some((_, origins)) = chained.passing.take_if(|(look, _)| *look <= looks)
        {
            chained.passed.extend(origins);
        }
        self.has_news = true;
    }

    fn look_again(&mut self, pause: Duration) {
        self.pause = if self.lanes.iter().any(Option::is_some) {
            pause.min(LONGEST_PAUSE)
        } else {
            UNCHAINED_PAUSE
        };
        self.due = self.due.map(|_| Instant::now() + self.pause);
    }
}

impl Driver<'_> {
    /// Takes in what the journal says of the flows upstream.
    pub(super) fn learn_of_upstream(&mut self) -> Result<(), Fault> {
        let upstreams = &self.following.upstreams;
        let mut lanes = self.lanes.iter().enumerate();
        if lanes
            .any(|(lane, spec)| upstreams.is_chained(spec.input) != self.following.is_chained(lane))
        {
            return Err(Fault::Rebuild(
                "a flow has begun or ceased to emit to its stream".into(),
            ));
        }
        self.scan
            .note_holes(upstreams.holes(&self.stream.registration.trigger));
        self.following.has_news = true;
        Ok(())
    }

    pub(super) async fn vouch(&mut self, page: &mut Decoded) -> Result<(), Fault> {
        if page.standings().is_empty() {
            return Ok(());
        }
        self.following.upstreams.vouch(page.standings()).await?;
        self.following.look_again(SHORTEST_PAUSE);
        self.learn_of_upstream()
    }

    pub(super) async fn poll_upstream(&mut self) -> Result<(), Fault> {
        if self.following.upstreams.poll().await? {
            self.following.look_again(SHORTEST_PAUSE);
            return self.learn_of_upstream();
        }
        self.following.look_again(self.following.pause * 2);
        Ok(())
    }

    pub(super) async fn follow_upstream(&mut self) -> Result<(), Fault> {
        if self.following.due.is_some_and(|due| due <= Instant::now()) {
            self.poll_upstream().await?;
        }
        if std::mem::take(&mut self.following.has_news) {
            for lane in 0..self.lanes.len() {
                if self.following.is_chained(lane) {
                    self.follow_in(lane).await?;
                }
            }
        }
        Ok(())
    }

    /// Each upstream share's feed to a lane, and whether that share has events that are still to be relayed.
    fn feeds(&self, lane: usize) -> impl Iterator<Item = (Feed, bool)> {
        let shares = self.following.upstreams.shares(self.lanes[lane].input);
        shares.filter_map(move |share| {
            let chained = self.following.lanes[lane].as_ref()?;
            let mut feed = feed_of(share, &chained.stream, self.checkpointer.excused(lane));
            feed.has_passed_excused = chained.passed.contains(&feed.origin);
            Some((feed, share.has_unsent && share.emitter != Emitter::Retired))
        })
    }

    /// Whether events that have been relayed are not in the lane's stream. Ask only at its tail.
    pub(super) fn lacks_relayed_events(&self, lane: usize) -> bool {
        self.feeds(lane)
            .any(|(feed, has_unsent)| !has_unsent && !self.scan.seen(lane).has_all(&feed))
    }

    /// Whether a lane has yet to hear from its reader that the excused events are behind it.
    pub(super) fn awaits_look(&self, lane: usize) -> bool {
        let chained = self.following.lanes.get(lane).and_then(Option::as_ref);
        let has_asked = chained.is_some_and(|chained| chained.passing.is_some());
        has_asked && self.state(lane).watermark != END_OF_TIME
    }

    fn ask_to_pass_excused(&mut self, lane: usize) {
        let can_be_passed = |(feed, has_unsent): &(Feed, bool)| {
            (1..=feed.excused).contains(&feed.count) && !has_unsent && !feed.has_passed_excused
        };
        let feeds = self.feeds(lane).filter(can_be_passed);
        let origins: Vec<i64> = feeds.map(|(feed, _)| feed.origin).collect();
        if let Some(chained) = &mut self.following.lanes[lane]
            && chained.passing.is_none()
            && !origins.is_empty()
        {
            chained.passing = Some((self.inboxes.each[lane].looks.ask(), origins));
        }
    }

    async fn follow_in(&mut self, lane: usize) -> Result<(), Fault> {
        self.ask_to_pass_excused(lane);
        let state = self.state(lane);
        self.readers[lane].at_end |= state.watermark == END_OF_TIME;
        let seen = self.scan.seen(lane);
        let frontier = self.feeds(lane).map(|(feed, _)| seen.frontier(&feed)).min();
        let trigger = &self.stream.registration.trigger;
        let input = self.lanes[lane].input;
        // The input goes on after the end of a backfill, so that is not the end of time here.
        let cut = self
            .following
            .upstreams
            .cut(input)
            .filter(|_| frontier == Some(END_OF_TIME));
        let watermark = match cut.or(frontier) {
            _ if !state.is_drained => return Ok(()),
            None | Some(NO_FRONTIER) => return Ok(()),
            Some(END_OF_TIME) => END_OF_TIME,
            Some(time) => time + trigger.inputs[input].clock.shift(time) - trigger.lag(input),
        };
        if self.is_worth_advancing(lane, watermark) {
            self.advance(lane, watermark).await?;
        }
        Ok(())
    }

    /// Each advance costs a write. One is worth it if it closes a window here, or could close one further downstream.
    pub(super) fn is_worth_advancing(&self, lane: usize, watermark: i64) -> bool {
        let registration = &self.stream.registration;
        let present = self.state(lane).watermark;
        let next_step = || {
            let after_longest = present.saturating_add(registration.trigger.shape.longest());
            registration
                .boundary_after(present)
                .unwrap_or(after_longest)
        };
        let is_in_chain = self.following.is_chained(lane) || self.term.makes_promises();
        watermark > present
            && (self.scan.outlook(lane).is_due_by(watermark)
                || (is_in_chain && watermark >= next_step()))
    }
}
