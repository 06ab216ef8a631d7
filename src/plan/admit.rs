//! Starts a host's next action: a person's first, then the one that it needs.

use std::time::Duration;

use super::{
    Effect, Preconditions, arm,
    blockers::{self, Stage, Want, blockers},
    limits::Limits,
    need::{self, Need},
    records::{self, ActionRow, pending},
    reprovision, step,
    time::secs,
    turn::Turn,
};
use crate::model::{
    ARMED, Action, ActionSpec, ActionType, Cause, ConditionStatus, Grant, Milestone, Mode, Phase, Reason,
    Running, Step, Waiting, digest, names,
};
use crate::observe::{Lane, Task};

/// A person's request fails once its BMC has been unusable for this long, so that each has an outcome.
const PATIENCE: Duration = secs(120);

pub(super) fn consider<'a>(turn: &mut Turn<'a>, limits: &mut Limits<'a>) {
    let running = turn.case.host.status.action.as_ref().map(|run| &run.uid);
    let requests = turn
        .fleet
        .requests
        .waiting_for(turn.case.name())
        .iter()
        .filter(|row| Some(&row.object.meta.uid) != running);
    let (automatic, personal): (Vec<&ActionRow>, Vec<_>) =
        requests.partition(|row| row.object.spec.cause.is_some());
    // The release of one action is stored before the next starts, so that each has its record.
    let free = running.is_none() && !turn.case.binding.leaving;
    if turn.case.notes.deleting.is_some() {
        let owed = free && need::is_owed_a_boot(turn);
        for request in automatic.iter().filter(|_| !owed).chain(&personal) {
            end(turn, &request.object, Phase::Cancelled, "its host is being deleted");
        }
        if owed {
            consider_need(turn, limits, &automatic);
        }
        return;
    }
    let mut ahead = None;
    for request in personal {
        let action = &*request.object;
        if consider_personal(turn, limits, request, free, ahead)
            && action.spec.kind != ActionType::Reprovision
        {
            ahead.get_or_insert(&*action.meta.name);
        }
    }
    if free && turn.status.action.is_none() {
        consider_need(turn, limits, &automatic);
    } else if !turn.case.binding.leaving {
        for request in automatic {
            end(turn, &request.object, Phase::Cancelled, "withdrawn: another action has started on its host");
        }
    }
}

fn end(turn: &mut Turn<'_>, action: &Action, phase: Phase, message: &str) {
    turn.beside.push(records::ended(action, phase, message, turn.time.now));
}

fn keep_waiting(turn: &mut Turn<'_>, action: &Action, waits: Vec<Waiting>) {
    turn.beside.extend(pending(action, &waits, turn.status.incident.as_deref()));
    turn.show(waits);
}

/// Returns whether the request goes on waiting.
fn consider_personal<'a>(
    turn: &mut Turn<'a>,
    limits: &mut Limits<'a>,
    request: &ActionRow,
    free: bool,
    ahead: Option<&str>,
) -> bool {
    let action = &*request.object;
    let want = Want::from(action);
    if let Some(failed) = turn.fleet.requests.failure_in_batch(action) {
        end(turn, action, Phase::Cancelled, &format!("{failed} of its batch has failed"));
        return false;
    }
    if reprovision::is_orphan(turn, action) {
        end(turn, action, Phase::Cancelled, "withdrawn: its approval no longer stands");
        return false;
    }
    if turn.fleet.requests.is_overtaking(action) {
        return true;
    }
    let running = turn.status.action.as_deref();
    let may_replace = running.is_some_and(|run| step::gives_way(turn, run, want));
    let ahead = running.filter(|_| !may_replace).map(|run| &*run.name).or(ahead.filter(|_| !want.force));
    let mut waits = match ahead {
        Some(other) => {
            vec![turn.reason(Reason::Queued, format!("{} waits for the action {other}", action.meta.name))]
        }
        None if turn.case.is_control_plane() && turn.fleet.requests.workers_go_first(action, turn.fleet) => {
            vec![turn.reason(Reason::Queued, "the control plane goes last in its batch")]
        }
        None => Vec::new(),
    };
    let reinstalls = want.kind == ActionType::Reprovision;
    if reinstalls && waits.is_empty() {
        waits.extend(reprovision::approved_offer(turn).err());
    }
    if waits.is_empty() {
        waits = blockers(turn, limits, want, Stage::Start);
    }
    // Last, since it lists the volumes every few seconds.
    let mut grant = None;
    if reinstalls && waits.is_empty() {
        grant = reprovision::grant(turn, action).map_err(|wait| waits.push(wait)).ok();
    }
    if let Some(why) = hopeless(turn, request, &waits) {
        end(turn, action, Phase::Failed, &why);
        reprovision::withdraw_for(turn, want);
        return false;
    }
    if !waits.is_empty() {
        if !reinstalls && keeps_its_turn(turn, &waits) {
            limits.admit(turn.case, want);
        }
        keep_waiting(turn, action, waits);
    } else if may_replace {
        step::give_way(turn, &action.meta.name);
    } else if free {
        start(turn, limits, action, grant);
    }
    true
}

