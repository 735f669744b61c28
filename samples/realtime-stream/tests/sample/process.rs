//! The sample as a child process.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use flowx_tests::{eventually, signal};

pub fn sample() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_realtime-stream"));
    command
        .env_clear()
        .env("FLOWX_LEASE_TTL", "1s")
        .env("FLOWX_IO_TIMEOUT", "1s")
        .env("FLOWX_CHECKPOINT", "200ms");
    command
}

pub fn on_servers(redis: &str, postgres: &str) -> Command {
    let mut command = sample();
    command
        .env("FLOWX_REDIS_CONNECTION", redis)
        .env("FLOWX_POSTGRES_CONNECTION", postgres);
    command
}

/// A running `consume`, which is killed when this is dropped.
pub struct Node {
    child: Child,
    log: Arc<Mutex<String>>,
}

impl Node {
    pub fn start(name: &str, redis: &str, postgres: &str) -> Self {
        Self::run(name, on_servers(redis, postgres).arg("consume"))
    }

    pub fn run(name: &str, command: &mut Command) -> Self {
        let mut child = command
            .env("FLOWX_SAMPLE_NODE", name)
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(child.stderr.take().unwrap()).lines();
        let log = Arc::new(Mutex::new(String::new()));
        let written = log.clone();
        std::thread::spawn(move || {
            lines
                .map_while(Result::ok)
                .for_each(|line| written.lock().unwrap().push_str(&(line + "\n")))
        });
        Self { child, log }
    }

    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn assert_is_running(&mut self) {
        assert!(
            self.child.try_wait().unwrap().is_none(),
            "the node has exited:\n{}",
            self.log()
        );
    }

    #[track_caller]
    pub fn says(&mut self, words: &str) {
        eventually(&format!("a node says {words:?}"), || {
            self.assert_is_running();
            self.log().contains(words).then_some(())
        });
    }

    pub fn signal(&self, name: &str) {
        signal(self.child.id(), name);
    }

    pub fn exits_cleanly(&mut self) -> bool {
        eventually("the node exits", || self.child.try_wait().unwrap()).success()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        drop(self.child.kill());
        drop(self.child.wait());
        if std::thread::panicking() {
            eprintln!("{}", self.log());
        }
    }
}
