//! Reads certificates and keys for TLS. An error names the parameter that gave the file, and never its content.

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

const MAX_FILE_BYTES: u64 = 4 << 20;

/// Why a file in PEM cannot be used. Each case has the name of the parameter that gave the file.
#[derive(Debug, thiserror::Error)]
pub enum PemError {
    /// It cannot be opened or read.
    #[error("the file `{0}` cannot be read: {1}")]
    Unreadable(&'static str, io::Error),
    /// It is over the limit.
    #[error("the file `{0}` is over 4 MiB")]
    TooLarge(&'static str),
    /// It has no certificate, or a damaged one.
    #[error("the file `{0}` holds no certificate in PEM")]
    NoCertificate(&'static str),
    /// It has no key that can be used.
    #[error("the file `{0}` holds no unencrypted private key in PEM")]
    NoKey(&'static str),
}

fn read(parameter: &'static str, path: &Path) -> Result<Vec<u8>, PemError> {
    let mut bytes = Vec::new();
    match std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
    {
        Ok(length) if length as u64 > MAX_FILE_BYTES => Err(PemError::TooLarge(parameter)),
        Ok(_) => Ok(bytes),
        Err(error) => Err(PemError::Unreadable(parameter, error)),
    }
}

/// The certificates in the file that `parameter` names.
pub fn certificates(
    parameter: &'static str,
    path: &Path,
) -> Result<Vec<CertificateDer<'static>>, PemError> {
    let parsed: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(&read(parameter, path)?).collect();
    parsed
        .ok()
        .filter(|found| !found.is_empty())
        .ok_or(PemError::NoCertificate(parameter))
}

/// The private key in the file that `parameter` names.
pub fn key(parameter: &'static str, path: &Path) -> Result<PrivateKeyDer<'static>, PemError> {
    PrivateKeyDer::from_pem_slice(&read(parameter, path)?).map_err(|_| PemError::NoKey(parameter))
}

fn roots_of(certificates: Vec<CertificateDer<'static>>) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    roots
}

/// The authorities that the system trusts.
pub fn system_roots() -> RootCertStore {
    roots_of(rustls_native_certs::load_native_certs().certs)
}

/// A client that trusts the file `ca`, or else the system's roots, and shows the certificate `cert` if there is one.
pub fn client_config(
    ca: Option<&Path>,
    cert: Option<&Path>,
    key: Option<&Path>,
) -> Result<ClientConfig, String> {
    let roots = match ca {
        Some(path) => roots_of(certificates("ca", path).map_err(|error| error.to_string())?),
        None => system_roots(),
    };
    if roots.is_empty() {
        return Err(
            "there is no usable root certificate; name a PEM file of them with `ca=`".into(),
        );
    }
    let config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .with_root_certificates(roots);
    match (cert, key) {
        (None, None) => Ok(config.with_no_client_auth()),
        (Some(cert), Some(key)) => {
            let key = self::key("key", key).map_err(|error| error.to_string())?;
            let chain = certificates("cert", cert).map_err(|error| error.to_string())?;
            config
                .with_client_auth_cert(chain, key)
                .map_err(|error| format!("`cert` and `key` are not a usable pair: {error}"))
        }
        _ => Err("give both `cert` and `key`, or neither".into()),
    }
}

/// The cryptography that FlowX uses. The process's default provider is the application's to choose.
#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds without CMake"
)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(tokio_rustls::rustls::crypto::ring::default_provider())
}
