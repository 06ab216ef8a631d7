//! Brings what this process has seen into the host's status, where it survives a restart.

use std::time::Duration;

use jiff::Timestamp;

use super::{time::secs, turn::Turn};
use crate::{
    model::{
        Address, Answer, Boot, Command, DAY, FaultKind, Hardware, HostStatus, INTENT_DEADLINE, Intent,
        Milestone, OffBy, Power, Reading, RefusedLogin, Settling, digest, elapsed, later, login_pause,
    },
    observe::{Reply, Seen},
};

/// An accepted power-off that has done nothing to a live node for this long never will.
const FORGET_POWER_OFF: Duration = secs(600);
/// A minute for a power-off to arrive, one for the machine to shut down, and one for a slow BMC to say so.
pub(super) const POWER_OFF_SHOWS: Duration = secs(180);

pub(super) fn absorb(turn: &mut Turn<'_>) {
    pull_back(&mut turn.status, turn.time.now);
    node(turn);
    reading(turn);
    start(turn);
    answer(turn);
    login(turn);
    probe(turn);
    let time = turn.time;
    turn.status.recent_boots.retain(|at| time.age(*at) < DAY);
    turn.status.last_automatic_off.take_if(|at| time.age(*at) >= DAY);
}

/// A time from a clock that was ahead of ours would make everything that we read since look older.
fn pull_back(status: &mut HostStatus, now: Timestamp) {
    let (intent, earlier) =
        status.intent.as_mut().map(|intent| (&mut intent.at, intent.earlier_unanswered.as_mut())).unzip();
    let times = [
        intent,
        earlier.flatten(),
        status.action.as_mut().map(|run| &mut run.since),
        status.boot.as_mut().map(|boot| &mut boot.seen),
        status.started.as_mut(),
        status.incident_since.as_mut(),
        status.settling.as_mut().and_then(|settling| settling.since.as_mut()),
        status.login_refused.as_mut().map(|refusal| &mut refusal.at),
        status.last_automatic_off.as_mut(),
    ];
    times.into_iter().flatten().chain(&mut status.recent_boots).for_each(|time| *time = now.min(*time));
    status.reprovision.iter_mut().for_each(|offer| offer.expires = offer.expires.min(later(now, DAY)));
}

fn node(turn: &mut Turn<'_>) {
    let (case, status) = (turn.case, &mut turn.status);
    status.policy = case.policy().map(|policy| policy.meta.name.clone());
    if let Some(former) = case.binding.former {
        status.former_node = Some(former.object.meta.uid.clone());
    }
    let Some(node) = case.node() else {
        return (status.node_name, status.boot, status.probed) = (None, None, None);
    };
    if status.boot.as_ref().is_none_or(|boot| boot.id != node.boot_id) {
        // A quick reboot is over before any incident opens.
        if status.boot.is_some() && status.action.is_none() {
            status.settling.get_or_insert(Settling { by_itself: true, ..Settling::default() });
        }
        status.boot = Some(Boot {
            id: node.boot_id.clone(),
            seen: turn.time.now,
            powered: false,
            shutting_down: false,
        });
        status.settling.iter_mut().for_each(|settling| settling.since = None);
    }
    if let Some(boot) = &mut status.boot {
        // Kubernetes overwrites the kubelet's message once the node has gone quiet.
        boot.shutting_down = node.shutting_down || (boot.shutting_down && !case.is_up());
    }
    if status.node_name.as_ref() != Some(&node.meta.name) {
        status.node_name = Some(node.meta.name.clone());
        if node.marks().taint && status.action.is_none() && turn.fleet.rival_on_node(case).is_none() {
            turn.park(
                "its Node has our taint, but there is no record of why, as after a restore from a backup",
            );
        }
    }
}

