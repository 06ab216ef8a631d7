//! What to read, and how often: quickly while something waits on it, and ever more slowly after.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    time::Duration,
};

use jiff::Timestamp;

use super::{
    Effect, arm,
    blockers::Want,
    fleet::{Case, Fleet},
    judge::Port,
    need, proof,
    time::{Time, comes_round, secs},
    turn::Turn,
};
use crate::{
    model::{BmcFault, Cause, FaultKind, MINUTE, NextBoot, Node, Pod, Purpose, Reason, Step, later},
    observe::{Reply, Seen, overdue_after},
};

/// The routine check, which finds a bad password on a quiet day.
const ROUTINE: Duration = secs(300);
/// Each costs two TLS handshakes, so a fleet of thousands takes longer over its round.
const CHECKS_IN_ROUTINE: usize = 2500;
/// A BMC with a quota is never polled faster than this.
const METERED: Duration = secs(15);
/// Even with a quota, a request gets three reads before it fails.
const AFTER_FAILED_READ: Duration = secs(45);
/// How often a host in trouble has its BMC checked for a firmware job, and how often a job is checked for its end.
const FIRMWARE_PACE: Duration = secs(60);
const FIRMWARE_JOB_PACE: Duration = secs(15);
/// An older check, such as one from an earlier incident, is made again before the power is cut.
const FIRMWARE_CHECK_LASTS: Duration = secs(180);
/// The most that a look for a firmware job takes on the BMCs that we know.
const FIRMWARE_REQUESTS: u32 = 9;
/// The writes that lead up to a fence's power-off are done within this.
const FENCE_STARTS: Duration = secs(2);

impl<'a> Turn<'a> {
    /// A node's pods as listed at or after `since`. They are listed again every `pace`.
    pub(super) fn pods_of(
        &mut self,
        node: &Node,
        since: Timestamp,
        pace: Duration,
    ) -> Option<&'a Seen<Vec<Pod>>> {
        let (time, name) = (self.time, &node.meta.name);
        let last = self.fleet.snapshot.pods.get(name);
        if time.wants_list(last.map(|pods| pods.at), since, pace) {
            self.beside.push(Effect::ListPods(name.clone()));
        }
        let lasts = pace + secs(10) + self.fleet.snapshot.pod_list_time;
        last.filter(|pods| pods.at >= since && time.age(pods.at) < lasts)
    }

    /// What the next boot would do, if that was read lately. It is kept fresh while this is asked.
    pub(super) fn next_boot(&mut self) -> Option<Result<&'a NextBoot, &'a BmcFault>> {
        self.wants_next_boot = true;
        let read = self.case.notes.bmc.next_boot.as_deref()?;
        (self.time.age(read.at) < self.next_boot_pace() + secs(75)).then_some(read.value.as_ref())
    }

    /// Whether its BMC is running a firmware job, if that was read lately. It is kept fresh while this is asked.
    pub(super) fn firmware_job(&mut self) -> Option<bool> {
        self.wants_firmware = true;
        let bmc = &self.case.notes.bmc;
        let job = bmc.firmware_job.as_ref()?;
        // A graceful repair checks the next boot afterwards, and needs both answers at once.
        (job.value || self.time.age(job.at) < FIRMWARE_CHECK_LASTS + bmc.boot_read_time).then_some(job.value)
    }

    fn next_boot_pace(&self) -> Duration {
        if self.capabilities().metered { secs(120) } else { secs(15) }
    }
}

pub(super) fn ask(turn: &mut Turn<'_>) {
    let read = (!is_commanding(turn)).then(|| read_bmc(turn).or_else(|| check_bmc(turn))).flatten();
    let looks = [read, probe(turn), event_log(turn)];
    turn.beside.extend(looks.into_iter().flatten());
}

/// Whether a command is on its way. It reads the BMC itself, and would have to wait for any other read.
fn is_commanding(turn: &Turn<'_>) -> bool {
    let step = turn.status.action.as_ref().map(|run| run.step);
    let may_command = matches!(step, Some(Step::PowerOff | Step::Prove | Step::ArmInstaller | Step::PowerOn));
    match &turn.effect {
        // A command that cannot be stored is planned again and again, and must not stop the reads.
        _ if turn.case.notes.write_failure.as_ref().is_some_and(|last| turn.time.age(last.at) < MINUTE) => {
            false
        }
        Some(Effect::Power(_) | Effect::ArmInstaller(_)) => turn.case.notes.bmc.faults == 0,
        _ => may_command && turn.is_busy(),
    }
}

