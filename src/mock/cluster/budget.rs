//! Disruption budgets, and the evictions that they govern.

use std::{collections::BTreeSet, sync::Arc};

use axum::http::StatusCode;
use serde_json::{Value, json};

use super::{
    filter::Filter,
    object::Object,
    refusal::Refusal,
    resource::{BUDGETS, PODS, STATEFUL_SETS},
    store::Store,
    write::Written,
};

/// A budget's pods, counted.
struct PodCounts {
    expected: u64,
    healthy: u64,
    needed: u64,
}

impl Store {
    /// Deletes a pod if its budget allows. `options` are `DeleteOptions`.
    pub(super) fn evict(&mut self, pod: &Value, options: &Value, dry_run: bool) -> Written {
        if pod.text("/status/phase") == "Running" && !pod.is_terminating() {
            let covers = |budget: &&Arc<Value>| Filter::of(budget).is_some_and(|filter| filter.matches(pod));
            match self.all(BUDGETS).filter(covers).collect::<Vec<_>>()[..] {
                [] => {}
                [budget] => self.consult(budget, pod)?,
                _ => {
                    let message = "This pod has more than one PodDisruptionBudget, which the eviction \
                                   subresource does not support.";
                    return Err(Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "", message));
                }
            }
        }
        self.delete(PODS, pod, options, dry_run)
    }

    fn consult(&self, budget: &Value, pod: &Value) -> Result<(), Refusal> {
        let PodCounts { healthy, needed, .. } = self.count_pods(budget);
        let already_lost = pod.readiness() != "True"
            && (budget["spec"]["unhealthyPodEvictionPolicy"] == "AlwaysAllow" || healthy >= needed.max(1));
        if already_lost || healthy > needed {
            return Ok(());
        }
        let message = "Cannot evict pod as it would violate the pod's disruption budget.";
        let name = budget.name();
        let cause =
            format!("The disruption budget {name} needs {needed} healthy pods and has {healthy} currently");
        Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, "TooManyRequests", message)
            .because("DisruptionBudget", &cause))
    }

    /// Brings the status of every budget up to date.
    pub(super) fn count_budgets(&mut self) {
        for budget in self.all(BUDGETS).cloned().collect::<Vec<_>>() {
            let PodCounts { expected, healthy, needed } = self.count_pods(&budget);
            let status = json!({
                "observedGeneration": budget["metadata"]["generation"], "expectedPods": expected,
                "currentHealthy": healthy, "desiredHealthy": needed,
                "disruptionsAllowed": healthy.saturating_sub(needed),
            });
            self.edit(BUDGETS, &budget, |budget| budget["status"] = status);
        }
    }

    fn count_pods(&self, budget: &Value) -> PodCounts {
        let filter = Filter::of(budget);
        let covered = |pod: &&Arc<Value>| filter.as_ref().is_some_and(|filter| filter.matches(pod));
        let pods: Vec<_> = self.all(PODS).filter(covered).collect();
        let healthy =
            pods.iter().filter(|pod| pod.readiness() == "True" && !pod.is_terminating()).count() as u64;

        // A pod that is between deletion and replacement still counts.
        let owners = pods.iter().flat_map(|pod| pod.items("/metadata/ownerReferences"));
        let owners: BTreeSet<_> = owners.map(|owner| owner.text("/name")).collect();
        let sets = owners.iter().filter_map(|name| self.get(STATEFUL_SETS, budget.namespace(), name).ok());
        let expected = sets.map(|set| replicas(&set)).sum::<u64>().max(pods.len() as u64);

        let amount = |field: &str| {
            let value = &budget["spec"][field];
            let percent = || value.as_str()?.strip_suffix('%')?.parse::<u64>().ok();
            value.as_u64().or_else(|| Some((percent()? * expected).div_ceil(100)))
        };
        let spared = amount("maxUnavailable").map(|most| expected.saturating_sub(most));
        PodCounts { expected, healthy, needed: amount("minAvailable").or(spared).unwrap_or_default() }
    }
}

pub(super) fn replicas(set: &Value) -> u64 {
    set["spec"]["replicas"].as_u64().unwrap_or(1)
}
