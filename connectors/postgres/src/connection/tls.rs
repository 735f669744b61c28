//! What `sslmode` and the certificate files ask for.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use sqlx::postgres::{PgConnectOptions, PgSslMode};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use tokio_rustls::rustls::crypto::{
    WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{
    self, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};

use super::invalid::Invalid;
use super::keywords::Parameters;
use flowx_connect::pem::{self, PemError};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// The files of a client certificate and its key.
pub(super) struct Identity {
    certificate: PathBuf,
    key: PathBuf,
}

/// Who does the TLS.
pub(super) enum Tls {
    /// sqlx does. If it checks the server's certificate, it trusts the system's authorities.
    Driver(Mode, Option<Identity>),
    /// A [tunnel](super::tunnel) does, and trusts only the authorities of one file.
    Tunnel(Mode, TlsConnector),
}

impl Tls {
    pub fn of(parameters: &Parameters, home: Option<&Path>) -> Result<Self, Invalid> {
        let mode = mode(parameters)?;
        let authority = parameters.get("sslrootcert");
        let trusts_system = authority.is_some_and(|authority| authority.value == "system");
        if trusts_system && mode.is_some_and(|mode| mode != Mode::VerifyFull) {
            // Anybody can get a certificate from a public authority, so only its name means anything.
            return Err(parameters.must_be("sslmode", "`verify-full` with `sslrootcert=system`"));
        } else if mode == Some(Mode::Disable) {
            return Ok(Self::Driver(Mode::Disable, None));
        }
        let identity = identity(parameters, home)?;
        if trusts_system {
            return Ok(Self::Driver(Mode::VerifyFull, identity));
        }
        let mode = match mode.unwrap_or(Mode::Prefer) {
            // libpq would check less here. Whoever names an authority in the string itself gets the whole check.
            Mode::Prefer | Mode::Require
                if authority.is_some_and(|found| found.origin == "sslrootcert") =>
            {
                Mode::VerifyFull
            }
            mode => mode,
        };
        let Some(path) = file(parameters, "sslrootcert", home, "root.crt") else {
            return Ok(Self::Driver(mode, identity));
        };
        if default_file(home, "root.crl").is_some() {
            return Err(Invalid::Unsupported(
                "~/.postgresql/root.crl",
                "it checks no revocation list",
            ));
        }
        let origin = authority.map_or("~/.postgresql/root.crt", |authority| authority.origin);
        let verifier = Verifier::load(origin, &path, mode)?;
        Ok(Self::Tunnel(mode, connector(verifier, identity.as_ref())?))
    }

    /// The same checks for a client that does no TLS itself. It is `None` if there is to be no TLS.
    #[cfg(feature = "replication")]
    pub fn for_tunnel(&self) -> Result<Option<(Mode, TlsConnector)>, Invalid> {
        let (mode, identity) = match self {
            Self::Tunnel(mode, connector) => return Ok(Some((*mode, connector.clone()))),
            Self::Driver(Mode::Disable, _) => return Ok(None),
            Self::Driver(mode, identity) => (*mode, identity.as_ref()),
        };
        let authorities = matches!(mode, Mode::VerifyCa | Mode::VerifyFull).then(pem::system_roots);
        Ok(Some((
            mode,
            connector(Verifier::new(authorities, mode), identity)?,
        )))
    }

    /// Options with which sqlx does the TLS that is left to it.
    pub fn apply_to(&self, options: PgConnectOptions) -> PgConnectOptions {
        let Self::Driver(mode, identity) = self else {
            return options.ssl_mode(PgSslMode::Disable);
        };
        let mode = match mode {
            Mode::Disable => PgSslMode::Disable,
            Mode::Prefer => PgSslMode::Prefer,
            Mode::Require => PgSslMode::Require,
            Mode::VerifyCa => PgSslMode::VerifyCa,
            Mode::VerifyFull => PgSslMode::VerifyFull,
        };
        // sqlx has read PGSSLROOTCERT for itself, and would take `system` for a file.
        let options = options.ssl_mode(mode).ssl_root_cert_from_pem(Vec::new());
        match identity {
            Some(identity) => options
                .ssl_client_cert(&identity.certificate)
                .ssl_client_key(&identity.key),
            None => options,
        }
    }
}

