//! The journal's reads, and its writes that need no fence.

use std::any::TypeId;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_trait::async_trait;
use flowx::__private::Segment;
use flowx_spec::micros;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::transaction::{Fenced, json};
use super::{Database, Row, SCHEMA_VERSION, Sql, SqlError};
use crate::journal::{
    Fence, Holder, Lease, NewInstance, OutboxEvent, Registering, Restored, State, Store, StoreError,
    StoreResult, StoredInstance, Subscription, Transaction,
};
use crate::{Code, Error};

const SEGMENTS_AT_ONCE: usize = 64;

pub(super) fn from_json<T: DeserializeOwned>(text: &str) -> Result<T, SqlError> {
    serde_json::from_str(text).map_err(|error| {
        SqlError::misuse(format_args!("a stored checkpoint or declaration is damaged ({error})"))
    })
}

impl Database {
    /// The stored schema's version; 0 if there is none. A newer one is an error.
    pub(super) async fn schema_version(&self, sql: &mut Sql) -> StoreResult<i64> {
        if sql.rows(self.0.dialect.find_migrations(), ()).await?.is_empty() {
            return Ok(0);
        }
        match one(sql.rows("select coalesce(max(version), 0) from flowx.migration", ()).await?)?.get(0)? {
            version if version > SCHEMA_VERSION => Err(StoreError::Fatal(Error::new(
                Code::SchemaNewer,
                format_args!(
                    "the journal has schema version {version}, and this build knows {SCHEMA_VERSION}; it was left untouched, so deploy the newer build"
                ),
            ))),
            version => Ok(version),
        }
    }
}

fn one(rows: Vec<Row>) -> Result<Row, SqlError> {
    rows.into_iter().next().ok_or_else(|| SqlError::misuse("a row of the journal has vanished"))
}

