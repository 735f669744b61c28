//! Stores the windows that finish together in one row.
//!
//! A window that finishes in its first commit is never changed again. Rows of its own would cost it
//! more than its steps do, so a commit with many such windows writes them as one *bundle*.

use std::collections::HashMap;
use std::ops::Range;

use flowx_engine::data::{decode, encode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::{ByteArray, ByteBuf, Bytes};
use uuid::Uuid;

use super::{Row, Sql, SqlError};
use crate::store::{Contents, InstanceWrite, PastRun, ShareId};

/// Fewer windows gain little, and keep rows that an index finds by id.
const MIN_WINDOWS: usize = 8;
/// A window whose key and log take more than this keeps its own rows.
const MAX_WINDOW_BYTES: usize = 4 << 10;
/// How many bundles one query reads.
pub(super) const AT_ONCE: usize = 64;

/// The bundles that are older than `$2` and that no restart needs, as [instances](super::admin) are pruned.
pub(super) const PRUNABLE: &str = "from flowx.bundle b where subscription = $1 and ended_at < $2
    and (last_end < (select watermark from flowx.checkpoint c where c.subscription = $1 and c.share = b.share)
        or not exists (select 1 from flowx.lease l where l.subscription = $1 and l.share = b.share))";

/// One window of a bundle. Stored, as a list: its id, key, start, end, count and digest.
#[derive(Serialize, Deserialize)]
struct Stored<Key>(ByteArray<16>, Key, i64, i64, u64, u64);

/// One window of a bundle.
pub(super) struct Bundled {
    pub id: Uuid,
    pub run: PastRun,
}

fn damaged(why: impl std::fmt::Display) -> SqlError {
    SqlError::misuse(format_args!("a bundle of instances is damaged ({why})"))
}

fn read<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, SqlError> {
    decode(bytes).map_err(damaged)
}

/// Reads the column `windows`.
pub(super) fn windows(row: &Row, column: usize) -> Result<Vec<Bundled>, SqlError> {
    let stored: Vec<Stored<String>> = read(&row.get::<Vec<u8>>(column)?)?;
    let window = |Stored(id, key, start, end, count, digest): Stored<String>| Bundled {
        id: Uuid::from_bytes(*id),
        run: PastRun {
            key,
            bounds: (start, end),
            count,
            digest,
        },
    };
    Ok(stored.into_iter().map(window).collect())
}

/// Reads the column `logs`, which has one chunk for each window.
pub(super) fn logs(row: &Row, column: usize) -> Result<Vec<ByteBuf>, SqlError> {
    let packed: Vec<u8> = row.get(column)?;
    read(&lz4_flex::decompress_size_prepended(&packed).map_err(damaged)?)
}

/// `None` for a write that needs rows of its own. A window with revisions is looked up by its id.
fn stored(write: &InstanceWrite) -> Option<Stored<&str>> {
    let new = write.create.as_ref()?;
    let (start, end) = new.bounds?;
    let is_small = new.key.len() + write.chunk.1.len() <= MAX_WINDOW_BYTES;
    let id = ByteArray::new(write.id.into_bytes());
    let window = Stored(id, &*new.key, start, end, new.count, new.digest);
    (write.is_born_finished() && new.run.is_none() && is_small).then_some(window)
}

/// Bundles what it can of a commit's instances, and returns the others.
pub(super) async fn add<'a>(
    sql: &mut Sql,
    share: ShareId,
    writes: &[&'a InstanceWrite],
) -> Result<Vec<&'a InstanceWrite>, SqlError> {
    const ADD: &str = "insert into flowx.bundle (subscription, share, resets, flow_version, first_start, last_end, window_count, windows, logs, ended_at)
        select id, $2, resets, $3, $4, $5, $6, $7, $8, {now} from flowx.subscription where id = $1";
    let mut windows = Vec::new();
    let mut logs = Vec::new();
    let mut others = Vec::new();
    for write in writes {
        match stored(write) {
            Some(window) => {
                windows.push(window);
                logs.push(Bytes::new(&write.chunk.1));
            }
            None => others.push(*write),
        }
    }
    if windows.len() < MIN_WINDOWS {
        return Ok(writes.to_vec());
    }
    // A term has one version of the flow.
    let new = writes.iter().find_map(|write| write.create.as_ref());
    let logs = encode(&logs).map_err(SqlError::misuse)?;
    let row = (
        share.subscription,
        share.number,
        new.map(|new| &*new.flow_version),
        windows.iter().map(|Stored(_, _, start, ..)| *start).min(),
        windows.iter().map(|Stored(_, _, _, end, ..)| *end).max(),
        windows.len(),
        encode(&windows).map_err(SqlError::misuse)?,
        lz4_flex::compress_prepend_size(&logs),
    );
    sql.run(ADD, row).await?;
    Ok(others)
}

