//! Appends entries to a Redis stream, tells whether they are still there, and caps the stream.

use std::collections::HashMap;
use std::sync::Once;

use async_trait::async_trait;
use flowx::EntryId;
use redis::{FromRedisValue, Pipeline, Value};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::Redis;
use super::link::{LinkError, Replies};
use super::topology::Route;
use flowx_connect::{Confirm, PAYLOAD, Publisher, Receipt, STAMP, SourceError, Stamped};

/// How long `WAIT` gives the replicas.
const REPLICATION_MILLIS: u32 = 5_000;

/// A reply that lists names and values.
type Fields = HashMap<String, Value>;

/// What a receipt holds. It is stored, so its field names are a format.
#[derive(Serialize, Deserialize)]
struct Appended {
    /// A hash of the stream's key.
    key: u64,
    /// The last of the entries.
    id: EntryId,
    /// How many entries the stream had ever had just afterwards, if the user may ask.
    added: Option<u64>,
    /// A hash of the server's replication id, which a promotion or a restart changes, if the user may ask.
    history: Option<u64>,
}

/// What `XINFO STREAM` says about the entries that a stream has had.
struct Counters {
    added: u64,
    removed: u64,
    first: Option<EntryId>,
    last_generated: EntryId,
    max_deleted: EntryId,
}

fn parse_id(text: &str) -> Option<EntryId> {
    let (major, minor) = text.split_once('-')?;
    Some(EntryId::new(major.parse().ok()?, minor.parse().ok()?))
}

fn field<T: FromRedisValue>(fields: &Fields, name: &str) -> Option<T> {
    T::from_redis_value(fields.get(name)?.clone()).ok()
}

fn id_field(fields: &Fields, name: &str) -> Option<EntryId> {
    parse_id(&field::<String>(fields, name)?)
}

impl Counters {
    fn of(fields: &Fields) -> Option<Self> {
        let added: u64 = field(fields, "entries-added")?;
        let length: u64 = field(fields, "length")?;
        Some(Self {
            added,
            removed: added.saturating_sub(length),
            first: id_field(fields, "recorded-first-entry-id").filter(|_| length > 0),
            last_generated: id_field(fields, "last-generated-id")?,
            max_deleted: id_field(fields, "max-deleted-entry-id")?,
        })
    }

    /// Whether the stream has come at least as far as it had with these entries.
    fn has_reached(&self, appended: &Appended) -> bool {
        self.last_generated >= appended.id && Some(self.added) >= appended.added
    }

    /// Whether a trim or a delete accounts for the last of these entries being gone.
    fn has_removed(&self, appended: &Appended) -> bool {
        self.max_deleted >= appended.id
            || (self.begins_after(appended) && self.removed >= appended.added.unwrap_or(1))
    }

    fn begins_after(&self, appended: &Appended) -> bool {
        self.first.is_none_or(|first| first > appended.id)
    }
}

fn history(replies: &Replies) -> Option<u64> {
    let info: String = replies.last().ok()?;
    let line = info
        .lines()
        .find(|line| line.starts_with("master_replid:"))?;
    Some(xxh3_64(line.as_bytes()))
}

fn failure(error: LinkError) -> SourceError {
    match error {
        LinkError::Refused(reply) if reply.starts_with("WRONGTYPE") => SourceError::unusable(
            "the key holds something that is not a stream; delete it, or map the stream to another key",
        ),
        LinkError::Refused(reply) if reply.starts_with("NOPERM") => SourceError::unusable(reply),
        LinkError::Refused(reply) if reply.contains("exhausted the last possible ID") => {
            SourceError::unusable(reply)
        }
        other => other.into(),
    }
}

/// The last id that some `XADD`s gave, from the reply to the last of them or to their `EXEC`.
fn last_id(reply: Value) -> Option<EntryId> {
    let last = match reply {
        Value::Array(mut ids) => ids.pop()?,
        id => id,
    };
    parse_id(&String::from_redis_value(last).ok()?)
}

