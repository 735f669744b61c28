//! Webhooks, against a receiver that misbehaves.

use std::process::Command;
use std::time::Duration;

use flowx_hosting::sink::rows::RowType;
use flowx_hosting::sink::{Epoch, Opening, SinkError};
use flowx_hosting::testkit::{SinkFixture, check_sink};
use flowx_hosting::{Remote, Webhook};
use flowx_tests::TestAuthority;

use super::mock::{HANG_UP, Mock, Request, acceptor, answer};
use super::*;

fn receive(request: &Request) -> String {
    if request.body.contains("bad") {
        answer(422, &[], "it is bad")
    } else {
        answer(204, &[], "")
    }
}

impl SinkFixture for Mock {
    type Sink = Webhook;

    async fn sink(&self, place: &str) -> Webhook {
        self.remote(place).webhook().batch(10).idempotent()
    }

    async fn numbers(&self, place: &str) -> Vec<u64> {
        let taken = self
            .requests
            .all()
            .into_iter()
            .filter(|request| request.line.contains(place) && !request.body.contains("bad"));
        let by_key = BTreeMap::from_iter(
            taken.map(|request| (request.headers["idempotency-key"].clone(), request.body)),
        );
        let rows = by_key
            .values()
            .flat_map(|body| serde_json::from_str::<Vec<Value>>(body).unwrap());
        rows.map(|row| row["n"].as_u64().unwrap()).collect()
    }

    fn refused_row(&self) -> Option<String> {
        Some("\"bad\"".into())
    }
}

async fn post(webhook: Webhook) -> Result<(), SinkError> {
    let mut writer = webhook.open(Opening::new("w", &RowType::default())).await?;
    writer
        .write(Epoch::new(Uuid::from_u128(1), &[r#"{"n":1}"#]))
        .await
}

#[tokio::test]
async fn it_passes_the_conformance_suite() {
    check_sink(&Mock::start(receive).await).await;
}

#[tokio::test]
async fn a_request_is_repeated_with_its_key_and_not_before_the_receiver_allows() {
    let mock = Mock::start(receive).await;
    mock.answer_next([
        HANG_UP.into(),
        "nonsense".into(),
        answer(500, &[], ""),
        answer(404, &[], ""),
        answer(429, &["Retry-After: 3"], ""),
    ]);
    let mut world = World::sqlite().await;
    let rows = [
        reading(1, "a"),
        reading(2, "bad"),
        reading(3, "\r\nX-Evil: 1"),
    ];
    send(
        &mut world,
        copy_readings,
        mock.remote("in").webhook(),
        &rows,
    )
    .await
    .unwrap();

    let requests = mock.requests.all();
    let bodies = requests
        .iter()
        .map(|request| serde_json::from_str::<Reading>(&request.body).unwrap().n);
    assert_eq!(Vec::from_iter(bodies), [1, 1, 1, 1, 1, 1, 2, 3]);
    let mut keys = Vec::from_iter(
        requests
            .iter()
            .map(|request| &request.headers["idempotency-key"]),
    );
    keys.dedup();
    assert_eq!(keys.len(), 3);
    assert!(requests[5].at - requests[4].at >= Duration::from_secs(3));
    assert!(!requests[7].headers.contains_key("x-evil"));
    assert_says(&refused(&world).await[0].cause, &["422", "it is bad"]);
}

#[tokio::test]
async fn a_batch_that_is_too_large_for_the_receiver_is_halved() {
    let mock = Mock::start(|request| {
        answer(
            if request.body.matches("\"n\"").count() > 2 {
                413
            } else {
                200
            },
            &[],
            "",
        )
    })
    .await;
    let mut world = World::sqlite().await;
    let rows = Vec::from_iter((1..=7).map(|n| reading(n, "")));
    send(
        &mut world,
        copy_readings,
        mock.remote("in").webhook().batch(5),
        &rows,
    )
    .await
    .unwrap();
    let batches = Vec::from_iter(
        mock.requests
            .all()
            .iter()
            .map(|request| serde_json::from_str::<Vec<Reading>>(&request.body).unwrap()),
    );
    assert_eq!(batches[0].len(), 5);
    assert_eq!(
        Vec::from_iter(
            batches
                .into_iter()
                .filter(|batch| batch.len() <= 2)
                .flatten()
        ),
        rows
    );
}

#[tokio::test]
async fn the_signature_is_the_one_that_openssl_computes() {
    let mock = Mock::start(receive).await;
    // The secret is "0123456789abcdef".
    post(
        mock.remote("in")
            .webhook()
            .sign("whsec_MDEyMzQ1Njc4OWFiY2RlZg==")
            .unwrap(),
    )
    .await
    .unwrap();
    let Request { headers, body, .. } = mock.requests.all().remove(0);
    let signed = format!(
        "{}.{}.{body}",
        headers["webhook-id"], headers["webhook-timestamp"]
    );
    let script =
        "printf %s \"$0\" | openssl dgst -sha256 -hmac 0123456789abcdef -binary | openssl base64";
    let computed = Command::new("sh")
        .args(["-c", script, &signed])
        .output()
        .unwrap()
        .stdout;
    assert_eq!(
        headers["webhook-signature"],
        format!("v1,{}", String::from_utf8(computed).unwrap().trim())
    );
    assert!(mock.remote("in").webhook().sign("short").is_err());
}

#[tokio::test]
async fn rows_and_credentials_follow_no_redirect_and_no_message_shows_a_secret() {
    let other = Mock::start(receive).await;
    let mock = Mock::start(|_| answer(401, &[], "s3cret")).await;
    mock.answer_next([answer(307, &[&format!("Location: {}", other.url)], "")]);
    let webhook = Remote::new(&mock.url.replace("//", "//ada:s3cret%21@"))
        .unwrap()
        .webhook();
    for cause in ["follow no redirect", "401"] {
        let error = post(webhook.clone()).await.unwrap_err();
        assert!(matches!(error, SinkError::Unusable(_)));
        assert_says(&error, &[cause]);
        assert!(!format!("{error} {webhook:?}").contains("s3cret"));
    }
    assert_eq!(
        mock.requests.all()[0].headers["authorization"],
        "Basic YWRhOnMzY3JldCE="
    );
    assert_eq!(other.requests.all().len(), 0);
    assert!(mock.remote("").header("x", "a\r\nb: c").is_err());
}

#[tokio::test]
async fn a_certificate_that_is_not_trusted_gets_no_request() {
    let authority = TestAuthority::create();
    let mock = Mock::at(0, Some(acceptor(&authority)), receive).await;
    let error = post(mock.remote("in").webhook()).await.unwrap_err();
    assert_says(&error, &["certificate"]);
    assert!(!error.to_string().contains("s3cret"));
    assert_eq!(mock.requests.all().len(), 0);
    post(mock.remote("in").ca(authority.file("ca.pem")).webhook())
        .await
        .unwrap();
}
