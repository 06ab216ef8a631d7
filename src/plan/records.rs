//! The actions as objects: the queue of each host, and the readable copy of each one's progress.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;

use super::{
    Effect,
    fleet::{Case, Fleet},
    time::{comes_round, secs},
    turn::Turn,
};
use crate::{
    model::{Action, ActionStatus, Entry, Milestone, Phase, Running, Step, Waiting, names, printable},
    observe::{ActionNotes, Row, Snapshot},
};

const KEPT_PER_HOST: usize = 20;
/// A large fleet's finished actions are too many to count in every plan.
const PRUNING_ROUND: Duration = secs(60);
/// An action may be applied a moment before its host, and two watches are never quite in step.
const HOST_GRACE: Duration = secs(15);

pub(super) type ActionRow = Row<Action, ActionNotes>;

#[derive(Default)]
struct OfHost<'a> {
    /// Oldest first.
    waiting: Vec<&'a ActionRow>,
    unstamped: bool,
    unreadable: Vec<&'a Action>,
}

#[derive(Default)]
struct Batch<'a> {
    failed: Option<&'a str>,
    unfinished: Vec<&'a Action>,
    /// The first host whose action is so new that it is in no queue yet.
    unstamped: Option<&'a str>,
}

/// The actions, by host and by batch.
pub(super) struct Requests<'a> {
    /// All but those that are long over.
    current: Vec<&'a ActionRow>,
    hosts: HashMap<&'a str, OfHost<'a>>,
    batches: HashMap<&'a str, Batch<'a>>,
}

fn first_uid(action: &Action) -> Option<&str> {
    action.meta.annotations.get(names::FIRST_UID)
}

fn batch(action: &Action) -> Option<&str> {
    action.meta.labels.get(names::BATCH)
}

impl<'a> Requests<'a> {
    pub(super) fn new(snapshot: &'a Snapshot) -> Self {
        let (mut hosts, mut batches) = (HashMap::<_, OfHost<'_>>::new(), HashMap::<_, Batch<'_>>::new());
        let current = Vec::from_iter(snapshot.actions.iter().filter(|row| !row.notes.abridged));
        for &row in &current {
            let action = &*row.object;
            let host = hosts.entry(&*action.spec.host).or_default();
            host.unreadable.extend(action.unreadable.as_ref().map(|_| action));
            let usable = action.invalid.is_none()
                && action.meta.deleted.is_none()
                && first_uid(action) == Some(&action.meta.uid);
            match action.status.phase {
                _ if action.status.is_finished() => {}
                None | Some(Phase::Pending) if usable => host.waiting.push(row),
                _ => host.unstamped |= first_uid(action).is_none(),
            }
            if let Some(batch) = batch(action).map(|name| batches.entry(name).or_default()) {
                if action.status.phase == Some(Phase::Failed) {
                    batch.failed.get_or_insert(&action.meta.name);
                } else if !action.status.is_finished() {
                    batch.unfinished.push(action);
                    let host = Some(&*action.spec.host).filter(|_| first_uid(action).is_none());
                    batch.unstamped = batch.unstamped.into_iter().chain(host).min();
                }
            }
        }
        for host in hosts.values_mut() {
            host.waiting.sort_by_key(|row| (row.object.meta.created, row.first_seen));
        }
        Self { current, hosts, batches }
    }

    pub(super) fn waiting_for(&self, host: &str) -> &[&'a ActionRow] {
        self.hosts.get(host).map_or(&[], |host| &host.waiting)
    }

    /// Whether the host has an action so new that it is not in its queue yet.
    pub(super) fn has_unstamped(&self, host: &str) -> bool {
        self.hosts.get(host).is_some_and(|host| host.unstamped)
    }

    pub(super) fn failure_in_batch(&self, action: &Action) -> Option<&'a str> {
        self.batches.get(batch(action)?)?.failed
    }

    /// Whether starting `action` now would put it ahead of its turn in its batch.
    pub(super) fn is_overtaking(&self, action: &Action) -> bool {
        let first = batch(action).and_then(|name| self.batches.get(name)?.unstamped);
        first.is_some_and(|host| host < &*action.spec.host)
    }

    pub(super) fn workers_go_first(&self, action: &Action, fleet: &Fleet<'_>) -> bool {
        let is_worker = |other: &&Action| !fleet.case(&other.spec.host).is_some_and(Case::is_control_plane);
        batch(action)
            .and_then(|name| self.batches.get(name))
            .is_some_and(|batch| batch.unfinished.iter().any(is_worker))
    }
}

