//! Leader election on a Lease, timed on our own monotonic clock.
//!
//! A term ends 10 s after the leader last began a renewal that worked, and a follower waits 15 s
//! after it last saw one, so two terms never overlap. Safety does not rest on that alone: every
//! command follows a compare-and-swap on its host.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use jiff::Timestamp;
use tokio::sync::watch;
use uuid::Uuid;

use super::{Events, Settings};
use crate::{
    clock::Clock,
    cluster::{Cluster, Error},
    model::{LEADER_LEASE_SECONDS, LeaderLease, elapsed, later},
    observe::{Contact, Event},
};

const ROUND: Duration = Duration::from_secs(2);
const TERM: Duration = Duration::from_secs(10);
const LEASE: Duration = Duration::from_secs(LEADER_LEASE_SECONDS);
/// A follower offers itself within a round. This leaves time for one that is just being started.
const NO_SUCCESSOR: Duration = Duration::from_secs(30);
/// In real time, for all tries of one round.
const ROUND_LIMIT: Duration = Duration::from_secs(7);
/// In real time. etcd drops a write that reaches it as its leader dies, and says so only after 7 s.
/// So a second try begins this long after the first, which goes on in case the server is only slow.
const NEXT_TRY: Duration = Duration::from_millis(1500);
const AFTER_ERROR: Duration = Duration::from_millis(500);
/// In real time.
const RESIGN_LIMIT: Duration = Duration::from_secs(4);

/// What the planner says of this replica.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Candidacy {
    /// It has listed everything, so it could act.
    pub(super) synced: bool,
    /// Its own host is not being worked on.
    pub(super) fit: bool,
    /// Its own host must go off.
    pub(super) leaving: bool,
}

#[derive(Default)]
struct State {
    lease: LeaderLease,
    /// When we saw the holder last renew it.
    changed: Timestamp,
    term_ends: Option<Timestamp>,
    leaving_since: Option<Timestamp>,
    warning: Option<String>,
}

pub(super) struct Election {
    cluster: Cluster,
    clock: Clock,
    namespace: String,
    own_node: Option<String>,
    /// How the identity of every process of our pod begins.
    pod: String,
    identity: String,
    state: Mutex<State>,
}

impl Election {
    pub(super) fn new(cluster: Cluster, settings: &Settings) -> Self {
        let place = settings.own_node.as_deref().unwrap_or("powerhand");
        let pod = format!("{place}_{}_", settings.pod_uid.unwrap_or_else(Uuid::new_v4));
        Self {
            cluster,
            clock: settings.clock,
            namespace: settings.namespace.clone(),
            own_node: settings.own_node.clone(),
            identity: format!("{pod}{:08x}", Uuid::new_v4().as_fields().0),
            pod,
            state: Mutex::default(),
        }
    }

    pub(super) fn identity(&self) -> &str {
        &self.identity
    }

    /// Whether our term is running at this instant.
    pub(super) fn leads(&self) -> bool {
        self.state().term_ends.is_some_and(|end| self.clock.now() < end)
    }

