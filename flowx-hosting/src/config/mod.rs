//! Where a host reads and journals, and how it is tuned. Nothing here changes a result.

mod env;
mod inflow;
mod tuning;

use std::any::{Any, type_name};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use flowx::EventTime;
use flowx_engine::trigger::TriggerInput;
pub(crate) use inflow::{ConfiguredFeed, Inflow};
use tokio::time::Instant;
pub(crate) use tuning::Tuning;

use crate::feed::Feed;
use crate::journal::Store;
use crate::sink::Sink;
use crate::source::{Publisher, Source, Traits};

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
    /// By name. The default one has none.
    connections: BTreeMap<Option<String>, Connection>,
    feeds: BTreeMap<String, Arc<ConfiguredFeed>>,
    sinks: BTreeMap<String, Arc<dyn Sink>>,
    keys: BTreeMap<String, String>,
    pub(crate) tuning: Tuning,
    pub(crate) virtual_clock: Option<(EventTime, Instant)>,
}

#[derive(Clone)]
struct Connection {
    source: Arc<dyn Source>,
    /// With the traits of the system that it writes to, which need not be the source.
    publisher: Option<(Arc<dyn Publisher>, Traits)>,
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

    /// Makes these streams the default connection, from which triggers read and to which events go.
    pub fn streams(self, streams: impl Source + Publisher) -> Self {
        self.with_streams(None, streams)
    }

    /// Reads from this source. Emitted events still go where [`streams`](Self::streams) said.
    pub fn source(self, source: impl Source) -> Self {
        self.with_source(None, source)
    }

    /// Adds a connection for the inputs and events that say `connection = "name"`.
    pub fn named_streams(self, name: impl Into<String>, streams: impl Source + Publisher) -> Self {
        self.with_streams(Some(name.into()), streams)
    }

    /// Adds a connection that can only be read, for the inputs that say `connection = "name"`.
    pub fn named_source(self, name: impl Into<String>, source: impl Source) -> Self {
        self.with_source(Some(name.into()), source)
    }

    /// Has the inputs whose source has this name read a feed, unless they name a connection.
    pub fn feed(mut self, name: impl Into<String>, feed: impl Feed) -> Self {
        self.feeds
            .insert(name.into(), Arc::new(ConfiguredFeed::new(feed)));
        self
    }

    /// Adds the sink to which flows [send](flowx::builder::Builder::send) rows under this name.
    pub fn sink(mut self, name: impl Into<String>, sink: impl Sink) -> Self {
        self.sinks.insert(name.into(), Arc::new(sink));
        self
    }

    /// The default connection, if it is a `C`. A connector makes its sinks from that.
    pub fn connection<C: Source + Clone>(&self) -> Result<C, crate::Error> {
        self.connection_as(None)
    }

    /// The same for a named connection.
    pub fn named_connection<C: Source + Clone>(&self, name: &str) -> Result<C, crate::Error> {
        self.connection_as(Some(name))
    }

    fn connection_as<C: Source + Clone>(&self, name: Option<&str>) -> Result<C, crate::Error> {
        let source = self
            .source_of(name)
            .map_err(|missing| missing.error("there is no such connection"))?;
        let found = (&*source as &dyn Any).downcast_ref::<C>().cloned();
        found.ok_or_else(|| {
            let problem = format!(
                "the connection is to {}, and not a `{}`",
                source.traits().name,
                type_name::<C>()
            );
            MissingConnection(name.map(str::to_owned)).error(problem)
        })
    }

    fn with_streams(mut self, name: Option<String>, streams: impl Source + Publisher) -> Self {
        let streams = Arc::new(streams);
        let connection = Connection {
            publisher: Some((streams.clone(), streams.traits())),
            source: streams,
        };
        self.connections.insert(name, connection);
        self
    }

    fn with_source(mut self, name: Option<String>, source: impl Source) -> Self {
        let publisher = self
            .connections
            .remove(&name)
            .and_then(|earlier| earlier.publisher);
        self.connections.insert(
            name,
            Connection {
                source: Arc::new(source),
                publisher,
            },
        );
        self
    }

