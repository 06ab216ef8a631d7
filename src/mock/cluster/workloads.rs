//! Stands in for the StatefulSet controller and the scheduler.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::future::select_all;
use serde_json::{Value, json};

use super::{
    budget::replicas,
    object::Object,
    resource::{BUDGETS, CLAIMS, NODES, PODS, STATEFUL_SETS, VOLUMES},
    store::{SharedStore, Store},
};

/// Makes a pass over everything after each change that could matter.
pub(super) async fn reconcile(store: SharedStore) {
    let kinds = [NODES, PODS, STATEFUL_SETS, BUDGETS, CLAIMS, VOLUMES];
    let mut watches: Vec<_> = kinds.iter().filter_map(|kind| store.lock().subscribe(kind).ok()).collect();
    loop {
        let started = std::time::Instant::now();
        watches.iter_mut().for_each(|watch| watch.mark_unchanged());
        {
            let mut store = store.lock();
            store.taint_nodes();
            store.make_pods();
            store.schedule();
            store.count_budgets();
        }
        // A pass grows with the cluster, so rest in proportion and leave the API most of the time.
        tokio::time::sleep((started.elapsed() * 4).max(Duration::from_millis(5))).await;
        select_all(watches.iter_mut().map(|watch| Box::pin(watch.changed()))).await.0.ok();
    }
}

impl Store {
    fn make_pods(&mut self) {
        for set in self.all(STATEFUL_SETS).cloned().collect::<Vec<_>>() {
            for name in (0..replicas(&set)).map(|ordinal| format!("{}-{ordinal}", set.name())) {
                if self.get(PODS, set.namespace(), &name).is_err() {
                    self.create(PODS, set.namespace(), pod_of(&set, &name), false).ok();
                }
            }
        }
    }

    /// Binds each waiting pod to a node that it prefers, or else to the emptiest that fits.
    fn schedule(&mut self) {
        let is_waiting = |pod: &&Arc<Value>| pod.text("/spec/nodeName").is_empty() && !pod.is_terminating();
        let waiting: Vec<_> = self.all(PODS).filter(is_waiting).cloned().collect();
        if waiting.is_empty() {
            return;
        }
        let mut load: HashMap<String, usize> = HashMap::new();
        for pod in self.all(PODS) {
            *load.entry(pod.text("/spec/nodeName").into()).or_default() += 1;
        }
        for pod in waiting {
            let wishes =
                pod.items("/spec/affinity/nodeAffinity/preferredDuringSchedulingIgnoredDuringExecution");
            let best = self.all(NODES).filter(|node| self.fits(&pod, node)).min_by_key(|node| {
                (!wishes.iter().any(|wish| selects(&wish["preference"], node)), load.get(node.name()))
            });
            if let Some(node) = best.map(|node| node.name().to_owned()) {
                let scheduled = json!({"type": "PodScheduled", "status": "True"});
                let binding = json!({"spec": {"nodeName": node}, "status": {"conditions": [scheduled]}});
                self.edit(PODS, &pod, |pod| json_patch::merge(pod, &binding));
                *load.entry(node).or_default() += 1;
            }
        }
    }

    fn fits(&self, pod: &Value, node: &Value) -> bool {
        let tolerated = |taint: &Value| {
            taint["effect"] == "PreferNoSchedule"
                || pod.items("/spec/tolerations").iter().any(|toleration| tolerates(toleration, taint))
        };
        let within_reach = |volume: &Value| match volume.text("/persistentVolumeClaim/claimName") {
            "" => true,
            claim => self
                .get(CLAIMS, pod.namespace(), claim)
                .and_then(|claim| self.get(VOLUMES, "", claim.text("/spec/volumeName")))
                .is_ok_and(|volume| {
                    let terms = volume.items("/spec/nodeAffinity/required/nodeSelectorTerms");
                    terms.is_empty() || terms.iter().any(|term| selects(term, node))
                }),
        };
        node.items("/spec/taints").iter().all(tolerated)
            && pod.items("/spec/volumes").iter().all(within_reach)
    }
}

fn pod_of(set: &Value, name: &str) -> Value {
    let template = &set["spec"]["template"];
    let claims = set.items("/spec/volumeClaimTemplates").iter().map(|claim| {
        json!({"name": claim.name(), "persistentVolumeClaim": {"claimName": format!("{}-{name}", claim.name())}})
    });
    let owner = json!({
        "apiVersion": "apps/v1", "kind": "StatefulSet", "name": set.name(), "uid": set["metadata"]["uid"],
        "controller": true,
    });
    let volumes = Value::from_iter(claims.chain(template.items("/spec/volumes").iter().cloned()));
    let mut pod = template.clone();
    let own = json!({"metadata": {"name": name, "ownerReferences": [owner]}, "spec": {"volumes": volumes}});
    json_patch::merge(&mut pod, &own);
    pod
}

fn tolerates(toleration: &Value, taint: &Value) -> bool {
    let covers = |field| ["", taint.text(field)].contains(&toleration.text(field));
    covers("/key")
        && covers("/effect")
        && (toleration["operator"] == "Exists" || toleration.text("/value") == taint.text("/value"))
}

/// A node selector term, of which only the operator `In` is understood.
fn selects(term: &Value, node: &Value) -> bool {
    let holds = |test: &Value| test.items("/values").contains(&node["metadata"]["labels"][test.text("/key")]);
    term.items("/matchExpressions").iter().all(holds)
}
