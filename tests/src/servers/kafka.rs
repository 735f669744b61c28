//! Apache Kafka brokers, which `scripts/kafka` runs.

use std::fs::File;
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tempfile::TempDir;

use super::free_port;
use crate::eventually;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/kafka");
/// Tests start many brokers and ask little of each.
const QUICK_START: &str = "-Xmx512m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC";

/// A Kafka cluster. Its brokers are killed when it is dropped.
pub struct TestKafka {
    brokers: Vec<Broker>,
}

struct Broker {
    port: u16,
    settings: Vec<String>,
    java: &'static str,
    process: Option<Child>,
    directory: TempDir,
}

impl Broker {
    fn new(settings: Vec<String>) -> Self {
        Self {
            port: free_port(),
            settings,
            java: QUICK_START,
            process: None,
            directory: tempfile::tempdir().unwrap(),
        }
    }

    fn spawn(&mut self) {
        let log = File::create(self.directory.path().join("log")).unwrap();
        let mut command = Command::new(SCRIPT);
        command.arg(self.port.to_string());
        command.args(
            self.settings
                .iter()
                .map(|line| line.replace("{port}", &self.port.to_string())),
        );
        command
            .env("FLOWX_KAFKA_DIR", self.directory.path())
            .env("FLOWX_KAFKA_JAVA", self.java);
        command.stdout(log.try_clone().unwrap()).stderr(log);
        self.process = Some(command.spawn().unwrap());
    }

    fn wait(&mut self) {
        eventually("Kafka starts", || {
            if self.process.as_mut().unwrap().try_wait().unwrap().is_some() {
                let log = std::fs::read_to_string(self.directory.path().join("log")).unwrap();
                // Java's stack frames would bury the cause.
                let causes = log.lines().filter(|line| !line.starts_with("\tat "));
                let causes = causes.collect::<Vec<_>>().join("\n");
                panic!("Kafka does not start; scripts/test installs what it needs:\n{causes}");
            }
            TcpStream::connect(("127.0.0.1", self.port)).ok()
        });
    }

    fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            _ = process.kill();
            process.wait().unwrap();
        }
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.kill();
    }
}

impl TestKafka {
    /// One broker that tests share, each with [topics](Self::topic) of its own. It creates none by itself.
    pub fn shared() -> Arc<Self> {
        static SLOT: Mutex<Weak<TestKafka>> = Mutex::new(Weak::new());
        let mut slot = SLOT.lock().unwrap_or_else(PoisonError::into_inner);
        slot.upgrade().unwrap_or_else(|| {
            let kafka = Arc::new(Self::start(&[
                "auto.create.topics.enable=false",
                "log.cleaner.backoff.ms=200",
                "log.retention.check.interval.ms=200",
                "log.initial.task.delay.ms=0",
                "transaction.abort.timed.out.transaction.cleanup.interval.ms=200",
            ]));
            *slot = Arc::downgrade(&kafka);
            kafka
        })
    }

    /// One broker with these settings, in which `{port}` stands for its port and `{controller}` for its controller's.
    pub fn start(settings: &[&str]) -> Self {
        Self::of(vec![Broker::new(Self::with_controller(
            settings,
            free_port(),
        ))])
    }

    /// One broker whose JVM is set up for speed.
    pub fn for_benchmark() -> Self {
        let mut broker = Broker::new(Vec::new());
        broker.java = "-Xmx1g";
        Self::of(vec![broker])
    }

    /// Three brokers, numbered from 1, that keep three copies of everything. The first is also the controller.
    pub fn trio() -> Self {
        let controller = free_port();
        let broker = |number: u8| {
            let id = format!("node.id={number}");
            let mut settings = vec![
                &*id,
                "default.replication.factor=3",
                "min.insync.replicas=2",
                "offsets.topic.replication.factor=3",
                "transaction.state.log.replication.factor=3",
                "broker.heartbeat.interval.ms=500",
                "broker.session.timeout.ms=4000",
            ];
            if number > 1 {
                settings.extend([
                    "process.roles=broker",
                    "listeners=PLAINTEXT://127.0.0.1:{port}",
                ]);
            }
            Broker::new(Self::with_controller(&settings, controller))
        };
        Self::of((1..=3).map(broker).collect())
    }

    fn with_controller(settings: &[&str], controller: u16) -> Vec<String> {
        let own = [
            "listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller}",
            "controller.quorum.voters=1@127.0.0.1:{controller}",
        ];
        let lines = own.iter().chain(settings);
        lines
            .map(|line| line.replace("{controller}", &controller.to_string()))
            .collect()
    }

    fn of(mut brokers: Vec<Broker>) -> Self {
        assert!(
            Command::new(SCRIPT)
                .arg("--fetch")
                .status()
                .unwrap()
                .success(),
            "cannot fetch Kafka"
        );
        brokers.iter_mut().for_each(Broker::spawn);
        brokers.iter_mut().for_each(Broker::wait);
        Self { brokers }
    }

    /// Each broker's `host:port`, with commas between them.
    pub fn url(&self) -> String {
        let addresses = self
            .brokers
            .iter()
            .map(|broker| format!("127.0.0.1:{}", broker.port));
        addresses.collect::<Vec<_>>().join(",")
    }

    /// The folder in which the broker with this number keeps its logs.
    pub fn data(&self, number: usize) -> PathBuf {
        self.brokers[number - 1].directory.path().join("data")
    }

    /// Kills the broker with this number.
    pub fn kill(&mut self, number: usize) {
        self.brokers[number - 1].kill();
    }

    /// Starts a killed broker again, with its data.
    pub fn revive(&mut self, number: usize) {
        self.brokers[number - 1].spawn();
        self.brokers[number - 1].wait();
    }

    /// Runs one of Kafka's own tools against this cluster, and returns what it prints.
    pub fn tool(&self, class: &str, arguments: &str) -> String {
        let mut command = Command::new(SCRIPT);
        command.args(["--tool", class, "--bootstrap-server", &self.url()]);
        let run = command.args(arguments.split(' ')).output().unwrap();
        assert!(
            run.status.success(),
            "{class}: {}",
            String::from_utf8_lossy(&run.stderr)
        );
        String::from_utf8(run.stdout).unwrap()
    }
}
