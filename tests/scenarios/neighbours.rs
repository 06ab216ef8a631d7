//! Metal3, Cluster API and medik8s, through stand-ins that do what their source does.

use std::time::Duration;

use k8s_openapi::api::{admissionregistration::v1::ValidatingAdmissionPolicyBinding, core::v1::Node};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, Patch},
    core::GroupVersionKind,
};
use powerhand::{
    api::{BareMetalHost, PowerRemediation},
    mock::{
        KubeletSettings, Machine, Supply,
        Write::{ForceOff, On, Shutdown},
        fleet::{PASSWORD, manifest},
    },
    model::{
        ConditionStatus, HostState, PROTECTED, Reason, Step,
        names::{self, MACHINE, MACHINE_NAMESPACE, METAL3_HOLD, REMEDIATION_NODE},
    },
};
use serde_json::{Value, json};

use crate::harness::{Cluster, World};

scenarios!(
    a_metal3_host_stays_off_while_we_hold_it_and_keeps_its_spec,
    a_health_checkers_request_is_one_more_condition_however_it_names_the_node,
    a_request_for_another_clusters_machine_leaves_our_node_of_that_name_alone,
    the_protected_condition_says_what_the_guard_covers,
);

/// Installs a neighbour's CRD: its own on a real API server, and a bare one on the embedded cluster.
async fn install(world: &World, group: &str, version: &str, kind: &str) -> Api<DynamicObject> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
    let name = format!("{}.{group}", resource.plural);
    if world.cluster == Cluster::Real {
        let data = std::env::var("POWERHAND_TEST_DATA").expect("POWERHAND_TEST_DATA names the public data");
        let file = format!("{data}/crds/{group}_{}.yaml", resource.plural);
        world.kubectl(&["apply", "--server-side", "-f", &file], "").await.unwrap();
        world.kubectl(&["wait", "--for=condition=Established", "crd", &name], "").await.unwrap();
    } else {
        let versions = json!([{"name": version, "served": true, "storage": true}]);
        let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": resource.plural}, "versions": versions});
        let (api_version, kind) = ("apiextensions.k8s.io/v1", "CustomResourceDefinition");
        world
            .create(
                json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}),
            )
            .await;
    }
    world.admin.api(Some("metal3"), &resource)
}

async fn create_namespace(world: &World) {
    world.create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "metal3"}})).await;
}

/// Drives power back to `spec.online`, unless a keyed reboot annotation keeps the host off. The
/// real one looks every minute; this one every 15 s.
async fn revert_outside_power_changes(hosts: Api<DynamicObject>, machine: Machine) {
    loop {
        machine.clock().sleep(Duration::from_secs(15)).await;
        let host = hosts.get("r1").await.unwrap();
        let held = host.annotations().keys().any(|key| key.starts_with("reboot.metal3.io/"));
        let supply = machine.state().supply;
        match (held, supply) {
            (true, Supply::On) => machine.lose_power(),
            (false, Supply::Off) => machine.start_by_hand(),
            _ => {}
        }
    }
}

