//! PostgreSQL for a test.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, Weak};

use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, Row};
use tempfile::TempDir;
use testcontainers::core::ExecCommand;

use super::{
    Owner, Server, Shared, TestAuthority, container, free_port, installed, off_runtime,
    prefers_containers, shared, unique, unprivileged,
};
use crate::eventually;

pub(super) const PASSWORD: &str = "test-password";

/// A test's own database.
pub struct TestPostgres {
    server: Arc<Server>,
    database: String,
}

/// One of PostgreSQL's programs, from beside `initdb`.
fn program(name: &str) -> Option<PathBuf> {
    let debian = std::fs::read_dir("/usr/lib/postgresql")
        .into_iter()
        .flatten()
        .flatten();
    let mut versions: Vec<PathBuf> = debian.map(|version| version.path().join("bin")).collect();
    versions.sort_by(|a, b| b.cmp(a));
    Some(
        installed("initdb", versions)?
            .canonicalize()
            .unwrap()
            .with_file_name(name),
    )
}

fn command(name: &str, directory: &TempDir) -> Command {
    let program = program(name).expect("no PostgreSQL: run scripts/test, which installs it");
    let mut command = unprivileged(&program, directory.path());
    command.args(["-D", "data"]);
    command
}

fn start() -> Server {
    if program("initdb").is_some() && !prefers_containers() {
        return process(initialised("password"), &[]);
    }
    let password = [("POSTGRES_PASSWORD", PASSWORD)];
    let (address, owner) = container("FLOWX_TEST_POSTGRES_IMAGE", "postgres:17", 5432, &password);
    answering(&address, owner)
}

/// The server that all tests use.
fn common() -> Arc<Server> {
    static SERVER: Shared = Mutex::new(Weak::new());
    shared(&SERVER, "FLOWX_TEST_POSTGRES_URL", start)
}

fn initialised(authentication: &str) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("password"), PASSWORD).unwrap();
    let options = [
        "--pwfile=password",
        "--username=postgres",
        "--encoding=UTF8",
        "--locale=C",
        "--no-sync",
    ];
    let status = command("initdb", &directory)
        .args(["--auth", authentication])
        .args(options)
        .status();
    assert!(status.unwrap().success(), "initdb failed");
    directory
}

fn process(directory: TempDir, options: &[&str]) -> Server {
    let port = free_port().to_string();
    let listen = ["-h", "127.0.0.1", "-p", &port, "-k", ""];
    let child = command("postgres", &directory)
        .args(listen)
        .args(options)
        .stderr(Stdio::null())
        .spawn();
    answering(
        &format!("127.0.0.1:{port}"),
        Owner::Process(child.unwrap(), "QUIT", directory),
    )
}

fn answering(address: &str, owner: Owner) -> Server {
    let url = format!("postgres://postgres:{PASSWORD}@{address}/postgres");
    eventually("PostgreSQL answers", || query(&url, "select 1").ok());
    Server { url, owner }
}

fn query(url: &str, statements: &str) -> Result<Vec<Vec<String>>, sqlx::Error> {
    let run = async {
        let rows = PgConnection::connect(url)
            .await?
            .fetch_all(sqlx::raw_sql(AssertSqlSafe(statements.to_owned())))
            .await?;
        let text = |row: &sqlx::postgres::PgRow| {
            (0..row.len())
                .map(|index| {
                    row.get_unchecked::<Option<String>, _>(index)
                        .unwrap_or_default()
                })
                .collect()
        };
        Ok(rows.iter().map(text).collect())
    };
    off_runtime(|| {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap()
            .block_on(run)
    })
}

impl TestPostgres {
    /// A new database on the server that all tests use.
    pub fn start() -> Self {
        Self::on(common())
    }

    /// The same, in this encoding.
    pub fn encoded(encoding: &str) -> Self {
        Self::created(
            common(),
            &format!("encoding '{encoding}' locale 'C' template template0"),
        )
    }

    /// A new database on a server of its own, which the test may [crash](Self::crash).
    pub fn private() -> Self {
        Self::on(Arc::new(start()))
    }

