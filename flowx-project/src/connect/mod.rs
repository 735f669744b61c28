//! Makes the connectors that a project names. Its tree has been checked, so each key here has its form.

mod feeds;
mod print;
mod side_output;
mod sinks;
mod statics;

use std::collections::BTreeMap;
use std::path::Path;

pub(crate) use feeds::{feed_delivery, file_feed, is_finite};
use flowx_hosting::{ClickHouse, Code, Config, Error, Kafka, Postgres, Redis, Remote};
pub(crate) use print::Print;
pub(crate) use side_output::{Diverted, SideOutputs};
pub(crate) use sinks::sink_delivery;
pub(crate) use statics::read_table;

use crate::file::{CONNECTION_KINDS, Node, resolve};

const KAFKA: &str = "FLOWX_KAFKA_CONNECTION";

/// A project's databases, and where its files are.
pub(crate) struct Connectors<'a> {
    folder: &'a Path,
    /// The connection string of the database of tables that name no connection, if not the usual variable's.
    database: Option<&'a str>,
    postgres: BTreeMap<&'a str, Postgres>,
    clickhouse: BTreeMap<&'a str, ClickHouse>,
}

impl<'a> Connectors<'a> {
    /// Opens each connection, and adds those of streams to `config`.
    pub async fn open(
        root: &'a Node,
        folder: &'a Path,
        database: Option<&'a str>,
        mut config: Config,
    ) -> Result<(Self, Config), Error> {
        let mut connectors = Self {
            folder,
            database,
            postgres: BTreeMap::new(),
            clickhouse: BTreeMap::new(),
        };
        for member in root.members("connections") {
            let Some((kind, address)) = member.node.kind(CONNECTION_KINDS) else {
                continue;
            };
            let name = &*member.name;
            let origin = format!("the connection `{name}`");
            let address = resolve(address, folder)?;
            match kind {
                "redis" => {
                    config = config.named_streams(name, Redis::connect_as(&origin, &address).await?)
                }
                "kafka" => {
                    config = config.named_streams(name, Kafka::connect_as(&origin, &address).await?)
                }
                "provided_by" => {}
                "postgres" => {
                    _ = connectors
                        .postgres
                        .insert(name, Postgres::connect_as(&origin, &address).await?)
                }
                _ => {
                    _ = connectors
                        .clickhouse
                        .insert(name, ClickHouse::connect(&address).await?)
                }
            }
        }
        Ok((connectors, config))
    }

    async fn postgres(&self, options: &Node) -> Result<Postgres, Error> {
        match options
            .text("connection")
            .and_then(|name| self.postgres.get(name))
        {
            Some(named) => Ok(named.clone()),
            None => match self.database {
                Some(address) => Postgres::connect_as("the database", address).await,
                None => Postgres::from_env().await,
            },
        }
    }

    async fn clickhouse(&self, options: &Node) -> Result<ClickHouse, Error> {
        match options
            .text("connection")
            .and_then(|name| self.clickhouse.get(name))
        {
            Some(named) => Ok(named.clone()),
            None => ClickHouse::from_env().await,
        }
    }

    async fn kafka(&self, options: &Node, config: &Config) -> Result<Kafka, Error> {
        if let Some(name) = options.text("connection") {
            return config.named_connection(name);
        }
        match (config.connection(), std::env::var(KAFKA)) {
            (Ok(default), _) => Ok(default),
            // A batch has streams of its own.
            (Err(_), Ok(address)) => Kafka::connect_as(KAFKA, &address).await,
            (Err(_), Err(_)) => Err(Error::new(
                Code::Config,
                format_args!("a sink needs Kafka; set {KAFKA}, or give the sink a `connection`"),
            )),
        }
    }

    fn secret(&self, options: &Node, key: &str) -> Result<Option<String>, Error> {
        options
            .get(key)
            .map(|secret| resolve(secret, self.folder))
            .transpose()
    }

    fn remote(&self, address: &Node, options: &Node) -> Result<Remote, Error> {
        let mut remote = Remote::new(&resolve(address, self.folder)?)?;
        for header in options.members("headers") {
            remote = remote.header(&header.name, &resolve(&header.node, self.folder)?)?;
        }
        if let Some(token) = self.secret(options, "bearer")? {
            remote = remote.bearer(&token)?;
        }
        Ok(remote.with(
            options.text("ca").map(|file| self.folder.join(file)),
            Remote::ca,
        ))
    }
}

/// Calls a builder's method only for an option that is given.
trait With: Sized {
    fn with<T>(self, given: impl IntoIterator<Item = T>, set: impl FnMut(Self, T) -> Self) -> Self {
        given.into_iter().fold(self, set)
    }

    fn with_if(self, is_given: bool, set: impl FnOnce(Self) -> Self) -> Self {
        if is_given { set(self) } else { self }
    }
}

impl<B> With for B {}
