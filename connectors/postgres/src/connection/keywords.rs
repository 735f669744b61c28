//! libpq's parameters, and the variables that give their defaults.

use std::collections::BTreeMap;

use super::invalid::Invalid;

pub(super) struct Keyword {
    pub name: &'static str,
    variable: Option<&'static str>,
    support: Support,
}

enum Support {
    Full,
    /// Only these values, which ask for what FlowX does anyway. Others are refused with this way on.
    Only(&'static [&'static str], &'static str),
}

const fn full(name: &'static str, variable: Option<&'static str>) -> Keyword {
    Keyword {
        name,
        variable,
        support: Support::Full,
    }
}

const fn only(
    name: &'static str,
    variable: Option<&'static str>,
    values: &'static [&'static str],
) -> Keyword {
    Keyword {
        name,
        variable,
        support: Support::Only(values, "remove it"),
    }
}

/// A parameter that FlowX cannot honour has its variable here if ignoring that would be less safe than asked for.
const KEYWORDS: &[Keyword] = &[
    full("host", Some("PGHOST")),
    full("hostaddr", Some("PGHOSTADDR")),
    full("port", Some("PGPORT")),
    full("dbname", Some("PGDATABASE")),
    full("user", Some("PGUSER")),
    full("password", Some("PGPASSWORD")),
    full("passfile", Some("PGPASSFILE")),
    full("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    full("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    // sqlx reads PGOPTIONS itself, and puts it before these.
    full("options", None),
    full("application_name", Some("PGAPPNAME")),
    full("fallback_application_name", None),
    full("sslmode", Some("PGSSLMODE")),
    full("sslrootcert", Some("PGSSLROOTCERT")),
    full("sslcert", Some("PGSSLCERT")),
    full("sslkey", Some("PGSSLKEY")),
    Keyword {
        name: "channel_binding",
        variable: Some("PGCHANNELBINDING"),
        support: Support::Only(
            &["disable", "prefer"],
            "remove it, and have the server prove who it is with `sslmode=verify-full`",
        ),
    },
    Keyword {
        name: "service",
        variable: None,
        support: Support::Only(
            &[],
            "write the service's parameters into the connection string",
        ),
    },
    only("client_encoding", None, &["auto", "utf8", "utf-8"]),
    only("gssdelegation", None, &["0"]),
    only("gssencmode", Some("PGGSSENCMODE"), &["disable", "prefer"]),
    only("gsslib", None, &[]),
    only("keepalives", None, &["0"]),
    only("keepalives_count", None, &["0"]),
    only("keepalives_idle", None, &["0"]),
    only("keepalives_interval", None, &["0"]),
    only("krbsrvname", None, &[]),
    only("load_balance_hosts", None, &["disable"]),
    only("max_protocol_version", None, &["3.0", "3.2", "latest"]),
    only("min_protocol_version", None, &["3.0"]),
    only("oauth_client_id", None, &[]),
    only("oauth_client_secret", None, &[]),
    only("oauth_issuer", None, &[]),
    only("oauth_scope", None, &[]),
    only("replication", None, &["0", "false", "no", "off"]),
    only("require_auth", Some("PGREQUIREAUTH"), &[]),
    only("requirepeer", Some("PGREQUIREPEER"), &[]),
    only("requiressl", Some("PGREQUIRESSL"), &["0"]),
    only("scram_client_key", None, &[]),
    only("scram_server_key", None, &[]),
    only("ssl_max_protocol_version", None, &["TLSv1.3"]),
    only(
        "ssl_min_protocol_version",
        Some("PGSSLMINPROTOCOLVERSION"),
        &["TLSv1", "TLSv1.1", "TLSv1.2"],
    ),
    only("sslcertmode", Some("PGSSLCERTMODE"), &["allow"]),
    only("sslcompression", None, &["0"]),
    only("sslcrl", Some("PGSSLCRL"), &[]),
    only("sslcrldir", Some("PGSSLCRLDIR"), &[]),
    only("sslkeylogfile", None, &[]),
    only("sslnegotiation", None, &["postgres"]),
    only("sslpassword", None, &[]),
    only("sslsni", None, &["1"]),
    only("tcp_user_timeout", None, &["0"]),
];

impl Keyword {
    pub fn named(name: &str) -> Option<&'static Self> {
        KEYWORDS.iter().find(|keyword| keyword.name == name)
    }

    /// By a name in lower case from which the underscores are gone.
    pub fn squeezed(name: &str) -> Option<&'static Self> {
        KEYWORDS
            .iter()
            .find(|keyword| keyword.name.replace('_', "") == name)
    }
}

/// The values that a connection string gives, by their keywords' names.
pub(super) type Given = BTreeMap<&'static str, String>;

/// Looks a variable up.
pub(super) type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// A parameter's value, and the parameter or variable that gave it.
pub(super) struct Parameter {
    pub origin: &'static str,
    pub value: String,
}

/// What the connection string gives, and else the environment. An empty value counts as none.
pub(super) struct Parameters(BTreeMap<&'static str, Parameter>);

impl Parameters {
    pub fn merge(mut given: Given, environment: Environment<'_>) -> Result<Self, Invalid> {
        // A service's file could name any server, which is not to be guessed at.
        if !given.contains_key("host")
            && environment("PGSERVICE").is_some_and(|name| !name.is_empty())
        {
            return Err(Invalid::Unsupported(
                "PGSERVICE",
                "name the host in the connection string",
            ));
        }
        let mut parameters = BTreeMap::new();
        for keyword in KEYWORDS {
            let in_string = given.remove(keyword.name).map(|value| Parameter {
                origin: keyword.name,
                value,
            });
            let in_environment = keyword.variable.and_then(|variable| {
                Some(Parameter {
                    origin: variable,
                    value: environment(variable)?,
                })
            });
            let found = in_string
                .into_iter()
                .chain(in_environment)
                .find(|found| !found.value.is_empty());
            let Some(parameter) = found else { continue };
            if let Support::Only(values, way_on) = keyword.support
                && !values
                    .iter()
                    .any(|value| value.eq_ignore_ascii_case(&parameter.value))
            {
                return Err(Invalid::Unsupported(parameter.origin, way_on));
            }
            parameters.insert(keyword.name, parameter);
        }
        Ok(Self(parameters))
    }

    pub fn get(&self, name: &str) -> Option<&Parameter> {
        self.0.get(name)
    }

    pub fn value(&self, name: &str) -> Option<&str> {
        self.get(name).map(|parameter| parameter.value.as_str())
    }

    /// The error for a parameter whose value is not `wanted`.
    pub fn must_be(&self, name: &'static str, wanted: &'static str) -> Invalid {
        Invalid::Value(
            self.get(name).map_or(name, |parameter| parameter.origin),
            wanted,
        )
    }
}