    /// A new database on a server of its own that asks for SCRAM, and also listens on `::1` and in its
    /// [directory](Self::directory). It offers TLS, and checks any client certificate.
    pub fn secured(authority: &TestAuthority) -> Self {
        let directory = initialised("scram-sha-256");
        for name in ["ca.pem", "server.pem", "server.key"] {
            std::fs::copy(authority.file(name), directory.path().join(name)).unwrap();
        }
        let rules = directory.path().join("data/pg_hba.conf");
        let by_certificate = "hostssl all client all cert\n".to_owned();
        std::fs::write(
            &rules,
            by_certificate + &std::fs::read_to_string(&rules).unwrap(),
        )
        .unwrap();
        let sockets = directory.path().to_str().unwrap().to_owned();
        let files = [
            "--ssl_ca_file=../ca.pem",
            "--ssl_cert_file=../server.pem",
            "--ssl_key_file=../server.key",
        ];
        let options = [
            &[
                "-h",
                "127.0.0.1,::1",
                "-k",
                &sockets,
                "--ssl=on",
                "--wal_level=logical",
            ][..],
            &files,
        ]
        .concat();
        Self::on(Arc::new(process(directory, &options)))
    }

    /// A new database on a server of its own, which may have a [standby](Self::standby).
    pub fn primary() -> Self {
        Self::on(Arc::new(process(initialised("password"), &[])))
    }

    /// A new database on a server of its own, which has logical replication and prepared transactions.
    ///
    /// It is not shared, as a new slot waits for the open transactions of every database.
    pub fn logical() -> Self {
        let options = ["--wal_level=logical", "--max_prepared_transactions=2"];
        Self::on(Arc::new(process(initialised("password"), &options)))
    }

    /// This database on a new standby, which follows its server until `select pg_promote()`.
    pub fn standby(&self) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let options = [
            "--write-recovery-conf",
            "--checkpoint=fast",
            "--no-sync",
            "--dbname",
            &self.server.url,
        ];
        assert!(
            command("pg_basebackup", &directory)
                .args(options)
                .status()
                .unwrap()
                .success()
        );
        Self {
            server: Arc::new(process(directory, &[])),
            database: self.database.clone(),
        }
    }

    /// The directory of a server that runs from installed binaries.
    pub fn directory(&self) -> &Path {
        match &self.server.owner {
            Owner::Process(_, _, directory) => directory.path(),
            _ => panic!("the server is not a process of this test"),
        }
    }

    /// Another new database on the same server.
    pub fn sibling(&self) -> Self {
        Self::on(self.server.clone())
    }

    fn on(server: Arc<Server>) -> Self {
        Self::created(server, "")
    }

    fn created(server: Arc<Server>, options: &str) -> Self {
        let database = unique();
        query(
            &server.url,
            &format!("create database {database} {options}"),
        )
        .unwrap();
        Self { server, database }
    }

    /// The database's URL.
    pub fn url(&self) -> String {
        let (base, options) = self
            .server
            .url
            .split_once('?')
            .unwrap_or((&self.server.url, ""));
        let address = super::address_in(base);
        let server = &base[..base.rfind(address).unwrap() + address.len()];
        format!(
            "{server}/{}{}{options}",
            self.database,
            if options.is_empty() { "" } else { "?" }
        )
    }

    /// Runs statements, and returns their rows as text.
    #[track_caller]
    pub fn sql(&self, statements: &str) -> Vec<Vec<String>> {
        self.try_sql(statements).unwrap()
    }

    /// The same, for a server that may be down.
    pub fn try_sql(&self, statements: &str) -> Result<Vec<Vec<String>>, sqlx::Error> {
        query(&self.url(), statements)
    }

    /// Makes the database refuse writes, or take them again, and drops its clients, as a failover does.
    pub fn set_read_only(&self, read_only: bool) {
        let url = &self.server.url;
        let database = &self.database;
        query(
            url,
            &format!("alter database {database} set default_transaction_read_only = {read_only}"),
        )
        .unwrap();
        query(
            url,
            &format!("select pg_terminate_backend(pid) from pg_stat_activity where datname = '{database}'"),
        )
        .unwrap();
    }

    /// Kills the checkpointer, so that the server ends every session and goes through crash recovery.
    pub fn crash(&self) {
        let find = "select pid from pg_stat_activity where backend_type = 'checkpointer'";
        let checkpointer = eventually("PostgreSQL is up", || self.try_sql(find).ok()?.pop()?.pop());
        match &self.server.owner {
            Owner::Process(..) => crate::signal(checkpointer.parse().unwrap(), "KILL"),
            Owner::Container(Some(container)) => {
                off_runtime(|| {
                    container
                        .exec(ExecCommand::new([
                            "sh",
                            "-c",
                            &format!("kill -9 {checkpointer}"),
                        ]))
                        .map(drop)
                })
                .unwrap();
            }
            _ => panic!("only a private server may be crashed"),
        }
    }
}

impl Drop for TestPostgres {
    fn drop(&mut self) {
        drop(query(
            &self.server.url,
            &format!("drop database {} with (force)", self.database),
        ));
    }
}
