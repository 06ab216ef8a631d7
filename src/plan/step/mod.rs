//! The one state machine that every action runs through. Each step returns the next, or stays.
//!
//! Once an action may have turned its machine off, it cannot simply end: whatever its outcome,
//! it goes on through the power-on.

mod drain;
mod evacuate;
mod finish;
mod install;
mod off;
mod on;
mod recover;

use std::time::Duration;

pub(super) use finish::{give_way, gives_way};
use jiff::Timestamp;

use super::{
    ActionPrecondition, Effect, Notice, PowerCommand, Preconditions,
    blockers::{self, Want},
    limits::Limits,
    need,
    time::secs,
    turn::Turn,
};
use crate::model::{
    Action, ActionType, Answer, Cause, Command, Entry, FaultKind, HELD, Intent, Milestone, Outcome, Phase,
    Power, Purpose, Reason, Running, Step,
};

/// A toggle is pressed again only after this, since its status can lag and a second press undoes the first.
pub(super) const TOGGLE_LAG: Duration = secs(300);
/// An action that cannot send its first command for this long gives up.
const FIRST_COMMAND_LIMIT: Duration = secs(600);
const QUICK_BOOT_CHECK: Duration = secs(3);
const TIMELINE_LIMIT: usize = 40;

/// Adds to an action's timeline. Retries of one thing make one line, and its start is never dropped.
pub(super) fn log(run: &mut Running, notice: &Notice, now: Timestamp) {
    if run.timeline.last().is_some_and(|last| last.message == notice.message) {
        return;
    }
    if run.timeline.len() >= TIMELINE_LIMIT {
        run.timeline.remove(TIMELINE_LIMIT / 2);
    }
    run.timeline.push(Entry { time: now, event: notice.event, message: notice.message.clone() });
}

impl<'a> Turn<'a> {
    pub(super) fn log(&mut self, run: &mut Running, event: Milestone, message: impl AsRef<str>) {
        log(run, &self.announce(event, message), self.time.now);
    }

