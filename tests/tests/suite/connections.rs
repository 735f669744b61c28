//! Ways to reach a server: TLS, users, databases, sockets, IPv6 and odd passwords.

use std::cell::OnceCell;

use flowx_hosting::source::Source;
use flowx_hosting::{Database, Error, Redis};
use flowx_tests::{RedisProcess, TestAuthority, TestCluster, TestPostgres};

use crate::support::{Tail, World, assert_says, publish, ticks, until, whole};

const ODD: &str = "p@ss:w/o?r#d%20 &=+,;'\"ü";

fn encoded(text: &str) -> String {
    text.bytes().map(|byte| format!("%{byte:02X}")).collect()
}

/// Publishes, is woken, reads several pages and trims.
async fn works(url: &str, key: &str) {
    let redis = Redis::connect(url).await.unwrap();
    let mut tail = Tail::of(&redis, key).await;
    tokio::join!(tail.woken(), publish(&redis, key, 0..3_000));
    tail.expect(0..3_000).await;
    assert_eq!(redis.trim(key, tail.cursor.id).await.unwrap(), 2_999);
}

/// The text that a query gives. On a busy machine, a refusal may come only with the query.
pub async fn reply_to(connection: &str, query: &'static str) -> Result<String, Error> {
    Ok(Database::postgres(connection)
        .await?
        .query(query, ())
        .await?[0]
        .get(0)?)
}

/// Why the string is refused. Connecting takes a slow server for one that is down, so this tries until it answers.
pub async fn refusal_by_redis(url: &str) -> Error {
    let refusal = OnceCell::new();
    let is_refused = async || {
        Redis::connect(url)
            .await
            .is_err_and(|error| refusal.set(error).is_ok())
    };
    until("the connection is refused", is_refused).await;
    refusal.into_inner().unwrap()
}

async fn assert_refused(url: &str, says: &[&str]) {
    assert_says(
        &refusal_by_redis(url).await,
        &[&["config.invalid"], says].concat(),
    );
}

fn tls_lines(authority: &TestAuthority) -> String {
    let [ca, cert, key] = ["ca.pem", "server.pem", "server.key"].map(|name| authority.file(name));
    format!("tls-port {{port}}\ntls-ca-cert-file {ca}\ntls-cert-file {cert}\ntls-key-file {key}")
}

#[tokio::test]
async fn redis_is_reached_by_socket_ipv6_database_number_and_odd_password() {
    let server = RedisProcess::start(&["bind 127.0.0.1 ::1", "unixsocket redis.sock"]);
    server.call::<()>(&[
        "ACL",
        "SETUSER",
        "a:n@n",
        "on",
        &format!(">{ODD}"),
        "~*",
        "+@all",
    ]);
    let user = encoded("a:n@n");
    let password = encoded(ODD);
    let port = server.port();
    let socket = server.directory().join("redis.sock");
    works(&format!("[::1]:{port}"), "a").await;
    works(&format!("redis://{user}:{password}@[::1]:{port}/3"), "a").await;
    works(
        &format!(
            "unix://{}?db=4&user={user}&password={password}",
            socket.display()
        ),
        "a",
    )
    .await;
    for database in ["db0", "db3", "db4"] {
        assert!(server.info(database).starts_with("keys=1,"), "{database}");
    }
    assert_refused(&(server.url() + "/99"), &["DB index is out of range"]).await;

    server.call::<()>(&["CONFIG", "SET", "requirepass", ODD]);
    works(&format!("redis://:{password}@{}", server.address()), "b").await;
    assert_refused(&server.url(), &["NOAUTH", "password"]).await;
}

#[tokio::test]
async fn the_documented_redis_permissions_suffice_and_a_missing_one_is_named() {
    let server = RedisProcess::start(&[]);
    let rule = "ACL SETUSER ann on >x ~in.* +xinfo|stream +xrange +xread +multi +exec +xadd +xtrim";
    server.call::<()>(&rule.split(' ').collect::<Vec<_>>());
    let url = server.url().replace("//", "//ann:x@");
    works(&url, "in.a").await;

    let redis = Redis::connect(&url).await.unwrap();
    assert_says(
        &redis
            .open("out")
            .await
            .unwrap()
            .earliest()
            .await
            .unwrap_err(),
        &["NOPERM", "grant"],
    );
    server.call::<()>(&["ACL", "SETUSER", "ann", "-xrange"]);
    assert_says(
        &Tail::of(&redis, "in.a").await.read().await.unwrap_err(),
        &["'xrange'", "grant"],
    );
}

#[tokio::test]
async fn redis_is_reached_over_tls_and_a_wrong_certificate_is_named() {
    let authority = TestAuthority::create();
    let stranger = TestAuthority::create();
    let server = RedisProcess::start(&["bind 127.0.0.1 ::1", &tls_lines(&authority)]);
    let url = |host: &str, ca: &TestAuthority, client: &TestAuthority| {
        let ca = ca.file("ca.pem");
        let cert = client.file("client.pem");
        let key = client.file("client.key");
        format!(
            "rediss://{host}:{}?ca={ca}&cert={cert}&key={key}",
            server.second_port()
        )
    };
    let good = url("localhost", &authority, &authority);
    let unnamed = url("[::1]", &authority, &authority);
    works(&good, "a").await;
    works(&format!("{unnamed}&server_name=localhost"), "b").await;
    for (url, says) in [
        (
            url("localhost", &stranger, &authority),
            ["UnknownIssuer", "`ca=`"],
        ),
        (unnamed, ["not valid for name", "`server_name=`"]),
        (
            good.replace("ca.pem", "none.pem"),
            ["`ca`", "cannot be read"],
        ),
        (good.replace("ca.pem", "ca.key"), ["`ca`", "no certificate"]),
        (
            good.replace("client.key", "server.key"),
            ["`cert` and `key`", "pair"],
        ),
    ] {
        assert_refused(&url, &says).await;
    }
    // A server that turns a client away may reset the connection before its reason arrives.
    for (url, says) in [
        (url("localhost", &authority, &stranger), "`cert=`"),
        (format!("localhost:{}", server.second_port()), "`rediss`"),
    ] {
        let open = async || Ok::<_, Error>(Redis::connect(&url).await?.open("a").await.map(drop)?);
        until(says, async || {
            open().await.unwrap_err().to_string().contains(says)
        })
        .await;
    }
}

