//! Redis streams, on one server, a cluster or a primary that sentinels elect.
//!
//! The connections and the parser of pages are FlowX's own. The `redis` crate encodes commands, and decodes other replies.

mod address;
mod connection_string;
mod count_ahead;
mod count_behind;
mod dialer;
mod discovery;
mod fetcher;
mod link;
mod node;
mod pace;
mod page_size;
mod proof;
mod publisher;
mod reader;
mod replica;
mod request;
#[doc(hidden)]
pub mod resp;
mod slots;
mod thread;
mod tls;
mod topology;
mod waker;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use flowx::EntryId;
use redis::{Cmd, FromRedisValue, Pipeline};
use tokio::runtime::Handle;

use dialer::Dialer;
use flowx_connect::{Code, Error};
use flowx_connect::{Reader, Source, SourceError, Traits};
use link::{LinkError, Replies};
use page_size::Ceiling;
use thread::ReaderThread;
use topology::{Route, Topology};

/// Redis 7 or Valkey, as a source of streams and a target for events: one server, a cluster, or a primary under Sentinel.
///
/// Clones share one thread, and at most ten connections to each server however many streams they read.
#[derive(Clone)]
pub struct Redis(Arc<Inner>);

struct Inner {
    topology: Arc<Topology>,
    thread: ReaderThread,
    ceiling: Arc<Ceiling>,
}

impl Redis {
    /// Connects by one of these forms. `rediss` in place of `redis` adds TLS, and `?ca=FILE` a private authority.
    ///
    /// | Form | Reaches |
    /// |---|---|
    /// | `host:port`, `redis://user:password@host:port/0` | one server, or the cluster that it belongs to |
    /// | `redis://host:port,host:port` | a cluster, through any of these nodes |
    /// | `redis+sentinel://user:password@host:port,host:port/name/0` | the primary that these sentinels call `name` |
    /// | `unix:///path?db=0` | one server, by its socket |
    ///
    /// A connection string that does not parse or authenticate is an error; a server that is down is not.
    pub async fn connect(connection: &str) -> Result<Self, Error> {
        Self::connect_as("the Redis connection", connection).await
    }

    /// The same, with errors that name the connection string `origin`.
    pub async fn connect_as(origin: &str, connection: &str) -> Result<Self, Error> {
        let invalid = |why: String| Error::new(Code::Config, format_args!("{origin}: {why}"));
        let settings = connection_string::parse(connection).map_err(invalid)?;
        let thread = ReaderThread::start().await.map_err(|error| {
            Error::new(
                Code::Start,
                format_args!("cannot start a thread to read Redis: {error}"),
            )
        })?;
        let dialer = Dialer::new(settings, thread.runtime.clone(), origin).map_err(invalid)?;
        let redis = Self(Arc::new(Inner {
            topology: Topology::start(dialer),
            thread,
            ceiling: Arc::default(),
        }));
        match tokio::time::timeout(Duration::from_secs(3), redis.reach(0)).await {
            Ok(Err(error)) if error.code().is_some() => Err(Error::new(Code::Config, error)),
            _ => Ok(redis),
        }
    }

    /// Sees that there is a connection to the slot's server.
    async fn reach(&self, slot: u16) -> Result<(), SourceError> {
        self.0
            .topology
            .route(slot)
            .await?
            .node
            .lease_for_page()
            .await
            .map(node::Lease::release)
    }

    /// Returns the address of each primary, with a key that leads to it.
    pub async fn primaries(&self) -> Result<BTreeMap<String, String>, SourceError> {
        let mut primaries = BTreeMap::new();
        for key in (0..slots::LAST_SLOT).map(|number| format!("flowx.doctor.{number}")) {
            let route = self.0.topology.route(slots::slot_of(&key)).await?;
            primaries
                .entry(route.node.address.to_string())
                .or_insert(key);
        }
        Ok(primaries)
    }

    /// Returns the reply to one command, from the server that has the key.
    pub async fn ask<T: FromRedisValue>(
        &self,
        key: &str,
        words: &[&str],
    ) -> Result<T, SourceError> {
        let add =
            |commands: &mut Pipeline, _: &Route| _ = commands.add_command(Cmd::new()).arg(words);
        Ok(self.call(key, add).await??.last()?)
    }

    /// Runs the commands that `add` gives on the key's server, and follows redirections. They must
    /// be one command or one transaction on a cluster, so that a redirection leaves none of them done.
    async fn call(
        &self,
        key: &str,
        add: impl Fn(&mut Pipeline, &Route),
    ) -> Result<Result<Replies, LinkError>, SourceError> {
        self.call_and_ask(key, add, &Pipeline::new()).await
    }

    /// The same, with `questions` behind the commands. Their replies may be errors, which fail nothing.
    async fn call_and_ask(
        &self,
        key: &str,
        add: impl Fn(&mut Pipeline, &Route),
        questions: &Pipeline,
    ) -> Result<Result<Replies, LinkError>, SourceError> {
        let topology = &self.0.topology;
        let slot = slots::slot_of(key);
        let mut route = topology.route(slot).await?;
        loop {
            let mut commands = route.pipeline();
            add(&mut commands, &route);
            let required = commands.len();
            for question in questions.cmd_iter() {
                commands.add_command(question.clone());
            }
            match route
                .node
                .call(&commands)
                .await?
                .and_then(|replies| replies.check_first(required))
            {
                Err(LinkError::Redirected(to)) => {
                    route = topology.follow(slot, &route, &to).await?
                }
                Err(LinkError::Busy(reply)) => {
                    route.node.distrust();
                    return Ok(Err(LinkError::Busy(reply)));
                }
                outcome => return Ok(outcome),
            }
        }
    }
}

#[async_trait]
impl Source for Redis {
    fn traits(&self) -> Traits {
        let mut traits = Traits::new("Redis streams");
        traits.gives_arrivals = true;
        traits.keeps_stamps = true;
        traits
    }

    async fn open(&self, stream: &str) -> Result<Box<dyn Reader>, SourceError> {
        self.reach(slots::slot_of(stream)).await?;
        Ok(Box::new(reader::PageReader::new(self.clone(), stream)))
    }

    async fn trim(&self, stream: &str, id: EntryId) -> Result<u64, SourceError> {
        let trim = |commands: &mut Pipeline, _: &Route| {
            commands
                .cmd("XTRIM")
                .arg(stream)
                .arg("MINID")
                .arg(id.to_string());
        };
        Ok(self.call(stream, trim).await??.last()?)
    }

    fn runtime(&self) -> Option<Handle> {
        Some(self.0.thread.runtime.clone())
    }
}

impl std::fmt::Debug for Redis {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Redis")
            .field(&self.0.topology.dialer.settings.seeds)
            .finish()
    }
}
