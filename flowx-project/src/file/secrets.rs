//! Secrets stay out of a project, which only says where they are.

use std::io::Read;
use std::path::Path;

use flowx_hosting::{Code, Error};

use super::Node;

const MAX_SECRET_BYTES: u64 = 64 << 10;
/// How the names of parameters end whose values are secret.
const SECRET_ENDINGS: [&str; 12] = [
    "password",
    "passwd",
    "pwd",
    "secret",
    "token",
    "apikey",
    "api_key",
    "api-key",
    "signature",
    "jaas.config",
    "user.info",
    "key.pem",
];

/// Whether an address or a connection string has a password, or a parameter that is one by its name.
pub(super) fn has_password(address: &str) -> bool {
    let address = address.to_lowercase();
    // A password may itself have a slash, so the user's part is all that comes before the last `@`.
    let has_one_after_user = |rest: &str| {
        rest.rsplit_once('@')
            .is_some_and(|(user, _)| user.contains(':'))
    };
    let mut before_each_equals = address.split('=').rev().skip(1);
    let is_secret = |before: &str| {
        let name = before
            .trim_end()
            .rsplit(['?', '&', ',', ';', ' '])
            .next()
            .unwrap_or_default();
        ["key", "sig", "pass"].contains(&name)
            || SECRET_ENDINGS.iter().any(|ending| name.ends_with(ending))
    };
    address.split("://").any(has_one_after_user) || before_each_equals.any(is_secret)
}

pub(super) fn is_secret_header(name: &str) -> bool {
    let name = name.to_lowercase();
    ["auth", "cookie", "key", "password", "secret", "token"]
        .iter()
        .any(|word| name.contains(word))
}

/// Gives a text itself, or what a reference leads to. Paths are relative to `folder`.
pub(crate) fn resolve(node: &Node, folder: &Path) -> Result<String, Error> {
    let unusable = |why| Error::new(Code::Config, why);
    if let Some(name) = node.text("env") {
        let value = std::env::var(name)
            .ok()
            .map(|value| value.trim().to_owned());
        let value = value.filter(|value| !value.is_empty());
        return value
            .ok_or_else(|| unusable(format!("the project needs the variable {name}; set it")));
    }
    let Some(file) = node.text("file").map(|file| folder.join(file)) else {
        return Ok(node.as_text().unwrap_or_default().to_owned());
    };
    let mut text = String::new();
    std::fs::File::open(&file)
        .and_then(|opened| {
            encoding_rs_io::DecodeReaderBytes::new(opened)
                .take(MAX_SECRET_BYTES + 1)
                .read_to_string(&mut text)
        })
        .map_err(|error| {
            unusable(format!(
                "cannot read the secret in {}: {error}",
                file.display()
            ))
        })?;
    if text.len() as u64 > MAX_SECRET_BYTES {
        return Err(unusable(format!(
            "{} is over 64 KiB, the limit for a secret",
            file.display()
        )));
    }
    Ok(text.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::has_password;

    #[test]
    fn a_password_is_found_in_every_kind_of_connection_string() {
        for secret in [
            "postgres://app:s3@db/shop",
            "postgres://app:s/3@db/shop",
            "redis://:s3@cache",
            "host=db Password = s3",
            "cache:6379,password=s3",
            "bootstrap.servers=a:9092;sasl.password=s3",
            "bootstrap.servers=a:9092;schema.registry.url=https://u:s3@registry",
            "https://example.com/feed?page=1&access_token=s3",
            "https://example.com/feed?key=s3",
        ] {
            assert!(has_password(secret), "{secret}");
        }
        for plain in [
            "postgres://app@db:5432/shop?sslkey=/keys/app.pem&passfile=/keys/pgpass",
            "cache:6379",
            "https://example.com/feed?sort=password",
        ] {
            assert!(!has_password(plain), "{plain}");
        }
    }
}
