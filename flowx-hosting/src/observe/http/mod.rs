//! Health checks, metrics, status and a live page. Every route only reads.

mod live;
mod page;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
mod recent;
mod server;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
pub use flowx_connect::http_server::Access;
use serde::Serialize;
pub(crate) use server::{bind, serve_beside};

use crate::observe::telemetry::Sampler;

type Sampled = State<Arc<Sampler>>;

pub(crate) fn router(sampler: Arc<Sampler>, access: Access) -> Router {
    let exporter = sampler.telemetry.exporter();
    let metrics = async move |State(sampler): Sampled| {
        sampler.status().await;
        (
            [(
                header::CONTENT_TYPE,
                "text/plain; version=0.0.4; charset=utf-8",
            )],
            exporter.render(),
        )
    };
    let manifest = sampler.monitor.manifest().to_json();
    let guarded = Router::new()
        .route("/", get(page::page))
        .route("/metrics", get(metrics))
        .route(
            "/status",
            get(async |State(sampler): Sampled| json(&*sampler.status().await)),
        )
        .route(
            "/page/live",
            get(async |State(sampler): Sampled| live::answer(&sampler).await),
        )
        .route(
            "/page/manifest",
            get(([(header::CONTENT_TYPE, JSON)], manifest)),
        );
    #[cfg(any(feature = "postgres", feature = "sqlite"))]
    let guarded = guarded.route("/page/instances", recent::route(&sampler.monitor));
    guarded
        .route_layer(from_fn_with_state(access, guard))
        // A probe has no token, and learns nothing else.
        .route(
            "/healthz",
            get(async |State(sampler): Sampled| verdict(!sampler.has_ended(), "ended\n")),
        )
        .route(
            "/readyz",
            get(async |State(sampler): Sampled| verdict(sampler.is_ready(), "not ready\n")),
        )
        .route_layer(map_response(keep_private))
        .with_state(sampler)
}

async fn guard(State(access): State<Access>, request: Request, next: Next) -> Response {
    match access.refusal(&request) {
        Some(refusal) => refusal,
        None => next.run(request).await,
    }
}

async fn keep_private(mut response: Response) -> Response {
    for (name, value) in [
        ("cache-control", "no-store"),
        ("cross-origin-resource-policy", "same-origin"),
        ("x-content-type-options", "nosniff"),
    ] {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}

fn verdict(holds: bool, otherwise: &'static str) -> (StatusCode, &'static str) {
    if holds {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, otherwise)
    }
}

const JSON: &str = "application/json";

fn json(value: &impl Serialize) -> Response {
    match serde_json::to_vec(value) {
        Ok(body) => ([(header::CONTENT_TYPE, JSON)], body).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