fn reading(turn: &mut Turn<'_>) {
    let (case, bmc) = (turn.case, &turn.case.notes.bmc);
    let was_off = turn.reads_off();
    let status = &mut turn.status;
    if bmc.faults >= 2 || status.power.is_none() {
        status.power = Some(Power::Unknown);
    }
    let Some(seen) = bmc.reading.as_ref().filter(|_| bmc.faults < 2) else { return };
    let reading = &*seen.value;
    let old = status.hardware.take();
    // Another Node's machine says nothing about this one's starts, so its last reset is kept for later.
    let foreign = case.node().and_then(|own| turn.fleet.nodes.stranger_on(&reading.identity, own)).is_some();
    let was_off = was_off && old.as_ref().is_none_or(|old| old.identity.is_still(&reading.identity));
    let starting = !foreign && (reading.power == Power::On || reading.booting);
    // Whether a BMC outweighs a person's word is decided once we know whose BMC it is.
    let left_off = starting
        && status.confirmed_off.is_none()
        && status.off_by.take_if(|by| *by != OffBy::Person).is_some();
    if reading.power == Power::Off {
        status.started = None;
    } else if left_off
        || (starting && was_off)
        || old.as_ref().is_some_and(|old| !foreign && old.shows_start(reading))
    {
        status.started.get_or_insert(seen.at);
    }
    let old = old.unwrap_or_default();
    // A fallback such as IPMI knows less about the same machine.
    let knows_less =
        reading.used_fallback && old.identity.is_still(&reading.identity) && old.capabilities.reads_power;
    let mut new = Hardware {
        identity: reading.identity.clone(),
        manufacturer: reading.manufacturer.clone(),
        model: reading.model.clone(),
        capabilities: reading.capabilities,
        last_reset: if foreign { old.last_reset.clone() } else { reading.last_reset.clone() },
        booting: reading.booting,
        read_only: bmc.checked.map_or(old.read_only, |_| bmc.may_control == Some(false)),
        alternate_password: reading.used_alternate,
    };
    if knows_less {
        new = Hardware {
            capabilities: new.capabilities,
            read_only: new.read_only,
            booting: new.booting,
            ..old
        };
    }
    (status.hardware, status.power) = (Some(new), Some(reading.power));
    // Not `boot.seen`, which is as late as the status was stored.
    let in_this_boot =
        case.binding.node.is_some_and(|node| seen.at >= node.notes.rebooted.unwrap_or(node.first_seen));
    if let Some(boot) = status.boot.as_mut().filter(|_| in_this_boot) {
        boot.powered |= reading.power == Power::On && case.life.beating;
    }
}

/// A host that is seen to start has `bootTimeout`, whoever started it. A further start does not
/// extend that, or a machine in a boot loop would keep its pods for ever.
fn start(turn: &mut Turn<'_>) {
    let (case, time) = (turn.case, turn.time);
    let came_on = case
        .notes
        .bmc
        .came_on
        .filter(|at| *at >= case.life.quiet_since && time.age(*at) < case.boot_timeout());
    if !turn.reads_off() {
        turn.status.started = turn.status.started.or(came_on);
    }
    let is_over = |at| is_heard_since(turn, at) && (case.is_up() || time.watched(at, case.boot_timeout()));
    turn.status.started = turn.status.started.filter(|at| !is_over(*at));
    if case.is_up() && !turn.reads_off() {
        turn.status.off_by.take_if(|by| *by != OffBy::Person);
    }
    let ours = turn.status.action.is_some();
    if turn.status.started.is_some() && case.host.status.started.is_none() && !case.life.beating && !ours {
        turn.announce(Milestone::SeenStarting, "somebody else has started it, so it gets its time to boot");
    }
}

/// Whether the node has heartbeated since it was seen to start.
fn is_heard_since(turn: &Turn<'_>, started: Timestamp) -> bool {
    let (life, time, status) = (&turn.case.life, turn.time, &turn.status);
    let heard_after = |at, pause| life.beating && life.quiet_since > later(time.afresh(at), pause);
    // The old boot can still be heard: before a slow reset acts, or all at once through a stalled watch.
    let reset = status.intent.as_ref().filter(|intent| intent.command == Command::Reset);
    let runs_on = || {
        elapsed(life.steady_since, life.quiet_since) >= life.lease / 8
            && reset.is_none_or(|reset| heard_after(reset.at, INTENT_DEADLINE))
    };
    heard_after(started, secs(2)) && (status.has_booted_since(started) || runs_on())
}

fn answer(turn: &mut Turn<'_>) {
    let (case, time, status) = (turn.case, turn.time, &mut turn.status);
    let Some(intent) = &mut status.intent else { return };
    let sent = case.notes.work().sent.as_ref().map(|sent| &sent.value);
    if let Some(sent) = sent.filter(|sent| sent.intended == intent.at && intent.answer == Answer::Unanswered)
    {
        match &sent.result {
            Ok(()) => intent.answer = Answer::Accepted,
            Err(fault) if fault.kind == FaultKind::OutcomeUnknown => {}
            Err(_) => (intent.answer, intent.tries) = (Answer::Refused, intent.tries.saturating_sub(1)),
        }
    }
    let intent = intent.clone();
    if status.action.is_none() && is_moot(turn, &intent) && time.watched(intent.at, INTENT_DEADLINE) {
        turn.status.intent = None;
    }
}

/// Whether a command is not why the machine is off, or will be.
fn is_moot(turn: &Turn<'_>, intent: &Intent) -> bool {
    let (case, time, status) = (turn.case, turn.time, &turn.status);
    let rebooted = status.started.is_some() || status.has_booted_since(intent.at);
    // A slow command can end the very boot that seems to have outlived it.
    let shown_by = later(time.afresh(intent.at), POWER_OFF_SHOWS);
    let read_on = |seen: &Seen<Box<Reading>>| {
        let is_own = status.armed.as_ref().is_none_or(|armed| armed.identity.is_still(&seen.value.identity));
        is_own && seen.at >= shown_by && seen.value.power == Power::On
    };
    let outlived = || {
        (case.life.beating && case.life.quiet_since >= shown_by)
            || case.notes.bmc.reading.as_ref().is_some_and(read_on)
    };
    !intent.may_have_turned_off()
        || (rebooted && outlived())
        || (case.life.beating && time.watched(intent.at, FORGET_POWER_OFF))
}

