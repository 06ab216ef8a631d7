//! The objects of Metal3, Cluster API, its Hetzner provider and the guard.

use std::fmt::Debug;

use futures::future::try_join_all;
use kube::{api::ApiResource, core::GroupVersionKind};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    Cluster, Error, Kind, call, found,
    objects::split,
    wire::{Skipped, Wire, meta},
};
use crate::model::{BmcSpec, Meta, Metal3Hold, Metal3Mode, names};

/// The API group of Cluster API.
pub(super) const CLUSTER_API: &str = "cluster.x-k8s.io";
/// The API group of its providers.
pub(super) const PROVIDERS: &str = "infrastructure.cluster.x-k8s.io";
/// The versions that those groups may serve, newest first.
pub(super) const BETAS: &[&str] = &["v1beta2", "v1beta1"];
/// Annotation on a HetznerBareMetalMachine: its host, as `namespace/name`.
const HETZNER_HOST: &str = "infrastructure.cluster.x-k8s.io/HetznerBareMetalHost";

const POLICY: &str = "ValidatingAdmissionPolicy";
const BINDING: &str = "ValidatingAdmissionPolicyBinding";
/// What `deploy/guard/` installs. If any one of these is missing, some machine can be reinstalled without
/// approval.
const GUARD: [(&str, &str); 7] = [
    (POLICY, "powerhand-guard"),
    (POLICY, "powerhand-guard-approval"),
    (POLICY, "powerhand-guard-hetzner-image"),
    (BINDING, names::GUARD_BINDING),
    (BINDING, "powerhand-guard-providers"),
    (BINDING, "powerhand-guard-approval"),
    (BINDING, "powerhand-guard-hetzner-image"),
];
/// Annotation on each policy of the guard, and the oldest value whose rules are complete.
const GUARD_REVISION: (&str, u32) = ("powerhand.io/guard-revision", 2);

/// A Metal3 host.
#[derive(Clone, Debug)]
pub(crate) struct Metal3Host {
    pub meta: Meta,
    /// Its BMC. The Secret is in the Metal3 host's namespace.
    pub bmc: Option<BmcSpec>,
}

/// What we read of a Metal3 host's spec.
#[derive(Clone, Debug, Default, Deserialize)]
pub(crate) struct Metal3Spec {
    bmc: Option<BmcSpec>,
}

impl Kind for Metal3Host {
    type Spec = Metal3Spec;
    type Status = Skipped;

    fn resource() -> ApiResource {
        ApiResource::from_gvk(&GroupVersionKind::gvk("metal3.io", "v1alpha1", "BareMetalHost"))
    }

    fn from_wire(wire: Wire<Metal3Spec, Skipped>) -> Self {
        Self { meta: meta(wire.metadata, |key| key == names::METAL3_HOLD), bmc: wire.spec.bmc }
    }
}

/// A Cluster API Machine.
pub(crate) struct Machine {
    pub meta: Meta,
    /// Its HetznerBareMetalMachine as `namespace/name`, if it has one.
    pub hetzner_machine: Option<String>,
}

/// What is wrong with the guard in a cluster.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum GuardFault {
    /// No part of it is installed.
    Absent,
    /// These parts, each as `kind/name`, are missing, outdated or do not deny.
    Incomplete(Vec<String>),
}

impl Cluster {
    /// Another project's object, in the first of `versions` that has it. `path` is `[namespace/]name`.
    async fn foreign_object<Spec: Clone + Debug + Default + DeserializeOwned>(
        &self,
        (group, versions, kind): (&str, &[&str], &str),
        path: &str,
    ) -> Result<Option<(Meta, Spec)>, Error> {
        let (namespace, name) = split(path);
        for version in versions {
            let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
            let api = self.api_of::<Spec, Skipped>(&resource, namespace);
            if let Some(wire) = found(call(|| format!("read the {kind} {path}"), api.get(name)).await)? {
                let is_read = |key: &str| [HETZNER_HOST, GUARD_REVISION.0].contains(&key);
                return Ok(Some((meta(wire.metadata, is_read), wire.spec)));
            }
        }
        Ok(None)
    }

    /// What is wrong with the guard, if anything.
    pub(crate) async fn guard_fault(&self) -> Result<Option<GuardFault>, Error> {
        let read = |(kind, name)| {
            self.foreign_object::<Value>(("admissionregistration.k8s.io", &["v1"], kind), name)
        };
        let parts = try_join_all(GUARD.map(read)).await?;
        if parts.iter().all(Option::is_none) {
            return Ok(Some(GuardFault::Absent));
        }
        let works = |kind, (meta, spec): &(Meta, Value)| match kind {
            POLICY => {
                let (key, oldest) = GUARD_REVISION;
                meta.annotations.get(key).and_then(|revision| revision.parse().ok()) >= Some(oldest)
            }
            _ => spec["validationActions"].as_array().is_some_and(|actions| actions.contains(&"Deny".into())),
        };
        let broken = GUARD
            .iter()
            .zip(&parts)
            .filter(|((kind, _), part)| !part.as_ref().is_some_and(|part| works(*kind, part)));
        let broken: Vec<String> = broken.map(|((kind, name), _)| format!("{kind}/{name}")).collect();
        Ok((!broken.is_empty()).then_some(GuardFault::Incomplete(broken)))
    }

    /// Whether the whole guard is in force.
    pub(crate) async fn has_guard(&self) -> Result<bool, Error> {
        Ok(self.guard_fault().await?.is_none())
    }

    /// The Machine `namespace/name`, if it is in this cluster.
    pub(crate) async fn machine(&self, path: &str) -> Result<Option<Machine>, Error> {
        let machine = self.foreign_object::<Value>((CLUSTER_API, BETAS, "Machine"), path).await?;
        Ok(machine.map(|(meta, spec)| {
            let (namespace, provider) =
                (path.split('/').next().unwrap_or_default(), &spec["infrastructureRef"]);
            let name = provider["name"].as_str().filter(|_| provider["kind"] == "HetznerBareMetalMachine");
            Machine { meta, hetzner_machine: name.map(|name| format!("{namespace}/{name}")) }
        }))
    }

    /// The HetznerBareMetalHost that the HetznerBareMetalMachine `namespace/name` runs on.
    pub(crate) async fn hetzner_host(&self, machine: &str) -> Result<Option<Meta>, Error> {
        let machine =
            self.foreign_object::<Skipped>((PROVIDERS, BETAS, "HetznerBareMetalMachine"), machine).await?;
        let Some(path) = machine.as_ref().and_then(|(meta, _)| meta.annotations.get(HETZNER_HOST)) else {
            return Ok(None);
        };
        let host = self.foreign_object::<Skipped>((PROVIDERS, BETAS, "HetznerBareMetalHost"), path).await?;
        Ok(host.map(|(meta, _)| Meta { name: path.into(), ..meta }))
    }

    /// Writes our annotation on a Metal3 host. Only metadata is patched: a spec that lost its
    /// image would wipe the machine.
    pub(crate) async fn hold_metal3(&self, hold: &Metal3Hold) -> Result<(), Error> {
        let value = match hold.wanted {
            Metal3Mode::Soft => Some(r#"{"mode":"soft"}"#),
            Metal3Mode::Hard => Some(r#"{"mode":"hard"}"#),
            Metal3Mode::Released => None,
        };
        found(self.annotate::<Metal3Host>(&hold.host, None, &[(names::METAL3_HOLD, value)]).await).map(drop)
    }
}
