//! Redis connection strings. No error here quotes one, as it may hold a password.

use std::collections::HashMap;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;

use super::address::Address;

const MAX_SEEDS: usize = 16;
const MAX_MAPPED: usize = 1_024;
const FORMS: &str = "it does not parse; write `host:port`, `redis://user:password@host:port/0` or \
    `redis+sentinel://host:port,host:port/name`, with any of `/?#%` in the password percent-encoded";
const PARAMETERS: &str =
    "db, user, password, ca, cert, key, server_name, sentinel_user, sentinel_password and map";

#[derive(Default)]
pub(super) struct Settings {
    /// One server, some nodes of a cluster, or the sentinels.
    pub seeds: Vec<Address>,
    pub login: Login,
    pub database: u32,
    pub tls: Option<TlsSettings>,
    pub sentinel: Option<SentinelSettings>,
    /// Where to dial each address that cannot be reached as it is announced.
    pub map: HashMap<Address, Address>,
}

#[derive(Default)]
pub(super) struct Login {
    pub user: Option<String>,
    pub password: Option<Vec<u8>>,
}

#[derive(Default)]
pub(super) struct TlsSettings {
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub server_name: Option<String>,
}

pub(super) struct SentinelSettings {
    /// What the sentinels call the primary.
    pub name: String,
    pub login: Login,
}

pub(super) fn parse(text: &str) -> Result<Settings, String> {
    let text = text.trim();
    let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let mut settings = match &*scheme.to_ascii_lowercase().replace("valkey", "redis") {
        _ if text.contains('#') => None,
        "" => over_tcp(rest, None, false, false),
        "redis" => over_tcp(rest, Some(6379), false, false),
        "rediss" => over_tcp(rest, Some(6379), true, false),
        "redis+sentinel" => over_tcp(rest, Some(26379), false, true),
        "rediss+sentinel" => over_tcp(rest, Some(26379), true, true),
        "unix" | "redis+unix" => over_socket(rest),
        _ => None,
    }
    .ok_or(FORMS)?;
    for (index, parameter) in query
        .split('&')
        .filter(|parameter| !parameter.is_empty())
        .enumerate()
    {
        let (key, value) = parameter.split_once('=').unwrap_or((parameter, ""));
        settings
            .set(key, value)
            .map_err(|why| format!("parameter {} {why}", index + 1))?;
    }
    if settings.seeds.len() > MAX_SEEDS || settings.map.len() > MAX_MAPPED {
        return Err(format!(
            "it may list at most {MAX_SEEDS} servers, and map at most {MAX_MAPPED}"
        ));
    }
    Ok(settings)
}

fn decode(text: &str) -> Option<String> {
    percent_decode_str(text)
        .decode_utf8()
        .ok()
        .map(String::from)
}

/// Splits off `user:password@`.
fn login(authority: &str) -> Option<(Login, &str)> {
    let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let password = (!password.is_empty()).then(|| percent_decode_str(password).collect());
    Some((
        Login {
            user: Some(decode(user)?).filter(|user| !user.is_empty()),
            password,
        },
        hosts,
    ))
}

fn over_tcp(
    text: &str,
    default_port: Option<u16>,
    has_tls: bool,
    has_sentinels: bool,
) -> Option<Settings> {
    let (authority, mut path) = text.split_once('/').unwrap_or((text, ""));
    // What precedes this `@` is the first part of a password, and must not be dialled or shown as a host.
    if path.contains('@') {
        return None;
    }
    let (login, hosts) = login(authority)?;
    let mut settings = Settings {
        login,
        tls: has_tls.then(TlsSettings::default),
        ..Settings::default()
    };
    for host in hosts.split(',') {
        let seed = Address::parse(host.trim(), default_port)?;
        if !settings.seeds.contains(&seed) {
            settings.seeds.push(seed);
        }
    }
    if has_sentinels {
        let (name, rest) = path.split_once('/').unwrap_or((path, ""));
        let name = decode(name).filter(|name| !name.is_empty())?;
        settings.sentinel = Some(SentinelSettings {
            name,
            login: Login::default(),
        });
        path = rest;
    }
    settings.database = match path.trim_end_matches('/') {
        "" => 0,
        number => number.parse().ok()?,
    };
    Some(settings)
}

