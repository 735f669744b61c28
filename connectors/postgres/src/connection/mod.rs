//! Opens a connection to one of the servers that a connection string names.

mod connection_string;
mod invalid;
mod keywords;
mod password_file;
#[cfg(feature = "replication")]
pub(crate) mod replication;
mod settings;
mod tls;
mod tunnel;

use std::fmt::Display;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};

use flowx_connect::{Code, Error, SqlFault};
use settings::{Server, Settings, Wanted};
use sqlx::postgres::PgSslMode;
use sqlx::{Connection as _, PgConnection, Row as _};
use tls::{Mode, Tls};

use crate::PgError;

/// How many addresses of one host are tried.
const MAX_ADDRESSES: usize = 16;

/// Where a connection string leads, and how to log in there.
pub struct Target {
    settings: Settings,
    /// The index of the server that suited last time, which is tried first.
    last_good: AtomicUsize,
}

/// A connection, and what its server says of itself.
#[non_exhaustive]
pub struct Session {
    /// The connection, on which nothing has been set.
    pub connection: PgConnection,
    /// Whether the server is in recovery.
    pub is_standby: bool,
    /// Whether it refuses writes.
    pub is_read_only: bool,
    /// The database's encoding, such as `UTF8`.
    pub encoding: String,
    /// The index of its server, and the address at which that answered.
    #[cfg_attr(not(feature = "replication"), expect(dead_code))]
    place: (usize, Option<SocketAddr>),
}

/// How well a session suits `target_session_attrs`.
enum Fit {
    Good,
    /// It will do if no other is good.
    Spare,
    Bad(&'static str),
}

impl Target {
    /// Reads a connection string as libpq does, with its variables and files. An error calls the string `origin`.
    pub fn parse(origin: &str, connection: &str) -> Result<Self, Error> {
        let settings = Settings::of(connection, &|name| std::env::var(name).ok());
        let invalid = |why| Error::new(Code::Config, format_args!("{origin}: {why}"));
        settings.map(Self::new).map_err(invalid)
    }

    /// A target with no server, to which no connection opens.
    pub fn nowhere() -> Self {
        let tls = Tls::Driver(Mode::Disable, None);
        Self::new(Settings {
            servers: Vec::new(),
            wanted: Wanted::Any,
            timeout: None,
            tls,
        })
    }

    fn new(settings: Settings) -> Self {
        Self {
            settings,
            last_good: AtomicUsize::new(0),
        }
    }

    /// Tries each address of each server until one suits. As in libpq, a refused login ends the search.
    pub async fn open(&self) -> Result<Session, PgError> {
        let servers = &self.settings.servers;
        let in_turn = servers
            .iter()
            .enumerate()
            .cycle()
            .skip(self.last_good.load(Ordering::Relaxed));
        let mut spare = None;
        let mut failures = Vec::new();
        for (index, server) in in_turn.take(servers.len()) {
            let addresses = self
                .within_timeout(addresses(server))
                .await
                .unwrap_or_else(|error| {
                    failures.push(self.naming(server, &error));
                    Vec::new()
                });
            for address in addresses {
                match self.within_timeout(self.log_in(index, address)).await {
                    Ok(session) => match session.fit(self.settings.wanted) {
                        Fit::Good => {
                            self.last_good.store(index, Ordering::Relaxed);
                            return Ok(session);
                        }
                        Fit::Spare => spare = spare.or(Some(session)),
                        Fit::Bad(why) => failures.push(self.naming(server, &why)),
                    },
                    Err(error) if error.fault == SqlFault::Outage => {
                        failures.push(self.naming(server, &error))
                    }
                    Err(error) => {
                        return Err(PgError::new(error.fault, self.naming(server, &error)));
                    }
                }
            }
        }
        failures.dedup();
        spare.ok_or_else(|| PgError::new(SqlFault::Outage, failures.join("; ")))
    }

    /// A failure, with the server's name if there are several.
    fn naming(&self, server: &Server, why: &dyn Display) -> String {
        match self.settings.servers.len() {
            1 => why.to_string(),
            _ => format!("{}:{}: {why}", server.host, server.port),
        }
    }

    async fn within_timeout<T>(
        &self,
        call: impl Future<Output = Result<T, PgError>>,
    ) -> Result<T, PgError> {
        let Some(limit) = self.settings.timeout else {
            return call.await;
        };
        tokio::time::timeout(limit, call).await.unwrap_or_else(|_| {
            Err(PgError::new(
                SqlFault::Outage,
                format_args!("no answer within `connect_timeout`, {limit:?}"),
            ))
        })
    }