    /// Sets what the Lease tells people from its next renewal on.
    pub(super) fn warn(&self, warning: Option<String>) {
        self.state().warning = warning;
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_ours(&self, lease: &LeaderLease) -> bool {
        lease.holder.as_deref() == Some(&self.identity)
    }

    pub(super) async fn run(self: Arc<Self>, mut candidacy: watch::Receiver<Candidacy>, events: Events) {
        // A kubelet starts a container again only once its last process is gone, so we resign for that.
        self.resign().await;
        let (mut led, mut failing) = (false, false);
        loop {
            let (standing, began) = (*candidacy.borrow(), self.clock.now());
            match tokio::time::timeout(ROUND_LIMIT, self.tries(standing)).await {
                Ok(Ok(())) => {
                    let (state, now) = (self.state(), self.clock.now());
                    let alone = state.leaving_since.is_some_and(|since| elapsed(since, now) >= NO_SUCCESSOR);
                    let _ = events.send(Event::Contact(Contact { term_ends: state.term_ends, alone }));
                    failing = false;
                }
                _ if std::mem::replace(&mut failing, true) => {}
                Ok(Err(error)) => tracing::warn!("{error}"),
                Err(_) => tracing::warn!("the API server does not answer"),
            }
            if std::mem::replace(&mut led, self.leads()) != led {
                tracing::info!(replica = self.identity, "{}", if led { "leading" } else { "following" });
            }
            let expires = later(self.state().changed, LEASE);
            let next = later(began, if failing { AFTER_ERROR } else { ROUND });
            let next = if expires > began { expires.min(next) } else { next };
            tokio::select! {
                () = self.clock.sleep_until(next) => {}
                // A replica that has just started stands at once.
                Ok(()) = async { candidacy.wait_for(|now| now.synced).await.map(drop) }, if !standing.synced => {}
            }
        }
    }

    fn see(&self, lease: LeaderLease) -> LeaderLease {
        let mut state = self.state();
        if (&lease.holder, lease.renewed) != (&state.lease.holder, state.lease.renewed) {
            state.changed = self.clock.now();
        }
        if !self.is_ours(&lease) {
            (state.term_ends, state.leaving_since) = (None, None);
        }
        state.lease = lease.clone();
        lease
    }

    /// The result of the first try of a round that ends. Each write is a compare-and-swap, so only one counts.
    async fn tries(&self, candidacy: Candidacy) -> Result<(), Error> {
        let mut tries = FuturesUnordered::new();
        loop {
            // A late answer to a renewal must not begin a term after another try has handed over.
            if tries.is_empty() || !candidacy.leaving {
                tries.push(self.round(candidacy));
            }
            if let Ok(Some(result)) = tokio::time::timeout(NEXT_TRY, tries.next()).await {
                return result;
            }
        }
    }

    async fn round(&self, candidacy: Candidacy) -> Result<(), Error> {
        // A leader's copy is current unless somebody else has written, which its write finds out.
        let cached = self.state().lease.clone();
        if self.is_ours(&cached) && self.write(cached, candidacy).await? {
            return Ok(());
        }
        let lease = self.see(self.cluster.leader_lease(&self.namespace).await?);
        self.write(lease, candidacy).await.map(drop)
    }

    /// Makes whichever write is due. Returns false if somebody else's came first.
    async fn write(&self, lease: LeaderLease, candidacy: Candidacy) -> Result<bool, Error> {
        let began = self.clock.now();
        let Some(next) = self.decide(lease, candidacy, began) else { return Ok(true) };
        match self.cluster.write_leader_lease(&self.namespace, next).await {
            Ok(written) => {
                if self.is_ours(&self.see(written)) {
                    self.state().term_ends = Some(later(began, TERM));
                }
                Ok(true)
            }
            Err(error)
                if error.is_conflict() || (error.is_not_found() && self.state().lease.version.is_some()) =>
            {
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    fn decide(&self, lease: LeaderLease, candidacy: Candidacy, now: Timestamp) -> Option<LeaderLease> {
        let mut state = self.state();
        let held_by = |holder| LeaderLease {
            version: lease.version.clone(),
            holder,
            renewed: Some(Timestamp::now()),
            ..LeaderLease::default()
        };
        if self.is_ours(&lease) {
            state.leaving_since = candidacy.leaving.then(|| state.leaving_since.unwrap_or(now));
            if candidacy.leaving && lease.successor.is_some() {
                // Our term ends before the successor's can begin.
                state.term_ends = None;
                return Some(held_by(lease.successor.clone()));
            }
            let leaving = self.own_node.clone().filter(|_| candidacy.leaving);
            return Some(LeaderLease {
                leaving,
                warning: state.warning.clone(),
                ..held_by(Some(self.identity.clone()))
            });
        }
        // A Lease that somebody deleted may still have a leader, whose term must run out first.
        let released =
            lease.holder.is_none() && (lease.version.is_some() || state.changed == Timestamp::default());
        if candidacy.synced && (released || elapsed(state.changed, now) >= LEASE) {
            return Some(held_by(Some(self.identity.clone())));
        }
        let can_succeed = candidacy.fit
            && lease.leaving.is_some()
            && lease.leaving != self.own_node
            && lease.successor.is_none();
        can_succeed.then(|| LeaderLease { successor: Some(self.identity.clone()), ..lease })
    }

    /// Gives up our pod's Lease, so that the next leader need not wait for it to run out.
    pub(super) async fn resign(&self) {
        self.state().term_ends = None;
        let release = async {
            let lease = self.cluster.leader_lease(&self.namespace).await?;
            if lease.holder.is_some_and(|holder| holder.starts_with(&self.pod)) {
                let released = LeaderLease { version: lease.version, ..LeaderLease::default() };
                self.cluster.write_leader_lease(&self.namespace, released).await?;
            }
            Ok::<_, Error>(())
        };
        if let Ok(Err(error)) = tokio::time::timeout(RESIGN_LIMIT, release).await {
            tracing::warn!("{error}");
        }
    }
}
