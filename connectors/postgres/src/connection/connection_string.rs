//! The three forms of a PostgreSQL connection string. Each gives values for libpq's parameters.

use percent_encoding::percent_decode_str;

use super::invalid::Invalid;
use super::keywords::{Given, Keyword};

pub(super) fn parse(text: &str) -> Result<Given, Invalid> {
    let text = text.trim();
    if let Some(rest) = text
        .strip_prefix("postgres://")
        .or_else(|| text.strip_prefix("postgresql://"))
    {
        return url(rest);
    }
    let (first_key, rest) = text.split_once('=').unwrap_or_default();
    let first_word = rest.split_whitespace().next().unwrap_or_default();
    let ends_at_semicolon = !first_word.starts_with('\'') && first_word.contains(';');
    if Keyword::named(first_key.trim_end()).is_none() || ends_at_semicolon {
        return with_semicolons(text);
    }
    // The form with semicolons takes libpq's spelling of a key too, and a value with spaces in it.
    with_spaces(text).or_else(|invalid| {
        if text.contains(';') {
            with_semicolons(text)
        } else {
            Err(invalid)
        }
    })
}

/// What follows the scheme in `postgres://user:password@host:port,host:port/database?name=value`.
fn url(text: &str) -> Result<Given, Invalid> {
    let (location, query) = text.split_once('?').unwrap_or((text, ""));
    let (authority, database) = location.split_once('/').unwrap_or((location, ""));
    // Either is part of a password that was not encoded, which must not go out as a database's name.
    if database.contains('@') || text.contains('#') {
        return Err(Invalid::Url);
    }
    let (login, servers) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let servers = servers
        .split(',')
        .map(host_and_port)
        .collect::<Option<Vec<_>>>()
        .ok_or(Invalid::Url)?;
    let (hosts, ports): (Vec<_>, Vec<_>) = servers.into_iter().unzip();

    let mut given = Given::new();
    let hosts = hosts.join(",");
    let ports = if ports.iter().all(|port| port.is_empty()) {
        String::new()
    } else {
        ports.join(",")
    };
    for (name, value) in [
        ("user", user),
        ("password", password),
        ("host", &hosts),
        ("port", &ports),
        ("dbname", database),
    ] {
        if !value.is_empty() {
            given.insert(name, decoded(value)?);
        }
    }
    for (number, parameter) in (1..).zip(query.split('&').filter(|parameter| !parameter.is_empty()))
    {
        let (key, value) = parameter.split_once('=').unwrap_or((parameter, ""));
        let (key, value) = match (key, value) {
            // libpq takes this for the sake of JDBC's URLs.
            ("ssl", "true") => ("sslmode", "require".to_owned()),
            // Tools that build a URL write a space so.
            ("options" | "application_name", _) => (key, decoded(&value.replace('+', " "))?),
            _ => (key, decoded(value)?),
        };
        given.insert(
            Keyword::named(key)
                .ok_or(Invalid::UnknownParameter(number))?
                .name,
            value,
        );
    }
    Ok(given)
}

fn host_and_port(server: &str) -> Option<(&str, &str)> {
    let (host, port) = match server.strip_prefix('[') {
        Some(bracketed) => match bracketed.split_once(']')? {
            (host, "") => (host, ""),
            (host, rest) => (host, rest.strip_prefix(':')?),
        },
        None => server.split_once(':').unwrap_or((server, "")),
    };
    port.bytes()
        .all(|byte| byte.is_ascii_digit())
        .then_some((host, port))
}

fn decoded(text: &str) -> Result<String, Invalid> {
    percent_decode_str(text)
        .decode_utf8()
        .map(String::from)
        .map_err(|_| Invalid::Url)
}

/// libpq's `host=… port=…`.
fn with_spaces(mut text: &str) -> Result<Given, Invalid> {
    let mut given = Given::new();
    let mut number = 0;
    while !text.is_empty() {
        number += 1;
        let (key, rest) = text.split_once('=').ok_or(Invalid::NoEquals(number))?;
        let keyword = Keyword::named(key.trim_end()).ok_or(Invalid::UnknownKey(number))?;
        let (value, rest) =
            escaped_value(rest.trim_start()).ok_or(Invalid::StrayQuote(number, "`\\'`"))?;
        given.insert(keyword.name, value);
        text = rest.trim_start();
    }
    Ok(given)
}

