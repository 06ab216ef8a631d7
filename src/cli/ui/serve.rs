//! The page's web server. It answers only GET, and only to a loopback name.

use std::{net::IpAddr, sync::Arc};

use axum::{
    Json, Router,
    extract::{Path, Query, Request, State},
    http::{
        StatusCode,
        header::{CONTENT_TYPE, HOST},
        uri::Authority,
    },
    middleware::{Next, from_fn},
    response::{IntoResponse, Response},
    routing::get,
};
use serde::Deserialize;

use super::{view, watch::FleetReader};
use crate::cluster::{Actions, Cluster};

const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 8] = [
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/style.css", "text/css; charset=utf-8", include_str!("page/style.css")),
    ("/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    ("/main.js", SCRIPT, include_str!("page/main.js")),
    ("/parts.js", SCRIPT, include_str!("page/parts.js")),
    ("/attention.js", SCRIPT, include_str!("page/attention.js")),
    ("/racks.js", SCRIPT, include_str!("page/racks.js")),
    ("/detail.js", SCRIPT, include_str!("page/detail.js")),
];
const HEADERS: [(&str, &str); 5] = [
    // With no trusted type to be had, the browser refuses to turn any string into markup.
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

pub(super) struct Site {
    pub(super) cluster: Cluster,
    pub(super) api_server: String,
    pub(super) reader: FleetReader,
}

#[derive(Deserialize)]
struct Grouping {
    by: Option<String>,
}

pub(super) fn routes(site: Site) -> Router {
    let mut routes = Router::new().route("/api/fleet", get(fleet)).route("/api/hosts/{name}", get(host));
    for (path, kind, text) in FILES {
        routes = routes.route(path, get(([(CONTENT_TYPE, kind)], text)));
    }
    routes.layer(from_fn(guard)).with_state(Arc::new(site))
}

/// Against DNS rebinding: any web site can point its own name at 127.0.0.1, and could then read this page.
/// Any port is allowed, since a tunnel changes it.
fn is_loopback(authority: Authority) -> bool {
    let name = authority.host();
    name.eq_ignore_ascii_case("localhost")
        || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

async fn guard(request: Request, next: Next) -> Response {
    let authority = request.headers().get(HOST).and_then(|host| host.as_bytes().try_into().ok());
    let response = match authority.is_some_and(is_loopback) {
        true => next.run(request).await,
        false => (StatusCode::FORBIDDEN, "open this page as localhost or 127.0.0.1\n").into_response(),
    };
    (HEADERS, response).into_response()
}

async fn fleet(State(site): State<Arc<Site>>, Query(Grouping { by }): Query<Grouping>) -> Response {
    let (api_server, by) = (site.api_server.clone(), by.filter(|key| !key.is_empty()));
    match site.reader.read(move |fleet, lost| view::overview(fleet, lost, &api_server, by.as_deref())).await {
        Some(Ok(json)) => ([(CONTENT_TYPE, "application/json")], json).into_response(),
        _ => StatusCode::SERVICE_UNAVAILABLE.into_response(),
    }
}

/// A fleet's actions are many, so they are not watched, and only this host's are listed.
async fn host(State(site): State<Arc<Site>>, Path(name): Path<String>) -> Response {
    let found = site.reader.read(move |fleet, lost| Some((fleet.hosts.get(&name)?.clone(), lost.is_some())));
    let Some(Some((host, is_lost))) = found.await else { return StatusCode::NOT_FOUND.into_response() };
    let actions = match is_lost {
        true => Err("its actions cannot be listed while the cluster is lost".into()),
        false => site
            .cluster
            .with_cached_lists()
            .actions(Actions::Of(&host.meta.name))
            .await
            .map_err(|error| error.to_string()),
    };
    Json(view::detail(&host, actions)).into_response()
}
