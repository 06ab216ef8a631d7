//! `deploy/guard/`, with no controller. The edits are those that the providers' code makes.

use serde_json::{Value, json};

use super::{Server, patch};

const PROTECTED: &str = "is protected";
const NO_VERB: &str = "may not lift the guard";
const APPROVE: &str = "powerhand.io/approve-reprovision";
const KUBELET: &str = "--as system:node:n1 --as-group system:nodes";
const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";
const MACHINE: &str = "machines.cluster.x-k8s.io";
const METAL3_HOST: &str = "baremetalhosts.metal3.io";
const HETZNER_HOST: &str = "hetznerbaremetalhosts.v1beta1.infrastructure.cluster.x-k8s.io";

fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    // Objects named open-* are not protected.
    let mut object = super::object(api_version, kind, name, spec);
    object["metadata"]["labels"] = json!({"powerhand.io/protected": (!name.starts_with("open")).to_string()});
    object
}

pub(super) fn machine(name: &str) -> Value {
    let infrastructure = json!({"apiGroup": INFRASTRUCTURE, "kind": "Metal3Machine", "name": name});
    let spec = json!({"clusterName": "c", "bootstrap": {"dataSecretName": "s"}, "infrastructureRef": infrastructure});
    object("cluster.x-k8s.io/v1beta2", "Machine", name, spec)
}

pub(super) fn metal3_host(name: &str, mut spec: Value) -> Value {
    spec["online"] = true.into();
    object("metal3.io/v1alpha1", "BareMetalHost", name, spec)
}

fn hetzner_host(name: &str) -> Value {
    let status = json!({"errorCount": 0, "hetznerClusterRef": "c", "provisioningState": "provisioned",
        "installImage": install_image()});
    let spec = json!({"serverID": 321, "status": status});
    object(&format!("{INFRASTRUCTURE}/v1beta1"), "HetznerBareMetalHost", name, spec)
}

fn install_image() -> Value {
    json!({"image": {"path": "/root/os.tar.gz"}, "partitions": [{"mount": "/", "fileSystem": "ext4", "size": "all"}]})
}

/// A server with the guard in force, the protected Node n1 and no CRD at all.
fn guarded() -> Server {
    let server = Server::start();
    server.run("apply -k deploy/guard/");
    server.create(&object("v1", "Node", "n1", json!({})));
    server.comes_to_refuse("delete node n1", PROTECTED);
    server.comes_to_refuse(
        &format!("annotate node n1 {APPROVE}={} {KUBELET}", uid(&server, "node/n1")),
        NO_VERB,
    );
    server
}

fn uid(server: &Server, target: &str) -> String {
    server.run(&format!("get {target} -o jsonpath={{.metadata.uid}}"))
}

/// Checks that `line` is refused, and that it goes through after the command which the refusal prints.
#[track_caller]
fn needs_approval(server: &Server, line: &str) {
    let refusal = server.refuses(line, PROTECTED);
    let (_, command) = refusal.split_once("To approve, run: kubectl ").expect(&refusal);
    server.run(command.lines().next().unwrap());
    server.run(line);
}

