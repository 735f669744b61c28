//! Lists and shows the instances that are stored in [bundles](crate::sql::bundles).

use flowx::{EventTime, Run};
use uuid::Uuid;

use super::LABEL;
use super::instances::{
    InstanceDetail, InstanceFilter, InstanceState, InstanceSummary, MAX_KEY_CHARS, window_key,
};
use crate::history::History;
use crate::sql::bundles::{self, Bundled};
use crate::sql::{Row, Sql, SqlError};

const COLUMNS: &str = "b.seq, b.ended_at, b.flow_version, b.windows";

fn summary(bundle: &Row, window: &Bundled, label: &str) -> Result<InstanceSummary, SqlError> {
    let Bundled { id, run } = window;
    Ok(InstanceSummary {
        id: *id,
        subscription: label.to_owned(),
        state: InstanceState::Finished,
        generation: 0,
        flow_version: bundle.get(2)?,
        key: window_key(run.key.chars().take(MAX_KEY_CHARS).collect()),
        start: Some(EventTime::from_micros(run.bounds.0)),
        end: Some(EventTime::from_micros(run.bounds.1)),
        run: Some(Run::OnTime),
        revision: 0,
        records: run.count,
        changed_at: EventTime::from_micros(bundle.get(1)?),
        error: None,
    })
}

/// At least the first `limit` of a subscription's that pass the filter and ended from `since` on.
pub(super) async fn list(
    sql: &mut Sql,
    (subscription, label): (i64, &str),
    filter: &InstanceFilter,
    since: i64,
    limit: usize,
) -> Result<Vec<InstanceSummary>, SqlError> {
    let (order, beyond, mut place) = match filter.oldest_first {
        true => ("asc", ">", (since, 0)),
        false => ("desc", "<", (i64::MAX, 0)),
    };
    // The database leaves out the bundles that do not have the key's bytes anywhere.
    let query = format!(
        "select {COLUMNS} from flowx.bundle b where subscription = $1 and ended_at >= $2 and (ended_at, seq) {beyond} ($3, $4)
         and ($5 is null or {{find}}(windows, $5) > 0 or {{find}}(windows, $6) > 0) and ($7 is null or (first_start <= $7 and $7 < last_end))
         order by ended_at {order}, seq {order} limit $8"
    );
    let keys = filter.keys();
    let [plain, quoted] = [0, 1].map(|form| keys.as_ref().map(|keys| keys[form].as_bytes()));
    let covering = filter.covering.map(EventTime::as_micros);
    let is_wanted = |Bundled { run, .. }: &&Bundled| {
        keys.as_ref().is_none_or(|keys| keys.contains(&run.key))
            && covering.is_none_or(|time| (run.bounds.0..run.bounds.1).contains(&time))
    };
    let mut found = Vec::new();
    // Most listings need one bundle or two.
    let mut page = 2;
    loop {
        let (at, seq) = place;
        let params = (subscription, since, at, seq, plain, quoted, covering, page);
        let rows = sql.rows(&query, params).await?;
        for row in &rows {
            let ended_at = row.get(1)?;
            if found.len() >= limit && ended_at != place.0 {
                return Ok(found);
            }
            place = (ended_at, row.get(0)?);
            for window in bundles::windows(row, 3)?.iter().filter(is_wanted) {
                found.push(summary(row, window, label)?);
            }
        }
        if rows.len() < page {
            return Ok(found);
        }
        page = bundles::AT_ONCE.min(page * 2);
    }
}

/// Searches the bundles from the newest back, since an index of ids would cost what they save.
pub(super) async fn find(sql: &mut Sql, id: Uuid) -> Result<Option<InstanceDetail>, SqlError> {
    /// How many bundles one statement searches, so that none runs for long.
    const STRIDE: i64 = 10_000;
    const NEWEST: &str = "select max(seq) from flowx.bundle where seq <= $1";
    let query = format!(
        "select {COLUMNS}, b.logs, {LABEL} from flowx.bundle b join flowx.subscription s on s.id = b.subscription
         where b.seq > $1 and b.seq <= $2 and {{find}}(b.windows, $3) > 0 order by b.seq desc limit 1"
    );
    let mut through = i64::MAX;
    while let Some(row) = sql.rows(NEWEST, (through,)).await?.pop()
        && let Some(newest) = row.get::<Option<i64>>(0)?
    {
        through = newest - STRIDE;
        let params = (through, newest, &id.as_bytes()[..]);
        let Some(row) = sql.rows(&query, params).await?.pop() else {
            continue;
        };
        let windows = bundles::windows(&row, 3)?;
        let mut with_logs = windows.iter().zip(bundles::logs(&row, 4)?);
        let Some((window, log)) = with_logs.find(|(window, _)| window.id == id) else {
            // The bytes were part of a key.
            through = row.get::<i64>(0)? - 1;
            continue;
        };
        let mut history = History::default();
        history.add(&log).map_err(SqlError::misuse)?;
        return Ok(Some(InstanceDetail {
            summary: summary(&row, window, &row.get::<String>(5)?)?,
            attempts: history.attempts(),
            is_truncated: false,
        }));
    }
    Ok(None)
}
