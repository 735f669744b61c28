//! The job's own server.

use std::net::SocketAddr;
use std::time::Duration;

use flowx_hosting::{Code, Config, Error, Host};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::*;
use crate::support::assert_says;

async fn start(world: &World, configure: impl FnOnce(Config) -> Config) -> Result<Job, Error> {
    Host::builder(configure(world.config.clone()))
        .subscribe(watched, world.rejected.clone())
        .start()
        .await
}

async fn status_line(address: SocketAddr, headers: &str) -> String {
    let mut socket = TcpStream::connect(address).await.unwrap();
    let mut answer = String::new();
    socket
        .write_all(format!("GET /status HTTP/1.1\r\n{headers}\r\n\r\n").as_bytes())
        .await
        .unwrap();
    socket.read_to_string(&mut answer).await.unwrap();
    answer.lines().next().unwrap().to_owned()
}

#[tokio::test]
async fn there_is_none_by_default() {
    let world = World::sqlite().await;
    assert_eq!(
        start(&world, |config| config.http_token(TOKEN))
            .await
            .unwrap()
            .http_address(),
        None
    );
}

#[tokio::test]
async fn it_serves_until_the_job_ends_and_leaves_no_connection_open() {
    let world = World::sqlite().await;
    let job = start(&world, |config| config.http("localhost:0"))
        .await
        .unwrap();
    let address = job.http_address().unwrap();
    let mut idle = TcpStream::connect(address).await.unwrap();
    assert_eq!(
        status_line(address, "host: localhost").await,
        "HTTP/1.1 200 OK"
    );
    assert_eq!(
        status_line(address, "host: rebound.test").await,
        "HTTP/1.1 403 Forbidden"
    );

    job.shutdown().await.unwrap();
    assert_eq!(idle.read(&mut [0]).await.unwrap(), 0);
    let next = start(&world, |config| {
        config.http(address.to_string()).http_token(TOKEN)
    })
    .await
    .unwrap();
    assert_eq!(next.http_address(), Some(address));
    assert_eq!(
        status_line(address, "host: localhost").await,
        "HTTP/1.1 401 Unauthorized"
    );
    let headers = format!("host: flows.test\r\nauthorization: Bearer {TOKEN}");
    assert_eq!(status_line(address, &headers).await, "HTTP/1.1 200 OK");
}

#[tokio::test]
async fn sockets_that_say_nothing_make_room_for_a_request() {
    let world = World::sqlite().await;
    let job = start(&world, |config| config.http("127.0.0.1:0"))
        .await
        .unwrap();
    let address = job.http_address().unwrap();
    let rounds = async {
        for _ in 0..15 {
            let mut idle = Vec::new();
            for _ in 0..128 {
                idle.push(TcpStream::connect(address).await.unwrap());
            }
            assert_eq!(
                status_line(address, "host: localhost").await,
                "HTTP/1.1 200 OK"
            );
            assert_eq!(idle[0].read(&mut [0]).await.unwrap(), 0);
        }
    };
    // A request that had to wait until the others' time ran out would take ten seconds in each round.
    tokio::time::timeout(Duration::from_secs(120), rounds)
        .await
        .expect("the requests are kept out");
}

#[tokio::test]
async fn an_unusable_address_stops_the_start_and_says_the_way_on() {
    let world = World::sqlite().await;
    let held = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = held.local_addr().unwrap().port();
    // The port is taken, so that a broken guard would not listen beyond loopback either.
    for (address, parts) in [
        (
            format!("0.0.0.0:{port}"),
            ["beyond loopback", "FLOWX_HTTP_TOKEN"],
        ),
        (
            format!("[::]:{port}"),
            ["beyond loopback", "FLOWX_HTTP_TOKEN"],
        ),
        (
            format!("127.0.0.1:{port}"),
            ["cannot listen", "free the port"],
        ),
        (port.to_string(), ["FLOWX_HTTP", "write host:port"]),
        (
            format!("http://me:{TOKEN}@127.0.0.1:{port}"),
            ["it is a URL", "write host:port"],
        ),
    ] {
        let error = start(&world, |config| config.http(address))
            .await
            .unwrap_err();
        assert_eq!(error.code(), Code::Config);
        assert_says(&error, &parts);
        assert!(!error.to_string().contains(TOKEN));
    }
    let error = start(&world, |config| {
        config.http("127.0.0.1:0").http_token("short")
    })
    .await
    .unwrap_err();
    assert_says(&error, &["FLOWX_HTTP_TOKEN", "16 to 512"]);
}
