//! Requests from other health checkers. We never report failure, which would make them escalate.

use std::collections::HashMap;

use super::{Effect, fleet::Fleet, report::set_condition};
use crate::{
    model::{Cause, ConditionStatus, Remediation, Step, names},
    observe::{Row, Snapshot},
};

const SUCCEEDED: &str = "Succeeded";
/// Cluster API puts this label on every request that it makes.
const CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";

type RemediationRow = Row<Remediation, ()>;

/// Which Node each remediation is for.
pub(super) struct Index<'a> {
    all: Vec<(&'a RemediationRow, Option<&'a str>)>,
    by_node: HashMap<&'a str, &'a RemediationRow>,
}

impl<'a> Index<'a> {
    /// medik8s names the Node, in an annotation or as the request's name. Cluster API names the
    /// Machine, which the Node names too. It may manage other clusters as well, so a Machine that no
    /// Node names is not ours, even if one of our Nodes has the same name.
    pub(super) fn new(snapshot: &'a Snapshot) -> Self {
        let mut by_machine = HashMap::new();
        for node in snapshot.nodes.iter().filter(|_| snapshot.remediations.iter().len() > 0) {
            if let Some(machine) = node.object.machine() {
                // A kubelet can claim any Machine, so one that two Nodes claim names neither.
                by_machine
                    .entry(machine)
                    .and_modify(|name| *name = None)
                    .or_insert(Some(&*node.object.meta.name));
            }
        }
        let node_of = |row: &'a RemediationRow| {
            let meta = &row.object.meta;
            let node = match by_machine.get(&meta.name) {
                Some(node) => *node,
                None if names_a_machine(&row.object) => None,
                None => meta.name.rsplit('/').next(),
            };
            (row, meta.annotations.get(names::REMEDIATION_NODE).or(node))
        };
        let all: Vec<_> = snapshot.remediations.iter().map(node_of).collect();
        let stands = |row: &RemediationRow| {
            row.object.meta.deleted.is_none()
                && row.object.meta.annotations.get(names::REMEDIATION_TIMED_OUT).is_none()
        };
        Self {
            by_node: all
                .iter()
                .filter(|(row, _)| stands(row))
                .filter_map(|(row, node)| Some(((*node)?, *row)))
                .collect(),
            all,
        }
    }

    pub(super) fn for_node(&self, node: &str) -> Option<&'a RemediationRow> {
        self.by_node.get(node).copied()
    }
}

fn names_a_machine(remediation: &Remediation) -> bool {
    remediation.meta.labels.get(CLUSTER_NAME).is_some()
}

pub(super) fn has_succeeded(remediation: &Remediation) -> bool {
    remediation
        .status
        .conditions
        .iter()
        .any(|condition| condition.kind == SUCCEEDED && condition.status == ConditionStatus::True)
}

pub(super) fn statuses<'a>(fleet: &'a Fleet<'a>) -> impl Iterator<Item = Effect> {
    fleet.remediations.all.iter().filter(|(row, _)| !has_succeeded(&row.object)).filter_map(|(row, node)| {
        let (now, mut status) = (fleet.time.now, row.object.status.clone());
        let case = node.and_then(|node| fleet.case_on(node));
        let served = case.is_some_and(|case| {
            let booting = case.host.status.action.as_ref().is_some_and(|run| {
                run.cause == Some(Cause::Remediation) && matches!(run.step, Step::Recover | Step::Probation)
            });
            let rebooted = case.binding.node.is_some_and(|node| node.notes.rebooted > Some(row.first_seen));
            booting || rebooted || case.node().is_some_and(|node| node.marks().out_of_service.is_some())
        });
        let waiting = case.and_then(|case| case.host.status.waiting.first());
        let (reason, message) = match (case, waiting) {
            _ if served => ("Fenced".into(), "the node has been fenced or rebooted".into()),
            (None, _) => (
                "NoHost".into(),
                match node {
                    Some(node) => format!("no BareMetalHost is bound to the Node {node:?}"),
                    None => format!(
                        "no Node of this cluster, or more than one, names the Machine {}",
                        row.object.meta.name
                    ),
                },
            ),
            (_, Some(wait)) => (format!("{:?}", wait.reason), wait.message.clone()),
            (_, None) => ("Working".into(), String::new()),
        };
        let processing = if served { ConditionStatus::False } else { ConditionStatus::True };
        set_condition(&mut status.conditions, "Processing", (processing, &reason, &message), now);
        if served {
            set_condition(&mut status.conditions, SUCCEEDED, (ConditionStatus::True, &reason, &message), now);
        }
        (status != row.object.status).then(|| Effect::StoreRemediation((&row.object.meta).into(), status))
    })
}
