//! Judges each Redis primary's own settings: version, eviction and persistence. It also reads its clock.

use std::collections::HashMap;

use flowx::EventTime;
use flowx_hosting::Redis;
use redis::{FromRedisValue, InfoDict};

use super::clocks::Clock;
use super::{Findings, Level};
use crate::error::Error;
use crate::servers::Servers;

/// The server that has a key, reached as a host reaches it.
struct Server<'a> {
    servers: &'a Servers,
    redis: &'a Redis,
    key: &'a str,
}

impl Server<'_> {
    fn ask<T: FromRedisValue>(&self, words: &[&str]) -> Result<T, Error> {
        self.servers.call(self.redis.ask(self.key, words))
    }
}

fn unknown(why: impl std::fmt::Display) -> (Level, String) {
    (Level::Warning, format!("not checked: {why}"))
}

pub(super) fn examine(
    servers: &Servers,
    redis: &Redis,
    keys: &[String],
    findings: &mut Findings,
    clocks: &mut Vec<Clock>,
) {
    let primaries = match servers.call(redis.primaries()) {
        Ok(primaries) => primaries,
        Err(error) => return findings.add("redis.settings", unknown(error)),
    };
    let has_ttl = |key: &&String| {
        Server {
            servers,
            redis,
            key,
        }
        .ask::<i64>(&["PTTL", key])
        .is_ok_and(|left| left >= 0)
    };
    let mut expiring = keys.iter().find(has_ttl);
    for (address, key) in &primaries {
        let name = if primaries.len() > 1 {
            format!("Redis at {address}")
        } else {
            "Redis".into()
        };
        let mut add = |check, (level, message): (Level, String)| {
            findings.add(
                check,
                (
                    level,
                    if primaries.len() > 1 {
                        format!("{address}: {message}")
                    } else {
                        message
                    },
                ),
            );
        };
        let server = Server {
            servers,
            redis,
            key,
        };
        match server.ask::<InfoDict>(&["INFO"]) {
            Ok(info) => {
                let field = |name: &str| info.get::<String>(name).unwrap_or_default();
                add("redis.version", version(&field));
                add("redis.eviction", eviction(&field, expiring.take()));
                add("redis.persistence", persistence(&field, &server));
                if field("role") == "slave" {
                    let advice = "this is a replica, which takes no events; connect to the primary";
                    add("redis.role", (Level::Warning, advice.into()));
                }
            }
            Err(error) => add("redis.settings", unknown(error)),
        }
        let time = || {
            let (seconds, micros): (i64, i64) = server.ask(&["TIME"])?;
            Ok::<_, Error>(EventTime::from_micros(
                seconds.saturating_mul(1_000_000).saturating_add(micros),
            ))
        };
        match Clock::read(name, time) {
            Ok(clock) => clocks.push(clock),
            Err(error) => add("clocks", unknown(format_args!("Redis: {error}"))),
        }
    }
}

fn version(field: &impl Fn(&str) -> String) -> (Level, String) {
    let redis = field("redis_version");
    let valkey = field("valkey_version");
    match redis
        .split('.')
        .next()
        .and_then(|major| major.parse::<u32>().ok())
    {
        _ if !valkey.is_empty() => (Level::Ok, format!("Valkey {valkey}")),
        Some(7..) => (Level::Ok, format!("Redis {redis}")),
        Some(_) => (
            Level::Problem,
            format!(
                "Redis {redis} cannot show that nothing was lost; use Redis 7 or later, or Valkey"
            ),
        ),
        None => (Level::Warning, "the server gives no version".into()),
    }
}

fn eviction(field: &impl Fn(&str) -> String, expiring: Option<&String>) -> (Level, String) {
    let policy = field("maxmemory_policy");
    if let Some(key) = expiring {
        (
            Level::Warning,
            format!(
                "{key} has a time to live, after which the whole stream is gone; remove it with PERSIST"
            ),
        )
    } else if field("maxmemory") == "0" {
        (
            Level::Ok,
            "there is no `maxmemory`, so nothing is evicted".into(),
        )
    } else if policy == "noeviction" || policy.starts_with("volatile-") {
        (
            Level::Ok,
            format!("`{policy}` evicts no stream that has no time to live"),
        )
    } else {
        (
            Level::Warning,
            format!(
                "`maxmemory-policy` is `{policy}`, which can evict a whole stream; set it to `noeviction`"
            ),
        )
    }
}

fn persistence(field: &impl Fn(&str) -> String, server: &Server<'_>) -> (Level, String) {
    // Managed services often refuse CONFIG.
    let config = |name: &str| {
        server
            .ask::<HashMap<String, String>>(&["CONFIG", "GET", name])
            .ok()?
            .remove(name)
    };
    if ["aof_last_write_status", "rdb_last_bgsave_status"]
        .iter()
        .any(|name| field(name) == "err")
    {
        return (
            Level::Problem,
            "the last write to disk failed; check the server's disk and log".into(),
        );
    }
    if field("aof_enabled") != "1" {
        let lost = match config("save").as_deref() {
            Some("") => "every stream",
            _ => "the entries since the last snapshot, if there is one",
        };
        return (
            Level::Warning,
            format!("`appendonly` is off, so a restart can lose {lost}; turn it on"),
        );
    }
    match config("appendfsync").as_deref() {
        Some("no") => (Level::Warning, "`appendfsync` is `no`, so a power cut loses what the system has not written; set it to `everysec`".into()),
        Some(mode) => (Level::Ok, format!("`appendonly` is on, and `appendfsync` is `{mode}`")),
        None => (Level::Ok, "`appendonly` is on; `appendfsync` may not be read".into()),
    }
}
