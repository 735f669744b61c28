//! Runs [`flowx`] flows: over Redis or Kafka and PostgreSQL, or embedded, on a file and SQLite.
//!
//! Describe the surroundings in a [`Config`], list flows and capabilities on [`Host::builder`],
//! and start it to get a [`Job`].
//!
//! | Feature | Gives | Default |
//! |---|---|---|
//! | `redis` | Redis streams | no |
//! | `kafka` | Kafka topics, as streams and as sinks | no |
//! | `postgres` | a PostgreSQL journal | no |
//! | `file`, `sqlite`; both as `embedded` | JSON Lines streams, and a SQLite journal | yes |
//! | `http` | health checks, metrics, status and a live page over HTTP | no |
//! | `testkit` | a harness that tests flows with no server | no |

mod config;
mod declaration;
mod destination;
mod executor;
mod fault;
mod host;
mod leases;
mod observe;
mod pipeline;
mod producer;
mod rejected;
mod signals;
pub mod sink;
pub mod source;
pub mod status;
mod tasks;
#[cfg(feature = "testkit")]
pub mod testkit;

pub use config::Config;
pub use flowx_connect::{Code, Error, RejectedRecord};
#[cfg(feature = "file")]
pub use flowx_files::{FileContent, FileSink, Files, RejectedFile};
#[cfg(feature = "postgres")]
pub use flowx_journal::PgConnection;
#[cfg(feature = "sqlite")]
pub use flowx_journal::SqliteConnection;
use flowx_journal::store as journal;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub use flowx_journal::{Admin, Database, FromCell, Param, Params, Row, Sql, SqlError, admin};
#[cfg(feature = "kafka")]
pub use flowx_kafka::{Kafka, KafkaSink};
#[cfg(feature = "redis")]
pub use flowx_redis::Redis;
pub use host::{Cancellation, Completion, Host, Instance, Job, Outcome, Stop};
#[cfg(feature = "http")]
pub use observe::http::Access;
pub use producer::{Packing, Producer, partition};
pub use rejected::RejectedStream;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub use rejected::RejectedTable;
