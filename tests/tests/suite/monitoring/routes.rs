//! The router, called without a socket.

use axum::Router;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flowx_hosting::status::Status;
use flowx_hosting::{Access, Code};

use super::*;
use crate::support::assert_says;

const GUARDED: [&str; 6] = [
    "/",
    "/metrics",
    "/status",
    "/page/live",
    "/page/manifest",
    "/page/instances",
];

#[tokio::test]
async fn a_token_guards_all_but_the_probes_and_suits_prometheus_and_a_browser() {
    let world = World::sqlite().await;
    let job = world.host(watched).start().await.unwrap();
    let access = Access::token(TOKEN).unwrap();
    assert!(!format!("{access:?}").contains(TOKEN));
    let router = job.router(access);
    let basic = |pair: String| format!("Basic {}", BASE64_STANDARD.encode(pair));
    for (authorization, expected) in [
        (format!("Bearer {TOKEN}"), 200),
        (format!("bearer {TOKEN}"), 200),
        (basic(format!("anyone:{TOKEN}")), 200),
        (basic(format!(":{TOKEN}")), 200),
        (format!("Bearer {TOKEN}4"), 401),
        (format!("Bearer {}", &TOKEN[..20]), 401),
        (basic(format!("{TOKEN}:")), 401),
        (basic(TOKEN.into()), 401),
        ("Basic ???".into(), 401),
        ("Bearer ".into(), 401),
        (TOKEN.into(), 401),
    ] {
        for path in GUARDED {
            let answer = ask(
                &router,
                "GET",
                path,
                &[("authorization", &authorization), ("host", "flows.test")],
            )
            .await;
            assert_eq!(answer.status, expected, "{path} with {authorization}");
            assert!(!answer.text.contains(TOKEN));
        }
    }
    assert_eq!(
        get(&router, "/").await.headers["www-authenticate"],
        "Basic realm=\"FlowX\""
    );
    assert_eq!(get(&router, "/healthz").await.text, "ok\n");
    until("it is ready", async || {
        get(&router, "/readyz").await.status == 200
    })
    .await;
}

#[test]
fn a_weak_or_unsendable_token_is_refused_and_not_repeated() {
    for token in ["hunter2", "a token that has spaces", &"x".repeat(513)] {
        let error = Access::token(token).unwrap_err();
        assert_eq!(error.code(), Code::Config);
        assert_says(&error, &["16 to 512"]);
        assert!(!error.to_string().contains(token));
    }
}

#[tokio::test]
async fn without_a_token_a_name_that_was_pointed_at_loopback_is_refused() {
    let world = World::sqlite().await;
    let job = world.host(watched).start().await.unwrap();
    let router = job.router(Access::loopback());
    for (hosts, expected) in [
        (
            ["localhost", "LOCALHOST:1", "127.0.0.1:9464", "[::1]:9464"],
            200,
        ),
        (
            [
                "rebound.test:9464",
                "localhost.rebound.test",
                "127.0.0.1.rebound.test",
                "",
            ],
            403,
        ),
    ] {
        for (host, path) in hosts
            .into_iter()
            .flat_map(|host| GUARDED.map(|path| (host, path)))
        {
            assert_eq!(
                ask(&router, "GET", path, &[("host", host)]).await.status,
                expected,
                "{host}{path}"
            );
        }
    }
    assert_eq!(get(&router, "/status").await.status, 403);
}

#[tokio::test]
async fn the_routes_work_under_a_prefix_only_read_and_tell_when_the_job_has_ended() {
    let world = World::sqlite().await;
    push_ticks(&world);
    let job = world.host(watched).start().await.unwrap();
    settle(&job).await;
    let app = Router::new().nest_service("/ops/flowx", job.router(Access::unguarded()));
    for path in GUARDED
        .into_iter()
        .chain(["", "/healthz", "/readyz"])
        .map(|path| format!("/ops/flowx{path}"))
    {
        let answer = get(&app, &path).await;
        assert_eq!(
            (
                answer.status,
                answer.headers["cache-control"].to_str().unwrap()
            ),
            (200, "no-store"),
            "{path}"
        );
        assert_eq!(ask(&app, "POST", &path, &[]).await.status, 405, "{path}");
    }
    let page = get(&app, "/ops/flowx").await;
    let policy = page.headers["content-security-policy"].to_str().unwrap();
    assert!(
        policy.starts_with("default-src 'none'") && !policy.contains("unsafe"),
        "{policy}"
    );

    let text = get(&app, "/ops/flowx/status").await.text;
    assert_eq!(
        serde_json::from_str::<Status>(&text).unwrap().subscriptions[0].name,
        "test.watched/<i>\"ticks\""
    );
    assert!(!text.contains(KEY) && !text.contains(ERROR), "{text}");

    job.shutdown().await.unwrap();
    for path in ["/ops/flowx/healthz", "/ops/flowx/readyz"] {
        assert_eq!(get(&app, path).await.status, 503);
    }
}

#[tokio::test]
async fn viewers_share_their_readings_of_the_journal() {
    let world = World::sqlite().await;
    let job = world.host(watched).start().await.unwrap();
    let router = job.router(Access::unguarded());
    let began = std::time::Instant::now();
    let mut readings = std::collections::HashSet::new();
    for _ in 0..100 {
        readings.insert(get(&router, "/status").await.json()["at"].to_string());
    }
    // However slow the machine is, there is at most one reading for each second that passed.
    assert!(
        readings.len() as u64 <= began.elapsed().as_secs() + 2,
        "{readings:?}"
    );
}

#[tokio::test]
async fn recent_instances_are_the_jobs_own_newest_ten_and_follow_the_journal() {
    let world = World::sqlite().await;
    world.push((0..150).step_by(10));
    world.catch_up(crate::support::ticks).await.unwrap();
    let job = world.host(watched).start().await.unwrap();
    let router = job.router(Access::unguarded());
    for (pushed, newest) in [(140, 130), (150, 140)] {
        world.push([pushed]);
        until("the newest is listed", async || {
            let listed = get(&router, "/page/instances").await.json();
            let listed = listed["instances"].as_array().unwrap();
            assert!(
                listed
                    .iter()
                    .all(|instance| instance["subscription"] == "test.watched/<i>\"ticks\"")
            );
            listed.len() == 10 && listed[0]["start"] == crate::support::at(newest).to_string()
        })
        .await;
    }
}
