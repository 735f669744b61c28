//! A TCP proxy that cuts a process off from its server.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::servers::address_in;

/// The state of the line to the server.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Line {
    /// New connections work.
    Up,
    /// Every connection is closed.
    Down,
    /// Every connection stays open and goes deaf, for good.
    Hung,
    /// The next request with `commit` in it arrives, and its answer does not; then the line is up.
    LosesCommitReply,
}

struct State {
    line: Line,
    server: String,
    /// Both sockets of each connection, and whether it has gone deaf.
    connections: Vec<([TcpStream; 2], Arc<AtomicBool>)>,
    is_dropped: bool,
}

/// A proxy on loopback.
pub struct Proxy {
    url: String,
    state: Arc<Mutex<State>>,
}

impl Proxy {
    /// A proxy to the server at this URL.
    pub fn to(url: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = address_in(url).to_owned();
        let state = Arc::new(Mutex::new(State {
            line: Line::Up,
            server: server.clone(),
            connections: Vec::new(),
            is_dropped: false,
        }));
        let proxy = Self {
            url: url.replacen(&server, &listener.local_addr().unwrap().to_string(), 1),
            state: state.clone(),
        };
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut locked = state.lock().unwrap();
                if locked.is_dropped {
                    return;
                }
                let Some(server) = TcpStream::connect(&locked.server)
                    .ok()
                    .filter(|_| locked.line != Line::Down)
                else {
                    continue;
                };
                let is_deaf = Arc::new(AtomicBool::new(locked.line == Line::Hung));
                for (from, to, is_request) in [(&client, &server, true), (&server, &client, false)]
                {
                    let from = from.try_clone().unwrap();
                    let to = to.try_clone().unwrap();
                    let is_deaf = is_deaf.clone();
                    let state = state.clone();
                    thread::spawn(move || {
                        forward(from, to, &is_deaf, is_request.then_some(&*state))
                    });
                }
                locked.connections.retain(|(_, is_deaf)| {
                    Arc::strong_count(is_deaf) > 1 || is_deaf.load(Ordering::SeqCst)
                });
                locked.connections.push(([client, server], is_deaf));
            }
        });
        proxy
    }

    /// The server's URL, through the proxy.
    pub fn url(&self) -> String {
        self.url.clone()
    }

    /// Sends new connections to the server at this URL, as when an address fails over.
    pub fn lead_to(&self, url: &str) {
        self.state.lock().unwrap().server = address_in(url).to_owned();
    }

    /// The state of the line.
    pub fn line(&self) -> Line {
        self.state.lock().unwrap().line
    }

    /// Changes the state of the line.
    pub fn set(&self, line: Line) {
        let mut state = self.state.lock().unwrap();
        state.line = line;
        match line {
            Line::Down => state
                .connections
                .drain(..)
                .flat_map(|(sockets, _)| sockets)
                .for_each(|socket| drop(socket.shutdown(Shutdown::Both))),
            Line::Hung => state
                .connections
                .iter()
                .for_each(|(_, is_deaf)| is_deaf.store(true, Ordering::SeqCst)),
            Line::Up | Line::LosesCommitReply => {}
        }
    }
}

fn forward(
    mut from: TcpStream,
    mut to: TcpStream,
    is_deaf: &AtomicBool,
    requests: Option<&Mutex<State>>,
) {
    drop(to.set_nodelay(true));
    let mut buffer = vec![0; 64 << 10];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        if is_deaf.load(Ordering::SeqCst) {
            continue;
        }
        let mut state = requests.map(|state| state.lock().unwrap());
        let losing = state.as_mut().filter(|state| {
            state.line == Line::LosesCommitReply && buffer[..length].ends_with(b"commit\0")
        });
        if let Some(state) = losing {
            state.line = Line::Up;
            drop(from.shutdown(Shutdown::Both));
        }
        drop(state);
        if to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    if !is_deaf.load(Ordering::SeqCst) {
        drop(to.shutdown(Shutdown::Write));
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.set(Line::Down);
        self.state.lock().unwrap().is_dropped = true;
        drop(TcpStream::connect(address_in(&self.url)));
    }
}
