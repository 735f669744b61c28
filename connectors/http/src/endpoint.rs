//! A port as a feed. A request is answered with a success only once its records are in the journal.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use axum::Router;
use axum::body::to_bytes;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use flowx::Delivery;
use flowx_connect::feed::{Feed, FeedTraits, Inbox, Listening, Records, Tap, Undelivered};
use flowx_connect::http_server::{Access, Server};
use flowx_connect::{Error, SourceError};
use percent_encoding::percent_decode;
use serde_json::value::{RawValue, to_raw_value};
use tokio::time::Instant;

use crate::body;

const MOST_BODY_BYTES: usize = 16 << 20;
/// A web page can send none of these to another site without that site's leave.
const JSON_TYPES: [&str; 5] = [
    "application/json",
    "application/x-ndjson",
    "application/ndjson",
    "application/jsonl",
    "application/x-jsonlines",
];

/// Takes JSON, JSON Lines and CloudEvents that are posted to it, at any path. Every node of the host listens.
///
/// A client that hears no answer sends its records again, so they may come twice.
///
/// ```
/// # fn main() -> Result<(), flowx_connect::Error> {
/// let clicks = flowx_http::Endpoint::at("0.0.0.0:8080").token("at-least-16-characters")?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Endpoint {
    address: String,
    token: Option<Access>,
    max_body: usize,
    max_rate: u32,
}

impl Endpoint {
    /// Listens at `host:port`. An address beyond loopback needs a [`token`](Self::token).
    pub fn at(address: impl Into<String>) -> Self {
        Self {
            address: address.into(),
            token: None,
            max_body: 1 << 20,
            max_rate: 1_000,
        }
    }

    /// Asks for this token, of 16 to 512 visible ASCII characters: as a bearer token, or as the password of any user.
    pub fn token(mut self, token: &str) -> Result<Self, Error> {
        self.token = Some(Access::token(token)?);
        Ok(self)
    }

    /// The most bytes in one request. The default is 1 MiB, and the most is 16 MiB.
    pub fn max_body(mut self, bytes: usize) -> Self {
        self.max_body = bytes.min(MOST_BODY_BYTES);
        self
    }

    /// How many requests each node takes in a second. The default is 1,000.
    pub fn max_rate(mut self, requests: u32) -> Self {
        self.max_rate = requests;
        self
    }
}

#[async_trait]
impl Feed for Endpoint {
    fn traits(&self) -> FeedTraits {
        FeedTraits::live("an HTTP endpoint", Delivery::AtLeastOnce)
    }

    async fn run(&self, tap: &mut Tap) -> Result<(), SourceError> {
        tap.caught_up().await?;
        pending().await
    }

    async fn listen(&self, inbox: Arc<dyn Inbox>) -> Result<Option<Listening>, Error> {
        let server = Server::bind(
            &self.address,
            self.token.clone(),
            "give the endpoint a `.token`",
        )
        .await?;
        tracing::info!("taking records at http://{}/", server.address());
        let intake = Intake {
            inbox,
            access: server.access(),
            max_body: self.max_body,
            allowance: Mutex::new(Allowance::full(self.max_rate, Instant::now())),
        };
        let router = Router::new().fallback(answer).with_state(Arc::new(intake));
        Ok(Some(Box::pin(server.serve_during(router, pending()))))
    }
}

struct Intake {
    inbox: Arc<dyn Inbox>,
    access: Access,
    max_body: usize,
    allowance: Mutex<Allowance>,
}

/// How many more requests may come at once. It grows at the rate, up to that of one second.
struct Allowance {
    rate: f64,
    left: f64,
    as_of: Instant,
}

impl Allowance {
    fn full(rate: u32, now: Instant) -> Self {
        Self {
            rate: rate.into(),
            left: rate.into(),
            as_of: now,
        }
    }

    fn take(&mut self, now: Instant) -> bool {
        self.left = (self.left + (now - self.as_of).as_secs_f64() * self.rate).min(self.rate);
        self.as_of = now;
        let is_allowed = self.left >= 1.0;
        self.left -= f64::from(is_allowed);
        is_allowed
    }
}

/// Why a request's records were not confirmed.
struct Refusal(StatusCode, String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let advice = match self.0 {
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                Some([(header::RETRY_AFTER, "1")])
            }
            StatusCode::METHOD_NOT_ALLOWED => Some([(header::ALLOW, "POST")]),
            _ => None,
        };
        (self.0, advice, self.1 + "\n").into_response()
    }
}

