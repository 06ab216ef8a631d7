//! The taint, and the drain of a graceful action.

use std::time::Duration;

use super::end;
use crate::{
    model::{ActionType, Cause, DrainFailure, Milestone, Phase, Pod, Reason, Running, Step, later, some_of},
    plan::{Effect, need, time::secs, turn::Turn},
};

/// The scheduler may have picked this node just before the cordon.
const LATE_POD: Duration = secs(2);
const EVICT_AGAIN: Duration = secs(5);
const EXCUSED_LIMIT: usize = 250;

/// Notes the workloads that were not Ready before we touched the node.
pub(super) fn excuse(run: &mut Running, pods: &[Pod]) {
    run.excused.get_or_insert_with(|| {
        let mut unready: Vec<String> =
            pods.iter().filter(|pod| pod.holds_up_a_roll()).map(Pod::workload).collect();
        unready.sort();
        unready.dedup();
        unready.truncate(EXCUSED_LIMIT);
        unready
    });
}

pub(super) fn taint(turn: &mut Turn<'_>, run: &mut Running) -> Option<Step> {
    // The boot that we owe does not wait for a write to the Node.
    if turn.remarked(Some(run)).is_some() && run.cause != Some(Cause::LeftOff) {
        return turn.gives_up(run);
    }
    Some(match run.kind {
        ActionType::PowerOn => Step::BackOff,
        _ if run.drain.is_some() => Step::Drain,
        _ => Step::PowerOff,
    })
}

/// The paths of the pods that fit, for a message, unless there are none.
pub(super) fn named(pods: &[Pod], fits: impl Fn(&Pod) -> bool) -> Option<String> {
    let paths: Vec<String> = pods.iter().filter(|pod| fits(pod)).map(Pod::path).collect();
    (!paths.is_empty()).then(|| some_of(&paths))
}

/// A clause on the pods that are deleted, but that their workloads may not replace yet.
pub(super) fn held_by_finalizers(pods: &[Pod]) -> String {
    named(pods, |pod| pod.released && pod.has_finalizer)
        .map_or(String::new(), |paths| format!("; a finalizer still holds {paths}"))
}

pub(super) fn drain(turn: &mut Turn<'_>, run: &mut Running) -> Option<Step> {
    evict_pods(turn, run).inspect(|_| run.moving.clear())
}

fn evict_pods(turn: &mut Turn<'_>, run: &mut Running) -> Option<Step> {
    let (case, time) = (turn.case, turn.time);
    let (Some(node), Some(drain)) = (case.node(), run.drain) else { return Some(Step::PowerOff) };
    if need::is_hung(turn) || (turn.reads_off() && !case.life.shows()) || turn.status.confirmed_off.is_some()
    {
        return Some(Step::PowerOff);
    }
    if case.is_held() {
        return None;
    }
    let cordoned = turn.remarked(Some(run)).is_none();
    let mut left = Vec::new();
    let is_whole = |at| at >= later(time.afresh(run.since), LATE_POD);
    if let Some(pods) = turn.pods_of(node, run.since, secs(1)).filter(|pods| cordoned && is_whole(pods.at)) {
        excuse(run, &pods.value);
        run.note_pods(&pods.value);
        // A dead kubelet never finishes a deletion, so an accepted eviction is enough.
        let stays = |pod: &&Pod| pod.is_movable() && !(pod.terminating && case.life.is_missing());
        // A replacement that got past the cordon would only be replaced here again.
        left = pods.value.iter().filter(stays).filter(|pod| !run.is_replacement(pod)).collect();
        if left.is_empty() {
            let back = named(&pods.value, |pod| pod.is_movable() && run.is_replacement(pod))
                .map_or(String::new(), |paths| {
                    format!("; the cordon did not keep off their replacements {paths}")
                });
            let held = held_by_finalizers(&pods.value);
            turn.log(run, Milestone::Drained, format!("its pods have been evicted{back}{held}"));
            return Some(Step::PowerOff);
        }
    } else {
        // Until the next list is in, what held the drain up stays on show.
        let shown = case
            .host
            .status
            .waiting
            .iter()
            .filter(|wait| matches!(wait.reason, Reason::PodBlocked | Reason::Draining));
        turn.show(shown.cloned());
    }

    let tried = case.notes.work().refusals.as_ref().filter(|tried| tried.at >= run.since);
    let unevicted: Vec<Pod> = left.iter().filter(|pod| !pod.terminating).map(|pod| (*pod).clone()).collect();
    let refusals = tried.iter().flat_map(|tried| &tried.value);
    let blocked: Vec<String> = refusals
        .filter(|(path, _)| unevicted.iter().any(|pod| pod.path() == *path))
        .map(|(path, why)| format!("{path} ({why})"))
        .collect();
    if !blocked.is_empty() {
        turn.wait(Reason::PodBlocked, format!("these pods may not be evicted: {}", some_of(&blocked)));
    } else if !left.is_empty() {
        let paths: Vec<String> = left.iter().map(|pod| pod.path()).collect();
        turn.wait(Reason::Draining, format!("these pods have not gone yet: {}", some_of(&paths)));
    }
    if !time.watched(run.since, drain.timeout.0) {
        if !unevicted.is_empty() && tried.is_none_or(|tried| time.passed(tried.at, EVICT_AGAIN)) {
            turn.effect = Some(Effect::Evict(case.name().into(), node.meta.name.clone(), unevicted));
        }
        return None;
    }

    let holdup = turn.status.waiting.pop().map_or("its pods could not be listed".into(), |wait| wait.message);
    let why = format!("the drain did not finish in {}: {holdup}", drain.timeout);
    match drain.on_failure {
        _ if run.cause.is_some() && case.life.is_missing() => {
            turn.log(run, Milestone::Drained, format!("{why}; going on, as it has no heartbeat"))
        }
        DrainFailure::Proceed => {
            turn.log(run, Milestone::Drained, format!("{why}; going on, as onFailure is Proceed"))
        }
        DrainFailure::KeepCordoned => {
            turn.park(&why);
            return end(run, Phase::Failed, why);
        }
        DrainFailure::Uncordon => {
            // It counts, or the same drain would be tried for ever.
            super::on::count_boot(turn, run);
            return end(run, Phase::Failed, why);
        }
    }
    Some(Step::PowerOff)
}
