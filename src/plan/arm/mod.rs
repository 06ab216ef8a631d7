//! Whether a host's BMC is its Node's, and can be believed.

mod fallback;

use std::{net::IpAddr, time::Duration};

use super::{bind::NodeIndex, proof, remedy::patch_host, time::secs, turn::Turn};
use crate::model::{
    Arming, BmcFault, FaultKind, Host, Identity, MachineId, Milestone, Node, Power, Reason, Waiting, later,
};

/// A reading counts as made while the node was heartbeating if a run of heartbeats began this soon after it.
pub(super) const BEFORE_FIRST_HEARTBEAT: Duration = secs(12);

/// How far a host's BMC can be relied on.
#[derive(Debug, Default)]
pub(super) struct Trust {
    /// Why nobody may turn the machine off through it.
    pub(super) unidentified: Option<Waiting>,
    /// Why its Off is no proof, and it is left to people.
    pub(super) unbelieved: Option<Waiting>,
    /// Why it cannot be used just now.
    pub(super) unusable: Option<Waiting>,
    /// It says Off while the node is alive.
    pub(super) contradicted: bool,
    /// It refused our login, and is not to be asked yet.
    pub(super) login_barred: bool,
}

impl Trust {
    /// Why the host could not be fenced now.
    pub(super) fn unarmed(&self) -> Option<&Waiting> {
        self.unusable.as_ref().or(self.unbelieved.as_ref())
    }
}

/// What two hosts on one machine have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum MachineKey<'a> {
    Uuid(MachineId),
    Text(&'a str),
}

impl<'a> MachineKey<'a> {
    pub(super) fn of(host: &'a Host, nodes: &NodeIndex<'_>) -> Option<Self> {
        let identity = host.status.hardware.as_ref().map(|hardware| &hardware.identity);
        let uuid =
            identity.and_then(|identity| identity.machine_id().filter(|_| nodes.on(identity).len() < 2));
        let text = identity
            .and_then(|identity| identity.provider_ids.first())
            .or_else(|| host.spec.identity.as_ref()?.serial.as_ref())
            .or(host.spec.bmc.as_ref().map(|bmc| &bmc.address))
            .or(host.spec.metal3_host.as_ref());
        uuid.map(Self::Uuid).or(text.filter(|_| identity.is_some()).map(|text| Self::Text(text)))
    }
}

/// How a BMC was matched with its Node.
#[derive(PartialEq)]
enum Match {
    Hardware,
    /// Only by what `spec.identity` says.
    Stated,
}

pub(super) fn assess(turn: &mut Turn<'_>) {
    turn.trust.unusable = unusable(turn);
    notice_contradiction(turn);
    let matched = identify(turn);
    turn.trust.unbelieved = match &matched {
        Ok(matched) => arm(turn, matched).err(),
        Err(wait) => Some(wait.clone()),
    };
    turn.trust.unidentified = matched.err();
    fallback::assess(turn);
}

fn unusable(turn: &Turn<'_>) -> Option<Waiting> {
    let (case, bmc) = (turn.case, &turn.case.notes.bmc);
    if let Some(error) = &case.host.invalid {
        return Some(turn.reason(Reason::InvalidSpec, error));
    }
    // One lost request is no news for a BMC that has worked.
    let passing = |fault: &BmcFault| {
        bmc.faults < 2
            && turn.status.hardware.is_some()
            && matches!(fault.kind, FaultKind::Unreachable | FaultKind::Busy(_))
    };
    match bmc.fault.as_ref().filter(|fault| !passing(fault)) {
        Some(fault) => Some(explain(turn, fault)),
        None if turn.trust.login_barred => Some(turn.reason(
            Reason::LoginRefused,
            "the BMC refused this login, so it is tried again only after a pause, or when the Secret changes",
        )),
        None if turn.status.hardware.as_ref().is_some_and(|hardware| hardware.read_only) => {
            Some(turn.reason(Reason::Forbidden, "the BMC's account may read, but not control power"))
        }
        // After a restart, what was wrong stays on show until the BMC has been asked again.
        None if bmc.reading.is_none() => {
            let why_unarmed = &case.host.status.condition(crate::model::ARMED)?.reason;
            let is_it =
                |wait: &&Waiting| is_bmc_fault(wait.reason) && format!("{:?}", wait.reason) == *why_unarmed;
            case.host.status.waiting.iter().find(is_it).cloned()
        }
        None => None,
    }
}

pub(super) fn is_bmc_fault(reason: Reason) -> bool {
    use Reason::*;
    matches!(
        reason,
        NoCredentials | LoginRefused | CertificateRejected | BmcUnreachable | BmcUnsupported | Forbidden
    )
}

