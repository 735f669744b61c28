//! Reads each subscribed stream through a host's own adapter, so that what works here works there.

use flowx_hosting::Redis;
use flowx_hosting::source::{Limit, Source, SourceError};

use super::{Findings, Level};
use crate::servers::Servers;
use crate::terminal::counted;

pub(super) async fn read(source: &impl Source, key: &str) -> Result<(), SourceError> {
    let mut reader = source.open(key).await?;
    let cursor = reader.earliest().await?.cursor;
    match reader.read(cursor, Limit::new(1, 1024)).await {
        // A producer may trim between the two calls, and the read was allowed all the same.
        Err(error) if error.code() != Some(flowx_hosting::Code::Trimmed) => Err(error),
        _ => Ok(()),
    }
}

/// Returns whether Redis could be reached.
pub(super) fn examine(
    servers: &Servers,
    redis: &Redis,
    keys: &[String],
    findings: &mut Findings,
) -> bool {
    // Connecting passes over an outage, and opening a stream does not.
    let any = keys.first().map_or("flowx.doctor", String::as_str);
    if let Err(error) = servers.call(redis.open(any)) {
        findings.add("redis.connection", (Level::Problem, error));
        return false;
    }
    findings.add(
        "redis.connection",
        (Level::Ok, "it accepts the credentials"),
    );
    let failure = keys
        .iter()
        .find_map(|key| Some((key, servers.call(read(redis, key)).err()?)));
    let wake = |key: &String| {
        servers
            .call(redis.ask::<redis::Value>(key, &["XREAD", "COUNT", "1", "STREAMS", key, "$"]))
            .err()
    };
    let finding = match failure {
        Some((key, error)) => (Level::Problem, format!("{key} cannot be read: {error}")),
        None if keys.is_empty() => (Level::Ok, "the journal names no stream to try".into()),
        None if let Some(error) = keys.iter().find_map(wake) => (
            Level::Warning,
            format!("new entries are noticed up to a second late, as XREAD fails: {error}"),
        ),
        None => (
            Level::Ok,
            format!(
                "{} can be read",
                counted(keys.len() as u64, "subscribed stream")
            ),
        ),
    };
    findings.add("redis.permissions", finding);
    true
}
