//! An address as a feed: asks for it again and again, and gives the records of each answer that is new.

use std::time::Duration;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use flowx::Delivery;
use flowx_connect::SourceError;
use flowx_connect::feed::{Feed, FeedTraits, Tap};
use flowx_connect::http_client::{body_within, root_cause};
use reqwest::header::{ACCEPT, ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED};
use reqwest::redirect::Policy;
use reqwest::{Client, Response, StatusCode};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::time::sleep;

use crate::pace::Pace;
use crate::remote::{is_lasting, retry_after};
use crate::{Remote, body};

const NOTE: &str = "answer";
const MAX_ANSWER_BYTES: usize = 64 << 20;
const MAX_VALIDATOR_BYTES: usize = 4 << 10;
const MAX_REDIRECTS: usize = 5;
const ANSWER_WITHIN: Duration = Duration::from_secs(60);
/// After a failure, a feed with a long interval does not wait all of it.
const RETRY_WITHIN: Duration = Duration::from_secs(10);

/// Gives the records of a JSON or JSON Lines document whenever that has changed. [`Remote::poll`] makes one.
///
/// It misses what comes and goes between two requests, and repeats a record that stays in a document which changes.
#[derive(Debug, Clone)]
pub struct HttpFeed {
    remote: Remote,
    every: Duration,
    path: Option<String>,
    pace: Pace,
}

/// The last answer whose records were given.
#[derive(Default, Serialize, Deserialize)]
struct Known {
    /// Of the address. The other fields say nothing of a different one.
    address: String,
    etag: Option<String>,
    last_modified: Option<String>,
    body: String,
}

fn digest(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(Sha256::digest(bytes))
}

impl Remote {
    /// A feed that asks for this address, and pauses for `every` between two requests.
    pub fn poll(self, every: Duration) -> HttpFeed {
        HttpFeed {
            remote: self,
            every,
            path: None,
            pace: Pace::default(),
        }
    }
}

impl HttpFeed {
    /// Names the member that has the records, by its dotted path.
    pub fn records_at(mut self, path: impl Into<String>) -> Self {
        self.path = Some(path.into());
        self
    }

    /// A redirect is followed to another origin only by a request without headers, and never away from TLS.
    fn client(&self) -> Result<Client, String> {
        let first = self.remote.url.clone();
        let has_secrets = !self.remote.headers.is_empty();
        let policy = Policy::custom(move |redirect| {
            let keeps_tls = redirect.url().scheme() == "https"
                || redirect.previous().iter().all(|url| url.scheme() == "http");
            let may_go = redirect.url().origin() == first.origin() || !has_secrets;
            if keeps_tls && may_go && redirect.previous().len() <= MAX_REDIRECTS {
                redirect.follow()
            } else {
                redirect.stop()
            }
        });
        self.remote
            .client()?
            .redirect(policy)
            .timeout(ANSWER_WITHIN)
            .build()
            .map_err(root_cause)
    }

    /// `None` if the document has not changed.
    async fn ask(&self, client: &Client, known: &Known) -> Result<Option<Response>, SourceError> {
        let host = self.remote.host();
        let mut request = client.get(self.remote.url.clone());
        if !self.remote.headers.contains_key(ACCEPT) {
            request = request.header(ACCEPT, "application/json, application/x-ndjson, */*;q=0.5");
        }
        request = match (&known.etag, &known.last_modified) {
            (Some(etag), _) => request.header(IF_NONE_MATCH, etag),
            (None, Some(time)) => request.header(IF_MODIFIED_SINCE, time),
            (None, None) => request,
        };
        let answer = request.send().await.map_err(|error| {
            SourceError::unavailable(format_args!("{host}: {}", root_cause(error)))
        })?;
        let status = answer.status();
        if status == StatusCode::NOT_MODIFIED {
            return Ok(None);
        } else if status.is_success() {
            return Ok(Some(answer));
        } else if status.is_redirection() {
            return Err(SourceError::unusable(format_args!(
                "{host} redirects too often, away from TLS, or to another host, which gets no headers of yours; give the feed the final address"
            )));
        } else if let Some(pause) = retry_after(answer.headers()) {
            self.pace.hold_for(pause);
        } else if is_lasting(status) {
            return Err(SourceError::unusable(format_args!(
                "{host} answers {status}"
            )));
        }
        Err(SourceError::unavailable(format_args!(
            "{host} answers {status}"
        )))
    }

    async fn take(
        &self,
        answer: Response,
        known: &mut Known,
        tap: &mut Tap,
    ) -> Result<(), SourceError> {
        let host = self.remote.host();
        let header = |name| {
            let value = answer
                .headers()
                .get(name)
                .filter(|value| value.len() <= MAX_VALIDATOR_BYTES);
            value
                .and_then(|value| value.to_str().ok())
                .map(str::to_owned)
        };
        known.etag = header(ETAG);
        known.last_modified = header(LAST_MODIFIED);
        let too_large = || {
            SourceError::unusable(format_args!(
                "the answer of {host} is over 64 MiB, the limit"
            ))
        };
        let body = body_within(answer, MAX_ANSWER_BYTES)
            .await?
            .ok_or_else(too_large)?;
        let hash = digest(&body);
        if known.body != hash {
            // It may be the page of a proxy or of maintenance.
            let unreadable =
                |why| SourceError::unavailable(format_args!("the answer of {host}: {why}"));
            tap.push_all(&body::records(&body, self.path.as_deref()).map_err(unreadable)?)
                .await?;
            known.body = hash;
        }
        tap.set_note(NOTE, known)
    }
}

#[async_trait]
impl Feed for HttpFeed {
    fn traits(&self) -> FeedTraits {
        FeedTraits::live("a polled HTTP address", Delivery::BestEffort)
    }

    async fn run(&self, tap: &mut Tap) -> Result<(), SourceError> {
        let client = self.client().map_err(SourceError::unusable)?;
        let address = digest(self.remote.url.as_str());
        let mut known = tap.note::<Known>(NOTE)?.unwrap_or_default();
        if known.address != address {
            known = Known {
                address,
                body: known.body,
                ..Known::default()
            };
        }
        self.pace.wait().await;
        loop {
            tap.commit().await?;
            let round = async {
                match self.ask(&client, &known).await? {
                    Some(answer) => self.take(answer, &mut known, tap).await,
                    None => Ok(()),
                }
            };
            round
                .await
                .inspect_err(|_| self.pace.hold_for(self.every.min(RETRY_WITHIN)))?;
            tap.caught_up().await?;
            sleep(self.every).await;
        }
    }
}