    /// Uses the stream `key` wherever a trigger or an event says `declared`.
    pub fn map_stream(mut self, declared: impl Into<String>, key: impl Into<String>) -> Self {
        self.keys.insert(declared.into(), key.into());
        self
    }

    /// The kinds of source and journal, such as `Redis streams and a PostgreSQL journal`.
    pub fn summary(&self) -> String {
        let sources = self
            .connections
            .values()
            .map(|connection| connection.source.traits().name)
            .chain(
                self.feeds
                    .values()
                    .map(|configured| configured.feed.traits().name),
            );
        let sources: Vec<_> = BTreeSet::from_iter(sources).into_iter().collect();
        let source = if sources.is_empty() {
            "no source".into()
        } else {
            sources.join(", ")
        };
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
        /// How many bytes of one share's rows may wait for sinks before it begins no further instance. The default is 256 MiB.
        outbox_bytes: usize;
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

    pub(crate) fn has_feed(&self, declared: &str) -> bool {
        self.feeds.contains_key(self.key(declared))
    }

    pub(crate) fn feed_of(&self, input: &TriggerInput) -> Option<Arc<ConfiguredFeed>> {
        let feed = self.feeds.get(self.key(&input.source));
        feed.filter(|_| input.connection.is_none()).cloned()
    }

    pub(crate) fn inflow_of(&self, input: &TriggerInput) -> Result<Inflow, MissingConnection> {
        match self.feed_of(input) {
            Some(feed) => Ok(Inflow::Feed(feed)),
            None => self
                .source_of(input.connection.as_deref())
                .map(Inflow::Streams),
        }
    }

    fn source_of(&self, connection: Option<&str>) -> Result<Arc<dyn Source>, MissingConnection> {
        let name = connection.map(str::to_owned);
        let found = self
            .connections
            .get(&name)
            .map(|connection| connection.source.clone());
        found.ok_or(MissingConnection(name))
    }

    pub(crate) fn publisher_of(
        &self,
        connection: Option<&str>,
    ) -> Result<Arc<dyn Publisher>, MissingConnection> {
        let name = connection.map(str::to_owned);
        let found = self
            .destination(&name)
            .map(|(publisher, _)| publisher.clone());
        found.ok_or(MissingConnection(name))
    }

    /// How the system that a connection writes to names and chooses partitions.
    pub(crate) fn publisher_traits(&self, connection: Option<&str>) -> Traits {
        let found = self.destination(&connection.map(str::to_owned));
        found.map_or(Traits::new("no connection"), |(_, traits)| *traits)
    }

    fn destination(&self, name: &Option<String>) -> Option<&(Arc<dyn Publisher>, Traits)> {
        self.connections.get(name)?.publisher.as_ref()
    }

    pub(crate) fn sink_named(&self, name: &str) -> Option<&Arc<dyn Sink>> {
        self.sinks.get(name)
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

/// The configuration lacks the connection with this name, or the default one. It prints as the way on.
pub(crate) struct MissingConnection(Option<String>);

impl MissingConnection {
    /// `problem` says what cannot be done without it.
    pub fn error(self, problem: impl fmt::Display) -> crate::Error {
        crate::Error::new(crate::Code::Config, format_args!("{problem}; {self}"))
    }
}

impl fmt::Display for MissingConnection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            None => write!(
                f,
                "set {} or {} for `Config::from_env`, use `Config::embedded`, \
                 or give the configuration `.streams` or a `.feed`",
                env::REDIS,
                env::KAFKA
            ),
            Some(name) => {
                let suffix = name.to_uppercase();
                write!(
                    f,
                    "set {}_{suffix} or {}_{suffix}, \
                     or give the configuration `.named_streams({name:?}, …)`",
                    env::REDIS,
                    env::KAFKA
                )
            }
        }
    }
}
