//! Turns libpq's parameters into the servers to try, and the login for each.

use std::net::{IpAddr, Ipv6Addr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use sqlx::ConnectOptions;
use sqlx::postgres::PgConnectOptions;

use super::connection_string;
use super::invalid::Invalid;
use super::keywords::{Environment, Parameters};
use super::password_file::{self, Login};
use super::tls::Tls;

const MAX_HOSTS: usize = 16;
const DEFAULT_PORT: u16 = 5432;
/// Where builds of PostgreSQL keep their socket. The password file calls each of them `localhost`.
const SOCKET_DIRECTORIES: [&str; 4] = [
    "/var/run/postgresql",
    "/run/postgresql",
    "/private/tmp",
    "/tmp",
];
/// How long one of several hosts may take without a `connect_timeout`. One that hangs must not hide the others.
const TIMEOUT_AMONG_SEVERAL: Duration = Duration::from_secs(3);

/// What `target_session_attrs` asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Wanted {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
    PreferStandby,
}

/// One host of a connection string.
pub(super) struct Server {
    /// A name, an IP address or a socket's directory.
    pub host: String,
    /// Its `hostaddr`, which is dialled in place of the host.
    pub address: Option<IpAddr>,
    pub port: u16,
    #[cfg(feature = "replication")]
    pub password: String,
    /// All that sqlx needs but the address and TLS.
    pub options: PgConnectOptions,
}

impl Server {
    pub fn is_socket(&self) -> bool {
        self.host.starts_with('/')
    }
}

pub(super) struct Settings {
    pub servers: Vec<Server>,
    pub wanted: Wanted,
    /// How long each address may take.
    pub timeout: Option<Duration>,
    pub tls: Tls,
}

impl Settings {
    pub fn of(connection: &str, environment: Environment<'_>) -> Result<Self, Invalid> {
        let parameters = Parameters::merge(connection_string::parse(connection)?, environment)?;
        let home = environment("HOME").map(PathBuf::from);
        let servers = servers(&parameters, home.as_deref())?;
        let default_timeout = (servers.len() > 1).then_some(TIMEOUT_AMONG_SEVERAL);
        Ok(Self {
            servers,
            wanted: wanted(&parameters)?,
            timeout: timeout(&parameters)?.or(default_timeout),
            tls: Tls::of(&parameters, home.as_deref())?,
        })
    }
}

fn servers(parameters: &Parameters, home: Option<&Path>) -> Result<Vec<Server>, Invalid> {
    let list = |name| -> Vec<&str> {
        parameters
            .value(name)
            .into_iter()
            .flat_map(|list| list.split(','))
            .map(str::trim)
            .collect()
    };
    let hosts = list("host");
    let addresses = list("hostaddr");
    let ports = list("port");
    let count = hosts.len().max(addresses.len()).max(1);
    if count > MAX_HOSTS {
        return Err(parameters.must_be("host", "a list of at most 16"));
    } else if !hosts.is_empty() && !addresses.is_empty() && hosts.len() != addresses.len() {
        return Err(parameters.must_be("hostaddr", "a list as long as that of the hosts"));
    } else if ports.len() > 1 && ports.len() != count {
        return Err(parameters.must_be("port", "one number, or one for each host"));
    }

    let common = common_options(parameters)?;
    let passwords = passwords(parameters, home);
    let mut servers = Vec::new();
    for index in 0..count {
        let port = match ports
            .get(index)
            .or(ports.first())
            .filter(|port| !port.is_empty())
        {
            Some(port) => port
                .parse()
                .map_err(|_| parameters.must_be("port", "a number up to 65535"))?,
            None => DEFAULT_PORT,
        };
        let address = addresses.get(index).filter(|address| !address.is_empty());
        let address = address.map(|address| address.parse()).transpose();
        let address = address.map_err(|_| parameters.must_be("hostaddr", "an IP address"))?;
        let host = host(hosts.get(index).copied().unwrap_or_default(), address, port).ok_or_else(
            || parameters.must_be("host", "a name, an IP address or a directory, with no port"),
        )?;

        let user = common.get_username();
        let alias = if SOCKET_DIRECTORIES.contains(&host.as_str()) {
            "localhost"
        } else {
            &host
        };
        let login = Login {
            hosts: &[&host, alias],
            port,
            database: common.get_database().unwrap_or(user),
            user,
        };
        let password = parameters.value("password").map(String::from);
        let password = password
            .or_else(|| password_file::find(&passwords, &login))
            .unwrap_or_default();
        let options = common.clone().host(&host).port(port).password(&password);
        servers.push(Server {
            host,
            address,
            port,
            #[cfg(feature = "replication")]
            password,
            options,
        });
    }
    Ok(servers)
}

/// The host that one item of the list stands for, or `None` if it cannot be one.
fn host(item: &str, address: Option<IpAddr>, port: u16) -> Option<String> {
    let item = item
        .strip_prefix('[')
        .and_then(|item| item.strip_suffix(']'))
        .unwrap_or(item);
    let is_directory = item.starts_with('/');
    let is_name = item
        .chars()
        .all(|letter| letter.is_alphanumeric() || "-._".contains(letter));
    let is_ipv6 = item
        .split('%')
        .next()
        .is_some_and(|address| address.parse::<Ipv6Addr>().is_ok());
    match address {
        Some(address) if item.is_empty() || is_directory => Some(address.to_string()),
        None if item.is_empty() => {
            let has_socket = |directory: &&str| {
                Path::new(directory)
                    .join(format!(".s.PGSQL.{port}"))
                    .exists()
            };
            Some(
                SOCKET_DIRECTORIES
                    .into_iter()
                    .find(has_socket)
                    .unwrap_or("localhost")
                    .to_owned(),
            )
        }
        _ => (is_directory || is_name || is_ipv6).then(|| item.to_owned()),
    }
}

