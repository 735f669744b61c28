//! Opens a connection to one of the servers that a connection string names.

use std::fmt::Display;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering};

use sqlx::postgres::PgSslMode;
use sqlx::{Connection as _, PgConnection, Row as _};

use super::connection::classify;
use super::invalid::Invalid;
use super::settings::{Server, Settings, Wanted};
use super::tls::{Mode, Tls};
use super::tunnel;
use crate::SqlError;
use crate::sql::Fault;

/// How many addresses of one host are tried.
const MAX_ADDRESSES: usize = 16;

/// Where a connection string leads, and how to log in there.
pub(super) struct Target {
    settings: Settings,
    /// The index of the server that suited last time, which is tried first.
    last_good: AtomicUsize,
    warning: Once,
}

/// A connection, and what its server says of itself.
struct Session {
    connection: PgConnection,
    is_standby: bool,
    is_read_only: bool,
    encoding: String,
}

/// How well a session suits `target_session_attrs`.
enum Fit {
    Good,
    /// It will do if no other is good.
    Spare,
    Bad(&'static str),
}

impl Target {
    pub fn parse(connection: &str) -> Result<Self, Invalid> {
        Settings::of(connection, &|name| std::env::var(name).ok()).map(Self::new)
    }

    /// For a dialect that only spells statements.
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
            warning: Once::new(),
        }
    }

    pub async fn open(&self) -> Result<PgConnection, SqlError> {
        let mut session = self.choose().await?;
        self.check_encoding(&mut session).await?;
        Ok(session.connection)
    }

    /// Tries each address of each server until one suits. As in libpq, a refused login ends the search.
    async fn choose(&self) -> Result<Session, SqlError> {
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
                match self.within_timeout(self.log_in(server, address)).await {
                    Ok(session) => match session.fit(self.settings.wanted) {
                        Fit::Good => {
                            self.last_good.store(index, Ordering::Relaxed);
                            return Ok(session);
                        }
                        Fit::Spare => spare = spare.or(Some(session)),
                        Fit::Bad(why) => failures.push(self.naming(server, &why)),
                    },
                    Err(error) if error.fault == Fault::Outage => {
                        failures.push(self.naming(server, &error))
                    }
                    Err(error) => {
                        return Err(SqlError::new(error.fault, self.naming(server, &error)));
                    }
                }
            }
        }
        failures.dedup();
        spare.ok_or_else(|| SqlError::new(Fault::Outage, failures.join("; ")))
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
        call: impl Future<Output = Result<T, SqlError>>,
    ) -> Result<T, SqlError> {
        let Some(limit) = self.settings.timeout else {
            return call.await;
        };
        tokio::time::timeout(limit, call).await.unwrap_or_else(|_| {
            Err(SqlError::new(
                Fault::Outage,
                format_args!("no answer within `connect_timeout`, {limit:?}"),
            ))
        })
    }

    async fn log_in(
        &self,
        server: &Server,
        address: Option<SocketAddr>,
    ) -> Result<Session, SqlError> {
        Session::of(self.dial(server, address).await.map_err(refusal)?)
            .await
            .map_err(classify)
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

    /// A key that the database cannot hold would stop its subscription for good. So no journal is begun in
    /// such a database, and one that is there already gets a warning.
    async fn check_encoding(&self, session: &mut Session) -> Result<(), SqlError> {
        const FIND_JOURNAL: &str = "select 1 from pg_catalog.pg_tables where schemaname = 'flowx' and tablename = 'migration'";
        // SQL_ASCII converts nothing, and so keeps any text as it comes.
        if matches!(session.encoding.as_str(), "UTF8" | "SQL_ASCII") {
            return Ok(());
        }
        let fault = format!(
            "the database's encoding is {}, which cannot hold all text",
            session.encoding
        );
        if sqlx::raw_sql(FIND_JOURNAL)
            .fetch_all(&mut session.connection)
            .await
            .map_err(classify)?
            .is_empty()
        {
            let way_on = "use one that was created with `encoding 'UTF8'`";
            return Err(SqlError::new(
                Fault::Credentials,
                format_args!("{fault}; {way_on}"),
            ));
        }
        self.warning.call_once(|| {
            tracing::warn!(
                "{fault}; dump it, and restore it into one that was created with `encoding 'UTF8'`"
            );
        });
        Ok(())
    }
}

/// Where to dial a server. `None` stands for its socket.
async fn addresses(server: &Server) -> Result<Vec<Option<SocketAddr>>, SqlError> {
    if server.is_socket() {
        return Ok(vec![None]);
    } else if let Some(address) = server.address {
        return Ok(vec![Some(SocketAddr::new(address, server.port))]);
    }
    let found = tokio::net::lookup_host((server.host.as_str(), server.port)).await;
    Ok(found
        .map_err(|error| SqlError::new(Fault::Outage, error))?
        .take(MAX_ADDRESSES)
        .map(Some)
        .collect())
}

impl Session {
    async fn of(mut connection: PgConnection) -> Result<Self, sqlx::Error> {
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
        })
    }

    fn fit(&self, wanted: Wanted) -> Fit {
        match wanted {
            // libpq would take it, but a journal must be written, so a server that takes writes goes first.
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
fn refusal(error: sqlx::Error) -> SqlError {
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
        SqlError::new(
            Fault::Credentials,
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
            SqlError::new(Fault::Credentials, refusal.message())
        }
        _ => classify(error),
    }
}
