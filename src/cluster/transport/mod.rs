//! The connections to the API server, and how a dead one is found.
//!
//! The machine that we must fence may be the one whose API server we talk to. Its connections then
//! stay open and carry nothing, and a load balancer may even go on acknowledging them. So we ping.
//! If a ping has no answer while a new connection has one, every connection is replaced. A server
//! that is only slow is as slow on the new connection, and so nothing is replaced.
//!
//! kube's own client speaks only HTTP/1.1, with no keepalive, and has no way to change either.

mod connection;
mod dial;
mod pool;

use std::sync::Arc;

use kube::client::ConfigExt;
use tower::{BoxError, ServiceBuilder};

use self::{dial::Dialer, pool::Pool};

/// A request's connection ended before the answer came.
#[derive(Debug, thiserror::Error)]
#[error("the connection to the API server was lost: {0}")]
pub(super) struct ConnectionLost(String);

/// A client that sends each request once, and replaces its connections when they die.
pub fn client(config: kube::Config) -> Result<kube::Client, kube::Error> {
    // Fails only if a provider is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let pool = Arc::new(Pool::new(Dialer::new(&config)?));
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service_fn(move |request| pool.clone().send(request));
    Ok(kube::Client::new(service, config.default_namespace))
}
