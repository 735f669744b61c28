//! Looks a password up in `.pgpass`.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// Lines beyond this much of the file are not read.
const MAX_FILE_BYTES: u64 = 4 << 20;

/// What a line of the file must match.
pub(super) struct Login<'a> {
    /// The names of the host, any of which will do.
    pub hosts: &'a [&'a str],
    pub port: u16,
    pub database: &'a str,
    pub user: &'a str,
}

/// The file's text. Like libpq, FlowX goes on without one that is missing, or that others may read.
pub(super) fn read(path: &Path) -> String {
    match read_private(path) {
        Ok(text) => text,
        Err(error) => {
            if error.kind() != io::ErrorKind::NotFound {
                tracing::warn!("the password file {} is not used: {error}", path.display());
            }
            String::new()
        }
    }
}

fn read_private(path: &Path) -> io::Result<String> {
    let metadata = path.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a plain file"));
    }
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&metadata) & 0o077 != 0 {
        return Err(io::Error::other(
            "others have access to it; run `chmod 600` on it",
        ));
    }
    let mut bytes = Vec::new();
    File::open(path)?
        .take(MAX_FILE_BYTES)
        .read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// The password of the first line `host:port:database:user:password` that matches.
pub(super) fn find(text: &str, login: &Login<'_>) -> Option<String> {
    let port = login.port.to_string();
    let wanted = [login.hosts, &[&port], &[login.database], &[login.user]];
    text.lines()
        .filter(|line| !line.starts_with('#'))
        .find_map(|mut line| {
            for names in wanted {
                let (value, rest) = field(line);
                let matches = line.starts_with("*:") || names.contains(&value.as_str());
                line = rest.filter(|_| matches)?;
            }
            Some(field(line).0)
        })
}

/// The text up to a colon, and what follows that colon if there is one. A backslash escapes any character.
fn field(text: &str) -> (String, Option<&str>) {
    let mut value = String::new();
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match character {
            ':' => return (value, Some(characters.as_str())),
            '\\' => value.push(characters.next().unwrap_or('\\')),
            other => value.push(other),
        }
    }
    (value, None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_line_that_matches_gives_the_password() {
        let text = "#db:*:*:*:comment\nlocalhost:*:*:*:local\ndb:6000\ndb:5432:*:*:port\n\\:\\:1:*:shop:ann:a\\:b\\\\\r\ndb:6000:*:ann:first\n*:*:*:ann:any";
        let password = |host, user| {
            find(
                text,
                &Login {
                    hosts: &[host],
                    port: 6000,
                    database: "shop",
                    user,
                },
            )
        };
        assert_eq!(password("db", "ann").unwrap(), "first");
        assert_eq!(password("::1", "ann").unwrap(), "a:b\\");
        assert_eq!(password("other", "ann").unwrap(), "any");
        assert_eq!(password("db", "bob"), None);
    }
}
