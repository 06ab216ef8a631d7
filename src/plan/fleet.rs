//! Every host with its Node, policy and signs of life, and the indexes that keep a plan linear.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::LazyLock,
    time::Duration,
};

use jiff::Timestamp;

use super::{
    arm::MachineKey,
    bind::{Binding, NodeIndex, bind},
    facts::next_login,
    judge::{Life, Symptom},
    records::Requests,
    remediation,
    time::Time,
};
use crate::{
    model::{Host, INTENT_DEADLINE, Labels, Node, Policy, PolicySpec, names},
    observe::{Heartbeats, HostNotes, NodeNotes, Row, Snapshot},
};

pub(super) type HostRow = Row<Host, HostNotes>;
pub(super) type NodeRow = Row<Node, NodeNotes>;

/// More late heartbeats than a rack's point to a slow API server, which our writes would slow further.
const MANY_LATE: usize = 64;
/// The limits of a person's action where no policy applies.
static DEFAULT_POLICY: LazyLock<PolicySpec> = LazyLock::new(PolicySpec::default);

/// One host, as stored and as seen.
pub(super) struct Case<'a> {
    pub(super) host: &'a Host,
    pub(super) notes: &'a HostNotes,
    pub(super) changed: Timestamp,
    pub(super) binding: Binding<'a>,
    /// The policies that select it.
    pub(super) selected_by: Vec<&'a Policy>,
    pub(super) beats: Option<&'a Heartbeats>,
    pub(super) life: Life,
    pub(super) symptom: Option<Symptom>,
    pub(super) machine: Option<MachineKey<'a>>,
}

impl<'a> Case<'a> {
    pub(super) fn name(&self) -> &'a str {
        &self.host.meta.name
    }

    pub(super) fn node(&self) -> Option<&'a Node> {
        self.binding.node.map(|row| &*row.object)
    }

    pub(super) fn labels(&self) -> Labels<'a> {
        Labels { host: &self.host.meta.labels, node: self.node().map(|node| &node.meta.labels) }
    }

    /// The policy that governs it: the only one that selects it, if that is valid.
    pub(super) fn policy(&self) -> Option<&'a Policy> {
        match self.selected_by[..] {
            [only] if only.invalid.is_none() => Some(only),
            _ => None,
        }
    }

    pub(super) fn rules(&self) -> &'a PolicySpec {
        self.policy().map_or(&DEFAULT_POLICY, |policy| &policy.spec)
    }

    pub(super) fn boot_timeout(&self) -> Duration {
        self.host.spec.boot_timeout.unwrap_or(self.rules().repair.boot_timeout).0
    }

    pub(super) fn is_held(&self) -> bool {
        let mut metas = self.selected_by.iter().map(|policy| &policy.meta).chain([&self.host.meta]);
        metas.any(|meta| meta.annotations.get(names::HOLD).is_some())
    }

    pub(super) fn is_control_plane(&self) -> bool {
        self.node().is_some_and(Node::is_control_plane)
    }

    /// Heartbeating and Ready.
    pub(super) fn is_up(&self) -> bool {
        self.life.beating && self.node().is_some_and(Node::is_ready)
    }

    pub(super) fn is_healthy(&self) -> bool {
        self.is_up() && self.symptom.is_none()
    }

    pub(super) fn is_in_trouble(&self) -> bool {
        self.life.is_missing() || self.symptom.is_some() || self.node().is_some_and(|node| !node.is_ready())
    }

    /// Its heartbeat is a little late, or not heard yet, and nothing else speaks against it.
    pub(super) fn is_unheard(&self) -> bool {
        self.binding.node.is_some() && !self.life.beating && !self.is_in_trouble()
    }

    pub(super) fn last_beat(&self) -> Option<Timestamp> {
        self.beats?.last
    }

    pub(super) fn is_silent(&self) -> bool {
        self.binding.node.is_some_and(|node| self.life.is_silent(node))
    }

    /// A new action may have been stored for it that we have not seen yet.
    pub(super) fn is_claimed(&self, time: &Time) -> bool {
        self.notes.claim.is_some_and(|at| !time.passed(at, INTENT_DEADLINE))
    }
}

