//! The control plane keeps its majority.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use powerhand::{
    mock::{
        KubeletSettings, Os, UNREADY,
        Write::{ForceOff, On},
        fleet::{manifest, running_on},
    },
    model::{Phase, Reason},
};
use serde_json::{Value, json};

use crate::harness::World;

scenarios!(
    etcd_and_the_api_servers_each_keep_their_own_majority,
    a_forced_roll_waits_for_the_etcd_of_the_last_member,
);
scenarios!(embedded only:
    the_last_api_server_stays_up_beside_a_healthy_etcd,
    microk8s_members_are_counted,
    openshift_pods_are_counted,
    a_new_controller_waits_for_a_member_that_has_just_rebooted_by_itself,
);

const API_SERVER: &str = "node-role.kubernetes.io/control-plane";
const ETCD: &str = "node-role.kubernetes.io/etcd";

impl World {
    /// Like `start`, with a server for each of these labels. Nothing is repaired.
    async fn start_with_roles(&mut self, roles: &[&str]) {
        let member = |role: &&str| KubeletSettings {
            labels: [(role.to_string(), "true".into())].into(),
            mirror_pods_stale_for: Duration::from_secs(20),
            ..KubeletSettings::default()
        };
        self.join_with(roles.iter().map(member)).await;
        self.start(0, json!({"mode": "Observe"})).await;
    }

    /// Creates the mirror pod `etcd-NODE`, with `metadata` laid over kubeadm's.
    async fn run_etcd(&self, node: &str, metadata: Value) {
        let usual = json!({
            "name": format!("etcd-{node}"), "namespace": "kube-system", "labels": {"component": "etcd"},
            "annotations": {"kubernetes.io/config.mirror": "hash"},
        });
        let spec = json!({"nodeName": node, "containers": [{"name": "etcd", "image": "etcd"}]});
        let metadata = manifest::merged(usual, &metadata);
        self.create(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})).await;
    }

    async fn force_reboot(&self, host: &str) -> String {
        self.act(json!({"host": host, "type": "Reboot", "force": true})).await
    }

    /// Checks that `next` lost its power only after the etcd of `last` was Ready in its new boot.
    fn assert_etcd_was_back(&self, last: &str, next: &str) {
        let boot = self.machine(last).state().boot_id.to_string();
        let is_back = |pod: &Pod| {
            let mut containers = pod.status.iter().flat_map(|it| it.container_statuses.iter().flatten());
            pod.name_any() == format!("etcd-{last}")
                && containers
                    .any(|it| it.ready && it.container_id.as_ref().is_some_and(|id| id.contains(&boot)))
        };
        let back = self.witness.history::<Pod>().into_iter().find(|(_, pod)| is_back(pod)).map(|(at, _)| at);
        let cut = self.machine(next).state().writes[0].0;
        assert!(
            back.is_some_and(|back| back < cut),
            "{next} was cut at {cut}, and {last} was back at {back:?}"
        );
    }
}

async fn etcd_and_the_api_servers_each_keep_their_own_majority(world: &mut World) {
    world.start_with_roles(&[ETCD, ETCD, ETCD, API_SERVER, API_SERVER]).await;
    world.server("node-1").kubelet.set_condition("Ready", "False");
    world.pass(5).await;

    let second_member = world.force_reboot("node-2").await;

    world.until_saying("node-2", Reason::ControlPlane, "only 1 of 3 etcd members").await;
    let api_server = world.force_reboot("node-4").await;
    assert_eq!(world.until_finished(&api_server).await, Phase::Succeeded);
    assert_eq!(world.commanded(), ["node-4"]);
    world.server("node-1").kubelet.set_condition("Ready", "True");
    assert_eq!(world.until_finished(&second_member).await, Phase::Succeeded);
}

async fn the_last_api_server_stays_up_beside_a_healthy_etcd(world: &mut World) {
    world.start_with_roles(&[ETCD, ETCD, ETCD, API_SERVER, API_SERVER]).await;
    world.server("node-4").kubelet.set_condition("Ready", "False");
    world.pass(5).await;

    world.force_reboot("node-5").await;

    world.until_saying("node-5", Reason::ControlPlane, "only 0 of 2 API servers").await;
    assert!(world.commanded().is_empty());
}

async fn microk8s_members_are_counted(world: &mut World) {
    world.start_with_roles(&["node.kubernetes.io/microk8s-controlplane"; 3]).await;
    world.server("node-1").kubelet.set_condition("Ready", "False");
    world.pass(5).await;

    world.force_reboot("node-2").await;

    world.until_saying("node-2", Reason::ControlPlane, "only 1 of 3").await;
    assert!(world.commanded().is_empty());
}

async fn openshift_pods_are_counted(world: &mut World) {
    world.start_with_roles(&["node-role.kubernetes.io/master"; 3]).await;
    for (node, namespace, app) in [
        ("node-1", "openshift-etcd", "etcd"),
        ("node-2", "openshift-kube-apiserver", "openshift-kube-apiserver"),
    ] {
        let labels = json!({"component": null, "app": app});
        world
            .run_etcd(node, json!({"namespace": namespace, "labels": labels, "annotations": {UNREADY: ""}}))
            .await;
    }

    world.force_reboot("node-3").await;

    world.until_saying("node-3", Reason::ControlPlane, "only 0 of 3").await;
    assert!(world.commanded().is_empty());
}

async fn a_forced_roll_waits_for_the_etcd_of_the_last_member(world: &mut World) {
    world.start_with_roles(&[API_SERVER; 3]).await;
    for server in &world.servers {
        world.run_etcd(&server.name, json!({})).await;
    }
    let all_run = |world: &World| world.witness.all::<Pod>().iter().all(|pod| running_on(pod).is_some());
    world.until("every etcd runs", all_run).await;
    world.server("node-1").kubelet.configure(|it| it.mirror_pods_stale_for = Duration::from_secs(70));

    world.powerhand(&["reboot", "--force", "node-1", "node-2"]).await;

    world.pass(0).await;
    assert_eq!([world.writes("node-1"), world.writes("node-2")], [[ForceOff, On], [ForceOff, On]]);
    world.assert_etcd_was_back("node-1", "node-2");
}

async fn a_new_controller_waits_for_a_member_that_has_just_rebooted_by_itself(world: &mut World) {
    world.start_with_roles(&[API_SERVER; 3]).await;
    world.run_etcd("node-1", json!({})).await;
    world.controller = None;
    world.pass(5).await;
    world.machine("node-1").start_by_hand();
    world.until("it has booted", |world| world.machine("node-1").state().os == Os::Running).await;

    world.start_controller();
    let action = world.force_reboot("node-2").await;

    assert_eq!(world.until_finished(&action).await, Phase::Succeeded);
    world.assert_etcd_was_back("node-1", "node-2");
}
