//! Reads a connection string into librdkafka's properties. No error quotes a value, since any may be a secret.

use std::collections::BTreeMap;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;

const MAX_BYTES: usize = 16 << 10;
const MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];
/// The guarantees rest on these, so they cannot be passed through.
const RESERVED: [&str; 15] = [
    "auto.commit.enable",
    "auto.offset.reset",
    "bootstrap.servers",
    "delivery.report.only.error",
    "enable.auto.commit",
    "enable.auto.offset.store",
    "enable.idempotence",
    "enable.partition.eof",
    "group.id",
    "group.protocol",
    "isolation.level",
    "log.queue",
    "metadata.broker.list",
    "request.required.acks",
    "transactional.id",
];

pub(crate) struct Settings {
    pub properties: BTreeMap<String, String>,
    /// What the name of each consumer group and transactional id begins with.
    pub group: String,
    pub registry: Option<RegistrySettings>,
}

pub(crate) struct RegistrySettings {
    pub url: String,
    pub ca: Option<PathBuf>,
}

fn decoded(text: &str) -> Result<String, String> {
    let text = percent_decode_str(text)
        .decode_utf8()
        .ok()
        .filter(|text| !text.contains('\0'));
    text.map(Into::into)
        .ok_or_else(|| "a `%` escape is not UTF-8 text; write a percent sign as `%25`".into())
}

pub(crate) fn parse(text: &str) -> Result<Settings, String> {
    if text.len() > MAX_BYTES {
        return Err("it is over 16 KiB".into());
    }
    let (rest, query) = text.trim().split_once('?').unwrap_or((text.trim(), ""));
    let (has_tls, rest) =
        match rest.split_once("://") {
            None => (false, rest),
            Some(("kafka", rest)) => (false, rest),
            Some(("kafkas", rest)) => (true, rest),
            Some(_) => return Err(
                "it must begin with `kafka://`, with `kafkas://` for TLS, or with a broker's name"
                    .into(),
            ),
        };
    let (login, brokers) = rest
        .rsplit_once('@')
        .map_or((None, rest), |(login, brokers)| (Some(login), brokers));
    let mut parameters = parameters(query)?;
    let mut properties =
        BTreeMap::from([("bootstrap.servers".to_owned(), checked_brokers(brokers)?)]);
    let protocol = match (login.is_some(), has_tls) {
        (false, false) => "plaintext",
        (false, true) => "ssl",
        (true, false) => "sasl_plaintext",
        (true, true) => "sasl_ssl",
    };
    properties.insert("security.protocol".into(), protocol.into());
    properties.extend(sasl(login, parameters.remove("mechanism"), has_tls)?);
    properties.extend(tls(&mut parameters, has_tls)?);
    let group = parameters.remove("group").unwrap_or_else(|| "flowx".into());
    let ca = parameters.remove("registry_ca").map(PathBuf::from);
    let registry = parameters
        .remove("registry")
        .map(|url| RegistrySettings { url, ca });
    for (name, value) in parameters {
        check_passed_through(&name)?;
        properties.insert(name, value);
    }
    Ok(Settings {
        properties,
        group,
        registry,
    })
}

fn parameters(query: &str) -> Result<BTreeMap<String, String>, String> {
    let mut found = BTreeMap::new();
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let is_name = |name: &str| {
            name.bytes().all(|byte| {
                byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"._".contains(&byte)
            })
        };
        let Some((name, value)) = pair.split_once('=').filter(|(name, _)| is_name(name)) else {
            return Err("a parameter is not `name=value`; in a password or a value, write `?` as `%3F` and `&` as `%26`".into());
        };
        if found.insert(name.to_owned(), decoded(value)?).is_some() {
            return Err(format!("it has `{name}` twice"));
        }
    }
    Ok(found)
}

fn checked_brokers(brokers: &str) -> Result<String, String> {
    let is_broker = |broker: &str| {
        let is_host = |host: &str| {
            !host.is_empty()
                && host
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"._-:[]%".contains(&byte))
        };
        broker.rsplit_once(':').is_some_and(|(host, port)| {
            is_host(host) && port.parse::<u16>().is_ok_and(|port| port > 0)
        })
    };
    let brokers: Vec<&str> = brokers
        .trim_end_matches('/')
        .split(',')
        .map(str::trim)
        .collect();
    if !brokers.iter().copied().all(is_broker) {
        return Err("write each broker as `host:port`, with commas between them".into());
    }
    Ok(brokers.join(","))
}

