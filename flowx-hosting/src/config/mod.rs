//! Where a host reads and journals, and how it is tuned. Nothing here changes a result.

mod env;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use flowx::EventTime;
use flowx_connect::DEFAULT_IO_TIMEOUT;
use tokio::time::Instant;

use crate::journal::Store;
use crate::source::{Publisher, Source};

/// A host's source, journal and tuning.
///
/// ```no_run
/// # async fn example() -> Result<(), flowx_hosting::Error> {
/// let config = flowx_hosting::Config::from_env().await?.parallelism(16);
/// # Ok(()) }
/// ```
#[derive(Clone, Default)]
pub struct Config {
    pub(crate) store: Option<Arc<dyn Store>>,
    #[cfg(any(feature = "postgres", feature = "sqlite"))]
    database: Option<crate::Database>,
    pub(crate) source: Option<Arc<dyn Source>>,
    pub(crate) publisher: Option<Arc<dyn Publisher>>,
    keys: BTreeMap<String, String>,
    pub(crate) tuning: Tuning,
    pub(crate) virtual_clock: Option<(EventTime, Instant)>,
}

#[derive(Clone)]
pub(crate) struct Tuning {
    pub node: String,
    pub channel_capacity: usize,
    pub channel_bytes: usize,
    pub resident_records: usize,
    pub resident_bytes: usize,
    pub lease_ttl: Duration,
    pub checkpoint: Option<Duration>,
    pub parallelism: Option<u32>,
    pub transactions: usize,
    pub io_timeout: Duration,
    pub shutdown_timeout: Duration,
    pub retention: Duration,
    pub max_parked_run: u32,
    pub max_event_stream_len: Option<u64>,
    pub http: Option<String>,
    pub http_token: Option<String>,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            node: format!(
                "{}:{}",
                gethostname::gethostname().to_string_lossy(),
                std::process::id()
            ),
            channel_capacity: 32_768,
            channel_bytes: 16 << 20,
            resident_records: 5_000_000,
            resident_bytes: 1 << 30,
            lease_ttl: Duration::from_secs(10),
            checkpoint: None,
            parallelism: None,
            transactions: 16,
            io_timeout: DEFAULT_IO_TIMEOUT,
            shutdown_timeout: Duration::from_secs(20),
            retention: Duration::from_secs(7 * 86_400),
            max_parked_run: 100,
            max_event_stream_len: None,
            http: None,
            http_token: None,
        }
    }
}

impl Tuning {
    /// The settings that are out of range, each with its variable.
    pub fn problems(&self) -> Vec<String> {
        let (tick, day) = (Duration::from_millis(1), Duration::from_secs(86_400));
        let checks = [
            (
                "channel_capacity",
                (1..=1 << 24).contains(&self.channel_capacity),
                "1 to 16,777,216",
            ),
            (
                "channel_bytes",
                (1024..=1 << 32).contains(&(self.channel_bytes as u64)),
                "1KiB to 4GiB",
            ),
            (
                "resident_records",
                (1..=u32::MAX as usize / 2).contains(&self.resident_records),
                "1 to 2,147,483,647",
            ),
            ("resident_bytes", self.resident_bytes > 0, "above zero"),
            (
                "lease_ttl",
                (100 * tick..=day).contains(&self.lease_ttl),
                "100ms to 1d",
            ),
            (
                "checkpoint",
                self.checkpoint
                    .is_none_or(|every| (tick..=day).contains(&every)),
                "1ms to 1d",
            ),
            (
                "parallelism",
                self.parallelism
                    .is_none_or(|slots| (1..=flowx_spec::MAX_PARALLELISM).contains(&slots)),
                "1 to 4096",
            ),
            (
                "transactions",
                (1..=4096).contains(&self.transactions),
                "1 to 4096",
            ),
            (
                "io_timeout",
                (100 * tick..=day).contains(&self.io_timeout),
                "100ms to 1d",
            ),
            (
                "shutdown_timeout",
                self.shutdown_timeout <= day,
                "at most 1d",
            ),
            ("max_parked_run", self.max_parked_run > 0, "above zero"),
            (
                "max_event_stream_len",
                self.max_event_stream_len
                    .is_none_or(|cap| (1..=i64::MAX as u64).contains(&cap)),
                "above zero",
            ),
        ];
        let failed = checks.into_iter().filter(|(_, holds, _)| !holds);
        failed
            .map(|(name, _, range)| {
                format!("`{name}` (FLOWX_{}) must be {range}", name.to_uppercase())
            })
            .collect()
    }
}

macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident: $type:ty;)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, value: $type) -> Self {
            self.tuning.$name = value.into();
            self
        }
    )*};
}

impl Config {
    /// Default tuning, and neither source nor journal.
    pub fn new() -> Self {
        Self::default()
    }

