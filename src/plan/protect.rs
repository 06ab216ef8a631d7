//! Whether the guard covers a host.

use std::time::Duration;

use super::{Effect, fleet::Fleet, report::set_condition, time::secs, turn::Turn};
use crate::{
    model::{ConditionStatus, PROTECTED, names},
    observe::Owners,
};

const RECHECK: Duration = secs(30);
/// A large fleet's Machines are read at this pace, and so less often each.
const PER_HOST: Duration = Duration::from_millis(100);

pub(super) fn look_for_guard(fleet: &Fleet<'_>) -> Option<Effect> {
    fleet
        .snapshot
        .guard
        .as_ref()
        .is_none_or(|guard| fleet.time.age(guard.at) >= RECHECK)
        .then_some(Effect::ReadGuard)
}

pub(super) fn assess(turn: &mut Turn<'_>) {
    let (case, label) = (turn.case, names::PROTECTED);
    let Some(guard) = &turn.fleet.snapshot.guard else { return };
    let (machine, metal3) = (case.node().and_then(crate::model::Node::machine), &case.host.spec.metal3_host);
    let mut owners = Some(&Owners::Labelled);
    if machine.is_some() || metal3.is_some() {
        let pace = RECHECK.max(PER_HOST * turn.fleet.cases.len() as u32);
        if case.notes.owners.as_ref().is_none_or(|owners| turn.time.age(owners.at) >= pace) {
            turn.beside.push(Effect::ReadOwners {
                host: case.name().into(),
                machine,
                metal3: metal3.clone(),
            });
        }
        owners = case.notes.owners.as_ref().map(|owners| &owners.value);
    }
    let detached = Owners::Elsewhere("Metal3 host".into());
    if case.host.spec.metal3_detached && metal3.is_none() && owners == Some(&Owners::Labelled) {
        owners = Some(&detached);
    }
    let text;
    let condition = match (owners, case.node()) {
        (None, _) => return,
        (Some(Owners::Elsewhere(owner)), _) => {
            text = format!(
                "its {owner} is in a cluster that we cannot see; install the guard there, and label it {label}=true"
            );
            (ConditionStatus::Unknown, "MachineElsewhere", &*text)
        }
        _ if !guard.value => (
            ConditionStatus::False,
            "GuardMissing",
            "the guard is missing, incomplete or outdated: kubectl apply -k deploy/guard/",
        ),
        (Some(Owners::Unlabelled(owner)), _) => {
            text = format!("its {owner} lacks the label {label}=true");
            (ConditionStatus::False, "MachineUnlabelled", &*text)
        }
        (_, None) => (ConditionStatus::False, "NoNode", "it has no Node"),
        (_, Some(node)) if !node.meta.labels.is_true(label) => {
            text = format!("its Node is not labelled: kubectl label node {} {label}=true", node.meta.name);
            (ConditionStatus::False, "NodeUnlabelled", &*text)
        }
        _ => (ConditionStatus::True, "Guarded", "the guard covers it"),
    };
    set_condition(&mut turn.status.conditions, PROTECTED, condition, turn.time.now);
}
