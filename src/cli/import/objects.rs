//! Inventories that other tools keep in Kubernetes, as `kubectl get -o yaml` or `-o json` prints them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow, bail};
use serde::Deserialize;
use serde_json::Value;

use super::entry::{Column, Entry, Inventory, Place};
use crate::model::{printable, some_of};

const IPMI_AGENTS: [&str; 7] = [
    "fence_ipmilan",
    "fence_ipmilanplus",
    "fence_idrac",
    "fence_ilo3",
    "fence_ilo4",
    "fence_ilo5",
    "fence_imm",
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Object {
    api_version: String,
    kind: String,
    metadata: Metadata,
    spec: Value,
    items: Vec<Object>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
    namespace: Option<String>,
    annotations: Option<BTreeMap<String, serde::de::IgnoredAny>>,
}

/// Whether `text` is Kubernetes objects rather than a table.
pub(super) fn recognises(text: &str) -> bool {
    is_json(text) || text.split(['\r', '\n']).any(|line| line.trim_start().starts_with("apiVersion:"))
}

fn is_json(text: &str) -> bool {
    text.trim_start().strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with('"'))
}

/// Errors give a position alone, since a parser's message may quote a password.
fn parse(text: &str) -> Result<Vec<Object>> {
    let fault = |format, line| anyhow!("line {line}: this is not valid {format}, or no Kubernetes object");
    if is_json(text) {
        let objects = serde_json::Deserializer::from_str(text).into_iter().collect::<Result<_, _>>();
        return objects.map_err(|error| fault("JSON", error.line() as u64));
    }
    let options = serde_saphyr::options! {
        strict_booleans: true,
        // The file's size bounds these. The limits on nesting and aliases stay.
        budget: serde_saphyr::budget! {
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_documents: usize::MAX,
            max_total_scalar_bytes: super::MAX_BYTES as usize,
        },
    };
    serde_saphyr::from_multiple_with_options(text, options)
        .map_err(|error| fault("YAML", error.location().map_or(1, |at| at.line())))
}

pub(super) fn read(text: &str) -> Result<Inventory> {
    let mut inventory = Inventory::default();
    let mut skipped = Vec::new();
    let unlisted = |object: Object| if object.kind.ends_with("List") { object.items } else { vec![object] };
    for object in parse(text)?.into_iter().flat_map(unlisted) {
        let group = object.api_version.rsplit_once('/').map_or("", |(group, _)| group);
        let entries = match (group, object.kind.as_str()) {
            ("metal3.io", "BareMetalHost") => Vec::from_iter(metal3_host(&object)),
            ("infrastructure.cluster.x-k8s.io", "HetznerBareMetalHost") => {
                vec![hetzner_server(&object, &scalar(&object.spec["serverID"]))]
            }
            ("", "Node") => Vec::from_iter(hetzner_node(&object)),
            (_, "FenceAgentsRemediationTemplate") => {
                inventory.notes.push(format!(
                    "{}: powerhand reads the keys username and password from Secrets in its own namespace, \
                     so make these Secrets anew there",
                    object.title()
                ));
                fence_agents(&object)?
            }
            _ => Vec::new(),
        };
        if entries.is_empty() {
            skipped.push(object.title());
        }
        inventory.entries.extend(entries);
    }
    if !skipped.is_empty() {
        inventory.notes.push(format!("found no BMC or Hetzner dedicated server in {}", some_of(&skipped)));
    }
    Ok(inventory)
}

impl Object {
    fn title(&self) -> String {
        printable(&format!("{} {}", self.kind, self.metadata.name), 300)
    }
}

fn entry(title: String, cells: impl IntoIterator<Item = (Column, String)>) -> Entry {
    Entry {
        place: Place::Object(title),
        cells: cells.into_iter().filter(|(_, text)| !text.is_empty()).collect(),
    }
}

/// A string, number or boolean as text, and anything else as none.
fn scalar(value: &Value) -> String {
    match value {
        Value::String(text) => text.trim().into(),
        Value::Number(_) | Value::Bool(_) => value.to_string(),
        _ => String::new(),
    }
}