fn record(action: &Action, status: ActionStatus) -> Option<Effect> {
    (status != action.status).then(|| Effect::Record((&action.meta).into(), Box::new(status)))
}

pub(super) fn pending(action: &Action, waits: &[Waiting], incident: Option<&str>) -> Option<Effect> {
    let incident = incident.filter(|_| action.spec.cause.is_some()).map(Into::into);
    record(
        action,
        ActionStatus {
            phase: Some(Phase::Pending),
            waiting: waits.into(),
            incident,
            ..ActionStatus::default()
        },
    )
}

pub(super) fn milestone(phase: Phase) -> Milestone {
    match phase {
        Phase::Succeeded => Milestone::Succeeded,
        Phase::Cancelled => Milestone::Cancelled,
        Phase::Failed | Phase::Pending | Phase::Running => Milestone::Failed,
    }
}

/// Ends an action that no host is running.
pub(super) fn ended(action: &Action, phase: Phase, message: &str, now: Timestamp) -> Effect {
    let message = printable(message, 1000);
    let mut status =
        ActionStatus { phase: Some(phase), step: None, waiting: Vec::new(), ..action.status.clone() };
    status.timeline.push(Entry { time: now, event: milestone(phase), message: message.clone() });
    status.message = Some(message);
    Effect::Record((&action.meta).into(), Box::new(status))
}

/// An action whose status cannot be read cannot say so itself, so its host does.
pub(super) fn show_unreadable(turn: &mut Turn<'_>) {
    let Some(host) = turn.fleet.requests.hosts.get(turn.case.name()) else { return };
    turn.show(host.unreadable.iter().take(3).flat_map(|action| {
        let about = |wait: &Waiting| Waiting {
            message: format!("the action {}: {}", action.meta.name, wait.message),
            ..wait.clone()
        };
        action.status.waiting.iter().map(about)
    }));
}

pub(super) fn keep(fleet: &Fleet<'_>, effects: &mut Vec<Effect>) {
    effects.extend(fleet.requests.current.iter().filter_map(|row| follow(fleet, row)));
    let Fleet { snapshot, time, .. } = fleet;
    if !time.is_large_fleet || comes_round(Duration::ZERO, PRUNING_ROUND, snapshot.last_plan, time.now) {
        prune(snapshot, effects);
    }
}

fn prune(snapshot: &Snapshot, effects: &mut Vec<Effect>) {
    let mut hosts = HashMap::<&str, Vec<&ActionRow>>::new();
    for row in snapshot.actions.iter().filter(|row| row.object.status.is_finished()) {
        hosts.entry(&row.object.spec.host).or_default().push(row);
    }
    let mut old: Vec<&ActionRow> = Vec::new();
    for finished in hosts.values_mut().filter(|finished| finished.len() > KEPT_PER_HOST) {
        finished.sort_by_key(|row| (row.object.meta.created, row.object.meta.version));
        old.extend(&finished[..finished.len() - KEPT_PER_HOST]);
    }
    old.sort_by_key(|row| &row.object.meta.name);
    effects.extend(
        old.iter()
            .filter(|row| row.object.meta.deleted.is_none())
            .map(|row| Effect::Prune((&row.object.meta).into())),
    );
}

