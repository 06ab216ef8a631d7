//! Shares connections among requests, and replaces them all when one is dead.

use std::{
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, Weak,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::ready, stream::BoxStream};
use http_body_util::StreamBody;
use hyper::{
    Request, Response,
    body::{Bytes, Frame},
    header::{AUTHORIZATION, HeaderValue},
};
use kube::client::Body;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tower::BoxError;

use super::{
    ConnectionLost,
    connection::{Connection, Pinger, Sender, timed_out},
    dial::Dialer,
};

// These three add up to under 2 s. If a dead connection took longer to replace, the heartbeats that it hides
// would be overdue.
const PING_EVERY: Duration = Duration::from_secs(1);
/// A new connection is tried when a ping has had no answer for this long.
const SUSPECT_AFTER: Duration = Duration::from_millis(300);
/// Once the new connection has answered, the old one gets this much longer to answer, or as long as the new
/// one took. That is enough for TCP to resend one lost packet.
const GRACE_PERIOD: Duration = Duration::from_millis(300);
/// The API server takes 100 requests at once on a connection, and makes the rest wait. If writes that hang in
/// a webhook took all 100, the leader could not renew its Lease. So another connection is opened before that.
const REQUESTS_AT_ONCE: usize = 80;
const FIRST_PING_LIMIT: Duration = Duration::from_secs(5);
const KEEP_IDLE: Duration = Duration::from_secs(60);

type Frames = StreamBody<BoxStream<'static, Result<Frame<Bytes>, BoxError>>>;

struct Pooled {
    sender: Sender,
    /// Counts the requests in flight: each holds a clone.
    users: Arc<()>,
    used: Instant,
}

#[derive(Default)]
struct State {
    connections: Vec<Pooled>,
    /// Cancelling this closes every connection that is open now.
    dead: CancellationToken,
    /// The server speaks HTTP/1.1, and one connection is set aside for pings.
    has_ping_connection: bool,
    /// The latest request's header. Pings carry it, so that they do not look like failed logins.
    authorization: Option<HeaderValue>,
}

pub(super) struct Pool {
    dialer: Dialer,
    state: Mutex<State>,
    /// Held while a connection is opened that the waiting requests may be able to share.
    opening: tokio::sync::Mutex<()>,
}

/// A connection, as one request holds it.
struct Checkout {
    sender: Sender,
    user: Arc<()>,
    dead: CancellationToken,
}