/// Whether a request that waits for a read holds its place in the budget. Otherwise the quickest BMC
/// would decide the order of a roll. Hosts in trouble are planned first, so no repair is held up.
fn keeps_its_turn(turn: &Turn<'_>, waits: &[Waiting]) -> bool {
    let (case, is_read) = (turn.case, |wait: &Waiting| wait.reason == Reason::NotChecked);
    let read = Task { lane: Lane::Read, name: case.name().into() };
    let is_put_off = case.notes.bmc.deferred.as_ref().is_some_and(|deferred| turn.now() < deferred.at);
    let is_stuck = || {
        (is_put_off || turn.fleet.snapshot.tasks.is_running(&read))
            && turn.time.passed(case.changed, PATIENCE)
    };
    waits.iter().all(is_read) && !case.is_in_trouble() && !is_stuck()
}

/// Why waiting will not help a person's request.
fn hopeless(turn: &Turn<'_>, request: &ActionRow, waits: &[Waiting]) -> Option<String> {
    let kind = request.object.spec.kind;
    if kind == ActionType::Reprovision && turn.case.host.spec.reprovision.is_none() {
        return Some("its host has no spec.reprovision, so it cannot be reinstalled".into());
    }
    let only_resets = turn.status.hardware.is_some() && !turn.capabilities().reads_power;
    if only_resets
        && (kind == ActionType::PowerOn
            || (kind == ActionType::PowerOff && turn.status.confirmed_off.is_none()))
    {
        return Some("its BMC can only reset the machine; ask for a Reboot".into());
    }
    let (bmc, trust) = (&turn.case.notes.bmc, &turn.trust);
    let unarmed = turn.status.condition(ARMED).filter(|armed| armed.status != ConditionStatus::True);
    // Timed from the trouble's start, since a request may have queued for hours before it.
    let has_lasted = |wait: &Waiting| {
        let since = match [&trust.unusable, &trust.unidentified].iter().any(|own| own.as_ref() == Some(wait))
        {
            true => unarmed.map(|armed| armed.last_transition_time).max(bmc.unreachable_since),
            false => bmc.boot_failures.map(|(first, _)| first),
        };
        turn.time.watched(since.unwrap_or(turn.now()).max(request.first_seen), PATIENCE)
    };
    let is_final = |wait: &&Waiting| match wait.reason {
        Reason::InstallerArmed | Reason::OwnHost => true,
        Reason::NotChecked => false,
        reason => (arm::is_bmc_fault(reason) || trust.unarmed() == Some(wait)) && has_lasted(wait),
    };
    waits.iter().find(is_final).map(|wait| format!("{}; {}", wait.message, wait.remedy))
}