fn follow(fleet: &Fleet<'_>, row: &ActionRow) -> Option<Effect> {
    let (action, time) = (&*row.object, fleet.time);
    let case = fleet.case(&action.spec.host);
    let unreadable_host = case.map(|case| case.host).filter(|host| host.unreadable.is_some());
    if action.unreadable.is_some() || unreadable_host.is_some() {
        // The host may be running it, so its record must not end.
        let is_new = action.status.phase.is_none_or(|phase| phase == Phase::Pending);
        return match first_uid(action) {
            None if !action.status.is_finished() => Some(Effect::Stamp((&action.meta).into())),
            _ if is_new => pending(action, &unreadable_host?.status.waiting, None),
            _ => None,
        };
    }
    let run =
        case.and_then(|case| case.host.status.action.as_deref()).filter(|run| run.uid == action.meta.uid);
    let log = case.and_then(|case| case.notes.work().event_log.as_ref());
    let log = log
        .filter(|(uid, entries)| *uid == action.meta.uid && !entries.is_empty())
        .map(|(_, entries)| entries);
    if action.status.is_finished() {
        return record(action, ActionStatus { hardware_log: log?.clone(), ..action.status.clone() });
    }
    if let Some((case, run)) = case.zip(run) {
        let hardware_log = log.unwrap_or(&action.status.hardware_log).clone();
        return record(action, ActionStatus { hardware_log, ..copy(case, run) });
    }
    let end = |phase, message: &str| Some(ended(action, phase, message, time.now));
    let settled = || time.passed(row.first_seen.max(time.leader_since), HOST_GRACE);
    match (first_uid(action), &action.invalid) {
        (None, _) => Some(Effect::Stamp((&action.meta).into())),
        (Some(uid), _) if uid != action.meta.uid => {
            end(Phase::Cancelled, "it is a copy, as from a backup, and is never run again")
        }
        (_, Some(error)) => end(Phase::Failed, &format!("it cannot be read: {error}")),
        _ if case.is_none() && settled() => {
            end(Phase::Failed, &format!("there is no host {}", action.spec.host))
        }
        _ if action.status.phase == Some(Phase::Running) && settled() => {
            end(Phase::Failed, "its host has lost the record of it")
        }
        _ => None,
    }
}

fn copy(case: &Case<'_>, run: &Running) -> ActionStatus {
    let outcome = run.outcome.as_ref().filter(|_| run.step == Step::Done);
    ActionStatus {
        phase: Some(outcome.map_or(Phase::Running, |outcome| outcome.phase)),
        step: outcome.is_none().then_some(run.step),
        message: outcome.map(|outcome| outcome.message.clone()),
        incident: case.host.status.incident.clone(),
        waiting: if outcome.is_none() { case.host.status.waiting.clone() } else { Vec::new() },
        timeline: run.timeline.clone(),
        hardware_log: Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::{ActionSpec, Host, Meta},
        observe::{Change, Contact, Event, Observation},
        plan::{
            fixture::{NOW, leader_of, meta},
            plan,
        },
    };

    fn action(index: usize, phase: Phase) -> Box<Action> {
        let timeline = vec![Entry { time: NOW, event: Milestone::Started, message: "at once".into() }];
        Box::new(Action {
            meta: Meta { uid: index.to_string(), version: phase as u64, ..meta(index) },
            spec: ActionSpec { host: meta(0).name, ..ActionSpec::default() },
            status: ActionStatus { phase: Some(phase), timeline, ..ActionStatus::default() },
            invalid: None,
            unreadable: None,
        })
    }

    fn hosts(count: usize) -> impl Iterator<Item = Event> {
        (0..count)
            .map(|index| Event::Host(Change::Listed(Box::new(Host { meta: meta(index), ..Host::default() }))))
    }

    fn plan_at(snapshot: &mut Snapshot, second: u64) -> Vec<Effect> {
        let now = NOW + secs(second);
        snapshot.apply(Event::Contact(Contact { term_ends: Some(now + secs(10)), alone: false }), now);
        snapshot.apply(Event::Nonce(String::new()), now);
        plan(snapshot, now).effects
    }

    #[test]
    fn a_late_hardware_log_is_added_to_a_whole_record_or_not_at_all() {
        let versions =
            [Phase::Running, Phase::Succeeded].map(|phase| Event::Action(Change::Seen(action(7, phase))));
        let mut snapshot = leader_of(hosts(1).chain(versions));
        let news = Observation::EventLog { action: "7".into(), entries: vec!["CPU 1 is too hot".into()] };
        snapshot.apply(Event::Learned { host: meta(0).name, news }, NOW);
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
}
