//! The one command that needs no leadership: if turning off a control-plane host took the API
//! server away, the process that turned it off turns it on again.

use std::time::Duration;

use super::{
    Effect,
    blockers::{self, Want},
    facts,
    fleet::{Case, Fleet},
    looks, proof,
    time::secs,
    turn::Turn,
};
use crate::model::{Command, INTENT_DEADLINE, later};

/// After this a person has had time to step in, and a process that is merely cut off must not undo that.
const GIVE_UP: Duration = secs(30 * 60);
const AGAIN: Duration = secs(30);

pub(super) fn power_on_regardless<'a>(fleet: &'a Fleet<'a>, case: &'a Case<'a>, effects: &mut Vec<Effect>) {
    let (time, status) = (fleet.time, &case.host.status);
    let (Some(run), Some(sent)) = (status.action.as_deref(), &case.notes.work().sent) else { return };
    let Some(intent) =
        status.intent.as_ref().filter(|intent| intent.action == run.uid && sent.value.action == run.uid)
    else {
        return;
    };
    // Until our power-off shows, one stray Off among the readings of On would pass for a start.
    let turned_on = sent.value.command == Command::On;
    let since = if turned_on { sent.value.intended } else { later(intent.at, INTENT_DEADLINE) };
    let came_on = case.notes.bmc.came_on > Some(since);
    if !run.control_plane
        || !Want::from(run).boots()
        || came_on
        || case.is_held()
        || time.passed(intent.at, GIVE_UP)
    {
        return;
    }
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
        && unanswered.is_none_or(|at| time.passed(at, INTENT_DEADLINE))
        && (!turned_on || time.passed(sent.at, pause))
        && status.installer.is_none()
        && blockers::installer(&mut turn, &[]).is_none();
    if let Some(mut order) = turn.order(run, Command::On).filter(|_| ready) {
        (order.stored, order.premises) = (None, Default::default());
        effects.push(Effect::Power(Box::new(order)));
    }
    effects.extend(looks::read_bmc(&turn));
}