pub(super) fn explain(turn: &Turn<'_>, fault: &BmcFault) -> Waiting {
    let reason = match &fault.kind {
        FaultKind::LoginRefused => Reason::LoginRefused,
        FaultKind::Forbidden => Reason::Forbidden,
        FaultKind::Unsupported => Reason::BmcUnsupported,
        FaultKind::NoCredentials => Reason::NoCredentials,
        FaultKind::Certificate { found } => {
            let bmc = serde_json::json!({"bmc": {"certificateSha256": found, "caBundle": null}});
            let mut wait = turn.reason(Reason::CertificateRejected, &fault.message);
            if turn.case.host.spec.bmc.is_some() {
                wait.remedy = format!("if that is the BMC's certificate: {}", patch_host(turn.case, &bmc));
            }
            return wait;
        }
        FaultKind::Unreachable | FaultKind::Busy(_) | FaultKind::Deferred(_) | FaultKind::OutcomeUnknown => {
            Reason::BmcUnreachable
        }
    };
    turn.reason(reason, &fault.message)
}

/// A BMC that says Off while its node is alive is disarmed. If it had read On in this same boot,
/// it is not merely slow to see a start, and only a person may trust it again.
fn notice_contradiction(turn: &mut Turn<'_>) {
    turn.trust.contradicted = proof::is_contradicted(turn);
    if turn.trust.contradicted && has_run_on(turn) {
        let was_armed = turn.status.armed.take().is_some() || turn.status.owes_power();
        turn.status.distrusted |= was_armed && turn.status.boot.as_ref().is_some_and(|boot| boot.powered);
    }
}

/// Whether the signs of life are from the boot that the Node names. A machine that has just been
/// started refuses connections, and even heartbeats, before its kubelet posts the new boot ID.
fn has_run_on(turn: &Turn<'_>) -> bool {
    let (case, life) = (turn.case, &turn.case.life);
    match life.beating {
        true => Some(life.steady_since) < case.notes.bmc.off_since || turn.knows_boot_id(),
        false => case
            .binding
            .node
            .is_some_and(|node| node.notes.silenced.is_none_or(|at| Some(at) < case.last_beat())),
    }
}

fn identify(turn: &Turn<'_>) -> Result<Match, Waiting> {
    let (case, fleet, spec) = (turn.case, turn.fleet, &turn.case.host.spec);
    let refuse = |reason, message: String| Err(turn.reason(reason, message));
    let Some(identity) = turn.status.hardware.as_ref().map(|hardware| &hardware.identity) else {
        return refuse(Reason::NotChecked, "its BMC has not been read yet".into());
    };
    let node = case.node();
    if let Some(other) = node.and_then(|own| fleet.nodes.stranger_on(identity, own)) {
        let (found, other) = (identity.describe(), &other.meta.name);
        let message = format!("its BMC reports {found}, which is the Node {other}; {}", own_mark(node));
        return refuse(Reason::IdentityMismatch, message);
    }
    if let Some(rival) = fleet.rival_on_node(case) {
        return refuse(Reason::DuplicateHost, format!("the host {rival} is bound to the same Node"));
    }
    if let Some(rival) = fleet.rival_on_machine(case) {
        return refuse(Reason::DuplicateHost, format!("the host {rival} leads to the same machine"));
    }
    if turn.status.distrusted {
        return refuse(Reason::BmcContradicted, "its BMC said Off while the node was alive".into());
    }
    let under_metal3 =
        node.and_then(|node| node.provider_id.as_deref()).is_some_and(|id| id.starts_with("metal3://"));
    if under_metal3 && spec.metal3_host.is_none() && !spec.metal3_detached {
        return refuse(
            Reason::Metal3Unlinked,
            "Metal3 manages this machine, and would undo our power commands".into(),
        );
    }
    if let Some(stated) = &spec.identity {
        let uuid_fits = |uuid: &String| {
            identity.machine_id().is_some() && MachineId::parse(uuid) == identity.machine_id()
        };
        let wrong = stated.uuid.iter().find(|uuid| !uuid_fits(uuid));
        if let Some(wanted) = wrong.or(stated.serial.iter().find(|serial| !identity.has_serial(serial))) {
            let serial = identity.serial.as_deref().unwrap_or("none");
            let message = format!(
                "its BMC reports {} (serial {serial}), but spec.identity says {wanted}",
                identity.describe()
            );
            return Err(mismatch(turn, identity, message));
        }
    }
    let claimants = fleet.nodes.on(identity);
    let has_own = node.is_some() && !claimants.is_empty();
    if (has_own && claimants.len() == 1) || node.is_some_and(|node| shares_address(identity, node)) {
        return Ok(Match::Hardware);
    }
    if spec.identity.is_some() {
        return Ok(Match::Stated);
    }
    let Some(node) = node else {
        let armed = turn.status.armed.as_ref().filter(|armed| armed.basis.starts_with(&case.notes.wiring));
        let known = claimants.is_empty() && armed.is_some_and(|armed| armed.identity.is_still(identity));
        return if known { Ok(Match::Hardware) } else { Err(no_node(turn)) };
    };
    let message = format!("its BMC reports {}, but {}", identity.describe(), own_mark(Some(node)));
    if has_own {
        refuse(
            Reason::IdentityUnverifiable,
            format!("{} Nodes share the {}", claimants.len(), identity.describe()),
        )
    } else if !identity.provider_ids.is_empty() {
        refuse(Reason::IdentityMismatch, message)
    } else if identity.machine_id().and(node.machine_id).is_some() {
        Err(mismatch(turn, identity, message))
    } else {
        refuse(
            Reason::IdentityUnverifiable,
            format!("{message}, and a missing or placeholder UUID proves nothing"),
        )
    }
}