fn receipt(stream: &str, replies: &Replies) -> Result<Receipt, SourceError> {
    let xinfo = replies.last_index() - 1;
    let id = last_id(replies.get(xinfo - 1)?)
        .ok_or_else(|| SourceError::unavailable("XADD gave no id"))?;
    let appended = Appended {
        key: xxh3_64(stream.as_bytes()),
        id,
        added: replies
            .get(xinfo)
            .ok()
            .and_then(|fields| field(&fields, "entries-added")),
        history: history(replies),
    };
    serde_json::to_string(&appended)
        .map(Receipt)
        .map_err(SourceError::unusable)
}

#[async_trait]
impl Publisher for Redis {
    async fn publish(
        &self,
        stream: &str,
        field: &[u8],
        values: &[&[u8]],
        confirm: Confirm,
    ) -> Result<Option<Receipt>, SourceError> {
        let entries: Vec<_> = values.iter().map(|value| (*value, None)).collect();
        self.append(stream, field, &entries, confirm).await
    }

    async fn publish_events(
        &self,
        stream: &str,
        events: &[Stamped<'_>],
    ) -> Result<Option<Receipt>, SourceError> {
        let entries: Vec<_> = events
            .iter()
            .map(|event| (event.payload.as_bytes(), event.stamp))
            .collect();
        self.append(stream, PAYLOAD, &entries, Confirm::WithReceipt)
            .await
    }

    async fn has_lost(&self, stream: &str, receipt: &Receipt) -> Result<bool, SourceError> {
        let appended = serde_json::from_str::<Appended>(&receipt.0).ok();
        // Events that were sent under another key stay where they are.
        let Some(appended) = appended.filter(|appended| appended.key == xxh3_64(stream.as_bytes()))
        else {
            return Ok(false);
        };
        match self.lacks(stream, &appended).await? {
            Err(LinkError::Refused(reply)) if reply.contains("no such key") => Ok(true),
            Err(LinkError::Refused(reply)) if reply.starts_with("NOPERM") => {
                static WARNING: Once = Once::new();
                WARNING.call_once(|| {
                    tracing::warn!(
                        "events that Redis loses cannot be noticed: {reply}; grant this user XINFO and XRANGE on `{stream}`"
                    )
                });
                Ok(false)
            }
            verdict => verdict.map_err(failure),
        }
    }

    async fn cap(
        &self,
        stream: &str,
        max_len: u64,
        needed_from: Option<EntryId>,
    ) -> Result<(), SourceError> {
        let length: u64 = self.answer(stream, &["XLEN", stream]).await?;
        if length <= max_len {
            return Ok(());
        }
        let mut spared: Vec<EntryId> = needed_from.into_iter().collect();
        for group in self
            .answer::<Vec<Fields>>(stream, &["XINFO", "GROUPS", stream])
            .await?
        {
            spared.push(self.oldest_unfinished(stream, &group).await?);
        }
        // The limit keeps the newest `max_len` entries, which MINID alone would not.
        let below = spared
            .into_iter()
            .min()
            .unwrap_or(EntryId::new(u64::MAX, u64::MAX))
            .to_string();
        let excess = (length - max_len).to_string();
        self.answer::<u64>(
            stream,
            &["XTRIM", stream, "MINID", "~", &below, "LIMIT", &excess],
        )
        .await
        .map(drop)
    }
}

impl Redis {
    /// Appends an entry for each value, with its stamp if it has one.
    async fn append(
        &self,
        stream: &str,
        field: &[u8],
        values: &[(&[u8], Option<&str>)],
        confirm: Confirm,
    ) -> Result<Option<Receipt>, SourceError> {
        if values.is_empty() {
            return Ok(None);
        }
        let append = |commands: &mut Pipeline, route: &Route| {
            if route.node.is_shard {
                commands.cmd("MULTI");
            }
            for (value, stamp) in values {
                commands
                    .cmd("XADD")
                    .arg(stream)
                    .arg("*")
                    .arg(field)
                    .arg(*value)
                    .arg(stamp.map(|stamp| (STAMP, stamp)));
            }
            if route.node.is_shard {
                commands.cmd("EXEC");
            }
        };
        // These go on the same connection, and so to the very server that took the entries.
        let mut questions = Pipeline::new();
        match confirm {
            Confirm::Accepted => &mut questions,
            Confirm::WithReceipt => questions
                .cmd("XINFO")
                .arg("STREAM")
                .arg(stream)
                .cmd("INFO")
                .arg("replication"),
            Confirm::Replicated(replicas) => {
                questions.cmd("WAIT").arg(replicas).arg(REPLICATION_MILLIS)
            }
        };
        let replies = self
            .call_and_ask(stream, append, &questions)
            .await?
            .map_err(failure)?;
        match confirm {
            Confirm::Accepted => Ok(None),
            Confirm::WithReceipt => receipt(stream, &replies).map(Some),
            Confirm::Replicated(wanted) => match replies.last::<u64>().map_err(failure)? {
                replicas if replicas >= wanted.into() => Ok(None),
                replicas => Err(SourceError::unavailable(format_args!(
                    "only {replicas} of the {wanted} replicas confirmed the entries within 5 s"
                ))),
            },
        }
    }

