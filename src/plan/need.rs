//! What a host with no action needs, before any limit is asked.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    blockers::Want,
    facts::POWER_OFF_SHOWS,
    judge::Port,
    proof::{self, Proof},
    time::secs,
    turn::Turn,
};
use crate::model::{ActionType, Cause, FoundOff, Pod, Power, Reason, go_style, later};

pub(super) enum Need {
    /// An action, and the evidence for it.
    Act(Want, String),
    /// A person, and why.
    Park(String),
}

fn act(kind: ActionType, cause: Cause, evidence: impl Into<String>) -> Option<Need> {
    let force = matches!(cause, Cause::FoundOff | Cause::LeftOff | Cause::Silent | Cause::NeverJoined);
    Some(Need::Act(Want { kind, cause: Some(cause), force }, evidence.into()))
}

/// What is wrong with a host, in a sentence that does not change while it lasts.
pub(super) fn evidence(turn: &Turn<'_>) -> String {
    let case = turn.case;
    match (&case.symptom, case.life.port) {
        (_, Port::Silent) if case.life.overdue => {
            "its heartbeat has stopped, and its kubelet's port is silent".into()
        }
        (Some(symptom), _) => symptom.what.clone(),
        (_, Port::Answers) if case.life.overdue => {
            "its heartbeat has stopped, but its kubelet's port answers".into()
        }
        _ if case.life.overdue => "its heartbeat has stopped".into(),
        _ if turn.status.distrusted => "its BMC said Off while the node was alive".into(),
        _ if case.node().is_some_and(|node| !node.is_ready()) => "its Node is not Ready".into(),
        _ => "it has not been heard since the controller could see again".into(),
    }
}

/// How long a host may be silent before its power is cut. A dead kernel cannot shut down, so at a
/// checker's request it gets no more than the time that a shutdown would have had.
fn silence_limit(turn: &Turn<'_>) -> Duration {
    let (case, rules) = (turn.case, turn.case.rules());
    let is_requested =
        case.symptom.as_ref().is_some_and(|it| it.cause == Cause::Remediation && it.has_lasted);
    match is_requested && case.life.port == Port::Silent {
        true => rules.repair.silent_for.0.min(rules.drain.shutdown_timeout.0),
        false => rules.repair.silent_for.0,
    }
}

/// When it counts as hung, if it stays silent.
pub(super) fn hung_at(turn: &Turn<'_>) -> Timestamp {
    let case = turn.case;
    // A BMC that was gone may have lost power with its machine, which would be booting now.
    let shows_starts = turn.status.hardware.as_ref().is_some_and(|hardware| hardware.last_reset.is_some());
    let since =
        case.notes.bmc.came_back.filter(|_| !shows_starts).unwrap_or_default().max(case.life.last_sign);
    later(since, silence_limit(turn))
}

pub(super) fn is_hung(turn: &Turn<'_>) -> bool {
    turn.case.is_silent() && turn.time.reached(hung_at(turn))
}

/// Whether it was seen to start, and still has time to boot.
pub(super) fn is_booting(turn: &Turn<'_>) -> bool {
    turn.status.started.is_some_and(|at| !turn.time.watched(at, turn.case.boot_timeout()))
}

/// Why it may not be booted automatically again.
pub(super) fn out_of_boots(turn: &Turn<'_>) -> Option<String> {
    let (repair, status) = (&turn.case.rules().repair, &turn.status);
    if repair.attempts == 0 {
        Some("the policy allows no boots: attempts is 0".into())
    } else if status.attempts >= repair.attempts {
        Some(format!("{} of {} attempts have not brought it back for good", status.attempts, repair.attempts))
    } else if status.recent_boots.len() >= repair.per_day as usize {
        Some(format!(
            "it has had {} of its {} automatic boots in 24 hours",
            status.recent_boots.len(),
            repair.per_day
        ))
    } else {
        None
    }
}

/// Whether we may have turned it off, and nothing says that it should stay so.
fn is_ours_to_boot(turn: &Turn<'_>) -> bool {
    let status = &turn.status;
    status.owes_power()
        && status.parked.is_none()
        && status.confirmed_off.is_none()
        && !turn.is_off_by_person()
}

pub(super) fn is_owed_a_boot(turn: &Turn<'_>) -> bool {
    turn.reads_off() && !turn.case.life.shows() && is_ours_to_boot(turn)
}

/// Whether it will be owed one if our last power-off, which has not shown yet, has worked.
pub(super) fn may_be_owed_a_boot(turn: &Turn<'_>) -> bool {
    let Some(intent) = turn.status.intent.as_ref().filter(|_| is_ours_to_boot(turn)) else { return false };
    (!turn.case.is_up() || turn.case.notes.deleting.is_some())
        && !turn.status.has_booted_since(intent.at)
        && !turn.time.watched(intent.at, POWER_OFF_SHOWS)
}

