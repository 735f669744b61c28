//! Waits until the transactions that are open at one moment have ended.

use std::time::Duration;

use flowx_connect::SourceError;
use tokio::time::{Instant, sleep};

use super::client::{Client, literal};

/// A wait that lasts longer is logged. It goes on, since a new list of transactions might never be empty either.
const REPORTED_AFTER: Duration = Duration::from_secs(30);

/// Which transactions of the database to wait for.
#[derive(Clone, Copy)]
pub(crate) enum Open {
    /// Those that have written to a table or drawn from a sequence. Both keep a lock to their end.
    Writing,
    All,
}

pub(crate) async fn outlast(client: &mut Client, which: Open) -> Result<(), SourceError> {
    let lock = match which {
        Open::Writing => "l.mode = 'RowExclusiveLock'",
        Open::All => "l.locktype = 'virtualxid'",
    };
    // Autovacuum has no user.
    let running = format!(
        "select distinct l.virtualtransaction as id, 'the transaction of the backend ' || l.pid as shown
        from pg_catalog.pg_locks l join pg_catalog.pg_stat_activity a on a.pid = l.pid
        where a.datname = current_database() and a.usesysid is not null and l.pid <> pg_backend_pid() and {lock}"
    );
    outlast_listed(client, &running).await?;
    // One of those may have ended by being prepared, so these are listed only now.
    let prepared =
        "select transaction::text as id, 'the prepared transaction ' || transaction as shown
        from pg_catalog.pg_prepared_xacts where database = current_database()";
    outlast_listed(client, prepared).await
}

/// The transactions of one message all have its time, although each begins only when the one before has ended.
///
/// The server shows the times of other roles' transactions only to a role with `pg_read_all_stats`.
pub(crate) async fn outlast_those_from(client: &mut Client, time: &str) -> Result<(), SourceError> {
    let listing = format!(
        "select pid::text as id, 'the transaction of the backend ' || pid as shown from pg_catalog.pg_stat_activity
        where datname = current_database() and usesysid is not null and pid <> pg_backend_pid() and xact_start <= {}",
        literal(time)
    );
    outlast_listed(client, &listing).await
}

async fn outlast_listed(client: &mut Client, listing: &str) -> Result<(), SourceError> {
    let began = Instant::now();
    let mut has_reported = false;
    let mut open = client.rows(listing).await?;
    while let Some(first) = open.first() {
        if began.elapsed() > REPORTED_AFTER && !std::mem::replace(&mut has_reported, true) {
            tracing::warn!(
                "a feed waits for {}, which may yet commit earlier rows",
                first.text(1)
            );
        }
        sleep((began.elapsed() / 2).clamp(Duration::from_millis(5), Duration::from_secs(1))).await;
        let ids = Vec::from_iter(open.iter().map(|row| literal(&row.text(0)))).join(", ");
        open = client
            .rows(format!(
                "select * from ({listing}) as open where id in ({ids})"
            ))
            .await?;
    }
    Ok(())
}
