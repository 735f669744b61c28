//! Each way of logging in, and the permissions that the manual lists.

use flowx_hosting::Code;
use flowx_tests::{TestAuthority, free_port};

use super::*;

const PASSWORD: &str = "s3cret/Pa55";
const ESCAPED: &str = "s3cret%2FPa55";

struct Guarded {
    server: TestKafka,
    authority: TestAuthority,
    tls: u16,
    mutual: u16,
    sasl: u16,
    sasl_tls: u16,
}

impl Guarded {
    /// The user `ada` has no permission yet. Clients with no password may do anything.
    fn start() -> Self {
        let authority = TestAuthority::create();
        let [tls, mutual, sasl, sasl_tls] = [(); 4].map(|()| free_port());
        let read = |name| std::fs::read_to_string(authority.file(name)).unwrap();
        std::fs::write(
            authority.file("store.pem"),
            read("server.key") + &read("server.pem"),
        )
        .unwrap();
        let mut settings = format!(
            "listeners=PLAINTEXT://127.0.0.1:{{port}},CONTROLLER://127.0.0.1:{{controller}},TLS://127.0.0.1:{tls},MUTUAL://127.0.0.1:{mutual},SASL://127.0.0.1:{sasl},BOTH://127.0.0.1:{sasl_tls}
            listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,TLS:SSL,MUTUAL:SSL,SASL:SASL_PLAINTEXT,BOTH:SASL_SSL
            ssl.keystore.type=PEM
            ssl.keystore.location={}
            ssl.truststore.type=PEM
            ssl.truststore.location={}
            listener.name.mutual.ssl.client.auth=required
            sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
            authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
            super.users=User:ANONYMOUS;User:CN=client
            ",
            authority.file("store.pem"),
            authority.file("ca.pem"),
        );
        for listener in ["sasl", "both"] {
            let module = |mechanism, class| {
                format!(
                    "listener.name.{listener}.{mechanism}.sasl.jaas.config=org.apache.kafka.common.security.{class} required"
                )
            };
            settings += &format!(
                "{} user_ada=\"{PASSWORD}\";\n",
                module("plain", "plain.PlainLoginModule")
            );
            for mechanism in ["scram-sha-256", "scram-sha-512"] {
                settings += &format!("{};\n", module(mechanism, "scram.ScramLoginModule"));
            }
        }
        let server = TestKafka::start(&Vec::from_iter(settings.lines().map(str::trim)));
        for mechanism in ["SCRAM-SHA-256", "SCRAM-SHA-512"] {
            server.tool(
                "kafka.admin.ConfigCommand",
                &format!("--alter --user ada --add-config {mechanism}=[password={PASSWORD}]"),
            );
        }
        Self {
            server,
            authority,
            tls,
            mutual,
            sasl,
            sasl_tls,
        }
    }

    fn allow(&self, rights: &str) {
        self.server.tool(
            "org.apache.kafka.tools.AclCommand",
            &format!("--add --allow-principal User:ada {rights}"),
        );
    }
}

/// Copies a tick from `from` to `to`.
async fn copy_through(connection: &str) -> Result<(), flowx_hosting::Error> {
    let kafka = Kafka::connect(connection).await?;
    let mut world = World::sqlite().await;
    world.config = world
        .config
        .sink("out", kafka.sink("to"))
        .streams(kafka)
        .map_stream("ticks", "from");
    world.catch_up(copy).await
}

#[tokio::test(flavor = "multi_thread")]
async fn each_login_works_and_each_wrong_one_fails_at_once_without_its_secret() {
    let guarded = Guarded::start();
    let Guarded {
        server,
        tls,
        mutual,
        sasl,
        sasl_tls,
        ..
    } = &guarded;
    server.create("from", 1, &[("retention.ms", "-1")]);
    server.create("to", 1, &[]);
    add(&server.producer(&[]), "from", 0, [1]);
    let [ca, cert, key] =
        ["ca.pem", "client.pem", "client.key"].map(|name| guarded.authority.file(name));
    let logins = [
        format!("kafka://ada:{ESCAPED}@127.0.0.1:{sasl}?mechanism=PLAIN"),
        format!("kafka://ada:{ESCAPED}@127.0.0.1:{sasl}?mechanism=SCRAM-SHA-256"),
        format!("kafkas://ada:{ESCAPED}@127.0.0.1:{sasl_tls}?ca={ca}&mechanism=SCRAM-SHA-512"),
        format!("kafkas://ada:{ESCAPED}@127.0.0.1:{sasl_tls}?ca={ca}"),
        format!("kafkas://127.0.0.1:{tls}?ca={ca}&client.id=passed-through"),
        format!("kafkas://127.0.0.1:{mutual}?ca={ca}&cert={cert}&key={key}"),
    ];

    assert_says(&copy_through(&logins[0]).await.unwrap_err(), &["ACLs"]);
    guarded.allow("--operation Read --operation DescribeConfigs --topic from");
    guarded.allow("--operation Write --operation Read --topic to");
    guarded.allow("--operation Read --group flowx. --resource-pattern-type prefixed");
    guarded.allow("--operation Write --transactional-id flowx. --resource-pattern-type prefixed");
    for login in &logins {
        copy_through(login).await.unwrap();
    }
    until("each has written", async || numbers(server, "to") == [1; 6]).await;

    let stranger = TestAuthority::create();
    let mut wrong: Vec<String> = logins[..4]
        .iter()
        .map(|login| login.replace("Pa55", "Pa56"))
        .collect();
    wrong.push(format!(
        "kafkas://127.0.0.1:{tls}?ca={}",
        stranger.file("ca.pem")
    ));
    wrong.push(format!("kafkas://127.0.0.1:{mutual}?ca={ca}"));
    for login in wrong {
        let error = Kafka::connect(&login).await.expect_err(&login);
        assert_eq!(error.code(), Code::Config);
        assert_says(&error, &["was refused"]);
        assert!(!format!("{error} {error:?}").contains("s3cret"), "{error}");
    }
}
