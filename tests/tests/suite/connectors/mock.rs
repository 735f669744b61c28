//! An HTTP server on loopback that answers as a test tells it to, well or badly.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use flowx_connect::pem;
use flowx_hosting::Remote;
use flowx_tests::TestAuthority;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;

use super::*;

/// In place of an answer, the connection is closed.
pub const HANG_UP: &str = "";

#[derive(Debug, Clone)]
pub struct Request {
    pub line: String,
    pub headers: BTreeMap<String, String>,
    pub body: String,
    pub at: Instant,
}

type Answer = Arc<dyn Fn(&Request) -> String + Send + Sync>;

pub struct Mock {
    pub url: String,
    pub requests: Notes<Request>,
    /// Raw answers that come before the usual ones.
    script: Arc<Mutex<VecDeque<String>>>,
    _serving: JoinSet<()>,
}

pub fn answer(status: u16, headers: &[&str], body: &str) -> String {
    let headers = String::from_iter(headers.iter().map(|header| format!("{header}\r\n")));
    format!(
        "HTTP/1.1 {status} Mock\r\n{headers}Connection: close\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
}

pub fn acceptor(authority: &TestAuthority) -> TlsAcceptor {
    let chain = pem::certificates("cert", authority.file("server.pem").as_ref()).unwrap();
    let key = pem::key("key", authority.file("server.key").as_ref()).unwrap();
    let config = ServerConfig::builder_with_provider(pem::provider())
        .with_safe_default_protocol_versions()
        .unwrap();
    Arc::new(
        config
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .unwrap(),
    )
    .into()
}

async fn serve(socket: impl AsyncRead + AsyncWrite + Unpin, answer: Answer) -> std::io::Result<()> {
    let mut socket = BufReader::new(socket);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if socket.read_line(&mut head).await? == 0 {
            return Ok(());
        }
    }
    let pairs = head.lines().filter_map(|line| line.split_once(": "));
    let headers =
        BTreeMap::from_iter(pairs.map(|(name, value)| (name.to_lowercase(), value.to_owned())));
    let mut body = vec![
        0;
        headers
            .get("content-length")
            .map_or(0, |length| length.parse().unwrap())
    ];
    socket.read_exact(&mut body).await?;
    let request = Request {
        line: head.lines().next().unwrap().to_owned(),
        headers,
        body: String::from_utf8(body).unwrap(),
        at: Instant::now(),
    };
    socket.write_all(answer(&request).as_bytes()).await?;
    socket.shutdown().await
}

impl Mock {
    pub async fn start(usual: impl Fn(&Request) -> String + Send + Sync + 'static) -> Self {
        Self::at(0, None, usual).await
    }

    pub async fn at(
        port: u16,
        tls: Option<TlsAcceptor>,
        usual: impl Fn(&Request) -> String + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", listener.local_addr().unwrap());
        let requests = Notes::default();
        let script = Arc::new(Mutex::new(VecDeque::new()));
        let answer: Answer = Arc::new({
            let (requests, script) = (requests.clone(), script.clone());
            move |request: &Request| {
                requests.add(request.clone());
                script
                    .lock()
                    .unwrap()
                    .pop_front()
                    .unwrap_or_else(|| usual(request))
            }
        });
        let mut serving = JoinSet::new();
        serving.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let (tls, answer) = (tls.clone(), answer.clone());
                tokio::spawn(async move {
                    match tls {
                        Some(tls) => serve(tls.accept(socket).await?, answer).await,
                        None => serve(socket, answer).await,
                    }
                });
            }
        });
        Self {
            url,
            requests,
            script,
            _serving: serving,
        }
    }

    pub fn answer_next(&self, answers: impl IntoIterator<Item = String>) {
        self.script.lock().unwrap().extend(answers);
    }

    /// Its address, with a secret that no message may show.
    pub fn remote(&self, path: &str) -> Remote {
        Remote::new(&format!("{}/{path}?key=s3cret", self.url)).unwrap()
    }
}
