//! What the lanes of a fold have left for its merge.

use flowx_engine::windowing::{END_OF_TIME, Frontier, Partial, PartialId, Passed};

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
    let partial = |row: Row| {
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
    };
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
    sql.rows(NEXT, params)
        .await?
        .into_iter()
        .map(partial)
        .collect()
}
