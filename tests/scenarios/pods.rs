//! What a drain and an evacuation do to pods on real kubelets.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::ResourceExt;
use powerhand::{
    mock::{
        Write::{On, Shutdown},
        fleet::{manifest, running_on},
    },
    model::{Milestone, Phase, Reason, names::OUT_OF_SERVICE},
};
use serde_json::{Value, json};

use crate::harness::World;

scenarios!(
    a_drain_waits_until_the_kubelet_has_unmounted_the_pod,
    a_drain_passes_a_finalizer_and_a_pod_that_had_finished,
    a_drain_does_not_wait_for_a_replacement_that_tolerates_the_cordon,
);

impl World {
    /// Runs a pod `NAME-0` on `node-1`, with `spec` laid over its own.
    async fn deploy_with(&self, name: &str, spec: Value) {
        let patch = json!({"spec": {"template": {"spec": spec}}});
        self.deploy(manifest::merged(manifest::stateful_set(name, "node-1"), &patch), "node-1")
            .await
            .unwrap();
    }

    /// Runs pods on `node-1` whose controller makes no others.
    async fn run_pods(&self, names: impl IntoIterator<Item = String>) {
        let metadata = json!({"name": "owner", "namespace": "default"});
        self.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata})).await;
        let uid = self.admin.get::<Secret>("default/owner").await.unwrap().uid();
        let owners =
            json!([{"apiVersion": "v1", "kind": "Secret", "name": "owner", "uid": uid, "controller": true}]);
        for name in names {
            let spec = json!({"nodeName": "node-1", "containers": [{"name": "main", "image": "main"}]});
            let metadata = json!({"name": name, "namespace": "default", "ownerReferences": owners});
            self.create(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})).await;
        }
        self.until("they run", |world| {
            world.witness.all::<Pod>().iter().all(|pod| running_on(pod).is_some())
        })
        .await;
    }

    /// What the timelines of the actions on `node-1` say at a milestone.
    fn said_at(&self, event: Milestone) -> String {
        let entries =
            self.actions("node-1").into_iter().flat_map(|action| action.status.unwrap_or_default().timeline);
        entries.filter(|entry| entry.event == event).map(|entry| entry.message + "\n").collect()
    }

    /// How many pods of this name there have been.
    fn incarnations(&self, name: &str) -> usize {
        let pods = self.witness.history::<Pod>().into_iter().filter(|(_, pod)| pod.name_any() == name);
        std::collections::BTreeSet::from_iter(pods.map(|(_, pod)| pod.uid())).len()
    }
}

async fn a_drain_waits_until_the_kubelet_has_unmounted_the_pod(world: &mut World) {
    world.start(2, json!({})).await;
    world.deploy_movable("web", "node-1").await.unwrap();
    world.server("node-1").kubelet.configure(|settings| settings.unmount_time = Duration::from_secs(30));

    let action = world.reboot("node-1", json!({})).await;

    assert_eq!(world.until_finished(&action).await, Phase::Succeeded);
    world.until_moved("web", "node-1").await;
    let is_stopped = |pod: &Pod| json!(pod.status)["phase"] == "Succeeded";
    let (stopped, _) = world.witness.history::<Pod>().into_iter().find(|(_, pod)| is_stopped(pod)).unwrap();
    let shutdown = world.machine("node-1").state().writes[0].0;
    assert!(shutdown > stopped + Duration::from_secs(15), "stopped at {stopped}, shut down at {shutdown}");
    assert_eq!(world.first_tainted("node-1", OUT_OF_SERVICE), None);
}

async fn a_drain_passes_a_finalizer_and_a_pod_that_had_finished(world: &mut World) {
    world.start(2, json!({"drain": {"timeout": "1h"}})).await;
    world.deploy_movable("held", "node-1").await.unwrap();
    let finalizer = json!({"metadata": {"finalizers": ["example.com/stuck"]}});
    world.admin.patch::<Pod>("default/held-0", finalizer).await.unwrap();
    world.run_pods(["done".into()]).await;
    let done = kube::api::Patch::Merge(json!({"status": {"phase": "Succeeded"}}));
    let pods = kube::Api::<Pod>::default_namespaced(world.admin.client());
    pods.patch_status("done", &Default::default(), &done).await.unwrap();

    let action = world.reboot("node-1", json!({})).await;

    assert_eq!(world.until_finished(&action).await, Phase::Succeeded);
    assert_eq!(
        world.said_at(Milestone::Drained),
        "its pods have been evicted; a finalizer still holds default/held-0\n"
    );
    assert!(world.witness.get::<Pod>("default/done").is_some());
}

async fn a_drain_does_not_wait_for_a_replacement_that_tolerates_the_cordon(world: &mut World) {
    world.start(2, json!({"drain": {"timeout": "1h"}})).await;
    let selector = json!({"kubernetes.io/hostname": "node-1"});
    world
        .deploy_with("operator", json!({"tolerations": [{"operator": "Exists"}], "nodeSelector": selector}))
        .await;
    world.deploy_guarded(&["last-copy"], 1).await;
    let (first, before) =
        (world.admin.get::<Pod>("default/operator-0").await.unwrap().uid(), world.incarnations("operator-0"));

    let action = world.reboot("node-1", json!({})).await;

    let is_back = |world: &World| {
        world.pod("operator").is_some_and(|pod| pod.uid() != first) && world.runs_on("operator").is_some()
    };
    world.until("its replacement runs on node-1", is_back).await;
    world.until_waiting("node-1", Reason::PodBlocked).await;
    world.start_controller();
    world
        .admin
        .delete::<k8s_openapi::api::policy::v1::PodDisruptionBudget>("default/last-copy")
        .await
        .unwrap();
    assert_eq!(world.until_finished(&action).await, Phase::Succeeded);
    assert_eq!(world.writes("node-1"), [Shutdown, On]);
    assert_eq!(world.incarnations("operator-0"), before + 1);
    assert!(world.said_at(Milestone::Drained).contains("replacements default/operator-0"));
}
