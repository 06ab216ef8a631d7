//! Every decision. No I/O, clock or randomness: the same snapshot and time give the same plan.
//!
//! One pass plans the whole fleet, since two reconcilers could both take the last slot of a
//! budget. Each host gets at most one effect that changes something, any number of reads, and a
//! typed reason for whatever is not being done. A change of status is always stored before the
//! effect that follows from it is planned.

mod admit;
mod arm;
mod bind;
mod blockers;
mod chores;
mod command;
mod effect;
mod facts;
#[cfg(test)]
mod fixture;
mod fleet;
mod incident;
mod judge;
mod limits;
mod looks;
mod need;
mod policy;
mod proof;
mod protect;
mod records;
mod remediation;
mod remedy;
mod report;
mod reprovision;
mod rescue;
mod rota;
mod step;
mod storm;
mod tidy;
mod time;
mod turn;
mod warnings;

use std::collections::BTreeSet;

pub use command::*;
pub use effect::*;
use jiff::Timestamp;
pub use warnings::{Warning, warnings};

use self::{
    chores::Chores,
    fleet::{Case, Fleet},
    limits::Limits,
    time::Time,
    turn::Turn,
};
use crate::observe::{Snapshot, Task};

/// What to do now.
#[derive(Debug)]
pub struct Plan {
    /// The effects to start. No two share a lane, with each other or with one in flight.
    pub effects: Vec<Effect>,
    /// When to plan again if nothing happens.
    pub wake_at: Timestamp,
    /// This process's own host must go off, so another replica should lead.
    pub hand_over: bool,
    /// This process could take over from a leader that asks for a successor.
    pub fit_to_lead: bool,
}

/// Decides what to do about everything in `snapshot`.
pub fn plan(snapshot: &Snapshot, now: Timestamp) -> Plan {
    let time = Time::new(now, snapshot);
    let mut effects = Vec::new();
    let mut hand_over = false;
    if snapshot.is_synced() {
        let fleet = Fleet::new(snapshot, &time);
        if snapshot.connectivity.is_disconnected(now) {
            fleet.cases.iter().for_each(|case| rescue::without_api_server(&fleet, case, &mut effects));
        } else if snapshot.connectivity.leads(now) {
            hand_over = lead(&fleet, &mut effects);
        } else {
            // A new leader must know that every probe was silent, and not only its own.
            effects.extend(fleet.cases.iter().filter_map(|case| looks::probe_in_trouble(case, &time)));
        }
    }
    // Two hosts can want the same read.
    let mut taken = BTreeSet::new();
    effects.retain(|effect| {
        let task = effect.task();
        is_free(&task, snapshot, &time) && taken.insert(task)
    });
    let own_node = snapshot.own_node.as_deref().and_then(|name| snapshot.nodes.get(name));
    let fit_to_lead = snapshot.is_synced() && own_node.is_none_or(|node| !node.object.marks().taint);
    Plan { effects, wake_at: time.wake_at(), hand_over, fit_to_lead }
}

/// Whether a lane has no effect in flight, and none that failed a moment ago.
fn is_free(task: &Task, snapshot: &Snapshot, time: &Time) -> bool {
    !snapshot.tasks.is_running(task) && snapshot.tasks.retry_at(task).is_none_or(|at| time.reached(at))
}

fn lead(fleet: &Fleet<'_>, effects: &mut Vec<Effect>) -> bool {
    let (mut limits, mut chores) = (Limits::new(fleet), Chores::new(fleet));
    let mut cases: Vec<&Case<'_>> = rota::due(fleet).filter(|case| case.host.unreadable.is_none()).collect();
    // Repairs come first for a budget, and the control plane last.
    cases.sort_by_cached_key(|case| (!case.is_in_trouble(), case.is_control_plane()));
    for case in cases {
        rescue::without_status(fleet, case, &mut limits, effects);
        let mut turn = Turn::new(fleet, case);
        facts::absorb(&mut turn);
        arm::assess(&mut turn);
        incident::follow(&mut turn);
        reprovision::offer(&mut turn);
        step::advance(&mut turn, &mut limits);
        admit::consider(&mut turn, &mut limits);
        tidy::keep(&mut turn);
        protect::assess(&mut turn);
        looks::ask(&mut turn);
        records::show_unreadable(&mut turn);
        report::write(&mut turn);
        chores.end(turn, effects);
    }
    effects.extend(chores.drawn());
    effects.extend(policy::statuses(fleet, &limits));
    records::keep(fleet, effects);
    let is_readable = |effect: &Effect| {
        fleet
            .snapshot
            .remediations
            .get(&effect.task().name)
            .is_some_and(|row| row.object.unreadable.is_none())
    };
    effects.extend(remediation::statuses(fleet).filter(is_readable));
    effects.extend(protect::look_for_guard(fleet));
    limits.hand_over
}
