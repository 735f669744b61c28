//! Finds where to read from, for a new subscription or after an accepted loss, and where a stream ends.

use flowx::{Cursor, Entry, EntryId, EventTime, Page};
use flowx_engine::trigger::{StartAt, Trigger};
use flowx_engine::windowing::{LaneCheckpoint, LaneMark};

use super::LaneStream;
use crate::source::{Earliest, Read, Seek, SourceError, within};
use crate::{Code, Error};

/// How often trimming may overtake the search before that counts as a loss.
const TRIES: u32 = 100;

struct Located {
    earliest: Earliest,
    cursor: Cursor,
    /// What follows the cursor. Keeping it means that a capped stream cannot lose it before the first read.
    page: Option<Page>,
    /// `Some` if any entry was skipped, with the arrival of the last.
    skipped: Option<Option<EventTime>>,
}

/// The checkpoint with which a new lane begins, and its first page.
pub(crate) async fn beginning(
    lane_stream: &mut LaneStream,
    trigger: &Trigger,
    start: &StartAt,
) -> Result<(LaneCheckpoint, Option<Page>), Error> {
    let skips = |entry: Entry<'_>, stream: &Earliest| match *start {
        StartAt::Unstated | StartAt::Earliest | StartAt::After(_) => false,
        StartAt::Latest => stream.newest.is_none_or(|newest| entry.id() <= newest),
        StartAt::At(time) => entry
            .arrival()
            .is_none_or(|arrival| arrival.as_micros() < time),
    };
    let located = match seek(lane_stream, start).await? {
        Some(located) => located,
        None => locate(lane_stream, &skips).await?,
    };
    let mut checkpoint = LaneCheckpoint::at(lane_stream.lane.number, located.cursor);
    if located.skipped.is_some() || located.earliest.is_incomplete {
        let input = lane_stream.lane.input;
        let reach = trigger.inputs[input]
            .max_ahead
            .map(|ahead| ahead + trigger.reach(input));
        checkpoint.note_skipped(located.skipped.flatten(), reach);
    }
    Ok((checkpoint, located.page))
}

/// Has the source find a `start` without reading up to it, if the source can.
async fn seek(lane_stream: &mut LaneStream, start: &StartAt) -> Result<Option<Located>, Error> {
    let (to, skipped_before) = match *start {
        StartAt::Latest => (Seek::Tail, lane_stream.now()),
        StartAt::At(time) => (
            Seek::Arrival(EventTime::from_micros(time)),
            EventTime::from_micros(time),
        ),
        StartAt::Unstated | StartAt::Earliest | StartAt::After(_) => return Ok(None),
    };
    let timeout = lane_stream.timeout;
    loop {
        let look = async {
            let reader = lane_stream.reader().await?;
            let Some(cursor) = within(timeout, reader.seek(to)).await? else {
                return Ok(None);
            };
            let earliest = within(timeout, reader.earliest()).await?;
            let has_skipped = cursor.id > earliest.cursor.id;
            Ok(Some(Located {
                earliest,
                cursor,
                page: None,
                skipped: has_skipped.then_some(Some(skipped_before)),
            }))
        };
        match look.await {
            Ok(located) => return Ok(located),
            Err(error) => lane_stream.recover(error).await?,
        }
    }
}

/// Where a lane can be read again from.
pub(crate) struct Oldest {
    pub cursor: Cursor,
    /// The event time from which the stream has every record; `None` if nothing tells.
    pub whole_from: Option<i64>,
}

/// `began` is where the lane first read from. What lies before that was skipped on purpose, or counted by an earlier subscription.
pub(crate) async fn oldest(
    lane_stream: &mut LaneStream,
    began: Option<Cursor>,
    max_ahead: Option<i64>,
) -> Result<Oldest, Error> {
    let Located {
        earliest,
        cursor,
        page,
        ..
    } = locate(lane_stream, &|_, _| false).await?;
    let arrival = page
        .as_ref()
        .and_then(|page| page.entries().next()?.arrival());
    let lost_through = arrival
        .zip(max_ahead)
        .map(|(arrival, ahead)| arrival.as_micros().saturating_add(ahead));
    let began = began.filter(|began| began.id > cursor.id);
    let whole_from = if began.is_some() || !earliest.is_incomplete {
        Some(i64::MIN)
    } else {
        let through = lost_through.filter(|_| earliest.latest_hole.is_none());
        through.map(|through| through.saturating_add(1))
    };
    Ok(Oldest {
        cursor: began.unwrap_or(cursor),
        whole_from,
    })
}

