//! A replica's link to the API server, on which a scenario can make things go wrong.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::StreamExt;
use http_body_util::{BodyStream, StreamBody};
use hyper::{Request, Response};
use kube::{Client, client::Body};
use serde_json::json;
use tempfile::NamedTempFile;
use tower::BoxError;

/// One request, as a [`Link`]'s rule sees it.
pub struct Call<'a> {
    pub writes: bool,
    pub uri: &'a str,
    pub body: &'a str,
}

/// What happens to a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Delivered,
    /// It fails, and never arrives.
    Lost,
    /// It arrives, and then fails.
    ReplyLost,
    /// Nothing more is heard of it, even if it is a watch that is open already.
    Stalled,
    /// It is refused with 429, and asked to come again in a second.
    Overloaded,
    /// A webhook denies it.
    Denied,
    /// It arrives after this long in real time, as when a webhook hangs and then lets it pass.
    Delayed(Duration),
}

type Rule = Box<dyn FnMut(&Call<'_>) -> Fate + Send>;

/// Delivers everything, until it is given a rule.
#[derive(Clone, Default)]
pub struct Link {
    rule: Arc<Mutex<Option<Rule>>>,
    given_up: Arc<AtomicUsize>,
}

/// Adds one to a count when its request is dropped.
struct CountOnDrop(Arc<AtomicUsize>);

impl Drop for CountOnDrop {
    fn drop(&mut self) {
        self.0.fetch_add(1, Relaxed);
    }
}

impl Link {
    /// Asks `rule` about each request from now on, and again whenever an open watch has news.
    pub fn follow(&self, rule: impl FnMut(&Call<'_>) -> Fate + Send + 'static) {
        *self.rule.lock().unwrap() = Some(Box::new(rule));
    }

    pub fn mend(&self) {
        *self.rule.lock().unwrap() = None;
    }

    /// How many stalled requests their sender has stopped waiting for.
    pub fn given_up(&self) -> usize {
        self.given_up.load(Relaxed)
    }

    fn fate(&self, writes: bool, uri: &str, body: &str) -> Fate {
        self.rule.lock().unwrap().as_mut().map_or(Fate::Delivered, |rule| rule(&Call { writes, uri, body }))
    }

    /// Serves `client`'s cluster behind this link, for a command. Returns the kubeconfig that leads there.
    pub async fn serve(&self, client: Client) -> NamedTempFile {
        let client = self.clone().before(client);
        let forward = async move |request: axum::extract::Request| {
            let (mut head, body) = request.into_parts();
            head.headers.remove("host");
            let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
            let response = client.send(Request::from_parts(head, body.into())).await;
            response
                .map(|response| response.map(axum::body::Body::new))
                .or(Err(hyper::StatusCode::BAD_GATEWAY))
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "link",
            "clusters": [{"name": "link", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
            "users": [{"name": "link", "user": {}}],
            "contexts": [{"name": "link", "context": {"cluster": "link", "user": "link"}}],
        });
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(forward)).into_future());
        let file = NamedTempFile::new().unwrap();
        serde_json::to_writer(&file, &config).unwrap();
        file
    }

    /// `client`, behind this link.
    pub fn before(self, client: Client) -> Client {
        let service = tower::service_fn(move |request: Request<Body>| {
            let (link, client) = (self.clone(), client.clone());
            async move {
                let (head, body) = request.into_parts();
                let (uri, body) = (head.uri.to_string(), body.collect_bytes().await?);
                let fate = link.fate(head.method != "GET", &uri, &String::from_utf8_lossy(&body));
                let deliver = client.send(Request::from_parts(head, body.into()));
                let response = match fate {
                    Fate::Stalled => {
                        let _waiting = CountOnDrop(link.given_up.clone());
                        std::future::pending().await
                    }
                    Fate::Lost => return Err(BoxError::from("the request was lost")),
                    Fate::Overloaded => Response::builder()
                        .status(429)
                        .header("Retry-After", "1")
                        .body(Vec::from("Too many requests, please try again later.\n").into())?,
                    Fate::Denied => {
                        let message = "admission webhook \"gate.example.com\" denied the request";
                        let status =
                            json!({"kind": "Status", "status": "Failure", "code": 400, "message": message});
                        Response::builder().status(400).body(Vec::from(status.to_string()).into())?
                    }
                    Fate::Delayed(time) => {
                        tokio::time::sleep(time).await;
                        deliver.await?
                    }
                    Fate::Delivered | Fate::ReplyLost => deliver.await?,
                };
                let (head, body) = response.into_parts();
                if fate == Fate::ReplyLost {
                    return Err("the reply was lost".into());
                }
                let frames = BodyStream::new(body).then(move |frame| {
                    let fate =
                        if uri.contains("watch=true") { link.fate(false, &uri, "") } else { Fate::Delivered };
                    async move {
                        match fate {
                            Fate::Delivered | Fate::Overloaded | Fate::Denied | Fate::Delayed(_) => {
                                Ok(frame?)
                            }
                            Fate::Stalled => std::future::pending().await,
                            Fate::Lost | Fate::ReplyLost => Err(BoxError::from("the watch was cut")),
                        }
                    }
                });
                Ok(Response::from_parts(head, StreamBody::new(frames)))
            }
        });
        Client::new(service, "default")
    }
}
