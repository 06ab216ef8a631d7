//! Nodes and their Leases.

use std::{net::SocketAddr, time::Duration};

use k8s_openapi::api::{coordination::v1::Lease, core::v1 as core};
use kube::api::ApiResource;
use serde::Deserialize;
use serde_json::json;

use super::{
    Cluster, Error, Kind,
    wire::{Skipped, Wire, meta, null_as_default, version},
};
use crate::model::{ConditionStatus, MachineId, Node, NodeLease, Taint, names, printable};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    #[serde(rename = "providerID")]
    provider_id: Option<String>,
    #[serde(deserialize_with = "null_as_default")]
    unschedulable: bool,
    #[serde(deserialize_with = "null_as_default")]
    taints: Vec<Taint>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeStatus {
    conditions: Vec<Condition>,
    addresses: Vec<Address>,
    daemon_endpoints: core::NodeDaemonEndpoints,
    node_info: NodeInfo,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    message: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Address {
    r#type: String,
    address: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct NodeInfo {
    #[serde(rename = "systemUUID")]
    system_uuid: String,
    #[serde(rename = "bootID")]
    boot_id: String,
}

impl Kind for Node {
    type Spec = NodeSpec;
    type Status = NodeStatus;

    fn resource() -> ApiResource {
        ApiResource::erase::<core::Node>(&())
    }

    fn from_wire(Wire { metadata, spec, status }: Wire<NodeSpec, NodeStatus>) -> Self {
        let port =
            status.daemon_endpoints.kubelet_endpoint.and_then(|endpoint| u16::try_from(endpoint.port).ok());
        let first = |kind: &str| {
            let mut addresses = status.addresses.iter().filter(|address| address.r#type == kind);
            addresses.find_map(|address| address.address.parse().ok())
        };
        // A rented server often has only a public address.
        let ip = first("InternalIP").or_else(|| first("ExternalIP"));
        let status_of = |condition: &Condition| match &*condition.status {
            "True" => ConditionStatus::True,
            "False" => ConditionStatus::False,
            _ => ConditionStatus::Unknown,
        };
        let is_shutdown = |condition: &Condition| {
            condition.r#type == "Ready" && condition.message.contains("node is shutting down")
        };
        Self {
            meta: meta(metadata, names::is_read_on_nodes),
            provider_id: spec.provider_id.filter(|id| !id.is_empty()),
            machine_id: MachineId::parse(&status.node_info.system_uuid),
            system_uuid: printable(&status.node_info.system_uuid, 64),
            boot_id: printable(&status.node_info.boot_id, 64),
            addresses: status.addresses.iter().filter_map(|address| address.address.parse().ok()).collect(),
            kubelet: ip.zip(port.filter(|port| *port != 0)).map(|(ip, port)| SocketAddr::new(ip, port)),
            conditions: status
                .conditions
                .iter()
                .map(|condition| (condition.r#type.as_str().into(), status_of(condition)))
                .collect(),
            shutting_down: status.conditions.iter().any(is_shutdown),
            cordoned: spec.unschedulable,
            taints: spec.taints,
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LeaseSpec {
    renew_time: Option<String>,
    lease_duration_seconds: Option<i64>,
}

impl Kind for NodeLease {
    type Spec = LeaseSpec;
    type Status = Skipped;

    fn resource() -> ApiResource {
        ApiResource::erase::<Lease>(&())
    }

    fn from_wire(Wire { metadata, spec, .. }: Wire<LeaseSpec, Skipped>) -> Self {
        // A kubelet writes its own Lease. If any duration were believed, a node could put off its repair for
        // ever.
        let seconds =
            spec.lease_duration_seconds.filter(|seconds| (1..=3600).contains(seconds)).unwrap_or(40);
        Self {
            version: version(&metadata),
            node: metadata.name.unwrap_or_default(),
            renewed: spec.renew_time.unwrap_or_default(),
            duration: Duration::from_secs(seconds.unsigned_abs()),
        }
    }
}

impl Cluster {
    /// Reads a node's Lease.
    pub async fn node_lease(&self, node: &str) -> Result<NodeLease, Error> {
        self.get(&format!("{}/{node}", names::NODE_LEASES)).await
    }

    /// Writes a Node's taints, its cordon and our annotations, if the Node is still at the version that we
    /// saw. Kubernetes replaces the taints as one list, so without that check we could erase somebody else's
    /// new taint.
    pub(crate) async fn mark(&self, node: &Node) -> Result<Node, Error> {
        let keys = names::KEEP_NODE.into_iter().chain([names::MARKS]);
        let annotations: serde_json::Map<_, _> =
            keys.map(|key| (key.to_owned(), json!(node.meta.annotations.get(key)))).collect();
        let spec = json!({"taints": (!node.taints.is_empty()).then_some(&node.taints), "unschedulable": node.cordoned.then_some(true)});
        self.patch(
            &node.meta.name,
            Some(node.meta.version),
            json!({"metadata": {"annotations": annotations}, "spec": spec}),
        )
        .await
    }
}
