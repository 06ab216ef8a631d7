//! One read of all that `doctor` asks about. It stores nothing.

use std::{fmt::Debug, time::Duration};

use futures::{TryFutureExt, future::try_join_all};
use k8s_openapi::api::{
    admissionregistration::v1::ValidatingAdmissionPolicyBinding,
    apps::v1::Deployment,
    authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
    core::v1::Pod,
    rbac::v1::Role,
};
use kube::{
    Api,
    api::{ApiResource, ListParams, ObjectMeta, PartialObjectMeta, PostParams},
    core::GroupVersionKind,
};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    Cluster, Error, call, found,
    objects::pages,
    wire::{Skipped, Wire, meta},
};
use crate::{
    api,
    model::{Host, Meta, Node, Policy, Selector, names},
};

/// The name of the Deployment and of its ServiceAccount.
const CONTROLLER: &str = "powerhand";
const APPROVAL_BINDING: &str = "powerhand-approval";
const SHIPPED_RBAC: &str = include_str!("../../deploy/base/controller-rbac.yaml");
/// Their metadata is small, and there may be 150,000.
const PODS_IN_PAGE: u32 = 5000;
const BETAS: &[&str] = &["v1beta2", "v1beta1"];

/// Something that the user may not be allowed to read.
pub type Seen<T> = Result<T, Error>;

/// The state of an install.
pub struct Survey {
    /// Our CRDs that are not served. With any, there are no hosts or policies below.
    pub missing_crds: Vec<String>,
    /// Every host.
    pub hosts: Vec<Host>,
    /// Every policy.
    pub policies: Vec<Policy>,
    /// Every Node.
    pub nodes: Vec<Node>,
    /// The rights that `deploy/` grants the controller and that it lacks.
    pub denied: Seen<Vec<String>>,
    /// Whether approving a reinstall takes its own verb.
    pub approval_enforced: Seen<bool>,
    /// Whether the controller has that verb.
    pub controller_may_approve: Seen<bool>,
    /// The age of the leader's Lease, if anybody holds it.
    pub leader_silent_for: Seen<Option<Duration>>,
    /// The Deployment's ready replicas.
    pub ready_replicas: Seen<i32>,
    /// Whether the guard is installed.
    pub guard_installed: Seen<bool>,
    /// Protected Metal3 and Hetzner hosts whose approval stands.
    pub standing_approvals: Seen<Vec<String>>,
    /// medik8s's health checks.
    pub node_health_checks: Seen<Vec<HealthCheck>>,
    /// Cluster API's health checks, and the Machines that they apply to.
    pub machine_health_checks: Seen<(Vec<HealthCheck>, Vec<Meta>)>,
    /// Pods on a node that have no controller.
    pub bare_pods: Seen<Vec<String>>,
}

/// A NodeHealthCheck or MachineHealthCheck.
pub struct HealthCheck {
    /// Its name, or `namespace/name`.
    pub name: String,
    /// The Nodes or Machines that it watches.
    pub selector: Selector,
    /// Every repair that it asks for is ours.
    pub hands_over: bool,
}

impl HealthCheck {
    fn read((meta, spec): (Meta, Value)) -> Self {
        // One that cannot be read counts as selecting everything.
        let mut selector: Selector = serde_json::from_value(spec["selector"].clone()).unwrap_or_default();
        if let Some(cluster) = spec["clusterName"].as_str() {
            selector.match_labels.insert("cluster.x-k8s.io/cluster-name".into(), cluster.into());
        }
        let steps = spec["escalatingRemediations"].as_array().into_iter().flatten();
        let templates = steps.chain([&spec]).map(|step| &step["remediationTemplate"]);
        let kinds: Vec<&str> = templates
            .chain([&spec["remediation"]["templateRef"]])
            .filter_map(|to| to["kind"].as_str())
            .collect();
        let hands_over = !kinds.is_empty() && kinds.iter().all(|kind| *kind == "PowerRemediationTemplate");
        Self { name: meta.name, selector, hands_over }
    }
}

