//! Opens connections: the socket, TLS, the login and the database.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use redis::{Pipeline, Value};
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::address::Address;
use super::connection_string::{Login, Settings};
use super::link::{Link, LinkError, Replies};
use super::tls::Tls;
use flowx_connect::SourceError;

/// What a server says that it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Primary,
    Replica,
    ClusterNode,
    Sentinel,
}

impl Role {
    pub fn ask(commands: &mut Pipeline) -> &Pipeline {
        Hello::ask(commands)
    }

    pub fn answer(replies: &Replies) -> Result<Self, LinkError> {
        let hello = Hello::answer(replies)?;
        Ok(match (hello.field("mode"), hello.field("role")) {
            ("cluster", _) => Self::ClusterNode,
            ("sentinel", _) => Self::Sentinel,
            (_, "replica") => Self::Replica,
            _ => Self::Primary,
        })
    }
}

/// The reply to `HELLO`, which, unlike `ROLE` and `INFO`, needs no permission.
pub(super) struct Hello(HashMap<String, Value>);

impl Hello {
    pub fn ask(commands: &mut Pipeline) -> &Pipeline {
        commands.cmd("HELLO").arg(2)
    }

    pub fn answer(replies: &Replies) -> Result<Self, LinkError> {
        replies.last().map(Self)
    }

    /// A field's text, which is empty if there is none.
    pub fn field(&self, name: &str) -> &str {
        match self.0.get(name) {
            Some(Value::BulkString(text)) => str::from_utf8(text).unwrap_or_default(),
            _ => "",
        }
    }
}

pub(super) struct Dialer {
    pub settings: Settings,
    pub runtime: Handle,
    /// What messages call the connection string.
    pub origin: String,
    /// Told when a server fails, since another may have taken its place.
    pub doubt: Notify,
    tls: Option<Tls>,
    has_connected: AtomicBool,
}

impl Dialer {
    pub fn new(settings: Settings, runtime: Handle, origin: &str) -> Result<Self, String> {
        Ok(Self {
            tls: settings.tls.as_ref().map(Tls::load).transpose()?,
            settings,
            runtime,
            origin: origin.to_owned(),
            doubt: Notify::new(),
            has_connected: AtomicBool::new(false),
        })
    }

    /// Connects to a server that holds streams, from any runtime.
    pub async fn connect(self: &Arc<Self>, address: &Address) -> Result<Link, SourceError> {
        // A socket works only while the runtime that opened it runs. The set ends the task when it is dropped.
        let mut task = JoinSet::new();
        let dialer = self.clone();
        let to = address.clone();
        task.spawn_on(async move { dialer.open(&to).await }, &self.runtime);
        let opened = task.join_next().await.and_then(Result::ok);
        match opened.unwrap_or_else(|| Err(LinkError::Busy("the reader's thread has ended".into())))
        {
            Ok((_, Role::Replica)) if self.settings.sentinel.is_some() => Err(self.explain(
                address,
                &LinkError::Busy("it is no longer the primary".into()),
            )),
            Ok((link, _)) => {
                self.has_connected.store(true, Ordering::Relaxed);
                Ok(link)
            }
            Err(error) => Err(self.explain(address, &error)),
        }
    }

    /// The same, on the reader's thread.
    pub async fn open(&self, address: &Address) -> Result<(Link, Role), LinkError> {
        self.open_as(address, &self.settings.login, self.settings.database)
            .await
    }

    pub async fn open_as(
        &self,
        address: &Address,
        login: &Login,
        database: u32,
    ) -> Result<(Link, Role), LinkError> {
        let mut link = self.dial(address).await?;
        let mut greeting = Pipeline::new();
        if login.password.is_some() || login.user.is_some() {
            greeting
                .cmd("AUTH")
                .arg(&login.user)
                .arg(login.password.as_deref().unwrap_or_default());
        }
        if database != 0 {
            greeting.cmd("SELECT").arg(database);
        }
        let hint = match self.tls {
            Some(_) => "if it asks for a client certificate, give `cert=` and `key=`",
            None => "if it expects TLS, begin the URL with `rediss`",
        };
        let replies = link
            .call(Role::ask(&mut greeting))
            .await
            .map_err(|error| match error {
                LinkError::Io(error) => LinkError::Busy(format!("{error}; {hint}")),
                other => other,
            })?;
        Ok((link, Role::answer(&replies.check()?)?))
    }

    async fn dial(&self, address: &Address) -> Result<Link, LinkError> {
        match self.settings.map.get(address).unwrap_or(address) {
            Address::Tcp(host, port) => {
                let socket = TcpStream::connect((host.as_str(), *port)).await?;
                socket.set_nodelay(true)?;
                Ok(match &self.tls {
                    Some(tls) => Link::new(tls.wrap(address.host(), socket).await?),
                    None => Link::new(socket),
                })
            }
            Address::Unix(path) => Ok(unix(path).await?),
        }
    }

    /// Why `address` cannot be used. A refusal is final unless a connection has worked:
    /// then credentials or certificates are being rotated.
    pub fn explain(&self, address: &Address, error: &LinkError) -> SourceError {
        let origin = &self.origin;
        let message = match error {
            LinkError::Refused(why) => format!(
                "{origin}: Redis at {address} refused the connection ({why}); check its user, password and database"
            ),
            _ => format!("{origin}: {address}: {error}"),
        };
        let is_refusal = matches!(
            error,
            LinkError::Refused(_) | LinkError::Mismatch(_) | LinkError::Tls(_)
        );
        if is_refusal && !self.has_connected.load(Ordering::Relaxed) {
            SourceError::unusable(message)
        } else {
            SourceError::unavailable(message)
        }
    }
}

#[cfg(unix)]
async fn unix(path: &std::path::Path) -> io::Result<Link> {
    tokio::net::UnixStream::connect(path).await.map(Link::new)
}

#[cfg(not(unix))]
async fn unix(_: &std::path::Path) -> io::Result<Link> {
    Err(io::Error::new(
        io::ErrorKind::Unsupported,
        "this system has no Unix sockets",
    ))
}
