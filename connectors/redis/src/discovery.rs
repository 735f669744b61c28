//! Asks the servers what they are, and which of them hold the streams.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use redis::Value;
use tokio::time::{Instant, timeout, timeout_at};

use super::address::Address;
use super::connection_string::SentinelSettings;
use super::dialer::{Dialer, Role};
use super::link::{Link, LinkError};
use super::resp::Stop;
use super::slots::{self, Shard};
use flowx_connect::SourceError;

/// How long one server may take to answer. It is under the time for which `Redis::connect` listens.
const ANSWER_LIMIT: Duration = Duration::from_millis(2_500);
/// How many nodes of a cluster are asked at once, when the usual one fails.
const ASKED_AT_ONCE: usize = 4;
/// How long the other sentinels are waited for, once enough have answered.
const GRACE: Duration = Duration::from_millis(200);

pub(super) enum Layout {
    Standalone(Address),
    Cluster(Vec<Shard>),
    /// The primary that the sentinels name.
    Elected(Address),
}

pub(super) struct Discovery {
    dialer: Arc<Dialer>,
    /// The connections that answered last time: one to a cluster, or one to each sentinel.
    links: HashMap<Address, Link>,
    /// The cluster's nodes as last seen, which stand in for seeds that have died.
    members: Vec<Address>,
    /// The latest of the sentinels' elections that is known.
    epoch: u64,
}

async fn limited<T>(
    dialer: &Dialer,
    address: &Address,
    question: impl Future<Output = Result<T, LinkError>>,
) -> Result<T, SourceError> {
    let hint = if dialer.settings.tls.is_some() {
        "; check that this is its TLS port"
    } else {
        ""
    };
    let silent = |_| {
        Err(LinkError::Busy(format!(
            "no answer in {ANSWER_LIMIT:?}{hint}"
        )))
    };
    timeout(ANSWER_LIMIT, question)
        .await
        .unwrap_or_else(silent)
        .map_err(|error| dialer.explain(address, &error))
}

/// Keeps a refusal rather than an outage, as it says what to mend.
fn note(worst: &mut Option<SourceError>, error: SourceError) {
    if worst
        .as_ref()
        .is_none_or(|worst| worst.code().is_none() && error.code().is_some())
    {
        *worst = Some(error);
    }
}

impl Discovery {
    pub fn new(dialer: Arc<Dialer>) -> Self {
        Self {
            dialer,
            links: HashMap::new(),
            members: Vec::new(),
            epoch: 0,
        }
    }

    pub async fn run(&mut self) -> Result<Layout, SourceError> {
        let dialer = self.dialer.clone();
        self.links.retain(|_, link| !link.is_stale());
        match &dialer.settings.sentinel {
            Some(sentinel) => self.ask_sentinels(&dialer, sentinel).await,
            None => self.ask_nodes(&dialer).await,
        }
    }

    async fn ask_nodes(&mut self, dialer: &Dialer) -> Result<Layout, SourceError> {
        let may_stand_alone = dialer.settings.seeds.len() == 1 && self.members.is_empty();
        let ask = |(address, link): (Address, Option<Link>)| async move {
            let answer = limited(
                dialer,
                &address,
                ask_node(dialer, &address, link, may_stand_alone),
            )
            .await;
            answer.map(|(link, layout)| (address, link, layout))
        };
        let usual: Vec<_> = self
            .links
            .drain()
            .map(|(address, link)| (address, Some(link)))
            .collect();
        let seeds = dialer
            .settings
            .seeds
            .iter()
            .filter(|seed| !self.members.contains(seed));
        let others: Vec<_> = self
            .members
            .iter()
            .chain(seeds)
            .map(|other| (other.clone(), None))
            .collect();
        let mut answers = std::pin::pin!(
            stream::iter(usual).then(ask).chain(
                stream::iter(others)
                    .map(ask)
                    .buffer_unordered(ASKED_AT_ONCE)
            )
        );
        let mut worst = None;
        while let Some(answer) = answers.next().await {
            match answer {
                Ok((address, link, layout)) => {
                    if let Layout::Cluster(shards) = &layout {
                        self.members = members(shards);
                        self.links.insert(address, link);
                    }
                    return Ok(layout);
                }
                Err(error) => note(&mut worst, error),
            }
        }
        Err(worst.unwrap_or_else(|| SourceError::unavailable("there is no server to ask")))
    }

