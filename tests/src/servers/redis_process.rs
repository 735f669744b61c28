//! One Redis process with options of a test's own.

use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use redis::{Client, FromRedisValue, RedisResult};

use super::{Owner, Server, free_port, installed};
use crate::eventually;

/// A Redis server from the installed binary. It is killed when this is dropped.
pub struct RedisProcess {
    port: u16,
    /// The ports that `{port}` stood for, in order.
    more_ports: Vec<u16>,
    owner: Owner,
}

impl RedisProcess {
    pub(super) fn program() -> Option<PathBuf> {
        installed("redis-server", Vec::new()).or_else(|| installed("valkey-server", Vec::new()))
    }

    /// Starts one with these lines of configuration, in which `{port}` stands for a free port.
    pub fn start(lines: &[&str]) -> Self {
        Self::start_with(lines, &[])
    }

    pub(super) fn start_with(lines: &[&str], options: &[&str]) -> Self {
        let program = Self::program().expect("no Redis: run scripts/test, which installs it");
        let mut log = String::new();
        // Another process can take a free port first.
        for _ in 0..5 {
            let port = free_port();
            let mut more_ports = Vec::new();
            let directory = tempfile::tempdir().unwrap();
            let mut config = format!(
                "bind 127.0.0.1\nport {port}\nlogfile log\nsave \"\"\n{}\n",
                lines.join("\n")
            );
            while config.contains("{port}") {
                let port = free_port();
                more_ports.push(port);
                config = config.replacen("{port}", &port.to_string(), 1);
            }
            std::fs::write(directory.path().join("redis.conf"), config).unwrap();
            let mut command = Command::new(&program);
            command
                .arg(directory.path().join("redis.conf"))
                .args(options)
                .current_dir(&directory);
            let mut child = command.stdout(Stdio::null()).spawn().unwrap();
            let mut is_up = |child: &mut Child| {
                let has_ended = child.try_wait().unwrap().is_some();
                log = std::fs::read_to_string(directory.path().join("log")).unwrap_or_default();
                let is_ready = log.contains("to accept connections") || log.contains("Sentinel ID");
                (has_ended || is_ready && TcpStream::connect(("127.0.0.1", port)).is_ok())
                    .then_some(!has_ended)
            };
            let is_up = eventually("Redis starts", || is_up(&mut child));
            let owner = Owner::Process(child, "KILL", directory);
            if is_up {
                return Self {
                    port,
                    more_ports,
                    owner,
                };
            }
        }
        panic!("Redis does not start:\n{log}");
    }

    pub(super) fn into_server(self) -> Server {
        Server {
            url: self.url(),
            owner: self.owner,
        }
    }

    /// Its port without TLS.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The port that the first `{port}` of its configuration stood for.
    pub fn second_port(&self) -> u16 {
        self.more_ports[0]
    }

    /// Its `host:port`.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// Its URL.
    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    fn process(&self) -> (u32, &Path) {
        let Owner::Process(child, _, directory) = &self.owner else {
            unreachable!()
        };
        (child.id(), directory.path())
    }

    /// Its working directory.
    pub fn directory(&self) -> &Path {
        self.process().1
    }

    /// Sends it a signal, such as `KILL` or `STOP`.
    pub fn signal(&self, name: &str) {
        crate::signal(self.process().0, name);
    }

    /// Runs one command.
    #[track_caller]
    pub fn call<T: FromRedisValue>(&self, words: &[&str]) -> T {
        self.try_call(words).unwrap()
    }

    /// The same, for a command that may fail.
    pub fn try_call<T: FromRedisValue>(&self, words: &[&str]) -> RedisResult<T> {
        redis::cmd(words[0])
            .arg(&words[1..])
            .query(&mut Client::open(self.url())?.get_connection()?)
    }

    /// One field of `INFO`, or nothing.
    pub fn info(&self, field: &str) -> String {
        let info: String = self.call(&["INFO", "everything"]);
        info.lines()
            .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))
            .unwrap_or_default()
            .into()
    }

    /// Waits until this replica has all that its primary has now.
    pub fn catch_up_with(&self, primary: &Self) {
        let offset = |server: &Self| server.info("master_repl_offset").parse::<u64>().unwrap();
        let wanted = offset(primary);
        eventually("the replica catches up", || {
            (self.info("master_link_status") == "up" && offset(self) >= wanted).then_some(())
        });
    }

    /// Makes this replica, once it has caught up, miss everything that its primary takes from then on.
    pub fn fall_behind(&self, primary: &Self) {
        self.catch_up_with(primary);
        self.call::<()>(&["CONFIG", "SET", "masterauth", "wrong"]);
        self.call::<()>(&["CLIENT", "KILL", "TYPE", "master"]);
    }
}