    fn action_of(&self, run: &Running) -> Option<&'a Action> {
        self.fleet
            .snapshot
            .actions
            .get(&run.name)
            .map(|row| &*row.object)
            .filter(|action| action.meta.uid == run.uid)
    }

    /// The last command of this action.
    fn intent_of(&self, run: &Running) -> Option<Intent> {
        self.status.intent.clone().filter(|intent| intent.action == run.uid)
    }

    /// Whether a command of this action may have reached the machine.
    pub(super) fn has_commanded(&self, run: &Running) -> bool {
        self.intent_of(run).is_some_and(|intent| {
            intent.tries > 0
                || (!intent.is_off() && run.step > Step::PowerOff && self.capabilities().reads_power)
        })
    }

    /// When this process turned the machine on with no API server to store that in.
    fn rescued(&self, run: &Running) -> Option<Timestamp> {
        let sent = self.case.notes.work().sent.as_ref().filter(|sent| sent.value.action == run.uid)?;
        let unstored = self.intent_of(run).is_some_and(|intent| intent.is_off());
        (sent.value.command == Command::On && unstored).then_some(sent.at)
    }

    fn has_new_boot(&self, run: &Running) -> bool {
        self.case.node().is_some_and(|node| run.boot_id.as_ref() != Some(&node.boot_id))
    }

    /// What the BMC has read since our last command to it.
    fn power_since_command(&self) -> Option<Power> {
        let notes = self.case.notes;
        let sent = notes.work().sent.as_ref().map(|sent| sent.at);
        let reading =
            notes.bmc.reading.as_ref().filter(|reading| notes.bmc.faults == 0 && Some(reading.at) >= sent);
        reading.filter(|reading| reading.at >= self.time.leader_since).map(|reading| reading.value.power)
    }

    /// Whether the BMC still stands for the machine that the action began on. Says so if not.
    fn is_same_machine(&mut self, run: &Running) -> bool {
        let Some((then, now)) = run.identity.as_ref().zip(self.status.hardware.as_ref()) else {
            return false;
        };
        let same = then.is_still(&now.identity);
        if !same {
            let (then, now) = (then.describe(), now.identity.describe());
            self.wait(
                Reason::IdentityMismatch,
                format!("its BMC reported {then} when the action began, and reports {now} now"),
            );
        }
        same
    }

    /// Whether a refused command may be tried again yet. Shows the refusal.
    fn may_retry(&mut self, intent: &Intent) -> bool {
        let sent = self.case.notes.work().sent.as_ref().filter(|sent| sent.value.intended == intent.at);
        let fault = sent.and_then(|sent| sent.value.result.as_ref().err());
        let why = fault.map_or(String::new(), |fault| format!(": {fault}"));
        self.wait(Reason::CommandRefused, format!("{:?} was not accepted{why}", intent.command));
        let pause = match fault.map(|fault| &fault.kind) {
            Some(FaultKind::Busy(Some(wait)) | FaultKind::Deferred(wait)) => secs(5).max(*wait),
            _ if self.capabilities().metered => secs(60),
            Some(FaultKind::Forbidden | FaultKind::Unsupported) => secs(30),
            _ => secs(5),
        };
        self.time.watched(intent.at, pause)
    }

    /// When the latest command was stored that may not have acted yet. An accepted one is known to
    /// have acted only if nothing else of ours could have had its effect.
    pub(super) fn in_doubt_since(&self, intent: &Intent) -> Option<Timestamp> {
        let helped = intent.tries > 1
            || intent.earlier_unanswered.is_some()
            || (intent.is_off() && self.case.host.spec.metal3_host.is_some());
        // Only a new boot ID shows that a reset has acted.
        let unseen = intent.command == Command::Reset && !self.status.has_booted_since(intent.at);
        if (helped || unseen) && intent.answer == Answer::Accepted {
            Some(intent.at)
        } else {
            intent.unanswered()
        }
    }

    /// Whether a reset, or a command to the opposite end, may still arrive. Says so if it may.
    fn awaits_late_command(&mut self, going_off: bool) -> bool {
        let opposite = self
            .status
            .intent
            .as_ref()
            .filter(|intent| intent.is_off() != going_off || intent.command == Command::Reset);
        opposite.and_then(|intent| self.in_doubt_since(intent)).is_some_and(|at| self.may_still_arrive(at))
    }

    /// Whether a command that was stored then is within its deadline. Says so if it is.
    fn may_still_arrive(&mut self, stored: Timestamp) -> bool {
        let late = !self.time.watched(stored, crate::model::INTENT_DEADLINE);
        if late {
            self.wait(Reason::LateCommand, "an earlier command may still arrive");
        }
        late
    }

    /// The renew time that its Node's Lease must still have.
    fn last_renewal(&self) -> Option<String> {
        self.case.node().map(|_| self.case.beats.map(|beats| beats.lease.renewed.clone()).unwrap_or_default())
    }

    /// What every write to the BMC rests on. A slow BMC leaves a person time to change these.
    fn preconditions(&self, run: &Running) -> Preconditions {
        Preconditions {
            policy: self.case.policy().map(|policy| (&policy.meta).into()),
            // One that has its outcome only finishes what it began.
            action: (self.action_of(run).filter(|_| run.outcome.is_none()))
                .map(|action| ActionPrecondition::NotDeleted((&action.meta).into())),
            ..Preconditions::default()
        }
    }

    pub(super) fn order(&self, run: &Running, command: Command) -> Option<PowerCommand> {
        let (case, want) = (self.case, Want::from(run));
        let takes_down = command != Command::On;
        let automatic = takes_down && run.cause.is_some();
        // Before a power-off the plan's own check is repeated only if that is quick. The limits were
        // counted when this was planned, and would be out of date after a slow one.
        let is_quick = case.notes.bmc.boot_read_time < QUICK_BOOT_CHECK;
        let checks_boot = matches!(command, Command::On | Command::Reset)
            || (is_quick && want.boots() && !self.has_commanded(run) && !need::is_hung(self));
        // A toggle whose status lags would shut down a node that has come back meanwhile.
        let toggles_on = !takes_down && self.capabilities().toggles;
        Some(PowerCommand {
            target: self.target(),
            command,
            action: run.uid.clone(),
            preconditions: Preconditions {
                node: case.node().filter(|_| takes_down || toggles_on).map(|node| Box::new(node.clone())),
                lease: self.last_renewal().filter(|_| toggles_on || (automatic && !case.life.beating)),
                ..self.preconditions(run)
            },
            stored: Some(((&case.host.meta).into(), case.host.status.clone())),
            identity: run.identity.clone()?,
            hardware: self.status.hardware.clone()?,
            allowed: checks_boot.then(|| case.host.spec.allowed_boot_targets.clone()),
            approval: None,
            counts_against_rate: automatic,
        })
    }

    fn send(&mut self, order: Option<PowerCommand>) {
        let checks_boot = order.as_ref().is_some_and(|order| order.purpose() == Purpose::Boot);
        if checks_boot && self.case.notes.bmc.boot_read_time >= QUICK_BOOT_CHECK {
            self.wait(Reason::NotChecked, "its next boot is being checked");
        }
        self.effect = order.map(|order| Effect::Power(Box::new(order)));
    }

    /// Ends an action that has not been able to send its first command.
    fn gives_up(&mut self, run: &mut Running) -> Option<Step> {
        let refused = self.intent_of(run).is_some_and(|intent| intent.answer == Answer::Refused);
        if !(run.cause.is_none() || refused)
            || self.case.is_held()
            || !self.time.watched(run.since, FIRST_COMMAND_LIMIT)
        {
            return None;
        }
        let why = self
            .status
            .waiting
            .first()
            .or(self.trust.unarmed())
            .map_or("its BMC did not answer", |wait| &wait.message);
        let why = format!("no command could be sent: {why}");
        if run.cause.is_some() {
            self.park(&why);
        }
        end(run, Phase::Failed, why)
    }
}

