//! Keeps the hosts, Nodes and policies current, and knows when they are not.

use std::{pin::pin, time::Duration};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use serde::Serialize;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep, sleep_until},
};

use crate::{
    cli::live::Live,
    cluster::{Cluster, Error, found},
    model::{Host, Node, Policy},
};

const PAUSE: Duration = Duration::from_secs(3);

pub(super) struct Fleet {
    pub(super) hosts: Live<Host>,
    pub(super) nodes: Live<Node>,
    pub(super) policies: Live<Policy>,
    not_before: Instant,
}

/// Since when the cluster has been unreachable, and why. The page then shows the fleet as it was last seen.
#[derive(Clone, Serialize)]
pub(super) struct Disconnected {
    since: Timestamp,
    why: String,
}

type Query = Box<dyn FnOnce(&Fleet, Option<&Disconnected>) + Send>;

/// Reads the fleet from the task that keeps it current.
pub(super) struct FleetReader(mpsc::Sender<Query>);

impl Fleet {
    fn new(cluster: &Cluster, not_before: Instant) -> Self {
        Self {
            hosts: Live::new(cluster),
            nodes: Live::new(cluster),
            policies: Live::new(cluster),
            not_before,
        }
    }

    /// Applies the next change, and returns whether everything has been listed. It is safe to cancel.
    async fn advance(&mut self) -> Result<bool, Error> {
        sleep_until(self.not_before).await;
        tokio::select! {
            result = self.hosts.changed(Duration::ZERO) => result?,
            result = self.nodes.changed(Duration::ZERO) => result?,
            result = self.policies.changed(Duration::ZERO) => result?,
        }
        Ok(self.hosts.is_listed() && self.nodes.is_listed() && self.policies.is_listed())
    }
}

/// A watch on a dead network is as quiet as a watch of a healthy fleet, so we also make a request. "Not
/// found" counts as an answer.
async fn ping(cluster: &Cluster) -> Result<(), Error> {
    found(cluster.get::<Policy>("default").await).map(drop)
}

/// Lists the fleet. The future keeps it current, and must run for [`FleetReader::read`] to return.
pub(super) async fn start(cluster: Cluster) -> Result<(FleetReader, impl Future<Output = ()>), Error> {
    ping(&cluster).await?;
    let mut fleet = Fleet::new(&cluster.with_cached_lists(), Instant::now());
    while !fleet.advance().await? {}
    let (sender, queries) = mpsc::channel(16);
    Ok((FleetReader(sender), follow(cluster, fleet, queries)))
}

async fn follow(cluster: Cluster, mut fleet: Fleet, mut queries: mpsc::Receiver<Query>) {
    let mut pings = pin!(stream::repeat(()).then(|()| async {
        sleep(PAUSE).await;
        ping(&cluster).await
    }));
    let mut last_seen: Option<(Fleet, Disconnected)> = None;
    loop {
        let outcome = tokio::select! {
            outcome = fleet.advance() => outcome,
            Some(outcome) = pings.next() => outcome.map(|()| false),
            Some(query) = queries.recv() => {
                match &last_seen {
                    Some((fleet, lost)) => query(fleet, Some(lost)),
                    None => query(&fleet, None),
                }
                continue;
            }
        };
        match outcome {
            Ok(true) => last_seen = None,
            Ok(false) => {}
            // Start new watches. A watch that resumes reports nothing, so only a new list shows that the
            // cluster is back.
            Err(error) => {
                let old = std::mem::replace(&mut fleet, Fleet::new(&cluster, Instant::now() + PAUSE / 2));
                let lost = Disconnected { since: Timestamp::now(), why: String::new() };
                last_seen.get_or_insert((old, lost)).1.why = error.to_string();
            }
        }
    }
}

impl FleetReader {
    /// The result of `see` on the fleet, or `None` if the command is ending.
    pub(super) async fn read<T: Send + 'static>(
        &self,
        see: impl FnOnce(&Fleet, Option<&Disconnected>) -> T + Send + 'static,
    ) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.0.send(Box::new(move |fleet, lost| drop(reply.send(see(fleet, lost))))).await.ok()?;
        answer.await.ok()
    }
}
