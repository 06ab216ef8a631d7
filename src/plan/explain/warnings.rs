//! What people must hear that no status can tell them: that a status cannot be read, or written.

use jiff::Timestamp;

use crate::{
    model::Stored,
    observe::{Lane, Snapshot, Table, Task},
    plan::Version,
};

/// Something wrong with one object's status.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    /// The kind of the object.
    pub lane: Lane,
    /// The object.
    pub about: Version,
    /// Its status cannot be written, so whoever reads it sees nothing wrong.
    pub is_unstored: bool,
    /// What is wrong, and the remedy.
    pub message: String,
}

/// Every warning that holds now.
pub fn warnings(snapshot: &Snapshot, now: Timestamp) -> Vec<Warning> {
    let mut all = Vec::new();
    if snapshot.connectivity.leads(now) {
        all.extend(about(&snapshot.hosts, Lane::Host, "pbmh", snapshot, now));
        all.extend(about(&snapshot.policies, Lane::Policy, "powerpolicy", snapshot, now));
        all.extend(about(&snapshot.actions, Lane::Action, "poweraction", snapshot, now));
        all.extend(about(&snapshot.remediations, Lane::Remediation, "powerremediation", snapshot, now));
    }
    all
}

fn about<Spec, Status, Notes: Default>(
    table: &Table<Stored<Spec, Status>, Notes>,
    lane: Lane,
    kind: &str,
    snapshot: &Snapshot,
    now: Timestamp,
) -> impl Iterator<Item = Warning> {
    let unreadable = table.iter().filter_map(move |row| {
        let (meta, why) = (&row.object.meta, row.object.unreadable.as_ref()?);
        let message = format!("{kind} {}: {why}; {}", meta.name, row.object.remedy_for_unreadable(kind));
        Some(Warning { lane, about: meta.into(), is_unstored: false, message })
    });
    let unstored = snapshot.tasks.unstored(now).filter(move |(task, _)| task.lane == lane);
    unreadable.chain(unstored.filter_map(move |(Task { name, .. }, failure)| {
        let message = format!(
            "{}; no work on it goes on until that write is allowed. Check the admission webhooks and the controller's permissions: powerhand doctor",
            failure.value
        );
        Some(Warning { lane, about: (&table.get(name)?.object.meta).into(), is_unstored: true, message })
    }))
}