    /// JSON Lines streams and a SQLite journal, all in `directory`, which is created if need be.
    #[cfg(all(feature = "file", feature = "sqlite"))]
    pub async fn embedded(directory: impl AsRef<std::path::Path>) -> Result<Self, crate::Error> {
        let directory = directory.as_ref();
        let database = crate::Database::sqlite(directory.join("journal.sqlite")).await?;
        Ok(Self::new()
            .streams(crate::Files::new(directory))
            .journal(database))
    }

    /// Journals in this database.
    #[cfg(any(feature = "postgres", feature = "sqlite"))]
    pub fn journal(self, database: crate::Database) -> Self {
        Self {
            store: Some(Arc::new(database.clone())),
            database: Some(database),
            ..self
        }
    }

    /// The journal's database, for your own tables.
    #[cfg(any(feature = "postgres", feature = "sqlite"))]
    pub fn database(&self) -> Result<crate::Database, crate::Error> {
        let missing = || {
            crate::Error::new(
                crate::Code::Config,
                "there is no journal; give the configuration one with `.journal`",
            )
        };
        self.database.clone().ok_or_else(missing)
    }

    /// Reads from these streams, and relays emitted events to them.
    pub fn streams(self, streams: impl Source + Publisher) -> Self {
        let streams = Arc::new(streams);
        Self {
            source: Some(streams.clone()),
            publisher: Some(streams),
            ..self
        }
    }

    /// Reads from this source. Emitted events still go where [`streams`](Self::streams) said.
    pub fn source(self, source: impl Source) -> Self {
        Self {
            source: Some(Arc::new(source)),
            ..self
        }
    }

    /// Uses the stream `key` wherever a trigger or an event says `declared`.
    pub fn map_stream(mut self, declared: impl Into<String>, key: impl Into<String>) -> Self {
        self.keys.insert(declared.into(), key.into());
        self
    }

    /// The kinds of source and journal, such as `Redis streams and a PostgreSQL journal`.
    pub fn summary(&self) -> String {
        let source = self
            .source
            .as_ref()
            .map_or("no source", |source| source.traits().name);
        let journal = self.store.as_ref().map_or("no journal".into(), |store| {
            format!("a {} journal", store.name())
        });
        format!("{source} and {journal}")
    }

    setters! {
        /// What other nodes call this one. The default is the machine's name and the process id, as in `web-1:4242`.
        node: impl Into<String>;
        /// How many entries may be read and not yet windowed, per subscription. The default is 32,768.
        channel_capacity: usize;
        /// How many bytes those may have; a page may pass its eighth of this by one entry. The default is 16 MiB.
        channel_bytes: usize;
        /// How many records, or accumulators and event ids, a subscription's open windows may hold. The default is 5,000,000.
        resident_records: usize;
        /// How many bytes those may have. The default is 1 GiB.
        resident_bytes: usize;
        /// How long a dead node keeps its subscriptions. The default is 10 s.
        lease_ttl: Duration;
        /// Overrides every trigger's `checkpoint`.
        checkpoint: Duration;
        /// Overrides every trigger's `parallelism`, and the 64 of a `Durable` flow.
        parallelism: u32;
        /// How many connections steps may use at once, across the job. The default is 16.
        transactions: usize;
        /// How long a server or the side output may take to answer before it counts as down. The default is 15 s.
        io_timeout: Duration;
        /// How long a shutdown waits for running instances. The default is 20 s.
        shutdown_timeout: Duration;
        /// How long finished instances and relayed events stay in the journal. The default is 7 days.
        retention: Duration;
        /// How many windows may be parked, with none succeeding, before their subscription stops. The default is 100.
        max_parked_run: u32;
        /// About how many entries a stream of emitted events keeps, beside those that a subscription or a consumer group still needs. By default nothing is trimmed.
        max_event_stream_len: u64;
    }

    /// Serves the routes of [`Job::router`](crate::Job::router) at `host:port` while the job runs.
    ///
    /// An address beyond loopback needs an [`http_token`](Self::http_token). Port 0 takes a free port.
    #[cfg(feature = "http")]
    pub fn http(mut self, address: impl Into<String>) -> Self {
        self.tuning.http = Some(address.into());
        self
    }

    /// Makes the server at [`http`](Self::http) ask for this [token](crate::Access::token).
    #[cfg(feature = "http")]
    pub fn http_token(mut self, token: impl Into<String>) -> Self {
        self.tuning.http_token = Some(token.into());
        self
    }

    /// Journals in a simulated store, and reads the time from tokio's clock, starting at `epoch`.
    #[doc(hidden)]
    pub fn simulated(self, store: Arc<dyn Store>, epoch: (EventTime, Instant)) -> Self {
        Self {
            store: Some(store),
            virtual_clock: Some(epoch),
            ..self
        }
    }

    pub(crate) fn key<'a>(&'a self, declared: &'a str) -> &'a str {
        self.keys.get(declared).map_or(declared, String::as_str)
    }

    pub(crate) fn now(&self) -> EventTime {
        self.virtual_clock.map_or_else(
            || SystemTime::now().into(),
            |(epoch, began)| epoch + began.elapsed(),
        )
    }
}
