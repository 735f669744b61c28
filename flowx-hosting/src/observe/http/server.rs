//! The server at `FLOWX_HTTP`.

use std::sync::Arc;

use flowx_connect::http_server::{Access, Server};

use crate::Error;
use crate::config::Tuning;
use crate::observe::telemetry::{Sampler, Telemetry};

/// Listens, if the configuration has an address.
pub(crate) async fn bind(tuning: &Tuning, telemetry: &Telemetry) -> Result<Option<Server>, Error> {
    let Some(wanted) = &tuning.http else {
        return Ok(None);
    };
    let token = tuning.http_token.as_deref().map(Access::token).transpose();
    let token = token.map_err(|error| error.within("`http_token` (FLOWX_HTTP_TOKEN)"))?;
    let server = Server::bind(wanted, token, "set FLOWX_HTTP_TOKEN").await;
    let server = server.map_err(|error| error.within("`http` (FLOWX_HTTP)"))?;
    // Before any worker starts, so that `/metrics` misses nothing.
    telemetry.exporter();
    Ok(Some(server))
}

/// Runs `job`, and serves the status meanwhile if there is a server.
pub(crate) async fn serve_beside<T>(
    server: Option<Server>,
    sampler: Arc<Sampler>,
    job: impl Future<Output = T>,
) -> T {
    let Some(server) = server else {
        return job.await;
    };
    let router = super::router(sampler, server.access());
    tracing::info!("serving status at http://{}/", server.address());
    server.serve_during(router, job).await
}
