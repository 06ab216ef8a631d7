//! Which BMCs are read, and which ports are probed, when heartbeats are late.

use jiff::Timestamp;
use powerhand::{
    model::{Arming, BmcSpec, ConditionStatus, Node, Purpose},
    observe::{Change, Ending, Event, Lane, Probe, Reply, Seen, Snapshot, Task},
    plan::{Effect, plan},
};

use crate::{
    fixture::{NOW, host, leader_of, listed, meta, renew_term, secs},
    large_fleet::IN_FLIGHT_LIMIT,
};

const PORT: &str = "127.0.0.1:10250";
const LATER: Timestamp = Timestamp::constant(1_800_000_012, 0);

/// Hosts whose heartbeats have just become overdue.
fn late(count: usize, probed: Option<&str>) -> Snapshot {
    let mut snapshot = leader_of((0..count).flat_map(|index| {
        let mut host = host(index);
        (host.spec.bmc, host.status.probed) = (Some(BmcSpec::default()), probed.map(Into::into));
        let conditions = vec![("Ready".into(), ConditionStatus::True)];
        let node = Node { meta: meta(index), conditions, kubelet: PORT.parse().ok(), ..Node::default() };
        [Event::Host(listed(host)), Event::Node(listed(node))]
    }));
    for at in [NOW + secs(6), LATER] {
        renew_term(&mut snapshot, at);
    }
    snapshot
}

fn probed(index: usize, at: Timestamp, reply: Reply) -> Event {
    Event::Probed {
        node: meta(index).name,
        probe: Seen { at, value: Probe { address: PORT.parse().unwrap(), reply } },
    }
}

fn asked_for_power(snapshot: &Snapshot) -> Vec<String> {
    let host = |effect| match effect {
        Effect::Read(target, Purpose::Power) => Some(target.host),
        _ => None,
    };
    plan(snapshot, LATER).effects.into_iter().filter_map(host).collect()
}

#[test]
fn a_rack_of_late_nodes_has_its_bmcs_asked_at_once() {
    for probed in [Some(PORT), None] {
        assert_eq!(asked_for_power(&late(40, probed)).len(), 40);
    }
}

#[test]
fn of_many_late_nodes_only_those_that_miss_a_probe_have_their_bmcs_asked() {
    assert!(asked_for_power(&late(200, None)).is_empty());
    let mut snapshot = late(200, Some(PORT));
    snapshot.apply(probed(7, LATER, Reply::Silent), LATER);
    assert_eq!(asked_for_power(&snapshot), [meta(7).name]);
}

#[test]
fn many_late_nodes_with_no_probe_open_no_incidents_and_flood_no_queue() {
    let stores = |count| {
        plan(&late(count, None), LATER).effects.into_iter().filter_map(|effect| match effect {
            Effect::Store(store) => Some(store.status.incident.is_some()),
            _ => None,
        })
    };
    assert_eq!(Vec::from_iter(stores(40)), [true; 40]);
    assert_eq!(Vec::from_iter(stores(1000)), [false; IN_FLIGHT_LIMIT]);
}

#[test]
fn an_armed_host_with_no_probe_has_its_bmc_asked_among_many_late_nodes_too() {
    let mut snapshot = late(200, None);
    let mut host = snapshot.hosts.get(&meta(7).name).unwrap().object.clone();
    host.status.armed = Some(Arming { identity: Default::default(), fallback: None, basis: String::new() });
    host.meta.version += 1;
    snapshot.apply(Event::Host(Change::Seen(host)), LATER);
    assert_eq!(asked_for_power(&snapshot), [meta(7).name]);
}

#[test]
fn the_end_of_a_first_silent_probe_wakes_the_planner_for_the_second() {
    for (reply, wakes) in [(Reply::Silent, true), (Reply::Accepted, false)] {
        let (mut snapshot, node) = (late(1, Some(PORT)), meta(0).name);
        snapshot.apply(probed(0, LATER, reply), LATER);
        let task = Task { lane: Lane::Probe, name: node };
        assert_eq!(snapshot.apply(Event::Ended { task, ending: Ending::Done }, LATER), wakes);
    }
}

#[test]
fn only_an_answer_on_the_port_since_it_became_late_spares_a_node_the_bmc_read() {
    for (at, asked) in [(NOW + secs(1), 1), (LATER, 0)] {
        let mut snapshot = late(1, Some(PORT));
        snapshot.apply(probed(0, at, Reply::Accepted), LATER);
        assert_eq!(asked_for_power(&snapshot).len(), asked);
    }
}