#[async_trait]
impl Store for Database {
    fn name(&self) -> &'static str {
        self.0.dialect.name()
    }

    fn lends(&self, transaction: TypeId) -> bool {
        transaction == TypeId::of::<Sql>() || transaction == self.0.dialect.native()
    }

    fn set_timeout(&self, timeout: Duration) {
        self.0.timeout_millis.store(timeout.as_millis() as u64, Ordering::Relaxed);
    }

    async fn migrate(&self) -> StoreResult<()> {
        let mut sql = self.connection().await?;
        if self.schema_version(&mut sql).await? < SCHEMA_VERSION {
            sql.in_transaction = true;
            sql.script(&self.0.dialect.serialised(&self.0.dialect.schema())).await?;
            sql.in_transaction = false;
            self.schema_version(&mut sql).await?;
        }
        Ok(())
    }

    async fn register(&self, wanted: &Registering<'_>) -> StoreResult<Subscription> {
        const FIND: &str = "select first.id, first.name, first.stream, first.declaration
            from flowx.subscription named join flowx.subscription first on first.id = coalesce(named.continues, named.id)
            where named.flow = $1 and named.name = $2";
        const ADD: &str = "insert into flowx.subscription (flow, name, stream, declaration, continues)
            values ($1, $2, $3, $4, (select coalesce(continues, id) from flowx.subscription where flow = $1 and name = $5))
            on conflict (flow, name) do nothing";
        let mut sql = self.connection().await?;
        let mut found = sql.rows(FIND, (wanted.flow, wanted.name)).await?;
        if found.is_empty() {
            sql.run(
                ADD,
                (wanted.flow, wanted.name, wanted.stream, json(wanted.declaration)?, wanted.renamed_from),
            )
            .await?;
            found = sql.rows(FIND, (wanted.flow, wanted.name)).await?;
        }
        let row = one(found)?;
        Ok(Subscription {
            id: row.get(0)?,
            first_name: row.get(1)?,
            stream: row.get(2)?,
            declaration: from_json(&row.get::<String>(3)?)?,
        })
    }

    async fn acquire(&self, subscription: i64, holder: &Holder, ttl: Duration) -> StoreResult<Lease> {
        const FREE: &str = "(holder = $2 or expires_at <= {now})";
        let (dialect, mut sql) = (&self.0.dialect, self.connection().await?);
        let look =
            format!("select token, node, {FREE} from flowx.lease where subscription = $1 and lane = 0");
        let take = format!(
            "update flowx.lease set token = token + 1, holder = $2, node = $3, expires_at = {{now}} + $4
             where (subscription, lane) in (select subscription, lane from flowx.lease where subscription = $1 and lane = 0 and token = $5 and {FREE} {})",
            dialect.skip_locked()
        );
        // Ending a backend takes a moment, and a live holder may open another transaction meanwhile.
        for pause in [0, 2, 10, 25, 50, 100] {
            tokio::time::sleep(Duration::from_millis(pause)).await;
            let Some(lease) = sql.rows(&look, (subscription, holder.id)).await?.pop() else {
                let add = "insert into flowx.lease (subscription, lane, token, holder, node, expires_at) values ($1, 0, 0, $2, $3, 0) on conflict do nothing";
                sql.run(add, (subscription, holder.id, &holder.node)).await?;
                continue;
            };
            if !lease.get::<bool>(2)? {
                return Ok(Lease::HeldBy(lease.get(1)?));
            }
            let token = lease.get(0)?;
            if sql.run(&take, (subscription, holder.id, &holder.node, micros(ttl), token)).await? == 1 {
                return Ok(Lease::Granted(Fence { subscription, token: token + 1 }));
            }
            if let Some(evict) = dialect.evict(Fence { subscription, token }) {
                let refused = |error| {
                    StoreError::Unavailable(format!(
                        "cannot end the transactions of the lease's last holder: {error}"
                    ))
                };
                sql.script(&evict).await.map_err(refused)?;
            }
        }
        Err(StoreError::Unavailable("the lease's last holder still has a transaction open".into()))
    }

    async fn renew(&self, fence: Fence, ttl: Duration) -> StoreResult<()> {
        const RENEW: &str = "update flowx.lease set expires_at = {now} + $3 where subscription = $1 and lane = 0 and token = $2";
        // A released lease must read as expired even if the clock steps back.
        let ttl = if ttl.is_zero() { -micros(flowx_spec::MAX_DURATION) } else { micros(ttl) };
        let renewed = self.connection().await?.run(RENEW, (fence.subscription, fence.token, ttl)).await?;
        if renewed == 1 { Ok(()) } else { Err(StoreError::Fenced) }
    }

    async fn restore(&self, subscription: i64) -> StoreResult<Restored> {
        const STATE: &str = "select (select body from flowx.checkpoint where subscription = $1 and lane = 0),
            (select max(window_end) from flowx.instance where subscription = $1), accepted_loss from flowx.subscription where id = $1";
        const SEGMENTS: &str = "select serial, version, body from flowx.segment where subscription = $1 and lane = 0 and serial > $2 order by serial limit $3";
        let row = one(self.connection().await?.rows(STATE, (subscription,)).await?)?;
        let checkpoint = row.get::<Option<String>>(0)?.as_deref().map(from_json).transpose()?;
        let mut restored = Restored {
            checkpoint,
            segments: Vec::new(),
            newest_end: row.get(1)?,
            accepted_loss: row.get(2)?,
        };
        loop {
            let after = restored.segments.last().map_or(0, |segment| segment.serial);
            let rows =
                self.connection().await?.rows(SEGMENTS, (subscription, after, SEGMENTS_AT_ONCE)).await?;
            for row in &rows {
                restored.segments.push(Segment {
                    serial: row.get::<i64>(0)? as u64,
                    version: row.get(1)?,
                    body: row.get(2)?,
                });
            }
            if rows.len() < SEGMENTS_AT_ONCE {
                return Ok(restored);
            }
        }
    }

    async fn begin(&self, fence: Fence) -> StoreResult<Box<dyn Transaction>> {
        let mut sql = self.connection().await?;
        sql.in_transaction = true;
        let holds = sql.script(&self.0.dialect.begin(fence)).await? == 1;
        let transaction = Box::new(Fenced { sql, subscription: fence.subscription });
        if holds { Ok(transaction) } else { transaction.rollback().await.and(Err(StoreError::Fenced)) }
    }

    async fn instance(&self, id: Uuid) -> StoreResult<Option<StoredInstance>> {
        const FIND: &str = "select state, generation, records, digest, case when state = 'queued' then input end, output, error from flowx.instance where id = $1";
        let mut sql = self.connection().await?;
        let Some(row) = sql.rows(FIND, (id,)).await?.pop() else { return Ok(None) };
        let state = match row.get::<String>(0)?.as_str() {
            "running" => State::Running,
            "queued" => State::Queued,
            "finished" => State::Finished,
            _ => State::Parked,
        };
        let mut log = Vec::new();
        if matches!(state, State::Running | State::Queued) {
            for chunk in sql.rows("select chunk, body from flowx.log where instance = $1", (id,)).await? {
                log.push((chunk.get::<i64>(0)? as u32, chunk.get(1)?));
            }
        }
        let [generation, count, digest] =
            [row.get::<i64>(1)?, row.get(2)?, row.get(3)?].map(|number| number as u64);
        Ok(Some(StoredInstance {
            state,
            generation: generation as u32,
            count,
            digest,
            input: row.get(4)?,
            output: row.get(5)?,
            error: row.get(6)?,
            log,
        }))
    }

    async fn submit(
        &self,
        subscription: i64,
        id: Uuid,
        instance: &NewInstance,
        input: &[u8],
    ) -> StoreResult<()> {
        const QUEUE: &str = "insert into flowx.instance (id, subscription, flow_version, key, records, digest, state, input, started_at)
            values ($1, $2, $3, $4, 0, 0, 'queued', $5, {now}) on conflict (id) do nothing";
        self.connection()
            .await?
            .run(QUEUE, (id, subscription, instance.flow_version, &instance.key, input))
            .await?;
        Ok(())
    }

    async fn queued(&self, subscription: i64, limit: usize) -> StoreResult<Vec<Uuid>> {
        const QUEUED: &str = "select id from flowx.instance where subscription = $1 and state = 'queued' order by started_at, window_end limit $2";
        let rows = self.connection().await?.rows(QUEUED, (subscription, limit)).await?;
        Ok(rows.iter().map(|row| row.get(0)).collect::<Result<_, _>>()?)
    }

    async fn unrelayed(&self, subscription: i64, limit: usize) -> StoreResult<Vec<(i64, OutboxEvent)>> {
        const UNSENT: &str = "select seq, name, payload from flowx.outbox where subscription = $1 and relayed_at is null order by seq limit $2";
        let rows = self.connection().await?.rows(UNSENT, (subscription, limit)).await?;
        let event = |row: &Row| {
            Ok::<_, SqlError>((row.get(0)?, OutboxEvent { name: row.get(1)?, payload: row.get(2)? }))
        };
        Ok(rows.iter().map(event).collect::<Result<_, _>>()?)
    }

    async fn prune(
        &self,
        subscription: i64,
        watermark: i64,
        retention: Duration,
        limit: usize,
    ) -> StoreResult<bool> {
        const ORPHANS: &str = "update flowx.instance set state = 'parked', ended_at = {now},
            error = 'its window was not rebuilt, as its records were lost or no longer reach it; it has no input to redrive'
            where subscription = $1 and state = 'running' and window_end < $2";
        const OLD: &str = "select id from flowx.instance
            where subscription = $1 and state = 'finished' and ended_at < $2 and (window_end is null or window_end < $4) order by ended_at, id limit $3";
        const EVENTS: &str = "delete from flowx.outbox where seq in (select seq from flowx.outbox where subscription = $1 and relayed_at < $2 order by relayed_at limit $3)";
        let mut sql = self.connection().await?;
        let orphans = sql.run(ORPHANS, (subscription, watermark)).await?;
        if orphans > 0 {
            tracing::error!(
                "{orphans} unfinished instances were parked, as their windows can no longer be rebuilt; `flowx parked` lists them"
            );
        }
        let before = one(sql.rows("select {now}", ()).await?)?.get::<i64>(0)? - micros(retention);
        // A finished instance is never read back from its log, so a crash between these two is harmless.
        let old = (subscription, before, limit, watermark);
        sql.run(&format!("delete from flowx.log where instance in ({OLD})"), old).await?;
        let instances = sql.run(&format!("delete from flowx.instance where id in ({OLD}) and not exists (select 1 from flowx.log where instance = id)"), old).await?;
        let events = sql.run(EVENTS, (subscription, before, limit)).await?;
        Ok(instances.max(events) >= limit as u64)
    }
}
