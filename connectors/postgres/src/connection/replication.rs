//! A replication connection, to the server of an ordinary one and with the same TLS.

use std::net::Ipv4Addr;
use std::time::Duration;

use flowx_connect::SqlFault;
use pgwire_replication::{
    Lsn, PgWireError, ReplicationClient, ReplicationConfig, ReplicationEvent,
};
use tokio::time::timeout;

use super::tls::Mode;
use super::{Session, Target, refusal, tunnel};
use crate::PgError;
use crate::error::fault_of_code;

const START_WITHIN: Duration = Duration::from_secs(60);
/// Values come as text, so their form must not depend on the server's defaults.
const TEXT_FORMS: &str = "-c DateStyle=ISO -c TimeZone=UTC";
/// A server that is passing over other tables' log says where it is only when it asks whether a silent client is alive.
const ASKS_SOON: &str = "-c wal_sender_timeout=60s";

pub(crate) struct Replication(ReplicationClient);

impl From<PgWireError> for PgError {
    fn from(error: PgWireError) -> Self {
        let fault = match &error {
            PgWireError::Server(message) => match message.rsplit_once("(SQLSTATE ") {
                Some((message, code)) => fault_of_code(code.trim_end_matches(')'), message),
                None => SqlFault::Outage,
            },
            PgWireError::Auth(_) => SqlFault::Credentials,
            PgWireError::MessageTooLarge { .. } => SqlFault::Value,
            _ => SqlFault::Outage,
        };
        Self::new(fault, format_args!("replication: {error}"))
    }
}

impl Target {
    /// Begins to read a slot, at the place `lsn` of the log.
    pub(crate) async fn replicate(
        &self,
        beside: &Session,
        slot: &str,
        publication: &str,
        lsn: u64,
    ) -> Result<Replication, PgError> {
        let starting = async {
            let mut config = self.route(beside, slot, publication).await?;
            config.start_lsn = Lsn::from_u64(lsn);
            config.status_interval = Duration::from_secs(1);
            config.idle_wakeup_interval = Duration::from_secs(3_600);
            config.buffer_events = 256;
            let mut replication = Replication(ReplicationClient::connect(config).await?);
            replication.0.wait_started().await?;
            Ok(replication)
        };
        let overdue = |_| {
            PgError::new(
                SqlFault::Outage,
                "replication did not start within a minute",
            )
        };
        timeout(START_WITHIN, starting).await.map_err(overdue)?
    }

    /// The client does no TLS of its own. Where there is any, it dials a tunnel.
    async fn route(
        &self,
        beside: &Session,
        slot: &str,
        publication: &str,
    ) -> Result<ReplicationConfig, PgError> {
        let (index, address) = beside.place;
        let server = &self.settings.servers[index];
        let user = server.options.get_username();
        let database = server.options.get_database().unwrap_or(user);
        let host = address.map_or(server.host.clone(), |address| address.ip().to_string());
        let quoted = crate::tables::client::name(publication);
        let mut config = ReplicationConfig::new(
            host,
            user,
            &server.password,
            database,
            slot,
            quoted.as_str(),
        )
        .with_port(server.port)
        .with_options(format!("{TEXT_FORMS} {ASKS_SOON}"))
        .with_application_name("flowx");
        let tls = self
            .settings
            .tls
            .for_tunnel()
            .map_err(|why| PgError::new(SqlFault::Credentials, why))?;
        let (Some(address), Some((mode, connector))) = (address, tls) else {
            return Ok(config);
        };
        match tunnel::secure(&connector, &server.host, address)
            .await
            .map_err(refusal)?
        {
            Some(secured) => {
                let entrance = tunnel::open(secured).await.map_err(sqlx::Error::from)?;
                config.host = Ipv4Addr::LOCALHOST.to_string();
                Ok(config
                    .with_port(entrance.port)
                    .with_application_name(entrance.secret + "flowx"))
            }
            None if mode == Mode::Prefer => Ok(config),
            None => Err(refusal(sqlx::Error::Tls(
                "server does not support TLS".into(),
            ))),
        }
    }
}

impl Replication {
    pub async fn next(&mut self) -> Result<ReplicationEvent, PgError> {
        let event = self.0.recv().await?;
        event.ok_or_else(|| PgError::new(SqlFault::Outage, "the server has ended replication"))
    }

    /// Tells the slot that nothing before this place is needed again.
    pub fn release(&self, lsn: Lsn) {
        self.0.update_applied_lsn(lsn);
    }
}

/// By itself the client would wait for a server that may hang, and keep the slot in use.
impl Drop for Replication {
    fn drop(&mut self) {
        self.0.abort();
    }
}
