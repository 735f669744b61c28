//! Tells a quiet stream from a replica that no longer hears from its primary.

use std::sync::Arc;
use std::time::Duration;

use redis::Pipeline;

use super::dialer::Role;
use super::link::{LinkError, Replies};
use super::node::Node;
use flowx_connect::SourceError;

/// A primary pings its replicas every ten seconds by default. A replica itself gives up only after a minute.
const LONGEST_SILENCE: u64 = 20;
/// How long a good answer holds, so that many quiet streams cost one question.
const ANSWER_HOLDS: Duration = Duration::from_millis(250);

/// Like [`check`], but content with a recent answer.
pub(super) async fn check_now_and_then(node: &Arc<Node>) -> Result<(), SourceError> {
    if node.was_current_within(ANSWER_HOLDS) {
        Ok(())
    } else {
        check(node).await
    }
}

/// Fails, with an outage, unless the server is a primary or is following one.
pub(super) async fn check(node: &Arc<Node>) -> Result<(), SourceError> {
    // A replica in a cluster redirects every read.
    if node.is_shard {
        return Ok(());
    }
    if Role::answer(&ask(node, Role::ask(&mut redis::pipe())).await?)? == Role::Replica {
        let replies = ask(node, redis::pipe().cmd("INFO").arg("replication")).await?;
        let fault = match replies.last::<String>() {
            Ok(info) => fault_in(&info),
            Err(LinkError::Refused(_)) => {
                Some("does not say whether it hears from its primary; grant this user INFO")
            }
            Err(error) => return Err(error.into()),
        };
        if let Some(fault) = fault {
            // The same name may lead to the primary by now.
            node.distrust();
            let why = format!("it is a replica that {fault}, or connect to the primary");
            return Err(node.dialer.explain(&node.address, &LinkError::Busy(why)));
        }
    }
    node.note_current();
    Ok(())
}

async fn ask(node: &Arc<Node>, commands: &Pipeline) -> Result<Replies, SourceError> {
    let mut lease = node.lease_for_page().await?;
    let replies = lease.link.call(commands).await?;
    lease.release();
    Ok(replies)
}

/// What is wrong, by a reply to `INFO replication`.
fn fault_in(info: &str) -> Option<&'static str> {
    let field = |name: &str| {
        info.lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
    };
    let silence =
        field("master_last_io_seconds_ago").and_then(|seconds| seconds.parse::<u64>().ok());
    let is_following = field("master_link_status") == Some("up")
        && silence.is_some_and(|seconds| seconds <= LONGEST_SILENCE);
    // It may have been promoted since it said that it was a replica.
    let is_current = is_following || field("role") == Some("master");
    (!is_current).then_some("is cut off from its primary; mend its link")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_that_is_up_and_silent_counts_as_cut_off() {
        let info = |seconds| {
            format!(
                "role:slave\r\nmaster_link_status:up\r\nmaster_last_io_seconds_ago:{seconds}\r\n"
            )
        };
        assert_eq!(fault_in(&info(10)), None);
        assert!(fault_in(&info(21)).is_some());
    }
}
