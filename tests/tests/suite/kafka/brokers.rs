//! Brokers that fail while a flow copies one topic to another.

use flowx_hosting::{Code, Job};

use super::*;

struct Copying {
    world: World,
    from: String,
    to: String,
    sent: i64,
}

impl Copying {
    async fn start(server: &TestKafka) -> (Self, Job) {
        let [from, to] = [(); 2].map(|()| server.topic(3, &[("retention.ms", "-1")]));
        let kafka = Kafka::connect(&server.url()).await.unwrap();
        let mut world = World::sqlite().await;
        world.config = world
            .config
            .sink("out", kafka.sink(&to).key("n"))
            .streams(kafka)
            .map_stream("ticks", &from);
        let job = world.host(copy).start().await.unwrap();
        (
            Self {
                world,
                from,
                to,
                sent: 0,
            },
            job,
        )
    }

    fn add(&mut self, server: &TestKafka) {
        let producer = server.producer(&[]);
        for partition in 0..3 {
            add(&producer, &self.from, partition, self.sent..self.sent + 100);
            self.sent += 100;
        }
    }

    async fn assert_arrives_once(&self, server: &TestKafka) {
        until("all is copied", async || {
            numbers(server, &self.to).len() >= self.sent as usize
        })
        .await;
        let mut copied = numbers(server, &self.to);
        copied.sort_unstable();
        assert_eq!(copied, Vec::from_iter(0..self.sent as u64));
        assert!(self.world.rejected.all().is_empty());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restart_is_waited_out_and_a_truncated_log_is_a_loss() {
    let mut server = TestKafka::start(&[
        "broker.session.timeout.ms=3000",
        "broker.heartbeat.interval.ms=500",
    ]);
    let (mut copying, job) = Copying::start(&server).await;
    copying.add(&server);
    copying.assert_arrives_once(&server).await;
    copying.add(&server);
    server.kill(1);
    server.revive(1);
    copying.add(&server);
    copying.assert_arrives_once(&server).await;
    assert!(job.stopped().is_empty());

    // A power failure takes what the broker had not yet flushed.
    server.kill(1);
    let log = server
        .data(1)
        .join(format!("{}-0/{:020}.log", copying.from, 0));
    let log = std::fs::File::options().write(true).open(log).unwrap();
    log.set_len(log.metadata().unwrap().len() / 2).unwrap();
    server.revive(1);
    until("the loss is noticed", async || !job.stopped().is_empty()).await;
    assert_eq!(job.stopped()[0].code(), Code::Rewound);
}

#[tokio::test(flavor = "multi_thread")]
async fn leaders_move_among_three_brokers() {
    let mut server = TestKafka::trio();
    let (mut copying, job) = Copying::start(&server).await;
    copying.add(&server);
    copying.assert_arrives_once(&server).await;
    assert!(server.leaders(&copying.from).contains(&2) && server.leaders(&copying.to).contains(&2));
    copying.add(&server);
    server.kill(2);
    copying.add(&server);
    copying.assert_arrives_once(&server).await;
    assert!(!server.leaders(&copying.from).contains(&2));
    job.shutdown().await.unwrap();
}