async fn answer(State(intake): State<Arc<Intake>>, request: Request) -> Response {
    if let Some(refusal) = intake.access.refusal(&request) {
        return refusal;
    }
    match intake.take(request).await {
        Ok(count) => {
            let json = [(header::CONTENT_TYPE, "application/json")];
            (StatusCode::OK, json, format!("{{\"accepted\":{count}}}\n")).into_response()
        }
        Err(refusal) => refusal.into_response(),
    }
}

fn media_type(headers: &HeaderMap) -> String {
    let declared = headers
        .get(header::CONTENT_TYPE)
        .and_then(|value| value.to_str().ok());
    declared
        .unwrap_or_default()
        .split(';')
        .next()
        .unwrap_or_default()
        .trim()
        .to_ascii_lowercase()
}

fn is_plain_json(headers: &HeaderMap) -> bool {
    let media = media_type(headers);
    let is_json = JSON_TYPES.contains(&&*media)
        || (media.starts_with("application/") && media.ends_with("+json"));
    is_json
        && headers
            .get(header::CONTENT_ENCODING)
            .is_none_or(|encoding| encoding == "identity")
}

/// In its binary mode, a CloudEvent has its data as the body and its other attributes as `ce-` headers.
fn binary_event(headers: &HeaderMap, data: &[u8]) -> Result<Records, serde_json::Error> {
    let mut event = BTreeMap::new();
    for (name, value) in headers {
        if let Some(attribute) = name.as_str().strip_prefix("ce-") {
            event.insert(
                attribute,
                to_raw_value(&percent_decode(value.as_bytes()).decode_utf8_lossy())?,
            );
        }
    }
    event.insert("data", serde_json::from_slice::<Box<RawValue>>(data)?);
    let mut records = Records::default();
    records.push(&serde_json::to_vec(&event)?);
    Ok(records)
}

impl Intake {
    /// Takes all of a request's records or none, and returns how many there were.
    async fn take(&self, request: Request) -> Result<usize, Refusal> {
        let (head, body) = request.into_parts();
        if head.method != Method::POST {
            return Err(Refusal(
                StatusCode::METHOD_NOT_ALLOWED,
                "send records with POST".into(),
            ));
        } else if !self
            .allowance
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take(Instant::now())
        {
            return Err(Refusal(
                StatusCode::TOO_MANY_REQUESTS,
                "too many requests; send more records in each".into(),
            ));
        } else if !is_plain_json(&head.headers) {
            let wanted = "send JSON, JSON Lines or CloudEvents, uncompressed, as `Content-Type: application/json`";
            return Err(Refusal(StatusCode::UNSUPPORTED_MEDIA_TYPE, wanted.into()));
        }
        let too_large = |_| {
            Refusal(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("send a whole body of at most {} bytes", self.max_body),
            )
        };
        let body = to_bytes(body, self.max_body).await.map_err(too_large)?;
        let is_structured = media_type(&head.headers).starts_with("application/cloudevents");
        let records = if head.headers.contains_key("ce-specversion") && !is_structured {
            binary_event(&head.headers, &body).map_err(|_| "its data is not JSON".to_owned())
        } else {
            body::records(&body, None).map_err(|why| why.to_string())
        };
        let records = records
            .map_err(|why| Refusal(StatusCode::BAD_REQUEST, format!("nothing was taken: {why}")))?;
        self.inbox
            .deliver(&records)
            .await
            .map_err(|why| match why {
                Undelivered::Full => Refusal(StatusCode::TOO_MANY_REQUESTS, why.to_string()),
                Undelivered::Unavailable => {
                    Refusal(StatusCode::SERVICE_UNAVAILABLE, why.to_string())
                }
            })?;
        Ok(records.len())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_allowance_grows_at_the_rate_up_to_one_second_of_it() {
        let start = Instant::now();
        let mut allowance = Allowance::full(4, start);
        let mut taken_at = |millis| {
            (0..100)
                .filter(|_| allowance.take(start + Duration::from_millis(millis)))
                .count()
        };
        assert_eq!([0, 100, 600, 60_000].map(&mut taken_at), [4, 0, 2, 4]);
    }
}