#[test]
#[ignore = "needs kube-apiserver"]
fn a_protected_node_outlives_everything_but_an_approval() {
    let server = guarded();
    server.create(&object("v1", "Node", "open", json!({})));
    let (own, other) = (uid(&server, "node/n1"), uid(&server, "node/open"));

    server.refuses("delete --raw /api/v1/nodes?labelSelector=powerhand.io/protected=true", PROTECTED);
    server.refuses("delete node n1 --force --grace-period=0", PROTECTED);
    server.refuses("label node n1 powerhand.io/protected-", PROTECTED);
    server.refuses("label node n1 --overwrite powerhand.io/protected=false", PROTECTED);
    for wrong in ["true", "", &other] {
        server.run(&format!("annotate node n1 --overwrite {APPROVE}={wrong}"));
        server.refuses("delete node n1", PROTECTED);
    }
    server.run("annotate node n1 clusterctl.cluster.x-k8s.io/delete-for-move=");
    server.refuses("delete node n1", PROTECTED);

    for path in ["", "/status"] {
        let kubelet_sets = |field: &str, value| {
            let mut node: Value = serde_json::from_str(&server.run("get node n1 -o json")).unwrap();
            node["metadata"][field] = value;
            server.feed(&format!("replace --raw /api/v1/nodes/n1{path} -f - {KUBELET}"), &node.to_string())
        };
        assert!(kubelet_sets("annotations", json!({APPROVE: own})).unwrap_err().contains(NO_VERB));
        assert!(kubelet_sets("labels", json!({})).unwrap_err().contains(PROTECTED));
        kubelet_sets("annotations", json!({"routine": path})).unwrap();
    }
    let ahead = format!("annotate node open {APPROVE}={other} --as system:node:open --as-group system:nodes");
    server.refuses(&ahead, NO_VERB);

    server.run("cordon n1");
    server.run("label node open powerhand.io/protected-");
    server.run("delete node open");

    server.run("create clusterrolebinding ann --clusterrole powerhand-guard-approver --user ann");
    server.comes_to_allow(&format!("annotate node n1 --overwrite {APPROVE}={own} --as ann"));
    server.run(&format!("annotate node n1 {APPROVE}- {KUBELET}"));
    needs_approval(&server, "delete node n1");

    // The approval in a backup names the old UID.
    let mut restored = object("v1", "Node", "n1", json!({}));
    restored["metadata"]["annotations"] = json!({APPROVE: own});
    restored["metadata"]["uid"] = own.into();
    server.create(&restored);
    server.refuses("delete node n1", PROTECTED);
}

#[test]
#[ignore = "needs kube-apiserver and POWERHAND_TEST_DATA"]
fn the_providers_objects_are_guarded_and_their_routine_work_is_not() {
    let server = guarded();
    server.add_neighbours();
    machines(&server);
    provider_machines(&server);
    metal3_hosts(&server);
    hetzner_hosts(&server);
    approvals_lapse(&server);
    clusterctl_move(&server);
    hetzner_status(&server);

    let crd = format!("crd {MACHINE}");
    for container in [crd.as_str(), "namespace doomed"] {
        server.feed("create namespace doomed", "").ok();
        server.run(&format!("label {container} powerhand.io/protected=true"));
        needs_approval(&server, &format!("delete {container} --wait=false"));
    }
}

fn machines(server: &Server) {
    for name in ["m1", "m2", "m3", "open"] {
        server.create(&machine(name));
    }
    server.refuses("delete machines.v1beta1.cluster.x-k8s.io m1", PROTECTED);
    server.run(&patch(&format!("{MACHINE} m1"), json!({"spec": {"providerID": "hcloud://bm-321"}})));
    server.run(&format!("annotate {MACHINE} m1 cluster.x-k8s.io/remediate-machine="));
    server.run(&format!("delete {MACHINE} open"));
    server.refuses("delete --raw /apis/cluster.x-k8s.io/v1beta2/namespaces/default/machines", PROTECTED);
    needs_approval(server, &format!("delete {MACHINE} m1"));
    needs_approval(server, &format!("label {MACHINE} m2 powerhand.io/protected-"));
    server.refuses(&format!("delete {MACHINE} m3"), PROTECTED);
}

/// These get the label from the same template as their Machine, and deleting one deprovisions its host.
fn provider_machines(server: &Server) {
    let manager = "--as system:serviceaccount:capi-system:capi-manager --as-group system:masters";
    let metal3 = json!({"image": {"url": "http://images.invalid/a", "checksum": "0"}});
    for (kind, mut spec) in
        [("Metal3Machine", metal3), ("HetznerBareMetalMachine", json!({"installImage": install_image()}))]
    {
        let version = format!("{INFRASTRUCTURE}/v1beta1");
        server.create(&object(&version, kind, "unused", spec.clone()));
        server.run(&format!("delete {kind} unused"));
        spec["providerID"] = "hcloud://bm-321".into();
        server.create(&object(&version, kind, "used", spec));
        server.refuses(&format!("delete {kind} used"), PROTECTED);
        server.run(&format!("delete {kind} used {manager}"));
    }
}

