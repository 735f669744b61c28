//! Judges a Redis server's own settings: version, eviction and persistence. It also reads its clock.

use std::time::Duration;

use flowx::EventTime;
use redis::{Client, Connection, InfoDict, RedisResult};

use super::clocks::Clock;
use super::{Findings, Level};

const PATIENCE: Duration = Duration::from_secs(5);

/// No error here quotes the connection string, which may hold a password.
fn connect(connection: &str) -> Result<Connection, String> {
    const OTHER: &str = "only a single server without TLS is examined";
    let url = match connection.split_once("://") {
        None => format!("redis://{connection}"),
        Some(("redis" | "valkey" | "unix" | "redis+unix" | "valkey+unix", _)) => connection.to_owned(),
        Some(_) => return Err(OTHER.into()),
    };
    let client = Client::open(url).map_err(|_| OTHER)?;
    let connected = client.get_connection_with_timeout(PATIENCE).and_then(|connection| {
        connection.set_read_timeout(Some(PATIENCE))?;
        connection.set_write_timeout(Some(PATIENCE)).map(|()| connection)
    });
    connected.map_err(|error| error.to_string())
}

pub(super) fn examine(connection: &str, keys: &[String], findings: &mut Findings, clocks: &mut Vec<Clock>) {
    let unknown = |why: String| (Level::Warning, format!("not checked: {why}"));
    let mut server = match connect(connection) {
        Ok(server) => server,
        Err(why) => return findings.add("redis.settings", unknown(why)),
    };
    match redis::cmd("INFO").query::<InfoDict>(&mut server) {
        Ok(info) => {
            let field = |name: &str| info.get::<String>(name).unwrap_or_default();
            findings.add("redis.version", version(&field));
            findings.add("redis.eviction", eviction(&field, expiring(&mut server, keys)));
            findings.add("redis.persistence", persistence(&field, &mut server));
            if field("role") == "slave" {
                let advice = "this is a replica, which takes no events; connect to the primary";
                findings.add("redis.role", (Level::Warning, advice));
            }
        }
        Err(error) => findings.add("redis.settings", unknown(error.to_string())),
    }
    let time = || -> RedisResult<EventTime> {
        let (seconds, micros): (i64, i64) = redis::cmd("TIME").query(&mut server)?;
        Ok(EventTime::from_micros(seconds.saturating_mul(1_000_000).saturating_add(micros)))
    };
    match Clock::read("Redis", time) {
        Ok(clock) => clocks.push(clock),
        Err(error) => findings.add("clocks", unknown(format!("Redis: {error}"))),
    }
}

/// The first of these keys that is known to have a time to live.
fn expiring<'a>(server: &mut Connection, keys: &'a [String]) -> Option<&'a String> {
    keys.iter().find(|key| redis::cmd("PTTL").arg(key).query::<i64>(server).is_ok_and(|left| left >= 0))
}

fn version(field: &impl Fn(&str) -> String) -> (Level, String) {
    let (redis, valkey) = (field("redis_version"), field("valkey_version"));
    match redis.split('.').next().and_then(|major| major.parse::<u32>().ok()) {
        _ if !valkey.is_empty() => (Level::Ok, format!("Valkey {valkey}")),
        Some(7..) => (Level::Ok, format!("Redis {redis}")),
        Some(_) => (
            Level::Problem,
            format!("Redis {redis} cannot show that nothing was lost; use Redis 7 or later, or Valkey"),
        ),
        None => (Level::Warning, "the server gives no version".into()),
    }
}

fn eviction(field: &impl Fn(&str) -> String, expiring: Option<&String>) -> (Level, String) {
    let policy = field("maxmemory_policy");
    if let Some(key) = expiring {
        (
            Level::Warning,
            format!("{key} has a time to live, after which the whole stream is gone; remove it with PERSIST"),
        )
    } else if field("maxmemory") == "0" {
        (Level::Ok, "there is no `maxmemory`, so nothing is evicted".into())
    } else if policy == "noeviction" || policy.starts_with("volatile-") {
        (Level::Ok, format!("`{policy}` evicts no stream that has no time to live"))
    } else {
        (
            Level::Warning,
            format!(
                "`maxmemory-policy` is `{policy}`, which can evict a whole stream; set it to `noeviction`"
            ),
        )
    }
}

fn persistence(field: &impl Fn(&str) -> String, server: &mut Connection) -> (Level, String) {
    // Managed services often refuse CONFIG.
    let mut config = |name: &str| {
        redis::cmd("CONFIG")
            .arg("GET")
            .arg(name)
            .query::<std::collections::HashMap<String, String>>(server)
            .ok()?
            .remove(name)
    };
    if ["aof_last_write_status", "rdb_last_bgsave_status"].iter().any(|name| field(name) == "err") {
        return (Level::Problem, "the last write to disk failed; check the server's disk and log".into());
    }
    if field("aof_enabled") != "1" {
        let lost = match config("save").as_deref() {
            Some("") => "every stream",
            _ => "the entries since the last snapshot, if there is one",
        };
        return (Level::Warning, format!("`appendonly` is off, so a restart can lose {lost}; turn it on"));
    }
    match config("appendfsync").as_deref() {
        Some("no") => (Level::Warning, "`appendfsync` is `no`, so a power cut loses what the system has not written; set it to `everysec`".into()),
        Some(mode) => (Level::Ok, format!("`appendonly` is on, and `appendfsync` is `{mode}`")),
        None => (Level::Ok, "`appendonly` is on; `appendfsync` may not be read".into()),
    }
}
