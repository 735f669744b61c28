//! PostgreSQL connection strings. No error here quotes one, as it may hold a password.

use std::fs::File;

use percent_encoding::percent_decode_str;
use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};

const FORMS: &str =
    "write `postgres://user:password@host:5432/database` or `Host=…;Port=…;Username=…;Password=…;Database=…`";

/// The parameters that name a file.
const FILES: [&str; 3] = ["sslrootcert", "sslcert", "sslkey"];

pub(super) fn parse(text: &str) -> Result<PgConnectOptions, String> {
    let (text, mut files) = (text.trim(), Vec::new());
    let mut options = if text.starts_with("postgres://") || text.starts_with("postgresql://") {
        check_parameters(text, &mut files)?;
        text.parse().map_err(|_| {
            format!("the URL does not parse; percent-encode any of `/?#%` in the password, and {FORMS}")
        })?
    } else {
        pairs(text, &mut files)?
    };
    for (parameter, path) in files {
        // sqlx would fail at each connection, in a way that looks like an outage.
        File::open(&path).map_err(|error| format!("the file `{parameter}` cannot be read: {error}"))?;
        options = match (parameter, options.get_ssl_mode()) {
            ("sslcert", _) => options.ssl_client_cert(path),
            ("sslkey", _) => options.ssl_client_key(path),
            // In these modes sqlx would ignore the authority, and accept any certificate.
            (_, PgSslMode::Allow | PgSslMode::Prefer | PgSslMode::Require) => {
                options.ssl_root_cert(path).ssl_mode(PgSslMode::VerifyFull)
            }
            _ => options.ssl_root_cert(path),
        };
    }
    let name = options.get_application_name().unwrap_or("flowx").to_owned();
    // PgBouncer refuses `extra_float_digits` at start-up, and floats are exact without it.
    Ok(options.application_name(&name).extra_float_digits(None).disable_statement_logging())
}

/// Each of [`FILES`] that is given, with its path.
type Files = Vec<(&'static str, String)>;

/// sqlx would ignore an unknown parameter, and log its value.
fn check_parameters(url: &str, files: &mut Files) -> Result<(), String> {
    const KNOWN: [&str; 9] =
        ["host", "hostaddr", "port", "dbname", "user", "password", "application_name", "options", "sslmode"];
    let parameters = url
        .split_once('?')
        .into_iter()
        .flat_map(|(_, query)| query.split('&'))
        .filter(|parameter| !parameter.is_empty());
    for (index, parameter) in parameters.enumerate() {
        let (key, value) = parameter.split_once('=').unwrap_or((parameter, ""));
        if let Some(file) = FILES.into_iter().find(|file| *file == key) {
            files.push((file, percent_decode_str(value).decode_utf8_lossy().into()));
        } else if !KNOWN.contains(&key) {
            let (number, known) = (index + 1, [&KNOWN[..], &FILES].concat().join(", "));
            return Err(format!("parameter {number} of the URL is unknown; the known ones are {known}"));
        }
    }
    Ok(())
}

fn pairs(mut text: &str, files: &mut Files) -> Result<PgConnectOptions, String> {
    let (mut options, mut has_host, mut number) = (PgConnectOptions::new(), false, 0);
    while !text.is_empty() {
        number += 1;
        let (key, rest) = text.split_once('=').ok_or_else(|| format!("part {number} has no `=`; {FORMS}"))?;
        let (value, rest) = value(rest.trim_start())
            .ok_or_else(|| format!("part {number} has a stray quote; a quote inside quotes is doubled"))?;
        let mut file = |parameter, options| {
            files.push((parameter, value.clone()));
            options
        };
        options = match key.replace([' ', '_'], "").to_ascii_lowercase().as_str() {
            "host" | "server" => {
                has_host = true;
                options.host(&value)
            }
            "port" => options.port(value.parse().map_err(|_| "`Port` is not a number from 0 to 65535")?),
            "username" | "user" | "userid" | "uid" => options.username(&value),
            "password" | "pwd" => options.password(&value),
            "database" | "dbname" => options.database(&value),
            "applicationname" => options.application_name(&value),
            "sslrootcert" | "rootcertificate" => file("sslrootcert", options),
            "sslcert" | "sslcertificate" => file("sslcert", options),
            "sslkey" => file("sslkey", options),
            "sslmode" => options.ssl_mode(
                value
                    .to_ascii_lowercase()
                    .replace("verify", "verify-")
                    .replace("--", "-")
                    .parse()
                    .map_err(|_| "`SSL Mode` is unknown")?,
            ),
            _ => {
                return Err(format!(
                    "part {number} has an unknown key; put a value with `;` in quotes, and {FORMS}"
                ));
            }
        };
        text = rest.trim_start_matches([';', ' ']);
    }
    if has_host { Ok(options) } else { Err(format!("it has no `Host`; {FORMS}")) }
}

/// A value, bare or in quotes, and what follows it.
fn value(text: &str) -> Option<(String, &str)> {
    let Some(quote) = text.chars().next().filter(|first| ['"', '\''].contains(first)) else {
        let (value, rest) = text.split_once(';').unwrap_or((text, ""));
        return Some((value.trim().to_owned(), rest));
    };
    let (mut value, mut rest) = (String::new(), text);
    while let Some(quoted) = rest.strip_prefix(quote) {
        let (part, after) = quoted.split_once(quote)?;
        value.extend((rest.len() < text.len()).then_some(quote));
        value.push_str(part);
        rest = after;
    }
    (rest.trim_start().is_empty() || rest.trim_start().starts_with(';')).then_some((value, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pairs_and_urls_name_the_same_server() {
        for text in [
            "postgres://ann:x@db.example:6000/shop",
            "Host=db.example; Port=6000; User Id=ann; password=x; Database=shop;",
        ] {
            let options = parse(text).unwrap();
            assert_eq!(
                (options.get_host(), options.get_port(), options.get_username(), options.get_database()),
                ("db.example", 6000, "ann", Some("shop"))
            );
        }
    }

    #[test]
    fn a_quoted_value_may_hold_semicolons_and_quotes() {
        assert_eq!(value("'a;b''c' ;Port=1"), Some(("a;b'c".into(), " ;Port=1")));
        assert_eq!(value("'open"), None);
    }

    #[test]
    fn no_error_quotes_the_password() {
        for text in [
            "postgres://ann:hunter2/x@db:1/shop",
            "Host=db;Password=a;hunter2=b",
            "Password=hunter2",
            "postgres://db/shop?pwd=hunter2",
            "hunter2",
            "Host=db;Port=hunter2",
        ] {
            assert!(!parse(text).unwrap_err().contains("hunter2"), "{text}");
        }
    }
}