    async fn answer<T: FromRedisValue>(
        &self,
        stream: &str,
        words: &[&str],
    ) -> Result<T, SourceError> {
        let add = |commands: &mut Pipeline, _: &Route| _ = commands.cmd(words[0]).arg(&words[1..]);
        Ok(self.call(stream, add).await?.map_err(failure)?.last()?)
    }

    /// The id of the first entry that a consumer group has not acknowledged, or of one before it.
    async fn oldest_unfinished(
        &self,
        stream: &str,
        group: &Fields,
    ) -> Result<EntryId, SourceError> {
        let delivered = id_field(group, "last-delivered-id").unwrap_or_default();
        let name: Vec<u8> = field(group, "name").unwrap_or_default();
        let ask = |commands: &mut Pipeline, _: &Route| {
            _ = commands.cmd("XPENDING").arg(stream).arg(&name[..])
        };
        let (_, oldest, _, _): (u64, Option<String>, Value, Value) =
            self.call(stream, ask).await?.map_err(failure)?.last()?;
        Ok(oldest.map_or(delivered, |oldest| {
            parse_id(&oldest).unwrap_or_default().min(delivered)
        }))
    }

    async fn lacks(
        &self,
        stream: &str,
        appended: &Appended,
    ) -> Result<Result<bool, LinkError>, SourceError> {
        let describe = |commands: &mut Pipeline, _: &Route| {
            _ = commands.cmd("XINFO").arg("STREAM").arg(stream)
        };
        let mut questions = Pipeline::new();
        questions.cmd("INFO").arg("replication");
        let replies = match self.call_and_ask(stream, describe, &questions).await? {
            Ok(replies) => replies,
            Err(error) => return Ok(Err(error)),
        };
        let counters = Counters::of(&replies.get(replies.last_index() - 1)?).ok_or_else(|| {
            SourceError::unusable(
                "it does not count a stream's entries; use Redis 7 or later, or Valkey",
            )
        })?;
        if !counters.has_reached(appended) {
            return Ok(Ok(true));
        } else if counters.has_removed(appended) {
            return Ok(Ok(false));
        } else if appended.history.is_some() && appended.history == history(&replies) {
            // This server has not gone back, so a hole among older entries is the work of a reader's trim.
            // With no older entry left, the key was deleted and others have filled it again.
            return Ok(Ok(counters.begins_after(appended) && counters.removed == 0));
        }
        let id = appended.id.to_string();
        let find = |commands: &mut Pipeline, _: &Route| {
            _ = commands.cmd("XRANGE").arg(stream).arg(&id).arg(&id)
        };
        let found = self
            .call(stream, find)
            .await?
            .and_then(|replies| replies.last::<Vec<Value>>());
        Ok(found.map(|entries| entries.is_empty()))
    }
}
