//! Reading a [`Config`] from `FLOWX_*` variables.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::str::FromStr;

use flowx_spec::{check_connection, parse_duration, parse_size};

use super::Config;
use crate::{Code, Error};

pub(super) const REDIS: &str = "FLOWX_REDIS_CONNECTION";
pub(super) const KAFKA: &str = "FLOWX_KAFKA_CONNECTION";
const POSTGRES: &str = "FLOWX_POSTGRES_CONNECTION";

fn invalid(name: &str, why: impl Display) -> Error {
    Error::new(Code::Config, format_args!("{name}: {why}"))
}

/// The environment, or what a caller gives in its place.
struct Variables(BTreeMap<OsString, OsString>);

impl Variables {
    /// A variable's value. An empty one counts as unset.
    fn get(&self, name: &str) -> Result<Option<String>, Error> {
        let Some(value) = self.0.get(OsStr::new(name)) else {
            return Ok(None);
        };
        let value = value
            .to_str()
            .ok_or_else(|| invalid(name, "it is not UTF-8"))?;
        Ok(Some(value.trim().to_owned()).filter(|value| !value.is_empty()))
    }

    fn set<T: Into<S>, S, E: Display>(
        &self,
        setting: &mut S,
        name: &str,
        parse: fn(&str) -> Result<T, E>,
    ) -> Result<(), Error> {
        if let Some(text) = self.get(name)? {
            *setting = parse(&text).map_err(|why| invalid(name, why))?.into();
        }
        Ok(())
    }
}

fn count<T: FromStr>(text: &str) -> Result<T, String> {
    text.replace('_', "")
        .parse()
        .map_err(|_| format!("{text:?} is not a count; write a whole number"))
}

impl Config {
    /// Reads the connections and the tuning from the environment.
    ///
    /// With `FLOWX_POSTGRES_CONNECTION`, and `FLOWX_REDIS_CONNECTION` or `FLOWX_KAFKA_CONNECTION`, it uses those
    /// servers. A host that reads only feeds needs the first alone. With none it is embedded, in `FLOWX_DATA_DIR` (default `.flowx`). `FLOWX_REDIS_CONNECTION_BILLING`
    /// adds the connection `billing`, and so on. A connection string that does not
    /// parse or authenticate is an error; a server that is down is not, as the host waits for it.
    pub async fn from_env() -> Result<Self, Error> {
        Self::from_variables(std::env::vars_os().collect()).await
    }

    /// Does what [`from_env`](Self::from_env) does, with these variables in place of the environment.
    pub async fn from_variables(variables: BTreeMap<OsString, OsString>) -> Result<Self, Error> {
        let variables = Variables(variables);
        let tuned = Self::new().tuned_by(&variables)?;
        let servers = servers(&variables)?;
        let default = servers.iter().find(|server| server.name.is_none());
        let both = |unset, set| {
            invalid(
                unset,
                format!("it is not set, although {set} is; set both, or neither to run embedded"),
            )
        };
        let mut config = match (variables.get(POSTGRES)?, default) {
            (None, Some(default)) => return Err(both(POSTGRES, default.variable.as_str())),
            (None, None) => embedded(variables.get("FLOWX_DATA_DIR")?).await?,
            (Some(postgres), _) => on_postgres(&postgres).await?,
        };
        for server in servers {
            config = match server.kind {
                KAFKA => with_kafka(config, server).await?,
                _ => with_redis(config, server).await?,
            };
        }
        Ok(Self {
            tuning: tuned.tuning,
            ..config
        })
    }

    /// Overrides each tuning option whose variable is set: `lease_ttl` by `FLOWX_LEASE_TTL`, and so on.
    pub fn tuning_from_env(self) -> Result<Self, Error> {
        self.tuned_by(&Variables(std::env::vars_os().collect()))
    }