/// Which BMC and which version of its Secrets a login is with.
fn login_basis(turn: &Turn<'_>) -> String {
    let spec = &turn.case.host.spec;
    let scope =
        spec.bmc.as_ref().and_then(|bmc| bmc.address.parse::<Address>().ok()).map(|at| at.login_scope());
    let mut parts = vec![scope.or_else(|| spec.metal3_host.clone()).unwrap_or_default()];
    for secret in spec.secrets().filter_map(|name| turn.fleet.snapshot.secrets.get(name)) {
        parts.push(format!("{}/{}", secret.object.uid, secret.object.version));
    }
    digest(&parts.iter().map(String::as_str).collect::<Vec<_>>(), 12)
}

/// After a refused login, no host that shares it tries again for minutes, across restarts too.
fn login(turn: &mut Turn<'_>) {
    let (bmc, time) = (&turn.case.notes.bmc, turn.time);
    let refused = bmc.fault.as_ref().filter(|fault| fault.kind == FaultKind::LoginRefused).and(bmc.asked);
    if refused.is_none() && turn.fleet.refused_logins.is_empty() {
        return;
    }
    let basis = login_basis(turn);
    // A read from before our tenure may only seem later, by another replica's clock.
    let works = bmc.fault.is_none() && bmc.asked >= Some(time.leader_since);
    let own = &mut turn.status.login_refused;
    own.take_if(|own| own.basis != basis || (works && bmc.asked > Some(own.at)));
    if let Some(at) = refused
        && own.as_ref().is_none_or(|own| at >= next_login(own))
    {
        let earlier = own.as_ref().map_or(0, |own| own.earlier.saturating_add(1));
        *own = Some(RefusedLogin { at, earlier, basis: basis.clone() });
    }
    let next = turn.fleet.refused_logins.get(&*basis).copied().max(own.as_ref().map(next_login));
    // We cannot watch Metal3's Secrets. Once this process has seen the refusal itself, the
    // driver keeps the gate shut, and opens it when the password changes.
    let driver_keeps_gate = turn.case.host.spec.metal3_host.is_some() && bmc.asked.is_some();
    turn.trust.login_barred = !driver_keeps_gate && next.is_some_and(|at| !time.reached(at));
}

/// When a refused login may be tried again: a little after the driver's own pause has ended.
pub(super) fn next_login(refusal: &RefusedLogin) -> Timestamp {
    later(refusal.at, login_pause(refusal.earlier.saturating_add(1)) + secs(30))
}

/// The probe counts only for a node that accepts it while healthy.
fn probe(turn: &mut Turn<'_>) {
    let Some(node) = turn.case.binding.node.filter(|_| turn.case.life.beating) else { return };
    let Some(probe) = node.notes.probe.as_ref().map(|probe| probe.value) else { return };
    if probe.reply == Reply::Accepted && node.object.kubelet_addresses().any(|own| own == probe.address) {
        turn.status.probed = Some(probe.address.to_string());
    } else if node.notes.missed_while_alive >= 2 {
        turn.status.probed = None;
    }
}

#[cfg(test)]
mod tests {
    use crate::{
        model::{Host, Node, NodeLease, Power, Purpose, Reading},
        observe::{Change, Event, Observation, Seen},
        plan::{
            Effect,
            fixture::{NOW, leader_of, meta},
            plan,
            time::secs,
        },
    };

    #[test]
    fn a_reading_counts_for_the_boot_though_the_first_status_is_stored_after_it() {
        let host = Event::Host(Change::Listed(Box::new(Host { meta: meta(0), ..Host::default() })));
        let node = Event::Node(Change::Listed(Box::new(Node { meta: meta(0), ..Node::default() })));
        let mut snapshot = leader_of([host, node].into_iter());
        let lease = NodeLease { node: meta(0).name, version: 1, renewed: "now".into(), duration: secs(40) };
        let reading =
            Seen { at: NOW, value: Ok(Box::new(Reading { power: Power::On, ..Reading::default() })) };
        let news = Observation::Read { epoch: 0, purpose: Purpose::Enrol, reading };
        snapshot.apply(Event::Lease(Change::Seen(Box::new(lease))), NOW);
        snapshot.apply(Event::Learned { host: meta(0).name, news }, NOW);

        let powered = plan(&snapshot, NOW + secs(1)).effects.into_iter().find_map(|effect| match effect {
            Effect::Store(store) => Some(store.status.boot?.powered),
            _ => None,
        });
        assert_eq!(powered, Some(true));
    }
}