/// The password file's text, unless a password is given.
fn passwords(parameters: &Parameters, home: Option<&Path>) -> String {
    let path = parameters
        .value("passfile")
        .map(PathBuf::from)
        .or_else(|| Some(home?.join(".pgpass")));
    match path {
        Some(path) if parameters.get("password").is_none() => password_file::read(&path),
        _ => String::new(),
    }
}

/// What is the same for every host.
fn common_options(parameters: &Parameters) -> Result<PgConnectOptions, Invalid> {
    // sqlx takes `options` as they are only from a URL. The empty password keeps it from reading the password file.
    let mut url = "postgres:///?password=".to_owned();
    if let Some(options) = parameters.value("options") {
        url += &format!(
            "&options={}",
            utf8_percent_encode(options, NON_ALPHANUMERIC)
        );
    }
    let mut options: PgConnectOptions = url.parse().map_err(|_| Invalid::Url)?;
    if let Some(user) = parameters.value("user") {
        options = options.username(user);
    }
    if let Some(database) = parameters.value("dbname") {
        options = options.database(database);
    }
    let name = parameters
        .value("application_name")
        .or(parameters.value("fallback_application_name"));
    // PgBouncer refuses `extra_float_digits` at start-up, and floats are exact without it.
    Ok(options
        .application_name(name.unwrap_or("flowx"))
        .extra_float_digits(None)
        .disable_statement_logging())
}

fn wanted(parameters: &Parameters) -> Result<Wanted, Invalid> {
    const VALUES: &str =
        "`any`, `read-write`, `read-only`, `primary`, `standby` or `prefer-standby`";
    let value = parameters.value("target_session_attrs").unwrap_or("any");
    Ok(match value.replace('-', "").to_ascii_lowercase().as_str() {
        "any" => Wanted::Any,
        "readwrite" => Wanted::ReadWrite,
        "readonly" => Wanted::ReadOnly,
        "primary" => Wanted::Primary,
        "standby" => Wanted::Standby,
        "preferstandby" => Wanted::PreferStandby,
        _ => return Err(parameters.must_be("target_session_attrs", VALUES)),
    })
}

/// As in libpq, a number below one sets no limit.
fn timeout(parameters: &Parameters) -> Result<Option<Duration>, Invalid> {
    let seconds = parameters
        .value("connect_timeout")
        .map(|seconds| seconds.trim().parse::<i32>())
        .transpose();
    let seconds =
        seconds.map_err(|_| parameters.must_be("connect_timeout", "a whole number of seconds"))?;
    Ok(seconds
        .filter(|seconds| *seconds > 0)
        .map(|seconds| Duration::from_secs(seconds.unsigned_abs().into())))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(connection: &str, variables: &[(&str, &str)]) -> Result<Settings, Invalid> {
        let environment = |name: &str| {
            variables
                .iter()
                .find(|(variable, _)| *variable == name)
                .map(|(_, value)| value.to_string())
        };
        Settings::of(connection, &environment)
    }

    #[test]
    fn hosts_pair_with_ports_and_addresses_and_the_string_goes_before_the_environment() {
        let variables = [("PGHOST", "x,y"), ("PGPORT", "7000")];
        for (connection, wanted) in [
            ("postgres://a:1,b/shop", "a:1 b:5432"),
            ("postgres://a,b/shop", "a:7000 b:7000"),
            ("dbname=shop", "x:7000 y:7000"),
            ("host=a,[::1] port=1", "a:1 ::1:1"),
            (
                "host=/run/a,b hostaddr=127.0.0.2, port=1,2",
                "127.0.0.2:1 b:2",
            ),
        ] {
            let servers = settings(connection, &variables).unwrap().servers;
            let servers: Vec<_> = servers
                .iter()
                .map(|server| format!("{}:{}", server.host, server.port))
                .collect();
            assert_eq!(servers.join(" "), wanted, "{connection}");
        }
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_by_name_and_not_quoted() {
        let many = format!("host={}", ["db"; 17].join(","));
        for (connection, variable, name) in [
            ("host=db channel_binding=require", None, "`channel_binding`"),
            ("Host=db;Channel Binding=Require", None, "`channel_binding`"),
            (
                "host=db",
                Some(("PGCHANNELBINDING", "require")),
                "`PGCHANNELBINDING`",
            ),
            ("host=db", Some(("PGSSLMODE", "hunter2")), "`PGSSLMODE`"),
            ("host=db", Some(("PGSSLCRL", "hunter2")), "`PGSSLCRL`"),
            ("dbname=shop", Some(("PGSERVICE", "hunter2")), "`PGSERVICE`"),
            ("postgres://db?sslpassword=hunter2", None, "`sslpassword`"),
            ("postgres://db?gssencmode=require", None, "`gssencmode`"),
            (
                "host=db sslrootcert=system sslmode=require",
                None,
                "`verify-full`",
            ),
            (
                "host=db target_session_attrs=hunter2",
                None,
                "`target_session_attrs`",
            ),
            ("host=db connect_timeout=hunter2", None, "`connect_timeout`"),
            ("host=a,b,c port=1,2", None, "`port`"),
            ("host=a,b hostaddr=::1", None, "`hostaddr`"),
            ("Host=db;Port=hunter2", None, "`port`"),
            ("Host=db Password=hunter2", None, "`host`"),
            (&many, None, "at most 16"),
        ] {
            let error = settings(connection, variable.as_slice())
                .err()
                .unwrap()
                .to_string();
            assert!(
                error.contains(name) && !error.contains("hunter2"),
                "{connection}: {error}"
            );
        }
        assert!(settings("host=db channel_binding=prefer gssencmode=disable", &[]).is_ok());
    }
}
