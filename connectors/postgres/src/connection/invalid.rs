//! Why a connection string cannot be used. No message quotes it, as it may hold a password.

use flowx_connect::pem::PemError;

const FORMS: &str = "write `postgres://user:password@host:5432/database`, `host=… port=… user=… password=… dbname=…` or `Host=…;Port=…;Username=…;Password=…;Database=…`";

#[derive(Debug, thiserror::Error)]
pub(super) enum Invalid {
    #[error("the URL does not parse; percent-encode any of `/?#%` in the password, and {FORMS}")]
    Url,
    #[error("part {0} has no `=`; {FORMS}")]
    NoEquals(usize),
    #[error("part {0} has a stray quote; inside quotes, write a quote as {1}")]
    StrayQuote(usize, &'static str),
    #[error(
        "part {0} has an unknown key; put a value that has a space or `;` in quotes, and {FORMS}"
    )]
    UnknownKey(usize),
    #[error("parameter {0} of the URL is unknown; the known ones are those of libpq")]
    UnknownParameter(usize),
    #[error("it has no `Host`; {FORMS}")]
    NoHost,
    /// The name of a parameter or a variable, and what its value must be.
    #[error("`{0}` must be {1}")]
    Value(&'static str, &'static str),
    /// The name of a parameter or a variable, and the way on.
    #[error("FlowX cannot honour `{0}`; {1}")]
    Unsupported(&'static str, &'static str),
    #[error("`sslcert` and `sslkey` are not a usable pair: {0}")]
    Identity(tokio_rustls::rustls::Error),
    #[error(transparent)]
    File(#[from] PemError),
}