fn consider_need<'a>(turn: &mut Turn<'a>, limits: &mut Limits<'a>, requests: &[&ActionRow]) {
    let need = need::find(turn);
    let wanted = match &need {
        Some(Need::Act(want, _)) => Some(*want),
        _ => None,
    };
    let observed = blockers::only_observed(turn, "park it");
    // After a restart the evidence is gathered afresh, which does not mean that the node is back.
    let undecided = need.is_none()
        && !turn.case.is_healthy()
        && turn.status.parked.is_none()
        && turn.status.off_by.is_none()
        && !need::is_booting(turn);
    let mut matching = None;
    for request in requests {
        let (action, want) = (&*request.object, Want::from(&*request.object));
        if observed.is_some() && want.cause != Some(Cause::LeftOff) {
            end(turn, action, Phase::Cancelled, "withdrawn: its host is only observed now");
        } else if wanted == Some(want) && matching.is_none() {
            matching = Some(action);
        } else if !undecided {
            end(turn, action, Phase::Cancelled, "withdrawn: its cause is gone");
        }
    }
    match need {
        None => {}
        Some(Need::Park(why)) if observed.is_none() && !turn.case.is_held() => turn.park(why),
        Some(Need::Park(_)) => turn.show(observed),
        Some(Need::Act(want, evidence)) => {
            let mut waits = blockers(turn, limits, want, Stage::Start);
            let asks = turn.case.rules().mode == Mode::Ask && want.cause != Some(Cause::LeftOff);
            match matching {
                None if waits.is_empty() => {
                    if !asks {
                        limits.admit(turn.case, want);
                    }
                    request(turn, want, evidence, None);
                }
                None => turn.show(waits),
                Some(action) => {
                    if asks && !action.meta.annotations.is_true(names::APPROVED) {
                        let wait = turn
                            .reason(Reason::NeedsApproval, format!("would {}: {evidence}", want.describe()));
                        waits.insert(
                            0,
                            Waiting { remedy: format!("powerhand approve {}", action.meta.name), ..wait },
                        );
                    }
                    if waits.is_empty() {
                        start(turn, limits, action, None)
                    } else {
                        keep_waiting(turn, action, waits)
                    }
                }
            }
        }
    }
}

/// Makes an action. Its name follows from what is stored, so a repeat cannot make two.
pub(super) fn request(turn: &mut Turn<'_>, want: Want, reason: String, for_token: Option<String>) {
    let (host, fleet) = (turn.case.host, turn.fleet);
    if fleet.requests.has_unstamped(turn.case.name()) {
        return;
    }
    let kind = if want.only_evacuates() { "evacuate".into() } else { format!("{:?}", want.kind) };
    let boot = turn.status.boot.as_ref().map_or("", |boot| &boot.id);
    let incident = turn.status.incident.as_deref().unwrap_or_default();
    let name = |serial: u32| {
        let suffix = digest(&[&host.meta.uid, boot, incident, &serial.to_string()], 6);
        names::action(&host.meta.name, &kind, &suffix)
    };
    let Some(name) = (0..).map(name).find(|name| fleet.snapshot.actions.get(name).is_none()) else { return };
    let spec = ActionSpec {
        host: host.meta.name.clone(),
        kind: want.kind,
        force: want.force,
        drain: None,
        reason: Some(crate::model::printable(&reason, 1000)),
        cause: want.cause,
        for_token,
    };
    turn.effect = Some(Effect::Request(name, Box::new(spec)));
}