fn sasl(
    login: Option<&str>,
    mechanism: Option<String>,
    has_tls: bool,
) -> Result<Vec<(String, String)>, String> {
    let Some(login) = login else {
        return mechanism.map_or(Ok(Vec::new()), |_| {
            Err("`mechanism` needs `user:password@` before the brokers".into())
        });
    };
    let (user, password) = login
        .split_once(':')
        .ok_or("the user has no password; write `user:password@`")?;
    // PLAIN sends the password itself, so without TLS it has to be asked for.
    let mechanism = mechanism
        .or(has_tls.then(|| "PLAIN".into()))
        .map(|name| name.to_uppercase());
    let Some(mechanism) = mechanism.filter(|name| MECHANISMS.contains(&name.as_str())) else {
        return Err("add `mechanism=` with `SCRAM-SHA-256`, `SCRAM-SHA-512` or `PLAIN`, which without TLS sends the password in the clear".into());
    };
    Ok(vec![
        ("sasl.mechanism".into(), mechanism),
        ("sasl.username".into(), decoded(user)?),
        ("sasl.password".into(), decoded(password)?),
    ])
}

fn tls(
    parameters: &mut BTreeMap<String, String>,
    has_tls: bool,
) -> Result<Vec<(String, String)>, String> {
    if parameters.contains_key("cert") != parameters.contains_key("key") {
        return Err("give both `cert` and `key`, or neither".into());
    }
    let mut properties = Vec::new();
    for (name, property) in [
        ("ca", "ssl.ca.location"),
        ("cert", "ssl.certificate.location"),
        ("key", "ssl.key.location"),
    ] {
        let Some(path) = parameters.remove(name) else {
            continue;
        };
        if !has_tls {
            return Err(format!("`{name}` needs TLS; begin with `kafkas://`"));
        }
        properties.push((property.to_owned(), path));
    }
    Ok(properties)
}

fn check_passed_through(name: &str) -> Result<(), String> {
    if RESERVED.contains(&name.strip_prefix("topic.").unwrap_or(name)) {
        Err(format!("FlowX sets `{name}` itself; remove it"))
    } else if name.contains('.') {
        Ok(())
    } else {
        Err("a parameter is unknown; there are `mechanism`, `ca`, `cert`, `key`, `group`, `registry`, `registry_ca`, and librdkafka's properties that have a dot".into())
    }
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn a_login_and_other_properties_reach_the_client() {
        let settings = parse("kafkas://a%40b:p@ss%3F@one:1, [::1]:2/?mechanism=scram-sha-512&ca=ca.pem&client.rack=r1").ok();
        let properties = settings
            .map(|settings| settings.properties)
            .unwrap_or_default();
        let pairs: Vec<String> = properties
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        assert_eq!(
            pairs,
            [
                "bootstrap.servers=one:1,[::1]:2",
                "client.rack=r1",
                "sasl.mechanism=SCRAM-SHA-512",
                "sasl.password=p@ss?",
                "sasl.username=a@b",
                "security.protocol=sasl_ssl",
                "ssl.ca.location=ca.pem"
            ]
        );
    }

    #[test]
    fn each_mistake_is_named_without_the_password() {
        for (text, cause) in [
            ("redis://u:hunter2@h:1", "must begin with"),
            ("kafka://u:hunter2@h:1", "add `mechanism=`"),
            ("kafkas://u:hunter2@h", "host:port"),
            ("kafkas://u:x?hunter2@h:1", "%3F"),
            ("kafkas://u:x?hunter2=y@h:1", "host:port"),
            ("kafkas://hunter2@h:1", "no password"),
            ("h:1?hunter2=x", "is unknown"),
            ("h:1?ca=hunter2", "needs TLS"),
            (
                "h:1?isolation.level=hunter2",
                "sets `isolation.level` itself",
            ),
            ("h:1?topic.auto.offset.reset=hunter2", "itself"),
        ] {
            let error = parse(text).err().unwrap_or_default();
            assert!(
                error.contains(cause) && !error.contains("hunter2"),
                "{text}: {error}"
            );
        }
    }
}