#[tokio::test]
async fn a_cluster_is_reached_over_tls() {
    let authority = TestAuthority::create();
    let cluster = TestCluster::configured(
        false,
        &[
            &tls_lines(&authority),
            "tls-cluster yes",
            "tls-auth-clients no",
        ],
    );
    let (_, port): (String, u16) = cluster.primary(0).call(&["CONFIG", "GET", "tls-port"]);
    assert_eq!(["b", "c", "a"].map(|key| cluster.shard_of(key)), [0, 1, 2]);
    for key in ["a", "b", "c"] {
        works(
            &format!("rediss://localhost:{port}?ca={}", authority.file("ca.pem")),
            key,
        )
        .await;
    }
}

#[tokio::test]
async fn postgres_is_reached_by_tls_socket_ipv6_and_odd_password_and_a_wrong_certificate_is_named()
{
    let authority = TestAuthority::create();
    let stranger = TestAuthority::create();
    let postgres = TestPostgres::secured(&authority);
    postgres.sql(&format!(
        "create role ann login password '{}'; create role client login",
        ODD.replace('\'', "''")
    ));
    let port = postgres.sql("show port").concat().concat();
    let socket = postgres.directory().display();
    let [ca, cert, key] = ["ca.pem", "client.pem", "client.key"].map(|name| authority.file(name));
    let url = |host: &str, query: &str| {
        format!(
            "postgres://ann:{}@{host}:{port}/postgres?{query}",
            encoded(ODD)
        )
    };
    let pairs = format!(
        "Port={port};Database=postgres;Username=ann;Password='{}'",
        ODD.replace('\'', "''")
    );
    for (connection, way) in [
        (
            url(
                "localhost",
                &format!("sslmode=verify-full&sslrootcert={ca}&hostaddr=127.0.0.1"),
            ),
            "127.0.0.1 true",
        ),
        (
            url("[::1]", &format!("sslmode=verify-ca&sslrootcert={ca}")),
            "::1 true",
        ),
        (url("[::1]", "sslmode=disable"), "::1 false"),
        (url("127.0.0.1", ""), "127.0.0.1 true"),
        (url(&encoded(&socket.to_string()), ""), "socket false"),
        (format!("Host={socket};{pairs}"), "socket false"),
        (
            format!("Host={socket};{pairs};SSL Mode=Require"),
            "socket false",
        ),
        (format!("Host=::1;{pairs};SSL Mode=Require"), "::1 true"),
        (
            format!("Host=127.0.0.1;{pairs};SSL Mode=VerifyFull;Root Certificate={ca}"),
            "127.0.0.1 true",
        ),
        (
            format!(
                "postgres://client@127.0.0.1:{port}/postgres?sslrootcert={ca}&sslcert={cert}&sslkey={key}"
            ),
            "127.0.0.1 true",
        ),
    ] {
        let how = "select coalesce(host(inet_client_addr()), 'socket') || ' ' || ssl from pg_stat_ssl where pid = pg_backend_pid()";
        let rows = Database::postgres(&connection)
            .await
            .unwrap()
            .query(how, ())
            .await
            .unwrap();
        assert_eq!(rows[0].get::<String>(0).unwrap(), way, "{connection}");
    }
    let wrong = stranger.file("ca.pem");
    for (connection, says) in [
        (
            url(
                "127.0.0.1",
                &format!("sslmode=verify-full&sslrootcert={wrong}"),
            ),
            "UnknownIssuer",
        ),
        (
            url("127.0.0.1", &format!("sslmode=require&sslrootcert={wrong}")),
            "UnknownIssuer",
        ),
        (
            url("[::1]", &format!("sslrootcert={ca}")),
            "not valid for name",
        ),
        (
            url("127.0.0.1", &format!("sslrootcert={ca}.none")),
            "cannot be read",
        ),
        (
            url("127.0.0.1", &format!("sslrootcert={key}")),
            "no certificate",
        ),
    ] {
        let refusal = reply_to(&connection, "select ''").await.unwrap_err();
        assert_says(&refusal, &["config.invalid", says, "`sslrootcert`"]);
    }

    let refused = format!("host=127.0.0.1 port={port} user=ann password=wrong sslrootcert={ca}");
    assert_says(
        &reply_to(&refused, "select ''").await.unwrap_err(),
        &["authentication failed"],
    );
    let named = url(
        "127.0.0.1",
        &format!("sslrootcert={ca}&options=-c%20work_mem%3D7MB"),
    );
    let settings = "select current_setting('application_name') || current_setting('work_mem')";
    assert_eq!(reply_to(&named, settings).await.unwrap(), "flowx7MB");
    let large = reply_to(&named, "select repeat('x', 5000000)")
        .await
        .unwrap();
    assert_eq!(large.len(), 5_000_000);

    let world = World::postgres(&format!("{}?sslrootcert={ca}", postgres.url())).await;
    world.push([1, 2, 15]);
    world.catch_up(ticks).await.unwrap();
    assert_eq!(world.summaries().await, [whole(0, &[1, 2])]);
}
