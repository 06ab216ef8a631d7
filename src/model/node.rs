//! A Node and its Lease, cut down to what we use. A kubelet can write nearly all of it.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{ConditionStatus, MachineId, Meta, names};

/// A Kubernetes Node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub meta: Meta,
    pub provider_id: Option<String>,
    /// Its system UUID, as written.
    pub system_uuid: String,
    /// That UUID, unless it is a placeholder that many boards share.
    pub machine_id: Option<MachineId>,
    pub boot_id: String,
    pub addresses: Vec<IpAddr>,
    /// Where its kubelet listens.
    pub kubelet: Option<SocketAddr>,
    /// Its conditions, by type.
    pub conditions: Vec<(Box<str>, ConditionStatus)>,
    /// Its kubelet says that it is shutting down.
    pub shutting_down: bool,
    pub cordoned: bool,
    pub taints: Vec<Taint>,
}

/// A taint with all of its fields, so that writing the list back changes nobody else's taint.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Taint {
    pub key: String,
    pub value: Option<String>,
    pub effect: String,
    pub time_added: Option<String>,
}

impl Node {
    /// The status of its Ready condition.
    pub fn ready(&self) -> Option<ConditionStatus> {
        self.conditions.iter().find(|(kind, _)| &**kind == "Ready").map(|(_, status)| *status)
    }

    pub fn is_ready(&self) -> bool {
        self.ready() == Some(ConditionStatus::True)
    }

    /// Where its kubelet may be probed: its first address, then on a dual-stack node the first of the other family.
    pub(crate) fn kubelet_addresses(&self) -> impl Iterator<Item = SocketAddr> {
        let other = self.kubelet.and_then(|first| {
            let ip = self.addresses.iter().find(|ip| ip.is_ipv4() != first.is_ipv4())?;
            Some(SocketAddr::new(*ip, first.port()))
        });
        self.kubelet.into_iter().chain(other)
    }

    /// The one of [`Self::kubelet_addresses`] that a host's status names in `probed`.
    pub(crate) fn probed_address(&self, probed: Option<&str>) -> Option<SocketAddr> {
        let probed = probed?.parse().ok()?;
        self.kubelet_addresses().find(|address| *address == probed)
    }

    /// `namespace/name` of the Cluster API Machine that its annotations name.
    pub fn machine(&self) -> Option<String> {
        let annotations = &self.meta.annotations;
        Some(format!("{}/{}", annotations.get(names::MACHINE_NAMESPACE)?, annotations.get(names::MACHINE)?))
    }

    /// Whether it is a member of the control plane, in any role.
    pub(crate) fn is_control_plane(&self) -> bool {
        self.runs_api_server() || self.has_etcd_role() || self.has_label(names::ETCD_ARBITER)
    }

    /// Whether its labels say that it runs an API server.
    pub(crate) fn runs_api_server(&self) -> bool {
        names::API_SERVER_ROLES.iter().any(|role| self.has_label(role))
    }

    /// Whether it is labelled as an etcd member. Only some distributions do that.
    pub(crate) fn has_etcd_role(&self) -> bool {
        self.has_label(names::ETCD_ROLE)
    }

    fn has_label(&self, key: &str) -> bool {
        self.meta.labels.get(key).is_some()
    }
}

/// A node's Lease.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeLease {
    /// The Node's name.
    pub node: String,
    /// The Lease's resource version.
    pub version: u64,
    /// Its renew time by the node's own clock, so only a change means something.
    pub renewed: String,
    /// How long it lasts. The kubelet renews it four times in that.
    pub duration: Duration,
}