impl Cluster {
    /// Reads the state of the install in `namespace`.
    pub async fn survey(&self, namespace: &str) -> Result<Survey, Error> {
        let missing_crds = self.missing_crds().await?;
        let fleet = async {
            if missing_crds.is_empty() {
                tokio::try_join!(self.list(), self.list(), self.list())
            } else {
                Ok(Default::default())
            }
        };
        let approving = ResourceAttributes {
            group: Some("powerhand.io".into()),
            resource: Some("baremetalhosts".into()),
            verb: Some("approve-reprovision".into()),
            ..ResourceAttributes::default()
        };
        let bindings = Api::<ValidatingAdmissionPolicyBinding>::all(self.client.clone());
        let deployments = Api::<Deployment>::namespaced(self.client.clone(), namespace);
        let (
            fleet,
            denied,
            approval,
            may_approve,
            leader_silent_for,
            deployment,
            guard,
            standing,
            of_nodes,
            of_machines,
            pods,
        ) = tokio::join!(
            fleet,
            self.denied(namespace),
            call(|| "read the approval policy".into(), bindings.get_opt(APPROVAL_BINDING)),
            self.controller_may(namespace, approving),
            // Timed at once, since the lists may take minutes.
            self.leader_lease(namespace).map_ok(|lease| lease.silent_for()),
            call(|| "read the controller's Deployment".into(), deployments.get_opt(CONTROLLER)),
            self.has_guard(),
            self.standing_approvals(),
            self.foreign("remediation.medik8s.io", &["v1alpha1"], "NodeHealthCheck", ""),
            self.machine_health_checks(),
            self.bare_pods(),
        );
        let (hosts, policies, nodes) = fleet?;
        Ok(Survey {
            missing_crds,
            hosts,
            policies,
            nodes,
            denied,
            approval_enforced: approval.map(|binding| binding.is_some()),
            controller_may_approve: may_approve,
            leader_silent_for,
            ready_replicas: deployment
                .map(|found| found.and_then(|it| it.status?.ready_replicas).unwrap_or(0)),
            guard_installed: guard,
            standing_approvals: standing,
            node_health_checks: of_nodes.map(|checks| checks.into_iter().map(HealthCheck::read).collect()),
            machine_health_checks: of_machines,
            bare_pods: pods,
        })
    }

    /// By discovery, which is open to every user.
    async fn missing_crds(&self) -> Result<Vec<String>, Error> {
        let discovery = self.client.list_api_group_resources("powerhand.io/v1alpha1");
        let served =
            found(call(|| "reach the cluster".into(), discovery).await)?.unwrap_or_default().resources;
        let is_served = |plural: &str| served.iter().any(|resource| resource.name == plural);
        let missing = api::crds().into_iter().filter(|crd| !is_served(&crd.spec.names.plural));
        Ok(missing.filter_map(|crd| crd.metadata.name).collect())
    }

    async fn denied(&self, namespace: &str) -> Seen<Vec<String>> {
        let review =
            async |(words, right)| Ok((!self.controller_may(namespace, right).await?).then_some(words));
        Ok(try_join_all(shipped_rights(namespace).into_iter().map(review))
            .await?
            .into_iter()
            .flatten()
            .collect())
    }

    async fn controller_may(&self, namespace: &str, right: ResourceAttributes) -> Seen<bool> {
        let groups = [
            "system:authenticated",
            "system:serviceaccounts",
            &format!("system:serviceaccounts:{namespace}"),
        ];
        let spec = SubjectAccessReviewSpec {
            user: Some(format!("system:serviceaccount:{namespace}:{CONTROLLER}")),
            groups: Some(groups.map(Into::into).into()),
            resource_attributes: Some(right),
            ..SubjectAccessReviewSpec::default()
        };
        let (api, params) = (Api::all(self.client.clone()), PostParams::default());
        let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
        let answer = call(|| "ask what the controller may do".into(), api.create(&params, &review)).await?;
        Ok(answer.status.is_some_and(|status| status.allowed))
    }

