//! Runs [`flowx`] flows: over Redis and PostgreSQL, or embedded, on a file and SQLite.
//!
//! Describe the surroundings in a [`Config`], list flows and capabilities on [`Host::builder`],
//! and start it to get a [`Job`].
//!
//! | Feature | Gives | Default |
//! |---|---|---|
//! | `redis` | Redis streams | no |
//! | `postgres` | a PostgreSQL journal | no |
//! | `file`, `sqlite`; both as `embedded` | JSON Lines streams, and a SQLite journal | yes |
//! | `http` | health checks, metrics, status and a live page over HTTP | no |
//! | `testkit` | a harness that tests flows with no server | no |

mod adapters;
mod config;
mod coordination;
mod error;
mod executor;
mod host;
#[cfg(feature = "http")]
mod http;
#[doc(hidden)]
mod journal;
mod patience;
mod producer;
mod rejected;
pub mod source;
pub mod status;
mod subscription;
mod telemetry;
#[cfg(feature = "testkit")]
pub mod testkit;
mod user_threads;

#[cfg(feature = "file")]
pub use adapters::file::{FileContent, FileSink, Files, RejectedFile};
#[cfg(feature = "redis")]
pub use adapters::redis::Redis;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub use adapters::sql::{Database, FromCell, Param, Params, RejectedTable, Row, Sql, SqlError, admin::Admin};
pub use config::Config;
pub use error::{Code, Error};
pub use host::{Cancellation, Completion, Host, Instance, Job, Outcome, Stop};
#[cfg(feature = "http")]
pub use http::Access;
pub use producer::{Packing, Producer, partition};
pub use rejected::{RejectedRecord, RejectedStream};
#[cfg(feature = "postgres")]
pub use sqlx::PgConnection;
#[cfg(feature = "sqlite")]
pub use sqlx::SqliteConnection;

/// What the calls of [`Admin`] take and return.
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub mod admin {
    pub use crate::adapters::sql::admin::{
        Health, InstanceDetail, InstanceFilter, InstanceState, InstanceSummary, Migration, Operation,
        PrunePlan, PruneScope, Pruned, RejectedFilter, RejectedRow, ResetPlan, TrimPoint,
    };
    pub use crate::executor::{AttemptOutcome, StepAttempt};
}

/// What the project's own tests and benchmarks need. It changes without notice.
#[doc(hidden)]
pub mod __private {
    #[cfg(feature = "redis")]
    pub use crate::adapters::redis::resp;
    pub use crate::journal::*;
}
