//! The one command with no stored intent: if nothing can be stored, the process that turned a host
//! off turns it on again. The stored power-off stands for both commands.

use std::time::Duration;

use super::{
    Effect, PowerCommand, Preconditions,
    blockers::{self, Want},
    facts,
    fleet::{Case, Fleet},
    limits::Limits,
    looks, proof,
    time::secs,
    turn::Turn,
};
use crate::{
    model::{Command, INTENT_DEADLINE, Intent, Running, later},
    observe::{Lane, Task},
};

/// After this a person has had time to step in, and a process that is merely cut off must not undo that.
const GIVE_UP: Duration = secs(30 * 60);
/// A shorter outage is a change of API server or of etcd's leader. A boot would then come before the evacuation.
const API_SERVER_LOST: Duration = secs(20);
const STATUS_BLOCKED: Duration = secs(60);
const AGAIN: Duration = secs(30);

/// Turning off a control-plane host may have taken the API server away. This needs no leadership.
pub(super) fn without_api_server<'a>(fleet: &'a Fleet<'a>, case: &'a Case<'a>, effects: &mut Vec<Effect>) {
    let Some((run, intent)) = left_off_by_us(case) else { return };
    if run.control_plane && !fleet.time.passed(intent.at, GIVE_UP) {
        let order = power_on(fleet, case, run, effects);
        let is_lost = fleet.time.passed(fleet.snapshot.connectivity.last_contact(), API_SERVER_LOST);
        effects.extend(order.filter(|_| is_lost).map(|order| Effect::Power(Box::new(order))));
    }
}

/// The API server answers, but refuses the host's status, as it does when a webhook blocks that.
pub(super) fn without_status<'a>(
    fleet: &'a Fleet<'a>,
    case: &'a Case<'a>,
    limits: &mut Limits<'a>,
    effects: &mut Vec<Effect>,
) {
    let Some((run, intent)) = left_off_by_us(case) else { return };
    let (time, status) = (fleet.time, &case.host.status);
    let task = Task { lane: Lane::Host, name: case.name().into() };
    let Some(failure) = fleet.snapshot.tasks.unstored_of(&task, time.now) else { return };
    let backoff = match Want::from(run).is_repair() && !run.counted {
        true => case.rules().repair.backoff.wait(case.host.spec.max_backoff, status.attempts),
        false => Duration::ZERO,
    };
    // A boot must cancel a person's word, a reinstall's approval and Metal3's hold, and that takes a write.
    let needs_a_write = status.confirmed_off.is_some() || run.grant.is_some() || status.metal3.is_some();
    if needs_a_write || !time.passed(failure.at, STATUS_BLOCKED) || !time.passed(intent.at, backoff) {
        return;
    }
    if let Some(order) = power_on(fleet, case, run, effects).filter(|_| limits.may_power_on(case)) {
        // A watch that has stalled could hide a hold.
        let (host, policy) = (&case.host.meta, case.policy().map(|policy| &policy.meta));
        let preconditions = Preconditions {
            host: Some(host.into()),
            policy: policy.map(Into::into),
            ..Preconditions::default()
        };
        effects.push(Effect::Power(Box::new(PowerCommand { preconditions, ..order })));
    }
}

/// The action that owes the host a boot, and its intent, if this process sent that command.
fn left_off_by_us<'a>(case: &Case<'a>) -> Option<(&'a Running, &'a Intent)> {
    let (status, sent) = (&case.host.status, &case.notes.work().sent.as_ref()?.value);
    let run = status.action.as_deref().filter(|run| sent.action == run.uid)?;
    let intent = status.intent.as_ref().filter(|intent| intent.action == run.uid)?;
    // Until our power-off shows, one stray Off among the readings of On would pass for a start.
    let since = if sent.command == Command::On { sent.intended } else { later(intent.at, INTENT_DEADLINE) };
    let came_on = case.notes.bmc.came_on > Some(since);
    (Want::from(run).boots() && !came_on && !case.is_held() && case.host.unreadable.is_none())
        .then_some((run, intent))
}

/// The power-on, if it is safe now. The reads that it needs go into `effects`.
fn power_on<'a>(
    fleet: &'a Fleet<'a>,
    case: &'a Case<'a>,
    run: &Running,
    effects: &mut Vec<Effect>,
) -> Option<PowerCommand> {
    let (time, sent) = (fleet.time, case.notes.work().sent.as_ref()?);
    let mut turn = Turn::new(fleet, case);
    facts::absorb(&mut turn);
    let unanswered = turn
        .status
        .intent
        .as_ref()
        .filter(|intent| intent.is_off())
        .and_then(|intent| turn.in_doubt_since(intent));
    let pause = if turn.capabilities().toggles { super::step::TOGGLE_LAG } else { AGAIN };
    let ready = proof::off_twice(&turn).is_some()
        && unanswered.is_none_or(|at| time.watched(at, INTENT_DEADLINE))
        && (sent.value.command != Command::On || time.passed(sent.at, pause))
        && case.host.status.installer.is_none()
        && blockers::installer(&mut turn, &[]).is_none();
    effects.extend(looks::read_bmc(&turn));
    let order = turn.order(run, Command::On).filter(|_| ready)?;
    Some(PowerCommand { stored: None, preconditions: Preconditions::default(), ..order })
}
