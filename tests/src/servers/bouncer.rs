//! PgBouncer for a test.

use std::process::Stdio;

use super::postgres::PASSWORD;
use super::{Owner, TestPostgres, address_in, free_port, setting, unprivileged};
use crate::eventually;

/// PgBouncer in transaction mode, from the program that `FLOWX_TEST_PGBOUNCER` names.
pub struct TestBouncer {
    url: String,
    _owner: Owner,
}

impl TestBouncer {
    /// One that hands four connections to this database round, and tracks this many prepared statements.
    pub fn before(postgres: &TestPostgres, max_prepared_statements: u32) -> Self {
        let program =
            setting("FLOWX_TEST_PGBOUNCER").expect("no PgBouncer: run scripts/test-pgbouncer");
        let direct = postgres.url();
        let port = free_port();
        let directory = tempfile::tempdir().unwrap();
        let (host, server_port) = address_in(&direct).rsplit_once(':').unwrap();
        let config = format!(
            "[databases]\n* = host={host} port={server_port}\n[pgbouncer]\n\
             listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
             auth_type = scram-sha-256\nauth_file = users\n\
             pool_mode = transaction\ndefault_pool_size = 4\nserver_round_robin = 1\n\
             max_prepared_statements = {max_prepared_statements}\n"
        );
        std::fs::write(directory.path().join("pgbouncer.ini"), config).unwrap();
        std::fs::write(
            directory.path().join("users"),
            format!("\"postgres\" \"{PASSWORD}\"\n"),
        )
        .unwrap();
        // Its user may be unable to reach the place where it was built.
        let copy = directory.path().join("pgbouncer");
        assert!(
            std::process::Command::new("cp")
                .arg(program)
                .arg(&copy)
                .status()
                .unwrap()
                .success()
        );
        let child = unprivileged(&copy, directory.path())
            .arg("pgbouncer.ini")
            .stderr(Stdio::null())
            .spawn();
        let owner = Owner::Process(child.unwrap(), "KILL", directory);
        eventually("PgBouncer listens", || {
            std::net::TcpStream::connect(("127.0.0.1", port)).ok()
        });
        Self {
            url: direct.replacen(address_in(&direct), &format!("127.0.0.1:{port}"), 1),
            _owner: owner,
        }
    }

    /// The database's URL, through PgBouncer.
    pub fn url(&self) -> String {
        self.url.clone()
    }
}
