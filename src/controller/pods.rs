//! The effects that take pods off a node. No pod waits for another, since an admission webhook may
//! hang on some of them.

use std::{pin::pin, time::Duration};

use futures::{
    FutureExt,
    future::{MaybeDone, join_all, maybe_done},
};
use tokio::{sync::Semaphore, time::Instant};

use super::execute::{EffectError, Executor, Outcome};
use crate::{
    cluster::no_later_than,
    model::Pod,
    observe::{Event, Observation},
    plan::Evacuation,
};

/// Pods of one node that are evicted or deleted side by side, while the API server answers promptly.
const PODS_AT_ONCE: usize = 16;
/// A pod that takes longer than this goes on, but lets the next one start.
const PROMPT: Duration = Duration::from_millis(100);
/// How long a pod's deletion waits for the write of its status.
const STATUS_WAIT: Duration = Duration::from_secs(1);

impl Executor {
    pub(super) async fn evict(&self, host: &str, node: String, pods: Vec<Pod>) -> Outcome {
        let evict = |pod: Pod| async move {
            if !self.election.leads() {
                return Err(EffectError::Stale);
            }
            let why = self.cluster.evict(&pod, false).await.unwrap_or_else(|error| Some(error.to_string()));
            Ok(why.map(|why| (pod.path(), why)))
        };
        let results = self.for_each_pod(pods, evict).await;
        if results.iter().any(|result| matches!(result, Ok(None))) {
            self.report(Event::PodsChanged { node });
        }
        let refusals = results.into_iter().filter_map(Result::transpose).collect::<Outcome<_>>()?;
        self.learn(host, Observation::Evicted(refusals));
        Ok(())
    }

    pub(super) async fn evacuate(
        &self,
        Evacuation { node, preconditions, until, marked, pods, .. }: Evacuation,
    ) -> Outcome {
        let may_write = || {
            if self.clock.now() < until && self.election.leads() { Ok(()) } else { Err(EffectError::Stale) }
        };
        let deadline = Instant::now() + self.clock.real_time_until(until);
        self.confirm(&preconditions).await?;
        if let Some(marked) = marked {
            may_write()?;
            self.written(&node, no_later_than(deadline, self.cluster.mark(&marked)).await).await?;
        }
        if pods.is_empty() {
            return Ok(());
        }
        let results =
            no_later_than(deadline, self.for_each_pod(pods, |pod| self.release(pod, &may_write))).await;
        self.report(Event::PodsChanged { node });
        results.into_iter().collect()
    }

    /// Marks a pod as lost with its node, and deletes it whether or not that works.
    async fn release(&self, pod: Pod, may_write: &(impl Fn() -> Outcome + Sync)) -> Outcome {
        may_write()?;
        let mark = self.cluster.mark_disrupted(&pod).map(|result| {
            result.inspect_err(|error| tracing::warn!("{error}; it is deleted all the same")).is_ok()
        });
        let mut mark = pin!(maybe_done(mark));
        tokio::select! {
            () = &mut mark => {}
            () = self.clock.sleep(STATUS_WAIT) => {}
        }
        let has_ended = matches!(*mark, MaybeDone::Done(true));
        may_write()?;
        // A Job's finalizer keeps its pod, so a slow write of the status still counts after the deletion.
        let (released, ()) = tokio::join!(self.cluster.release(&pod, has_ended), mark);
        Ok(released?)
    }

    async fn for_each_pod<F: Future>(&self, pods: Vec<Pod>, work: impl Fn(Pod) -> F) -> Vec<F::Output> {
        let (places, work) = (&Semaphore::new(PODS_AT_ONCE), &work);
        let in_turn = |pod| async move {
            let place = places.acquire().await;
            let mut work = pin!(work(pod));
            tokio::select! {
                output = &mut work => return output,
                () = self.clock.sleep(PROMPT) => drop(place),
            }
            work.await
        };
        join_all(pods.into_iter().map(in_turn)).await
    }
}
