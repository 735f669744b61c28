//! A WebSocket as a feed.
//!
//! Its server does not wait for a slow reader: it drops frames or the connection, and does not say how many
//! were lost. So frames are always read, into a bounded backlog, and those that find it full are dropped and counted.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use flowx::Delivery;
use flowx_connect::feed::{Feed, FeedTraits, Records, Tap};
use flowx_connect::{SourceError, http_client};
use futures_util::future::try_join;
use futures_util::{SinkExt, StreamExt};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{Error as SocketError, Message};
use tokio_tungstenite::{
    Connector, MaybeTlsStream, WebSocketStream, connect_async_tls_with_config,
};

use crate::body::{self, Unreadable};
use crate::pace::Pace;
use crate::remote::{Remote, is_lasting, retry_after};

const NOTE: &str = "has connected";
const MAX_MESSAGE_BYTES: usize = 16 << 20;
const CONNECT_WITHIN: Duration = Duration::from_secs(15);
const BETWEEN_CONNECTIONS: Duration = Duration::from_secs(1);
/// After this long with no frame the server is pinged, and after as long again it counts as gone.
const SILENCE: Duration = Duration::from_secs(20);

type Socket = WebSocketStream<MaybeTlsStream<TcpStream>>;

/// Gives the JSON of each frame as a record, or each item if that is an array. [`Remote::websocket`] makes one.
///
/// It connects again whenever it has to. What is sent meanwhile is missed, and the status counts each such gap.
#[derive(Clone)]
pub struct WebSocketFeed {
    remote: Remote,
    greetings: Vec<String>,
    path: Option<String>,
    max_backlog: usize,
    pace: Pace,
}

impl Remote {
    /// A feed of the frames that this address sends.
    pub fn websocket(self) -> WebSocketFeed {
        WebSocketFeed {
            remote: self,
            greetings: Vec::new(),
            path: None,
            max_backlog: 16 << 20,
            pace: Pace::default(),
        }
    }
}

impl std::fmt::Debug for WebSocketFeed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("WebSocketFeed").field(&self.remote).finish()
    }
}

/// What has been read and not yet committed.
#[derive(Default)]
struct Backlog {
    records: Records,
    dropped: u64,
    /// Why the connection has ended.
    end: Option<SourceError>,
}

#[derive(Default)]
struct Shared {
    backlog: Mutex<Backlog>,
    changed: Notify,
}

impl Shared {
    fn backlog(&self) -> MutexGuard<'_, Backlog> {
        self.backlog.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Commits the backlog whenever it has changed, and fails once it has committed the last of a connection.
    async fn commit_all(&self, tap: &mut Tap) -> Result<(), SourceError> {
        loop {
            let backlog = std::mem::take(&mut *self.backlog());
            tap.push_all(&backlog.records).await?;
            tap.count_dropped(backlog.dropped);
            tap.caught_up().await?;
            if let Some(end) = backlog.end {
                return Err(end);
            }
            self.changed.notified().await;
        }
    }
}

impl WebSocketFeed {
    /// Sends this text on each new connection, after any earlier one.
    pub fn subscribe(mut self, message: impl Into<String>) -> Self {
        self.greetings.push(message.into());
        self
    }

    /// Names the member of a frame that has the records, by its dotted path. Frames without it, such as heartbeats, are passed over.
    pub fn records_at(mut self, path: impl Into<String>) -> Self {
        self.path = Some(path.into());
        self
    }

    /// How many bytes of records may wait in memory while the flow is behind. The default is 16 MiB.
    pub fn max_backlog(mut self, bytes: usize) -> Self {
        self.max_backlog = bytes;
        self
    }

    fn failure(&self, error: SocketError) -> SourceError {
        let host = self.remote.host();
        match error {
            SocketError::Http(answer) => {
                let cause = format!("{host} answers {}", answer.status());
                match retry_after(answer.headers()) {
                    Some(pause) => self.pace.hold_for(pause),
                    None if is_lasting(answer.status()) => return SourceError::unusable(cause),
                    None => {}
                }
                SourceError::unavailable(cause)
            }
            // These two would quote the address, or what was sent.
            SocketError::Url(_) => {
                SourceError::unusable("its address must begin with ws:// or wss://")
            }
            SocketError::Utf8(_) => {
                SourceError::unavailable(format_args!("{host} has sent text that is not UTF-8"))
            }
            other => SourceError::unavailable(format_args!("{host}: {other}")),
        }
    }

