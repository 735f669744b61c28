//! Reaching the streams and the journal as a host would, from commands that are otherwise synchronous.

use std::path::PathBuf;
use std::time::Duration;

use flowx_hosting::source::Source;
use flowx_hosting::{Config, Database, Kafka, Redis};

use crate::error::Error;

pub const REDIS: &str = "FLOWX_REDIS_CONNECTION";
pub const KAFKA: &str = "FLOWX_KAFKA_CONNECTION";
pub const POSTGRES: &str = "FLOWX_POSTGRES_CONNECTION";
/// A host waits out an outage; a person at a terminal wants to hear of it.
const TIME_LIMIT: Duration = Duration::from_secs(90);

pub fn variable(name: &str) -> Result<Option<String>, Error> {
    match std::env::var(name) {
        Ok(value) => Ok(Some(value.trim().to_owned()).filter(|value| !value.is_empty())),
        Err(std::env::VarError::NotPresent) => Ok(None),
        Err(std::env::VarError::NotUnicode(_)) => {
            Err(Error::invalid(format_args!("{name} is not UTF-8")))
        }
    }
}

/// The variable of a named connection, or of the default one. `kind` is [`REDIS`] or [`KAFKA`].
pub fn connection_variable(kind: &str, connection: Option<&str>) -> String {
    match connection {
        Some(name) => format!("{kind}_{}", name.to_uppercase()),
        None => kind.to_owned(),
    }
}

/// The server of a connection.
pub enum Streams {
    Redis(Redis),
    Kafka(Kafka),
}

impl Streams {
    pub fn source(&self) -> &dyn Source {
        match self {
            Self::Redis(redis) => redis,
            Self::Kafka(kafka) => kafka,
        }
    }

    pub fn into_config(self) -> Config {
        match self {
            Self::Redis(redis) => Config::new().streams(redis),
            Self::Kafka(kafka) => Config::new().streams(kafka),
        }
    }
}

/// Runs calls to servers, one at a time.
pub struct Servers(tokio::runtime::Runtime);

impl Servers {
    pub fn new() -> Result<Self, Error> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        runtime
            .map(Self)
            .map_err(|error| Error::System(format!("cannot start networking: {error}")))
    }

    pub fn call<T>(
        &self,
        call: impl Future<Output = Result<T, impl Into<flowx_hosting::Error>>>,
    ) -> Result<T, Error> {
        match self
            .0
            .block_on(async { tokio::time::timeout(TIME_LIMIT, call).await })
        {
            Ok(answer) => answer.map_err(|error| Error::Host(error.into())),
            Err(_) => Err(Error::System(format!(
                "the server gave no answer in {TIME_LIMIT:?}; check that it is up"
            ))),
        }
    }

    /// Runs a call of any length, each of whose statements has a time limit of its own.
    pub fn call_at_length<T>(
        &self,
        call: impl Future<Output = Result<T, flowx_hosting::Error>>,
    ) -> Result<T, Error> {
        Ok(self.0.block_on(call)?)
    }

    /// The server of a named connection, or of the default one.
    pub fn streams(&self, connection: Option<&str>) -> Result<Streams, Error> {
        let redis = connection_variable(REDIS, connection);
        let kafka = connection_variable(KAFKA, connection);
        match (variable(&redis)?, variable(&kafka)?) {
            (Some(address), None) => self
                .call(Redis::connect_as(&redis, &address))
                .map(Streams::Redis),
            (None, Some(address)) => self
                .call(Kafka::connect_as(&kafka, &address))
                .map(Streams::Kafka),
            (None, None) => Err(Error::invalid(format_args!(
                "{redis} is not set; set it to `host:port` or a `redis://` URL, or set {kafka}"
            ))),
            (Some(_), Some(_)) => Err(Error::invalid(format_args!(
                "{redis} and {kafka} name the same connection; unset one, or add `_NAME` to it"
            ))),
        }
    }

    /// The PostgreSQL journal, or else the embedded one, which is never created here.
    pub fn journal(&self) -> Result<Database, Error> {
        self.open_journal(false)
    }

    /// The same, but a missing embedded journal is created.
    pub fn journal_or_new(&self) -> Result<Database, Error> {
        self.open_journal(true)
    }

    fn open_journal(&self, may_create: bool) -> Result<Database, Error> {
        if let Some(connection) = variable(POSTGRES)? {
            return self.call(Database::postgres_as(POSTGRES, &connection));
        }
        let directory =
            PathBuf::from(variable("FLOWX_DATA_DIR")?.unwrap_or_else(|| ".flowx".into()));
        let file = directory.join("journal.sqlite");
        if !may_create && !file.is_file() {
            return Err(Error::invalid(format_args!(
                "there is no journal at {}; set {POSTGRES}, or FLOWX_DATA_DIR to the host's directory",
                file.display()
            )));
        }
        self.call(Database::sqlite(file))
    }
}
