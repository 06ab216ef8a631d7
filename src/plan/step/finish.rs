//! How an action ends, and what it leaves in its host's status.

use std::time::Duration;

use super::doom;
use crate::{
    model::{ActionType, Cause, INTENT_DEADLINE, OffBy, Phase, Running, Settling, Step},
    plan::{blockers::Want, need, records::milestone, time::secs, turn::Turn},
};

/// What cannot be undone in this time is left to the host, so that the action has its outcome.
const TIDY_LIMIT: Duration = secs(120);

pub(super) fn conclude(turn: &mut Turn<'_>, run: &mut Running, left: Step) {
    let want = Want::from(&*run);
    let done = match run.kind {
        _ if want.only_evacuates() => "it is off and evacuated",
        ActionType::PowerOff => "it is off",
        ActionType::Reprovision => "it is reinstalled and Ready",
        ActionType::Reboot | ActionType::PowerOn => "it is back",
    };
    doom(run, Phase::Succeeded, done);
    let Some(outcome) = run.outcome.clone() else { return };
    turn.log(run, milestone(outcome.phase), &outcome.message);

    let (succeeded, commanded) = (outcome.phase == Phase::Succeeded, turn.has_commanded(run));
    let booted = matches!(left, Step::Recover | Step::Probation);
    let is_off = (turn.reads_off() && !turn.bmc_lies()) || turn.status.confirmed_off.is_some();
    if run.kind == ActionType::PowerOff && (succeeded || (commanded && is_off)) {
        turn.status.off_by = Some(match run.cause {
            None => OffBy::Person,
            Some(Cause::FoundOff) if !turn.status.owes_power() => OffBy::Unknown,
            Some(_) => OffBy::Fence,
        });
        if let Some(why) = need::out_of_boots(turn).filter(|_| run.cause.is_some() && want.takes_down()) {
            turn.park(format!("it is fenced, and not booted: {why}"));
        }
    } else if is_off
        && turn.reads_off()
        && commanded
        && want.takes_down()
        && (turn.status.owes_power() || !booted)
    {
        turn.status.off_by.get_or_insert(OffBy::Fence);
    }
    if run.kind == ActionType::Reprovision && succeeded {
        (turn.status.parked, turn.status.attempts) = (None, 0);
        turn.status.recent_boots.clear();
    }
    if commanded || turn.has_new_boot(run) || (succeeded && is_off) {
        let before = turn.status.settling.take().filter(|it| !it.by_itself).map(|it| it.excused);
        let excused = before.or_else(|| run.excused.clone()).unwrap_or_default();
        turn.status.settling = Some(Settling { excused, ..Settling::default() });
    } else if turn.case.is_in_trouble() {
        // It is not back, and the action's marks must not wait for that.
        turn.status.settling.take_if(|settling| settling.by_itself);
    }
}

/// The outcome shows once our marks are as they will stay.
pub(super) fn tidy(turn: &mut Turn<'_>, run: &mut Running) -> Option<Step> {
    let tidy = turn.remarked(Some(run)).is_none() && turn.status.installer.is_none();
    (tidy || turn.time.watched(run.since, TIDY_LIMIT)).then_some(Step::Done)
}

/// Whether `run` may be ended for a person's request. One that is ours or was cancelled may,
/// unless it is evacuating or has a power-on in flight.
pub(in crate::plan) fn gives_way(turn: &Turn<'_>, run: &Running, request: Want) -> bool {
    let starting = turn.intent_of(run).is_some_and(|intent| !intent.is_off() && intent.tries > 0);
    // Only this action could turn the host on again, should its power-off take the API server away.
    let may_need_rescue = run.control_plane
        && request.kind != ActionType::PowerOff
        && turn.intent_of(run).is_some_and(|intent| {
            intent.may_have_turned_off() && !turn.time.watched(intent.at, INTENT_DEADLINE)
        });
    (run.cause.is_some() || run.outcome.is_some())
        && !may_need_rescue
        && (request.force || request.kind != ActionType::Reboot)
        && run.step < Step::Finish
        && run.step != Step::Evacuate
        && !(run.step == Step::PowerOn && starting)
}

pub(in crate::plan) fn give_way(turn: &mut Turn<'_>, request: &str) {
    let Some(mut run) = turn.status.action.take() else { return };
    doom(&mut run, Phase::Cancelled, format!("it gave way to a person's action, {request}"));
    let left = std::mem::replace(&mut run.step, Step::Finish);
    run.since = turn.now();
    conclude(turn, &mut run, left);
    turn.status.action = Some(run);
}
