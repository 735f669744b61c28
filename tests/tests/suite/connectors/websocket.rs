//! A WebSocket as a feed, against a server that misbehaves.

use std::sync::Arc;

use flowx_connect::feed::{Batch, Records, Spool, Tap};
use flowx_hosting::feed::{SourceError, async_trait};
use flowx_hosting::testkit::{FeedFixture, check_feed};
use flowx_hosting::{Remote, WebSocketFeed};
use flowx_tests::TestAuthority;
use futures_util::{SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, Semaphore};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::{WebSocketStream, accept_async};

use super::mock::{Mock, acceptor, answer};
use super::*;

async fn listener() -> (TcpListener, Remote) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let remote = Remote::new(&format!(
        "ws://{}/?key=s3cret",
        listener.local_addr().unwrap()
    ))
    .unwrap();
    (listener, remote)
}

pub(super) async fn accept(listener: &TcpListener) -> WebSocketStream<TcpStream> {
    accept_async(listener.accept().await.unwrap().0)
        .await
        .unwrap()
}

pub(super) async fn say(
    socket: &mut WebSocketStream<impl AsyncRead + AsyncWrite + Unpin>,
    text: impl ToString,
) {
    socket.send(Message::text(text.to_string())).await.unwrap();
}

/// A server that speaks to its latest client.
#[derive(Default)]
struct Broadcaster(Arc<Mutex<Option<WebSocketStream<TcpStream>>>>);

impl FeedFixture for Broadcaster {
    type Feed = WebSocketFeed;

    async fn feed(&self, _: &str) -> WebSocketFeed {
        let (listener, remote) = listener().await;
        let latest = self.0.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let mut latest = latest.lock().await;
                *latest = accept_async(socket).await.ok();
            }
        });
        remote.websocket()
    }

    async fn add(&self, _: &str, numbers: &[u64]) {
        say(
            self.0.lock().await.as_mut().unwrap(),
            Value::from_iter(numbers.iter().map(|n| json!({ "n": n }))),
        )
        .await;
    }
}

#[tokio::test]
async fn it_passes_the_conformance_suite() {
    check_feed(&Broadcaster::default()).await;
}

#[tokio::test]
async fn each_connection_subscribes_again_and_each_gap_is_counted() {
    let (listener, remote) = listener().await;
    let fed = Fed::by(
        remote
            .websocket()
            .subscribe("log in")
            .subscribe("prices")
            .records_at("data"),
    )
    .await;
    let job = fed.start().await;
    for n in 1..=3 {
        let mut socket = accept(&listener).await;
        for greeting in ["log in", "prices"] {
            assert_eq!(
                socket.next().await.unwrap().unwrap(),
                Message::text(greeting)
            );
        }
        say(&mut socket, json!({ "heartbeat": n })).await;
        say(&mut socket, "pong").await;
        socket
            .send(Message::binary(
                json!({ "data": [reading(n, "")] }).to_string() + "\n{}",
            ))
            .await
            .unwrap();
        if n == 1 {
            socket.close(None).await.unwrap();
        }
    }
    fed.until_it_has(&[1, 2, 3]).await;
    job.shutdown().await.unwrap();
    let status = fed.world.status().await;
    assert_eq!((status.feeds[0].gaps, status.feeds[0].dropped), (2, 0));
    assert_eq!(
        Vec::from_iter(
            fed.world
                .rejected
                .all()
                .iter()
                .map(|rejected| rejected.raw())
        ),
        [b"pong"; 3]
    );
}

/// A spool each of whose commits needs a permit.
struct Gated(Arc<Semaphore>, Notes<Batch>);

#[async_trait]
impl Spool for Gated {
    async fn stage(&mut self, _: &Records) -> Result<(), SourceError> {
        unreachable!("the backlog is small")
    }

    async fn commit(&mut self, batch: &Batch) -> Result<(), SourceError> {
        self.0.acquire().await.unwrap().forget();
        self.1.add(batch.clone());
        Ok(())
    }
}

#[tokio::test]
async fn what_does_not_fit_the_backlog_is_dropped_and_counted() {
    let (listener, remote) = listener().await;
    let gate = Arc::new(Semaphore::new(0));
    let batches = Notes::default();
    let mut tap = Tap::new(
        "t".into(),
        Default::default(),
        Default::default(),
        Box::new(Gated(gate.clone(), batches.clone())),
    );
    let serving = async {
        let mut socket = accept(&listener).await;
        // The feed answers a ping only once it has read all that came before.
        for frames in [0, 100] {
            for _ in 0..frames {
                say(&mut socket, "{}").await;
            }
            socket.send(Message::Ping(Vec::new().into())).await.unwrap();
            assert!(socket.next().await.unwrap().unwrap().is_pong());
        }
        gate.add_permits(10);
    };
    let feed = remote.websocket().max_backlog(100);
    let (ended, ()) = tokio::join!(feed.run(&mut tap), serving);
    assert_eq!(ended.unwrap_err().code(), None);
    let sum = |count: fn(&Batch) -> u64| batches.all().iter().map(count).sum::<u64>();
    assert_eq!(
        (
            sum(|batch| batch.records.len() as u64),
            sum(|batch| batch.dropped)
        ),
        (10, 90)
    );
}

#[tokio::test]
async fn a_refused_handshake_stops_the_feed_and_an_untrusted_certificate_is_not_spoken_to() {
    let mock = Mock::start(|_| answer(403, &[], "")).await;
    let remote = Remote::new(&mock.url.replace("http", "ws"))
        .unwrap()
        .bearer("s3cret")
        .unwrap();
    let error = Fed::by(remote.websocket())
        .await
        .catch_up()
        .await
        .unwrap_err();
    assert_says(&error, &["stream.unusable", "403"]);
    assert_eq!(
        mock.requests.all()[0].headers["authorization"],
        "Bearer s3cret"
    );

    let authority = TestAuthority::create();
    let (listener, _) = listener().await;
    let remote = Remote::new(&format!("wss://{}", listener.local_addr().unwrap())).unwrap();
    let secure = async || {
        acceptor(&authority)
            .accept(listener.accept().await.unwrap().0)
            .await
    };
    let mut fed = Fed::by(remote.clone().websocket()).await;
    let job = fed.start().await;
    assert!(secure().await.is_err());
    job.shutdown().await.unwrap();

    fed.replace_feed(remote.ca(authority.file("ca.pem")).websocket());
    let job = fed.start().await;
    let mut socket = loop {
        if let Ok(secured) = secure().await {
            break accept_async(secured).await.unwrap();
        }
    };
    say(&mut socket, json!(reading(1, ""))).await;
    fed.until_it_has(&[1]).await;
    job.shutdown().await.unwrap();
}
