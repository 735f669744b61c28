//! The table's rows as of one moment, and which of the slot's transactions they include already.

use flowx_connect::SourceError;
use flowx_connect::feed::Tap;
use serde::{Deserialize, Serialize};

use super::CHANGE;
use crate::tables::catalog::Table;
use crate::tables::client::{Client, name, names};
use crate::tables::reading::{Member, Object, wanted_columns};
use crate::tables::transactions::{Open, outlast};

/// The transactions that a snapshot sees, by the 32 bits of their ids that the log has.
#[derive(Serialize, Deserialize)]
pub(super) struct Seen {
    /// None from this id on had begun.
    next: u32,
    /// Those that had not ended.
    open: Vec<u32>,
    /// Each one that it sees has committed before this place of the log.
    pub before_lsn: u64,
}

impl Seen {
    /// Reads `xmin:xmax:open,open`.
    fn parse(snapshot: &str, before_lsn: u64) -> Option<Self> {
        let mut ids = snapshot
            .split([':', ','])
            .skip(1)
            .filter(|id| !id.is_empty());
        let id = |text: &str| text.parse::<u64>().ok().map(|id| id as u32);
        Some(Self {
            next: id(ids.next()?)?,
            open: ids.map(id).collect::<Option<_>>()?,
            before_lsn,
        })
    }

    /// Ids go round, so they are compared by their distance.
    pub fn includes(&self, transaction: u32, commit_lsn: u64) -> bool {
        let had_begun = transaction.wrapping_sub(self.next).cast_signed() < 0;
        commit_lsn < self.before_lsn && had_begun && !self.open.contains(&transaction)
    }
}

/// Pushes every row, in order of event time. The slot must exist already.
pub(super) async fn push_rows(
    client: &mut Client,
    table: &Table,
    tap: &mut Tap,
) -> Result<Seen, SourceError> {
    // A transaction whose commit lies before the slot's start may not be visible yet, and would be in neither.
    outlast(client, Open::Writing).await?;
    // With row security off, a policy is an error, where it would hide rows that the log has.
    let begin = format!(
        "begin isolation level repeatable read read only; set local row_security = off; set local statement_timeout = 0;
        set local idle_in_transaction_session_timeout = 0; lock table {} in access share mode;
        select pg_catalog.pg_current_snapshot(), pg_catalog.pg_current_wal_insert_lsn() - {}",
        table.qualified,
        super::setup::LOG_START
    );
    let moment = client.row(begin).await?;
    let seen = moment.and_then(|row| Seen::parse(row.get(0)?, row.parsed(1)?));
    let seen = seen.ok_or_else(|| SourceError::unusable("the server's snapshot cannot be read"))?;

    let wanted = wanted_columns(table, tap.record())?;
    let members: Vec<_> = wanted
        .iter()
        .map(|column| Member::new(&column.name, &column.of, tap.record().column(&column.name)))
        .collect();
    let time = tap
        .record()
        .time_column()
        .and_then(|time| table.column(time));
    let order = time.map_or(String::new(), |time| {
        format!("order by {}", name(&time.name))
    });
    let selected = names(wanted.iter().map(|column| &column.name));
    // A table that others inherit from is published without their rows.
    let only = if table.is_partitioned { "" } else { "only" };
    let mut rows = client.stream(format!(
        "select {selected} from {only} {} {order}; commit",
        table.qualified
    ));
    while let Some(row) = rows.next().await? {
        let values = members.iter().zip((0..).map(|place| row.get(place)));
        let json = Object::of(values).with(CHANGE, "\"snapshot\"").finish();
        tap.push(json.as_bytes()).await?;
    }
    Ok(seen)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_includes_what_had_ended_even_where_ids_go_round() {
        let seen = Seen::parse("4294967290:4294967300:4294967290,4294967299", 100).unwrap();
        let included =
            [4_294_967_289, 4_294_967_290, 4_294_967_295, 3, 4].map(|id| seen.includes(id, 99));
        assert_eq!(included, [true, false, true, false, false]);
        assert!(!seen.includes(4_294_967_289, 100));
    }
}
