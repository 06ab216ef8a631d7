//! Snapshots for the planner's unit tests.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    model::Meta,
    observe::{Change, Contact, Event, Snapshot},
};

pub(super) const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

pub(super) fn meta(index: usize) -> Meta {
    Meta { name: format!("host-{index:03}"), ..Meta::default() }
}

/// A leader that has just listed `objects`.
pub(super) fn leader_of(objects: impl Iterator<Item = Event>) -> Snapshot {
    let rest = [
        Event::Host(Change::ListEnd),
        Event::Node(Change::ListEnd),
        Event::Lease(Change::ListEnd),
        Event::Policy(Change::ListEnd),
        Event::Action(Change::ListEnd),
        Event::Remediation(Change::ListEnd),
        Event::Secret(Change::ListEnd),
        Event::Contact(Contact { term_ends: Some(NOW + Duration::from_secs(10)), alone: false }),
    ];
    let mut snapshot = Snapshot::new(None);
    objects.chain(rest).for_each(|event| _ = snapshot.apply(event, NOW));
    snapshot
}