/// The id of a stream's newest entry, which is at or after `known`.
pub(crate) async fn newest(
    lane_stream: &mut LaneStream,
    mut known: Cursor,
) -> Result<EntryId, Error> {
    loop {
        let timeout = lane_stream.timeout;
        let look = async {
            if let Some(newest) = within(timeout, lane_stream.reader().await?.earliest())
                .await?
                .newest
            {
                return Ok(newest.max(known.id));
            }
            loop {
                match lane_stream.read(known).await? {
                    Read::Page(page) => known = page.end(),
                    Read::Watermark(_) => {}
                    Read::Idle | Read::End => return Ok(known.id),
                }
            }
        };
        match look.await {
            Ok(newest) => return Ok(newest),
            Err(error) => lane_stream.recover(error).await?,
        }
    }
}

/// The loss that a read reports at either point of a lane's checkpoint, if any.
pub(crate) async fn loss(
    lane_stream: &mut LaneStream,
    mark: &LaneMark,
) -> Result<Option<Code>, Error> {
    for cursor in [mark.resume.cursor]
        .into_iter()
        .chain(mark.settled.cursor.hash.map(|_| mark.settled.cursor))
    {
        while let Err(error) = lane_stream.read(cursor).await {
            if error.is_loss() {
                return Ok(error.code());
            }
            lane_stream.recover(error).await?;
        }
    }
    Ok(None)
}

/// Where a lane reads after an accepted loss.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ReadsFrom {
    AfterWhatItRead,
    /// Nothing tells which of the stream's entries it has read before.
    FromTheTop,
}

/// Moves a checkpoint onto the stream as it is now.
pub(crate) async fn past_loss(
    lane_stream: &mut LaneStream,
    checkpoint: &mut LaneCheckpoint,
    code: Code,
) -> Result<(Option<Page>, ReadsFrom), Error> {
    let resume = checkpoint.mark.resume.cursor.id;
    let settled = checkpoint.mark.settled.cursor.id;
    let rewound = code == Code::Rewound;
    // Ids that are times still say what was read before a rewind. Line numbers and offsets do not.
    let is_new = |entry: Entry<'_>| rewound && entry.arrival_in_id().is_none();
    let located = locate(lane_stream, &|entry, _| {
        entry.id() <= resume && !is_new(entry)
    })
    .await?;
    let mut hole = located.earliest.latest_hole.unwrap_or_default();
    if !rewound && located.skipped.is_some() && hole <= resume {
        // Older entries remain, so the loss is a hole, and the source cannot say where.
        hole = located.earliest.newest.unwrap_or(hole);
    }
    checkpoint.rebase(
        located.cursor,
        hole.max(if rewound { settled } else { resume }),
    );
    let first = located.page.as_ref().and_then(|page| page.entries().next());
    // An empty stream may yet be filled with the same entries again.
    let is_from_the_top = first.map_or(rewound && resume.as_clock().is_none(), is_new);
    if !is_from_the_top {
        return Ok((located.page, ReadsFrom::AfterWhatItRead));
    }
    checkpoint.pull_back(located.cursor);
    checkpoint.mark.resume.seen = Default::default();
    Ok((located.page, ReadsFrom::FromTheTop))
}

type Skips<'a> = &'a (dyn Fn(Entry<'_>, &Earliest) -> bool + Sync);

async fn locate(lane_stream: &mut LaneStream, skips: Skips<'_>) -> Result<Located, Error> {
    let mut overtaken = 0;
    loop {
        match search(lane_stream, skips).await {
            Ok(located) => return Ok(located),
            Err(error) if error.is_loss() && overtaken < TRIES => overtaken += 1,
            Err(error) => lane_stream.recover(error).await?,
        }
    }
}

/// Reading from the earliest entry counts the skipped ones, which the proof against loss needs.
async fn search(lane_stream: &mut LaneStream, skips: Skips<'_>) -> Result<Located, SourceError> {
    let timeout = lane_stream.timeout;
    let earliest = within(timeout, lane_stream.reader().await?.earliest()).await?;
    let mut located = Located {
        earliest,
        cursor: earliest.cursor,
        page: None,
        skipped: None,
    };
    loop {
        let mut page = match lane_stream.read(located.cursor).await? {
            Read::Page(page) => page,
            Read::Watermark(_) => continue,
            Read::Idle | Read::End => return Ok(located),
        };
        let skipped = page
            .entries()
            .take_while(|entry| skips(*entry, &earliest))
            .count();
        if skipped == 0 {
            return Ok(Located {
                page: Some(page),
                ..located
            });
        }
        page.truncate(skipped);
        located.skipped = page.entries().next_back().map(|last| last.arrival());
        located.cursor = page.end();
    }
}