fn metal3_hosts(server: &Server) {
    let image = json!({"image": {"url": "http://images.invalid/a"}});
    let custom = json!({"customDeploy": {"method": "install_coreos"}});
    let external = json!({"externallyProvisioned": true});
    let wipes = [
        (&image, json!({"image": null})),
        (&image, json!({"image": {"url": ""}})),
        (&image, json!({"image": {"url": "http://images.invalid/b"}})),
        (&custom, json!({"customDeploy": null})),
        (&custom, json!({"customDeploy": {"method": "other"}})),
        (&external, json!({"externallyProvisioned": false})),
        (&external, json!({"externallyProvisioned": null})),
    ];
    for (number, (before, change)) in wipes.into_iter().enumerate() {
        let name = format!("h{number}");
        server.create(&metal3_host(&name, before.clone()));
        needs_approval(server, &patch(&format!("{METAL3_HOST} {name}"), json!({"spec": change})));
    }
    server.create(&metal3_host("open", image.clone()));
    server.run(&patch(&format!("{METAL3_HOST} open"), json!({"spec": {"image": null}})));

    server.create(&metal3_host("fresh", json!({})));
    for routine in [
        json!({"spec": image}),
        json!({"spec": {"consumerRef": {"name": "m"}, "automatedCleaningMode": "disabled", "online": false}}),
        json!({"spec": {"image": {"checksum": "0"}}}),
        json!({"metadata": {"labels": {"cluster.x-k8s.io/cluster-name": "c"}}}),
        json!({"metadata": {"annotations": {"reboot.metal3.io/powerhand": ""}}}),
    ] {
        server.run(&patch(&format!("{METAL3_HOST} fresh"), routine));
    }
    needs_approval(server, &format!("delete {METAL3_HOST} fresh"));
}

fn hetzner_hosts(server: &Server) {
    let newer = HETZNER_HOST.replace("v1beta1", "v1beta2");
    let wipes = [
        (HETZNER_HOST, json!({"maintenanceMode": true})),
        (&newer, json!({"maintenanceMode": true})),
        (HETZNER_HOST, json!({"status": {"installImage": null}})),
        (HETZNER_HOST, json!({"status": null})),
        (HETZNER_HOST, json!({"status": {"provisioningState": "preparing"}})),
    ];
    for (number, (resource, change)) in wipes.into_iter().enumerate() {
        let name = format!("h{number}");
        server.create(&hetzner_host(&name));
        needs_approval(server, &patch(&format!("{resource} {name}"), json!({"spec": change})));
    }
    server.create(&hetzner_host("open"));
    server.run(&patch(
        &format!("{HETZNER_HOST} open"),
        json!({"spec": {"maintenanceMode": true, "status": null}}),
    ));

    server.create(&hetzner_host("busy"));
    let routine =
        json!({"maintenanceMode": false, "status": {"errorCount": 1, "rebooted": true, "nodeBootID": "b"}});
    server.run(&patch(&format!("{HETZNER_HOST} busy"), json!({"spec": routine})));
    needs_approval(server, &format!("delete {HETZNER_HOST} busy"));
}