fn over_socket(text: &str) -> Option<Settings> {
    let (authority, path) = text.split_at(text.find('/')?);
    let (login, host) = login(authority)?;
    let seeds = vec![Address::Unix(decode(path)?.into())];
    matches!(host, "" | "localhost").then(|| Settings {
        seeds,
        login,
        ..Settings::default()
    })
}

impl Settings {
    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let text = || decode(value).ok_or("is not UTF-8");
        let tls = self
            .tls
            .as_mut()
            .ok_or("is for TLS; begin the URL with `rediss`");
        let sentinel = self
            .sentinel
            .as_mut()
            .ok_or("is for Sentinel; begin the URL with `redis+sentinel`");
        match key {
            "db" => self.database = value.parse().map_err(|_| "is not a database number")?,
            "user" => self.login.user = Some(text()?),
            "password" | "pass" => self.login.password = Some(percent_decode_str(value).collect()),
            "ca" => tls?.ca = Some(text()?.into()),
            "cert" => tls?.cert = Some(text()?.into()),
            "key" => tls?.key = Some(text()?.into()),
            "server_name" => tls?.server_name = Some(text()?),
            "sentinel_user" => sentinel?.login.user = Some(text()?),
            "sentinel_password" => {
                sentinel?.login.password = Some(percent_decode_str(value).collect())
            }
            "map" => {
                let pair = text()?.split_once('=').and_then(|(announced, reachable)| {
                    Address::parse(announced, None).zip(Address::parse(reachable, None))
                });
                self.map
                    .extend([pair.ok_or("is not `map=host:port=host:port`")?]);
            }
            // URLs that other clients share may choose RESP3, which makes no difference here.
            "protocol" => {}
            _ => return Err(format!("is unknown; the known ones are {PARAMETERS}")),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_gives_its_servers_and_database() {
        for (text, seeds, database) in [
            ("db:1", "db:1", 0),
            ("a:1, B:2,a:1", "a:1 b:2", 0),
            (
                "valkeys://ann:p@ss@[0::1],[::2]:7/3",
                "[::1]:6379 [::2]:7",
                3,
            ),
            (
                "redis+sentinel://a,b:2/main/4?sentinel_password=x",
                "a:26379 b:2",
                4,
            ),
            ("unix:///run/a%20b.sock?db=5&pass=x", "/run/a b.sock", 5),
        ] {
            let settings = parse(text).unwrap();
            let listed: Vec<String> = settings.seeds.iter().map(Address::to_string).collect();
            assert_eq!(
                (&*listed.join(" "), settings.database),
                (seeds, database),
                "{text}"
            );
        }
    }

    #[test]
    fn bad_strings_are_refused_without_a_quotation() {
        let many: Vec<String> = (0..=MAX_SEEDS)
            .map(|port| format!("hunter2:{port}"))
            .collect();
        for text in [
            "hunter2",
            "redis://ann:hunter2/x@db",
            "redis://ann:12?hunter2@db",
            "redis://ann:hunter2#@db",
            "redis+sentinel://ann:12/hunter2@db/main",
            "redis+sentinel://:hunter2@db",
            "redis://db?ca=hunter2",
            "redis://db?sentinel_password=hunter2",
            "redis://db?map=hunter2",
            "redis://::1:6379",
            "http://:hunter2@db",
            &many.join(","),
        ] {
            assert!(
                parse(text)
                    .err()
                    .is_some_and(|why| !why.contains("hunter2")),
                "{text}"
            );
        }
    }
}
