//! ClickHouse's own engine, behind the small HTTP front in `tests/clickhouse_front.py`.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex, Weak};

use super::{Owner, Server, Shared, address_in, free_port, shared, unique};
use crate::eventually;
use crate::python::python;

const FRONT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/clickhouse_front.py");
const PASSWORD: &str = "test-password";
/// `default:test-password` in base64.
const LOGIN: &str = "ZGVmYXVsdDp0ZXN0LXBhc3N3b3Jk";

/// A test's own database.
pub struct TestClickHouse {
    server: Arc<Server>,
    database: String,
}

fn start() -> Server {
    let directory = tempfile::tempdir().unwrap();
    let port = free_port();
    let mut command = python();
    command
        .args([FRONT, &port.to_string()])
        .arg(directory.path())
        .arg(PASSWORD);
    let owner = Owner::Process(command.spawn().unwrap(), "KILL", directory);
    eventually("ClickHouse answers", || {
        TcpStream::connect(("127.0.0.1", port)).ok()
    });
    Server {
        url: format!("http://127.0.0.1:{port}"),
        owner,
    }
}

fn query(server: &Server, database: &str, statement: &str) -> String {
    let mut socket = TcpStream::connect(address_in(&server.url)).unwrap();
    let length = statement.len();
    let head = format!(
        "POST /?database={database} HTTP/1.0\r\nAuthorization: Basic {LOGIN}\r\nContent-Length: {length}"
    );
    write!(socket, "{head}\r\n\r\n{statement}").unwrap();
    let mut answer = String::new();
    socket.read_to_string(&mut answer).unwrap();
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    assert!(head.contains(" 200 "), "{statement}: {body}");
    body.to_owned()
}

impl TestClickHouse {
    /// A new database on the server that all tests use. A real one at `FLOWX_TEST_CLICKHOUSE_URL` must take `default:test-password`.
    pub fn start() -> Self {
        static SERVER: Shared = Mutex::new(Weak::new());
        let server = shared(&SERVER, "FLOWX_TEST_CLICKHOUSE_URL", start);
        let database = unique();
        query(&server, "default", &format!("CREATE DATABASE {database}"));
        Self { server, database }
    }

    /// The database's address, with the login.
    pub fn url(&self) -> String {
        format!(
            "http://default:{PASSWORD}@{}/{}",
            address_in(&self.server.url),
            self.database
        )
    }

    /// Runs one statement, and returns the lines of its answer.
    pub fn sql(&self, statement: &str) -> Vec<String> {
        query(&self.server, &self.database, statement)
            .lines()
            .map(str::to_owned)
            .collect()
    }
}
