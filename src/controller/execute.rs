//! Carries out one effect, and reports what it learned. It decides nothing: where the world is
//! not as the effect expects, it stops and says that the plan was stale.

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use serde::Serialize;
use tokio::sync::Semaphore;

use super::{Events, bmcs::Bmcs, election::Election, events::EventPublisher, probe::probe};
use crate::{
    clock::Clock,
    cluster::{self, Cluster, Kind, found},
    model::{Action, Host, HostStatus, Node, Policy, Remediation, STATUS_NOT_WRITTEN, StringMap, names},
    observe::{Change, Ending, Event, Lane, Object, Observation, Seen, Snapshot},
    plan::{Effect, Preconditions, Version},
};

/// Why an effect stopped short.
pub(super) enum EffectError {
    Stale,
    Failed(String),
}

impl From<cluster::Error> for EffectError {
    fn from(error: cluster::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

pub(super) type Outcome<T = ()> = Result<T, EffectError>;

/// A kind of object that the snapshot holds.
pub(super) trait Observed: Kind + Object + Clone {
    const EVENT: fn(Change<Self>) -> Event;
}

impl Observed for Node {
    const EVENT: fn(Change<Self>) -> Event = Event::Node;
}

impl Observed for Host {
    const EVENT: fn(Change<Self>) -> Event = Event::Host;
}

impl Observed for Policy {
    const EVENT: fn(Change<Self>) -> Event = Event::Policy;
}

impl Observed for Action {
    const EVENT: fn(Change<Self>) -> Event = Event::Action;
}

impl Observed for Remediation {
    const EVENT: fn(Change<Self>) -> Event = Event::Remediation;
}

/// More than the pools can open, with a fallback beside each read and 16 requests in each call.
pub const OPEN_FILES: u64 = 8192;

/// Bounds on open sockets. Routine work queues apart, so that it never holds up a fence.
struct Pools {
    checks: Semaphore,
    reads: Semaphore,
    retries: Semaphore,
    probes: Semaphore,
    routine_calls: Semaphore,
    calls: Semaphore,
}

/// Whether this reads a BMC that keeps failing, and no action waits for it. Hundreds of those,
/// as when a hall loses its network, must not keep another host's BMC waiting.
pub(super) fn is_retry(effect: &Effect, snapshot: &Snapshot) -> bool {
    let Effect::Read(target, _) = effect else { return false };
    let host = snapshot.hosts.get(&target.host);
    host.is_some_and(|host| host.notes.bmc.faults >= 2 && host.object.status.action.is_none())
}

pub(super) struct Executor {
    pub(super) cluster: Cluster,
    pub(super) clock: Clock,
    pub(super) bmcs: Arc<Bmcs>,
    pub(super) election: Arc<Election>,
    pub(super) publisher: EventPublisher,
    events: Events,
    pools: Pools,
}

impl Executor {
    pub(super) fn new(
        cluster: Cluster,
        clock: Clock,
        bmcs: Arc<Bmcs>,
        election: Arc<Election>,
        publisher: EventPublisher,
        events: Events,
    ) -> Self {
        let pools = Pools {
            // Each takes 150 kB. At 2 s a check, this many serve 6,000 hosts every five minutes.
            checks: Semaphore::new(40),
            // A hall of 500 that loses its network fills neither this nor the probes' pool.
            reads: Semaphore::new(768),
            retries: Semaphore::new(128),
            probes: Semaphore::new(768),
            routine_calls: Semaphore::new(8),
            calls: Semaphore::new(32),
        };
        Self { cluster, clock, bmcs, election, publisher, events, pools }
    }

    fn pool(&self, effect: &Effect, is_retry: bool) -> Option<&Semaphore> {
        let pools = &self.pools;
        Some(match (effect, effect.task().lane) {
            // These wait on one BMC each, and the limits keep them few.
            (Effect::Power(_) | Effect::ArmInstaller(..) | Effect::ClearInstaller(..), _) => return None,
            (Effect::Store(store), _) if store.status.incident.is_none() && store.status.action.is_none() => {
                &pools.routine_calls
            }
            (Effect::Record(..) | Effect::Prune(_), _) | (_, Lane::Owners | Lane::Volumes) => {
                &pools.routine_calls
            }
            _ if is_retry => &pools.retries,
            (_, Lane::Check | Lane::EventLog) => &pools.checks,
            (_, Lane::Read) => &pools.reads,
            (_, Lane::Probe) => &pools.probes,
            _ => &pools.calls,
        })
    }

    pub(super) async fn run(self: Arc<Self>, effect: Effect, is_retry: bool) {
        let task = effect.task();
        let _permit = match self.pool(&effect, is_retry) {
            Some(pool) => pool.acquire().await.ok(),
            None => None,
        };
        let outcome = match effect.needs_leadership() && !self.election.leads() {
            true => Err(EffectError::Stale),
            false => self.carry_out(effect).await,
        };
        let ending = match outcome {
            Ok(()) => Ending::Done,
            Err(EffectError::Stale) => Ending::Stale,
            Err(EffectError::Failed(error)) => {
                tracing::warn!(object = task.name, "{error}");
                Ending::Failed(error)
            }
        };
        self.report(Event::Ended { task, ending });
    }

    pub(super) fn report(&self, event: Event) {
        // The loop is gone only when the controller is.
        let _ = self.events.send(event);
    }

    pub(super) fn learn(&self, host: &str, news: Observation) {
        self.report(Event::Learned { host: host.into(), news });
    }

    /// Each future is boxed only now, so that thousands of effects can queue in little memory.
    fn carry_out(&self, effect: Effect) -> BoxFuture<'_, Outcome> {
        let (cluster, at) = (&self.cluster, self.clock.now());
        macro_rules! boxed {
            ($($step:expr;)+) => { async move { $($step;)+ Ok(()) }.boxed() };
        }
        match effect {
            Effect::Read(target, purpose) => boxed! { self.read(&target, purpose).await; },
            Effect::ReadEventLog(target, action) => boxed! { self.read_event_log(&target, action).await; },
            Effect::Power(order) => boxed! { self.power(&order).await?; },
            Effect::ArmInstaller(order) => boxed! { self.arm_installer(&order).await?; },
            Effect::ClearInstaller(target, identity, method) => {
                boxed! { self.clear_installer(&target, &identity, method).await; }
            }
            Effect::Probe(node, address) => boxed! {
                self.report(Event::Probed { node, probe: Seen { at, value: probe(address, self.clock).await } });
            },
            Effect::ListPods(node) => boxed! {
                self.report(Event::Pods { pods: Seen { at, value: cluster.pods_on(&node).await? }, node });
            },
            Effect::ListVolumes(host, node) => boxed! {
                self.learn(&host, Observation::Volumes(Seen { at, value: cluster.local_volumes(&node).await? }));
            },
            Effect::ReadOwners { host, machine, metal3 } => {
                boxed! { self.learn(&host, Observation::Owners(self.owners(machine, metal3).await?)); }
            }
            Effect::ReadGuard => boxed! { self.report(Event::Guard(cluster.has_guard().await?)); },
            Effect::Store(store) => boxed! {
                self.confirm(&store.preconditions).await?;
                self.store_host(&store.host, &store.status).await?;
                self.publisher.about_host(&store.host, store.notices);
            },
            Effect::SetFinalizers(host, finalizers) => boxed! {
                self.written(&host.name, cluster.set_finalizers::<Host>(&host.name, host.version, &finalizers).await).await?;
            },
            Effect::Mark(_, node) => {
                boxed! { self.written(&node.meta.name, cluster.mark(&node).await).await?; }
            }
            Effect::Evict(host, node, pods) => boxed! { self.evict(&host, node, pods).await?; },
            Effect::Evacuate(evacuation) => boxed! { self.evacuate(*evacuation).await?; },
            Effect::HoldMetal3(host, hold) => boxed! {
                cluster.hold_metal3(&hold).await?;
                self.learn(&host, Observation::Metal3(hold.wanted));
            },
            Effect::Request(name, spec) => boxed! {
                match cluster.create_action(&name, &StringMap::default(), &spec).await {
                    Err(error) if error.is_conflict() => self.report(Event::Action(Change::Seen(Box::new(cluster.get(&name).await?)))),
                    created => self.report(Event::Action(Change::Seen(Box::new(created?)))),
                };
            },
            Effect::Stamp(Version { name, uid, version }) => boxed! {
                self.written(&name, cluster.annotate::<Action>(&name, Some(version), &[(names::FIRST_UID, Some(&uid))]).await).await?;
            },
            Effect::Record(action, status) => {
                boxed! { self.write_status::<Action>(&action, &status).await?; }
            }
            Effect::Prune(action) => boxed! {
                found(cluster.delete::<Action>(&action.name, &action.uid).await)?;
                self.report(Event::Action(Change::Gone(action.name)));
            },
            Effect::StorePolicy(policy, status, notices) => boxed! {
                self.write_status::<Policy>(&policy, &status).await?;
                self.publisher.about_policy(&policy, notices);
            },
            Effect::StoreRemediation(remediation, status) => {
                boxed! { self.write_status::<Remediation>(&remediation, &status).await?; }
            }
        }
    }

    /// Reads an object again, and passes it on in case its watch has stalled.
    async fn reread<K: Observed>(&self, name: &str) -> Outcome<K> {
        let object = found(self.cluster.get::<K>(name).await)?;
        self.report(K::EVENT(
            object
                .clone()
                .map_or_else(|| Change::Gone(name.into()), |object| Change::Written(Box::new(object))),
        ));
        object.ok_or(EffectError::Stale)
    }

    /// Passes on the result of a compare-and-swap.
    pub(super) async fn written<K: Observed>(
        &self,
        name: &str,
        result: Result<K, cluster::Error>,
    ) -> Outcome {
        match result {
            Ok(object) => {
                self.report(K::EVENT(Change::Written(Box::new(object))));
                Ok(())
            }
            Err(error) if error.is_conflict() || error.is_not_found() => {
                self.reread::<K>(name).await.and(Err(EffectError::Stale))
            }
            Err(error) => Err(error.into()),
        }
    }

    pub(super) async fn write_status<K: Observed>(
        &self,
        of: &Version,
        status: &(impl Serialize + Sync),
    ) -> Outcome {
        self.written(&of.name, self.cluster.write_status::<K>(&of.name, of.version, status).await).await
    }

    /// An older CRD drops the fields that it does not know, and the same write would be planned for ever.
    async fn store_host(&self, host: &Version, status: &HostStatus) -> Outcome {
        let result = self.cluster.write_status::<Host>(&host.name, host.version, status).await;
        let is_kept = result.as_ref().is_ok_and(|written| written.status == *status);
        self.written(&host.name, result).await?;
        is_kept.then_some(()).ok_or_else(|| {
            EffectError::Failed(format!(
                "{STATUS_NOT_WRITTEN} the BareMetalHost {}: the API server dropped part of it; apply the CRDs of this version",
                host.name
            ))
        })
    }

    async fn is_unchanged<K: Observed>(&self, expected: Option<&Version>) -> Outcome<bool> {
        let Some(expected) = expected else { return Ok(true) };
        Ok(Version::from(self.reread::<K>(&expected.name).await?.meta()) == *expected)
    }

    /// Reads again what an effect rests on.
    pub(super) async fn confirm(&self, preconditions: &Preconditions) -> Outcome {
        let name = preconditions.node.as_ref().map(|node| &*node.meta.name);
        let node = async {
            let Some(name) = name else { return Ok(true) };
            Ok(preconditions.node_is_unmoved(&self.reread::<Node>(name).await?))
        };
        let lease = async {
            let Some((name, expected)) = name.zip(preconditions.lease.as_ref()) else { return Ok(true) };
            let Some(lease) = found(self.cluster.node_lease(name).await)? else { return Ok(true) };
            let unmoved = lease.renewed == *expected;
            self.report(Event::Lease(Change::Written(Box::new(lease))));
            Ok(unmoved)
        };
        let action = async {
            let Some(precondition) = &preconditions.action else { return Ok(true) };
            Ok(precondition.holds(&self.reread::<Action>(precondition.name()).await?.meta))
        };
        let holds = tokio::try_join!(
            self.is_unchanged::<Host>(preconditions.host.as_ref()),
            self.is_unchanged::<Policy>(preconditions.policy.as_ref()),
            action,
            node,
            lease,
        )?;
        if holds == (true, true, true, true, true) && self.election.leads() {
            Ok(())
        } else {
            Err(EffectError::Stale)
        }
    }
}
