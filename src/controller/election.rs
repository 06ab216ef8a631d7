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

use super::io::{ApiError, ElectionIo, Time, within};
use crate::{
    model::{LEADER_LEASE_SECONDS, LeaderLease, elapsed, later},
    observe::Contact,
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
pub struct Candidacy {
    /// It has listed everything, so it could act.
    pub synced: bool,
    /// Its own host is not being worked on.
    pub fit: bool,
    /// Its own host must go off.
    pub leaving: bool,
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

/// One replica's part in the election.
pub struct Election<I> {
    io: I,
    own_node: Option<String>,
    /// How the identity of every process of our pod begins.
    pod: String,
    identity: String,
    state: Mutex<State>,
}

impl<I: ElectionIo> Election<I> {
    /// `process` tells this process from earlier ones in the same pod.
    pub fn new(io: I, own_node: Option<String>, pod_uid: Uuid, process: u32) -> Self {
        let pod = format!("{}_{pod_uid}_", own_node.as_deref().unwrap_or("powerhand"));
        Self { io, own_node, identity: format!("{pod}{process:08x}"), pod, state: Mutex::default() }
    }

    /// Our name in the Lease.
    pub fn identity(&self) -> &str {
        &self.identity
    }

    /// Whether our term is running at this instant.
    pub fn leads(&self) -> bool {
        self.state().term_ends.is_some_and(|end| self.now() < end)
    }

    /// Sets what the Lease tells people from its next renewal on.
    pub fn warn(&self, warning: Option<String>) {
        self.state().warning = warning;
    }

    fn now(&self) -> Timestamp {
        self.io.clock().now()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_ours(&self, lease: &LeaderLease) -> bool {
        lease.holder.as_deref() == Some(&self.identity)
    }

    /// Runs a round every 2 s, for ever, and reports each one that the API server answers.
    pub async fn run(self: Arc<Self>, mut candidacy: watch::Receiver<Candidacy>, report: impl Fn(Contact)) {
        // A kubelet restarts a container only once its last process is gone. So if that process held
        // the Lease, nobody need wait for it to expire.
        self.resign().await;
        let (mut led, mut failing) = (false, false);
        loop {
            let (this_round, began) = (*candidacy.borrow(), self.now());
            match within(self.io.clock().sleep_real(ROUND_LIMIT), self.tries(this_round)).await {
                Some(Ok(())) => {
                    let (state, now) = (self.state(), self.now());
                    let alone = state.leaving_since.is_some_and(|since| elapsed(since, now) >= NO_SUCCESSOR);
                    report(Contact { term_ends: state.term_ends, alone });
                    failing = false;
                }
                _ if std::mem::replace(&mut failing, true) => {}
                Some(Err(error)) => tracing::warn!("{error}"),
                None => tracing::warn!("the API server does not answer"),
            }
            if std::mem::replace(&mut led, self.leads()) != led {
                tracing::info!(replica = self.identity, "{}", if led { "leading" } else { "following" });
            }
            let expires = later(self.state().changed, LEASE);
            let next = later(began, if failing { AFTER_ERROR } else { ROUND });
            let next = if expires > began { expires.min(next) } else { next };
            tokio::select! {
                biased;
                () = self.io.clock().sleep(elapsed(self.now(), next)) => {}
                // A replica that has just listed everything need not wait for the next round.
                Ok(()) = async { candidacy.wait_for(|now| now.synced).await.map(drop) }, if !this_round.synced => {}
            }
        }
    }

    /// Notes the Lease as the API server has just shown it.
    fn observe(&self, lease: LeaderLease) -> LeaderLease {
        let mut state = self.state();
        if (&lease.holder, lease.renewed) != (&state.lease.holder, state.lease.renewed) {
            state.changed = self.now();
        }
        if !self.is_ours(&lease) {
            (state.term_ends, state.leaving_since) = (None, None);
        }
        state.lease = lease.clone();
        lease
    }

    /// The result of the first try of a round that ends. Each write is a compare-and-swap, so only one counts.
    async fn tries(&self, candidacy: Candidacy) -> Result<(), ApiError> {
        let mut tries = FuturesUnordered::new();
        loop {
            // A late answer to a renewal must not begin a term after another try has handed over.
            if tries.is_empty() || !candidacy.leaving {
                tries.push(self.round(candidacy));
            }
            if let Some(Some(result)) = within(self.io.clock().sleep_real(NEXT_TRY), tries.next()).await {
                return result;
            }
        }
    }

    async fn round(&self, candidacy: Candidacy) -> Result<(), ApiError> {
        // A leader's copy is current unless somebody else has written, which its write finds out.
        let cached = self.state().lease.clone();
        if self.is_ours(&cached) && self.write(cached, candidacy).await? {
            return Ok(());
        }
        let lease = self.observe(self.io.leader_lease().await?);
        self.write(lease, candidacy).await.map(drop)
    }

    /// Makes whichever write is due. Returns false if somebody else's came first.
    async fn write(&self, lease: LeaderLease, candidacy: Candidacy) -> Result<bool, ApiError> {
        let began = self.now();
        let Some(next) = self.decide(lease, candidacy, began) else { return Ok(true) };
        match self.io.write_leader_lease(next).await {
            Ok(written) => {
                if self.is_ours(&self.observe(written)) {
                    self.state().term_ends = Some(later(began, TERM));
                }
                Ok(true)
            }
            Err(ApiError::Conflict(_)) => Ok(false),
            Err(ApiError::NotFound(_)) if self.state().lease.version.is_some() => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// The Lease as we should write it now, if a write is due.
    fn decide(&self, lease: LeaderLease, candidacy: Candidacy, now: Timestamp) -> Option<LeaderLease> {
        let mut state = self.state();
        let held_by = |holder| LeaderLease {
            version: lease.version.clone(),
            holder,
            renewed: Some(self.io.clock().wall_time()),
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
    pub async fn resign(&self) {
        self.state().term_ends = None;
        let release = async {
            let lease = self.io.leader_lease().await?;
            if lease.holder.is_some_and(|holder| holder.starts_with(&self.pod)) {
                let released = LeaderLease { version: lease.version, ..LeaderLease::default() };
                self.io.write_leader_lease(released).await?;
            }
            Ok::<_, ApiError>(())
        };
        if let Some(Err(error)) = within(self.io.clock().sleep_real(RESIGN_LIMIT), release).await {
            tracing::warn!("{error}");
        }
    }
}
