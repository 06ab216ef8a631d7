//! What `doctor` reads of other projects: health checks, Machines, hosts and Hetzner's cloud controller.

use kube::{
    Api,
    api::{ApiResource, DynamicObject, ListParams},
    core::GroupVersionKind,
};
use serde_json::Value;

use super::{Fetched, path};
use crate::{
    cluster::{
        Cluster, found,
        neighbours::{BETAS, CLUSTER_API, PROVIDERS},
        objects::pages,
        wire::meta,
    },
    model::{Meta, Selector, names},
};

/// KubeadmControlPlane sets this hook if it removes an etcd member only after the Machine's deletion.
const ETCD_HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/kcp-cleanup";
/// Cluster API deletes a Machine on which both of these conditions are False.
const DELETION_MARKS: [&str; 2] = ["HealthCheckSucceeded", "OwnerRemediated"];
/// Each API version keeps the other's conditions as well, in a list of their own.
const CONDITION_LISTS: [&str; 3] =
    ["/status/conditions", "/status/deprecated/v1beta1/conditions", "/status/v1beta2/conditions"];

/// A NodeHealthCheck or MachineHealthCheck.
pub(crate) struct HealthCheck {
    /// Its name, or `namespace/name`.
    pub name: String,
    /// The Nodes or Machines that it watches.
    pub selector: Selector,
    /// It hands every repair to powerhand.
    pub hands_over: bool,
}

/// A Cluster API Machine.
pub(crate) struct ListedMachine {
    pub meta: Meta,
    /// The API version in which it was read.
    pub version: String,
    /// If it is marked for deletion: the JSON pointer and type of each condition that says so, in order.
    pub deletion_marks: Vec<(String, &'static str)>,
    /// Its etcd member would be removed before its deletion is asked for.
    pub leaves_etcd_first: bool,
}

/// A workload that runs Hetzner's cloud controller with Robot support.
pub(crate) struct CloudController {
    /// Deployment or DaemonSet.
    pub kind: &'static str,
    /// Its `namespace/name`.
    pub name: String,
    /// The JSON pointer of the controller's container.
    pub container: String,
    /// That container's command.
    pub command: Vec<String>,
    pub args: Vec<String>,
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// An object's metadata, and the rest of it.
fn parts(object: DynamicObject) -> (Meta, Value) {
    let name = path(&object.metadata);
    let is_read = |key: &str| [names::SKIP_REMEDIATION, ETCD_HOOK].contains(&key);
    (Meta { name, ..meta(object.metadata, is_read) }, object.data)
}

fn health_check(_: &str, object: DynamicObject) -> Option<HealthCheck> {
    let (meta, data) = parts(object);
    let spec = &data["spec"];
    // A selector that cannot be read counts as selecting everything.
    let mut selector: Selector = serde_json::from_value(spec["selector"].clone()).unwrap_or_default();
    if let Some(cluster) = spec["clusterName"].as_str() {
        selector.match_labels.insert("cluster.x-k8s.io/cluster-name".into(), cluster.into());
    }
    let templates =
        items(&spec["escalatingRemediations"]).chain([spec]).map(|step| &step["remediationTemplate"]);
    let kinds: Vec<&str> =
        templates.chain([&spec["remediation"]["templateRef"]]).filter_map(|to| to["kind"].as_str()).collect();
    let hands_over = !kinds.is_empty() && kinds.iter().all(|kind| *kind == "PowerRemediationTemplate");
    Some(HealthCheck { name: meta.name, selector, hands_over })
}

fn machine(version: &str, object: DynamicObject) -> Option<ListedMachine> {
    let (meta, data) = parts(object);
    let marks = CONDITION_LISTS.map(|list| {
        let conditions = data.pointer(list).into_iter().flat_map(items).enumerate();
        let mark = |(index, condition): (usize, &Value)| {
            let kind = DELETION_MARKS.into_iter().find(|kind| condition["type"] == *kind)?;
            (condition["status"] == "False").then(|| (format!("{list}/{index}"), kind))
        };
        conditions.filter_map(mark).collect::<Vec<_>>()
    });
    let is_marked = marks.iter().any(|list| list.len() == DELETION_MARKS.len());
    let is_kubeadm_member = meta.labels.get("cluster.x-k8s.io/control-plane").is_some()
        && data["spec"]["bootstrap"]["configRef"]["kind"] == "KubeadmConfig";
    Some(ListedMachine {
        version: version.into(),
        deletion_marks: if is_marked { marks.concat() } else { Vec::new() },
        leaves_etcd_first: is_kubeadm_member && meta.annotations.get(ETCD_HOOK).is_none(),
        meta,
    })
}

/// The name of a provider's host whose approval is good. `deploy/guard/protection.yaml` has the rule.
fn approved_host(_: &str, DynamicObject { metadata, .. }: DynamicObject) -> Option<String> {
    let approval = metadata.annotations.as_ref()?.get(names::APPROVE_REPROVISION)?;
    (*approval == format!("{}.{}", metadata.uid.as_ref()?, metadata.generation?)).then(|| path(&metadata))
}

fn cloud_controller(kind: &'static str, workload: DynamicObject) -> Option<CloudController> {
    const CONTAINERS: &str = "/spec/template/spec/containers";
    let uses_robot = |container: &Value| {
        container["image"].as_str().is_some_and(|image| image.contains("hcloud-cloud-controller-manager"))
            && items(&container["env"]).any(|it| it["name"] == "ROBOT_ENABLED" && it["value"] != "false")
    };
    let (index, container) =
        items(workload.data.pointer(CONTAINERS)?).enumerate().find(|(_, container)| uses_robot(container))?;
    let [command, args] =
        ["command", "args"].map(|field| serde_json::from_value(container[field].clone()).unwrap_or_default());
    let container = format!("{CONTAINERS}/{index}");
    Some(CloudController { kind, name: path(&workload.metadata), container, command, args })
}

impl Cluster {
    /// Lists the objects that have `labels` in the first of `versions` that is served, and keeps
    /// what `keep` makes of that version and each object.
    async fn foreign<T>(
        &self,
        (group, versions, kind): (&str, &[&str], &str),
        labels: &str,
        keep: impl Fn(&str, DynamicObject) -> Option<T>,
    ) -> Fetched<Vec<T>> {
        for version in versions {
            let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
            let (api, params) =
                (Api::all_with(self.client.clone(), &resource), ListParams::default().labels(labels));
            if let Some(objects) = found(pages(api, &resource.plural, params, |it| keep(version, it)).await)?
            {
                return Ok(objects);
            }
        }
        Ok(Vec::new())
    }