/// The host is linked to its Metal3 host, because Metal3 would undo a power change that it was not told of. A
/// detached host gets the BMC itself.
fn metal3_host(host: &Object) -> Option<Entry> {
    let Metadata { name, namespace, annotations } = &host.metadata;
    let bmc = |field| scalar(&host.spec["bmc"][field]);
    let detached =
        annotations.as_ref().is_some_and(|all| all.contains_key("baremetalhost.metal3.io/detached"));
    let mut cells = vec![(Column::Name, name.clone())];
    if detached {
        cells.extend([
            (Column::Address, bmc("address")),
            (Column::CredentialsName, bmc("credentialsName")),
            (Column::DisableCertificateVerification, bmc("disableCertificateVerification")),
            (Column::Metal3Detached, "true".into()),
        ]);
    } else {
        cells.push((Column::Metal3Host, format!("{}/{name}", namespace.as_deref().unwrap_or("default"))));
    }
    (!bmc("address").is_empty()).then(|| entry(host.title(), cells))
}

fn hetzner_server(object: &Object, number: &str) -> Entry {
    let address = format!("hetzner://{number}");
    entry(object.title(), [(Column::Name, object.metadata.name.clone()), (Column::Address, address)])
}

/// A plain `hcloud://` ID is a virtual machine.
fn hetzner_node(node: &Object) -> Option<Entry> {
    let id = node.spec["providerID"].as_str()?;
    Some(hetzner_server(node, id.strip_prefix("hrobot://").or(id.strip_prefix("hcloud://bm-"))?))
}

fn fence_agents(template: &Object) -> Result<Vec<Entry>> {
    let spec = &template.spec["template"]["spec"];
    let agent = scalar(&spec["agent"]);
    let scheme = match agent.as_str() {
        "fence_redfish" => "redfish",
        agent if IPMI_AGENTS.contains(&agent) => "ipmi",
        _ => bail!("{}: its agent {agent:?} speaks neither IPMI nor Redfish", template.title()),
    };
    let per_node = spec["nodeparameters"].as_object().into_iter().flat_map(|parameters| parameters.values());
    let nodes: BTreeSet<&String> = per_node
        .chain([&spec["nodeSecretNames"]])
        .filter_map(Value::as_object)
        .flat_map(|map| map.keys())
        .collect();
    if nodes.is_empty() {
        bail!("{}: it names no node; list the nodes in a CSV file instead", template.title());
    }
    nodes
        .into_iter()
        .map(|node| fenced_node(format!("{}, node {node}", template.title()), spec, scheme, node))
        .collect()
}

fn fenced_node(title: String, spec: &Value, scheme: &str, node: &str) -> Result<Entry> {
    let parameter = |names: &[&str]| {
        let own = names.iter().find_map(|name| spec["nodeparameters"][name].get(node));
        let value = scalar(own.or_else(|| names.iter().find_map(|name| spec["sharedparameters"].get(name)))?);
        Some(value.replace("{{.NodeName}}", node).replace("{{ .NodeName }}", node))
    };
    let Some(mut host) = parameter(&["--ip", "-a"]) else {
        bail!("{title}: no --ip; if a Secret holds it, add it to a copy of the template");
    };
    if host.parse::<std::net::Ipv6Addr>().is_ok() {
        host = format!("[{host}]");
    }
    let port = parameter(&["--ipport", "-u"]).map(|port| format!(":{port}")).unwrap_or_default();
    let (rest, option) = if scheme == "redfish" {
        let insecure = parameter(&["--ssl-insecure"]).map(|_| "true".into());
        (
            parameter(&["--systems-uri"]),
            (Column::DisableCertificateVerification, insecure.unwrap_or_default()),
        )
    } else {
        let level =
            parameter(&["--privlvl", "-L"]).map(|level| format!("?privilegelevel={}", level.to_uppercase()));
        (level, (Column::CipherSuite, parameter(&["--cipher", "-C"]).unwrap_or_default()))
    };
    let secret = spec["nodeSecretNames"].get(node).unwrap_or(&spec["sharedSecretName"]);
    let address = format!("{scheme}://{host}{port}{}", rest.unwrap_or_default());
    let cells = [
        (Column::Name, node.into()),
        (Column::Address, address),
        (Column::CredentialsName, scalar(secret)),
        option,
    ];
    Ok(entry(title, cells))
}
