//! Pods. They are listed for one node when needed, and never watched.

use std::{collections::BTreeMap, time::Duration};

use futures::{FutureExt, future::select_ok};
use k8s_openapi::api::core::v1 as core;
use kube::{
    Api,
    api::{ListParams, Patch, PostParams},
    core::Status,
};
use serde_json::json;

use super::{CALL_LIMIT, Cluster, Error, call, call_within, with_read_limit};
use crate::model::{Pod, names, printable};

/// The reason in the `DisruptionTarget` condition of a pod that we evacuate.
const EVACUATED: &str = "DeletionByPowerhand";
/// An API server gives up on a list after a minute.
const LIST_LIMIT: Duration = Duration::from_secs(60);
/// With an etcd older than 3.4.31 or 3.5.13, a consistent list reads every pod of the cluster. If the list
/// takes longer than this, the API server's cache is asked too, though it may be a moment behind.
const ASK_CACHE_AFTER: Duration = Duration::from_millis(500);
/// The API server waits 10 s by default for an admission webhook that does not answer.
const PAST_USUAL_WEBHOOK: Duration = Duration::from_secs(15);

/// Whether it is etcd or an API server, as kubeadm, RKE2, Talos and OpenShift label them.
fn serves_control_plane(namespace: &str, labels: &BTreeMap<String, String>) -> bool {
    let is = |key: &str, name: &str| labels.get(key).is_some_and(|value| value == name);
    match namespace {
        "kube-system" => {
            ["etcd", "kube-apiserver"].iter().any(|name| is("component", name) || is("k8s-app", name))
        }
        "openshift-etcd" => is("app", "etcd"),
        "openshift-kube-apiserver" => is("app", "openshift-kube-apiserver"),
        _ => false,
    }
}

fn tolerates_out_of_service(toleration: &core::Toleration, effect: &str) -> bool {
    let is = |value: &Option<String>, wanted: &str| {
        value.as_deref().is_none_or(|value| value.is_empty() || value == wanted)
    };
    let exists = toleration.operator.as_deref() == Some("Exists");
    is(&toleration.key, names::OUT_OF_SERVICE)
        && is(&toleration.effect, effect)
        && (exists || toleration.value.as_deref() == Some("nodeshutdown"))
}

fn to_model(pod: core::Pod) -> Pod {
    let (metadata, spec, status) =
        (pod.metadata, pod.spec.unwrap_or_default(), pod.status.unwrap_or_default());
    let tolerations =
        |effect| spec.tolerations.iter().flatten().filter(move |it| tolerates_out_of_service(it, effect));
    let tolerates = |effect| tolerations(effect).next().is_some();
    let condition =
        |kind| status.conditions.iter().flatten().find(|it| it.type_ == kind && it.status == "True");
    let evacuated = condition("DisruptionTarget").is_some_and(|it| it.reason.as_deref() == Some(EVACUATED));
    let pending = status.phase.as_deref() == Some("Pending");
    // The scheduler's binding sets PodScheduled. A pod that was created with `nodeName` gets it only from a
    // kubelet.
    let names_its_node = pending && condition("PodScheduled").is_none();
    let is_mirror =
        metadata.annotations.iter().flatten().any(|(key, _)| key == "kubernetes.io/config.mirror");
    let owner = metadata.owner_references.into_iter().flatten().find(|owner| owner.controller == Some(true));
    let namespace = metadata.namespace.unwrap_or_default();
    Pod {
        serves_control_plane: serves_control_plane(&namespace, &metadata.labels.unwrap_or_default()),
        namespace,
        name: metadata.name.unwrap_or_default(),
        uid: metadata.uid.unwrap_or_default(),
        controller: owner.filter(|_| !is_mirror).map(|owner| (owner.kind, owner.name)),
        ready: condition("Ready").is_some(),
        mirror_version: metadata
            .resource_version
            .filter(|_| is_mirror)
            .and_then(|version| version.parse().ok()),
        pending,
        finished: matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")) && !evacuated,
        terminating: metadata.deletion_timestamp.is_some(),
        released: metadata.deletion_timestamp.is_some()
            && metadata.deletion_grace_period_seconds.is_none_or(|seconds| seconds == 0),
        has_finalizer: metadata
            .finalizers
            .iter()
            .flatten()
            .any(|name| name != "batch.kubernetes.io/job-tracking"),
        stays_on_dead_node: tolerations("NoExecute").any(|it| it.toleration_seconds.is_none()),
        tolerates_no_schedule: tolerates("NoSchedule"),
        ignores_taints: names_its_node || (tolerates("NoSchedule") && tolerates("NoExecute")),
    }
}

