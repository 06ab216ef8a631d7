//! Arms the installer of an approved reinstall.

use std::time::Duration;

use super::doom;
use crate::{
    model::{BmcFault, FaultKind, Milestone, Phase, Power, Reason, Running, Step, later},
    observe::Seen,
    plan::{
        Effect, InstallCommand, Preconditions,
        reprovision::{self, Standing},
        time::secs,
        turn::Turn,
    },
};

const ARM_AGAIN: Duration = secs(15);
/// No new try begins after this.
const ARM_LIMIT: Duration = secs(180);
/// A try begins within this of the approval's last check: one request in flight, and one to read the BMC.
const BEGIN_WITHIN: Duration = secs(65);
/// A try ends within this: 30 requests to the slowest BMC that we support.
const END_WITHIN: Duration = secs(15 * 60);

pub(super) const LAPSED: &str =
    "the approval has lapsed, or the host has changed since it was given; nothing was installed";

/// Whether a try may have worked: one that was never answered, or one from before our tenure.
fn may_have_been_armed(turn: &Turn<'_>, run: &Running, last: Option<&Seen<Result<bool, BmcFault>>>) -> bool {
    match last {
        Some(last) => last.value.as_ref().is_err_and(|fault| fault.kind == FaultKind::OutcomeUnknown),
        // A time from a clock that was ahead has been pulled back to our first plan.
        None => {
            turn.case.host.status.installer.is_some() && run.since <= later(turn.time.leader_since, secs(5))
        }
    }
}

pub(super) fn arm(turn: &mut Turn<'_>, run: &mut Running) -> Option<Step> {
    let (case, time) = (turn.case, turn.time);
    let last = case.notes.work().installer.as_ref().filter(|last| last.at >= time.afresh(run.since));
    let fail = |run: &mut Running, why: &str| {
        doom(run, Phase::Failed, why);
        Some(Step::PowerOn)
    };
    if run.outcome.is_some() {
        return Some(Step::PowerOn);
    }
    if last.is_some_and(|last| last.value == Ok(true)) && turn.status.installer.is_some() {
        turn.log(run, Milestone::InstallerArmed, "its next boot starts the installer");
        return Some(Step::PowerOn);
    }
    if turn.status.power == Some(Power::On) {
        return fail(run, "somebody else started it before its installer was armed");
    }
    // A reset that arrived now would start the installer unseen, and it would be armed a second time.
    if case.is_held() || (!turn.capabilities().reads_power && turn.awaits_late_command(false)) {
        return None;
    }
    let fault = last.and_then(|last| last.value.as_ref().err());
    if !turn.is_busy() && time.watched(run.since, ARM_LIMIT) {
        let why = fault.map_or("its BMC did not answer", |fault| &fault.message);
        return fail(run, &format!("its installer could not be armed: {why}"));
    }
    match fault {
        Some(fault) => {
            turn.wait(Reason::CommandRefused, format!("its installer could not be armed: {fault}"))
        }
        None => turn.wait(Reason::NotChecked, "its installer is being armed"),
    }
    let approval = match reprovision::standing(turn, run) {
        Standing::Checking => return None,
        Standing::Lapsed => return fail(run, LAPSED),
        Standing::Approved(approval) => approval,
    };
    let method = approval.installer().method;
    let due = last.is_none_or(|last| last.value.is_ok() || time.passed(last.at, ARM_AGAIN));
    // With no power to read, only the setting itself shows that no boot has used an earlier try.
    if due && !turn.capabilities().reads_power && may_have_been_armed(turn, run, last) {
        let is_fresh = case.notes.bmc.next_boot.as_ref().is_some_and(|read| read.at >= time.leader_since);
        let Some(Ok(next)) = turn.next_boot().filter(|_| is_fresh) else { return None };
        if !next.armed.iter().any(|target| method.targets().contains(&&**target)) {
            return fail(run, "its installer may have been started already, so it is not armed again");
        }
    }
    // What an earlier reinstall left is cleared first. Ours is stored before it is set, so that
    // it is cleared wherever we stop.
    let ours = *turn.status.installer.get_or_insert(method) == method;
    if ours && due && !turn.trust.login_barred && turn.is_same_machine(run) {
        turn.effect = Some(Effect::ArmInstaller(Box::new(InstallCommand {
            target: turn.target(),
            approval,
            preconditions: Preconditions { host: Some((&case.host.meta).into()), ..turn.preconditions(run) },
            begin_by: later(time.now, BEGIN_WITHIN),
            end_by: later(time.now, END_WITHIN),
            identity: run.identity.clone()?,
        })));
    }
    None
}
