//! What the lanes of a fold have stored, for its merge and for a look at its open windows.

use flowx_engine::windowing::{
    Checkpoint, END_OF_TIME, Frontier, Partial, PartialId, Passed, Segment, StoredFold, StoredShare,
};

use super::store::from_json;
use super::{Row, Sql, SqlError};

pub(super) async fn frontiers(
    sql: &mut Sql,
    subscription: i64,
) -> Result<Vec<(i32, Frontier)>, SqlError> {
    const LANES: &str = "select share, watermark, live, partial_until from flowx.checkpoint where subscription = $1 and share >= 0 and body is not null order by share";
    let frontier = |row: &Row| {
        let passed = Passed {
            all: row.get(1)?,
            live: row.get(2)?,
        };
        let ended_at = (passed.all == END_OF_TIME).then_some(passed.live);
        Ok((
            row.get::<i64>(0)? as i32,
            Frontier {
                passed,
                partial_until: row.get(3)?,
                ended_at,
            },
        ))
    };
    sql.rows(LANES, (subscription,))
        .await?
        .iter()
        .map(frontier)
        .collect()
}

pub(super) async fn next(
    sql: &mut Sql,
    subscription: i64,
    after: Option<PartialId>,
    through: i64,
    limit: usize,
) -> Result<Vec<Partial>, SqlError> {
    const NEXT: &str = "select first_end, lane, serial, last_end, version, body from flowx.partial
        where subscription = $1 and (first_end, lane, serial) > ($2, $3, $4) and first_end <= $5 order by first_end, lane, serial limit $6";
    let after = after.unwrap_or(PartialId {
        first_end: i64::MIN,
        lane: 0,
        serial: 0,
    });
    let params = (
        subscription,
        after.first_end,
        after.lane,
        after.serial,
        through,
        limit,
    );
    sql.rows(NEXT, params).await?.iter().map(partial).collect()
}

fn partial(row: &Row) -> Result<Partial, SqlError> {
    let id = PartialId {
        first_end: row.get(0)?,
        lane: row.get::<i64>(1)? as u16,
        serial: row.get::<i64>(2)? as u32,
    };
    Ok(Partial {
        id,
        last_end: row.get(3)?,
        version: row.get(4)?,
        body: row.get(5)?,
    })
}

pub(super) async fn checkpoints(
    sql: &mut Sql,
    subscription: i64,
) -> Result<Vec<(i32, Checkpoint)>, SqlError> {
    const ALL: &str =
        "select share, body from flowx.checkpoint where subscription = $1 and body is not null";
    let read = |row: &Row| {
        Ok((
            row.get::<i64>(0)? as i32,
            from_json(&row.get::<String>(1)?)?,
        ))
    };
    sql.rows(ALL, (subscription,))
        .await?
        .iter()
        .map(read)
        .collect()
}

pub(super) async fn stored_fold(
    sql: &mut Sql,
    subscription: i64,
    share: Option<i32>,
) -> Result<StoredFold, SqlError> {
    // One statement sees one moment. Each share's checkpoint sorts just before its segments.
    const ALL: &str = "select first_end, lane, serial, last_end, version, body, 2 as kind from flowx.partial where subscription = $1
        union all select null, share, serial, null, version, body, 1 from flowx.segment where subscription = $1 and ($2 is null or share = $2)
        union all select null, share, 0, null, body, null, 0 from flowx.checkpoint where subscription = $1 and ($2 is null or share = $2) and body is not null
        order by 1, 2, 3";
    let mut fold = StoredFold::default();
    for row in sql.rows(ALL, (subscription, share)).await? {
        match (row.get::<i64>(6)?, fold.shares.last_mut()) {
            (0, _) => fold.shares.push(StoredShare {
                number: row.get::<i64>(1)? as i32,
                checkpoint: from_json(&row.get::<String>(4)?)?,
                segments: Vec::new(),
            }),
            (1, Some(share)) => share.segments.push(Segment {
                serial: row.get::<i64>(2)?.cast_unsigned(),
                version: row.get(4)?,
                body: row.get(5)?,
            }),
            _ => fold.partials.push(partial(&row)?),
        }
    }
    Ok(fold)
}
