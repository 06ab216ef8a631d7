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

/// Since when, and why, the fleet is only as it was last seen.
#[derive(Clone, Serialize)]
pub(super) struct Lost {
    since: Timestamp,
    why: String,
}

type Question = Box<dyn FnOnce(&Fleet, Option<&Lost>) + Send>;

/// A way to look at the fleet.
pub(super) struct Eyes(mpsc::Sender<Question>);

impl Fleet {
    fn new(cluster: &Cluster, not_before: Instant) -> Self {
        Self {
            hosts: Live::new(cluster),
            nodes: Live::new(cluster),
            policies: Live::new(cluster),
            not_before,
        }
    }

    /// Folds in a change, and says whether everything has been listed. Cancelling it loses nothing.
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

/// A watch whose network has gone is as quiet as that of a healthy fleet, so we also ask for
/// something. "Not found" is an answer too.
async fn ping(cluster: &Cluster) -> Result<(), Error> {
    found(cluster.get::<Policy>("default").await).map(drop)
}

/// Lists the fleet. The future keeps it current, and must run for [`Eyes::look`] to return.
pub(super) async fn start(cluster: Cluster) -> Result<(Eyes, impl Future<Output = ()>), Error> {
    ping(&cluster).await?;
    let mut fleet = Fleet::new(&cluster.for_show(), Instant::now());
    while !fleet.advance().await? {}
    let (sender, questions) = mpsc::channel(16);
    Ok((Eyes(sender), follow(cluster, fleet, questions)))
}

async fn follow(cluster: Cluster, mut fleet: Fleet, mut questions: mpsc::Receiver<Question>) {
    let mut pings = pin!(stream::repeat(()).then(|()| async {
        sleep(PAUSE).await;
        ping(&cluster).await
    }));
    let mut last_seen: Option<(Fleet, Lost)> = None;
    loop {
        let outcome = tokio::select! {
            outcome = fleet.advance() => outcome,
            Some(outcome) = pings.next() => outcome.map(|()| false),
            Some(question) = questions.recv() => {
                match &last_seen {
                    Some((fleet, lost)) => question(fleet, Some(lost)),
                    None => question(&fleet, None),
                }
                continue;
            }
        };
        match outcome {
            Ok(true) => last_seen = None,
            Ok(false) => {}
            // Only a new list shows that we see again, since a watch that resumes says nothing.
            Err(error) => {
                let old = std::mem::replace(&mut fleet, Fleet::new(&cluster, Instant::now() + PAUSE / 2));
                let lost = Lost { since: Timestamp::now(), why: String::new() };
                last_seen.get_or_insert((old, lost)).1.why = error.to_string();
            }
        }
    }
}

impl Eyes {
    /// What `see` makes of the fleet, unless the command is ending.
    pub(super) async fn look<T: Send + 'static>(
        &self,
        see: impl FnOnce(&Fleet, Option<&Lost>) -> T + Send + 'static,
    ) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.0.send(Box::new(move |fleet, lost| drop(reply.send(see(fleet, lost))))).await.ok()?;
        answer.await.ok()
    }
}
