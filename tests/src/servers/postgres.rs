//! PostgreSQL for a test.

use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, Weak};

use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, Row};
use testcontainers::core::ExecCommand;

use super::{Owner, Server, Shared, container, free_port, installed, off_runtime, shared, unique};
use crate::eventually;

const PASSWORD: &str = "test-password";
/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65_534;

/// A test's own database.
pub struct TestPostgres {
    server: Arc<Server>,
    database: String,
}

fn start() -> Server {
    let debian = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let mut versions: Vec<PathBuf> = debian.map(|version| version.path().join("bin")).collect();
    versions.sort_by(|a, b| b.cmp(a));
    let (address, owner) = match installed("initdb", versions) {
        Some(initdb) => process(&initdb.canonicalize().unwrap()),
        None => {
            container("FLOWX_TEST_POSTGRES_IMAGE", "postgres:17", 5432, &[("POSTGRES_PASSWORD", PASSWORD)])
        }
    };
    let url = format!("postgres://postgres:{PASSWORD}@{address}/postgres");
    eventually("PostgreSQL answers", || query(&url, "select 1").ok());
    Server { url, owner }
}

fn process(initdb: &Path) -> (String, Owner) {
    let (port, directory) = (free_port(), tempfile::tempdir().unwrap());
    let is_root = directory.path().metadata().unwrap().uid() == 0;
    std::fs::write(directory.path().join("password"), PASSWORD).unwrap();
    let command = |program: &Path| {
        let mut command = Command::new(program);
        command.args(["-D", "data"]).current_dir(&directory).stdout(Stdio::null());
        if is_root {
            chown(&directory, Some(NOBODY), Some(NOBODY)).unwrap();
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    };
    let options = [
        "--auth=password",
        "--pwfile=password",
        "--username=postgres",
        "--encoding=UTF8",
        "--locale=C",
        "--no-sync",
    ];
    assert!(command(initdb).args(options).status().unwrap().success(), "initdb failed");
    let listen = ["-h", "127.0.0.1", "-p", &port.to_string(), "-k", ""];
    let child =
        command(&initdb.with_file_name("postgres")).args(listen).stderr(Stdio::null()).spawn().unwrap();
    (format!("127.0.0.1:{port}"), Owner::Process(child, "QUIT", directory))
}

fn query(url: &str, statements: &str) -> Result<Vec<Vec<String>>, sqlx::Error> {
    let run = async {
        let rows = PgConnection::connect(url)
            .await?
            .fetch_all(sqlx::raw_sql(AssertSqlSafe(statements.to_owned())))
            .await?;
        let text = |row: &sqlx::postgres::PgRow| {
            (0..row.len())
                .map(|index| row.get_unchecked::<Option<String>, _>(index).unwrap_or_default())
                .collect()
        };
        Ok(rows.iter().map(text).collect())
    };
    off_runtime(|| tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(run))
}

impl TestPostgres {
    /// A new database on the server that all tests use.
    pub fn start() -> Self {
        static SERVER: Shared = Mutex::new(Weak::new());
        Self::on(shared(&SERVER, "FLOWX_TEST_POSTGRES_URL", start))
    }

    /// A new database on a server of its own, which the test may [crash](Self::crash).
    pub fn private() -> Self {
        Self::on(Arc::new(start()))
    }

    /// Another new database on the same server.
    pub fn sibling(&self) -> Self {
        Self::on(self.server.clone())
    }

    fn on(server: Arc<Server>) -> Self {
        let database = unique();
        query(&server.url, &format!("create database {database}")).unwrap();
        Self { server, database }
    }

    /// The database's URL.
    pub fn url(&self) -> String {
        let (base, options) = self.server.url.split_once('?').unwrap_or((&self.server.url, ""));
        let address = super::address_in(base);
        let server = &base[..base.rfind(address).unwrap() + address.len()];
        format!("{server}/{}{}{options}", self.database, if options.is_empty() { "" } else { "?" })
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
        let (url, database) = (&self.server.url, &self.database);
        query(url, &format!("alter database {database} set default_transaction_read_only = {read_only}"))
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
                        .exec(ExecCommand::new(["sh", "-c", &format!("kill -9 {checkpointer}")]))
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
        drop(query(&self.server.url, &format!("drop database {} with (force)", self.database)));
    }
}
