//! The JSON that the page gets; `page/types.d.ts` has its types. A reinstall's token is never in it.

use std::{cmp::Reverse, collections::BTreeSet, sync::LazyLock};

use serde::Serialize;
use serde_json::{Value, json};
use serde_with::skip_serializing_none;

use super::watch::{Disconnected, Fleet};
use crate::{
    cli::{explain, output::state_name, timeline},
    model::{Action, ConditionStatus, Host, HostState, Labels, Node, PolicySpec, Waiting},
};

static USUAL_DOMAIN: LazyLock<String> = LazyLock::new(|| PolicySpec::default().limits.failure_domain);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Overview<'a> {
    api_server: &'a str,
    lost: Option<&'a Disconnected>,
    hosts: Vec<Row<'a>>,
    policies: Vec<Value>,
    /// The keys that hosts can be grouped by.
    labels: BTreeSet<&'a str>,
    /// Hosts that the controller should have written about by now, if it runs.
    unnoticed: Vec<&'a str>,
}

#[skip_serializing_none]
#[derive(Serialize)]
struct Row<'a> {
    name: &'a str,
    /// Only if it differs from the name.
    node: Option<&'a str>,
    version: u64,
    state: String,
    rack: Option<&'a str>,
    urgency: u8,
    needs: Option<&'a Waiting>,
}

fn node_of<'a>(fleet: &'a Fleet, host: &Host) -> Option<&'a Node> {
    fleet
        .nodes
        .get(host.status.node_name.as_ref().or(host.spec.node_name.as_ref()).unwrap_or(&host.meta.name))
}

/// The whole fleet, in racks by the label `by`, or else by each host's failure domain.
pub(super) fn overview(
    fleet: &Fleet,
    lost: Option<&Disconnected>,
    api_server: &str,
    by: Option<&str>,
) -> serde_json::Result<String> {
    let (mut hosts, mut keys, mut unnoticed) = (Vec::new(), BTreeSet::new(), Vec::new());
    for host in fleet.hosts.iter() {
        let (name, status, node) = (&*host.meta.name, &host.status, node_of(fleet, host));
        let labels = Labels { host: &host.meta.labels, node: node.map(|node| &node.meta.labels) };
        keys.extend(
            labels.node.into_iter().chain([labels.host]).flat_map(|labels| labels.iter()).map(|(key, _)| key),
        );
        let policy = status.policy.as_ref().and_then(|name| fleet.policies.get(name));
        let domain = policy.map_or(&*USUAL_DOMAIN, |policy| &policy.spec.limits.failure_domain);
        if status.state == Some(HostState::Healthy)
            && node.and_then(Node::ready) == Some(ConditionStatus::Unknown)
        {
            unnoticed.push(name);
        }
        hosts.push(Row {
            name,
            node: status.node_name.as_deref().filter(|node| *node != name),
            version: host.meta.version,
            state: state_name(status.state),
            rack: labels.get(by.unwrap_or(domain)),
            urgency: timeline::urgency(host),
            needs: timeline::needs_a_person(host),
        });
    }
    keys.remove("kubernetes.io/hostname");
    let policies = fleet.policies.iter().map(
        |policy| json!({"name": policy.meta.name, "mode": policy.spec.mode, "waiting": policy.status.waiting}),
    );
    let policies = policies.collect();
    serde_json::to_string(&Overview { api_server, lost, hosts, policies, labels: keys, unnoticed })
}

/// One host, as `explain` tells it, and all of its actions that are kept.
pub(super) fn detail(host: &Host, actions: Result<Vec<Action>, String>) -> Value {
    let (problem, mut actions) = (actions.as_ref().err().cloned(), actions.unwrap_or_default());
    actions.sort_by_key(|action| Reverse(action.meta.created));
    let recent = timeline::recent_actions(host, &actions);
    let hardware_log = recent.iter().map(|action| &action.status.hardware_log).rfind(|log| !log.is_empty());
    let record = |action: &Action| {
        json!({
            "name": action.meta.name, "type": action.spec.kind, "reason": action.spec.reason,
            "created": action.meta.created, "phase": action.status.phase, "timeline": action.status.timeline,
        })
    };
    json!({
        "name": host.meta.name,
        "state": state_name(host.status.state),
        "facts": explain::facts(host),
        "waiting": host.status.waiting,
        "ongoing": host.status.incident.is_some() || host.status.action.is_some(),
        "timeline": timeline::timeline(host, &recent),
        "hardwareLog": hardware_log,
        "actions": Vec::from_iter(actions.iter().map(record)),
        "problem": problem,
    })
}
