//! The sources and stores that ship with FlowX, each behind its cargo feature.

#[cfg(feature = "file")]
pub mod file;
#[cfg(any(feature = "postgres", feature = "redis"))]
mod pem;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "redis")]
pub mod redis;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub mod sql;
#[cfg(feature = "sqlite")]
mod sqlite;
