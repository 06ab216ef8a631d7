//! One connection to the API server, in either version of HTTP.

use std::{
    error::Error,
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream, FuturesUnordered},
};
use http_body_util::{BodyExt, Full};
use hyper::{
    Request, Response, Uri,
    body::Bytes,
    client::conn::http1,
    header::{CONTENT_LENGTH, HOST},
};
use hyper_util::rt::TokioIo;
use tokio::time::timeout;
use tokio_util::{io::InspectReader, sync::CancellationToken};
use tower::BoxError;

use super::dial::Dialer;

/// Behind a Service or a load balancer, new connections still go to a dead server for some seconds. So
/// another attempt to connect begins after each of these pauses, in milliseconds. The earlier attempts go on,
/// in case the server is only slow.
const PAUSES: [u64; 14] = [250, 250, 250, 250, 500, 500, 500, 500, 1000, 1000, 1000, 1000, 1000, 1500];
const MAX_FAILURES: usize = 4;
/// How many bytes of one answer may wait to be read.
const STREAM_WINDOW: u32 = 1 << 20;
/// The same for all answers together. If a few unread watches could fill this, they would block all other answers.
const CONNECTION_WINDOW: u32 = 16 * STREAM_WINDOW;

pub(super) type Chunks = BoxStream<'static, Result<Bytes, BoxError>>;

pub(super) enum Sender {
    Http1(http1::SendRequest<Full<Bytes>>),
    Http2(h2::client::SendRequest<Bytes>),
}

/// Makes the server answer, to show that a connection is alive.
pub(super) enum Pinger {
    Http1(Sender),
    Http2(h2::PingPong),
}

/// A connection on which the server has answered.
pub(super) struct Connection {
    pub(super) sender: Sender,
    /// Only for HTTP/2. In HTTP/1.1 a ping is a request, which needs the whole connection.
    pub(super) pinger: Option<Pinger>,
    /// How many bytes have arrived.
    pub(super) received: Arc<AtomicU64>,
}

impl Connection {
    /// Opens a connection, which is closed when `dead` is cancelled. `ping` is the request that HTTP/1.1
    /// sends in place of a ping.
    pub(super) async fn open(
        dialer: &Dialer,
        ping: &Request<Bytes>,
        dead: &CancellationToken,
    ) -> Result<Self, BoxError> {
        let (mut tries, mut failures) = (FuturesUnordered::new(), 0);
        for pause in PAUSES.map(Duration::from_millis) {
            tries.push(Self::try_once(dialer, ping, dead));
            match timeout(pause, tries.next()).await {
                Ok(Some(Err(_))) if failures + 1 < MAX_FAILURES => failures += 1,
                Ok(Some(result)) => return result,
                _ => {}
            }
        }
        Err("the API server did not answer".into())
    }

    async fn try_once(
        dialer: &Dialer,
        ping: &Request<Bytes>,
        dead: &CancellationToken,
    ) -> Result<Self, BoxError> {
        let (stream, is_http2) = dialer.dial().await?;
        let received = Arc::new(AtomicU64::new(0));
        let count = received.clone();
        let stream = InspectReader::new(stream, move |bytes: &[u8]| {
            count.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        });
        if is_http2 {
            let mut builder = h2::client::Builder::new();
            builder.initial_window_size(STREAM_WINDOW).initial_connection_window_size(CONNECTION_WINDOW);
            let (sender, mut connection) = builder.enable_push(false).handshake(stream).await?;
            let pinger = connection.ping_pong().map(Pinger::Http2);
            drive(connection, dead);
            return Ok(Self { sender: Sender::Http2(sender), pinger, received });
        }
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        drive(connection, dead);
        let mut sender = Sender::Http1(sender);
        // Without TLS, nothing so far shows that a server is behind the load balancer.
        if dialer.server.scheme_str() != Some("https") {
            sender.exchange(ping.clone()).await?;
        }
        Ok(Self { sender, pinger: None, received })
    }
}

/// Runs a connection's I/O in a task. If the kernel times it out, the server is gone, and `dead` closes the
/// other connections too.
fn drive<E: Error + Send + 'static>(
    connection: impl Future<Output = Result<(), E>> + Send + 'static,
    dead: &CancellationToken,
) {
    let dead = dead.clone();
    tokio::spawn(async move {
        if dead.run_until_cancelled(connection).await.is_some_and(|end| end.is_err_and(|e| timed_out(&e))) {
            dead.cancel();
        }
    });
}

/// Whether the kernel gave up on a connection.
pub(super) fn timed_out(error: &(dyn Error + 'static)) -> bool {
    std::iter::successors(Some(error), |&error| error.source())
        .filter_map(|error| {
            error.downcast_ref::<io::Error>().or_else(|| error.downcast_ref::<h2::Error>()?.get_io())
        })
        .any(|error| error.kind() == io::ErrorKind::TimedOut)
}

impl Sender {
    /// Waits until it can take a request. An error means that it is closed, and nothing was sent.
    pub(super) async fn ready(&mut self) -> Result<(), BoxError> {
        match self {
            Self::Http1(sender) => Ok(sender.ready().await?),
            Self::Http2(sender) => Ok(std::future::poll_fn(|context| sender.poll_ready(context)).await?),
        }
    }

    pub(super) async fn send(&mut self, request: Request<Bytes>) -> Result<Response<Chunks>, BoxError> {
        let (mut head, body) = request.into_parts();
        if !body.is_empty() {
            head.headers.insert(CONTENT_LENGTH, body.len().into());
        }
        match self {
            Self::Http1(sender) => {
                let host = head.uri.authority().and_then(|authority| authority.as_str().rsplit('@').next());
                head.headers.entry(HOST).or_insert(host.unwrap_or_default().parse()?);
                head.uri = head.uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
                let response = sender.send_request(Request::from_parts(head, body.into())).await?;
                Ok(response.map(|body| body.into_data_stream().err_into().boxed()))
            }
            Self::Http2(sender) => {
                let (response, mut upload) =
                    sender.send_request(Request::from_parts(head, ()), body.is_empty())?;
                if !body.is_empty() {
                    // The server may have refused already. Its answer says more than this error.
                    let _ = upload.send_data(body, true);
                }
                Ok(response.await?.map(|body| stream::try_unfold(body, next_chunk).boxed()))
            }
        }
    }

    /// Sends a request, and waits for the end of whatever answer it gets.
    async fn exchange(&mut self, request: Request<Bytes>) -> Result<(), BoxError> {
        self.ready().await?;
        self.send(request).await?.into_body().try_for_each(async |_| Ok(())).await
    }
}

async fn next_chunk(mut body: h2::RecvStream) -> Result<Option<(Bytes, h2::RecvStream)>, BoxError> {
    let Some(chunk) = body.data().await.transpose()? else { return Ok(None) };
    body.flow_control().release_capacity(chunk.len())?;
    Ok(Some((chunk, body)))
}

impl Pinger {
    /// `request` is what HTTP/1.1 sends in place of a ping.
    pub(super) async fn ping(&mut self, request: Request<Bytes>) -> Result<(), BoxError> {
        match self {
            Self::Http1(sender) => sender.exchange(request).await,
            Self::Http2(pings) => Ok(pings.ping(h2::Ping::opaque()).await.map(drop)?),
        }
    }
}
