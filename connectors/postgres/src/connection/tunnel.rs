//! Carries one connection of sqlx, or of the replication client, over TLS that FlowX has checked itself.
//!
//! sqlx trusts the system's authorities beside any that it is given, and takes no socket from outside.
//! So FlowX makes the TLS connection, and sqlx dials a port on loopback that leads into it. The port takes
//! one connection, which must show a secret: the TLS may carry a client certificate, and so be a login.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use sqlx::postgres::PgConnectOptions;
use sqlx::{Connection as _, PgConnection};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::ServerName;
use uuid::Uuid;

/// The message that asks for TLS: its length, and the code 80877103.
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];
/// PostgreSQL's own limit on the first message.
const MAX_STARTUP_BYTES: usize = 10_000;
const ENTER_WITHIN: Duration = Duration::from_secs(10);

/// Gives `None` if the server has no TLS.
pub(super) async fn secure(
    connector: &TlsConnector,
    host: &str,
    address: SocketAddr,
) -> Result<Option<TlsStream<TcpStream>>, sqlx::Error> {
    let name =
        ServerName::try_from(host.to_owned()).map_err(|error| sqlx::Error::Tls(error.into()))?;
    let mut socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    socket.write_all(&SSL_REQUEST).await?;
    match socket.read_u8().await? {
        b'S' => Ok(Some(connector.connect(name, socket).await?)),
        b'N' => Ok(None),
        _ => Err(sqlx::Error::Protocol(
            "the server did not answer the request for TLS".into(),
        )),
    }
}

/// The near end of a tunnel.
pub(super) struct Entrance {
    pub port: u16,
    /// What the client's application name must begin with.
    pub secret: String,
    /// It copies between the client and the server until either closes, or until no client has come in time.
    copying: JoinHandle<io::Result<u64>>,
}

pub(super) async fn open(mut server: TlsStream<TcpStream>) -> io::Result<Entrance> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let port = listener.local_addr()?.port();
    let secret = Uuid::new_v4().simple().to_string();
    let wanted = secret.clone();
    let copying = tokio::spawn(async move {
        let (client, startup) = timeout(ENTER_WITHIN, admit(listener, &wanted)).await??;
        server.write_all(&startup).await?;
        server.flush().await?;
        copy_both_ways(client, server).await
    });
    Ok(Entrance {
        port,
        secret,
        copying,
    })
}

/// Has sqlx log in through `server`.
pub(super) async fn log_in(
    options: PgConnectOptions,
    server: TlsStream<TcpStream>,
) -> Result<PgConnection, sqlx::Error> {
    let Entrance {
        port,
        secret,
        copying,
    } = open(server).await?;
    let name = secret + options.get_application_name().unwrap_or_default();
    let options = options
        .hostaddr(Ipv4Addr::LOCALHOST)
        .port(port)
        .application_name(&name);
    match PgConnection::connect_with(&options).await {
        // sqlx sees only that its socket has closed. The task knows if the server refused the client's certificate.
        Err(sqlx::Error::Io(closed)) => Err(copying
            .await
            .ok()
            .and_then(Result::err)
            .unwrap_or(closed)
            .into()),
        outcome => outcome,
    }
}

/// Takes one connection, and gives it with its first message, from which the secret is removed.
async fn admit(listener: TcpListener, secret: &str) -> io::Result<(TcpStream, Vec<u8>)> {
    let stranger = || io::Error::other("another program dialled the port of the TLS tunnel");
    let (mut client, _) = listener.accept().await?;
    drop(listener);
    client.set_nodelay(true)?;
    let length = client.read_u32().await? as usize;
    if !(size_of::<u32>()..=MAX_STARTUP_BYTES).contains(&length) {
        return Err(stranger());
    }
    let mut body = vec![0; length - size_of::<u32>()];
    client.read_exact(&mut body).await?;
    let at = memchr::memmem::find(&body, secret.as_bytes()).ok_or_else(stranger)?;
    let length = (length - secret.len()) as u32;
    Ok((
        client,
        [
            &length.to_be_bytes(),
            &body[..at],
            &body[at + secret.len()..],
        ]
        .concat(),
    ))
}

/// It ends with the first side that closes, so that a server which hangs cannot keep it.
async fn copy_both_ways(client: TcpStream, server: TlsStream<TcpStream>) -> io::Result<u64> {
    let (mut requests, mut to_client) = client.into_split();
    let (mut replies, mut to_server) = tokio::io::split(server);
    tokio::select! {
        // A server's last message says why it has closed, so that goes first.
        biased;
        copied = tokio::io::copy(&mut replies, &mut to_client) => copied,
        copied = tokio::io::copy(&mut requests, &mut to_server) => copied,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn admitted(body: &str) -> io::Result<Vec<u8>> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let mut client = TcpStream::connect(listener.local_addr()?).await?;
        client.write_u32(body.len() as u32 + 4).await?;
        client.write_all(body.as_bytes()).await?;
        Ok(admit(listener, "secret").await?.1)
    }

    #[tokio::test]
    async fn only_a_client_with_the_secret_is_admitted_and_the_secret_goes_no_further() {
        assert_eq!(
            admitted("name\0secretflowx\0").await.unwrap(),
            b"\0\0\0\x0fname\0flowx\0"
        );
        assert!(
            admitted("name\0flowx\0")
                .await
                .unwrap_err()
                .to_string()
                .contains("another program")
        );
    }
}
