//! A job's HTTP routes.

use axum::Router;

use super::Job;
use crate::observe::http::{Access, router};

impl Job {
    /// The routes `/healthz`, `/readyz`, `/metrics`, `/status` and a live page at `/`, for your own axum 0.8 server.
    ///
    /// It does not keep the job running. `/metrics` counts instances and steps from the first call on.
    ///
    /// ```no_run
    /// # fn example(job: &flowx_hosting::Job, token: &str) -> Result<(), flowx_hosting::Error> {
    /// let flowx = job.router(flowx_hosting::Access::token(token)?);
    /// let app: axum::Router = axum::Router::new().nest_service("/flowx", flowx);
    /// # Ok(()) }
    /// ```
    pub fn router(&self, access: Access) -> Router {
        router(self.sampler.clone(), access)
    }

    /// Where the server of [`Config::http`](crate::Config::http) listens, if there is one.
    pub fn http_address(&self) -> Option<std::net::SocketAddr> {
        self.http_address
    }
}
