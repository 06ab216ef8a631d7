//! The effects that take pods off a node.

use futures::{StreamExt, stream};

use super::execute::{Executor, Outcome, Setback};
use crate::{
    model::Pod,
    observe::{Event, News},
    plan::Evacuation,
};

/// Pods of one node that are evicted or deleted side by side.
const PODS_AT_ONCE: usize = 16;

impl Executor {
    pub(super) async fn evict(&self, host: &str, node: String, pods: Vec<Pod>) -> Outcome {
        let evict = |pod: Pod| async move {
            if !self.election.leads() {
                return Err(Setback::Stale);
            }
            Ok(self.cluster.evict(&pod, false).await?.map(|why| (pod.path(), why)))
        };
        let results: Vec<Outcome<_>> = stream::iter(pods).map(evict).buffered(PODS_AT_ONCE).collect().await;
        if results.iter().any(|result| matches!(result, Ok(None))) {
            self.report(Event::PodsChanged { node });
        }
        let refusals = results.into_iter().filter_map(Result::transpose).collect::<Outcome<_>>()?;
        self.learn(host, News::Evicted(refusals));
        Ok(())
    }

    pub(super) async fn evacuate(
        &self,
        Evacuation { node, premises, until, marked, pods, .. }: Evacuation,
    ) -> Outcome {
        let may_write =
            || if self.clock.now() < until && self.election.leads() { Ok(()) } else { Err(Setback::Stale) };
        self.confirm(&premises).await?;
        if let Some(marked) = marked {
            may_write()?;
            self.written(&node, self.cluster.mark(&marked).await).await?;
        }
        let release = |pod: Pod| async move {
            may_write()?;
            Ok(self.cluster.release(&pod).await?)
        };
        // One pod that cannot be deleted does not keep the others.
        let results: Vec<Outcome> =
            stream::iter(pods).map(release).buffer_unordered(PODS_AT_ONCE).collect().await;
        self.report(Event::PodsChanged { node });
        results.into_iter().collect()
    }
}
