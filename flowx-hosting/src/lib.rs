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
//! | `folders`, `parquet` | CSV and JSON files as feeds and sinks; Parquet too | no |
//! | `tables`, `replication` | PostgreSQL tables as sinks and polled feeds; their changes as a feed | no |
//! | `clickhouse` | ClickHouse tables as feeds and sinks | no |
//! | `web`, `endpoint`, `websocket` | polled addresses and webhooks; a port that takes records; WebSocket feeds | no |
//! | `arrow` | records and rows as Arrow batches | no |
//! | `http` | health checks, metrics, status and a live page over HTTP | no |
//! | `testkit` | a harness that tests flows with no server | no |

#[cfg(feature = "arrow")]
pub mod arrow;
mod config;
mod declaration;
mod destination;
mod executor;
mod fault;
pub mod feed;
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
#[cfg(feature = "clickhouse")]
pub use flowx_clickhouse::{ClickHouse, ClickHouseFeed, ClickHouseSink};
pub use flowx_connect::{Code, Error, RejectedRecord};
#[cfg(feature = "file")]
pub use flowx_files::{FileContent, FileSink, Files, RejectedFile};
#[cfg(feature = "folders")]
pub use flowx_files::{
    FileFeed, FolderSink, records::Format as FileFormat, spelling::Mark as DecimalMark,
};
#[cfg(feature = "endpoint")]
pub use flowx_http::Endpoint;
#[cfg(feature = "websocket")]
pub use flowx_http::WebSocketFeed;
#[cfg(feature = "web")]
pub use flowx_http::{HttpFeed, Remote, Webhook};
#[cfg(feature = "postgres")]
pub use flowx_journal::PgConnection;
#[cfg(feature = "sqlite")]
pub use flowx_journal::SqliteConnection;
use flowx_journal::store as journal;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub use flowx_journal::{
    Admin, Cell, Database, FromCell, Param, Params, Row, Sql, SqlError, admin,
};
#[cfg(feature = "kafka")]
pub use flowx_kafka::{Kafka, KafkaSink};
#[cfg(feature = "replication")]
pub use flowx_postgres::{ChangeFeed, Slot};
#[cfg(feature = "tables")]
pub use flowx_postgres::{Postgres, TableFeed, TableSink};
#[cfg(feature = "redis")]
pub use flowx_redis::Redis;
pub use host::{Cancellation, Completion, Host, Instance, Job, Outcome, Peek, Stop};
#[cfg(feature = "http")]
pub use observe::http::Access;
pub use producer::{Packing, Producer, partition};
pub use rejected::RejectedStream;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub use rejected::RejectedTable;
