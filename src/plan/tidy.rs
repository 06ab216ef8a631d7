//! Our marks on the Node, the Metal3 host and the BMC: each is there exactly while it should be,
//! and a finalizer keeps the host while any is.

use std::time::Duration;

use super::{Effect, need, time::secs, turn::Turn};
use crate::model::{
    ActionType, INTENT_DEADLINE, MINUTE, Marks, Metal3Mode, Node, Reason, Running, Step, later, names,
};

/// Deleting a host means "stop managing it", which must finish even if its BMC is gone.
const DELETION_LIMIT: Duration = secs(300);
const CLEAR_AGAIN: Duration = secs(15);

impl Turn<'_> {
    /// The marks that the Node should have. Only an evacuation adds out-of-service.
    pub(super) fn wanted_marks(&self, node: &Node, run: Option<&Running>) -> Marks {
        let (case, status, have) = (self.case, &self.status, node.marks());
        let run = run.filter(|run| run.step < Step::Finish);
        if case.binding.leaving
            || (case.notes.deleting.is_some() && (run.is_none() || self.is_overdue_for_deletion()))
        {
            return Marks::default();
        }
        let pardoned = self.is_resuming() && self.outlived_evacuation();
        let out_of_service = have.out_of_service.filter(|dead| *dead == node.boot_id && !pardoned);
        let kept = run.is_some() || status.parked.is_some() || status.off_by.is_some();
        let is_back = case.is_up() && out_of_service.is_none();
        let drains = run.is_some_and(|run| run.step == Step::Drain);
        let gave_up = !kept
            && status.action.as_deref().is_some_and(|run| run.step >= Step::Finish)
            && status.settling.is_none();
        Marks {
            taint: kept || (have.taint && !is_back),
            cordon: drains || (have.cordon && (kept || !(is_back || gave_up))),
            no_execute: have.no_execute && out_of_service.is_some(),
            out_of_service,
        }
    }

    /// The Node as it should be written, unless it is so already.
    pub(super) fn remarked(&self, run: Option<&Running>) -> Option<Node> {
        let node = self.case.node()?;
        // Of two hosts on one Node, only one with an action may touch it, or they would undo each other.
        if run.is_none() && !self.case.binding.leaving && self.fleet.rival_on_node(self.case).is_some() {
            return None;
        }
        node.marked(&self.wanted_marks(node, run))
    }

    fn is_overdue_for_deletion(&self) -> bool {
        self.case.notes.deleting.is_some_and(|at| self.time.passed(at, DELETION_LIMIT))
    }
}

pub(super) fn keep(turn: &mut Turn<'_>) {
    let (case, name) = (turn.case, turn.case.name());
    let mark =
        turn.remarked(turn.status.action.as_deref()).map(|node| Effect::Mark(name.into(), Box::new(node)));
    let (metal3, clear) = (metal3(turn), clear_installer(turn));

    let status = &turn.status;
    let marked = case.node().is_some_and(Node::is_marked) && turn.fleet.rival_on_node(case).is_none();
    let to_undo = status.action.is_some()
        || status.installer.is_some()
        || status.metal3.is_some()
        || marked
        || mark.is_some()
        || need::is_owed_a_boot(turn)
        || need::may_be_owed_a_boot(turn);
    // Even then the marks get one last try.
    let last_try = case.notes.deleting.map(|at| later(at, DELETION_LIMIT));
    let has_failed = case.notes.write_failure.as_ref().map(|failure| failure.at) > last_try;
    let gives_up = turn.is_overdue_for_deletion() && (has_failed || (mark.is_none() && metal3.is_none()));
    let mut finalizers = case.host.meta.finalizers.clone();
    finalizers.retain(|finalizer| finalizer != names::FINALIZER);
    let has_finalizer = finalizers.len() < case.host.meta.finalizers.len();
    let set = |finalizers| Some(Effect::SetFinalizers((&case.host.meta).into(), finalizers));

    // A finalizer that cannot be written does not hold up the boot that we owe.
    let failing = case.notes.write_failure.as_ref().is_some_and(|failure| turn.time.age(failure.at) < MINUTE);
    if to_undo && !has_finalizer && case.notes.deleting.is_none() && !(failing && status.owes_power()) {
        finalizers.push(names::FINALIZER.into());
        turn.effect = set(finalizers);
    } else if has_finalizer && gives_up {
        turn.effect = set(finalizers);
        if status.owes_power() {
            turn.wait(
                Reason::FoundOff,
                "the host is being deleted, and is left off: it could not be turned on",
            );
        }
    } else {
        let release = (has_finalizer && !to_undo).then(|| set(finalizers)).flatten();
        // Each failure passes the turn on, so that one write that keeps failing starves no other.
        let mut chores: Vec<Effect> = [mark, clear, metal3].into_iter().flatten().collect();
        let next = case.notes.failed_writes.checked_rem(chores.len());
        let chore = next.map(|next| chores.swap_remove(next));
        turn.effect = turn.effect.take().or(chore).or(release);
    }
    turn.keep_evacuated();
}

/// Metal3 reverts outside power changes, so it is told to keep the machine off for as long as we do.
fn metal3(turn: &mut Turn<'_>) -> Option<Effect> {
    let (case, time) = (turn.case, turn.time);
    let keeps_off = (turn.status.action.is_some() && !turn.is_overdue_for_deletion())
        || (turn.status.off_by.is_some() && case.notes.deleting.is_none());
    let hold = turn.status.metal3.as_mut()?;
    if !keeps_off {
        hold.wanted = Metal3Mode::Released;
    }
    let written = case.notes.work().metal3.as_ref().filter(|written| written.at >= time.leader_since);
    if written.is_none_or(|written| written.value != hold.wanted) {
        return Some(Effect::HoldMetal3(case.name().into(), hold.clone()));
    }
    turn.status.metal3.take_if(|hold| hold.wanted == Metal3Mode::Released);
    None
}

/// One-time boot settings are cleared afterwards, whatever the outcome.
fn clear_installer(turn: &mut Turn<'_>) -> Option<Effect> {
    let (time, method) = (turn.time, turn.status.installer?);
    let in_use = turn.status.action.as_deref().is_some_and(|run| {
        run.kind == ActionType::Reprovision
            && run.outcome.is_none()
            && (run.grant.is_some() || run.step == Step::Recover)
    });
    if in_use {
        return None;
    }
    let last = turn.case.notes.work().installer.as_ref().filter(|last| last.at >= time.leader_since);
    let (due, why) = match last.map(|last| (last.at, &last.value)) {
        Some((_, Ok(false))) => {
            turn.status.installer = None;
            return None;
        }
        // A request that was never answered may yet arrive, after ours.
        Some((at, Err(fault))) if fault.kind == crate::model::FaultKind::OutcomeUnknown => {
            (time.passed(at, INTENT_DEADLINE), format!(": {fault}"))
        }
        Some((at, Err(fault))) => (time.passed(at, CLEAR_AGAIN), format!(": {fault}")),
        Some((_, Ok(true))) | None => (true, String::new()),
    };
    turn.wait(Reason::ClearingInstaller, format!("our one-time boot settings are being cleared{why}"));
    let status = &turn.status;
    let identity = (status.action.as_ref().and_then(|run| run.identity.as_ref()))
        .or(status.armed.as_ref().map(|armed| &armed.identity))
        .or(status.hardware.as_ref().map(|hardware| &hardware.identity))?;
    (due && !turn.case.is_held() && !turn.trust.login_barred)
        .then(|| Effect::ClearInstaller(Box::new(turn.target()), Box::new(identity.clone()), method))
}
