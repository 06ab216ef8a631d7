//! Lets the workloads go, only while the proof is seconds old.

use std::time::Duration;

use super::{drain::excuse, end};
use crate::{
    model::{Marks, Milestone, Phase, Pod, Power, Reason, Running, Step, later, names, some_of},
    plan::{
        Effect, Evacuation, Premises,
        blockers::{self, Want},
        proof::{self, PROOF_LASTS, Proof},
        time::secs,
        turn::Turn,
    },
};

/// A pod that cannot be deleted does not keep its machine off for longer than this.
const EVACUATION_LIMIT: Duration = secs(120);
/// An evacuation is not begun on a proof with less than this left: two calls to a slow API server.
const MARGIN: Duration = secs(7);

pub(super) fn evacuate(turn: &mut Turn<'_>, run: &mut Running) -> Option<Step> {
    let (case, time, want) = (turn.case, turn.time, Want::from(&*run));
    let next = if want.boots() { Step::BackOff } else { Step::Finish };
    let Some(row) = case.binding.node else { return Some(next) };
    let node = &*row.object;
    let skip = |run: &mut Running, why: &str| match want.only_evacuates() {
        true => end(run, Phase::Cancelled, format!("called off: {why}")),
        false => Some(next),
    };

    let by_word = turn.status.confirmed_off.is_some();
    if run.outcome.is_some() || (run.cause.is_some() && blockers::only_observed(turn, "").is_some()) {
        return skip(run, "it is only observed now");
    }
    if turn.bmc_lies() && !by_word {
        return Some(Step::Prove);
    }
    if !by_word && turn.trust.unbelieved.is_some() {
        return skip(run, "it is not armed");
    }
    // Its BMC may not show yet what our own power-on did.
    let started = turn.status.started.or(turn.rescued(run)).is_some() || turn.status.power == Some(Power::On);
    if turn.has_new_boot(run) || (started && !by_word) {
        return skip(run, "it has power again");
    }
    if case.is_held() {
        return None;
    }
    let delay = case.rules().repair.evacuation_delay.0;
    let until = match proof::proof(turn, turn.has_commanded(run)) {
        Some(Proof::Bmc(at)) => Some(later(at, PROOF_LASTS)),
        Some(Proof::Word) => Some(later(time.now, PROOF_LASTS)),
        None => None,
    };
    if (want.boots() || until.is_none()) && time.watched(run.since, EVACUATION_LIMIT + delay) {
        turn.log(run, Milestone::Blocked, "the evacuation did not finish");
        return skip(run, "the proof that it is off was lost");
    }

    let taint =
        node.taints.iter().zip(&row.notes.taints_since).find(|(taint, _)| taint.key == names::OUT_OF_SERVICE);
    let tainted = taint
        .map(|(_, since)| *since)
        .filter(|_| node.marks().out_of_service.as_ref() == Some(&node.boot_id));
    let listed = turn.pods_of(node, tainted.unwrap_or_default().max(run.since), secs(2));
    if let Some(listed) = listed {
        excuse(run, &listed.value);
    }
    let pods: Option<Vec<Pod>> =
        listed.map(|pods| pods.value.iter().filter(|pod| pod.needs_evacuating()).cloned().collect());
    // After a clean drain there is nothing to fence off from its storage.
    let drained = run.drain.is_some() && want.boots();
    match &pods {
        Some(pods) if pods.is_empty() && tainted.is_some() => {
            turn.log(run, Milestone::Evacuated, "it is out of service, and its pods are released");
            return Some(next);
        }
        Some(pods) if pods.is_empty() && drained => return Some(next),
        None if drained || tainted.is_some() => return None,
        _ => {}
    }
    let paused = !delay.is_zero() && tainted.is_none_or(|since| !time.passed(since, delay));
    if paused && tainted.is_some() {
        turn.wait(
            Reason::Evacuating,
            format!("its storage has {} to fence it", case.rules().repair.evacuation_delay),
        );
        return None;
    }
    let pods = pods.filter(|_| !paused).unwrap_or_default();
    if time.watched(run.since, delay + PROOF_LASTS) {
        let paths: Vec<String> = pods.iter().map(Pod::path).collect();
        turn.wait(Reason::Evacuating, format!("its pods have not been released yet: {}", some_of(&paths)));
    }
    let until = until.filter(|until| later(time.now, MARGIN) <= *until)?;
    let marks = Marks { out_of_service: Some(node.boot_id.clone()), ..turn.wanted_marks(node, Some(run)) };
    turn.effect = Some(Effect::Evacuate(Box::new(Evacuation {
        host: case.name().into(),
        node: node.meta.name.clone(),
        premises: Premises {
            host: Some((&case.host.meta).into()),
            policy: case.policy().map(|policy| (&policy.meta).into()),
            action: None,
            node: Some(Box::new(node.clone())),
            lease: turn.last_renewal(),
        },
        until,
        marked: node.marked(&marks),
        pods,
    })));
    None
}