/// Settles how an action will end, unless that is settled already.
fn doom(run: &mut Running, phase: Phase, message: impl AsRef<str>) {
    run.outcome
        .get_or_insert_with(|| Outcome { phase, message: crate::model::printable(message.as_ref(), 1000) });
    run.grant = None;
}

fn end(run: &mut Running, phase: Phase, message: impl AsRef<str>) -> Option<Step> {
    doom(run, phase, message);
    Some(Step::Finish)
}

pub(super) fn advance<'a>(turn: &mut Turn<'a>, limits: &mut Limits<'a>) {
    let Some(mut run) = turn.status.action.take() else { return };
    // A hold stops the step's clock.
    if turn.case.host.status.condition(HELD).is_some() && !turn.case.is_held() && run.step != Step::Recover {
        run.since = turn.now();
    }
    if run.step < Step::Finish
        && let Some(why) = called_off(turn, &run)
    {
        doom(&mut run, Phase::Cancelled, why);
    }
    // No step is entered twice in one plan, so that readings which disagree cannot spin it.
    let mut entered = vec![run.step];
    while let Some(next) = take_step(turn, limits, &mut run).filter(|next| !entered.contains(next)) {
        entered.push(next);
        let left = std::mem::replace(&mut run.step, next);
        run.since = turn.now();
        match next {
            Step::Prove => off::hold_metal3(turn, &run),
            Step::Finish => finish::conclude(turn, &mut run, left),
            _ => {}
        }
    }
    // The action's own record is finished before the host lets go of it.
    let recorded =
        turn.action_of(&run).is_none_or(|action| action.status.is_finished() || action.unreadable.is_some());
    turn.status.action = (run.step != Step::Done || !recorded).then_some(run);
}

fn take_step<'a>(turn: &mut Turn<'a>, limits: &mut Limits<'a>, run: &mut Running) -> Option<Step> {
    let untouched = run.step < Step::Finish && !turn.has_commanded(run);
    if run.outcome.is_some() && untouched {
        return Some(Step::Finish);
    }
    match run.step {
        Step::Taint => drain::taint(turn, run),
        Step::Drain => drain::drain(turn, run),
        Step::PowerOff => off::power_off(turn, limits, run),
        Step::Prove => off::prove(turn, limits, run),
        Step::Evacuate => evacuate::evacuate(turn, run),
        Step::BackOff => on::back_off(turn, run),
        Step::ArmInstaller => install::arm(turn, run),
        Step::PowerOn => on::power_on(turn, limits, run),
        Step::Recover => recover::recover(turn, run),
        Step::Probation => recover::probation(turn, run),
        Step::Finish => finish::tidy(turn, run),
        Step::Done => None,
    }
}

/// Why an action should not go on.
fn called_off(turn: &Turn<'_>, run: &Running) -> Option<String> {
    let (case, want) = (turn.case, Want::from(run));
    let action =
        turn.action_of(run).filter(|action| action.meta.deleted.is_none() && !action.status.is_finished());
    let Some(action) = action else { return Some("it was deleted".into()) };
    if case.notes.deleting.is_some() && (run.cause != Some(Cause::LeftOff) || run.step >= Step::Recover) {
        return Some("its host is being deleted".into());
    }
    if turn.has_commanded(run)
        || (run.step > Step::PowerOff && turn.capabilities().reads_power && run.kind != ActionType::PowerOn)
    {
        return None;
    }
    if let Some(failed) = turn.fleet.requests.failure_in_batch(action) {
        return Some(format!("{failed} of its batch has failed"));
    }
    if run.kind != ActionType::PowerOn && turn.has_new_boot(run) {
        return Some("the node has rebooted meanwhile".into());
    }
    let cause = run.cause.filter(|cause| *cause != Cause::LeftOff)?;
    let why = match cause {
        _ if run.step >= Step::Recover => return None,
        _ if case.is_held() => "it is on hold",
        _ if blockers::only_observed(turn, "").is_some() => "it is only observed now",
        _ if !want.takes_down() => return None,
        _ if turn.reads_off() && !case.life.shows() => "it was found off meanwhile",
        _ if need::is_booting(turn) && !case.is_healthy() => "somebody else has started it",
        Cause::Silent if case.life.shows() => "the node is back",
        Cause::Uptime if case.is_in_trouble() => "the node needs a repair first",
        Cause::Silent | Cause::Uptime => return None,
        _ if case.symptom.is_none()
            && !case.life.overdue
            && (case.life.beating || cause == Cause::NeverJoined) =>
        {
            "the node has recovered"
        }
        _ => return None,
    };
    Some(format!("called off: {why}"))
}