pub(super) struct Fleet<'a> {
    pub(super) snapshot: &'a Snapshot,
    pub(super) time: &'a Time,
    pub(super) nodes: NodeIndex<'a>,
    /// In order of name.
    pub(super) cases: Vec<Case<'a>>,
    pub(super) requests: Requests<'a>,
    /// The Node that each remediation is for.
    pub(super) remediations: remediation::Index<'a>,
    /// When each refused login may be tried again.
    pub(super) refused_logins: HashMap<&'a str, Timestamp>,
    /// The first two hosts on each Node, and on each machine.
    on_node: HashMap<&'a str, (usize, Option<usize>)>,
    on_machine: HashMap<MachineKey<'a>, (usize, Option<usize>)>,
}

fn enter<K>(entry: Entry<'_, K, (usize, Option<usize>)>, index: usize) {
    entry.and_modify(|(_, second)| *second = second.or(Some(index))).or_insert((index, None));
}

impl<'a> Fleet<'a> {
    pub(super) fn new(snapshot: &'a Snapshot, time: &'a Time) -> Self {
        let size = snapshot.hosts.iter().len();
        let mut fleet = Self {
            snapshot,
            time,
            nodes: NodeIndex::new(snapshot),
            cases: Vec::with_capacity(size),
            requests: Requests::new(snapshot),
            remediations: remediation::Index::new(snapshot),
            refused_logins: HashMap::new(),
            on_node: HashMap::with_capacity(size),
            on_machine: HashMap::with_capacity(size),
        };
        for (index, row) in snapshot.hosts.iter().enumerate() {
            let case = fleet.open(row);
            if let Some(node) = case.node() {
                enter(fleet.on_node.entry(&node.meta.name), index);
            }
            if let Some(machine) = case.machine {
                enter(fleet.on_machine.entry(machine), index);
            }
            if let Some(refusal) = &case.host.status.login_refused {
                let next = fleet.refused_logins.entry(&refusal.basis).or_default();
                *next = next_login(refusal).max(*next);
            }
            fleet.cases.push(case);
        }
        if fleet.cases.iter().filter(|case| case.life.is_merely_late()).count() > MANY_LATE {
            fleet.cases.iter_mut().for_each(|case| case.life.many_are_late = true);
        }
        fleet
    }

    fn open(&self, row: &'a HostRow) -> Case<'a> {
        let (snapshot, host) = (self.snapshot, &*row.object);
        let mut case = Case {
            host,
            notes: &row.notes,
            changed: row.changed,
            binding: bind(snapshot, &self.nodes, row),
            selected_by: Vec::new(),
            beats: None,
            life: Life::default(),
            symptom: None,
            machine: MachineKey::of(host, &self.nodes),
        };
        let labels = case.labels();
        let policies = snapshot.policies.iter().map(|row| &*row.object);
        case.selected_by = policies.filter(|policy| policy.spec.selector.selects(labels)).collect();
        let repair = &case.rules().repair;
        case.symptom = match case.binding.node {
            Some(node) => {
                let name = &node.object.meta.name;
                case.beats = snapshot.heartbeats.get(name);
                case.life = Life::of(node, case.beats, host.status.probed.as_deref(), self.time);
                Symptom::of(node, &case.life, repair, self.remediations.for_node(name), self.time)
            }
            None => Symptom::never_joined(&host.status, repair, self.time),
        };
        case
    }

    pub(super) fn case(&self, name: &str) -> Option<&Case<'a>> {
        self.cases.binary_search_by(|case| case.name().cmp(name)).ok().map(|index| &self.cases[index])
    }

    pub(super) fn case_on(&self, node: &str) -> Option<&Case<'a>> {
        self.on_node.get(node).map(|(first, _)| &self.cases[*first])
    }

    /// The signs of life of any Node, with a host or without.
    pub(super) fn life_of(&self, node: &NodeRow) -> Life {
        Life::of(node, self.snapshot.heartbeats.get(&node.object.meta.name), None, self.time)
    }

    /// Another host on the same Node.
    pub(super) fn rival_on_node(&self, case: &Case<'a>) -> Option<&'a str> {
        self.other(case, self.on_node.get(&*case.node()?.meta.name)?)
    }

    /// Another host on the same machine.
    pub(super) fn rival_on_machine(&self, case: &Case<'a>) -> Option<&'a str> {
        self.other(case, self.on_machine.get(&case.machine?)?)
    }

    fn other(&self, case: &Case<'a>, (first, second): &(usize, Option<usize>)) -> Option<&'a str> {
        [*first, (*second)?]
            .into_iter()
            .map(|index| self.cases[index].name())
            .find(|name| *name != case.name())
    }
}
