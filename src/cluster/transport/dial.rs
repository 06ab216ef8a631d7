//! Opens a stream to the API server: TCP, then the kubeconfig's proxy, then TLS.

use std::{sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use hyper::{Uri, header::HeaderValue};
use hyper_util::{
    client::legacy::connect::{
        HttpConnector,
        proxy::{SocksV5, Tunnel},
    },
    rt::TokioIo,
};
use kube::client::ConfigExt;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tower::{BoxError, Service, ServiceExt, util::BoxCloneSyncService};

/// The kernel ends a connection whose packets have had no acknowledgement for this long. That
/// covers a watch over HTTP/1.1, on which we cannot ping.
const TCP_LIMIT: Duration = Duration::from_secs(4);

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

type Route = BoxCloneSyncService<Uri, Box<dyn Stream>, BoxError>;

pub(super) struct Dialer {
    pub(super) server: Uri,
    route: Route,
    tls: Option<(TlsConnector, ServerName<'static>)>,
}

impl Dialer {
    pub(super) fn new(config: &kube::Config) -> Result<Self, kube::Error> {
        let tls = (config.cluster_url.scheme_str() == Some("https")).then(|| tls(config)).transpose()?;
        Ok(Self { server: config.cluster_url.clone(), route: route(config)?, tls })
    }

    /// A stream, and whether the server has agreed to HTTP/2 on it.
    pub(super) async fn dial(&self) -> Result<(Box<dyn Stream>, bool), BoxError> {
        let stream = self.route.clone().oneshot(self.server.clone()).await?;
        let Some((tls, name)) = &self.tls else { return Ok((stream, false)) };
        let stream = tls.connect(name.clone(), stream).await?;
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        Ok((Box::new(stream), is_http2))
    }
}

fn tls(config: &kube::Config) -> Result<(TlsConnector, ServerName<'static>), kube::Error> {
    let mut tls = config.rustls_client_config()?;
    tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    let name = config.tls_server_name.as_deref().or(config.cluster_url.host()).unwrap_or_default();
    let name = ServerName::try_from(name.trim_matches(['[', ']']).to_owned())
        .map_err(|error| kube::Error::Service(format!("the API server's name {name}: {error}").into()))?;
    Ok((Arc::new(tls).into(), name))
}

fn route(config: &kube::Config) -> Result<Route, kube::Error> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(TCP_LIMIT / 2));
    tcp.set_keepalive_interval(Some(TCP_LIMIT / 4));
    tcp.set_keepalive_retries(Some(2));
    #[cfg(target_os = "linux")]
    tcp.set_tcp_user_timeout(Some(TCP_LIMIT));
    let Some(proxy) = &config.proxy_url else { return Ok(boxed(tcp)) };
    match proxy.scheme_str() {
        Some("socks5" | "socks5h") => Ok(boxed(SocksV5::new(proxy.clone(), tcp))),
        Some("http") => Ok(boxed(tunnel(proxy, tcp))),
        Some("https") => Ok(boxed(tunnel(proxy, config.rustls_https_connector_with_connector(tcp)?))),
        _ => Err(kube::Error::ProxyProtocolUnsupported { proxy_url: proxy.clone().into() }),
    }
}

fn tunnel<C>(proxy: &Uri, connector: C) -> Tunnel<C> {
    let login = proxy.authority().and_then(|authority| authority.as_str().rsplit_once('@'));
    let header = login.and_then(|(login, _)| {
        let login = Vec::from_iter(percent_encoding::percent_decode_str(login));
        HeaderValue::try_from(format!("Basic {}", BASE64_STANDARD.encode(login))).ok()
    });
    header.into_iter().fold(Tunnel::new(proxy.clone(), connector), Tunnel::with_auth)
}

fn boxed<C>(connector: C) -> Route
where
    C: Service<Uri, Future: Send, Error: Into<BoxError>> + Clone + Send + Sync + 'static,
    C::Response: hyper::rt::Read + hyper::rt::Write + Send + Unpin,
{
    let erase = |stream| Box::new(TokioIo::new(stream)) as Box<dyn Stream>;
    Route::new(connector.map_response(erase).map_err(Into::into))
}
