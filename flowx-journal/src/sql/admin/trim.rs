//! Removes from a stream what every subscription of the journal has finished with.
//!
//! A key alone does not identify a stream: another environment has the same keys. So nothing is removed
//! until the stream has passed the checks of a host that starts, and has shown an entry that a checkpoint names.

use flowx::{Cursor, EntryId};
use flowx_engine::windowing::{Checkpoint, END_OF_TIME, LaneMark};

use super::{Admin, LABEL, commit, refused};
use crate::Error;
use crate::sql::store::from_json;
use crate::store::StreamAddress;
use flowx_connect::DEFAULT_IO_TIMEOUT;
use flowx_connect::{Limit, Read, Reader, Source, SourceError, read_within, within};

/// The checks keep no entry, but a source may have to count many, in pages of this size.
const PAGE: Limit = Limit::new(4096, 2 << 20);

/// How far a stream can be trimmed.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TrimPoint {
    /// No subscription needs an entry below this id. It suits `XTRIM key MINID id`.
    pub id: EntryId,
    /// The subscription that is furthest behind.
    pub held_by: String,
}

/// One subscription's hold on a stream.
struct Hold {
    subscription: String,
    /// `None` until it has a checkpoint.
    mark: Option<LaneMark>,
}

impl Hold {
    fn id(&self) -> EntryId {
        self.mark
            .as_ref()
            .map(|mark| mark.resume.cursor.id)
            .unwrap_or_default()
    }

    /// Whether it is a backfill that has finished.
    fn has_ended(&self) -> bool {
        self.mark
            .as_ref()
            .is_some_and(|mark| mark.resume.watermark == END_OF_TIME)
    }
}

impl Admin {
    /// How far the stream with this key can be trimmed, across all its subscriptions in this journal.
    ///
    /// A stream of a named connection is written `key @ connection`, here and in the other calls that trim.
    pub async fn trim_point(&self, stream: &str) -> Result<TrimPoint, Error> {
        furthest_behind(&self.holds_on(stream).await?, stream)
    }

    /// The [`trim_point`](Self::trim_point), if the source's stream is the one that the checkpoints came from.
    /// It changes nothing.
    pub async fn plan_trim(&self, source: &impl Source, stream: &str) -> Result<TrimPoint, Error> {
        let holds = self.holds_on(stream).await?;
        let point = furthest_behind(&holds, stream)?;
        match find_doubt(source, stream, &holds, point.id).await? {
            None => Ok(point),
            Some(doubt) => Err(refused(format_args!(
                "nothing shows that {stream:?} here is the stream that this journal has read: {doubt}; check that both connections belong to one environment, and that no subscription has stopped for a loss"
            ))),
        }
    }

    /// Trims a stream to its [`trim_point`](Self::trim_point), and returns how many entries went.
    ///
    /// It refuses whatever [`plan_trim`](Self::plan_trim) does.
    pub async fn trim(&self, source: &impl Source, stream: &str) -> Result<u64, Error> {
        let point = self.plan_trim(source, stream).await?;
        // Recorded first, since the source may trim and then fail to say so.
        commit(
            self.begin().await?,
            "trim",
            stream,
            &format!("entries below {}", point.id),
        )
        .await?;
        Ok(within(
            4 * DEFAULT_IO_TIMEOUT,
            source.trim(&StreamAddress::parse(stream).key, point.id),
        )
        .await?)
    }

    async fn holds_on(&self, stream: &str) -> Result<Vec<Hold>, Error> {
        const BODIES: &str =
            "select body from flowx.checkpoint where subscription = $1 and body is not null";
        let subscriptions = format!(
            "select s.id, {LABEL}, s.streams from flowx.subscription s where s.continues is null order by s.id"
        );
        let mut sql = self.open().await?;
        let mut holds = Vec::new();
        for row in sql.rows(&subscriptions, ()).await? {
            let keys: Vec<String> = from_json(&row.get::<String>(2)?)?;
            let numbers: Vec<u16> = (0..)
                .zip(keys)
                .filter(|(_, key)| key == stream)
                .map(|(number, _)| number)
                .collect();
            if numbers.is_empty() {
                continue;
            }
            let mut lanes = Vec::new();
            for body in sql.rows(BODIES, (row.get::<i64>(0)?,)).await? {
                lanes.extend(from_json::<Checkpoint>(&body.get::<String>(0)?)?.lanes);
            }
            for number in numbers {
                let mark = lanes
                    .iter()
                    .find(|lane| lane.number == number)
                    .map(|lane| lane.mark.clone());
                holds.push(Hold {
                    subscription: row.get(1)?,
                    mark,
                });
            }
        }
        Ok(holds)
    }
}

