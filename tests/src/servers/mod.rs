//! Finds or starts a server, and stops it when the last test is done with it.

mod authority;
mod bouncer;
mod clickhouse;
mod cluster;
mod kafka;
mod kafka_client;
mod postgres;
mod redis;
mod redis_process;
mod sentinels;

use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::SystemTime;

pub use authority::TestAuthority;
pub use bouncer::TestBouncer;
pub use clickhouse::TestClickHouse;
pub use cluster::TestCluster;
pub use kafka::TestKafka;
pub use postgres::TestPostgres;
pub use redis::TestRedis;
pub use redis_process::RedisProcess;
pub use sentinels::TestSentinels;
use tempfile::TempDir;
use testcontainers::runners::SyncRunner;
use testcontainers::{Container, GenericImage, ImageExt};

struct Server {
    url: String,
    owner: Owner,
}

enum Owner {
    Somebody,
    /// With the signal that stops it, and its children, at once.
    Process(Child, &'static str, TempDir),
    Container(Option<Box<Container<GenericImage>>>),
}

impl Drop for Owner {
    fn drop(&mut self) {
        match self {
            Self::Somebody => {}
            Self::Process(child, signal, _) => {
                if child.try_wait().unwrap().is_none() {
                    crate::signal(child.id(), signal);
                }
                child.wait().unwrap();
            }
            Self::Container(container) => off_runtime(|| drop(container.take())),
        }
    }
}

type Shared = Mutex<Weak<Server>>;

fn shared(slot: &Shared, variable: &str, start: fn() -> Server) -> Arc<Server> {
    let mut slot = slot.lock().unwrap_or_else(PoisonError::into_inner);
    slot.upgrade().unwrap_or_else(|| {
        let server = Arc::new(setting(variable).map_or_else(start, |url| Server {
            url,
            owner: Owner::Somebody,
        }));
        *slot = Arc::downgrade(&server);
        server
    })
}

fn setting(variable: &str) -> Option<String> {
    std::env::var(variable)
        .ok()
        .filter(|value| !value.is_empty())
}

/// Blocking clients start a runtime of their own, which they cannot do inside a test's.
fn off_runtime<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn installed(program: &str, also_in: Vec<PathBuf>) -> Option<PathBuf> {
    let on_path = std::env::var_os("PATH")
        .map(|path| std::env::split_paths(&path).collect::<Vec<_>>())
        .unwrap_or_default();
    on_path
        .into_iter()
        .chain(also_in)
        .map(|directory| directory.join(program))
        .find(|path| path.is_file())
}

fn prefers_containers() -> bool {
    setting("FLOWX_TEST_SERVERS").as_deref() == Some("containers")
}

/// A command that runs in `directory`, as its owner. PostgreSQL and PgBouncer refuse to run as root.
fn unprivileged(program: &Path, directory: &Path) -> Command {
    const NOBODY: u32 = 65_534;
    let mut command = Command::new(program);
    command.current_dir(directory).stdout(Stdio::null());
    if [0, NOBODY].contains(&directory.metadata().unwrap().uid()) {
        let files = std::fs::read_dir(directory)
            .unwrap()
            .map(|file| file.unwrap().path());
        files
            .chain([directory.to_owned()])
            .for_each(|path| chown(path, Some(NOBODY), Some(NOBODY)).unwrap());
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

/// Starts a container, and returns the address of its port.
fn container(
    variable: &str,
    default: &str,
    port: u16,
    environment: &[(&str, &str)],
) -> (String, Owner) {
    let image = setting(variable).unwrap_or_else(|| default.to_owned());
    let (name, tag) = image.rsplit_once(':').unwrap_or((&image, "latest"));
    off_runtime(|| {
        let request = GenericImage::new(name, tag)
            .with_exposed_port(port.into())
            .with_startup_timeout(std::time::Duration::from_secs(120));
        let request = environment.iter().fold(request, |request, (name, value)| {
            request.with_env_var(*name, *value)
        });
        let started = request.start().unwrap_or_else(|error| {
            panic!("no server: run scripts/test, which installs them ({image}: {error})")
        });
        let address = format!(
            "{}:{}",
            started.get_host().unwrap(),
            started.get_host_port_ipv4(port).unwrap()
        );
        (address, Owner::Container(Some(Box::new(started))))
    })
}

/// A port that nothing listens on, and that this process has not given out before.
///
/// It lies below the ports that the system gives to sockets, so none of those takes it before its server starts.
pub fn free_port() -> u16 {
    const FIRST: u32 = 10_000;
    const COUNT: u32 = 10_000;
    static TRIED: AtomicU32 = AtomicU32::new(0);
    // Processes that run at once begin far apart.
    let start = std::process::id() % COUNT * 617;
    loop {
        let tried = TRIED.fetch_add(1, Ordering::Relaxed);
        let port = (FIRST + (start + tried) % COUNT) as u16;
        if TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}

/// A name that no other test has, even on a server that outlives the run.
fn unique() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let now = SystemTime::now()
        .duration_since(SystemTime::UNIX_EPOCH)
        .unwrap()
        .as_secs();
    format!(
        "flowx_test_{now}_{}_{}",
        std::process::id(),
        COUNT.fetch_add(1, Ordering::Relaxed)
    )
}

/// The `host:port` of a URL.
pub(crate) fn address_in(url: &str) -> &str {
    let authority = url
        .split_once("://")
        .unwrap()
        .1
        .split(['/', '?'])
        .next()
        .unwrap();
    authority.rsplit('@').next().unwrap()
}
