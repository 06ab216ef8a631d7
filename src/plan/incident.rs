//! An incident, from the first sign of trouble until the host is stable again, and the
//! annotations with which a person answers it.

use std::time::Duration;

use super::{proof, time::secs, turn::Turn};
use crate::model::{
    ConditionStatus, HostState, Milestone, OffBy, Power, Reason, Settling, go_style, names, some_of,
};

/// A machine that was back before its Node turned Unknown posts its new boot ID this soon after its first heartbeat.
const BOOT_ID_LAG: Duration = secs(30);

impl Turn<'_> {
    pub(super) fn open_incident(&mut self) {
        if self.status.incident.is_none() {
            self.status.incident_since = Some(self.now());
            self.rename_incident();
        }
    }

    /// A new ID, so that an annotation with the old one does nothing more.
    fn rename_incident(&mut self) {
        self.status.incident = Some(incident_id(self.time.now, &self.random("incident", 6)));
    }

    fn is_answered_by(&self, annotation: &str) -> bool {
        let value = self.case.host.meta.annotations.get(annotation).map(str::trim);
        value.is_some() && value == self.status.incident.as_deref()
    }

    /// Whether the node is running on in the very boot whose workloads we let go.
    pub(super) fn outlived_evacuation(&self) -> bool {
        let Some(row) = self.case.binding.node.filter(|_| self.case.life.beating) else { return false };
        let node = &*row.object;
        // A power-off can be over before the node is overdue, so only a heartbeat after the taint counts.
        let last_beat = self.case.last_beat();
        let mut taints = node.taints.iter().zip(&row.notes.taints_since);
        node.marks().out_of_service.is_some_and(|dead| dead == node.boot_id)
            && !taints.any(|(taint, since)| taint.key == names::OUT_OF_SERVICE && last_beat <= Some(*since))
            && self.status.action.is_none()
            && self.knows_boot_id()
    }

    /// Whether a heartbeating kubelet has posted its boot ID. That ends an Unknown Ready condition,
    /// and after a start it comes later than the first heartbeat.
    pub(super) fn knows_boot_id(&self) -> bool {
        self.case.node().is_some_and(|node| node.ready() != Some(ConditionStatus::Unknown))
            && self.time.passed(self.case.life.steady_since, BOOT_ID_LAG)
    }

    pub(super) fn is_resuming(&self) -> bool {
        self.is_answered_by(names::RESUME)
    }

    /// Trouble now, or trouble that we have not seen end since we were away.
    pub(super) fn is_suspect(&self) -> bool {
        let unsure = self.case.node().is_some() && !self.case.life.beating;
        self.case.is_in_trouble() || (unsure && self.case.host.status.state == Some(HostState::Suspect))
    }
}

pub(super) fn incident_id(now: jiff::Timestamp, random: &str) -> String {
    format!("{}-{random}", now.strftime("%Y%m%d-%H%M"))
}

pub(super) fn follow(turn: &mut Turn<'_>) {
    let planned =
        turn.status.action.as_ref().is_some_and(|run| run.cause.is_none()) || turn.is_off_by_person();
    // A planned reboot is no incident, unless its BMC fails and a person's word is needed.
    let in_trouble = turn.case.is_in_trouble()
        && (!planned || turn.trust.unusable.is_some() || !turn.capabilities().reads_power);
    if turn.status.incident.is_none() && (in_trouble || turn.status.distrusted) {
        turn.open_incident();
        turn.announce(Milestone::Suspect, super::need::evidence(turn));
    }
    take_word(turn);
    if turn.outlived_evacuation() {
        turn.park(
            "it was evacuated, but runs on in the same boot; reboot it before its storage trusts it again",
        );
    }
    // The out-of-service taint of a node that is alive comes off first, or it would be parked again.
    if turn.is_resuming() && !turn.outlived_evacuation() {
        let status = &mut turn.status;
        (status.parked, status.settling, status.attempts, status.distrusted) = (None, None, 0, false);
        status.recent_boots.clear();
        turn.rename_incident();
        turn.announce(Milestone::Resumed, "a person has resumed it, and its counts start again");
    } else if turn.case.is_in_trouble() && turn.status.action.is_none() {
        turn.status.settling.get_or_insert(Settling { by_itself: true, ..Settling::default() });
    }
    settle(turn);
}

