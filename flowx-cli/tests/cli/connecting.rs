//! What PostgreSQL connections take from the environment, as libpq does, and the database's encoding.

use std::os::unix::fs::PermissionsExt;

use flowx_hosting::Code;
use flowx_tests::{TestAuthority, TestPostgres, TestRedis};

use crate::site::Site;
use crate::{Desk, Ran};

/// Runs `flowx doctor` with the desk as its home, and no variables but these.
fn doctor(desk: &Desk, connection: &str, variables: &[(&str, &str)]) -> Ran {
    let mut command = desk.command("doctor");
    command
        .env_clear()
        .env("HOME", desk.path(""))
        .env("FLOWX_POSTGRES_CONNECTION", connection);
    Ran::of(command.envs(variables.iter().copied()))
}

fn port_of(postgres: &TestPostgres) -> String {
    postgres.sql("show port").concat().concat()
}

#[test]
fn the_password_file_is_searched_for_the_host_that_is_dialled() {
    let postgres = TestPostgres::primary();
    postgres.sql("create role ann superuser login password 'hers'");
    let port = port_of(&postgres);
    let desk = Desk::new();
    let write = |text: &str, mode| {
        desk.write(".pgpass", text);
        std::fs::set_permissions(desk.path(".pgpass"), PermissionsExt::from_mode(mode)).unwrap();
    };
    for connection in [
        format!("Host=127.0.0.1;Port={port};Username=ann;Database=postgres"),
        format!("host=127.0.0.1 port={port} user=ann dbname=postgres"),
        format!("postgres://ann@127.0.0.1:{port}/postgres"),
    ] {
        // This server would accept the password, so success would show that it was sent.
        write("localhost:*:*:*:hers\n", 0o600);
        doctor(&desk, &connection, &[("PGHOST", "localhost")])
            .exits(1)
            .says("password");
        let own = format!("localhost:*:*:*:other\n127.0.0.1:{port}:postgres:ann:hers\n");
        write(&own, 0o600);
        doctor(&desk, &connection, &[("PGHOST", "localhost")]).exits(0);
        write(&own, 0o644);
        doctor(&desk, &connection, &[]).exits(1).says("password");
    }
}

#[test]
fn a_given_authority_is_checked_and_replaces_those_of_the_system() {
    let authority = TestAuthority::create();
    let stranger = TestAuthority::create();
    let postgres = TestPostgres::secured(&authority);
    let desk = Desk::new();
    let right = &*authority.file("ca.pem");
    let wrong = &*stranger.file("ca.pem");
    let url = |query: &str| format!("{}?{query}", postgres.url());
    let refused = |ran: Ran| drop(ran.exits(1).says("UnknownIssuer"));

    // The certificate does not name this address, which `require` does not mind.
    let unnamed = url("sslmode=require").replace("127.0.0.1", "[::1]");
    doctor(&desk, &unnamed, &[("PGSSLROOTCERT", right)]).exits(0);
    for mode in ["prefer", "require", "verify-ca", "verify-full"] {
        // The system trusts the server's authority.
        let system = ("SSL_CERT_FILE", right);
        refused(doctor(
            &desk,
            &url(&format!("sslmode={mode}")),
            &[system, ("PGSSLROOTCERT", wrong)],
        ));
        refused(doctor(
            &desk,
            &url(&format!("sslmode={mode}&sslrootcert={wrong}")),
            &[system],
        ));
    }

    doctor(
        &desk,
        &url("sslrootcert=system"),
        &[("SSL_CERT_FILE", right)],
    )
    .exits(0);
    doctor(
        &desk,
        &url(""),
        &[("SSL_CERT_FILE", right), ("PGSSLROOTCERT", "system")],
    )
    .exits(0);
    refused(doctor(
        &desk,
        &url("sslrootcert=system"),
        &[("SSL_CERT_FILE", wrong), ("PGSSLROOTCERT", right)],
    ));

    std::fs::create_dir(desk.path(".postgresql")).unwrap();
    std::fs::copy(wrong, desk.path(".postgresql/root.crt")).unwrap();
    refused(doctor(&desk, &url("sslmode=require"), &[]));

    // A server without TLS is still reached by `prefer`, and by nothing stricter.
    let plain = TestPostgres::primary();
    doctor(&desk, &plain.url(), &[]).exits(0);
    doctor(&desk, &plain.url(), &[("PGSSLMODE", "require")])
        .exits(1)
        .says("does not support TLS");
}

#[test]
fn no_journal_is_begun_in_a_database_that_cannot_hold_all_text_and_one_that_is_there_opens() {
    let site = Site::new(TestRedis::start(), Some(TestPostgres::encoded("LATIN1")));
    let refusal = site.catch_up(false).unwrap_err();
    assert_eq!(refusal.code(), Code::Config);
    assert!(
        refusal.to_string().contains("encoding is LATIN1"),
        "{refusal}"
    );
    site.desk.run("doctor").exits(1).says("encoding is LATIN1");

    site.postgres
        .as_ref()
        .unwrap()
        .sql(&Desk::new().run("migrate --print").exits(0).out);
    site.catch_up(false).unwrap();
    site.desk
        .run("doctor")
        .exits(1)
        .says("journal.encoding")
        .says("dump it");

    let site = Site::new(TestRedis::start(), Some(TestPostgres::encoded("SQL_ASCII")));
    for (id, minute) in [("4-0", 4), ("5-0", 9)] {
        let at = format!("2026-01-01T00:0{minute}:00Z");
        site.redis.call::<()>(&[
            "XADD", &site.key, id, "at", &at, "clock", "часы", "word", "x",
        ]);
    }
    site.catch_up(false).unwrap();
    site.desk
        .run("instances --state finished")
        .exits(0)
        .says("часы");
    site.desk.run("doctor").exits(0);
}
