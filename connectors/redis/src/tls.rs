//! TLS to Redis, by rustls.

use std::io;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::{self, CertificateError};

use super::connection_string::TlsSettings;
use super::link::LinkError;
use flowx_connect::pem;

pub(super) struct Tls {
    connector: TlsConnector,
    /// The name that every server's certificate has, in place of its host's.
    name: Option<ServerName<'static>>,
}

impl Tls {
    pub fn load(settings: &TlsSettings) -> Result<Self, String> {
        let config = pem::client_config(
            settings.ca.as_deref(),
            settings.cert.as_deref(),
            settings.key.as_deref(),
        )?;
        let name = settings
            .server_name
            .clone()
            .map(ServerName::try_from)
            .transpose();
        let name = name.map_err(|_| "`server_name` is not a host name or an IP address")?;
        Ok(Self {
            connector: Arc::new(config).into(),
            name,
        })
    }

    pub async fn wrap(
        &self,
        host: &str,
        socket: TcpStream,
    ) -> Result<TlsStream<TcpStream>, LinkError> {
        let name = self
            .name
            .clone()
            .or_else(|| ServerName::try_from(host.to_owned()).ok());
        let name = name.ok_or_else(|| {
            LinkError::Tls("no certificate can name this host; set `server_name=`".into())
        })?;
        Ok(self.connector.connect(name, socket).await?)
    }
}

/// The cause and the way on, if this is a refusal by either side's TLS.
pub(super) fn explain(error: &io::Error) -> Option<String> {
    let error = error.get_ref()?.downcast_ref::<rustls::Error>()?;
    let way_on = match error {
        rustls::Error::InvalidCertificate(
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
        ) => "connect by a name that the certificate has, or give that name as `server_name=`",
        rustls::Error::InvalidCertificate(_) => {
            "check that the server's certificate is current, and that `ca=` names its authority"
        }
        rustls::Error::AlertReceived(_) => {
            "give a client certificate that it accepts as `cert=` and `key=`"
        }
        _ => "check that this is Redis's TLS port",
    };
    Some(format!("{error}; {way_on}"))
}
