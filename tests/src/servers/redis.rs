//! Redis for a test.

use std::sync::{Arc, Mutex, Weak};

use redis::{Client, Connection, FromRedisValue};

use super::{Owner, RedisProcess, Server, Shared, container, prefers_containers, shared, unique};
use crate::eventually;

/// A test's share of a Redis server: the keys that [`key`](Self::key) names.
pub struct TestRedis {
    server: Arc<Server>,
    prefix: String,
}

fn start() -> Server {
    if RedisProcess::program().is_some() && !prefers_containers() {
        return RedisProcess::start(&[]).into_server();
    }
    let (address, owner) = container("FLOWX_TEST_REDIS_IMAGE", "redis:7", 6379, &[]);
    let server = Server {
        url: format!("redis://{address}"),
        owner,
    };
    let client = Client::open(&*server.url).unwrap();
    eventually("Redis answers", || {
        redis::cmd("PING")
            .exec(&mut client.get_connection().ok()?)
            .ok()
    });
    server
}

impl TestRedis {
    /// A share of the server that all tests use.
    pub fn start() -> Self {
        static SERVER: Shared = Mutex::new(Weak::new());
        Self {
            server: shared(&SERVER, "FLOWX_TEST_REDIS_URL", start),
            prefix: unique(),
        }
    }

    /// A server of its own, for a test that needs fixed key names.
    pub fn private() -> Self {
        Self {
            server: Arc::new(start()),
            prefix: unique(),
        }
    }

    /// The server's URL.
    pub fn url(&self) -> String {
        self.server.url.clone()
    }

    /// A key that only this test has.
    pub fn key(&self, name: &str) -> String {
        format!("{}.{name}", self.prefix)
    }

    /// A new connection.
    pub fn connection(&self) -> Connection {
        Client::open(self.url()).unwrap().get_connection().unwrap()
    }

    /// Runs one command.
    #[track_caller]
    pub fn call<T: FromRedisValue>(&self, words: &[&str]) -> T {
        redis::cmd(words[0])
            .arg(&words[1..])
            .query(&mut self.connection())
            .unwrap()
    }
}

impl Drop for TestRedis {
    fn drop(&mut self) {
        if matches!(self.server.owner, Owner::Somebody) {
            self.call::<Vec<String>>(&["KEYS", &self.key("*")])
                .iter()
                .for_each(|key| self.call::<()>(&["DEL", key]));
        }
    }
}
