//! A small HTTP server with safe defaults, for a host's status and for a feed that listens.
//!
//! It owns its connections, which `axum::serve` would leave running after the job.

mod access;
mod connections;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub use access::Access;
use axum::Router;
use connections::Connections;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, lookup_host};
use tokio::time::{sleep, timeout};

use crate::{Code, Error};

const MAX_HEAD_BYTES: usize = 32 << 10;
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection serves one request, so this also bounds a client that does not read its answer.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(60);

/// A port that is listened on.
#[derive(Debug)]
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    access: Access,
}

fn invalid(why: impl std::fmt::Display) -> Error {
    Error::new(Code::Config, why)
}

impl Server {
    /// Listens at `host:port`. An address beyond loopback needs a token, and `how_to_give_one` says how in that error.
    pub async fn bind(
        wanted: &str,
        token: Option<Access>,
        how_to_give_one: &str,
    ) -> Result<Self, Error> {
        // The value is not repeated, since a URL given by mistake may hold the token.
        let unusable = |why| invalid(format_args!("{why}; write host:port, as in 127.0.0.1:9464"));
        if wanted.contains(['/', '@']) {
            return Err(unusable("it is a URL".to_owned()));
        }
        let mut addresses: Vec<_> = lookup_host(wanted)
            .await
            .map_err(|error| unusable(error.to_string()))?
            .collect();
        // `localhost` may give both families, and every client reaches IPv4.
        addresses.sort_by_key(SocketAddr::is_ipv6);
        let exposed = addresses
            .iter()
            .find(|address| !address.ip().to_canonical().is_loopback());
        if let (Some(exposed), None) = (exposed, &token) {
            return Err(invalid(format_args!(
                "{exposed} is beyond loopback, so it needs a token; {how_to_give_one}, or listen on 127.0.0.1"
            )));
        }
        let taken = |error| {
            invalid(format_args!(
                "cannot listen on {wanted}: {error}; free the port, or choose another address"
            ))
        };
        let listener = TcpListener::bind(&addresses[..]).await.map_err(taken)?;
        Ok(Self {
            address: listener.local_addr().map_err(taken)?,
            listener,
            access: token.unwrap_or_else(Access::loopback),
        })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Whom its routes should admit. They must [ask](Access::refusal) that themselves.
    pub fn access(&self) -> Access {
        self.access.clone()
    }

    /// Serves the routes while `work` runs, and then closes its port and every connection.
    pub async fn serve_during<T>(self, router: Router, work: impl Future<Output = T>) -> T {
        let mut connections = Connections::default();
        let outcome = tokio::select! {
            outcome = work => outcome,
            never = self.accept(router, &mut connections) => match never {},
        };
        connections.close_all().await;
        outcome
    }

    async fn accept(&self, router: Router, connections: &mut Connections) -> Infallible {
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT);
        http.max_buf_size(MAX_HEAD_BYTES).keep_alive(false);
        loop {
            let Ok((socket, _)) = self.listener.accept().await else {
                // Out of descriptors, or the client has left. Neither is the job's concern.
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            let routes = TowerToHyperService::new(router.clone());
            let serve = |has_asked: Arc<AtomicBool>| {
                let service = service_fn(move |request| {
                    has_asked.store(true, Ordering::Relaxed);
                    routes.call(request)
                });
                let connection = http.serve_connection(TokioIo::new(socket), service);
                async move { drop(timeout(CONNECTION_TIMEOUT, connection).await) }
            };
            connections.add(serve).await;
        }
    }
}
