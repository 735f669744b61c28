//! Ids, names and versions.

use crate::ParseError;

/// The longest id or name.
pub const MAX_NAME_BYTES: usize = 200;

/// Checks the id of a flow, capability or event: lower-case words joined by `.`, `_` or `-`.
pub fn check_id(id: &str) -> Result<(), ParseError> {
    let is_word = |word: &str| {
        !word.is_empty() && word.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9'))
    };
    let valid = id.len() <= MAX_NAME_BYTES
        && id.starts_with(|c: char| c.is_ascii_lowercase())
        && id.split(['.', '_', '-']).all(is_word);
    valid.then_some(()).ok_or_else(|| {
        ParseError::new(format!(
            "{id:?} is not an id; write lower-case words joined by `.`, `_` or `-`, as in \"telemetry.aggregate\", in at most {MAX_NAME_BYTES} bytes"
        ))
    })
}

/// Checks the name of a stream, a subscription or a static input.
pub fn check_name(name: &str) -> Result<(), ParseError> {
    let valid = (1..=MAX_NAME_BYTES).contains(&name.len())
        && !name.chars().any(|c| c.is_whitespace() || c.is_control());
    valid.then_some(()).ok_or_else(|| {
        ParseError::new(format!(
            "{name:?} is not a name; write 1 to {MAX_NAME_BYTES} bytes without spaces"
        ))
    })
}

/// Checks the name of a connection, which also has to serve as the end of a variable's name.
pub fn check_connection(name: &str) -> Result<(), ParseError> {
    if check_id(name).is_ok() && !name.contains(['.', '-']) {
        return Ok(());
    }
    Err(ParseError::new(format!(
        "{name:?} is not a connection's name; write lower-case words joined by `_`, as in \"billing\""
    )))
}

/// Checks a `MAJOR.MINOR.PATCH` version, and returns its three numbers.
pub fn check_version(version: &str) -> Result<[u32; 3], ParseError> {
    let number = |part: &str| {
        part.parse::<u32>()
            .ok()
            .filter(|number| number.to_string() == part)
    };
    let numbers: Option<Vec<u32>> = version.split('.').map(number).collect();
    numbers
        .and_then(|numbers| numbers.try_into().ok())
        .ok_or_else(|| {
            ParseError::new(format!(
                "{version:?} is not a version; write three numbers, as in \"1.0.0\""
            ))
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_lower_case_words() {
        assert!(check_id("telemetry.per-device_2").is_ok());
        for id in ["", "Telemetry", "a..b", "a.", "1a", "a/b", "a#2"] {
            assert!(check_id(id).is_err(), "{id}");
        }
    }

    #[test]
    fn versions_are_three_plain_numbers() {
        assert_eq!(check_version("1.20.0"), Ok([1, 20, 0]));
        for version in ["1", "1.0", "1.0.0.0", "01.0.0", "+1.0.0", "v1.0.0"] {
            assert!(check_version(version).is_err(), "{version}");
        }
    }
}
