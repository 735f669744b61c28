//! The page in a real browser.

use flowx_hosting::{Access, Host};
use flowx_tests::chromium;
use tokio::net::TcpListener;

use super::*;
use crate::support::assert_says;

/// The body once the page has polled a few times. Nothing may have gone to the browser's console.
async fn rendered(url: String) -> String {
    let ran = tokio::task::spawn_blocking(move || {
        let profile = tempfile::tempdir().unwrap();
        let options = [
            "--dump-dom",
            "--virtual-time-budget=5000",
            "--enable-logging=stderr",
            &url,
        ];
        chromium(profile.path()).args(options).output().unwrap()
    });
    let ran = ran.await.unwrap();
    let [dom, log] = [ran.stdout, ran.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(ran.status.success() && !log.contains(":CONSOLE"), "{log}");
    assert_says(&dom, &["<title>FlowX</title>"]);
    dom.split_once("<body>")
        .unwrap()
        .1
        .rsplit_once("<script>\"use strict\"")
        .unwrap()
        .0
        .to_owned()
}

fn as_text(text: &str) -> String {
    text.replace('<', "&lt;").replace('>', "&gt;")
}

#[tokio::test]
async fn it_shows_the_job_under_a_prefix_behind_a_token_and_text_stays_text() {
    let world = World::sqlite().await;
    push_ticks(&world);
    let job = world.host(watched).start().await.unwrap();
    settle(&job).await;
    let router = job.router(Access::token(TOKEN).unwrap());
    let open = job.router(Access::unguarded());
    until("the charts have a point", async || {
        let card = &get(&open, "/page/live").await.json()["subscriptions"][0];
        card["windows"]["parked"] == 1
            && card["diverted"]["late"] == 1
            && card["trend"]
                .as_array()
                .unwrap()
                .iter()
                .any(|point| point["rate"].is_number())
    })
    .await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!(
        "http://me:{TOKEN}@{}/ops/flowx",
        listener.local_addr().unwrap()
    );
    tokio::spawn(
        axum::serve(listener, Router::new().nest_service("/ops/flowx", router)).into_future(),
    );

    let body = rendered(url).await;
    assert_says(
        &body,
        &[
            ">Live<",
            ">ready<",
            ">running<",
            ">late 1<",
            "class=\"trace\"",
            ">parked<",
        ],
    );
    assert_says(
        &body,
        &[KEY, ERROR, "<i>\"ticks\"", "<u>us</u>"]
            .map(as_text)
            .each_ref()
            .map(String::as_str),
    );
    let sentence = body
        .split_once("<p class=\"waiting \">")
        .unwrap()
        .1
        .split_once("</p>")
        .unwrap()
        .0;
    assert!(sentence.contains("window"), "{sentence}");
    for (markup, count) in [
        ("<img", 0),
        ("<script", 0),
        ("<i>", 0),
        ("<u>", 0),
        ("<svg class=\"chart", 2),
        // The stream, the window, the step and the end.
        ("<g class=\"node", 4),
        ("<tr class=\"choice", 3),
        ("<tr class=\"attempt", 1),
    ] {
        assert_eq!(body.matches(markup).count(), count, "{markup} in {body}");
    }
}

#[derive(Default)]
struct IsEven;

#[capability("test.is-even", version = "1.0.0", effects = none)]
impl IsEven {
    fn run(&self, number: &u32) -> bool {
        number.is_multiple_of(2)
    }
}

#[derive(Default)]
struct Spell;

#[capability("test.spell", version = "1.0.0", effects = none)]
impl Spell {
    fn run(&self, number: &u32) -> String {
        number.to_string()
    }
}

#[flow("test.called", version = "1.0.0", profile = Durable)]
fn called(flow: Start<u32>) -> Flow<()> {
    flow.either::<IsEven>(|even| even.step::<Spell>(), |odd| odd.step::<Spell>())
        .done()
}

#[tokio::test]
async fn it_shows_a_flow_that_has_branches_and_no_stream() {
    let world = World::sqlite().await;
    let job = Host::builder(world.config.clone().http("127.0.0.1:0"))
        .register(called)
        .start()
        .await
        .unwrap();
    let body = rendered(format!("http://{}/", job.http_address().unwrap())).await;
    assert_says(
        &body,
        &[
            ">Live<",
            ">test.called<",
            ">caller<",
            ">test.is-even<",
            ">true<",
            ">false<",
            "None has run yet.",
        ],
    );
    assert!(!body.contains("class=\"chart"), "{body}");
    // Seven nodes, and both branches lead to the end.
    assert_eq!(
        ["<g class=\"node", "<path d="].map(|markup| body.matches(markup).count()),
        [7, 7],
        "{body}"
    );
}

#[tokio::test]
async fn it_draws_a_chain() {
    let world = World::sqlite().await;
    world.push([1, 31]);
    let job = crate::chains::chain(&world).start().await.unwrap();
    let router = job.router(Access::unguarded());
    until("the page knows the feeder", async || {
        get(&router, "/page/live")
            .await
            .text
            .contains(r#""fed_by":["test.parts/ticks"]"#)
    })
    .await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());

    let body = rendered(url).await;
    let (_, chain) = body.split_once("<h2>Chain</h2>").unwrap();
    let (chain, _) = chain.split_once("</svg>").unwrap();
    assert_eq!(chain.matches("<path").count(), 1);
    assert_says(
        &chain,
        &[
            "<title>test.parts/ticks</title>",
            "<title>test.wholes/test.parts</title>",
        ],
    );
}
