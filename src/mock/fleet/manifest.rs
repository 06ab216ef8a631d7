//! The objects that the demo and the tests create, as a user would write them.

use serde_json::{Value, json};

use crate::model::names::NAMESPACE;

/// `base` with a merge patch laid over it.
pub fn merged(mut base: Value, patch: &Value) -> Value {
    json_patch::merge(&mut base, patch);
    base
}

/// One of our cluster-scoped resources.
pub fn ours(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "powerhand.io/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// A login, in the controller's namespace.
pub fn secret(name: &str, username: &str, password: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": NAMESPACE},
        "stringData": {"username": username, "password": password},
    })
}

/// A StatefulSet in `default` whose one pod, `NAME-0`, has the label `app: NAME`. It runs on `node`
/// if it can, and elsewhere if not.
pub fn stateful_set(name: &str, node: &str) -> Value {
    let wish = json!({"weight": 100, "preference": on_node(node)});
    json!({
        "apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": name, "namespace": "default"},
        "spec": {
            "replicas": 1, "podManagementPolicy": "Parallel", "selector": {"matchLabels": {"app": name}},
            "template": {
                "metadata": {"labels": {"app": name}},
                "spec": {
                    "containers": [{"name": "main", "image": "registry.example/main"}],
                    "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [wish]}},
                },
            },
        },
    })
}

/// A local volume `NAME` on `node`, its claim `data-NAME-0`, and a [`stateful_set`] that uses them.
pub fn database(name: &str, node: &str) -> [Value; 3] {
    let claim = json!({
        "accessModes": ["ReadWriteOnce"], "storageClassName": "local", "resources": {"requests": {"storage": "1Gi"}},
    });
    let template = json!({"metadata": {"name": "data"}, "spec": claim});
    [
        json!({
            "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name},
            "spec": {
                "accessModes": ["ReadWriteOnce"], "storageClassName": "local", "capacity": {"storage": "1Gi"},
                "local": {"path": format!("/mnt/{name}")},
                "claimRef": {"namespace": "default", "name": format!("data-{name}-0")},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [on_node(node)]}},
            },
        }),
        json!({
            "apiVersion": "v1", "kind": "PersistentVolumeClaim",
            "metadata": {"name": format!("data-{name}-0"), "namespace": "default"},
            "spec": merged(claim, &json!({"volumeName": name})),
        }),
        merged(stateful_set(name, node), &json!({"spec": {"volumeClaimTemplates": [template]}})),
    ]
}

/// A disruption budget in `default` for the pods with the label `app: APP`.
pub fn budget(name: &str, app: &str, min_available: u32) -> Value {
    json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": name, "namespace": "default"},
        "spec": {"minAvailable": min_available, "selector": {"matchLabels": {"app": app}}},
    })
}

fn on_node(node: &str) -> Value {
    json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]})
}
