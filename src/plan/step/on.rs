//! The backoff, and the power-on. Only a hold, an armed installer or the wrong machine stops it.

use std::time::Duration;

use jiff::Timestamp;

use super::{TOGGLE_LAG, doom, end, install, off};
use crate::{
    model::{
        ActionType, Answer, Command, FaultKind, Intent, Metal3Mode, Milestone, OffBy, Phase, Power, Reason,
        Running, Step, go_style,
    },
    observe::Seen,
    plan::{
        blockers::{self, Stage, Want},
        limits::Limits,
        reprovision::{self, Standing},
        time::secs,
        turn::Turn,
    },
};

/// The slowest machines that we know of take a minute to read On.
const TO_REACH_ON: Duration = secs(90);
const AFTER_NO_ANSWER: Duration = secs(15);
pub(super) const TRIES: u32 = 3;
/// Metal3 may have died with the node, so its annotation does not keep the machine off for ever.
const METAL3_LIMIT: Duration = secs(60);

/// Counts an automatic action against `attempts` and `perDay`, once.
pub(super) fn count_boot(turn: &mut Turn<'_>, run: &mut Running) {
    if run.cause.is_some() && !std::mem::replace(&mut run.counted, true) {
        turn.status.attempts += u32::from(Want::from(&*run).is_repair());
        turn.status.recent_boots.push(turn.time.now);
    }
}

pub(super) fn back_off(turn: &mut Turn<'_>, run: &mut Running) -> Option<Step> {
    let case = turn.case;
    if Want::from(&*run).is_repair()
        && run.outcome.is_none()
        && turn.status.power != Some(Power::On)
        && !run.counted
    {
        let wait = case.rules().repair.backoff.wait(case.host.spec.max_backoff, turn.status.attempts);
        if !turn.time.passed(run.since.min(turn.time.afresh(run.since)), wait) {
            turn.wait(Reason::BackOff, format!("it is booted after a backoff of {}", go_style(wait)));
            return None;
        }
    }
    Some(if run.grant.is_some() { Step::ArmInstaller } else { Step::PowerOn })
}

pub(super) fn power_on<'a>(turn: &mut Turn<'a>, limits: &mut Limits<'a>, run: &mut Running) -> Option<Step> {
    let capabilities = turn.capabilities();
    let intent = turn.intent_of(run).filter(|intent| !intent.is_off());
    let tried = intent.as_ref().is_some_and(|intent| intent.tries > 0);
    if capabilities.reads_power || tried {
        count_boot(turn, run);
    }
    let has_power = turn.power_since_command() == Some(Power::On) && turn.is_same_machine(run);
    let was_reset = tried && intent.as_ref().is_some_and(|intent| intent.command == Command::Reset);
    if has_power || (turn.has_new_boot(run) && !turn.reads_off()) || was_reset {
        return Some(booting(turn, run));
    }
    // A toggle is never pressed while the node shows life.
    if turn.bmc_lies() && turn.case.life.shows() && (capabilities.toggles || tried) {
        return end(run, Phase::Failed, "its BMC says Off while the node is alive");
    }
    let pressed = turn.rescued(run).or_else(|| unseen_press(turn, run));
    if capabilities.toggles && pressed.is_some_and(|at| !turn.time.passed(at, TOGGLE_LAG)) {
        turn.wait(Reason::PoweringOn, "its BMC does not read On yet");
        return None;
    }
    let command = if capabilities.reads_power { Command::On } else { Command::Reset };
    if let Some(intent) = &intent
        && !is_due_again(turn, intent)
    {
        return stuck(turn, run);
    }
    if intent.is_some_and(|intent| intent.answer == Answer::Accepted && intent.tries >= TRIES)
        && turn.reads_off()
    {
        let why = "its BMC took the power-on, but the machine stays off";
        turn.park(why);
        turn.status.off_by.get_or_insert(OffBy::Fence);
        return end(run, Phase::Failed, why);
    }

    let approval = match run.grant.is_some().then(|| reprovision::standing(turn, run)) {
        None => None,
        Some(Standing::Approved(approval)) => Some(approval),
        Some(Standing::Checking) => {
            turn.wait(Reason::NotChecked, "the approval is being checked once more");
            return None;
        }
        Some(Standing::Lapsed) => {
            doom(run, Phase::Failed, install::LAPSED);
            None
        }
    };
    // Our own one-time boot is cleared first, even where the host allows its target.
    if turn.case.is_held() || (approval.is_none() && turn.status.installer.is_some()) {
        return None;
    }
    let approved = approval.as_ref().map_or(&[][..], |approval| approval.installer().method.targets());
    let ready = if command == Command::Reset && approval.is_none() {
        off::is_clear(turn, limits, run)
    } else {
        let mut waits = Vec::from_iter(blockers::installer(turn, approved));
        // The reset that starts an installer is also what takes the host down.
        if command == Command::Reset {
            limits.check(turn, Want::from(&*run), Stage::Send, &mut waits);
            waits.extend(limits.own_host(turn));
        }
        let clear = waits.is_empty();
        turn.show(waits);
        clear && turn.is_same_machine(run) && !turn.awaits_late_command(false)
    };
    if ready && command == Command::On && turn.power_since_command() != Some(Power::Off) {
        turn.wait(Reason::PoweringOn, "its BMC reads neither On nor Off yet");
    } else if ready && !(capabilities.toggles && turn.case.life.shows()) && metal3_has_let_go(turn, run) {
        if command == Command::Reset || limits.may_power_on(turn.case) {
            turn.send(turn.order(run, command).map(|order| crate::plan::PowerCommand { approval, ..order }));
        } else {
            turn.wait(Reason::Staggered, "hosts are turned on one after another");
        }
    }
    stuck(turn, run)
}

