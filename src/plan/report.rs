//! The parts of a host's status that are for people: its state, its conditions, and every reason
//! why nothing more is being done.

use std::time::Duration;

use jiff::Timestamp;

use super::{blockers, need, time::secs, turn::Turn};
use crate::model::{ARMED, Condition, ConditionStatus, HELD, HostState, Milestone, Reason, printable};

/// A write that keeps failing is tried again well within this.
const SHOW_FAILURE: Duration = secs(20);

/// Sets a condition to a status, reason and message.
pub(super) fn set_condition(
    conditions: &mut Vec<Condition>,
    kind: &str,
    new: (ConditionStatus, &str, &str),
    now: Timestamp,
) {
    let (status, reason, message) = new;
    let old = conditions.iter_mut().find(|condition| condition.kind == kind);
    if old.as_ref().is_some_and(|old| (old.status, &*old.reason, &*old.message) == new) {
        return;
    }
    let since = old.as_ref().filter(|old| old.status == status).map_or(now, |old| old.last_transition_time);
    let new = Condition {
        kind: kind.into(),
        status,
        reason: reason.into(),
        message: printable(message, 1000),
        last_transition_time: Timestamp::from_second(since.as_second()).unwrap_or(since),
    };
    match old {
        Some(old) => *old = new,
        None => conditions.push(new),
    }
}

pub(super) fn write(turn: &mut Turn<'_>) {
    let case = turn.case;
    let unarmed = turn.trust.unarmed().cloned();
    let was_armed =
        case.host.status.condition(ARMED).is_some_and(|armed| armed.status == ConditionStatus::True);
    match &unarmed {
        None => set_condition(
            &mut turn.status.conditions,
            ARMED,
            (ConditionStatus::True, "Armed", "it could be fenced now"),
            turn.time.now,
        ),
        Some(wait) => {
            let reason = format!("{:?}", wait.reason);
            set_condition(
                &mut turn.status.conditions,
                ARMED,
                (ConditionStatus::False, &reason, &wait.message),
                turn.time.now,
            );
            if was_armed {
                turn.announce(Milestone::Disarmed, &wait.message);
            }
        }
    }

    if case.is_held() {
        turn.show(blockers::holds(turn));
        set_condition(
            &mut turn.status.conditions,
            HELD,
            (ConditionStatus::True, "Held", "it gets no command"),
            turn.time.now,
        );
    } else {
        turn.status.conditions.retain(|condition| condition.kind != HELD);
    }
    if let Some(why) = turn.status.parked.clone() {
        turn.wait(Reason::Parked, why);
    }
    if turn.is_off_by_person() && turn.status.action.is_none() {
        turn.wait(Reason::TurnedOff, "a person turned it off, so it is left alone");
    }
    turn.show(unarmed.clone());
    if let Some(failure) =
        case.notes.write_failure.as_ref().filter(|failure| !turn.time.passed(failure.at, SHOW_FAILURE))
    {
        turn.wait(Reason::WriteFailed, &failure.value);
    }
    let idle = turn.status.action.is_none();
    if turn.is_suspect() && idle && turn.status.waiting.is_empty() {
        turn.wait(Reason::Unhealthy, need::evidence(turn));
    }
    if turn.is_suspect() && idle && turn.status.waiting.iter().all(|wait| wait.reason.passes_by_itself()) {
        turn.show(blockers::only_observed(turn, "repair it if that lasts"));
    }
    // What needs a person comes first, and a reinstall is never the first advice.
    turn.status.waiting.sort_by_key(|wait| {
        (
            wait.reason != Reason::Held,
            wait.reason.passes_by_itself(),
            wait.reason == Reason::NeedsReprovisionApproval,
        )
    });
    announce_blocks(turn, unarmed.as_ref().filter(|_| was_armed).map(|wait| wait.reason));

    let status = &mut turn.status;
    let is_off = status.power == Some(crate::model::Power::Off) && !case.life.shows() && !status.distrusted;
    let states = [
        (HostState::Held, case.is_held()),
        (HostState::Parked, status.parked.is_some()),
        (HostState::Working, !idle),
        (HostState::Off, is_off || status.off_by.is_some()),
        (HostState::Unarmed, unarmed.is_some()),
    ];
    let state = states.into_iter().find(|(_, fits)| *fits).map(|(state, _)| state);
    turn.status.state =
        state.or(Some(if turn.is_suspect() { HostState::Suspect } else { HostState::Healthy }));
}

/// Announces each new reason that needs a person. A storm and a latch are announced once, by their policy.
fn announce_blocks(turn: &mut Turn<'_>, announced: Option<Reason>) {
    let before = &turn.case.host.status.waiting;
    let is_news = |reason: Reason| {
        !reason.passes_by_itself()
            && !matches!(reason, Reason::Parked | Reason::Storm | Reason::RateLatched | Reason::TurnedOff)
            && Some(reason) != announced
            && !before.iter().any(|wait| wait.reason == reason)
    };
    let news: Vec<String> = turn
        .status
        .waiting
        .iter()
        .filter(|wait| is_news(wait.reason))
        .map(|wait| wait.message.clone())
        .collect();
    for message in news {
        turn.announce(Milestone::Blocked, message);
    }
}