pub(super) fn find(turn: &mut Turn<'_>) -> Option<Need> {
    let case = turn.case;
    let proof = proof::proof(turn, false);
    let fenced = case.node().is_none_or(|node| node.marks().out_of_service.is_some());
    let is_off = turn.reads_off() && !case.life.shows();
    let parked = turn.status.parked.is_some();
    let boot = |turn: &Turn<'_>, cause, evidence: &str| match out_of_boots(turn) {
        Some(why) => Some(Need::Park(why)),
        None => act(ActionType::PowerOn, cause, evidence),
    };

    if turn.is_off_by_person() {
        return None;
    }
    if is_owed_a_boot(turn) {
        return boot(turn, Cause::LeftOff, "we turned it off, and owe it a boot");
    }
    if let Some(proof) = proof.filter(|_| !fenced || turn.status.off_by.is_none()) {
        let evidence = match proof {
            Proof::Bmc(_) => "its node is silent, and its BMC has read Off twice",
            Proof::Word => "a person says that it is off",
        };
        return act(ActionType::PowerOff, Cause::FoundOff, evidence);
    }
    if fenced && turn.status.off_by.is_some() {
        let power_on = case.rules().repair.when_found_off == FoundOff::PowerOn;
        if is_off && power_on && !parked && turn.status.confirmed_off.is_none() {
            return boot(turn, Cause::FoundOff, "it was found off, and whenFoundOff is PowerOn");
        }
        if !parked && !is_ours_to_boot(turn) {
            turn.wait(
                Reason::FoundOff,
                "it is off and evacuated, and is left off: somebody may be working on it",
            );
        }
        return None;
    }
    if is_booting(turn) && !case.is_healthy() {
        turn.wait(
            Reason::Booting,
            format!("it was seen to start, and has {} to boot", go_style(case.boot_timeout())),
        );
        return None;
    }
    if case.life.is_missing() && case.life.port != Port::Answers {
        show_missing_proof(turn);
    }
    if turn.reads_off() {
        return None;
    }
    if is_hung(turn) {
        return hung(turn, fenced);
    }
    if parked {
        return None;
    }
    if case.life.is_missing() && case.life.port != Port::Answers {
        let (evidence, silent_for) = (evidence(turn), go_style(silence_limit(turn)));
        let unless = if case.life.port == Port::Uncounted { " and its Node is Unknown" } else { "" };
        turn.wait(
            Reason::Silent,
            format!("{evidence}; it is repaired once that has lasted {silent_for}{unless}"),
        );
        // A silent host gets the forced repair when its time comes, and no drain before it.
        // With no probe its kernel may still run, so a checker's request is answered gracefully.
        let is_requested = case.symptom.as_ref().is_some_and(|symptom| symptom.cause == Cause::Remediation);
        if case.is_silent() && !(is_requested && case.life.port == Port::Uncounted) {
            return None;
        }
    }
    sick(turn).or_else(|| aged(turn))
}

fn show_missing_proof(turn: &mut Turn<'_>) {
    let why = if turn.status.confirmed_off.is_some() {
        return;
    } else if turn.trust.unusable.is_some() {
        "its BMC cannot be read"
    } else if turn.trust.unbelieved.is_some() {
        "it is not armed"
    } else if !turn.capabilities().reads_power {
        "its BMC cannot read power"
    } else if turn.status.power == Some(Power::Off) {
        return turn.wait(Reason::Silent, "its BMC reads Off, which is being confirmed");
    } else {
        return;
    };
    turn.wait(Reason::NoProof, format!("its heartbeat has stopped, but {why}, so nothing is evacuated"));
}

fn hung(turn: &mut Turn<'_>, fenced: bool) -> Option<Need> {
    let evidence = format!("it has been silent for {}", go_style(silence_limit(turn)));
    let fence = |evidence| act(ActionType::PowerOff, Cause::Silent, evidence);
    let can_fence = !fenced && turn.capabilities().reads_power;
    if turn.status.parked.is_some() {
        let pods =
            turn.pods_of(turn.case.node().filter(|_| can_fence)?, turn.case.life.quiet_since, secs(30))?;
        return pods.value.iter().any(Pod::needs_evacuating).then(|| fence(evidence))?;
    }
    match out_of_boots(turn) {
        None => act(ActionType::Reboot, Cause::Silent, evidence),
        Some(_) if can_fence => fence(evidence),
        Some(why) => Some(Need::Park(why)),
    }
}

fn sick(turn: &mut Turn<'_>) -> Option<Need> {
    let symptom = turn.case.symptom.as_ref()?;
    if !symptom.has_lasted {
        turn.wait(
            Reason::Unhealthy,
            format!("{}; it is repaired once that has lasted {}", symptom.what, go_style(symptom.lasting)),
        );
        return None;
    }
    let can_fence =
        turn.status.attempts == 0 && turn.capabilities().reads_power && turn.case.node().is_some();
    match out_of_boots(turn) {
        None => act(ActionType::Reboot, symptom.cause, &symptom.what),
        Some(_) if can_fence => act(ActionType::PowerOff, symptom.cause, &symptom.what),
        Some(why) => Some(Need::Park(why)),
    }
}

fn aged(turn: &Turn<'_>) -> Option<Need> {
    let limit = turn.case.rules().repair.max_uptime?;
    let ready = turn.case.is_healthy() && turn.status.settling.is_none() && out_of_boots(turn).is_none();
    (ready && turn.time.passed(turn.status.boot.as_ref()?.seen, limit.0))
        .then(|| act(ActionType::Reboot, Cause::Uptime, format!("it has been up for more than {limit}")))?
}
