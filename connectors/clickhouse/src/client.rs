//! Sends statements over HTTP, and tells what kind of failure an answer is.
//!
//! Names and values enter a statement only through [`name`] and [`literal`].

use std::path::PathBuf;
use std::time::Duration;

use flowx_connect::http_client::{self, root_cause};
use flowx_connect::sink::SinkError;
use flowx_connect::{DEFAULT_IO_TIMEOUT, SourceError};
use reqwest::{Response, StatusCode, Url};
use serde::de::DeserializeOwned;

/// How long the server may say nothing before it counts as down. It sorts a snapshot before it sends any of it.
const PATIENCE: Duration = Duration::from_secs(600);
const MAX_SMALL_ANSWER: usize = 16 << 20;
const FORM: &str = "write `http://user:password@host:8123/database`, or `https://…?ca=FILE`";

/// The server's codes for a value that does not parse, is out of range or breaks a constraint.
const BAD_VALUE: [u32; 25] = [
    6, 25, 26, 27, 36, 38, 41, 53, 69, 70, 72, 117, 130, 131, 153, 321, 349, 376, 395, 407, 467,
    469, 675, 676, 691,
];
/// Its codes for a missing table or column, an unknown setting, a refused login and a missing right.
const BAD_SETUP: [u32; 15] = [
    10, 16, 44, 47, 48, 60, 62, 81, 115, 164, 192, 193, 452, 497, 516,
];

pub(crate) struct Client {
    http: reqwest::Client,
    /// With the user, the password and the database.
    url: Url,
}

fn quoted(text: &str, quote: char) -> String {
    let escaped = text
        .replace('\\', "\\\\")
        .replace(quote, &format!("\\{quote}"));
    format!("{quote}{escaped}{quote}")
}

pub(crate) fn name(name: &str) -> String {
    quoted(name, '`')
}

pub(crate) fn literal(text: &str) -> String {
    quoted(text, '\'')
}

/// A table's name as the user gives it, in SQL.
pub(crate) fn table_name(table: &str) -> String {
    match table.split_once('.') {
        Some((database, table)) => format!("{}.{}", name(database), name(table)),
        None => name(table),
    }
}

/// For a call that writes no rows. A refusal may quote values, so its message is left out.
pub(crate) fn of_reading(error: SinkError) -> SourceError {
    match error {
        SinkError::Unusable(cause) => SourceError::unusable(cause),
        SinkError::Refused(_) => {
            SourceError::unusable("ClickHouse cannot convert a value of the query")
        }
        outage => SourceError::unavailable(outage),
    }
}

impl Client {
    pub fn new(address: &str) -> Result<Self, String> {
        let url = Url::parse(address)
            .ok()
            .filter(|url| ["http", "https"].contains(&url.scheme()));
        let mut url = url.ok_or(format!("it does not parse; {FORM}"))?;
        let mut ca = None;
        for (key, value) in url.query_pairs() {
            if key != "ca" {
                return Err(format!("it has an unknown parameter; {FORM}"));
            }
            ca = Some(PathBuf::from(&*value));
        }
        let database = url
            .path()
            .trim_matches('/')
            .replace('+', "%2B")
            .replace('&', "%26");
        url.set_query(
            (!database.is_empty())
                .then(|| format!("database={database}"))
                .as_deref(),
        );
        url.set_path("/");
        let http = http_client::builder(&url, ca.as_deref())?
            .read_timeout(PATIENCE)
            .build();
        Ok(Self {
            http: http.map_err(root_cause)?,
            url,
        })
    }

    pub async fn check_login(&self) -> Result<(), String> {
        match tokio::time::timeout(DEFAULT_IO_TIMEOUT, self.send("SELECT 1".into(), &[])).await {
            Ok(Err(SinkError::Unusable(cause))) => Err(cause),
            _ => Ok(()),
        }
    }

    /// The server answers only once the statement has ended, so a success cannot turn into an error halfway.
    pub async fn send(
        &self,
        statement: String,
        settings: &[(&str, &str)],
    ) -> Result<Response, SinkError> {
        let mut url = self.url.clone();
        url.query_pairs_mut()
            .append_pair("wait_end_of_query", "1")
            .extend_pairs(settings);
        let response = self.http.post(url).body(statement).send().await;
        let response = response.map_err(|error| SinkError::unavailable(root_cause(error)))?;
        let code = response.headers().get("x-clickhouse-exception-code");
        let code = code.and_then(|code| code.to_str().ok()?.parse::<u32>().ok());
        match (code, response.status()) {
            (None, StatusCode::OK) => Ok(response),
            (None, status)
                if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS =>
            {
                Err(SinkError::unavailable(format_args!(
                    "ClickHouse answers {status}"
                )))
            }
            (None, status) => Err(SinkError::unusable(format_args!(
                "the server answers {status}; check the address and the login"
            ))),
            (Some(code), _) => Err(exception(code, response).await),
        }
    }

    /// The rows of a query about the server.
    pub async fn rows<T: DeserializeOwned>(&self, query: &str) -> Result<Vec<T>, SourceError> {
        let answer = self
            .send(format!("{query} FORMAT JSONEachRow"), &[])
            .await
            .map_err(of_reading)?;
        let body = http_client::body_within(answer, MAX_SMALL_ANSWER)
            .await?
            .unwrap_or_default();
        let rows = serde_json::Deserializer::from_slice(&body).into_iter();
        rows.collect::<Result<_, _>>()
            .map_err(|_| SourceError::unusable("the server does not answer as ClickHouse does"))
    }
}

async fn exception(code: u32, response: Response) -> SinkError {
    let body = http_client::body_within(response, MAX_SMALL_ANSWER).await;
    let message = String::from_utf8_lossy(&body.ok().flatten().unwrap_or_default()).into_owned();
    // The table has the rows by the time that a view fails, so fewer of them must not be sent under another token.
    let is_of_view = message.contains("while pushing to view");
    if BAD_VALUE.contains(&code) && is_of_view {
        return SinkError::unusable(format_args!(
            "a materialized view of the table cannot take some row, code {code}"
        ));
    } else if BAD_VALUE.contains(&code) {
        return SinkError::refused(message);
    }
    // The message may quote a row. It ends with the code's name in brackets, which is all that is shown.
    let is_name = |word: &&str| {
        word.len() > 3
            && word
                .bytes()
                .all(|byte| byte.is_ascii_uppercase() || byte == b'_')
    };
    let name = message
        .rsplit(['(', ')'])
        .find(is_name)
        .unwrap_or("an error");
    let cause = format!("ClickHouse says {name}, code {code}");
    if BAD_SETUP.contains(&code) {
        SinkError::unusable(cause)
    } else {
        SinkError::unavailable(cause)
    }
}
