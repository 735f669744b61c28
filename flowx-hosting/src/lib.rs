//! Runs [`flowx`] flows: over Redis and PostgreSQL, or embedded, on a file and SQLite.
//!
//! Describe the surroundings in a [`Config`], list flows and capabilities on [`Host::builder`],
//! and start it to get a [`Job`].
//!
//! | Feature | Gives | Default |
//! |---|---|---|
//! | `redis` | Redis streams | yes |
//! | `postgres` | a PostgreSQL journal | yes |
//! | `file`, `sqlite`; both as `embedded` | JSON Lines streams, and a SQLite journal | yes |
//! | `testkit` | a harness that tests flows with no server | no |

mod adapters;
mod config;
mod coordination;
mod error;
mod executor;
mod host;
#[doc(hidden)]
mod journal;
mod patience;
mod producer;
pub mod source;
mod subscription;
#[cfg(feature = "testkit")]
pub mod testkit;

#[cfg(feature = "file")]
pub use adapters::file::{FileContent, FileSink, Files};
#[cfg(feature = "redis")]
pub use adapters::redis::Redis;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub use adapters::sql::{
    Admin, Database, FromCell, Param, Params, ParkedInstance, Row, Sql, SqlError, TrimPoint,
};
pub use config::Config;
pub use error::{Code, Error};
pub use host::{Host, Instance, Job};
pub use producer::{Packing, Producer, partition};
#[cfg(feature = "postgres")]
pub use sqlx::PgConnection;
#[cfg(feature = "sqlite")]
pub use sqlx::SqliteConnection;

/// What the project's own tests and benchmarks need. It changes without notice.
#[doc(hidden)]
pub mod __private {
    #[cfg(feature = "redis")]
    pub use crate::adapters::redis::resp;
    pub use crate::journal::*;
}