impl Pool {
    pub(super) fn new(dialer: Dialer) -> Self {
        Self { dialer, state: Mutex::default(), opening: Default::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if state.dead.is_cancelled() {
            *state = State { authorization: state.authorization.take(), ..State::default() };
        }
        state
    }

    pub(super) async fn send(self: Arc<Self>, request: Request<Body>) -> Result<Response<Frames>, BoxError> {
        let (head, body) = request.into_parts();
        let is_watch =
            head.uri.query().is_some_and(|query| query.split('&').any(|pair| pair == "watch=true"));
        self.state().authorization = head.headers.get(AUTHORIZATION).cloned();
        let request = Request::from_parts(head, body.collect_bytes().await?);
        let Checkout { mut sender, user, dead } = self.check_out().await?;
        let sent = sender.send(request).await;
        if let Sender::Http1(_) = sender {
            self.state().connections.push(Pooled { sender, users: user.clone(), used: Instant::now() });
        }
        let lost = move |error: BoxError| {
            if timed_out(&*error) {
                dead.cancel();
            }
            BoxError::from(ConnectionLost(error.to_string()))
        };
        Ok(sent.map_err(&lost)?.map(|chunks| {
            let frames = chunks.map(move |chunk| {
                let _in_use = &user;
                chunk.map(Frame::data).map_err(&lost)
            });
            // A watch that simply ends is resumed at once from its last version, with no new list.
            StreamBody::new(frames.take_while(move |frame| ready(frame.is_ok() || !is_watch)).boxed())
        }))
    }

    /// A connection for one request: an open one with room, or else a new one.
    async fn check_out(self: &Arc<Self>) -> Result<Checkout, BoxError> {
        if let Some(checkout) = self.reuse().await {
            return Ok(checkout);
        }
        // In a task, since a watch that nobody polls would otherwise keep `opening` locked for ever.
        let (task, checkout) = self.clone().check_out_new().remote_handle();
        tokio::spawn(task);
        checkout.await
    }

    /// Requests share an HTTP/2 connection, so only one is opened at a time. Over HTTP/1.1 the first
    /// connection is kept for pings, and after that each request may open its own.
    async fn check_out_new(self: Arc<Self>) -> Result<Checkout, BoxError> {
        let mut opening = Some(self.opening.lock().await);
        if let Some(checkout) = self.reuse().await {
            return Ok(checkout);
        }
        opening.take_if(|_| self.state().has_ping_connection);
        loop {
            let dead = self.state().dead.clone();
            let Connection { mut sender, pinger, received } = self.open(&dead).await?;
            let user = Arc::new(());
            match (&sender, pinger) {
                _ if dead.is_cancelled() => continue,
                (Sender::Http2(shared), Some(pinger)) => {
                    tokio::spawn(keep_checking(Arc::downgrade(&self), pinger, received, dead.clone()));
                    let (sender, users) = (Sender::Http2(shared.clone()), user.clone());
                    self.state().connections.push(Pooled { sender, users, used: Instant::now() });
                }
                _ if !std::mem::replace(&mut self.state().has_ping_connection, true) => {
                    tokio::spawn(keep_checking(Arc::downgrade(&self), Pinger::Http1(sender), received, dead));
                    opening = None;
                    continue;
                }
                _ => {}
            }
            drop(opening);
            sender.ready().await.map_err(|error| ConnectionLost(error.to_string()))?;
            return Ok(Checkout { sender, user, dead });
        }
    }

    /// An open connection with room for a request. Closed ones are dropped on the way.
    async fn reuse(&self) -> Option<Checkout> {
        loop {
            let mut checkout = self.state().check_out()?;
            if checkout.sender.ready().await.is_ok() {
                return Some(checkout);
            }
            self.state().connections.retain(|pooled| !Arc::ptr_eq(&pooled.users, &checkout.user));
        }
    }

    async fn open(&self, dead: &CancellationToken) -> Result<Connection, BoxError> {
        Connection::open(&self.dialer, &self.ping_request()?, dead).await
    }

    /// The API server answers this without asking etcd. Any status will do.
    fn ping_request(&self) -> Result<Request<Bytes>, BoxError> {
        let uri = format!("{}/version", self.dialer.server.to_string().trim_end_matches('/'));
        let mut request = Request::get(uri).body(Bytes::new())?;
        request.headers_mut().extend(self.state().authorization.clone().map(|value| (AUTHORIZATION, value)));
        Ok(request)
    }

    /// Returns once a new connection has had an answer while the old one has received nothing.
    async fn until_only_new_connections_work(&self, received: &AtomicU64) {
        loop {
            let before = received.load(Ordering::Relaxed);
            sleep(SUSPECT_AFTER).await;
            // On a slow line, a ping's answer may queue behind a long list.
            let is_silent = || received.load(Ordering::Relaxed) == before;
            let began = Instant::now();
            if is_silent() && self.a_new_connection_answers().await.is_ok() {
                sleep(GRACE_PERIOD.max(began.elapsed().min(PING_EVERY))).await;
                if is_silent() {
                    return;
                }
            }
        }
    }

    async fn a_new_connection_answers(&self) -> Result<(), BoxError> {
        let closed = CancellationToken::new();
        let _close_on_return = closed.drop_guard_ref();
        let Connection { sender, pinger, .. } = self.open(&closed).await?;
        let mut pinger = match pinger {
            Some(pinger) => pinger,
            None => Pinger::Http1(sender),
        };
        tokio::time::timeout(FIRST_PING_LIMIT, pinger.ping(self.ping_request()?)).await?
    }
}

impl State {
    /// The newest connection with room for a request. One for HTTP/1.1 leaves the pool until its request has
    /// been answered.
    fn check_out(&mut self) -> Option<Checkout> {
        let requests = |pooled: &Pooled| Arc::strong_count(&pooled.users) - 1;
        self.connections.retain(|pooled| requests(pooled) > 0 || pooled.used.elapsed() < KEEP_IDLE);
        let index = self.connections.iter().rposition(|pooled| match pooled.sender {
            Sender::Http1(_) => requests(pooled) == 0,
            Sender::Http2(_) => requests(pooled) < REQUESTS_AT_ONCE,
        })?;
        let pooled = &mut self.connections[index];
        pooled.used = Instant::now();
        let user = pooled.users.clone();
        let sender = match &pooled.sender {
            Sender::Http2(shared) => Sender::Http2(shared.clone()),
            Sender::Http1(_) => self.connections.remove(index).sender,
        };
        Some(Checkout { sender, user, dead: self.dead.clone() })
    }
}

/// Pings one connection until it is closed, and closes them all if it is dead.
async fn keep_checking(
    pool: Weak<Pool>,
    mut pinger: Pinger,
    received: Arc<AtomicU64>,
    dead: CancellationToken,
) {
    loop {
        sleep(PING_EVERY).await;
        let Some(pool) = pool.upgrade().filter(|_| !dead.is_cancelled()) else { return };
        let Ok(request) = pool.ping_request() else { return };
        let is_http1 = matches!(pinger, Pinger::Http1(_));
        tokio::select! {
            biased;
            answer = pinger.ping(request) => if answer.is_err() {
                // The connection was closed. Over HTTP/1.1, the next new connection becomes the one for
                // pings.
                pool.state().has_ping_connection &= !is_http1 || dead.is_cancelled();
                return;
            },
            () = pool.until_only_new_connections_work(&received) => {
                tracing::warn!("the connections to the API server are dead; opening new ones");
                return dead.cancel();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{future::IntoFuture, pin::pin};

    use super::*;

    #[tokio::test]
    async fn a_request_that_nobody_polls_holds_up_no_other() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, axum::Router::new()).into_future());
        let pool = Arc::new(Pool::new(Dialer::new(&kube::Config::new(url.parse().unwrap())).unwrap()));
        let mut forgotten = pin!(pool.check_out());
        assert!(futures::poll!(&mut forgotten).is_pending());
        assert!(tokio::time::timeout(Duration::from_secs(30), pool.check_out()).await.unwrap().is_ok());
    }
}