/// When an earlier action sent a power-on that the BMC has not shown yet.
fn unseen_press(turn: &Turn<'_>, run: &Running) -> Option<Timestamp> {
    let (notes, Seen { at, value: sent }) = (turn.case.notes, turn.case.notes.work().sent.as_ref()?);
    let refused = sent.result.as_ref().is_err_and(|fault| fault.kind != FaultKind::OutcomeUnknown);
    let unseen = !refused && notes.bmc.came_on < Some(sent.intended);
    (sent.command == Command::On && sent.action != run.uid && unseen).then_some(*at)
}

/// An action that owes its machine a boot keeps trying. Any other gives up in the end.
fn stuck(turn: &mut Turn<'_>, run: &mut Running) -> Option<Step> {
    let owes = turn.status.owes_power() || (run.kind != ActionType::PowerOn && turn.has_commanded(run));
    if owes { None } else { turn.gives_up(run) }
}

fn is_due_again(turn: &mut Turn<'_>, intent: &Intent) -> bool {
    let pause = match intent.answer {
        Answer::Refused => return turn.may_retry(intent),
        _ if turn.capabilities().toggles => TOGGLE_LAG,
        Answer::Accepted => TO_REACH_ON,
        Answer::Unanswered => AFTER_NO_ANSWER,
    };
    let due = turn.time.watched(intent.at, pause);
    if !due {
        turn.wait(Reason::PoweringOn, "its BMC does not read On yet");
    }
    due
}

fn metal3_has_let_go(turn: &mut Turn<'_>, run: &Running) -> bool {
    let Some(hold) = &mut turn.status.metal3 else { return true };
    hold.wanted = Metal3Mode::Released;
    turn.wait(Reason::PoweringOn, "our annotation is being taken off its Metal3 host");
    turn.case.notes.write_failure.is_some() && turn.time.watched(run.since, METAL3_LIMIT)
}

/// The machine has power, whoever gave it.
fn booting(turn: &mut Turn<'_>, run: &mut Running) -> Step {
    if run.grant.take().is_some() && turn.status.installer.is_none() {
        doom(run, Phase::Failed, "it was started before its installer was armed; nothing was installed");
    }
    turn.status.off_by = None;
    if let Some(hold) = &mut turn.status.metal3 {
        hold.wanted = Metal3Mode::Released;
    }
    // Straight after a reset the old boot's last heartbeat is still fresh.
    if !turn.capabilities().reads_power {
        turn.status.started = Some(turn.now());
    } else if !turn.case.life.beating || (turn.has_commanded(run) && !turn.has_new_boot(run)) {
        turn.status.started.get_or_insert(turn.time.now);
    }
    turn.log(run, Milestone::Booting, "it has power");
    Step::Recover
}