/// A pod that is gone, or has been replaced under its name, needs nothing more.
fn unless_gone<T>(result: Result<T, Error>) -> Result<(), Error> {
    match result {
        Err(error) if !error.is_not_found() && !error.is_conflict() => Err(error),
        _ => Ok(()),
    }
}

impl Cluster {
    /// The pods bound to a node.
    pub(crate) async fn pods_on(&self, node: &str) -> Result<Vec<Pod>, Error> {
        let (api, params) = (
            Api::<core::Pod>::all(self.client.clone()),
            ListParams::default().fields(&format!("spec.nodeName={node}")),
        );
        let cached = async {
            tokio::time::sleep(ASK_CACHE_AFTER).await;
            api.list(&params.clone().match_any()).await
        };
        let first = with_read_limit(LIST_LIMIT, select_ok([api.list(&params).boxed(), cached.boxed()]));
        let (list, _) =
            call_within(LIST_LIMIT, || format!("read the pods of the Node {node}"), first).await?;
        Ok(list.items.into_iter().map(to_model).collect())
    }

    /// Marks a pod as failed through no fault of its own, by UID, as Kubernetes does for a lost node.
    /// A Job's `podFailurePolicy` waits for that phase, and reads that condition.
    pub(crate) async fn mark_disrupted(&self, pod: &Pod) -> Result<(), Error> {
        if pod.finished {
            return Ok(());
        }
        let api = Api::<core::Pod>::namespaced(self.client.clone(), &pod.namespace);
        let condition = json!({
            "type": "DisruptionTarget", "status": "True", "reason": EVACUATED,
            "message": "powerhand: its node is off, and out of service",
            "lastTransitionTime": format!("{:.0}", jiff::Timestamp::now()),
        });
        let status = json!({"phase": "Failed", "conditions": [condition]});
        let (params, patch) =
            (Default::default(), Patch::Strategic(json!({"metadata": {"uid": pod.uid}, "status": status})));
        let doing = || format!("mark the pod {} as failed", pod.path());
        unless_gone(call(doing, api.patch_status(&pod.name, &params, &patch)).await)
    }

    /// Force-deletes a pod, by UID.
    ///
    /// A kubelet never restarts a pod that `has_ended`. Deleting such a pod is safe even if the node is back
    /// by then, so the call may take longer.
    pub(crate) async fn force_delete(&self, pod: &Pod, has_ended: bool) -> Result<(), Error> {
        let api = Api::<core::Pod>::namespaced(self.client.clone(), &pod.namespace);
        let preconditions = kube::api::Preconditions { uid: Some(pod.uid.clone()), resource_version: None };
        let params = kube::api::DeleteParams::default().grace_period(0).preconditions(preconditions);
        let limit = if has_ended { CALL_LIMIT } else { PAST_USUAL_WEBHOOK };
        let doing = || format!("delete the pod {}", pod.path());
        unless_gone(call_within(limit, doing, api.delete(&pod.name, &params)).await)
    }

    /// Evicts a pod by UID, or with `dry_run` only asks whether it could. Returns the reason if a disruption
    /// budget or anything else refuses.
    pub(crate) async fn evict(&self, pod: &Pod, dry_run: bool) -> Result<Option<String>, Error> {
        let api = Api::<core::Pod>::namespaced(self.client.clone(), &pod.namespace);
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        });
        let params = PostParams { dry_run, ..PostParams::default() };
        let evict = async {
            match api.create_subresource::<_, Status>("eviction", &pod.name, &params, &eviction).await {
                Err(kube::Error::Api(status)) if ![404, 409].contains(&status.code) => {
                    // The cause names the budget; the message does not.
                    let cause = status
                        .details
                        .as_ref()
                        .and_then(|details| details.causes.first())
                        .map(|cause| &cause.message);
                    Ok(Some(printable(
                        cause.filter(|cause| !cause.is_empty()).unwrap_or(&status.message),
                        150,
                    )))
                }
                Err(kube::Error::Api(_)) => Ok(None),
                result => result.map(|_| None),
            }
        };
        call(|| format!("evict the pod {}", pod.path()), evict).await
    }
}
