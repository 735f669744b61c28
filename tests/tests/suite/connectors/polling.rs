//! A polled HTTP address as a feed.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use flowx_hosting::HttpFeed;
use flowx_hosting::testkit::{FeedFixture, check_feed};

use super::mock::{HANG_UP, Mock, answer};
use super::*;

const OFTEN: Duration = Duration::from_millis(10);

/// A document whose ETag is its length.
struct Document {
    mock: Mock,
    text: Arc<Mutex<String>>,
}

impl Document {
    async fn new(text: String) -> Self {
        let text = Arc::new(Mutex::new(text));
        let shared = text.clone();
        let mock = Mock::start(move |request| {
            let text = shared.lock().unwrap();
            let etag = format!("\"{}\"", text.len());
            if request.headers.get("if-none-match") == Some(&etag) {
                answer(304, &[], "")
            } else {
                answer(200, &[&format!("ETag: {etag}")], &text)
            }
        });
        Self {
            mock: mock.await,
            text,
        }
    }

    fn set(&self, text: impl ToString) {
        *self.text.lock().unwrap() = text.to_string();
    }
}

impl FeedFixture for Document {
    type Feed = HttpFeed;

    async fn feed(&self, place: &str) -> HttpFeed {
        self.set("[]");
        self.mock.remote(place).poll(OFTEN)
    }

    async fn add(&self, _: &str, numbers: &[u64]) {
        self.set(String::from_iter(
            numbers.iter().map(|n| format!("{{\"n\":{n}}}\n")),
        ));
    }
}

#[tokio::test]
async fn it_passes_the_conformance_suite() {
    check_feed(&Document::new(String::new()).await).await;
}

#[tokio::test]
async fn a_document_is_given_once_for_each_change_even_across_restarts_and_without_an_etag() {
    let wrapped = |readings: &[Reading]| json!({ "data": { "items": readings } }).to_string();
    let document = Document::new(wrapped(&[reading(1, ""), reading(2, "")])).await;
    let fed = Fed::by(
        document
            .mock
            .remote("doc")
            .poll(Duration::from_secs(3_600))
            .records_at("data.items"),
    )
    .await;
    assert_eq!(fed.catch_up().await.unwrap(), [1, 2]);
    assert_eq!(fed.catch_up().await.unwrap(), [1, 2]);
    assert!(
        document.mock.requests.all()[1]
            .headers
            .contains_key("if-none-match")
    );

    document
        .mock
        .answer_next([answer(200, &[], &document.text.lock().unwrap())]);
    assert_eq!(fed.catch_up().await.unwrap(), [1, 2]);
    document.set(wrapped(&[reading(3, "")]));
    assert_eq!(fed.catch_up().await.unwrap(), [1, 2, 3]);
}

#[tokio::test]
async fn a_broken_answer_gives_nothing_and_is_asked_for_again() {
    let whole = json!([reading(1, ""), reading(2, "")]).to_string();
    let document = Document::new(whole.clone()).await;
    let etag = format!("ETag: \"{}\"", whole.len());
    let cut_short = answer(200, &[&etag], &whole).replace("}]", "");
    let maintenance = answer(200, &[&etag], "<html>s3cret</html>");
    document.mock.answer_next([
        HANG_UP.into(),
        cut_short,
        maintenance,
        answer(503, &["Retry-After: 3"], ""),
    ]);
    let (log, _guard) = capture_log();
    let fed = Fed::by(document.mock.remote("doc").poll(OFTEN)).await;
    assert_eq!(fed.catch_up().await.unwrap(), [1, 2]);
    let requests = document.mock.requests.all();
    assert!(requests[4].at - requests[3].at >= Duration::from_secs(3));
    assert_says(&log(), &["not JSON", "503"]);
    assert!(!log().contains("s3cret"));
}

#[tokio::test]
async fn a_redirect_takes_no_credentials_to_another_host() {
    let other = Document::new(json!(reading(1, "")).to_string()).await;
    let location = format!("Location: {}/moved", other.mock.url);
    let first = Mock::start(move |request| {
        let location = if request.line.contains("/near") {
            "Location: /far"
        } else {
            &location
        };
        answer(302, &[location], "")
    })
    .await;

    let guarded = Fed::by(
        first
            .remote("near")
            .header("x-api-key", "s3cret")
            .unwrap()
            .poll(OFTEN),
    )
    .await;
    assert_says(
        &guarded.catch_up().await.unwrap_err(),
        &["stream.unusable", "another host"],
    );
    assert_eq!(first.requests.all()[1].headers["x-api-key"], "s3cret");
    assert_eq!(other.mock.requests.all().len(), 0);

    assert_eq!(
        Fed::by(first.remote("far").poll(OFTEN))
            .await
            .catch_up()
            .await
            .unwrap(),
        [1]
    );
    assert!(!format!("{:?}", other.mock.requests.all()).contains("s3cret"));
}
