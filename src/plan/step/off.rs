//! The power-off, and the proof that it worked.

use std::time::Duration;

use super::{TOGGLE_LAG, doom, end};
use crate::{
    model::{
        ActionType, Answer, Cause, Command, FaultKind, INTENT_DEADLINE, Intent, Metal3Hold, Metal3Mode,
        Milestone, Phase, Power, Reason, Running, Step, elapsed,
    },
    observe::overdue_after,
    plan::{
        blockers::{self, Stage, Want, blockers},
        limits::Limits,
        need,
        proof::{self, Proof},
        time::secs,
        turn::Turn,
    },
};

/// Slow BMCs take a minute to read Off; one that has not after two has ignored the command.
const TO_REACH_OFF: Duration = secs(120);
/// A power-off is safe to repeat, so one that was never answered is soon sent again.
const AFTER_NO_ANSWER: Duration = secs(15);
const TRIES: u32 = 3;
/// After this, a machine that still has power is left to a person.
const PROVE_LIMIT: Duration = secs(15 * 60);

/// Whether nothing stands in the way of taking the host down now. Shows what does.
pub(super) fn is_clear<'a>(turn: &mut Turn<'a>, limits: &mut Limits<'a>, run: &Running) -> bool {
    if run.cause == Some(Cause::Silent) && !need::is_hung(turn) {
        turn.wait(Reason::Silent, "its silence is being timed afresh");
        return false;
    }
    if run.cause.is_some() && turn.case.node().is_some() && !turn.case.life.beating && !turn.case.life.overdue
    {
        turn.wait(Reason::NotChecked, "its heartbeat is being checked");
        return false;
    }
    let waits = blockers(turn, limits, Want::from(run), Stage::Send);
    let clear = waits.is_empty();
    turn.show(waits);
    clear && turn.is_same_machine(run) && !turn.awaits_late_command(turn.capabilities().reads_power)
}

pub(super) fn power_off<'a>(turn: &mut Turn<'a>, limits: &mut Limits<'a>, run: &mut Running) -> Option<Step> {
    let want = Want::from(&*run);
    let by_word = turn.status.confirmed_off.is_some() && (!want.boots() || turn.capabilities().reads_power);
    if turn.has_commanded(run) || turn.reads_off() || by_word {
        return Some(Step::Prove);
    }
    if want.only_evacuates() {
        return end(run, Phase::Cancelled, "called off: it is no longer known to be off");
    }
    if !turn.capabilities().reads_power && want.boots() {
        return Some(if run.kind == ActionType::Reprovision { Step::ArmInstaller } else { Step::PowerOn });
    }
    let refused = turn.intent_of(run);
    let asks_first = turn.capabilities().shuts_down
        && !need::is_hung(turn)
        && run.drain.is_some_and(|drain| {
            // A BMC that is only busy does not cost the operating system its clean shutdown.
            refused.as_ref().is_none_or(|intent| {
                intent.command == Command::Shutdown
                    && !is_refused_for_good(turn)
                    && !turn.time.watched(run.since, drain.shutdown_timeout.0)
            })
        });
    let command = if asks_first { Command::Shutdown } else { Command::ForceOff };
    let may_try = refused.is_none_or(|intent| intent.command != command || turn.may_retry(&intent));
    if is_clear(turn, limits, run) && may_try && turn.case.notes.bmc.faults == 0 {
        turn.send(turn.order(run, command));
    }
    turn.gives_up(run)
}

fn is_refused_for_good(turn: &Turn<'_>) -> bool {
    let fault = turn.case.notes.work().sent.as_ref().and_then(|sent| sent.value.result.as_ref().err());
    fault.is_some_and(|fault| matches!(fault.kind, FaultKind::Unsupported | FaultKind::Forbidden))
}

/// Metal3 would turn the machine on again.
pub(super) fn hold_metal3(turn: &mut Turn<'_>, run: &Running) {
    let soft = turn.intent_of(run).is_some_and(|intent| intent.command == Command::Shutdown);
    if let Some(host) = turn.case.host.spec.metal3_host.clone() {
        turn.status.metal3 =
            Some(Metal3Hold { host, wanted: if soft { Metal3Mode::Soft } else { Metal3Mode::Hard } });
    }
}