fn mode(parameters: &Parameters) -> Result<Option<Mode>, Invalid> {
    const VALUES: &str = "`disable`, `allow`, `prefer`, `require`, `verify-ca` or `verify-full`";
    let Some(value) = parameters.value("sslmode") else {
        return Ok(None);
    };
    Ok(Some(
        match value.replace('-', "").to_ascii_lowercase().as_str() {
            "disable" => Mode::Disable,
            "allow" | "prefer" => Mode::Prefer,
            "require" => Mode::Require,
            "verifyca" => Mode::VerifyCa,
            "verifyfull" => Mode::VerifyFull,
            _ => return Err(parameters.must_be("sslmode", VALUES)),
        },
    ))
}

/// The file that a parameter names, or else the one that libpq would find.
fn file(
    parameters: &Parameters,
    name: &str,
    home: Option<&Path>,
    default: &str,
) -> Option<PathBuf> {
    parameters
        .value(name)
        .map(PathBuf::from)
        .or_else(|| default_file(home, default))
}

fn default_file(home: Option<&Path>, name: &str) -> Option<PathBuf> {
    Some(home?.join(".postgresql").join(name)).filter(|path| path.exists())
}

fn identity(parameters: &Parameters, home: Option<&Path>) -> Result<Option<Identity>, Invalid> {
    let certificate = file(parameters, "sslcert", home, "postgresql.crt");
    let key = file(parameters, "sslkey", home, "postgresql.key");
    match (certificate, key) {
        (Some(certificate), Some(key)) => {
            // sqlx would fail at each connection, in a way that looks like an outage.
            pem::certificates("sslcert", &certificate)?;
            pem::key("sslkey", &key)?;
            Ok(Some(Identity { certificate, key }))
        }
        (Some(_), None) => Err(Invalid::Value("sslkey", "given with `sslcert`")),
        (None, _) if parameters.get("sslkey").is_some() => {
            Err(Invalid::Value("sslcert", "given with `sslkey`"))
        }
        (None, _) => Ok(None),
    }
}

fn connector(verifier: Verifier, identity: Option<&Identity>) -> Result<TlsConnector, Invalid> {
    let config =
        ClientConfig::builder_with_provider(pem::provider()).with_safe_default_protocol_versions();
    let config = config
        .map_err(Invalid::Identity)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let config = match identity {
        Some(Identity { certificate, key }) => config
            .with_client_auth_cert(
                pem::certificates("sslcert", certificate)?,
                pem::key("sslkey", key)?,
            )
            .map_err(Invalid::Identity)?,
        None => config.with_no_client_auth(),
    };
    Ok(Arc::new(config).into())
}

/// rustls's own checks, with that of the name left out unless the mode is `verify-full`.
#[derive(Debug)]
struct Verifier {
    /// With none, any certificate will do, as under `sslmode=require`.
    authorities: Option<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
    mode: Mode,
}

impl Verifier {
    fn load(origin: &'static str, path: &Path, mode: Mode) -> Result<Self, PemError> {
        let mut authorities = RootCertStore::empty();
        authorities.add_parsable_certificates(pem::certificates(origin, path)?);
        if authorities.is_empty() {
            return Err(PemError::NoCertificate(origin));
        }
        Ok(Self::new(Some(authorities), mode))
    }

    fn new(authorities: Option<RootCertStore>, mode: Mode) -> Self {
        Self {
            authorities,
            algorithms: pem::provider().signature_verification_algorithms,
            mode,
        }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(authorities) = &self.authorities else {
            return Ok(ServerCertVerified::assertion());
        };
        let certificate = ParsedCertificate::try_from(certificate)?;
        let algorithms = self.algorithms.all;
        verify_server_cert_signed_by_trust_anchor(
            &certificate,
            authorities,
            intermediates,
            now,
            algorithms,
        )?;
        if self.mode == Mode::VerifyFull {
            verify_server_name(&certificate, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
