//! What is written to the statuses of hosts and actions, and when old actions are deleted.

use powerhand::{
    model::{Action, ActionSpec, ActionStatus, Entry, Meta, Milestone, Node, Phase, Power, Purpose, Reading},
    observe::{Change, Event, Observation, Seen, Snapshot},
    plan::{Effect, plan},
};

use crate::fixture::{NOW, heartbeat, host, leader_of, listed, meta, renew_term, secs};

fn action(index: usize, phase: Phase) -> Box<Action> {
    let timeline = vec![Entry { time: NOW, event: Milestone::Started, message: "at once".into() }];
    Box::new(Action {
        meta: Meta { uid: index.to_string(), version: phase as u64, ..meta(index) },
        spec: ActionSpec { host: meta(0).name, ..ActionSpec::default() },
        status: ActionStatus { phase: Some(phase), timeline, ..ActionStatus::default() },
        ..Action::default()
    })
}

fn hosts(count: usize) -> impl Iterator<Item = Event> {
    (0..count).map(|index| Event::Host(listed(host(index))))
}

fn plan_at(snapshot: &mut Snapshot, second: u64) -> Vec<Effect> {
    let now = NOW + secs(second);
    renew_term(snapshot, now);
    snapshot.apply(Event::Nonce(String::new()), now);
    plan(snapshot, now).effects
}

#[test]
fn a_reading_counts_for_the_boot_though_the_first_status_is_stored_after_it() {
    let node = Event::Node(listed(Node { meta: meta(0), ..Node::default() }));
    let mut snapshot = leader_of(hosts(1).chain([node]));
    let reading = Seen { at: NOW, value: Ok(Box::new(Reading { power: Power::On, ..Reading::default() })) };
    let observation = Observation::Read { epoch: 0, purpose: Purpose::Enrol, reading };
    heartbeat(&mut snapshot, &meta(0).name, NOW);
    snapshot.apply(Event::Observed { host: meta(0).name, observation }, NOW);

    let powered = plan(&snapshot, NOW + secs(1)).effects.into_iter().find_map(|effect| match effect {
        Effect::Store(store) => Some(store.status.boot?.powered),
        _ => None,
    });
    assert_eq!(powered, Some(true));
}

#[test]
fn a_late_hardware_log_is_added_to_a_whole_record_or_not_at_all() {
    let versions =
        [Phase::Running, Phase::Succeeded].map(|phase| Event::Action(Change::Seen(action(7, phase))));
    let mut snapshot = leader_of(hosts(1).chain(versions));
    let observation = Observation::EventLog { action: "7".into(), entries: vec!["CPU 1 is too hot".into()] };
    snapshot.apply(Event::Observed { host: meta(0).name, observation }, NOW);
    for second in (0..620).step_by(2) {
        let written = plan_at(&mut snapshot, second).into_iter().find_map(|effect| match effect {
            Effect::Record(_, status) => Some((status.timeline.len(), status.hardware_log.len())),
            _ => None,
        });
        assert_eq!(written, (second < 600).then_some((1, 1)), "after {second} s");
    }
}

#[test]
fn a_large_fleet_is_pruned_once_a_minute() {
    let records = (0..21).map(|index| Event::Action(Change::Listed(action(index, Phase::Succeeded))));
    let mut snapshot = leader_of(hosts(300).chain(records));
    plan_at(&mut snapshot, 0);
    let effects = (1..=60).flat_map(|plans| plan_at(&mut snapshot, 2 * plans));
    assert_eq!(effects.filter(|effect| matches!(effect, Effect::Prune(_))).count(), 2);
}
