//! The fleet's limits, counted once for a plan and drawn on as its hosts take their turns.

mod quorum;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    blockers::{Stage, Want},
    fleet::{Case, Fleet, NodeRow},
    judge::Life,
    policy,
    storm::Census,
    time::secs,
    turn::Turn,
};
use crate::{
    model::{Cause, DAY, Reason, Running, Step, Storm, Waiting, later, some_of},
    observe::{Lane, Task, overdue_after},
};

/// Starting many machines in the same instant can trip a rack's breaker.
const BETWEEN_POWER_ONS: Duration = secs(2);
/// A node counts towards a storm once its first probe has failed.
const FIRST_PROBE: Duration = secs(2);
/// Only the first few in a queue say who they wait for; else each step of a roll would rewrite them all.
const TOLD_IN_FULL: usize = 3;

/// The hosts of one policy, or those of none.
#[derive(Default)]
pub(super) struct Group<'a> {
    pub(super) members: Vec<&'a Case<'a>>,
    /// Why there is a storm now.
    pub(super) raging: Option<String>,
    /// The storm to store, which outlasts that by its calm-down.
    pub(super) storm: Option<Storm>,
    /// A power-off was refused for the rate in this plan.
    pub(super) latches: bool,
    unavailable: Vec<&'a Case<'a>>,
    working: Vec<&'a Case<'a>>,
    /// The hosts that count against the rate, and how many of them do so by their stored status.
    turned_off: BTreeSet<&'a str>,
    stored_offs: usize,
    queue: usize,
}

pub(super) struct Limits<'a> {
    fleet: &'a Fleet<'a>,
    pub(super) groups: BTreeMap<Option<&'a str>, Group<'a>>,
    control_plane: Vec<&'a NodeRow>,
    /// Control-plane hosts that got an action in this plan.
    members_admitted: Vec<&'a str>,
    powered_on: bool,
    pub(super) hand_over: bool,
}

fn group_key<'a>(case: &Case<'a>) -> Option<&'a str> {
    case.policy().map(|policy| &*policy.meta.name)
}

/// The action that is taking a host down. One that waits for a person does not hold up others.
fn taking_down<'a>(case: &Case<'a>, fleet: &Fleet<'_>) -> Option<&'a Running> {
    let run = case.host.status.action.as_deref().filter(|run| Want::from(*run).takes_down())?;
    let stuck = matches!(run.step, Step::PowerOff | Step::Prove | Step::PowerOn)
        && fleet.time.watched(run.since, case.boot_timeout());
    (!stuck && !case.is_held()).then_some(run)
}

fn why_unavailable(case: &Case<'_>, fleet: &Fleet<'_>) -> Option<&'static str> {
    let status = &case.host.status;
    match case.node() {
        _ if status.action.is_some() || case.is_claimed(fleet.time) => Some("is being worked on"),
        None => status.armed.as_ref().map(|_| "has no Node"),
        _ if status.parked.is_some() => Some("is parked"),
        _ if status.off_by.is_some() => Some("is off"),
        Some(node) if node.cordoned => Some("is cordoned"),
        _ if !case.is_healthy() => Some("is not healthy"),
        _ => status.settling.as_ref().map(|_| "has only just come back"),
    }
}

