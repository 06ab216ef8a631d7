//! The PersistentVolumes whose data is on one node's disks.

use k8s_openapi::api::core::v1::{
    NodeSelectorRequirement, NodeSelectorTerm, PersistentVolume, PersistentVolumeSpec,
};
use kube::api::ApiResource;

use super::{
    Cluster, Error, Kind,
    wire::{Skipped, Wire},
};
use crate::model::Node;

struct Volume {
    /// Its name, and its claim's.
    label: String,
    /// It is a path on a node, whatever its affinity says.
    is_path: bool,
    terms: Vec<NodeSelectorTerm>,
}

impl Kind for Volume {
    type Spec = PersistentVolumeSpec;
    type Status = Skipped;

    fn resource() -> ApiResource {
        ApiResource::erase::<PersistentVolume>(&())
    }

    fn from_wire(Wire { metadata, spec, .. }: Wire<PersistentVolumeSpec, Skipped>) -> Self {
        let name = metadata.name.unwrap_or_default();
        let claim = spec.claim_ref.and_then(|claim| Some(format!("{}/{}", claim.namespace?, claim.name?)));
        Self {
            label: claim.map_or_else(|| name.clone(), |claim| format!("{name} ({claim})")),
            is_path: spec.local.is_some() || spec.host_path.is_some(),
            terms: spec
                .node_affinity
                .and_then(|affinity| affinity.required)
                .map(|all| all.node_selector_terms)
                .unwrap_or_default(),
        }
    }
}

fn holds(requirement: &NodeSelectorRequirement, value: Option<&str>) -> bool {
    let listed = requirement.values.iter().flatten().any(|own| Some(&**own) == value);
    match &*requirement.operator {
        "In" => listed,
        "NotIn" => !listed,
        "DoesNotExist" => value.is_none(),
        _ => value.is_some(),
    }
}

impl Volume {
    /// A volume that is tied only to a zone or a region is network storage. In any other doubtful case it
    /// counts as local, since a reinstall may lose it.
    fn is_local_to(&self, node: &Node) -> bool {
        let is_wide = |key: &str| ["zone", "region", "location"].iter().any(|scope| key.ends_with(scope));
        let fits = |term: &NodeSelectorTerm| {
            let (labels, fields) = (
                term.match_expressions.as_deref().unwrap_or_default(),
                term.match_fields.as_deref().unwrap_or_default(),
            );
            labels.iter().all(|requirement| holds(requirement, node.meta.labels.get(&requirement.key)))
                && fields.iter().all(|requirement| holds(requirement, Some(&node.meta.name)))
                && (self.is_path
                    || !fields.is_empty()
                    || labels.iter().any(|requirement| !is_wide(&requirement.key)))
        };
        self.terms.iter().any(fits) || (self.is_path && self.terms.is_empty())
    }
}

impl Cluster {
    /// The volumes that a reinstall of `node` may lose, in order of name.
    pub(crate) async fn local_volumes(&self, node: &Node) -> Result<Vec<String>, Error> {
        let volumes = self.list::<Volume>().await?.into_iter();
        let mut local: Vec<String> =
            volumes.filter(|volume| volume.is_local_to(node)).map(|volume| volume.label).collect();
        local.sort();
        Ok(local)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn is_local(source: Value, key: &str, value: &str) -> bool {
        let mut node = Node::default();
        let labels = [
            ("kubernetes.io/hostname", "a"),
            ("topology.topolvm.io/node", "a"),
            ("topology.kubernetes.io/zone", "z"),
        ];
        node.meta.labels = labels.into_iter().collect();
        let mut spec = source;
        let requirement = json!({"key": key, "operator": "In", "values": [value]});
        spec["nodeAffinity"] =
            json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [requirement]}]}});
        Volume::from_wire(serde_json::from_value(json!({"spec": spec})).unwrap()).is_local_to(&node)
    }

    #[test]
    fn volumes_tied_to_the_node_count_and_those_tied_to_its_zone_do_not() {
        let (path, csi) =
            (json!({"local": {"path": "/d"}}), json!({"csi": {"driver": "d", "volumeHandle": "h"}}));
        assert!(is_local(path.clone(), "kubernetes.io/hostname", "a"));
        assert!(is_local(csi.clone(), "topology.topolvm.io/node", "a"));
        assert!(!is_local(path, "kubernetes.io/hostname", "b"));
        assert!(!is_local(csi, "topology.kubernetes.io/zone", "z"));
    }
}
