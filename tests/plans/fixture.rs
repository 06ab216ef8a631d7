//! Snapshots to plan from.

use std::time::Duration;

use jiff::Timestamp;
use powerhand::{
    model::{Host, Meta, NodeLease},
    observe::{Change, Contact, Event, Snapshot},
};

/// 2027-01-15T08:00:00Z.
pub(crate) const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

pub(crate) const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub(crate) fn meta(index: usize) -> Meta {
    Meta { name: format!("host-{index:03}"), ..Meta::default() }
}

pub(crate) fn host(index: usize) -> Host {
    Host { meta: meta(index), ..Host::default() }
}

pub(crate) fn listed<T>(object: T) -> Change<T> {
    Change::Listed(Box::new(object))
}

/// A leader that has listed `objects` at [`NOW`].
pub(crate) fn leader_of(objects: impl IntoIterator<Item = Event>) -> Snapshot {
    let rest = [
        Event::Host(Change::ListEnd),
        Event::Node(Change::ListEnd),
        Event::Lease(Change::ListEnd),
        Event::Policy(Change::ListEnd),
        Event::Action(Change::ListEnd),
        Event::Remediation(Change::ListEnd),
        Event::Secret(Change::ListEnd),
    ];
    let mut snapshot = Snapshot::new(None);
    objects.into_iter().chain(rest).for_each(|event| _ = snapshot.apply(event, NOW));
    renew_term(&mut snapshot, NOW);
    snapshot
}

/// A round of the election that we win. With none for 8 s, nothing is planned.
pub(crate) fn renew_term(snapshot: &mut Snapshot, now: Timestamp) {
    snapshot.apply(Event::Contact(Contact { term_ends: Some(now + secs(10)), alone: false }), now);
}

pub(crate) fn heartbeat(snapshot: &mut Snapshot, node: &str, now: Timestamp) {
    let (version, renewed) = (now.as_second() as u64, now.to_string());
    let lease = NodeLease { node: node.into(), version, renewed, duration: secs(40) };
    snapshot.apply(Event::Lease(Change::Seen(Box::new(lease))), now);
}
