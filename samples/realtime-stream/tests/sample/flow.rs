//! Capabilities with no engine, the flow with no server, and the manifest.

use flowx::Reason;
use flowx::prelude::*;
use flowx_hosting::testkit::{Harness, assert_manifest};
use realtime_stream::storage::TABLES;
use realtime_stream::telemetry::*;

fn at(second: i64) -> EventTime {
    EventTime::from_secs(1_767_225_600 + second)
}

fn reading(device: &str, temperature_c: f64, second: i64) -> Reading {
    Reading {
        device_id: device.into(),
        temperature_c,
        event_time: at(second),
    }
}

#[test]
fn capabilities_are_plain_structs() {
    let window = Window::new(at(0), at(60));
    let batch = WindowBatch::new(
        window,
        (),
        [
            reading("a", 20.0, 1),
            reading("b", 31.0, 2),
            reading("a", 30.0, 3),
        ],
    );
    assert_eq!(
        FoldReadings.run(&batch),
        DeviceStats {
            window,
            readings: 3,
            devices: 2,
            mean_c: 27.0,
            min_c: 20.0,
            max_c: 31.0
        }
    );
    assert_eq!(
        DetectAnomalies::above(30.0).run(&batch),
        Anomalies { too_hot: 1 }
    );
}

#[tokio::test]
async fn a_minute_is_stored_and_announced_once_despite_a_crash_and_repeated_steps() {
    let kit = Harness::new(aggregate_telemetry)
        .await
        .provide(DetectAnomalies::above(30.0))
        .run_steps_twice();
    kit.database().setup(TABLES).await.unwrap();
    kit.push(&reading("a", 20.0, 1));
    kit.push(&reading("b", 40.0, 59));
    kit.advance_to(at(60));
    kit.push(&reading("a", 0.0, 30));
    kit.crash_before::<PersistAggregate>();
    kit.run().await.unwrap();

    let rows = kit
        .database()
        .query("select anomalies, writes from telemetry_aggregate", ())
        .await
        .unwrap();
    assert_eq!(
        (
            rows.len(),
            rows[0].get::<i64>(0).unwrap(),
            rows[0].get::<i64>(1).unwrap()
        ),
        (1, 1, 1)
    );
    assert_eq!(
        kit.emitted::<AggregateComputed>()
            .iter()
            .map(|event| (event.window_start, event.mean_c))
            .collect::<Vec<_>>(),
        [(at(0), 30.0)]
    );
    assert_eq!(
        kit.rejected()
            .iter()
            .map(Rejected::reason)
            .collect::<Vec<_>>(),
        [Reason::Late]
    );
}

#[test]
fn the_committed_manifest_is_current() {
    assert_manifest(
        &realtime_stream::manifest(),
        concat!(env!("CARGO_MANIFEST_DIR"), "/flowx.manifest.json"),
    );
}

#[test]
fn the_manifest_has_the_source_and_no_window_or_tuning_and_every_capability_is_internal() {
    let text = realtime_stream::manifest().to_json();
    let manifest: serde_json::Value = serde_json::from_str(&text).unwrap();
    assert_eq!(
        manifest["flows"]["telemetry.aggregate"]["triggers"],
        serde_json::json!([{ "name": STREAM, "inputs": [{ "source": STREAM }] }])
    );
    assert_eq!(manifest["policies"]["retry:bulk-write"]["attempts"], 5);
    assert!(
        ["tumbling", "lateness", "checkpoint", "parallelism"]
            .iter()
            .all(|word| !text.contains(word))
    );
    let capabilities = manifest["capabilities"].as_object().unwrap();
    assert!(
        capabilities.len() == 9
            && capabilities
                .values()
                .all(|capability| capability["authorization"] == "internal")
    );
}