pub(super) fn prove<'a>(turn: &mut Turn<'a>, limits: &mut Limits<'a>, run: &mut Running) -> Option<Step> {
    let case = turn.case;
    let intent = turn.intent_of(run).filter(Intent::may_have_turned_off);
    let by_word = proof::proof(turn, false) == Some(Proof::Word);
    // A person's word does not rest on the BMC.
    if turn.bmc_lies() && turn.status.confirmed_off.is_none() {
        doom(run, Phase::Failed, "its BMC says Off while the node is alive, so nothing is evacuated");
        return Some(if intent.is_some() { Step::PowerOn } else { Step::Finish });
    }
    if by_word || (proof::bmc_shows_off(turn, intent.is_some()).is_some() && turn.is_same_machine(run)) {
        let how = if by_word {
            "a person says that it is off"
        } else {
            "its BMC has read Off twice, and its node is silent"
        };
        turn.log(run, Milestone::ProvedOff, how);
        return Some(Step::Evacuate);
    }
    let Some(intent) = intent else {
        if !turn.reads_off() && turn.status.confirmed_off.is_none() {
            return Some(Step::PowerOff);
        }
        turn.wait(Reason::PoweringOff, "it is said to be off, which is being confirmed");
        return None;
    };
    let started =
        turn.status.started.max(case.notes.bmc.came_on) > Some(intent.at) || turn.rescued(run).is_some();
    if (started && !turn.reads_off()) || turn.has_new_boot(run) {
        // Metal3 would turn that boot off for us.
        if let Some(hold) = turn.status.metal3.as_mut().filter(|_| run.kind != ActionType::PowerOff) {
            hold.wanted = Metal3Mode::Released;
        }
        return match run.kind {
            // Our power-off may still land on that boot, and then we owe another.
            _ if turn.awaits_late_command(false) => None,
            // A new boot ID alone may be from a start before our command.
            _ if !started && turn.may_still_arrive(intent.at) => None,
            ActionType::PowerOff => end(run, Phase::Failed, "somebody else has started it"),
            _ => Some(Step::PowerOn),
        };
    }

    turn.wait(Reason::PoweringOff, "it is not proven off yet");
    if turn.trust.unusable.is_some() && !case.life.shows() {
        turn.wait(Reason::NoProof, "its BMC cannot be read, so nothing is evacuated");
    }
    // What another machine reads says nothing about this one.
    let power = turn.power_since_command().filter(|_| turn.is_same_machine(run));
    let shutdown = run.drain.map_or(Duration::ZERO, |drain| drain.shutdown_timeout.0);
    let still_running = case.life.shows() || power.is_some_and(|power| power != Power::Off);
    let grace = if may_be_booting(turn, run, &intent) { case.boot_timeout() } else { Duration::ZERO };
    let spent = intent.answer == Answer::Accepted && intent.tries >= TRIES + u32::from(run.drain.is_some());
    let overdue = turn.time.watched(run.since, shutdown + grace + PROVE_LIMIT)
        || (spent && turn.time.watched(intent.at, TO_REACH_OFF));
    if still_running && overdue && !case.is_held() {
        let why = "its BMC took the power-off, but the machine has not gone off";
        if run.cause.is_some() {
            turn.park(why);
        }
        return end(run, Phase::Failed, why);
    }
    // A node that is back, or an action that was called off, gets no second power-off.
    if run.cause == Some(Cause::Silent) && case.life.shows() && intent.answer != Answer::Accepted {
        doom(run, Phase::Cancelled, "called off: the node is back");
    }
    if run.outcome.is_some() {
        let landed_by =
            if intent.command == Command::Shutdown { shutdown.max(TO_REACH_OFF) } else { TO_REACH_OFF };
        return (still_running && turn.time.watched(intent.at, landed_by)).then_some(Step::Finish);
    }
    if power.is_some_and(|power| power != Power::Off) && !spent && turn.time.watched(intent.at, grace) {
        send_again(turn, limits, run, &intent, shutdown);
    }
    None
}

/// Whether the machine could have gone off and been started again while we were not looking, on
/// a BMC that would not show it. A repeat would then cut that boot short.
fn may_be_booting(turn: &Turn<'_>, run: &Running, intent: &Intent) -> bool {
    let notes = turn.case.notes;
    let shows_starts = turn.status.hardware.as_ref().is_some_and(|hardware| hardware.last_reset.is_some());
    let ours = notes.work().sent.as_ref().is_some_and(|sent| sent.value.intended == intent.at);
    let watching_since = notes.bmc.came_back.unwrap_or_default().max(turn.time.leader_since);
    let looked_away = elapsed(intent.at, watching_since) > INTENT_DEADLINE || (run.control_plane && !ours);
    let alive_since = turn.case.life.beating && turn.case.life.quiet_since > turn.time.leader_since;
    !shows_starts && looked_away && !alive_since
}

fn send_again<'a>(
    turn: &mut Turn<'a>,
    limits: &mut Limits<'a>,
    run: &Running,
    intent: &Intent,
    shutdown: Duration,
) {
    let due = match (intent.command, intent.answer) {
        (Command::Shutdown, Answer::Refused) => true,
        (Command::Shutdown, _) => {
            turn.time.watched(intent.at, shutdown) || is_past_shutting_down(turn, run, intent)
        }
        (_, Answer::Refused) => turn.may_retry(intent),
        _ if turn.capabilities().toggles => turn.time.watched(intent.at, TOGGLE_LAG),
        (_, Answer::Unanswered) => turn.time.watched(intent.at, AFTER_NO_ANSWER),
        (_, Answer::Accepted) => turn.time.watched(intent.at, TO_REACH_OFF),
    };
    if !due {
        return;
    }
    // A power-off that may never have left is a new one, and passes every check again.
    let clear = if intent.answer == Answer::Accepted {
        may_insist(turn, limits, run)
    } else {
        is_clear(turn, limits, run)
    };
    if clear {
        turn.send(turn.order(run, Command::ForceOff));
    }
}

/// Whether a hung host need not be given the rest of its `shutdownTimeout`. A shutdown ends in
/// silence too, so a planned one keeps its time unless the node was silent before it was asked.
fn is_past_shutting_down(turn: &Turn<'_>, run: &Running, intent: &Intent) -> bool {
    let life = &turn.case.life;
    let was_silent = elapsed(life.last_sign, intent.at) >= overdue_after(life.lease);
    (was_silent || Want::from(run).is_repair()) && need::is_hung(turn)
}

/// Whether a power-off that was accepted, and has done nothing, may be followed by another.
fn may_insist<'a>(turn: &mut Turn<'a>, limits: &mut Limits<'a>, run: &Running) -> bool {
    let case = turn.case;
    let mut waits = blockers::holds(turn);
    waits.extend(limits.own_host(turn));
    // Another member may have failed since, and this one still serves.
    if case.is_control_plane() && case.life.beating {
        waits.extend(limits.quorum(turn, Stage::Send));
    }
    let heard = case.life.beating || case.life.overdue || case.node().is_none();
    let clear = waits.is_empty() && heard && (run.cause != Some(Cause::Silent) || case.is_silent());
    turn.show(waits);
    clear && turn.is_same_machine(run)
}