    /// Another project's objects that have `labels`, in the first of `versions` that is served.
    async fn foreign<Spec: Clone + Debug + Default + DeserializeOwned>(
        &self,
        group: &str,
        versions: &[&str],
        kind: &str,
        labels: &str,
    ) -> Seen<Vec<(Meta, Spec)>> {
        let keep = |wire: Wire<Spec, Skipped>| {
            let name = path(&wire.metadata);
            let is_read = |key: &str| [names::APPROVE_REPROVISION, names::SKIP_REMEDIATION].contains(&key);
            Some((Meta { name, ..meta(wire.metadata, is_read) }, wire.spec))
        };
        for version in versions {
            let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
            let (api, params) =
                (Api::all_with(self.client.clone(), &resource), ListParams::default().labels(labels));
            if let Some(objects) = found(pages(api, &resource.plural, params, keep).await)? {
                return Ok(objects);
            }
        }
        Ok(Vec::new())
    }

    async fn machine_health_checks(&self) -> Seen<(Vec<HealthCheck>, Vec<Meta>)> {
        let (checks, machines) = tokio::try_join!(
            self.foreign("cluster.x-k8s.io", BETAS, "MachineHealthCheck", ""),
            self.foreign::<Skipped>("cluster.x-k8s.io", BETAS, "Machine", ""),
        )?;
        Ok((
            checks.into_iter().map(HealthCheck::read).collect(),
            machines.into_iter().map(|(meta, _)| meta).collect(),
        ))
    }

    async fn standing_approvals(&self) -> Seen<Vec<String>> {
        let protected = format!("{}=true", names::PROTECTED);
        let (metal3, hetzner) = tokio::try_join!(
            self.foreign::<Skipped>("metal3.io", &["v1alpha1"], "BareMetalHost", &protected),
            self.foreign("infrastructure.cluster.x-k8s.io", BETAS, "HetznerBareMetalHost", &protected),
        )?;
        let stands = |meta: &Meta| meta.annotations.get(names::APPROVE_REPROVISION) == Some(&meta.uid);
        Ok(metal3
            .into_iter()
            .chain(hetzner)
            .map(|(meta, _)| meta)
            .filter(stands)
            .map(|meta| meta.name)
            .collect())
    }

    async fn bare_pods(&self) -> Seen<Vec<String>> {
        let running = ListParams::default()
            .fields("spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed")
            .limit(PODS_IN_PAGE);
        let bare = |pod: PartialObjectMeta<Pod>| {
            let controlled =
                pod.metadata.owner_references.iter().flatten().any(|owner| owner.controller == Some(true));
            (!controlled).then(|| path(&pod.metadata))
        };
        pages(Api::all(self.client.clone()), "pods", running, bare).await
    }
}

fn path(metadata: &ObjectMeta) -> String {
    metadata.namespace.iter().chain(&metadata.name).map(String::as_str).collect::<Vec<_>>().join("/")
}

/// Each right in the shipped roles, with its description.
fn shipped_rights(namespace: &str) -> Vec<(String, ResourceAttributes)> {
    let objects: Vec<Value> =
        serde_saphyr::from_multiple(SHIPPED_RBAC).expect("the shipped manifest is YAML");
    let mut rights = Vec::new();
    for mut object in objects {
        // A ClusterRole is a Role with no namespace, and the other objects are Roles with no rules.
        let role =
            serde_json::json!({"metadata": object["metadata"].take(), "rules": object["rules"].take()});
        let role: Role = serde_json::from_value(role).expect("the shipped manifest holds roles");
        let namespace = role.metadata.namespace.map(|own| own.replace(names::NAMESPACE, namespace));
        let place = namespace.as_ref().map(|namespace| format!(" in {namespace}")).unwrap_or_default();
        for rule in role.rules.unwrap_or_default() {
            for (path, verb) in rule
                .resources
                .iter()
                .flatten()
                .flat_map(|path| rule.verbs.iter().map(move |verb| (path, verb)))
            {
                let mut parts = path.split('/').map(String::from);
                let right = ResourceAttributes {
                    group: rule.api_groups.iter().flatten().next().cloned(),
                    resource: parts.next(),
                    subresource: parts.next(),
                    name: rule.resource_names.iter().flatten().next().cloned(),
                    namespace: namespace.clone(),
                    verb: Some(verb.clone()),
                    ..ResourceAttributes::default()
                };
                rights.push((format!("{verb} {path}{place}"), right));
            }
        }
    }
    rights
}
