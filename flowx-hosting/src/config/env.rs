//! Reading a [`Config`] from `FLOWX_*` variables.

use std::fmt::Display;
use std::str::FromStr;

use flowx_spec::{parse_duration, parse_size};

use super::Config;
use crate::{Code, Error};

const REDIS: &str = "FLOWX_REDIS_CONNECTION";
const POSTGRES: &str = "FLOWX_POSTGRES_CONNECTION";

fn invalid(name: &str, why: impl Display) -> Error {
    Error::new(Code::Config, format_args!("{name}: {why}"))
}

/// A variable's value. An empty one counts as unset.
fn variable(name: &str) -> Result<Option<String>, Error> {
    match std::env::var(name) {
        Ok(value) => Ok(Some(value.trim().to_owned()).filter(|value| !value.is_empty())),
        Err(std::env::VarError::NotPresent) => Ok(None),
        Err(std::env::VarError::NotUnicode(_)) => Err(invalid(name, "it is not UTF-8")),
    }
}

fn set<T: Into<S>, S, E: Display>(
    setting: &mut S,
    name: &str,
    parse: fn(&str) -> Result<T, E>,
) -> Result<(), Error> {
    if let Some(text) = variable(name)? {
        *setting = parse(&text).map_err(|why| invalid(name, why))?.into();
    }
    Ok(())
}

fn count<T: FromStr>(text: &str) -> Result<T, String> {
    text.replace('_', "")
        .parse()
        .map_err(|_| format!("{text:?} is not a count; write a whole number"))
}

impl Config {
    /// Reads the connections and the tuning from the environment.
    ///
    /// With `FLOWX_REDIS_CONNECTION` and `FLOWX_POSTGRES_CONNECTION` it uses those servers. With
    /// neither it is embedded, in `FLOWX_DATA_DIR` (default `.flowx`). A connection string that does
    /// not parse or authenticate is an error; a server that is down is not, as the host waits for it.
    pub async fn from_env() -> Result<Self, Error> {
        let tuned = Self::new().tuning_from_env()?;
        let connected = match (variable(REDIS)?, variable(POSTGRES)?) {
            (Some(redis), Some(postgres)) => servers(&redis, &postgres).await?,
            (None, None) => embedded().await?,
            (redis, _) => {
                let (set, unset) = if redis.is_some() {
                    (REDIS, POSTGRES)
                } else {
                    (POSTGRES, REDIS)
                };
                return Err(invalid(
                    unset,
                    format_args!(
                        "it is not set, although {set} is; set both, or neither to run embedded"
                    ),
                ));
            }
        };
        Ok(Self {
            tuning: tuned.tuning,
            ..connected
        })
    }

    /// Overrides each tuning option whose variable is set: `lease_ttl` by `FLOWX_LEASE_TTL`, and so on.
    pub fn tuning_from_env(mut self) -> Result<Self, Error> {
        let tuning = &mut self.tuning;
        set(&mut tuning.node, "FLOWX_NODE", String::from_str)?;
        set(
            &mut tuning.channel_capacity,
            "FLOWX_CHANNEL_CAPACITY",
            count::<usize>,
        )?;
        set(&mut tuning.channel_bytes, "FLOWX_CHANNEL_BYTES", parse_size)?;
        set(
            &mut tuning.resident_records,
            "FLOWX_RESIDENT_RECORDS",
            count::<usize>,
        )?;
        set(
            &mut tuning.resident_bytes,
            "FLOWX_RESIDENT_BYTES",
            parse_size,
        )?;
        set(&mut tuning.lease_ttl, "FLOWX_LEASE_TTL", parse_duration)?;
        set(&mut tuning.checkpoint, "FLOWX_CHECKPOINT", parse_duration)?;
        set(&mut tuning.parallelism, "FLOWX_PARALLELISM", count::<u32>)?;
        set(
            &mut tuning.transactions,
            "FLOWX_TRANSACTIONS",
            count::<usize>,
        )?;
        set(&mut tuning.io_timeout, "FLOWX_IO_TIMEOUT", parse_duration)?;
        set(
            &mut tuning.shutdown_timeout,
            "FLOWX_SHUTDOWN_TIMEOUT",
            parse_duration,
        )?;
        set(&mut tuning.retention, "FLOWX_RETENTION", parse_duration)?;
        set(
            &mut tuning.max_parked_run,
            "FLOWX_MAX_PARKED_RUN",
            count::<u32>,
        )?;
        set(
            &mut tuning.max_event_stream_len,
            "FLOWX_MAX_EVENT_STREAM_LEN",
            count::<u64>,
        )?;
        set(&mut tuning.http, "FLOWX_HTTP", String::from_str)?;
        set(&mut tuning.http_token, "FLOWX_HTTP_TOKEN", String::from_str)?;
        match &tuning.problems()[..] {
            [] => Ok(self),
            problems => Err(Error::new(Code::Config, problems.join("; "))),
        }
    }
}

#[cfg(all(feature = "redis", feature = "postgres"))]
async fn servers(redis: &str, postgres: &str) -> Result<Config, Error> {
    let (redis, database) = tokio::try_join!(
        crate::Redis::connect_as(REDIS, redis),
        crate::Database::postgres_as(POSTGRES, postgres)
    )?;
    Ok(Config::new().streams(redis).journal(database))
}

#[cfg(not(all(feature = "redis", feature = "postgres")))]
async fn servers(_: &str, _: &str) -> Result<Config, Error> {
    Err(invalid(
        REDIS,
        "this build cannot use it; enable the `redis` and `postgres` features of flowx-hosting",
    ))
}

#[cfg(all(feature = "file", feature = "sqlite"))]
async fn embedded() -> Result<Config, Error> {
    Config::embedded(variable("FLOWX_DATA_DIR")?.unwrap_or_else(|| ".flowx".into())).await
}

#[cfg(not(all(feature = "file", feature = "sqlite")))]
async fn embedded() -> Result<Config, Error> {
    Err(invalid(
        REDIS,
        format_args!("set it and {POSTGRES}, or enable the `embedded` feature of flowx-hosting"),
    ))
}