fn start<'a>(turn: &mut Turn<'a>, limits: &mut Limits<'a>, action: &Action, grant: Option<Grant>) {
    let (case, spec, want) = (turn.case, &action.spec, Want::from(action));
    limits.admit(case, want);
    if grant.is_some() {
        reprovision::use_token(turn);
    }
    let drains = !spec.force && spec.kind != ActionType::PowerOn;
    let mut run = Running {
        name: action.meta.name.clone(),
        uid: action.meta.uid.clone(),
        kind: spec.kind,
        cause: spec.cause,
        drain: drains.then(|| spec.drain.unwrap_or_default().over(case.rules().drain)),
        step: Step::Taint,
        since: turn.now(),
        boot_id: case.node().map(|node| node.boot_id.clone()),
        identity: turn.status.hardware.as_ref().map(|hardware| hardware.identity.clone()),
        control_plane: case.is_control_plane(),
        counted: false,
        excused: None,
        moving: Default::default(),
        may_put_back: false,
        grant,
        outcome: None,
        timeline: Vec::new(),
    };
    let why = spec.reason.as_deref().unwrap_or("a person asked");
    turn.log(&mut run, Milestone::Started, format!("going to {}: {why}", want.describe()));
    turn.status.action = Some(Box::new(run));
    turn.admits = Some(Preconditions {
        policy: case.policy().map(|policy| (&policy.meta).into()),
        action: Some((&action.meta).into()),
        ..Preconditions::default()
    });
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::{
        model::{Host, Meta, Node, NodeLease},
        observe::{Change, Contact, Event, Snapshot},
        plan::{
            fixture::{NOW, leader_of, meta},
            plan,
        },
    };

    /// A host whose BMC is being read, and a request to reboot it.
    fn asked_to_reboot(index: usize, cordoned: bool) -> [Event; 3] {
        let (meta, conditions) = (meta(index), vec![("Ready".into(), ConditionStatus::True)]);
        let stamp = [(names::FIRST_UID, &*meta.uid)].into_iter().collect();
        let action = Action {
            meta: Meta { annotations: stamp, ..meta.clone() },
            spec: ActionSpec { host: meta.name.clone(), ..ActionSpec::default() },
            ..Action::default()
        };
        let host = Host { meta: meta.clone(), ..Host::default() };
        [
            Event::Action(Change::Listed(Box::new(action))),
            Event::Host(Change::Listed(Box::new(host))),
            Event::Node(Change::Listed(Box::new(Node { meta, conditions, cordoned, ..Node::default() }))),
        ]
    }

    fn two_requests(second_is_cordoned: bool) -> Snapshot {
        leader_of(asked_to_reboot(0, false).into_iter().chain(asked_to_reboot(1, second_is_cordoned)))
    }

    /// Who waits for the budget, just after the heartbeats of the first so many.
    fn waiting_for_budget(snapshot: &mut Snapshot, heard: usize, now: Timestamp) -> Vec<String> {
        snapshot.apply(Event::Contact(Contact { term_ends: Some(now + secs(10)), alone: false }), now);
        for node in (0..heard).map(|index| meta(index).name) {
            let (version, renewed) = (now.as_second() as u64, now.to_string());
            let lease = NodeLease { node, version, renewed, duration: secs(40) };
            snapshot.apply(Event::Lease(Change::Seen(Box::new(lease))), now);
        }
        let waits = |effect| match effect {
            Effect::Record(action, status) => {
                status.waiting.iter().any(|wait| wait.reason == Reason::Budget).then_some(action.name)
            }
            _ => None,
        };
        plan(snapshot, now).effects.into_iter().filter_map(waits).collect()
    }

    #[test]
    fn a_host_that_uses_up_the_budget_goes_first_but_not_for_a_late_heartbeat() {
        assert_eq!(waiting_for_budget(&mut two_requests(true), 2, NOW), [meta(0).name]);
        assert_eq!(waiting_for_budget(&mut two_requests(true), 1, NOW), [meta(0).name, meta(1).name]);
    }

    #[test]
    fn a_read_that_never_ends_holds_up_the_next_host_for_two_minutes() {
        let mut snapshot = two_requests(false);
        let task = Task { lane: Lane::Read, name: meta(0).name };
        snapshot.apply(Event::Began { task, claims: false, powers_on: false }, NOW);
        for second in (0..130).step_by(2) {
            let waiting = waiting_for_budget(&mut snapshot, 2, NOW + secs(second));
            assert_eq!(waiting, Vec::from_iter((second < 120).then(|| meta(1).name)), "after {second} s");
        }
    }
}
