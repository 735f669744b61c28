//! FlowX's journal: what a host stores, in PostgreSQL or SQLite, and what an operator reads and changes.
//!
//! An application uses the items at the top of this crate, which `flowx-hosting` re-exports. A host
//! uses [`store`], the contract of a journal, and [`log`], the stored form of an instance's steps.
//! [`status`] makes a status of the journal's rows, with or without a running host.

#[cfg(any(feature = "postgres", feature = "sqlite"))]
mod history;
pub mod log;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
mod sql;
#[cfg(feature = "sqlite")]
mod sqlite;
pub mod status;
pub mod store;

#[cfg(any(feature = "postgres", feature = "sqlite"))]
use flowx_connect::RejectedRecord;
use flowx_connect::{Code, Error};
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub use sql::{Cell, Database, FromCell, Param, Params, Row, Sql, SqlError, admin::Admin};
#[cfg(feature = "postgres")]
pub use sqlx::PgConnection;
#[cfg(feature = "sqlite")]
pub use sqlx::SqliteConnection;

/// What the calls of [`Admin`] take and return.
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub mod admin {
    pub use crate::history::{AttemptOutcome, StepAttempt};
    pub use crate::sql::admin::{
        Health, InstanceDetail, InstanceFilter, InstanceState, InstanceSummary, Migration,
        Operation, PrunePlan, PruneScope, Pruned, RefusedFilter, RefusedRow, RejectedFilter,
        RejectedRow, RepairPlan, RepairState, RepairSummary, ResetPlan, TrimPoint,
    };
    pub use crate::store::{RepairKind, StreamAddress};
}
