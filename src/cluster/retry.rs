//! The time limit of each request, and when it is sent again.
//!
//! The API server refuses with 429 before it does anything, so any request may be repeated then.
//! After a lost connection a write may have been done, so only a read is repeated.

use std::{sync::Arc, time::Duration};

use hyper::{Method, Request, Response, StatusCode, header::RETRY_AFTER};
use kube::{Client, client::Body, core::Status};
use tokio::time::{Instant, sleep_until, timeout};
use tower::BoxError;

use super::transport::ConnectionLost;

const READ_LIMIT: Duration = Duration::from_secs(10);
/// A webhook that hangs holds a write for up to 30 s, and may then let it pass. If we gave up sooner, no
/// write would ever succeed. The API server itself gives up after 34 s.
const WRITE_LIMIT: Duration = Duration::from_secs(35);
/// The pause before a retry doubles each time, unless the server asks for a longer one.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

tokio::task_local! {
    static DEADLINE: Instant;
    static LONGER_READ_LIMIT: Duration;
}

/// Runs `work` so that none of its requests is retried after `deadline`. A first try is still sent, and a
/// request in flight is not cancelled.
pub async fn no_later_than<T>(deadline: Instant, work: impl Future<Output = T>) -> T {
    DEADLINE.scope(DEADLINE.try_with(|outer| deadline.min(*outer)).unwrap_or(deadline), work).await
}

/// Runs `work` so that each of its reads may wait this long for an answer.
pub(super) async fn with_read_limit<T>(limit: Duration, work: impl Future<Output = T>) -> T {
    LONGER_READ_LIMIT.scope(limit, work).await
}

#[derive(Clone)]
pub(super) struct Retries {
    /// How long after its first try a request may still be sent again.
    within: Duration,
    may_write: Arc<dyn Fn() -> bool + Send + Sync>,
}

impl Retries {
    /// For watches and commands. An API server that has just started refuses requests until its caches are
    /// full, and asks for pauses of up to 30 s.
    pub(super) fn patient() -> Self {
        Self { within: Duration::from_secs(35), may_write: Arc::new(|| true) }
    }

    /// For the leader's effects. A write is retried only while `may_write` returns true.
    pub(super) fn brief(may_write: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { within: Duration::from_secs(9), may_write: Arc::new(may_write) }
    }

    /// Wraps `client` with these retries. They run in the caller's own future, so dropping a call ends them.
    pub(super) fn around(self, client: Client) -> Client {
        let namespace = client.default_namespace().to_owned();
        Client::new(tower::service_fn(move |request| self.clone().send(client.clone(), request)), namespace)
    }

    async fn send(self, client: Client, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let (head, body) = request.into_parts();
        let (body, reads) = (body.collect_bytes().await?, head.method == Method::GET);
        let limit = if reads { LONGER_READ_LIMIT.try_get().unwrap_or(READ_LIMIT) } else { WRITE_LIMIT };
        let last = Instant::now() + self.within;
        let last = DEADLINE.try_get().map_or(last, |deadline| deadline.min(last));
        let mut pause = FIRST_PAUSE;
        loop {
            let sent = timeout(limit, client.send(Request::from_parts(head.clone(), body.clone().into())));
            let (result, wait) = match sent.await.map_err(|_| "the API server did not answer")? {
                Ok(response) if response.status() == StatusCode::TOO_MANY_REQUESTS => {
                    let asked = retry_after(&response);
                    let (head, body) = response.into_parts();
                    let body = body.collect_bytes().await?;
                    let wait = (!is_from_a_budget(&body)).then(|| asked.unwrap_or_default().max(pause));
                    (Ok(Response::from_parts(head, body.into())), wait)
                }
                Err(kube::Error::Service(error)) if reads && error.is::<ConnectionLost>() => {
                    (Err(error), Some(pause))
                }
                result => return Ok(result?),
            };
            let Some(at) = wait.map(|wait| Instant::now() + wait).filter(|at| *at < last) else {
                return result;
            };
            sleep_until(at).await;
            // The process may have been paused for much longer than it meant to sleep.
            if Instant::now() >= last || !(reads || (self.may_write)()) {
                return result;
            }
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }
}

fn retry_after(response: &Response<Body>) -> Option<Duration> {
    let seconds: u32 = response.headers().get(RETRY_AFTER)?.to_str().ok()?.trim().parse().ok()?;
    Some(Duration::from_secs(seconds.into()))
}

/// A disruption budget refuses an eviction with 429 too. That is an answer, and not overload.
fn is_from_a_budget(body: &[u8]) -> bool {
    serde_json::from_slice::<Status>(body).is_ok_and(|status| {
        let mut causes = status.details.iter().flat_map(|details| &details.causes);
        // A budget whose status is not yet current is named only in the message.
        causes.any(|cause| cause.reason == "DisruptionBudget") || status.message.contains("disruption budget")
    })
}
