//! Metrics and spans, as the application's own recorder and subscriber get them.

use std::collections::BTreeSet;

use flowx_hosting::Access;
use metrics_exporter_prometheus::PrometheusBuilder;
use tracing_subscriber::fmt::format::FmtSpan;

use super::*;
use crate::support::{assert_says, at, catch_up};

/// What [`push_ticks`] leads to.
fn expected() -> [String; 9] {
    [
        format!("flowx_instances_total{{{LABEL},outcome=\"finished\"}} 2\n"),
        format!("flowx_instances_total{{{LABEL},outcome=\"parked\"}} 1\n"),
        format!("flowx_instances_total{{{LABEL},outcome=\"interrupted\"}} 0\n"),
        format!(
            "flowx_step_attempts_total{{{LABEL},capability=\"test.inspect\",outcome=\"failed\"}} 1\n"
        ),
        format!("flowx_step_duration_seconds_count{{{LABEL},capability=\"test.inspect\"}} 3\n"),
        format!("flowx_windows{{{LABEL},state=\"parked\"}} 1\n"),
        format!("flowx_diverted_records_total{{{LABEL},reason=\"late\"}} 1\n"),
        format!("flowx_entries_total{{{LABEL}}} 5\n"),
        format!(
            "flowx_watermark_timestamp_seconds{{{LABEL}}} {}\n",
            at(31).as_millis() / 1000
        ),
    ]
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .filter(|word| word.starts_with("flowx_"))
        .collect()
}

#[test]
fn the_applications_own_recorder_gets_the_metrics_without_http_and_up_to_the_end() {
    // A global recorder would see other tests' jobs, so this test runs again in a process of its own.
    const IS_ALONE: &str = "FLOWX_TEST_IS_ALONE";
    if std::env::var_os(IS_ALONE).is_none() {
        let alone = std::process::Command::new(std::env::current_exe().unwrap())
            .args(["--exact", std::thread::current().name().unwrap()])
            .env(IS_ALONE, "1")
            .output()
            .unwrap();
        return assert_says(&String::from_utf8_lossy(&alone.stdout), &["ok. 1 passed"]);
    }
    let recorder = PrometheusBuilder::new().install_recorder().unwrap();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let world = World::sqlite().await;
        push_ticks(&world);
        catch_up(world.host(watched)).await.unwrap();
    });
    let text = recorder.render();
    assert_says(&text, &expected().each_ref().map(String::as_str));
    assert_says(&text, &["flowx_ready 0\n", "# HELP flowx_lag_entries "]);
    assert!(!text.contains("id=key"), "{text}");
}

#[tokio::test]
async fn what_the_alerts_and_the_manual_name_is_exported() {
    let world = World::sqlite().await;
    let job = world.host(watched).start().await.unwrap();
    let router = job.router(Access::unguarded());
    push_ticks(&world);
    settle(&job).await;
    until("the metrics have the ticks", async || {
        let text = get(&router, "/metrics").await.text;
        expected().iter().all(|line| text.contains(line))
    })
    .await;
    let text = get(&router, "/metrics").await.text;
    assert_says(
        &text,
        &["flowx_ready 1\n", "flowx_instance_duration_seconds_bucket{"],
    );
    let exported = text
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    let mut exported: BTreeSet<_> = exported.collect();

    let rules = include_str!("../../../../docs/prometheus/alerts.yml");
    assert!(
        metric_names(rules).len() >= 6 && metric_names(rules).is_subset(&exported),
        "{exported:?}"
    );
    for (before, after) in rules.split('{').zip(rules.split('{').skip(1)) {
        let Some(states) = after.strip_prefix("state=") else {
            continue;
        };
        let metric = before.rsplit([' ', '(']).next().unwrap();
        for state in states.split('"').nth(1).unwrap().split('|') {
            assert_says(&text, &[&format!("{metric}{{{LABEL},state=\"{state}\"}}")]);
        }
    }

    // These need a stage and a join, which this flow has not.
    exported.extend(["flowx_removed_records_total", "flowx_join_total"]);
    let table = include_str!("../../../../docs/monitoring.md")
        .lines()
        .filter(|line| line.starts_with("| `flowx_"));
    assert_eq!(metric_names(&table.collect::<String>()), exported);
}

#[tokio::test]
async fn each_instance_has_a_span_with_its_steps_inside_and_no_key_or_error() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt()
        .with_writer(log.reopen().unwrap())
        .with_span_events(FmtSpan::CLOSE);
    // While there is just one subscriber, a thread of another test that has none switches a span off for all.
    let _second = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new());
    let _installed = tracing::subscriber::set_default(subscriber.finish());
    let world = World::sqlite().await;
    push_ticks(&world);
    catch_up(world.host(watched)).await.unwrap();

    let log = std::fs::read_to_string(log.path()).unwrap();
    let spans: Vec<_> = log
        .lines()
        .filter(|line| line.contains(" close time.busy"))
        .collect();
    let outcomes: Vec<_> = spans
        .iter()
        .map(|span| {
            span.split("outcome=\"")
                .nth(1)
                .unwrap()
                .split('"')
                .next()
                .unwrap()
        })
        .collect();
    assert_eq!(
        outcomes,
        ["done", "finished", "done", "finished", "failed", "parked"],
        "{log}"
    );
    let step = "}:step{path=\"test.inspect\" capability=\"test.inspect\" attempt=1 ";
    assert_says(
        &spans[0],
        &[
            "instance{subscription=\"test.watched/",
            " id=",
            " window=",
            step,
        ],
    );
    assert!(
        spans
            .iter()
            .all(|span| !span.contains(KEY) && !span.contains(ERROR)),
        "{log}"
    );
}