/// A value that ends at a space or is in single quotes, and what follows it. A backslash escapes any character.
fn escaped_value(text: &str) -> Option<(String, &str)> {
    let is_quoted = text.starts_with('\'');
    let mut characters = text[usize::from(is_quoted)..].chars();
    let mut value = String::new();
    loop {
        match characters.next() {
            None if is_quoted => return None,
            None => break,
            Some('\'') if is_quoted => break,
            Some(space) if space.is_whitespace() && !is_quoted => break,
            Some('\\') => value.extend(characters.next()),
            Some(other) => value.push(other),
        }
    }
    Some((value, characters.as_str()))
}

/// `Host=…;Port=…`, in whose keys case, spaces and underscores do not matter.
fn with_semicolons(mut text: &str) -> Result<Given, Invalid> {
    let mut given = Given::new();
    let mut number = 0;
    while !text.is_empty() {
        number += 1;
        let (key, rest) = text.split_once('=').ok_or(Invalid::NoEquals(number))?;
        let (value, rest) =
            doubled_value(rest.trim_start()).ok_or(Invalid::StrayQuote(number, "two"))?;
        let key = key.replace([' ', '_'], "").to_ascii_lowercase();
        let key = match key.as_str() {
            "server" => "host",
            "username" | "userid" | "uid" => "user",
            "pwd" => "password",
            "database" => "dbname",
            "rootcertificate" => "sslrootcert",
            "sslcertificate" => "sslcert",
            "timeout" => "connecttimeout",
            "targetsessionattributes" => "targetsessionattrs",
            other => other,
        };
        given.insert(
            Keyword::squeezed(key)
                .ok_or(Invalid::UnknownKey(number))?
                .name,
            value,
        );
        text = rest.trim_start_matches([';', ' ']);
    }
    if given.contains_key("host") {
        Ok(given)
    } else {
        Err(Invalid::NoHost)
    }
}

/// A value that ends at a semicolon or is in quotes, and what follows it. A quote inside quotes is doubled.
fn doubled_value(text: &str) -> Option<(String, &str)> {
    let Some(quote) = text
        .chars()
        .next()
        .filter(|first| ['"', '\''].contains(first))
    else {
        let (value, rest) = text.split_once(';').unwrap_or((text, ""));
        return Some((value.trim().to_owned(), rest));
    };
    let mut value = String::new();
    let mut rest = text;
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

    fn values(text: &str) -> String {
        let given = parse(text).unwrap();
        given
            .iter()
            .map(|(name, value)| format!("{name}:{value}"))
            .collect::<Vec<_>>()
            .join("|")
    }

    #[test]
    fn the_three_forms_name_the_same_servers() {
        for text in [
            "postgres://ann:x@db.example:6000,[::1]:6001/shop",
            "postgresql:///shop?host=db.example,::1&port=6000,6001&user=ann&password=x",
            "host=db.example,::1 port = 6000,6001  user=ann password='x' dbname=shop",
            "Host=db.example,::1; Port=6000,6001; User Id=ann; password=x; Database=shop;",
            "host=db.example,::1;port=6000,6001;user=ann;password=x;dbname=shop",
        ] {
            assert_eq!(
                values(text),
                "dbname:shop|host:db.example,::1|password:x|port:6000,6001|user:ann"
            );
        }
    }

    #[test]
    fn a_value_may_hold_what_separates_the_others() {
        for (text, password) in [
            ("Password='a;b''c' ;Host=db", "a;b'c"),
            ("password='a;b''c';host=db", "a;b'c"),
            ("password=a b=c;host=db", "a b=c"),
            (r"password='a; b\'\\' host=db", r"a; b'\"),
            (r"host=db password=a;b\ c", "a;b c"),
            ("postgres://:a@b+c%2F@db", "a@b+c/"),
            ("postgres://db?password=a+b%26", "a+b&"),
        ] {
            assert_eq!(
                values(text),
                format!("host:db|password:{password}"),
                "{text}"
            );
        }
    }

    #[test]
    fn no_error_quotes_the_password() {
        for text in [
            "postgres://ann:hunter2/x@db:1/shop",
            "postgres://ann:1/hunter2@db:1/shop",
            "postgres://ann:1?hunter2@db:1/shop",
            "postgres://db/shop?pwd=hunter2",
            "Host=db;Password=a;hunter2=b",
            "Host=db;Password='hunter2",
            "Password=hunter2",
            "host=db password=a hunter2=b",
            "host=db password=a hunter2",
            "host=db password='hunter2",
            "hunter2",
            "",
        ] {
            assert!(
                !parse(text).unwrap_err().to_string().contains("hunter2"),
                "{text}"
            );
        }
    }
}