    async fn log_in(&self, index: usize, address: Option<SocketAddr>) -> Result<Session, PgError> {
        let connection = self.dial(&self.settings.servers[index], address).await;
        Ok(Session::of(connection.map_err(refusal)?, (index, address)).await?)
    }

    async fn dial(
        &self,
        server: &Server,
        address: Option<SocketAddr>,
    ) -> Result<PgConnection, sqlx::Error> {
        let options = self.settings.tls.apply_to(server.options.clone());
        let Some(address) = address else {
            // As in libpq, `sslmode` does not apply to a socket.
            return PgConnection::connect_with(&options.ssl_mode(PgSslMode::Disable)).await;
        };
        if let Tls::Tunnel(mode, connector) = &self.settings.tls {
            match tunnel::secure(connector, &server.host, address).await? {
                Some(secured) => return tunnel::log_in(options, secured).await,
                None if *mode == Mode::Prefer => {}
                None => return Err(sqlx::Error::Tls("server does not support TLS".into())),
            }
        }
        PgConnection::connect_with(&options.hostaddr(address.ip())).await
    }
}

/// Where to dial a server. `None` stands for its socket.
async fn addresses(server: &Server) -> Result<Vec<Option<SocketAddr>>, PgError> {
    if server.is_socket() {
        return Ok(vec![None]);
    } else if let Some(address) = server.address {
        return Ok(vec![Some(SocketAddr::new(address, server.port))]);
    }
    let found = tokio::net::lookup_host((server.host.as_str(), server.port)).await;
    Ok(found
        .map_err(|error| PgError::new(SqlFault::Outage, error))?
        .take(MAX_ADDRESSES)
        .map(Some)
        .collect())
}

impl Session {
    async fn of(
        mut connection: PgConnection,
        place: (usize, Option<SocketAddr>),
    ) -> Result<Self, sqlx::Error> {
        const ASK: &str = "select pg_catalog.pg_is_in_recovery(), pg_catalog.current_setting('transaction_read_only') = 'on', pg_catalog.current_setting('server_encoding')";
        let row = sqlx::raw_sql(ASK)
            .fetch_all(&mut connection)
            .await?
            .pop()
            .ok_or(sqlx::Error::RowNotFound)?;
        Ok(Self {
            connection,
            is_standby: row.try_get(0)?,
            is_read_only: row.try_get(1)?,
            encoding: row.try_get(2)?,
            place,
        })
    }

    fn fit(&self, wanted: Wanted) -> Fit {
        match wanted {
            // libpq would take it, but FlowX mostly writes, so a server that takes writes goes first.
            Wanted::Any if self.is_read_only => Fit::Spare,
            Wanted::PreferStandby if !self.is_standby => Fit::Spare,
            Wanted::ReadWrite if self.is_read_only => {
                Fit::Bad("it is read-only, and `target_session_attrs` is `read-write`")
            }
            Wanted::ReadOnly if !self.is_read_only => {
                Fit::Bad("it takes writes, and `target_session_attrs` is `read-only`")
            }
            Wanted::Primary if self.is_standby => {
                Fit::Bad("it is a standby, and `target_session_attrs` is `primary`")
            }
            Wanted::Standby if !self.is_standby => {
                Fit::Bad("it is a primary, and `target_session_attrs` is `standby`")
            }
            _ => Fit::Good,
        }
    }
}

/// Why a connection did not open.
fn refusal(error: sqlx::Error) -> PgError {
    // PgBouncer gives all its errors one code, that of a protocol violation.
    const POOLER: [&str; 5] = [
        "authentication failed",
        "no such database",
        "no such user",
        "SSL required",
        "startup parameter",
    ];
    let tls = |cause: &dyn Display| {
        let way_on = "check `sslmode`, that `sslrootcert` names the server's authority, and that its certificate has this host's name";
        PgError::new(
            SqlFault::Credentials,
            format_args!("TLS failed: {cause}; {way_on}"),
        )
    };
    match &error {
        sqlx::Error::Tls(cause) => tls(cause),
        // This is how rustls reports a certificate that either side rejects.
        sqlx::Error::Io(cause) if cause.kind() == ErrorKind::InvalidData => tls(cause),
        sqlx::Error::Database(refusal)
            if POOLER.iter().any(|words| refusal.message().contains(words)) =>
        {
            PgError::new(SqlFault::Credentials, refusal.message())
        }
        _ => error.into(),
    }
}