/// Whether a read of so many requests, begun now, would hold up the power-off of a hung host.
fn would_delay_fence(turn: &Turn<'_>, requests: u32) -> bool {
    let due = need::hung_at(turn);
    turn.case.is_silent()
        && !turn.reads_off()
        && later(turn.now(), turn.case.notes.bmc.read_time * requests) > due
        && !turn.time.passed(due, FENCE_STARTS)
}

/// Whether the host's moment in the routine round has come since `last`. Moments are spread by name.
pub(super) fn routine_is_due(case: &Case<'_>, last: Option<Timestamp>, fleet: &Fleet<'_>) -> bool {
    // In whole steps, since each change of the round moves every host's moment.
    let round = ROUTINE * fleet.cases.len().div_ceil(CHECKS_IN_ROUTINE) as u32;
    let lot = BuildHasherDefault::<DefaultHasher>::default().hash_one(case.name());
    let moment = Duration::from_millis(lot % round.as_millis() as u64);
    comes_round(moment, round, last.unwrap_or(fleet.time.leader_since), fleet.time.now)
}

/// A tenth of the time for which we have been waiting, within bounds.
fn slowing(since: Timestamp, fastest: Duration, slowest: Duration, time: &Time) -> Duration {
    (time.age(time.afresh(since)) / 10).clamp(fastest, slowest.max(fastest))
}

fn may_ask(turn: &Turn<'_>, purpose: Purpose) -> bool {
    let case = turn.case;
    let deferred = case.notes.bmc.deferred.as_ref().filter(|deferred| deferred.value <= purpose);
    let has_address = case.host.spec.bmc.is_some() || case.host.spec.metal3_host.is_some();
    has_address && !turn.trust.login_barred && deferred.is_none_or(|deferred| turn.time.reached(deferred.at))
}

fn read(turn: &Turn<'_>, purpose: Purpose, due: bool) -> Option<Effect> {
    (may_ask(turn, purpose) && due).then(|| Effect::Read(Box::new(turn.target()), purpose))
}

/// Since when something has waited on the BMC, and the slowest that it is then polled.
fn attention(turn: &Turn<'_>) -> Option<(Timestamp, Duration)> {
    let (case, status) = (turn.case, &turn.status);
    if let Some(run) = &status.action {
        let since = status.intent.as_ref().map_or(run.since, |intent| intent.at.max(run.since));
        return Some((
            since,
            if (Step::PowerOff..=Step::PowerOn).contains(&run.step) { secs(5) } else { secs(30) },
        ));
    }
    let stands_out =
        !case.life.many_are_late || case.binding.node.is_some_and(|node| node.notes.silences > 0);
    let asks_ahead = match case.life.port {
        // A short loss of power must be seen, or the boot after it would be taken for a hang.
        Port::Uncounted => status.armed.is_some(),
        // A late heartbeat with a live port is more likely our watch than the node.
        _ if case.life.last_sign >= later(case.life.quiet_since, overdue_after(case.life.lease)) => false,
        // That saves the time of two probes, unless a quota is dear.
        _ => stands_out && !turn.capabilities().metered,
    };
    let worried = case.life.is_missing() || (case.life.overdue && asks_ahead);
    let odd = turn.reads_off() && status.armed.is_some() || status.owes_power();
    (worried || odd || case.symptom.is_some())
        .then(|| (status.incident_since.unwrap_or(case.life.quiet_since), secs(30)))
}

