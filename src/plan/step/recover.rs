//! Waits for the node to come back: a new boot ID, and Ready.

use std::time::Duration;

use super::{end, on};
use crate::{
    model::{ActionType, Intent, Milestone, Phase, Power, Reason, Running, Step, go_style},
    plan::{arm, blockers::Want, proof, time::secs, turn::Turn},
};

/// A machine that falls back to Off this soon after our power-on never really started.
const FALSE_START: Duration = secs(180);
/// An install is a boot of the installer, its work, and a boot of the result.
const BOOTS_PER_INSTALL: u32 = 3;

pub(super) fn recover(turn: &mut Turn<'_>, run: &mut Running) -> Option<Step> {
    let case = turn.case;
    let intent = turn.intent_of(run);
    if run.outcome.is_some() {
        if run.kind == ActionType::Reprovision && turn.status.installer.is_some() && !turn.has_new_boot(run) {
            turn.park("its reinstall was cancelled, but its installer may be running");
        }
        // A press that met somebody else's start has turned it off, and its status may not say so yet.
        let pressed = |intent: &Intent| !intent.is_off() && !turn.time.passed(intent.at, FALSE_START);
        if !turn.capabilities().toggles || case.life.shows() || !intent.as_ref().is_some_and(pressed) {
            return Some(Step::Finish);
        }
    }
    if turn.status.confirmed_off.is_some() {
        return end(run, Phase::Failed, "a person says that it is off");
    }
    if turn.power_since_command() == Some(Power::Off)
        && proof::off_twice(turn).is_some()
        && !case.life.shows()
        && turn.is_same_machine(run)
    {
        return match &intent {
            Some(intent)
                if intent.may_have_turned_off()
                    && run.kind == ActionType::Reboot
                    && !turn.has_new_boot(run) =>
            {
                Some(Step::Prove)
            }
            // Some installers turn the machine off when they are done.
            _ if run.kind == ActionType::Reprovision
                && intent.as_ref().is_none_or(|intent| intent.tries < on::TRIES) =>
            {
                Some(Step::PowerOn)
            }
            Some(intent) if turn.time.age(intent.at) < FALSE_START && !turn.has_new_boot(run) => {
                Some(Step::PowerOn)
            }
            _ => end(run, Phase::Failed, "it has gone off again"),
        };
    }
    let was_running =
        run.kind == ActionType::PowerOn && intent.is_none() && case.life.quiet_since >= run.since;
    let rebooted = turn.has_new_boot(run);
    if case.is_up() && (rebooted || was_running) {
        // This boot may be the work of an earlier reset, with ours still to come.
        if !turn.capabilities().reads_power && turn.awaits_late_command(false) {
            return None;
        }
        if let Some(node) = case.node().filter(|_| rebooted && intent.is_some()) {
            turn.status.proven = Some(arm::basis(turn, node));
        }
        turn.log(
            run,
            Milestone::Recovered,
            if rebooted { "its node is Ready, with a new boot ID" } else { "its node is Ready" },
        );
        return Some(Step::Probation);
    }
    if case.node().is_none()
        && run.boot_id.is_none()
        && run.cause.is_none()
        && run.kind != ActionType::Reprovision
    {
        return end(run, Phase::Succeeded, "it has power; it has no Node to wait for");
    }
    let limit = case.boot_timeout() * if run.kind == ActionType::Reprovision { BOOTS_PER_INSTALL } else { 1 };
    if turn.time.watched(run.since, limit) {
        let why = format!("its node was not Ready with a new boot ID within {}", go_style(limit));
        turn.status.started = None;
        // An automatic reboot could land in the middle of a slow install.
        if run.kind == ActionType::Reprovision {
            turn.park(format!("its reinstall has not finished: {why}"));
        }
        return end(run, Phase::Failed, why);
    }
    turn.wait(Reason::Booting, format!("it has {} to be Ready with a new boot ID", go_style(limit)));
    let unfenced = case.node().is_some_and(|node| node.marks().out_of_service.is_none());
    if !turn.capabilities().reads_power && unfenced && run.cause.is_some() && !case.life.shows() {
        turn.wait(Reason::NoProof, "its BMC cannot read power, so nothing is evacuated");
    }
    None
}

pub(super) fn probation(turn: &mut Turn<'_>, run: &mut Running) -> Option<Step> {
    let probation = turn.case.rules().repair.probation;
    if run.outcome.is_some() || !Want::from(&*run).is_repair() || turn.time.watched(run.since, probation.0) {
        return Some(Step::Finish);
    }
    if turn.case.life.is_missing() || turn.case.node().is_none_or(|node| !node.is_ready()) {
        return end(run, Phase::Failed, "its node failed again during its probation");
    }
    turn.wait(Reason::Probation, format!("it takes pods again once it has been Ready for {probation}"));
    None
}