impl<'a> Limits<'a> {
    pub(super) fn new(fleet: &'a Fleet<'a>) -> Self {
        let (snapshot, time) = (fleet.snapshot, fleet.time);
        let mut groups: BTreeMap<_, Group<'_>> = BTreeMap::new();
        for case in &fleet.cases {
            let group = groups.entry(group_key(case)).or_default();
            group.members.push(case);
            if why_unavailable(case, fleet).is_some() {
                group.unavailable.push(case);
            }
            let claimed = case.is_claimed(time);
            if claimed || taking_down(case, fleet).is_some() {
                group.working.push(case);
            }
            let resumed = case.policy().and_then(|policy| policy.status.resumed);
            let counts = |at| Some(at) > resumed && time.age(at) < DAY;
            // An action keeps the place that it was admitted to, however long it waits.
            let is_automatic = |run: &Running| run.cause.is_some() && Want::from(run).takes_down();
            let about_to = case.host.status.action.as_deref().is_some_and(|run| {
                let intent = case.host.status.intent.as_ref().filter(|intent| intent.action == run.uid);
                is_automatic(run) && run.step <= Step::PowerOn && intent.is_none()
            });
            let stored = about_to || case.host.status.last_automatic_off.is_some_and(counts);
            group.stored_offs += usize::from(stored);
            if stored || claimed {
                group.turned_off.insert(case.name());
            }
        }
        let census = Census::new(fleet, Life::has_failed);
        for group in groups.values_mut() {
            let first = group.members[0];
            group.raging = census.storm(&group.members, &first.rules().limits);
            group.storm =
                first.policy().and_then(|policy| policy::storm(policy, group.raging.is_some(), time));
        }
        Self {
            fleet,
            groups,
            control_plane: snapshot.nodes.iter().filter(|node| node.object.is_control_plane()).collect(),
            members_admitted: Vec::new(),
            powered_on: false,
            hand_over: false,
        }
    }

