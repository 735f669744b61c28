//! TLS to Redis, by rustls.

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{self, CertificateError, ClientConfig, RootCertStore};

use super::connection_string::TlsSettings;
use super::link::LinkError;

const MAX_FILE_BYTES: u64 = 4 << 20;

pub(super) struct Tls {
    connector: TlsConnector,
    /// The name that every server's certificate has, in place of its host's.
    name: Option<ServerName<'static>>,
}

fn read(parameter: &str, path: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    match std::fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)) {
        Ok(length) if length as u64 > MAX_FILE_BYTES => Err(format!("the file `{parameter}` is over 4 MiB")),
        Ok(_) => Ok(bytes),
        Err(error) => Err(format!("the file `{parameter}` cannot be read: {error}")),
    }
}

fn certificates(parameter: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(parameter, path)?).collect();
    let found = parsed.ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| format!("the file `{parameter}` holds no certificate in PEM"))
}

impl Tls {
    pub fn load(settings: &TlsSettings) -> Result<Self, String> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &settings.ca {
            Some(path) => certificates("ca", path)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        if roots.is_empty() {
            return Err("there is no usable root certificate; name a PEM file of them with `ca=`".into());
        }
        // The process's default provider is the application's to choose.
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds without CMake")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .with_root_certificates(roots);
        let config = match (&settings.cert, &settings.key) {
            (None, None) => config.with_no_client_auth(),
            (Some(cert), Some(key)) => {
                let key = PrivateKeyDer::from_pem_slice(&read("key", key)?)
                    .map_err(|_| "the file `key` holds no unencrypted private key in PEM")?;
                config
                    .with_client_auth_cert(certificates("cert", cert)?, key)
                    .map_err(|error| format!("`cert` and `key` are not a usable pair: {error}"))?
            }
            _ => return Err("give both `cert` and `key`, or neither".into()),
        };
        let name = settings.server_name.clone().map(ServerName::try_from).transpose();
        let name = name.map_err(|_| "`server_name` is not a host name or an IP address")?;
        Ok(Self { connector: Arc::new(config).into(), name })
    }

    pub async fn wrap(&self, host: &str, socket: TcpStream) -> Result<TlsStream<TcpStream>, LinkError> {
        let name = self.name.clone().or_else(|| ServerName::try_from(host.to_owned()).ok());
        let name = name
            .ok_or_else(|| LinkError::Tls("no certificate can name this host; set `server_name=`".into()))?;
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
        rustls::Error::AlertReceived(_) => "give a client certificate that it accepts as `cert=` and `key=`",
        _ => "check that this is Redis's TLS port",
    };
    Some(format!("{error}; {way_on}"))
}