    /// An election takes a majority of the sentinels, so any half of them includes one that took part.
    /// Fewer could be cut off together with the old primary.
    async fn ask_sentinels(
        &mut self,
        dialer: &Dialer,
        sentinel: &SentinelSettings,
    ) -> Result<Layout, SourceError> {
        let listed = dialer.settings.seeds.len();
        let mut links = std::mem::take(&mut self.links);
        let mut answers = stream::FuturesUnordered::new();
        for address in &dialer.settings.seeds {
            let question = ask_sentinel(dialer, sentinel, address, links.remove(address));
            answers.push(async move { (address, limited(dialer, address, question).await) });
        }
        let mut votes = Vec::new();
        let mut worst = None;
        let mut deadline = Instant::now() + 2 * ANSWER_LIMIT;
        while let Ok(Some((address, answer))) = timeout_at(deadline, answers.next()).await {
            match answer {
                Ok((link, epoch, primary)) => {
                    self.links.insert(address.clone(), link);
                    votes.push((epoch, primary));
                }
                Err(error) => note(&mut worst, error),
            }
            if votes.len() * 2 >= listed {
                deadline = deadline.min(Instant::now() + GRACE);
            }
        }
        let answered = votes.len();
        match (votes.into_iter().max_by_key(|(epoch, _)| *epoch), worst) {
            // An earlier epoch is old news, unless all say so: then the sentinels were set up afresh.
            (Some((epoch, primary)), _)
                if answered == listed || (answered * 2 >= listed && epoch >= self.epoch) =>
            {
                self.epoch = epoch;
                Ok(Layout::Elected(primary))
            }
            (_, Some(refusal)) if refusal.code().is_some() => Err(refusal),
            (_, worst) => Err(SourceError::unavailable(format_args!(
                "{}; {answered} of {listed} sentinels answer, which does not show who the primary is",
                worst.map_or_else(|| dialer.origin.clone(), |error| error.to_string())
            ))),
        }
    }
}

fn members(shards: &[Shard]) -> Vec<Address> {
    let all = shards
        .iter()
        .map(|shard| &shard.primary)
        .chain(shards.iter().flat_map(|shard| &shard.replicas));
    let mut seen = std::collections::HashSet::new();
    all.filter(|address| seen.insert(*address))
        .cloned()
        .collect()
}

async fn ask_node(
    dialer: &Dialer,
    address: &Address,
    link: Option<Link>,
    may_stand_alone: bool,
) -> Result<(Link, Layout), LinkError> {
    let mismatch = |why: &str| Err(LinkError::Mismatch(why.into()));
    let mut link = match link {
        Some(link) => link,
        None => match dialer.open(address).await? {
            (link, Role::ClusterNode) => link,
            (_, Role::Sentinel) => {
                return mismatch("it is a sentinel; write `redis+sentinel://host:port/name`");
            }
            (link, _) if may_stand_alone => return Ok((link, Layout::Standalone(address.clone()))),
            _ => {
                return mismatch(
                    "it is not part of a cluster; list one server, or nodes of one cluster",
                );
            }
        },
    };
    let replies = link
        .call(
            redis::pipe()
                .cmd("CLUSTER")
                .arg("INFO")
                .cmd("CLUSTER")
                .arg("SLOTS"),
        )
        .await?;
    let replies = match replies.check() {
        Err(LinkError::Refused(reply)) if reply.starts_with("NOPERM") => {
            return mismatch(
                "it is part of a cluster; grant this user CLUSTER INFO and CLUSTER SLOTS",
            );
        }
        checked => checked?,
    };
    // A node that is cut off from the others still lists the slots as they were.
    if !replies.get::<String>(0)?.contains("cluster_state:ok") {
        return Err(LinkError::Busy("it says that the cluster is down".into()));
    }
    let shards = slots::shards(address, &replies.get::<Vec<Value>>(1)?).ok_or(Stop::Garbled)?;
    Ok((link, Layout::Cluster(shards)))
}

/// Gives the epoch of the last election, and its winner.
async fn ask_sentinel(
    dialer: &Dialer,
    SentinelSettings { name, login }: &SentinelSettings,
    address: &Address,
    link: Option<Link>,
) -> Result<(Link, u64, Address), LinkError> {
    let refused = |error| match error {
        LinkError::Refused(reply) => LinkError::Mismatch(format!(
            "the sentinel refused ({reply}); check the primary's name, `sentinel_user` and `sentinel_password`"
        )),
        other => other,
    };
    let mut link = match link {
        Some(link) => link,
        None => match dialer.open_as(address, login, 0).await.map_err(refused)? {
            (link, Role::Sentinel) => link,
            _ => {
                return Err(LinkError::Mismatch(
                    "it is not a sentinel; list the sentinels' addresses".into(),
                ));
            }
        },
    };
    // During a failover, only the second reply has the new address.
    let mut questions = redis::pipe();
    questions
        .cmd("SENTINEL")
        .arg("MASTER")
        .arg(name)
        .cmd("SENTINEL")
        .arg("GET-MASTER-ADDR-BY-NAME")
        .arg(name);
    let replies = link.call(&questions).await?.check().map_err(refused)?;
    let state: HashMap<String, String> = replies.get(0)?;
    let epoch = state
        .get("config-epoch")
        .and_then(|epoch| epoch.parse().ok())
        .ok_or(Stop::Garbled)?;
    let (host, port): (String, u16) = replies.get(1)?;
    Ok((link, epoch, address.announced(&host, port)))
}