    fn group(&mut self, case: &Case<'a>) -> &mut Group<'a> {
        self.groups.entry(group_key(case)).or_default()
    }

    /// Counts an action that starts in this plan, or that waits only for a read.
    pub(super) fn admit(&mut self, case: &'a Case<'a>, want: Want) {
        if !want.takes_down() {
            return;
        }
        let group = self.group(case);
        for list in [&mut group.unavailable, &mut group.working] {
            if !list.iter().any(|other| other.name() == case.name()) {
                list.push(case);
            }
        }
        if want.cause.is_some() {
            group.turned_off.insert(case.name());
        }
        if case.is_control_plane() {
            self.members_admitted.push(case.name());
        }
    }

    /// Takes the next slot for a power-on, if it is free. A host whose lane is busy sends nothing in
    /// this plan, and leaves the slot to others.
    pub(super) fn may_power_on(&mut self, case: &Case<'_>) -> bool {
        let (time, snapshot) = (self.fleet.time, self.fleet.snapshot);
        if !super::is_free(&Task { lane: Lane::Host, name: case.name().into() }, snapshot, time) {
            return true;
        }
        snapshot.last_power_on.as_ref().is_none_or(|last| time.passed(last.at, BETWEEN_POWER_ONS))
            && !std::mem::replace(&mut self.powered_on, true)
    }

    /// Adds the limits that stop `want` from taking a running host down.
    pub(super) fn check(&mut self, turn: &mut Turn<'a>, want: Want, stage: Stage, waits: &mut Vec<Waiting>) {
        if !want.is_forced_by_person() {
            waits.extend(self.storm(turn, want));
            if stage == Stage::Start && !turn.case.is_silent() {
                waits.extend(self.budget(turn));
            }
        }
        if turn.case.is_control_plane() {
            waits.extend(self.quorum(turn, stage));
        }
        // The latch does not stop those admitted within the rate, or two hosts would block each other.
        if let Some(cause) = want.cause.filter(|_| stage == Stage::Start) {
            let all_else_clear = waits.is_empty();
            waits.extend(self.rate(turn, cause, all_else_clear));
        }
    }

    fn storm(&mut self, turn: &Turn<'a>, want: Want) -> Option<Waiting> {
        let (fleet, case) = (self.fleet, turn.case);
        let group = self.group(case);
        if let Some(why) = policy::storm_message(group.raging.as_deref(), group.storm, case.rules()) {
            return Some(turn.reason(Reason::Storm, why));
        }
        // With a short silentFor, hosts that failed in the same instant as this one may not be
        // overdue yet. Until they could all be, any that has not been heard since counts.
        let failed_by = later(case.life.quiet_since, (case.life.lease / 4).mul_f32(1.1));
        if want.cause != Some(Cause::Silent)
            || fleet.time.passed(failed_by, overdue_after(case.life.lease) + FIRST_PROBE)
        {
            return None;
        }
        Census::new(fleet, |life| life.quiet_since <= failed_by && !life.kubelet_answers())
            .storm(&group.members, &case.rules().limits)?;
        fleet.time.passed(turn.now(), Duration::from_millis(200));
        Some(turn.reason(Reason::Silent, "other hosts are about to show whether they failed with it"))
    }

    fn rate(&mut self, turn: &Turn<'a>, cause: Cause, all_else_clear: bool) -> Option<Waiting> {
        let case = turn.case;
        let group = self.group(case);
        let allowed = case.rules().limits.hosts_per_day.rounded_up(group.members.len());
        let is_new = !group.turned_off.contains(case.name());
        let latched = case.policy().is_some_and(|policy| policy.status.incident.is_some());
        if !latched && is_new && cause == Cause::Uptime && group.turned_off.len() >= allowed.div_ceil(2) {
            return Some(
                turn.reason(Reason::RateReserved, "reboots for age leave half of hostsPerDay for repairs"),
            );
        }
        let exceeded = is_new && group.turned_off.len() >= allowed;
        // A latch set before the last host within the rate has started would stop that one too.
        group.latches |= is_new && group.stored_offs >= allowed && all_else_clear;
        (latched || exceeded).then(|| turn.reason(Reason::RateLatched, policy::latch_message(case.rules())))
    }

    fn budget(&mut self, turn: &Turn<'a>) -> Option<Waiting> {
        let (fleet, case) = (self.fleet, turn.case);
        let group = self.group(case);
        let max = case.rules().limits.max_unavailable;
        let allowed = max.rounded_down(group.members.len());
        // Sick hosts would block each other for ever if they counted as unavailable.
        let counted = if case.is_in_trouble() { &group.working } else { &group.unavailable };
        let mut others = counted.iter().filter(|other| other.name() != case.name());
        let is_used_up = others.clone().nth(allowed - 1).is_some();
        // Its own late heartbeat may be all that the hosts ahead of it wait for.
        if !(is_used_up || (case.is_unheard() && group.queue > 0)) {
            return None;
        }
        group.queue += 1;
        if !is_used_up || (group.queue > TOLD_IN_FULL && !case.is_in_trouble()) {
            return Some(turn.reason(
                Reason::Budget,
                format!("maxUnavailable is {max}, and other hosts are ahead of it"),
            ));
        }
        let describe = |other: &&Case<'_>| {
            let pods = other.host.status.waiting.iter().find(|wait| wait.reason == Reason::PodsNotReady);
            match pods {
                Some(pods) => format!("{} is back, but {}", other.name(), pods.message),
                None => format!(
                    "{} {}",
                    other.name(),
                    why_unavailable(other, fleet).unwrap_or("is being worked on")
                ),
            }
        };
        let named: Vec<String> = others.by_ref().take(5).map(describe).collect();
        let more = if others.next().is_some() { ", and more" } else { "" };
        Some(turn.reason(Reason::Budget, format!("maxUnavailable is {max}, and {}{more}", some_of(&named))))
    }

    /// The leader hands over before its own host goes off.
    pub(super) fn own_host(&mut self, turn: &Turn<'a>) -> Option<Waiting> {
        let snapshot = self.fleet.snapshot;
        // A controller can outlive the Node that it runs on.
        let host = turn.case.host;
        let name = turn.case.node().map(|node| &node.meta.name).or(host.spec.node_name.as_ref());
        snapshot.own_node.as_ref().filter(|own| *own == name.unwrap_or(&host.meta.name))?;
        self.hand_over = true;
        Some(match snapshot.connectivity.last.alone {
            true => turn.reason(
                Reason::OwnHost,
                "the controller runs on it, and no replica on another node can take over",
            ),
            false => turn
                .reason(Reason::Queued, "the controller runs on it, and is handing over to another replica"),
        })
    }
}