async fn a_metal3_host_stays_off_while_we_hold_it_and_keeps_its_spec(world: &mut World) {
    create_namespace(world).await;
    let hosts = install(world, "metal3.io", "v1alpha1", "BareMetalHost").await;
    if world.cluster == Cluster::Real {
        world.kubectl(&["apply", "-k", "deploy/metal3"], "").await.unwrap();
    }
    world
        .join_with([KubeletSettings {
            provider_id: Some("metal3://metal3/r1/r1".into()),
            ..Default::default()
        }])
        .await;
    let bmc = &world.server("node-1").bmc;
    let secret = manifest::secret("r1", &bmc.credentials().username, &format!(" {PASSWORD}\n"));
    world.create(manifest::merged(secret, &json!({"metadata": {"namespace": "metal3"}}))).await;
    let spec = json!({
        "online": true, "image": {"url": "http://127.0.0.1/os.img"},
        "bmc": {"address": bmc.spec().address, "credentialsName": "r1", "disableCertificateVerification": true},
    });
    let metadata = json!({"name": "r1", "namespace": "metal3", "annotations": {"theirs": "stays"}});
    world.create(json!({"apiVersion": "metal3.io/v1alpha1", "kind": "BareMetalHost", "metadata": metadata, "spec": spec})).await;
    let before = hosts.get("r1").await.unwrap();
    world.enrol_all().await;
    world.govern(json!({"repair": {"backoff": {"initial": "1h", "max": "1h"}}})).await;
    world.start_controller();
    world.until_waiting("node-1", Reason::Metal3Unlinked).await;
    let change = async |spec: Value| {
        world.admin.patch::<BareMetalHost>("node-1", json!({"spec": spec})).await.unwrap()
    };
    change(json!({"metal3Detached": true})).await;
    world.until_all_healthy().await;
    change(json!({"bmc": null, "metal3Detached": null, "metal3Host": "metal3/r1"})).await;
    world.pass(15).await;
    world.until_all_healthy().await;

    world.machine("node-1").hang();
    world.until_step("node-1", Step::BackOff).await;
    tokio::spawn(revert_outside_power_changes(hosts.clone(), world.machine("node-1").clone()));
    world.pass(50).await;

    assert_eq!(world.machine("node-1").state().boots, 0);
    assert_eq!(hosts.get("r1").await.unwrap().annotations()[METAL3_HOLD], r#"{"mode":"hard"}"#);
    world.change_policy(json!({"repair": {"backoff": {"max": "1s"}}})).await;
    world.until_repaired("node-1").await;
    world.pass(20).await;
    assert_eq!((world.writes("node-1")[0].clone(), world.machine("node-1").state().boots), (ForceOff, 1));
    let after = hosts.get("r1").await.unwrap();
    assert_eq!(
        (after.data["spec"].to_string(), after.annotations()),
        (before.data["spec"].to_string(), before.annotations())
    );
    assert_eq!(after.metadata.generation, before.metadata.generation);
}

async fn a_health_checkers_request_is_one_more_condition_however_it_names_the_node(world: &mut World) {
    world.start(4, json!({"limits": {"maxUnhealthy": 3, "maxUnavailable": 3}})).await;
    let machine = json!({"metadata": {"annotations": {MACHINE: "workers-x7", MACHINE_NAMESPACE: "default"}}});
    world.admin.patch::<Node>("node-3", machine).await.unwrap();
    let requests = [
        ("node-1", json!({})),
        ("node-2-r4nd0m", json!({REMEDIATION_NODE: "node-2"})),
        ("workers-x7", json!({})),
        ("stranger", json!({})),
    ];

    for (name, annotations) in &requests {
        let metadata = json!({"name": name, "namespace": "default", "annotations": annotations});
        world.create(json!({"apiVersion": "powerhand.io/v1alpha1", "kind": "PowerRemediation", "metadata": metadata})).await;
    }

    for name in ["node-1", "node-2", "node-3"] {
        world.until("it is rebooted", |world| world.writes(name) == [Shutdown, On]).await;
    }
    // A checker that is slow to withdraw its request gets no second reboot.
    world.pass(50).await;
    assert_eq!(
        world.servers.iter().map(|server| server.machine.state().boots).collect::<Vec<_>>(),
        [1, 1, 1, 0]
    );
    let api = world.admin.api(Some("default"), &ApiResource::erase::<PowerRemediation>(&()));
    for ((name, _), expected) in
        requests.iter().zip([json!("True"), json!("True"), json!("True"), Value::Null])
    {
        let conditions = api.get(name).await.unwrap().data["status"]["conditions"].clone();
        let succeeded =
            conditions.as_array().unwrap().iter().find(|condition| condition["type"] == "Succeeded");
        assert_eq!(
            succeeded.map_or(Value::Null, |condition| condition["status"].clone()),
            expected,
            "{name}"
        );
        api.delete(name, &Default::default()).await.unwrap();
    }
    world.until_all_healthy().await;
}

async fn a_request_for_another_clusters_machine_leaves_our_node_of_that_name_alone(world: &mut World) {
    world.start(3, json!({"limits": {"maxUnhealthy": 3, "maxUnavailable": 3}})).await;
    for (node, namespace) in [("node-2", "ours"), ("node-3", "default")] {
        let machine = json!({"metadata": {"annotations": {MACHINE: node, MACHINE_NAMESPACE: namespace}}});
        world.admin.patch::<Node>(node, machine).await.unwrap();
    }
    for (name, cluster) in [("node-1", "theirs"), ("node-2", "theirs"), ("node-3", "ours")] {
        let labels = json!({"cluster.x-k8s.io/cluster-name": cluster});
        let metadata = json!({"name": name, "namespace": "default", "labels": labels});
        world.create(json!({"apiVersion": "powerhand.io/v1alpha1", "kind": "PowerRemediation", "metadata": metadata})).await;
    }

    world.until("our own Machine is rebooted", |world| world.writes("node-3") == [Shutdown, On]).await;

    let api = world.admin.api(Some("default"), &ApiResource::erase::<PowerRemediation>(&()));
    for name in ["node-1", "node-2"] {
        assert_eq!(world.writes(name), []);
        assert_eq!(api.get(name).await.unwrap().data["status"]["conditions"][0]["reason"], "NoHost");
    }
}

async fn the_protected_condition_says_what_the_guard_covers(world: &mut World) {
    world.start(1, json!({})).await;
    let says = async |truth: ConditionStatus, reason: &str| {
        let holds = |world: &World| {
            world
                .host("node-1")
                .condition(PROTECTED)
                .is_some_and(|it| (it.status, &*it.reason) == (truth, reason))
        };
        world.until(&format!("Protected is {reason}"), holds).await;
    };
    let label = json!({"metadata": {"labels": {names::PROTECTED: "true"}}});
    says(ConditionStatus::False, "GuardMissing").await;

    if world.cluster == Cluster::Real {
        world.kubectl(&["apply", "-k", "deploy/guard"], "").await.unwrap();
    } else {
        let list: Value = serde_saphyr::from_str(include_str!("../../deploy/guard/protection.yaml")).unwrap();
        let more: Vec<Value> =
            serde_saphyr::from_multiple(include_str!("../../deploy/guard/approval.yaml")).unwrap();
        for part in
            list["items"].as_array().unwrap().iter().chain(&more).filter(|part| part["kind"] != "ClusterRole")
        {
            world.create(part.clone()).await;
        }
    }
    says(ConditionStatus::False, "NodeUnlabelled").await;
    world.admin.patch::<Node>("node-1", label.clone()).await.unwrap();
    says(ConditionStatus::True, "Guarded").await;
    let providers_binding = async |action: &str| {
        let change = json!({"spec": {"validationActions": [action]}});
        world
            .admin
            .patch::<ValidatingAdmissionPolicyBinding>("powerhand-guard-providers", change)
            .await
            .unwrap();
    };
    providers_binding("Warn").await;
    says(ConditionStatus::False, "GuardMissing").await;
    providers_binding("Deny").await;
    let detached = async |detached: bool| {
        world
            .admin
            .patch::<BareMetalHost>("node-1", json!({"spec": {"metal3Detached": detached}}))
            .await
            .unwrap();
    };
    detached(true).await;
    says(ConditionStatus::Unknown, "MachineElsewhere").await;
    detached(false).await;
    says(ConditionStatus::True, "Guarded").await;
    world
        .admin
        .patch::<Node>(
            "node-1",
            json!({"metadata": {"annotations": {MACHINE: "m1", MACHINE_NAMESPACE: "metal3"}}}),
        )
        .await
        .unwrap();
    says(ConditionStatus::Unknown, "MachineElsewhere").await;

    create_namespace(world).await;
    let machines = install(world, "cluster.x-k8s.io", "v1beta2", "Machine").await;
    let infrastructure =
        json!({"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "Metal3Machine", "name": "m1"});
    let spec = json!({"clusterName": "c", "bootstrap": {"dataSecretName": "s"}, "infrastructureRef": infrastructure});
    let metadata = json!({"name": "m1", "namespace": "metal3"});
    world.create(json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Machine", "metadata": metadata, "spec": spec})).await;
    says(ConditionStatus::False, "MachineUnlabelled").await;
    machines.patch("m1", &Default::default(), &Patch::Merge(&label)).await.unwrap();
    says(ConditionStatus::True, "Guarded").await;

    let group = "infrastructure.cluster.x-k8s.io";
    install(world, group, "v1beta1", "HetznerBareMetalMachine").await;
    let hosts = install(world, group, "v1beta1", "HetznerBareMetalHost").await;
    let annotations = json!({format!("{group}/HetznerBareMetalHost"): "metal3/bm-1"});
    let image = json!({"image": {"path": "/root/os.tar.gz"}, "partitions": [{"mount": "/", "fileSystem": "ext4", "size": "all"}]});
    for (kind, name, spec) in [
        ("HetznerBareMetalMachine", "m1", json!({"installImage": image})),
        ("HetznerBareMetalHost", "bm-1", json!({"serverID": 321})),
    ] {
        let metadata = json!({"name": name, "namespace": "metal3", "annotations": annotations});
        world.create(json!({"apiVersion": format!("{group}/v1beta1"), "kind": kind, "metadata": metadata, "spec": spec})).await;
    }
    let at_hetzner = json!({"spec": {"infrastructureRef": {"kind": "HetznerBareMetalMachine"}}});
    machines.patch("m1", &Default::default(), &Patch::Merge(at_hetzner)).await.unwrap();
    says(ConditionStatus::False, "MachineUnlabelled").await;
    let message = world.host("node-1").condition(PROTECTED).unwrap().message.clone();
    assert!(message.contains("HetznerBareMetalHost metal3/bm-1"), "{message}");
    hosts.patch("bm-1", &Default::default(), &Patch::Merge(label)).await.unwrap();
    says(ConditionStatus::True, "Guarded").await;
    assert_eq!(world.host("node-1").state, Some(HostState::Healthy));
}