/// A read that something waits for.
pub(super) fn read_bmc(turn: &Turn<'_>) -> Option<Effect> {
    let (case, bmc, time) = (turn.case, &turn.case.notes.bmc, turn.time);
    let metered = turn.capabilities().metered;
    let attention = attention(turn);
    if bmc.faults > 0 {
        let asked_for = match bmc.fault.as_ref().map(|fault| &fault.kind) {
            Some(FaultKind::Busy(Some(wait))) => *wait,
            _ => Duration::ZERO,
        };
        let pause = secs(1 << (bmc.faults - 1).min(4)).max(asked_for).max(if metered {
            METERED
        } else {
            Duration::ZERO
        });
        let due = bmc.asked.is_none_or(|at| time.polls(at, pause));
        return read(turn, Purpose::Power, due && attention.is_some());
    }
    let stale_boot = |read: &Seen<Result<_, _>>| {
        let pace = turn.next_boot_pace();
        time.passed(read.at, if read.value.is_ok() { pace } else { pace.min(AFTER_FAILED_READ) })
    };
    // The firmware check is made ahead of time, so that it does not delay a fence.
    let foresees =
        case.life.is_missing() && turn.status.action.is_none() && !metered && turn.status.parked.is_none();
    let last = bmc.reading.as_ref().map(|reading| reading.at);
    let current = last.is_some_and(|at| !case.life.overdue || at >= case.life.quiet_since);
    let stale_job = |job: &Seen<bool>| match job.value {
        true => time.passed(job.at, FIRMWARE_JOB_PACE),
        false => {
            time.passed(job.at, FIRMWARE_CHECK_LASTS)
                || (time.passed(job.at, FIRMWARE_PACE) && !would_delay_fence(turn, FIRMWARE_REQUESTS))
        }
    };
    let wants_firmware = turn.wants_firmware || (foresees && !turn.reads_off() && current);
    if wants_firmware && bmc.firmware_job.as_ref().is_none_or(stale_job) {
        return read(turn, Purpose::Firmware, true);
    }
    if turn.wants_next_boot && bmc.next_boot.as_deref().is_none_or(stale_boot) {
        return read(turn, Purpose::Boot, true);
    }
    let sent = case.notes.work().sent.as_ref().map(|sent| sent.at);
    let rebooted = case.binding.node.and_then(|node| node.notes.rebooted);
    let requested = !turn.fleet.requests.waiting_for(case.name()).is_empty();
    let due = match (last, attention) {
        (None, _) => attention.is_some() || requested,
        // What a reboot changed must not be taken for another start later on.
        (Some(_), _) if last < sent.max(rebooted) => true,
        (Some(_), None) => false,
        (Some(_), Some(_)) if !current => true,
        (Some(_), Some(_)) if would_delay_fence(turn, 1) => false,
        (Some(last), Some((since, slowest))) => {
            let (fastest, slowest) = if metered { (METERED, slowest * 10) } else { (secs(1), slowest) };
            let evacuating = turn.status.action.as_ref().is_some_and(|run| run.step == Step::Evacuate);
            let pace =
                if evacuating { proof::BETWEEN_READS * 2 } else { slowing(since, fastest, slowest, time) };
            let confirming = turn.reads_off() && proof::off_twice(turn).is_none() && !case.life.shows();
            match proof::first_off(turn).filter(|_| confirming) {
                Some(first) => time.passed(first, proof::BETWEEN_READS),
                None => (confirming && !metered) || time.polls(bmc.asked.unwrap_or(last), pace),
            }
        }
    };
    read(turn, Purpose::Power, due)
}

/// The check of a new host, of one whose settings changed or that failed it, and the routine one.
fn check_bmc(turn: &Turn<'_>) -> Option<Effect> {
    let (case, bmc, time) = (turn.case, &turn.case.notes.bmc, turn.time);
    let unarmed = turn.trust.unarmed().map(|wait| wait.reason);
    let longest = if turn.capabilities().metered { 8 } else { 6 };
    let again = |tries: u32| bmc.asked.is_none_or(|at| time.polls(at, secs(1 << tries.min(longest))));
    let enrol = bmc.unchecked
        || (bmc.faults > 0 && again(bmc.faults))
        || match unarmed {
            None => false,
            Some(_) if bmc.asked.is_none() => true,
            Some(Reason::NotChecked) => bmc.reading.as_ref().is_some_and(|reading| {
                later(reading.at, arm::BEFORE_FIRST_HEARTBEAT) < case.life.steady_since
            }),
            Some(Reason::NotSeenOn | Reason::Forbidden | Reason::LoginRefused) => {
                again(if longest > 6 { longest } else { 4 })
            }
            Some(_) => false,
        };
    // A check would queue behind the reads of an action, and hold them up.
    if enrol && (bmc.unchecked || attention(turn).is_none()) {
        read(turn, Purpose::Enrol, true)
    } else {
        read(
            turn,
            Purpose::Routine,
            attention(turn).is_none() && routine_is_due(case, bmc.checked, turn.fleet),
        )
    }
}