    async fn connect(&self) -> Result<Socket, SourceError> {
        let Remote { url, headers, ca } = &self.remote;
        let tls = http_client::tls(url, ca.as_deref()).map_err(SourceError::unusable)?;
        let limits = WebSocketConfig::default().max_message_size(Some(MAX_MESSAGE_BYTES));
        let connecting = async {
            let mut request = url.as_str().into_client_request()?;
            request.headers_mut().extend(headers.clone());
            let connector = Connector::Rustls(Arc::new(tls));
            let (mut socket, _) =
                connect_async_tls_with_config(request, Some(limits), true, Some(connector)).await?;
            for greeting in &self.greetings {
                socket.send(Message::text(greeting)).await?;
            }
            Ok(socket)
        };
        let overdue =
            |_| SourceError::unavailable(format_args!("{} does not answer", self.remote.host()));
        timeout(CONNECT_WITHIN, connecting)
            .await
            .map_err(overdue)?
            .map_err(|error| self.failure(error))
    }

    /// The next frame that has data.
    async fn next_frame(&self, socket: &mut Socket) -> Result<Vec<u8>, SourceError> {
        let ended = |how| SourceError::unavailable(format_args!("{} {how}", self.remote.host()));
        let mut has_pinged = false;
        loop {
            match timeout(SILENCE, socket.next()).await {
                Ok(Some(Ok(data @ (Message::Text(_) | Message::Binary(_))))) => {
                    return Ok(data.into_data().into());
                }
                Ok(Some(Ok(Message::Close(_))) | None) => {
                    return Err(ended("has closed the connection"));
                }
                Ok(Some(Ok(_))) => has_pinged = false,
                Ok(Some(Err(error))) => return Err(self.failure(error)),
                Err(_) if has_pinged => return Err(ended("has gone silent")),
                Err(_) => {
                    // If it cannot be sent, no answer comes either.
                    _ = timeout(SILENCE, socket.send(Message::Ping(Vec::new().into()))).await;
                    has_pinged = true;
                }
            }
        }
    }

    fn records(&self, frame: &[u8]) -> Records {
        body::records(frame, self.path.as_deref()).unwrap_or_else(|why| {
            let mut records = Records::default();
            if why != Unreadable::NothingAtPath {
                records.push_unreadable(frame, "the frame is not JSON");
            }
            records
        })
    }

    async fn read_all(&self, mut socket: Socket, shared: &Shared) -> Result<(), SourceError> {
        let end = loop {
            let records = match self.next_frame(&mut socket).await {
                Ok(frame) => self.records(&frame),
                Err(end) => break end,
            };
            let mut backlog = shared.backlog();
            if backlog.records.as_bytes().len() < self.max_backlog {
                backlog.records.append(&records);
            } else {
                backlog.dropped += records.len() as u64;
            }
            shared.changed.notify_one();
        };
        shared.backlog().end = Some(end);
        shared.changed.notify_one();
        Ok(())
    }
}

#[async_trait]
impl Feed for WebSocketFeed {
    fn traits(&self) -> FeedTraits {
        FeedTraits::live("a WebSocket", Delivery::BestEffort)
    }

    async fn run(&self, tap: &mut Tap) -> Result<(), SourceError> {
        self.pace.wait().await;
        self.pace.hold_for(BETWEEN_CONNECTIONS);
        let socket = self.connect().await?;
        if tap.note::<bool>(NOTE)?.is_some() {
            tap.count_gap();
        }
        tap.set_note(NOTE, &true)?;
        let shared = Shared::default();
        try_join(self.read_all(socket, &shared), shared.commit_all(tap))
            .await
            .map(drop)
    }
}
