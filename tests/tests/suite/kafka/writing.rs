//! The sink.

use flowx::{Delivery, Uuid};
use flowx_hosting::admin::RefusedFilter;
use flowx_hosting::sink::{Decision, Epoch, Opening, Recovered, Sink, Writer};
use flowx_hosting::testkit::{SinkFixture, check_sink};
use flowx_hosting::{Admin, KafkaSink};
use flowx_tests::eventually;

use super::*;

impl SinkFixture for Site {
    type Sink = KafkaSink;

    async fn sink(&self, place: &str) -> KafkaSink {
        let topic = format!("{}.{place}", self.topic);
        self.server
            .create(&topic, 2, &[("max.message.bytes", "2000")]);
        self.kafka.sink(topic).key("n")
    }

    async fn numbers(&self, place: &str) -> Vec<u64> {
        numbers(&self.server, &format!("{}.{place}", self.topic))
    }

    fn refused_row(&self) -> Option<String> {
        Some(format!(r#"{{"n":99,"text":"{}"}}"#, noise()))
    }
}

/// Too much for a topic of small records, even when it is compressed.
fn noise() -> String {
    let mut random = fastrand::Rng::with_seed(1);
    (0..10_000).map(|_| random.alphanumeric()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_sink_conforms() {
    check_sink(&Site::new(1).await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn kafka_s_own_client_reads_keys_headers_and_timestamps() {
    let mut site = Site::new(1).await;
    let out = site
        .server
        .topic(3, &[("retention.ms", "-1"), ("max.message.bytes", "2000")]);
    site.world.config = site.world.config.sink(
        "out",
        site.kafka
            .sink(&out)
            .key("key")
            .header("number", "n")
            .timestamp("at"),
    );
    let values = [(1, "gerät".into()), (2, noise()), (3, "b".into())].map(|(n, key)| {
        json(&Tick {
            key,
            ..tick(n, n.into())
        })
    });
    site.server.send(
        values
            .iter()
            .map(|value| Outgoing::to(&site.topic).payload(value)),
    );
    site.world.catch_up(copy).await.unwrap();

    let shown =
        "--property print.key=true --property print.headers=true --property print.timestamp=true";
    let options = format!(
        "--topic {out} --from-beginning --max-messages 2 --timeout-ms 60000 --isolation-level read_committed {shown}"
    );
    let printed = site
        .server
        .tool("org.apache.kafka.tools.consumer.ConsoleConsumer", &options);
    let mut lines: Vec<&str> = printed.lines().collect();
    lines.sort_unstable();
    let line = |n: usize, key| {
        format!(
            "CreateTime:{}\tnumber:{n}\t{key}\t{}",
            at(n as i64).as_millis(),
            str::from_utf8(&values[n - 1]).unwrap()
        )
    };
    assert_eq!(lines, [line(1, "gerät"), line(3, "b")]);

    let refused = Admin::new(site.world.database.clone())
        .refused(&RefusedFilter::default(), 9)
        .await
        .unwrap();
    assert_eq!(
        Vec::from_iter(refused.iter().map(|refused| refused.row.as_bytes())),
        [&values[1]]
    );
    assert_eq!(
        site.world.status().await.effective_delivery,
        Some(Delivery::ExactlyOnce)
    );
}

/// Opens a writer, and takes the row 1 as far as the journal's decision.
async fn decided(
    sink: &KafkaSink,
    earlier: Option<Decision<'_>>,
    token: Uuid,
) -> (Box<dyn Writer>, Recovered) {
    let mut writer = sink
        .open(Opening::new("writer", &Default::default()))
        .await
        .unwrap();
    let recovered = writer.two_phase().unwrap().recover(earlier).await.unwrap();
    writer.two_phase().unwrap().begin(token).await.unwrap();
    writer
        .write(Epoch::new(token, &[r#"{"n":1}"#]))
        .await
        .unwrap();
    writer.two_phase().unwrap().pre_commit(token).await.unwrap();
    (writer, recovered)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_decided_epoch_that_outlives_the_transaction_timeout_is_written_again() {
    let site = Site::new(1).await;
    let connection = format!(
        "{}?group={}&transaction.timeout.ms=3000",
        site.server.url(),
        site.topic
    );
    let hasty = Kafka::connect(&connection).await.unwrap().sink(&site.topic);
    let decision = Decision {
        token: Uuid::from_u128(1),
        note: "",
    };
    let (mut frozen, _) = decided(&hasty, None, decision.token).await;
    eventually("the broker aborts it", || {
        (site.server.offsets(&site.topic, 0).1 == 2).then_some(())
    });
    assert!(frozen.two_phase().unwrap().commit(decision).await.is_err());

    let (mut writer, recovered) = decided(
        &site.kafka.sink(&site.topic),
        Some(decision),
        decision.token,
    )
    .await;
    assert_eq!(recovered, Recovered::Discarded);
    writer.two_phase().unwrap().commit(decision).await.unwrap();
    until("the row appears", async || {
        !numbers(&site.server, &site.topic).is_empty()
    })
    .await;
    assert_eq!(numbers(&site.server, &site.topic), [1]);
}
