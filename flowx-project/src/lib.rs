//! Flows that are declared as data, in a TOML or JSON *project*. They run on the same host as compiled flows.
//!
//! `flowx run` needs nothing else. An application can also load a project into its own host:
//!
//! ```no_run
//! use flowx_hosting::Config;
//! use flowx_project::Project;
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let project = Project::load("project.toml").await?;
//! let host = project.host(Config::from_env().await?).await?;
//! // Subscribe the application's compiled flows here.
//! host.start().await?.run_until_signal().await?;
//! # Ok(()) }
//! ```
//!
//! A module uses only those above it in this table.
//!
//! | Module | Holds |
//! |---|---|
//! | `mistakes`, `file` | the file as a tree with positions, its grammar, and what is wrong with it |
//! | `rows` | typed rows, and their forms as records, JSON and Arrow arrays |
//! | `program` | the code that another language adds to a project |
//! | `sql` | expressions and queries, on DataFusion |
//! | `operators`, `aggregates` | what happens to each record, and to each window |
//! | `flow` | a checked flow, and the plan that a host runs for it |
//! | `connect` | the connectors that a project names |
//! | `compile` | the way from the tree to checked flows |
//! | `project`, `batch` | the ways to run them |

mod aggregates;
mod batch;
mod compile;
mod connect;
mod file;
mod flow;
mod mistakes;
mod operators;
pub mod program;
mod project;
mod rows;
mod sql;

pub use batch::{Batch, BatchOutput};
pub use file::json_schema;
pub use flow::{OpenRow, StepInput};
pub use mistakes::Mistake;
pub use project::{LoadError, Project};