fn furthest_behind(holds: &[Hold], stream: &str) -> Result<TrimPoint, Error> {
    // A finished backfill holds the stream only when nothing else reads it.
    let hold = holds.iter().min_by_key(|hold| (hold.has_ended(), hold.id())).ok_or_else(|| {
        refused(format_args!(
            "no subscription in this journal reads {stream:?}; check the stream's key, which for a partition ends in its number"
        ))
    })?;
    Ok(TrimPoint {
        id: hold.id(),
        held_by: hold.subscription.clone(),
    })
}

/// Why the entries below `point` may not be removed, if there is a reason.
async fn find_doubt(
    source: &impl Source,
    stream: &str,
    holds: &[Hold],
    point: EntryId,
) -> Result<Option<String>, SourceError> {
    let traits = source.traits();
    if !traits.replays {
        return Ok(Some("its source cannot read an entry again".into()));
    }
    let limit = Limit::new(
        PAGE.entries.min(traits.max_batch).max(traits.min_batch),
        PAGE.bytes,
    );
    let mut reader = within(
        DEFAULT_IO_TIMEOUT,
        source.open(&StreamAddress::parse(stream).key),
    )
    .await?;
    let mut is_recognised = false;
    for hold in holds {
        let Some(mark) = &hold.mark else { continue };
        // A finished backfill needs nothing of the stream, which may have been trimmed past it.
        if !hold.has_ended() {
            match check_as_a_host(&mut *reader, mark, limit).await {
                Err(loss) if loss.is_loss() => {
                    return Ok(Some(format!("for {}, {loss}", hold.subscription)));
                }
                checked => checked?,
            }
        }
        for cursor in [mark.resume.cursor, mark.settled.cursor] {
            is_recognised = is_recognised || has_entry_of(&mut *reader, cursor, limit).await?;
        }
    }
    if is_recognised || !has_entry_below(&mut *reader, point, limit).await? {
        Ok(None)
    } else {
        Ok(Some(
            "it has none of the entries that the checkpoints name".into(),
        ))
    }
}

/// Gives the loss with which a host that started from this mark would stop.
async fn check_as_a_host(
    reader: &mut dyn Reader,
    mark: &LaneMark,
    limit: Limit,
) -> Result<(), SourceError> {
    let resume = mark.resume.cursor;
    let settled = mark.settled.cursor;
    read_within(DEFAULT_IO_TIMEOUT, reader, resume, limit).await?;
    if settled.hash.is_some()
        && settled.id > resume.id
        && !has_entry_of(reader, settled, limit).await?
    {
        let evidence = format!("it no longer has the entry {} as that was read", settled.id);
        return Err(SourceError::rewound(evidence));
    }
    Ok(())
}

async fn has_entry_of(
    reader: &mut dyn Reader,
    cursor: Cursor,
    limit: Limit,
) -> Result<bool, SourceError> {
    Ok(cursor.hash.is_some() && within(DEFAULT_IO_TIMEOUT, reader.holds(cursor, limit)).await?)
}

async fn has_entry_below(
    reader: &mut dyn Reader,
    id: EntryId,
    limit: Limit,
) -> Result<bool, SourceError> {
    let start = within(DEFAULT_IO_TIMEOUT, reader.earliest()).await?.cursor;
    Ok(
        match read_within(DEFAULT_IO_TIMEOUT, reader, start, limit).await? {
            Read::Page(page) => page.entries().next().is_some_and(|first| first.id() < id),
            Read::Idle | Read::End => false,
            // Entries may follow a watermark.
            Read::Watermark(_) => true,
        },
    )
}
