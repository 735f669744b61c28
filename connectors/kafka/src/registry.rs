//! Puts values into JSON by the schemas of a registry that has Confluent's API.
//!
//! Such a value is a zero byte, the schema's id in four bytes, and the data.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use flowx::Page;
use flowx_connect::SourceError;
use flowx_connect::http_client::{self, root_cause};
use reqwest::{StatusCode, Url};
use serde::Deserialize;
use serde_avro_fast::Schema;

use crate::avro;
use crate::client::{PATIENCE, lock};
use crate::connection_string::RegistrySettings;

const MAX_SCHEMAS: usize = 1_000;
const MAX_SCHEMA_BYTES: usize = 4 << 20;
/// How long it is believed that the registry lacks a schema.
const UNKNOWN_FOR: Duration = Duration::from_secs(10);
const NO_SUCH_SCHEMA: u32 = 40403;

pub(crate) struct Registry {
    http: reqwest::Client,
    url: Url,
    formats: Mutex<HashMap<u32, Arc<Format>>>,
}

pub(crate) enum Format {
    Avro(Schema),
    Json,
    /// Such as Protobuf, which is left to the flow's own decoder.
    Other,
    Unreadable,
    Unknown {
        since: Instant,
    },
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Answer {
    schema: Option<String>,
    #[serde(rename = "schemaType")]
    kind: Option<String>,
    error_code: Option<u32>,
}

/// Returns a value's schema id and its data.
pub(crate) fn framed(value: &[u8]) -> Option<(u32, &[u8])> {
    let (id, data) = value.strip_prefix(&[0])?.split_first_chunk()?;
    Some((u32::from_be_bytes(*id), data))
}

fn outage(error: reqwest::Error) -> SourceError {
    SourceError::unavailable(format_args!("the schema registry: {}", root_cause(error)))
}

impl Registry {
    pub fn new(settings: &RegistrySettings) -> Result<Self, String> {
        let url = Url::parse(&settings.url)
            .ok()
            .filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.ok_or("`registry` is not an `http://` or `https://` address")?;
        let http = http_client::builder(&url, settings.ca.as_deref())
            .map_err(|why| format!("for the registry, whose `ca` is `registry_ca`, {why}"))?
            .timeout(PATIENCE)
            .build();
        Ok(Self {
            http: http.map_err(root_cause)?,
            url,
            formats: Mutex::default(),
        })
    }

    pub fn known(&self, id: u32) -> Option<Arc<Format>> {
        let is_stale = |format: &Format| matches!(format, Format::Unknown { since } if since.elapsed() > UNKNOWN_FOR);
        lock(&self.formats)
            .get(&id)
            .filter(|format| !is_stale(format))
            .cloned()
    }

    pub async fn fetch(&self, id: u32) -> Result<Arc<Format>, SourceError> {
        let (status, answer) = self.ask(id).await?;
        let format = Arc::new(match (answer.schema, answer.kind.as_deref()) {
            (Some(schema), None | Some("AVRO")) => {
                schema.parse().map_or(Format::Unreadable, Format::Avro)
            }
            (Some(_), Some("JSON")) => Format::Json,
            (Some(_), Some(_)) => Format::Other,
            _ if answer.error_code == Some(NO_SUCH_SCHEMA) => Format::Unknown {
                since: Instant::now(),
            },
            _ if status.is_server_error()
                || [StatusCode::TOO_MANY_REQUESTS, StatusCode::REQUEST_TIMEOUT]
                    .contains(&status) =>
            {
                return Err(SourceError::unavailable(format_args!(
                    "the schema registry answers {status}"
                )));
            }
            _ => {
                return Err(SourceError::unusable(format_args!(
                    "the schema registry answers {status}, and gives no schema; check the address and the login in `registry`"
                )));
            }
        });
        let mut formats = lock(&self.formats);
        if formats.len() >= MAX_SCHEMAS {
            formats.clear();
        }
        formats.insert(id, format.clone());
        Ok(format)
    }

    async fn ask(&self, id: u32) -> Result<(StatusCode, Answer), SourceError> {
        let mut url = self.url.clone();
        url.set_path(&format!(
            "{}/schemas/ids/{id}",
            self.url.path().trim_end_matches('/')
        ));
        // The schemas that this one refers to are then written out in it.
        url.set_query(Some("format=resolved"));
        let response = self.http.get(url).send().await.map_err(outage)?;
        let status = response.status();
        let too_large = || SourceError::unusable(format_args!("the schema {id} is over 4 MiB"));
        let body = http_client::body_within(response, MAX_SCHEMA_BYTES).await?;
        Ok((
            status,
            serde_json::from_slice(&body.ok_or_else(too_large)?).unwrap_or_default(),
        ))
    }
}

impl Format {
    /// Gives the page's last entry its JSON. No cause quotes the data, as causes reach the log.
    pub fn translate(&self, page: &mut Page, id: u32, data: &[u8]) {
        match self {
            Self::Avro(schema) => match avro::to_json(schema, data) {
                Some(json) => page.set_translation(Ok(&json)),
                None => page.set_translation(Err(&format!(
                    "it is not Avro of the schema {id}, or is over 16 MiB as JSON"
                ))),
            },
            Self::Json => page.set_translation(Ok(data)),
            Self::Other => page.set_translation(Err(
                "its schema is neither Avro nor JSON; give the trigger a `decoder`",
            )),
            Self::Unreadable => {
                page.set_translation(Err(&format!("its schema {id} cannot be read as Avro")))
            }
            Self::Unknown { .. } => {
                page.set_translation(Err(&format!("the registry has no schema {id}")))
            }
        }
    }
}
