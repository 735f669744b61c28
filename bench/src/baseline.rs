//! What the servers can do with no FlowX in the way.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::time::Instant;

use flowx_tests::{TestPostgres, TestRedis};
use realtime_stream::telemetry::STREAM;

/// The limit: the seconds that Redis takes to serve the stream to a reader that decodes nothing.
pub fn seconds_to_serve(redis: &TestRedis) -> f64 {
    const FIELDS: &[u8] = b"\r\n*2\r\n$7\r\npayload";
    let mut link = TcpStream::connect(redis.url().trim_start_matches("redis://")).unwrap();
    let mut page = vec![0; 8 << 20];
    let mut from = "-".to_owned();
    let began = Instant::now();
    loop {
        link.write_all(
            &redis::pipe()
                .cmd("XRANGE")
                .arg(&[STREAM, &from, "+", "COUNT", "8192"])
                .cmd("PING")
                .get_packed_pipeline(),
        )
        .unwrap();
        let mut size = 0;
        while !page[..size].ends_with(b"+PONG\r\n") {
            size += link.read(&mut page[size..]).unwrap();
        }
        let Some(fields) = page[..size]
            .windows(FIELDS.len())
            .rposition(|bytes| bytes == FIELDS)
        else {
            return began.elapsed().as_secs_f64();
        };
        from = format!(
            "({}",
            str::from_utf8(page[..fields].rsplit(|byte| *byte == b'\n').next().unwrap()).unwrap()
        );
    }
}

/// Single-row inserts a second, each its own durable commit, from this many pgbench clients.
pub fn commits_per_second(postgres: &TestPostgres, clients: u32) -> f64 {
    postgres.sql("create table if not exists baseline (id uuid primary key, body json)");
    let mut command = Command::new("pgbench");
    command.args([
        "-n",
        "-M",
        "prepared",
        "-c",
        &clients.to_string(),
        "-T",
        "2",
        "-f",
        "-",
        &postgres.url(),
    ]);
    let mut pgbench = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .expect("pgbench is not on the PATH");
    pgbench
        .stdin
        .take()
        .unwrap()
        .write_all(
            br#"insert into baseline values (gen_random_uuid(), '{"count":6,"mean":21.5}');"#,
        )
        .unwrap();
    let report = String::from_utf8(pgbench.wait_with_output().unwrap().stdout).unwrap();
    report
        .split("tps = ")
        .nth(1)
        .and_then(|rest| rest.split(' ').next()?.parse().ok())
        .unwrap()
}