/// A probe of the address that counts. Until one does, a dual-stack node's two are tried in turn.
fn probe_of(case: &Case<'_>) -> Option<Effect> {
    let row = case.binding.node?;
    let (node, last) = (&row.object, row.notes.probe.as_ref().map(|probe| probe.value));
    let is_next =
        |address: &_| last.is_some_and(|last| (last.address == *address) == (last.reply == Reply::Accepted));
    let address = node
        .probed_address(case.host.status.probed.as_deref())
        .or_else(|| node.kubelet_addresses().find(is_next))
        .or(node.kubelet)?;
    Some(Effect::Probe(node.meta.name.clone(), address))
}

/// The probe of a node that is overdue or being turned off.
pub(super) fn probe_in_trouble(case: &Case<'_>, time: &Time) -> Option<Effect> {
    let (notes, status) = (&case.binding.node?.notes, &case.host.status);
    let going_off =
        status.action.as_ref().is_some_and(|run| matches!(run.step, Step::Prove | Step::Evacuate));
    let reads_off = status.power == Some(crate::model::Power::Off) && status.armed.is_some();
    if case.node()?.probed_address(status.probed.as_deref()).is_none()
        || !(case.life.overdue || going_off || reads_off)
    {
        return None;
    }
    let pace = match case.life.port {
        _ if notes.silences == 1 => Duration::ZERO,
        _ if going_off => secs(1),
        Port::Answers => secs(2),
        _ => slowing(case.life.quiet_since, secs(1), secs(4), time),
    };
    let due = notes
        .probe
        .as_ref()
        .is_none_or(|probe| probe.at < case.life.quiet_since || time.polls(probe.at, pace));
    probe_of(case).filter(|_| due)
}

fn probe(turn: &Turn<'_>) -> Option<Effect> {
    let (case, node) = (turn.case, turn.case.binding.node?);
    let routine = match &node.notes.probe {
        _ if case.life.overdue => false,
        None => turn.trust.unbelieved.is_some() || routine_is_due(case, None, turn.fleet),
        Some(probe) => {
            let missed = probe.value.reply != Reply::Accepted && node.notes.missed_while_alive < 2;
            let place = node.object.kubelet_addresses().position(|own| own == probe.value.address);
            let has_untried = place == Some(0)
                && node.object.kubelet_addresses().count() > 1
                && case.life.port == Port::Uncounted;
            place.is_none()
                || (missed && has_untried)
                || Some(probe.at) < node.notes.rebooted
                || (missed && node.notes.beat_since_probe)
                || routine_is_due(case, Some(probe.at), turn.fleet)
        }
    };
    probe_in_trouble(case, turn.time).or_else(|| probe_of(case).filter(|_| routine))
}