    pub(super) async fn node_health_checks(&self) -> Fetched<Vec<HealthCheck>> {
        self.foreign(("remediation.medik8s.io", &["v1alpha1"], "NodeHealthCheck"), "", health_check).await
    }

    pub(super) async fn machine_health_checks(&self) -> Fetched<Vec<HealthCheck>> {
        self.foreign((CLUSTER_API, BETAS, "MachineHealthCheck"), "", health_check).await
    }

    pub(super) async fn machines(&self) -> Fetched<Vec<ListedMachine>> {
        self.foreign((CLUSTER_API, BETAS, "Machine"), "", machine).await
    }

    pub(super) async fn standing_approvals(&self) -> Fetched<Vec<String>> {
        let protected = format!("{}=true", names::PROTECTED);
        let (metal3, hetzner) = tokio::try_join!(
            self.foreign(("metal3.io", &["v1alpha1"], "BareMetalHost"), &protected, approved_host),
            self.foreign((PROVIDERS, BETAS, "HetznerBareMetalHost"), &protected, approved_host),
        )?;
        Ok([metal3, hetzner].concat())
    }

    pub(super) async fn cloud_controllers(&self) -> Fetched<Vec<CloudController>> {
        let mut all = Vec::new();
        for kind in ["Deployment", "DaemonSet"] {
            all.extend(self.foreign(("apps", &["v1"], kind), "", |_, it| cloud_controller(kind, it)).await?);
        }
        Ok(all)
    }
}