/// A host outlives its reinstall. Its approval must not, though nobody withdraws it.
fn approvals_lapse(server: &Server) {
    let image = |name: &str| json!({"image": {"url": format!("http://images.invalid/{name}")}});
    let hetzner =
        |image: Value, state: &str| json!({"status": {"installImage": image, "provisioningState": state}});
    let by_provider = ["deprovisioning", ""].map(|state| hetzner(Value::Null, state)).into_iter();
    let by_provider =
        by_provider.chain(["preparing", "provisioned"].map(|state| hetzner(install_image(), state)));
    for (resource, host, wipe, reinstall) in [
        (METAL3_HOST, metal3_host("twice", image("a")), json!({"image": null}), vec![image("a")]),
        (METAL3_HOST, metal3_host("swapped", image("a")), image("b"), vec![]),
        (HETZNER_HOST, hetzner_host("twice"), hetzner(Value::Null, "provisioned"), by_provider.collect()),
    ] {
        server.create(&host);
        let target = format!("{resource} {}", host["metadata"]["name"].as_str().unwrap());
        let edit = |spec: &Value| patch(&target, json!({"spec": spec}));
        server.run(&format!("annotate {target} {APPROVE}={}", uid(server, &target)));
        needs_approval(server, &edit(&wipe));
        reinstall.iter().for_each(|step| drop(server.run(&edit(step))));
        let next_wipe = if resource == METAL3_HOST { json!({"image": null}) } else { wipe };
        server.refuses(&format!("delete {target}"), PROTECTED);
        needs_approval(server, &edit(&next_wipe));
    }

    server.run(&format!("create clusterrole provider --verb get,patch --resource {METAL3_HOST}"));
    server.run("create clusterrolebinding provider --clusterrole provider --user provider");
    let own = uid(server, "bmh/twice");
    for generation in [4, 5] {
        let ahead = format!("annotate bmh twice --overwrite {APPROVE}={own}.{generation} --as provider");
        server.comes_to_refuse(&ahead, NO_VERB);
    }
    server.run("annotate bmh twice routine=work --as provider");
}

/// The provider's conversion webhook does not run here, so v1beta2 keeps its status only as the stored version.
fn hetzner_status(server: &Server) {
    let store = |index, stored| json!({"op": "replace", "path": format!("/spec/versions/{index}/storage"), "value": stored});
    let crd = HETZNER_HOST.replace("v1beta1.", "");
    server.run(&format!("patch crd {crd} --type=json -p {}", json!([store(0, false), store(1, true)])));
    let version = format!("{INFRASTRUCTURE}/v1beta2");
    server.create(&object(&version, "HetznerBareMetalHost", "new", json!({"serverID": 321})));
    let target = format!("{} new", HETZNER_HOST.replace("v1beta1", "v1beta2"));
    let status = |status| patch(&format!("{target} --subresource=status"), json!({"status": status}));
    super::eventually("v1beta2 to be stored", || {
        server.run(&status(json!({"provisioningState": "provisioned"})));
        server.run(&format!("get {target} -o jsonpath={{.status.provisioningState}}")) == "provisioned"
    });
    server.run(&status(json!({"rebooted": true})));
    for wipe in
        [json!({"provisioningState": "deprovisioning"}), json!({"provisioningState": null}), Value::Null]
    {
        server.refuses(&status(wipe), PROTECTED);
    }
    needs_approval(server, &status(json!({"provisioningState": "preparing"})));
}

/// clusterctl replaces the source object's annotations, deletes it and then drops its finalizers.
fn clusterctl_move(server: &Server) {
    let mark = json!([{"op": "add", "path": "/metadata/annotations",
        "value": {"clusterctl.cluster.x-k8s.io/delete-for-move": ""}}]);
    server.run("create clusterrole editor --verb get,patch,delete --resource machines.cluster.x-k8s.io");
    server.run("create clusterrolebinding ed --clusterrole editor --user ed");
    let unentitled = format!("patch {MACHINE} m3 --type=json -p {mark} --as ed");
    server.comes_to_refuse(&unentitled, NO_VERB);

    for (resource, mut source) in [
        (MACHINE, machine("moved")),
        (METAL3_HOST, metal3_host("moved", json!({"image": {"url": "http://images.invalid/a"}}))),
        (HETZNER_HOST, hetzner_host("moved")),
    ] {
        source["metadata"]["finalizers"] = json!(["example.com/provider"]);
        server.create(&source);
        server.run(&format!("patch {resource} moved --type=json -p {mark}"));
        server.run(&format!("delete {resource} moved --wait=false"));
        server.run(&patch(&format!("{resource} moved"), json!({"metadata": {"finalizers": []}})));
        server.refuses(&format!("get {resource} moved"), "NotFound");
    }
}