/// Why the machine died, read once its workloads have gone so that it delays nothing.
fn event_log(turn: &Turn<'_>) -> Option<Effect> {
    let run = turn.status.action.as_deref().filter(|run| run.step > Step::Evacuate)?;
    let fenced = turn.capabilities().reads_power
        && run.kind != crate::model::ActionType::PowerOn
        && (turn.has_commanded(run)
            || turn.case.node().is_some_and(|node| node.marks().out_of_service.is_some()));
    let want = Want::from(run);
    let wanted = fenced && (want.force || want.is_repair()) && want.cause != Some(Cause::LeftOff);
    let read = turn.case.notes.work().event_log.as_ref().is_some_and(|(uid, _)| *uid == run.uid);
    (wanted && !read && turn.trust.unusable.is_none())
        .then(|| Effect::ReadEventLog(Box::new(turn.target()), run.uid.clone()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::{Arming, BmcSpec, ConditionStatus, Host},
        observe::{Change, Contact, Ending, Event, Lane, Probe, Snapshot, Task},
        plan::{
            fixture::{NOW, leader_of, meta},
            plan,
        },
    };

    const PORT: &str = "127.0.0.1:10250";
    const LATER: Timestamp = Timestamp::constant(1_800_000_012, 0);

    /// Hosts whose heartbeats have just become overdue.
    fn late(count: usize, probed: Option<&str>) -> Snapshot {
        let mut snapshot = leader_of((0..count).flat_map(|index| {
            let mut host = Host { meta: meta(index), ..Host::default() };
            (host.spec.bmc, host.status.probed) = (Some(BmcSpec::default()), probed.map(Into::into));
            let conditions = vec![("Ready".into(), ConditionStatus::True)];
            let node = Node { meta: meta(index), conditions, kubelet: PORT.parse().ok(), ..Node::default() };
            [Event::Host(Change::Listed(Box::new(host))), Event::Node(Change::Listed(Box::new(node)))]
        }));
        for at in [NOW + secs(6), LATER] {
            snapshot.apply(Event::Contact(Contact { term_ends: Some(at + secs(10)), alone: false }), at);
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
    fn of_a_crowd_of_late_nodes_only_those_that_miss_a_probe_have_their_bmcs_asked() {
        assert!(asked_for_power(&late(200, None)).is_empty());
        let mut snapshot = late(200, Some(PORT));
        snapshot.apply(probed(7, LATER, Reply::Silent), LATER);
        assert_eq!(asked_for_power(&snapshot), [meta(7).name]);
    }

    #[test]
    fn a_crowd_of_late_nodes_with_no_probe_opens_no_incidents_and_floods_no_queue() {
        let stores = |count| {
            plan(&late(count, None), LATER).effects.into_iter().filter_map(|effect| match effect {
                Effect::Store(store) => Some(store.status.incident.is_some()),
                _ => None,
            })
        };
        assert_eq!(Vec::from_iter(stores(40)), [true; 40]);
        assert_eq!(Vec::from_iter(stores(1000)), [false; crate::plan::chores::BACKLOG]);
    }

    #[test]
    fn an_armed_host_with_no_probe_has_its_bmc_asked_in_a_crowd_too() {
        let mut snapshot = late(200, None);
        let mut host = snapshot.hosts.get(&meta(7).name).unwrap().object.clone();
        host.status.armed =
            Some(Arming { identity: Default::default(), fallback: None, basis: String::new() });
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
    fn only_an_answer_on_the_port_since_it_became_late_spares_a_node_the_question() {
        for (at, asked) in [(NOW + secs(1), 1), (LATER, 0)] {
            let mut snapshot = late(1, Some(PORT));
            snapshot.apply(probed(0, at, Reply::Accepted), LATER);
            assert_eq!(asked_for_power(&snapshot).len(), asked);
        }
    }

    #[test]
    fn a_probe_that_cannot_be_sent_gives_no_verdict_at_first_and_is_tried_again() {
        use crate::plan::judge::Life;
        let mut snapshot = late(1, Some(PORT));
        for _ in 0..2 {
            snapshot.apply(probed(0, LATER, Reply::NotSent), LATER);
        }
        let node = snapshot.nodes.get(&meta(0).name).unwrap();
        for (after, port, probes) in [(0, Port::Unasked, false), (120, Port::Uncounted, true)] {
            let time = Time::new(LATER + secs(after), &snapshot);
            assert_eq!(Life::of(node, None, Some(PORT), &time).port, port);
            assert_eq!(probe_in_trouble(&Fleet::new(&snapshot, &time).cases[0], &time).is_some(), probes);
        }
    }

    #[test]
    fn a_slow_poll_wakes_the_planner_only_in_a_small_fleet() {
        for (size, wakes_after) in [(100, 1), (300, 2)] {
            let time = Time::new(LATER, &late(size, None));
            assert!(time.polls(NOW, secs(12)) && !time.polls(NOW, secs(13)));
            assert_eq!(time.wake_at(), LATER + secs(wakes_after));
        }
    }
}