/// Gives each window of the share's bundles that meet a condition on `$3` and `$4`, the earliest bundles first.
async fn visit(
    sql: &mut Sql,
    share: ShareId,
    condition: &str,
    values: (i64, i64),
    mut each: impl FnMut(Bundled),
) -> Result<(), SqlError> {
    // The numbers come first, since a query in their order could not use the index on ends.
    let numbers = format!(
        "select seq from flowx.bundle where subscription = $1 and share = $2 and {condition}"
    );
    const WINDOWS: &str = "select windows from flowx.bundle where seq in ([?]) order by seq";
    let params = (share.subscription, share.number, values.0, values.1);
    let rows = sql.rows(&numbers, params).await?;
    let numbers = rows.iter().map(|row| Ok((row.get::<i64>(0)?,)));
    let mut numbers = numbers.collect::<Result<Vec<_>, SqlError>>()?;
    numbers.sort_unstable();
    for part in numbers.chunks(AT_ONCE) {
        for row in sql.for_each(WINDOWS, (), part.to_vec()).await? {
            windows(&row, 0)?.into_iter().for_each(&mut each);
        }
    }
    Ok(())
}

/// The windows that a restart from this watermark may build again. A reset gives windows new ids.
pub(super) async fn from_watermark(
    sql: &mut Sql,
    share: ShareId,
    watermark: i64,
    resets: i64,
) -> Result<HashMap<Uuid, Contents>, SqlError> {
    let mut found = HashMap::new();
    let condition = "last_end >= $3 and resets = $4";
    visit(sql, share, condition, (watermark, resets), |window| {
        let PastRun { count, digest, .. } = window.run;
        if window.run.bounds.1 >= watermark {
            found.insert(window.id, Contents { count, digest });
        }
    })
    .await?;
    Ok(found)
}

/// The windows that end after `ends.start` and by `ends.end`.
pub(super) async fn ending_in(
    sql: &mut Sql,
    share: ShareId,
    ends: &Range<i64>,
) -> Result<Vec<PastRun>, SqlError> {
    let mut found = Vec::new();
    let condition = "last_end > $3 and first_start <= $4";
    visit(sql, share, condition, (ends.start, ends.end), |window| {
        let (_, end) = window.run.bounds;
        if ends.start < end && end <= ends.end {
            found.push(window.run);
        }
    })
    .await?;
    Ok(found)
}

/// Deletes up to `limit` bundles, of one share or of all. Returns how many windows each had.
pub(super) async fn prune(
    sql: &mut Sql,
    subscription: i64,
    share: Option<i32>,
    before: i64,
    limit: usize,
) -> Result<Vec<u64>, SqlError> {
    let delete = format!(
        "delete from flowx.bundle where seq in (select seq {PRUNABLE} and ($3 is null or share = $3) limit $4) returning window_count"
    );
    let params = (subscription, before, share, limit);
    let rows = sql.rows(&delete, params).await?;
    let count = |row: &Row| Ok(row.get::<i64>(0)?.cast_unsigned());
    rows.iter().map(count).collect()
}
