//! A side output that appends to a stream.

use std::sync::Arc;

use flowx::__private::PAYLOAD;
use flowx::{Rejected, SideOutput, StepError};

use super::json_of;
use crate::source::{Confirm, Publisher};
use crate::{Code, Config, Error};

/// A side output that appends each record to a stream, which it never trims.
///
/// An entry's `payload` is a [`RejectedRecord`](crate::RejectedRecord) in JSON. After a restart or
/// an outage a record may be appended again, with the same `key`.
///
/// ```no_run
/// # use flowx_hosting::{Config, Error, Host, RejectedStream};
/// # fn host(config: Config, flow: impl flowx::StreamFlow) -> Result<Host, Error> {
/// # Ok(
/// Host::builder(config.clone()).subscribe(flow, RejectedStream::new(&config, "clicks.rejected")?)
/// # ) }
/// ```
#[derive(Clone)]
pub struct RejectedStream {
    publisher: Arc<dyn Publisher>,
    key: String,
}

impl RejectedStream {
    /// Appends to the stream with this declared name, which must not be one that the flow reads.
    pub fn new(config: &Config, stream: &str) -> Result<Self, Error> {
        let publisher = config.publisher.clone().ok_or_else(|| {
            Error::new(
                Code::Config,
                "there is nowhere to write rejected records; give the configuration `.streams`",
            )
        })?;
        Ok(Self { publisher, key: config.key(stream).to_owned() })
    }
}

impl SideOutput for RejectedStream {
    async fn write(&self, rejected: &[Rejected]) -> Result<(), StepError> {
        let entries = json_of(rejected)?;
        let entries: Vec<&[u8]> = entries.iter().map(Vec::as_slice).collect();
        self.publisher.publish(&self.key, PAYLOAD, &entries, Confirm::Accepted).await?;
        Ok(())
    }
}

impl std::fmt::Debug for RejectedStream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("RejectedStream").field(&self.key).finish()
    }
}
