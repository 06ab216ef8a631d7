//! Which Node a host is.

use std::collections::{HashMap, HashSet};

use super::fleet::{HostRow, NodeRow};
use crate::{
    model::{ActionType, Identity, MachineId, Node, Step},
    observe::Snapshot,
};

/// The cluster's Nodes, by what hardware reports.
pub(super) struct NodeIndex<'a> {
    by_machine: HashMap<MachineId, Vec<&'a NodeRow>>,
    by_provider: HashMap<&'a str, Vec<&'a NodeRow>>,
}

impl<'a> NodeIndex<'a> {
    pub(super) fn new(snapshot: &'a Snapshot) -> Self {
        // What a reinstalled machine left behind does not make its UUID a shared one.
        let former: HashSet<&str> =
            snapshot.hosts.iter().filter_map(|host| host.object.status.former_node.as_deref()).collect();
        let mut by_machine: HashMap<_, Vec<_>> = HashMap::with_capacity(snapshot.nodes.iter().len());
        let mut by_provider: HashMap<_, Vec<_>> = HashMap::new();
        for row in snapshot.nodes.iter().filter(|row| !former.contains(&*row.object.meta.uid)) {
            if let Some(id) = row.object.machine_id {
                by_machine.entry(id).or_default().push(row);
            }
            if let Some(id) = &row.object.provider_id {
                by_provider.entry(id.as_str()).or_default().push(row);
            }
        }
        Self { by_machine, by_provider }
    }

    /// The Nodes that say they run on this machine.
    pub(super) fn on(&self, identity: &Identity) -> &[&'a NodeRow] {
        let by_provider = identity.provider_ids.iter().find_map(|id| self.by_provider.get(id.as_str()));
        by_provider.or_else(|| self.by_machine.get(&identity.machine_id()?)).map_or(&[], Vec::as_slice)
    }

    /// The Node that this machine is, if that is not `own`.
    pub(super) fn stranger_on(&self, identity: &Identity, own: &Node) -> Option<&'a Node> {
        let claimants = self.on(identity);
        let has_own = claimants.iter().any(|node| node.object.meta.uid == own.meta.uid);
        claimants.first().filter(|_| !has_own).map(|node| &*node.object)
    }
}

/// A host's Node.
#[derive(Clone, Copy)]
pub(super) struct Binding<'a> {
    pub(super) node: Option<&'a NodeRow>,
    /// The host is moving to another Node, once our marks are off this one.
    pub(super) leaving: bool,
    /// The Node that the machine was before its reinstall, if it is leaving that one now.
    pub(super) former: Option<&'a NodeRow>,
}

/// `spec.nodeName`; else the stored binding, while that Node exists; else the Node of the same
/// name; else the one Node that matches the hardware. No action changes its Node midway, but for
/// a reinstall that comes back under another name.
pub(super) fn bind<'a>(snapshot: &'a Snapshot, index: &NodeIndex<'a>, row: &'a HostRow) -> Binding<'a> {
    let (host, nodes) = (&*row.object, &snapshot.nodes);
    let stored = host.status.node_name.as_deref().and_then(|name| nodes.get(name));
    // An address can be edited in mid-action, so it is the action that says which machine this is.
    let identity = (host.status.action.as_ref().and_then(|run| run.identity.as_ref())).or(host
        .status
        .hardware
        .as_ref()
        .map(|hardware| &hardware.identity));
    let on_hardware = || identity.map_or(&[][..], |identity| index.on(identity));
    let is_stored = |node: &NodeRow| stored.is_some_and(|stored| std::ptr::eq(stored, node));

    let mut former = None;
    let chosen = match (&host.status.action, &host.spec.node_name) {
        (Some(run), None)
            if run.kind == ActionType::Reprovision && run.step == Step::Recover && stored.is_some() =>
        {
            let last_heard =
                |node: &NodeRow| snapshot.heartbeats.get(&node.object.meta.name).and_then(|beats| beats.last);
            let successor =
                on_hardware().iter().copied().find(|node| last_heard(node) > stored.and_then(last_heard));
            former = successor.and(stored);
            successor.or(stored)
        }
        (Some(_), _) if stored.is_some() => stored,
        (_, Some(name)) => nodes.get(name),
        (_, None) => stored.or_else(|| nodes.get(&host.meta.name)).or_else(|| match on_hardware() {
            // A Node that has a host of its own name is not taken over through a swapped cable.
            [only] => Some(*only).filter(|node| snapshot.hosts.get(&node.object.meta.name).is_none()),
            _ => None,
        }),
    };
    match stored {
        Some(old) if !chosen.is_some_and(is_stored) && old.object.is_marked() => {
            Binding { node: Some(old), leaving: true, former: None }
        }
        _ => Binding { node: chosen, leaving: false, former },
    }
}