fn no_node(turn: &Turn<'_>) -> Waiting {
    match &turn.case.host.spec.node_name {
        Some(name) => turn.reason(Reason::NoNode, format!("there is no Node {name}")),
        None => turn.reason(Reason::NoNode, "no one Node has its name, its system UUID or its provider ID"),
    }
}

fn own_mark(node: Option<&Node>) -> String {
    let provider =
        node.and_then(|node| node.provider_id.as_ref()).map(|id| format!(" and the provider ID {id}"));
    let uuid = node.map_or("", |node| &node.system_uuid);
    format!("its Node has the UUID {uuid:?}{}", provider.unwrap_or_default())
}

/// A mismatch, with the command that accepts what the BMC reports.
fn mismatch(turn: &Turn<'_>, identity: &Identity, message: String) -> Waiting {
    let mut wait = turn.reason(Reason::IdentityMismatch, message);
    // Only a UUID that parses goes into a command line.
    if let Some(uuid) = identity.uuid.as_deref().and_then(|text| uuid::Uuid::parse_str(text.trim()).ok()) {
        let spec = serde_json::json!({"identity": {"uuid": uuid, "serial": null, "unchecked": null}});
        wait.remedy += &format!("; if it is the right machine: {}", patch_host(turn.case, &spec));
    }
    wait
}

/// A provider knows its machine's addresses. They count unless the Node names another of its servers.
fn shares_address(identity: &Identity, node: &Node) -> bool {
    let scheme = |id: &str| id.split_once("://").map(|(scheme, _)| scheme.to_owned());
    let names_other = |id: &String| identity.provider_ids.iter().any(|own| scheme(own) == scheme(id));
    let has = |text: &String| match text.trim_end_matches("/64").parse() {
        Ok(IpAddr::V6(net)) if text.ends_with("/64") => node
            .addresses
            .iter()
            .any(|own| matches!(own, IpAddr::V6(own) if own.segments()[..4] == net.segments()[..4])),
        Ok(address) => node.addresses.contains(&address),
        Err(_) => false,
    };
    identity.addresses.iter().any(has) && !node.provider_id.as_ref().is_some_and(names_other)
}

/// What an arming is bound to.
pub(super) fn basis(turn: &Turn<'_>, node: &Node) -> String {
    [&turn.case.notes.wiring, "/", &node.meta.uid].concat()
}

fn arm(turn: &mut Turn<'_>, matched: &Match) -> Result<(), Waiting> {
    let case = turn.case;
    let (Some(row), Some(hardware)) = (case.binding.node, &turn.status.hardware) else {
        return Err(no_node(turn));
    };
    if turn.trust.contradicted {
        return Err(turn.reason(Reason::NotSeenOn, "its BMC reads Off, though the node has shown life"));
    }
    let basis = basis(turn, &row.object);
    if !turn
        .status
        .armed
        .as_ref()
        .is_some_and(|armed| armed.basis == basis && armed.identity.is_still(&hardware.identity))
    {
        if !case.life.beating {
            return Err(
                turn.reason(Reason::NoHeartbeat, "its Node has not been seen heartbeating beside this BMC")
            );
        }
        let probed = row.object.kubelet.is_none() || row.notes.probe.is_some();
        let current = |at| later(at, BEFORE_FIRST_HEARTBEAT) >= case.life.steady_since;
        let Some(reading) = case.notes.bmc.reading.as_ref().filter(|reading| probed && current(reading.at))
        else {
            return Err(turn.reason(Reason::NotChecked, "its BMC and its kubelet's port are being checked"));
        };
        if reading.value.capabilities.reads_power && reading.value.power != Power::On {
            return Err(
                turn.reason(Reason::NotSeenOn, "its BMC does not read On, though the node is heartbeating")
            );
        }
        let identity = hardware.identity.clone();
        turn.announce(
            Milestone::Armed,
            format!(
                "its BMC reports {} and answers for the Node {}",
                identity.describe(),
                row.object.meta.name
            ),
        );
        turn.status
            .proven
            .take_if(|_| turn.status.armed.as_ref().is_some_and(|old| !old.identity.is_still(&identity)));
        turn.status.armed = Some(Arming { identity, fallback: None, basis: basis.clone() });
    }
    if *matched == Match::Stated && turn.status.proven.as_ref() != Some(&basis) {
        return Err(turn.reason(
            Reason::IdentityUnproven,
            "only spec.identity links its BMC to its Node, and no reboot has shown that to be right",
        ));
    }
    Ok(())
}
