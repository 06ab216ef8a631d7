//! The throttle on routine work in a large fleet.

use std::collections::HashSet;

use powerhand::{
    model::Power,
    observe::{Event, Snapshot},
    plan::{Effect, plan},
};

use crate::fixture::{NOW, host, leader_of, listed};

/// How many routine effects of one kind may be in flight.
pub(crate) const IN_FLIGHT_LIMIT: usize = 256;

/// A leader that sees 1,000 new hosts, of which the last is off.
fn new_fleet() -> Snapshot {
    leader_of((0..1000).map(|index| {
        let mut host = host(index);
        host.status.power = (index == 999).then_some(Power::Off);
        Event::Host(listed(host))
    }))
}

fn status_writes(snapshot: &Snapshot) -> Vec<Effect> {
    plan(snapshot, NOW).effects.into_iter().filter(|effect| matches!(effect, Effect::Store(_))).collect()
}

#[test]
fn at_the_limit_routine_writes_wait_but_that_of_a_host_that_is_off_does_not() {
    let mut snapshot = new_fleet();
    let first = status_writes(&snapshot);
    assert_eq!(first.len(), IN_FLIGHT_LIMIT + 1);
    for write in first.iter().filter(|effect| effect.task().name != "host-999") {
        snapshot.apply(write.began(), NOW);
    }
    let written = Vec::from_iter(status_writes(&snapshot).iter().map(|effect| effect.task().name));
    assert_eq!(written, ["host-999"]);
}

#[test]
fn every_host_is_written_in_the_end_though_the_others_always_have_work() {
    let (mut snapshot, mut served) = (new_fleet(), HashSet::new());
    for round in 0..50 {
        snapshot.apply(Event::Nonce(round.to_string()), NOW);
        served.extend(status_writes(&snapshot).iter().map(|effect| effect.task().name));
    }
    assert_eq!(served.len(), 1000);
}