    fn tuned_by(mut self, variables: &Variables) -> Result<Self, Error> {
        let tuning = &mut self.tuning;
        variables.set(&mut tuning.node, "FLOWX_NODE", String::from_str)?;
        variables.set(
            &mut tuning.channel_capacity,
            "FLOWX_CHANNEL_CAPACITY",
            count::<usize>,
        )?;
        variables.set(&mut tuning.channel_bytes, "FLOWX_CHANNEL_BYTES", parse_size)?;
        variables.set(
            &mut tuning.resident_records,
            "FLOWX_RESIDENT_RECORDS",
            count::<usize>,
        )?;
        variables.set(
            &mut tuning.resident_bytes,
            "FLOWX_RESIDENT_BYTES",
            parse_size,
        )?;
        variables.set(&mut tuning.outbox_bytes, "FLOWX_OUTBOX_BYTES", parse_size)?;
        variables.set(&mut tuning.lease_ttl, "FLOWX_LEASE_TTL", parse_duration)?;
        variables.set(&mut tuning.checkpoint, "FLOWX_CHECKPOINT", parse_duration)?;
        variables.set(&mut tuning.parallelism, "FLOWX_PARALLELISM", count::<u32>)?;
        variables.set(
            &mut tuning.transactions,
            "FLOWX_TRANSACTIONS",
            count::<usize>,
        )?;
        variables.set(&mut tuning.io_timeout, "FLOWX_IO_TIMEOUT", parse_duration)?;
        variables.set(
            &mut tuning.shutdown_timeout,
            "FLOWX_SHUTDOWN_TIMEOUT",
            parse_duration,
        )?;
        variables.set(&mut tuning.retention, "FLOWX_RETENTION", parse_duration)?;
        variables.set(
            &mut tuning.max_parked_run,
            "FLOWX_MAX_PARKED_RUN",
            count::<u32>,
        )?;
        variables.set(
            &mut tuning.max_event_stream_len,
            "FLOWX_MAX_EVENT_STREAM_LEN",
            count::<u64>,
        )?;
        variables.set(&mut tuning.http, "FLOWX_HTTP", String::from_str)?;
        variables.set(&mut tuning.http_token, "FLOWX_HTTP_TOKEN", String::from_str)?;
        match &tuning.problems()[..] {
            [] => Ok(self),
            problems => Err(Error::new(Code::Config, problems.join("; "))),
        }
    }
}

/// A variable that names a server of streams.
struct Server {
    /// The variable that gives the default connection to such a server.
    kind: &'static str,
    variable: String,
    /// The connection's name; `None` for the default one.
    name: Option<String>,
    #[cfg_attr(not(any(feature = "kafka", feature = "redis")), expect(dead_code))]
    address: String,
}

fn servers(variables: &Variables) -> Result<Vec<Server>, Error> {
    let mut found = Vec::<Server>::new();
    for key in variables.0.keys().filter_map(|key| key.to_str()) {
        let Some(server) = server(key.to_owned(), variables)? else {
            continue;
        };
        if let Some(other) = found.iter().find(|other| other.name == server.name) {
            let why = format!(
                "it names the same connection as {}; add `_NAME` to one of them, and `connection = \"name\"` to its inputs",
                other.variable
            );
            return Err(invalid(&server.variable, why));
        }
        found.push(server);
    }
    Ok(found)
}

fn server(key: String, variables: &Variables) -> Result<Option<Server>, Error> {
    let is_kind = |kind: &&str| key == *kind || key.starts_with(&format!("{kind}_"));
    let Some(kind) = [REDIS, KAFKA].into_iter().find(is_kind) else {
        return Ok(None);
    };
    let name = key.get(kind.len() + 1..).map(str::to_lowercase);
    if let Some(name) = &name {
        check_connection(name).map_err(|why| invalid(&key, why))?;
    }
    Ok(variables.get(&key)?.map(|address| Server {
        kind,
        variable: key,
        name,
        address,
    }))
}

#[cfg(feature = "redis")]
async fn with_redis(config: Config, server: Server) -> Result<Config, Error> {
    let redis = crate::Redis::connect_as(&server.variable, &server.address).await?;
    Ok(config.with_streams(server.name, redis))
}

#[cfg(not(feature = "redis"))]
async fn with_redis(_: Config, server: Server) -> Result<Config, Error> {
    Err(invalid(&server.variable, NEEDS_FEATURES))
}

#[cfg(feature = "kafka")]
async fn with_kafka(config: Config, server: Server) -> Result<Config, Error> {
    let kafka = crate::Kafka::connect_as(&server.variable, &server.address).await?;
    Ok(config.with_streams(server.name, kafka))
}

#[cfg(not(feature = "kafka"))]
async fn with_kafka(_: Config, server: Server) -> Result<Config, Error> {
    Err(invalid(
        &server.variable,
        "this build cannot use it; enable the `kafka` and `postgres` features of flowx-hosting",
    ))
}

#[cfg(feature = "postgres")]
async fn on_postgres(address: &str) -> Result<Config, Error> {
    Ok(Config::new().journal(crate::Database::postgres_as(POSTGRES, address).await?))
}

#[cfg(not(feature = "postgres"))]
async fn on_postgres(_: &str) -> Result<Config, Error> {
    Err(invalid(POSTGRES, NEEDS_FEATURES))
}

#[cfg(not(all(feature = "redis", feature = "postgres")))]
const NEEDS_FEATURES: &str =
    "this build cannot use it; enable the `redis` and `postgres` features of flowx-hosting";

#[cfg(all(feature = "file", feature = "sqlite"))]
async fn embedded(directory: Option<String>) -> Result<Config, Error> {
    Config::embedded(directory.unwrap_or_else(|| ".flowx".into())).await
}

#[cfg(not(all(feature = "file", feature = "sqlite")))]
async fn embedded(_: Option<String>) -> Result<Config, Error> {
    Err(invalid(
        REDIS,
        format_args!("set it and {POSTGRES}, or enable the `embedded` feature of flowx-hosting"),
    ))
}
