//! Side outputs as a host holds them, and the ready ones that are made from its configuration.

mod stream;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
mod table;

pub use stream::RejectedStream;
pub(crate) use stream::collecting;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub use table::RejectedTable;

use flowx::{Rejected, SideOutput, StepError};
use flowx_engine::capability::erased::BoxFuture;

pub(crate) trait ErasedSideOutput: Send + Sync {
    fn write<'a>(&'a self, rejected: &'a [Rejected]) -> BoxFuture<'a, Result<(), StepError>>;
}

impl<S: SideOutput> ErasedSideOutput for S {
    fn write<'a>(&'a self, rejected: &'a [Rejected]) -> BoxFuture<'a, Result<(), StepError>> {
        Box::pin(async move { SideOutput::write(self, rejected).await })
    }
}
