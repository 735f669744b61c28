//! An address as a sink. Each epoch is one `POST`, with the epoch's token as its idempotency key.

use std::time::{SystemTime, UNIX_EPOCH};

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use flowx::Delivery;
use flowx_connect::http_client::{body_within, root_cause};
use flowx_connect::sink::{Epoch, Opening, Sink, SinkError, SinkTraits, Writer};
use flowx_connect::{Code, Error};
use hmac::{Hmac, KeyInit, Mac};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, Response};
use sha2::Sha256;

use crate::Remote;
use crate::remote::{is_lasting, retry_after};

const MAX_ANSWER_BYTES: usize = 64 << 10;
const MIN_SECRET_BYTES: usize = 16;

/// Posts rows as JSON, in their order, and repeats a request until it is answered with a success. [`Remote::webhook`] makes one.
#[derive(Clone)]
pub struct Webhook {
    remote: Remote,
    /// `None` sends each row as an object, in a request of its own.
    batch: Option<usize>,
    signer: Option<Hmac<Sha256>>,
    delivery: Delivery,
}

impl Remote {
    /// A sink that posts each row to this address.
    pub fn webhook(self) -> Webhook {
        Webhook {
            remote: self,
            batch: None,
            signer: None,
            delivery: Delivery::AtLeastOnce,
        }
    }
}

impl Webhook {
    /// Sends the rows that wait as one array, up to this many and about 1 MiB.
    pub fn batch(mut self, rows: usize) -> Self {
        self.batch = Some(rows);
        self
    }

    /// Signs each request as Standard Webhooks describes. The secret is `whsec_` and base64, or else its own bytes, at least 16.
    pub fn sign(mut self, secret: &str) -> Result<Self, Error> {
        let key = match secret.strip_prefix("whsec_") {
            Some(encoded) => BASE64_STANDARD.decode(encoded).ok(),
            None => Some(secret.into()),
        };
        let key = key.filter(|key| key.len() >= MIN_SECRET_BYTES);
        let unusable = || {
            Error::new(
                Code::Config,
                "a webhook's secret has at least 16 bytes, which are in base64 after `whsec_`",
            )
        };
        self.signer = Some(
            key.and_then(|key| Hmac::new_from_slice(&key).ok())
                .ok_or_else(unusable)?,
        );
        Ok(self)
    }

    /// Declares that the receiver acts only once on each `Idempotency-Key`, which makes the delivery `EffectivelyOnce`.
    pub fn idempotent(mut self) -> Self {
        self.delivery = Delivery::EffectivelyOnce;
        self
    }
}

impl std::fmt::Debug for Webhook {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Webhook").field(&self.remote).finish()
    }
}

#[async_trait]
impl Sink for Webhook {
    fn traits(&self) -> SinkTraits {
        let mut traits = SinkTraits::new("a webhook");
        traits.delivery = self.delivery;
        traits.max_rows = self.batch.unwrap_or(1);
        traits.max_bytes = 1 << 20;
        traits
    }

    async fn open(&self, _: Opening<'_>) -> Result<Box<dyn Writer>, SinkError> {
        let client = self
            .remote
            .client()
            .and_then(|client| client.build().map_err(root_cause));
        Ok(Box::new(Poster {
            client: client.map_err(SinkError::unusable)?,
            webhook: self.clone(),
        }))
    }
}

struct Poster {
    client: Client,
    webhook: Webhook,
}

fn signature(signer: &Hmac<Sha256>, id: &str, seconds: u64, body: &str) -> String {
    let signed = signer
        .clone()
        .chain_update(format!("{id}.{seconds}."))
        .chain_update(body);
    format!(
        "v1,{}",
        BASE64_STANDARD.encode(signed.finalize().into_bytes())
    )
}

async fn outcome(host: &str, answer: Response) -> Result<(), SinkError> {
    let status = answer.status();
    let pause = retry_after(answer.headers());
    // An answer that is read to its end leaves its connection fit for the next request.
    let body = body_within(answer, MAX_ANSWER_BYTES)
        .await
        .ok()
        .flatten()
        .unwrap_or_default();
    let cause = format!("{host} answers {status}");
    match (status.as_u16(), pause) {
        (200..300, _) => Ok(()),
        (300..400, _) => Err(SinkError::unusable(format_args!(
            "{cause}, and rows follow no redirect; give the webhook the final address"
        ))),
        (_, Some(pause)) => Err(SinkError::Throttled { cause, pause }),
        (400 | 413 | 422, _) => Err(SinkError::refused(format_args!(
            "{cause}: {}",
            String::from_utf8_lossy(&body)
        ))),
        _ if is_lasting(status) => Err(SinkError::unusable(cause)),
        _ => Err(SinkError::unavailable(cause)),
    }
}

#[async_trait]
impl Writer for Poster {
    async fn write(&mut self, epoch: Epoch<'_>) -> Result<(), SinkError> {
        let Webhook {
            remote,
            batch,
            signer,
            ..
        } = &self.webhook;
        let body = match epoch.rows {
            [row] if batch.is_none() => (*row).to_owned(),
            rows => format!("[{}]", rows.join(",")),
        };
        let id = epoch.token.to_string();
        let seconds = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .as_secs();
        let mut request = self
            .client
            .post(remote.url.clone())
            .header("idempotency-key", &id)
            .header("webhook-id", &id)
            .header("webhook-timestamp", seconds);
        if !remote.headers.contains_key(CONTENT_TYPE) {
            request = request.header(CONTENT_TYPE, "application/json");
        }
        if let Some(signer) = signer {
            request = request.header("webhook-signature", signature(signer, &id, seconds, &body));
        }
        let host = remote.host();
        let answer = request.body(body).send().await;
        outcome(
            host,
            answer.map_err(|error| {
                SinkError::unavailable(format_args!("{host}: {}", root_cause(error)))
            })?,
        )
        .await
    }
}
