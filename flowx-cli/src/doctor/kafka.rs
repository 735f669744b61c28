//! Examines a Kafka cluster, and the topics that subscriptions read.

use std::collections::BTreeMap;

use flowx_hosting::Kafka;
use flowx_hosting::source::Source;
use flowx_spec::format_duration;

use super::{Findings, Level, streams};
use crate::error::Error;
use crate::servers::Servers;
use crate::terminal::counted;

/// A host that is down for longer than a topic's retention loses records, and a weekend is this long.
const SAFE_RETENTION_MILLIS: i64 = 3 * 24 * 3_600_000;

pub(super) fn examine(servers: &Servers, kafka: &Kafka, keys: &[String], findings: &mut Findings) {
    match servers.call(kafka.brokers()) {
        Ok(brokers) => {
            let message = format!(
                "it accepts the credentials, and has {}",
                counted(brokers as u64, "broker")
            );
            findings.add("kafka.connection", (Level::Ok, message));
        }
        Err(error) => return findings.add("kafka.connection", (Level::Problem, error)),
    }
    // Permissions and settings belong to a topic, so one of its partitions stands for all.
    let topics = keys
        .iter()
        .map(|key| (key.split('/').next().unwrap_or(key), key));
    for (topic, partition) in BTreeMap::from_iter(topics) {
        let finding = examine_topic(servers, kafka, topic, partition);
        let (level, message) =
            finding.unwrap_or_else(|error| (Level::Problem, format!("cannot be read: {error}")));
        findings.add("kafka.topic", (level, format!("{topic} {message}")));
    }
}

fn examine_topic(
    servers: &Servers,
    kafka: &Kafka,
    topic: &str,
    partition: &str,
) -> Result<(Level, String), Error> {
    if servers.call(kafka.partitions(topic))?.is_none() {
        return Ok((Level::Warning, "does not exist".into()));
    }
    servers.call(streams::read(kafka, partition))?;
    let setting = |name| servers.call(kafka.topic_setting(topic, name));
    let Some(policy) = setting("cleanup.policy")? else {
        let advice = "can be read, and its settings cannot; give this user `DescribeConfigs`, without which a replaced log may pass for a compacted one";
        return Ok((Level::Warning, advice.into()));
    };
    if setting("unclean.leader.election.enable")?.as_deref() == Some("true") {
        let advice = "allows unclean leader elections, which can take back records that were read; turn `unclean.leader.election.enable` off";
        return Ok((Level::Warning, advice.into()));
    }
    let retention = setting("retention.ms")?.and_then(|millis| millis.parse().ok());
    // Kafka writes "no limit" as -1.
    Ok(match retention.filter(|_| policy.contains("delete")) {
        Some(millis @ 0..SAFE_RETENTION_MILLIS) => (
            Level::Warning,
            format!(
                "keeps records for {}, so a longer outage loses some; raise `retention.ms`",
                format_duration(millis * 1_000)
            ),
        ),
        _ => (Level::Ok, "can be read".into()),
    })
}