fn take_word(turn: &mut Turn<'_>) {
    let (case, status) = (turn.case, &turn.status);
    let new_boot =
        case.host.status.boot.as_ref().map(|boot| &boot.id) != status.boot.as_ref().map(|boot| &boot.id);
    let is_own_bmc = turn.trust.unidentified.is_none();
    let has_power = status.power == Some(Power::On) && is_own_bmc && case.notes.bmc.faults == 0;
    let sign_of_life = if case.life.shows() || new_boot {
        Some("the node has shown life")
    } else {
        (has_power && case.notes.bmc.reading.is_some()).then_some("its BMC reads On")
    };
    let offered = turn.is_answered_by(names::CONFIRM_OFF);
    match sign_of_life {
        Some(sign) if offered || status.confirmed_off.is_some() => {
            turn.status.confirmed_off = None;
            // A BMC that cannot read power will never say that it has been started.
            if !turn.reads_off() && turn.status.off_by.take_if(|by| *by != OffBy::Person).is_some() {
                turn.status.started.get_or_insert(turn.time.now);
            }
            turn.announce(Milestone::ConfirmationVoid, format!("confirm-off is void: {sign}"));
        }
        None if offered && proof::is_quiet(turn) => {
            turn.status.confirmed_off = Some(turn.now());
            turn.announce(Milestone::ConfirmedOff, "a person says that the machine is off");
        }
        _ => return,
    }
    if turn.status.incident.is_some() {
        turn.rename_incident();
    }
}

/// A host that is back counts as unavailable until it has been healthy for `stableFor` and its
/// pods are Ready. Its incident ends then too.
fn settle(turn: &mut Turn<'_>) {
    let (case, now) = (turn.case, turn.now());
    if let Some(settling) = turn.status.settling.as_mut().filter(|_| case.is_in_trouble()) {
        settling.since = None;
    }
    let status = &turn.status;
    if !case.is_healthy() || status.action.is_some() || status.parked.is_some() || status.off_by.is_some() {
        return;
    }
    if let Some(settling) = &mut turn.status.settling {
        let since = *settling.since.get_or_insert(now);
        let Settling { excused, by_itself, .. } = settling.clone();
        let stable_for = case.rules().repair.stable_for.0;
        if !turn.time.passed(since, stable_for) {
            return turn.wait(
                Reason::Settling,
                format!("it counts as available once it has been healthy for {}", go_style(stable_for)),
            );
        }
        turn.status.attempts = 0;
        if !by_itself && !are_pods_ready(turn, since, &excused) {
            return;
        }
        turn.status.settling = None;
    }
    if !turn.status.distrusted && turn.status.incident.take().is_some() {
        (turn.status.incident_since, turn.status.attempts) = (None, 0);
        turn.announce(Milestone::Stable, "it is healthy again");
    }
}

/// Whether its pods are Ready, but for the `excused` workloads. Shows those that are not.
fn are_pods_ready(turn: &mut Turn<'_>, since: jiff::Timestamp, excused: &[String]) -> bool {
    let Some(pods) = turn.case.node().and_then(|node| turn.pods_of(node, since, secs(10))) else {
        turn.wait(Reason::Settling, "its pods are being checked");
        return false;
    };
    let unready = pods.value.iter().filter(|pod| pod.holds_up_a_roll() && !excused.contains(&pod.workload()));
    let unready: Vec<String> = unready.map(crate::model::Pod::path).collect();
    if !unready.is_empty() {
        turn.open_incident();
        turn.wait(Reason::PodsNotReady, format!("its pods are not Ready: {}", some_of(&unready)));
    }
    unready.is_empty()
}
