//! The journal's reads, and its writes that need no fence.

use std::any::TypeId;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_trait::async_trait;
use flowx::{EntryId, Run};
use flowx_engine::windowing::{Frontier, NO_WATERMARK, RecordId, Segment, StoredFold};
use flowx_spec::micros;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::transaction::Fenced;
use super::{
    Database, Row, SCHEMA_VERSION, Sql, SqlError, bundles, chain, leases, outbox, partials,
    revisions, sinks, subscriptions,
};
use crate::store::{
    Declaration, Deploy, Fence, Holder, Member, NewInstance, OutboxEvent, Progress, Purpose,
    Registering, Relative, Repairs, Restored, Roster, Sent, ShareId, Shipment, Spools, State,
    Store, StoreError, StoreResult, StoredInstance, Subscription, Transaction, Unrevised, Unsent,
    Upstream,
};
use crate::{Admin, Code, Error};

const SEGMENTS_AT_ONCE: usize = 64;

pub(super) fn from_json<T: DeserializeOwned>(text: &str) -> Result<T, SqlError> {
    serde_json::from_str(text).map_err(|error| {
        SqlError::misuse(format_args!(
            "a stored checkpoint or declaration is damaged ({error})"
        ))
    })
}

impl Database {
    /// The stored schema's version; 0 if there is none. A newer one is an error.
    pub(super) async fn schema_version(&self, sql: &mut Sql) -> StoreResult<i64> {
        if sql
            .rows(self.0.dialect.find_migrations(), ())
            .await?
            .is_empty()
        {
            return Ok(0);
        }
        match one(sql
            .rows("select coalesce(max(version), 0) from flowx.migration", ())
            .await?)?
        .get(0)?
        {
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

pub(super) fn one(rows: Vec<Row>) -> Result<Row, SqlError> {
    rows.into_iter()
        .next()
        .ok_or_else(|| SqlError::misuse("a row of the journal has vanished"))
}

pub(super) fn state_named(name: &str) -> State {
    match name {
        "running" => State::Running,
        "queued" => State::Queued,
        "finished" => State::Finished,
        _ => State::Parked,
    }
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
        self.0
            .timeout_millis
            .store(timeout.as_millis() as u64, Ordering::Relaxed);
    }

    async fn migrate(&self) -> StoreResult<()> {
        self.upgrade().await.map(drop)
    }

    async fn register(&self, wanted: &Registering<'_>) -> StoreResult<Subscription> {
        Ok(subscriptions::register(&mut self.connection().await?, wanted).await?)
    }

    async fn relatives(&self, flow: &str) -> StoreResult<Vec<Relative>> {
        Ok(subscriptions::relatives(&mut self.connection().await?, flow).await?)
    }

    async fn seal(&self, subscription: i64) -> StoreResult<Option<i64>> {
        Ok(subscriptions::seal(&mut self.connection().await?, subscription).await?)
    }

    async fn hand_over(
        &self,
        subscription: i64,
        seal: i64,
        declaration: &Declaration,
        successor: i64,
    ) -> StoreResult<bool> {
        Ok(subscriptions::hand_over(
            &mut self.connection().await?,
            subscription,
            seal,
            declaration,
            successor,
        )
        .await?)
    }

    async fn note_deploy(&self, subscription: i64, deploy: Deploy<'_>) -> StoreResult<()> {
        Ok(subscriptions::note_deploy(&mut self.connection().await?, subscription, deploy).await?)
    }

    async fn outlines(&self) -> StoreResult<Vec<(i64, String)>> {
        const DEPLOYED: &str =
            "select id, outline from flowx.subscription where outline is not null order by id";
        let rows = self.connection().await?.rows(DEPLOYED, ()).await?;
        rows.iter()
            .map(|row| Ok((row.get(0)?, row.get(1)?)))
            .collect()
    }

    async fn identity(&self) -> StoreResult<i64> {
        let rows = self
            .connection()
            .await?
            .rows("select id from flowx.identity", ())
            .await?;
        Ok(one(rows)?.get(0)?)
    }

    async fn progress(&self, share: ShareId) -> StoreResult<Progress> {
        Ok(chain::progress(&mut self.connection().await?, share).await?)
    }

    async fn upstream(&self, stream: &str) -> StoreResult<Vec<Upstream>> {
        Ok(chain::upstream(&mut self.connection().await?, stream).await?)
    }

    async fn add_shares(&self, subscription: i64, numbers: &[i32]) -> StoreResult<()> {
        Ok(leases::add(&mut self.connection().await?, subscription, numbers).await?)
    }

    async fn acquire(
        &self,
        share: ShareId,
        holder: &Holder,
        ttl: Duration,
    ) -> StoreResult<Option<Fence>> {
        leases::acquire(
            &mut self.connection().await?,
            &*self.0.dialect,
            share,
            holder,
            ttl,
        )
        .await
    }

    async fn witness(&self, Fence { share, token, .. }: Fence) -> StoreResult<i64> {
        const HIGHEST: &str = "select coalesce(max(serial), 0) from flowx.witness where subscription = $1 and share = $2 and token = $3";
        Ok(one(self
            .connection()
            .await?
            .rows(HIGHEST, (share.subscription, share.number, token))
            .await?)?
        .get(0)?)
    }

    async fn renew(
        &self,
        member: &Member,
        held: &[ShareId],
        ttl: Duration,
        report: &str,
    ) -> StoreResult<()> {
        Ok(leases::renew(&mut self.connection().await?, member, held, ttl, report).await?)
    }

    async fn release(&self, fence: Fence) -> StoreResult<()> {
        Ok(leases::release(&mut self.connection().await?, fence).await?)
    }

    async fn withdraw(&self, holder: Uuid) -> StoreResult<()> {
        Ok(leases::withdraw(&mut self.connection().await?, holder).await?)
    }

    async fn roster(&self) -> StoreResult<Roster> {
        Ok(leases::roster(&mut self.connection().await?).await?)
    }

    async fn frontiers(&self, subscription: i64) -> StoreResult<Vec<(i32, Frontier)>> {
        Ok(partials::frontiers(&mut self.connection().await?, subscription).await?)
    }

    async fn restore(&self, share: ShareId) -> StoreResult<Restored> {
        const STATE: &str = "select body, accepted_loss, stop_lane, watermark, resets,
                (select max(window_end) from flowx.instance where subscription = $1 and share = $2),
                (select max(last_end) from flowx.bundle where subscription = $1 and share = $2)
            from flowx.subscription left join flowx.checkpoint on subscription = id and share = $2 where id = $1";
        const SEGMENTS: &str = "select serial, version, body from flowx.segment where subscription = $1 and share = $2 and serial > $3 order by serial limit $4";
        let ShareId {
            subscription,
            number,
        } = share;
        let mut sql = self.connection().await?;
        let row = one(sql.rows(STATE, (subscription, number)).await?)?;
        let watermark = row.get::<Option<i64>>(3)?.unwrap_or(NO_WATERMARK);
        let bundled = bundles::from_watermark(&mut sql, share, watermark, row.get(4)?).await?;
        drop(sql);
        let checkpoint = row
            .get::<Option<String>>(0)?
            .as_deref()
            .map(from_json)
            .transpose()?;
        let mut restored = Restored {
            checkpoint,
            segments: Vec::new(),
            newest_end: row.get::<Option<i64>>(5)?.max(row.get(6)?),
            bundled,
            accepted_loss: row.get(1)?,
            stopped_lane: row.get::<Option<i64>>(2)?.map(|lane| lane as u16),
        };
        loop {
            let after = restored.segments.last().map_or(0, |segment| segment.serial);
            let rows = self
                .connection()
                .await?
                .rows(SEGMENTS, (subscription, number, after, SEGMENTS_AT_ONCE))
                .await?;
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

    async fn begin(&self, fence: Fence, purpose: Purpose) -> StoreResult<Box<dyn Transaction>> {
        let (sql, holds) = self.begin_fenced(fence, purpose).await?;
        Fenced::open(sql, fence, holds).await
    }

    async fn instance(&self, id: Uuid) -> StoreResult<Option<StoredInstance>> {
        const FIND: &str = "select state, generation, records, digest, case when state = 'queued' then input end, output, error from flowx.instance where id = $1";
        let mut sql = self.connection().await?;
        let Some(row) = sql.rows(FIND, (id,)).await?.pop() else {
            return Ok(None);
        };
        let state = state_named(&row.get::<String>(0)?);
        let mut log = Vec::new();
        if matches!(state, State::Running | State::Queued) {
            for chunk in sql
                .rows(
                    "select chunk, body from flowx.log where instance = $1",
                    (id,),
                )
                .await?
            {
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
        const QUEUE: &str = "insert into flowx.instance (id, subscription, share, flow_version, key, records, digest, state, input, started_at)
            values ($1, $2, 0, $3, $4, 0, 0, 'queued', $5, {now}) on conflict (id) do nothing";
        self.connection()
            .await?
            .run(
                QUEUE,
                (
                    id,
                    subscription,
                    &*instance.flow_version,
                    &instance.key,
                    input,
                ),
            )
            .await?;
        Ok(())
    }

    async fn queued(&self, share: ShareId, limit: usize) -> StoreResult<Vec<Uuid>> {
        const QUEUED: &str = "select id from flowx.instance where subscription = $1 and share = $3 and state = 'queued' order by started_at, window_end limit $2";
        let rows = self
            .connection()
            .await?
            .rows(QUEUED, (share.subscription, limit, share.number))
            .await?;
        Ok(rows
            .iter()
            .map(|row| row.get(0))
            .collect::<Result<_, _>>()?)
    }

    async fn unrelayed(
        &self,
        share: ShareId,
        limit: usize,
    ) -> StoreResult<Vec<(i64, OutboxEvent)>> {
        Ok(outbox::unrelayed(&mut self.connection().await?, share, limit).await?)
    }

    async fn receipts(&self, share: ShareId) -> StoreResult<Vec<Sent>> {
        Ok(outbox::latest_receipts(&mut self.connection().await?, share).await?)
    }

    async fn unsent(&self, share: ShareId) -> StoreResult<Vec<Unsent>> {
        Ok(sinks::unsent(&mut self.connection().await?, share).await?)
    }

    async fn shipment(
        &self,
        share: ShareId,
        sink: &str,
        rows: usize,
        bytes: usize,
    ) -> StoreResult<Shipment> {
        Ok(sinks::shipment(&mut self.connection().await?, share, sink, rows, bytes).await?)
    }

    async fn latest_run(&self, window: Uuid) -> StoreResult<Option<(Run, u32)>> {
        Ok(revisions::latest_run(&mut self.connection().await?, window).await?)
    }

    async fn unrevised(&self, share: ShareId, limit: usize) -> StoreResult<Unrevised> {
        Ok(revisions::unrevised(&mut self.connection().await?, share, limit).await?)
    }

    async fn closed_ids(&self, share: ShareId, ids: &[RecordId]) -> StoreResult<Vec<RecordId>> {
        Ok(revisions::closed_ids(&mut self.connection().await?, share, ids).await?)
    }

    async fn stored_fold(&self, subscription: i64, share: Option<i32>) -> StoreResult<StoredFold> {
        Ok(partials::stored_fold(&mut self.connection().await?, subscription, share).await?)
    }

    fn repairs(&self) -> Option<&dyn Repairs> {
        Some(self)
    }

    fn spools(&self) -> Option<&dyn Spools> {
        Some(self)
    }

    async fn needed_from(&self, stream: &str) -> StoreResult<Option<EntryId>> {
        match Admin::new(self.clone()).trim_point(stream).await {
            Ok(point) => Ok(Some(point.id)),
            Err(error) if error.code() == Code::Refused => Ok(None),
            Err(error) => Err(StoreError::Unavailable(error.to_string())),
        }
    }

    async fn prune(
        &self,
        ShareId {
            subscription,
            number,
        }: ShareId,
        retention: Duration,
        limit: usize,
    ) -> StoreResult<bool> {
        // Each statement reads the checkpoint itself. A term's own idea of it may be ahead of a journal that has gone back.
        const ORPHANS: &str = "update flowx.instance set state = 'parked', ended_at = {now},
            error = 'its window was not rebuilt, as its records were lost or no longer reach it; it has no input to redrive'
            where subscription = $1 and share = $2 and state = 'running'
            and window_end < (select watermark from flowx.checkpoint where subscription = $1 and share = $2)";
        const OLD: &str = "select id from flowx.instance
            where subscription = $1 and share = $4 and state = 'finished' and ended_at < $2
            and (window_end is null or window_end < (select watermark from flowx.checkpoint where subscription = $1 and share = $4)) order by ended_at, id limit $3";
        let mut sql = self.connection().await?;
        let orphans = sql.run(ORPHANS, (subscription, number)).await?;
        if orphans > 0 {
            tracing::error!(
                "{orphans} unfinished instances were parked, as their windows can no longer be rebuilt; `flowx instances --state parked` lists them"
            );
        }
        let before = one(sql.rows("select {now}", ()).await?)?.get::<i64>(0)? - micros(retention);
        // A finished instance is never read back from its log, so a crash between these two is harmless.
        let old = (subscription, before, limit, number);
        for table in ["log", "revision"] {
            let delete = format!("delete from flowx.{table} where instance in ({OLD})");
            sql.run(&delete, old).await?;
        }
        let instances = sql.run(&format!("delete from flowx.instance where id in ({OLD}) and not exists (select 1 from flowx.log where instance = id)"), old).await?;
        let share = ShareId {
            subscription,
            number,
        };
        let events = outbox::prune(&mut sql, share, before, limit).await?;
        let kept = revisions::prune(&mut sql, share, limit).await?;
        let bundles = bundles::prune(&mut sql, subscription, Some(number), before, limit).await?;
        let most = instances.max(events).max(kept).max(bundles.len() as u64);
        Ok(most >= limit as u64)
    }
}
