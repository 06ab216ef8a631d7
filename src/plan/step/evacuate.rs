//! Lets the workloads go, only while the proof is seconds old, and keeps them off the dead node.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    drain::{excuse, held_by_finalizers, named},
    end,
};
use crate::{
    model::{Marks, Milestone, Phase, Pod, Power, Reason, Running, Step, Taint, later, names},
    plan::{
        Effect, Evacuation, Preconditions,
        blockers::{self, Want},
        fleet::NodeRow,
        proof::{self, PROOF_LASTS, Proof},
        time::secs,
        turn::Turn,
    },
};

/// A pod that cannot be deleted does not keep its machine off for longer than this.
const EVACUATION_LIMIT: Duration = secs(120);
/// An evacuation is not begun on a proof with less than this left: two calls to a slow API server.
const MARGIN: Duration = secs(7);
/// How long a pod that tolerates our taint gets to be made again and scheduled, before the machine is turned on.
const PUT_BACK_WITHIN: Duration = secs(6);
/// Kubernetes answers `NoExecute` by deleting pods by name. If we were quicker, it would delete their replacements.
const AFTER_NO_EXECUTE: Duration = secs(2);

/// Since when a Node has had a taint that fits.
fn tainted_since(row: &NodeRow, fits: impl Fn(&Taint) -> bool) -> Option<Timestamp> {
    row.object
        .taints
        .iter()
        .zip(&row.notes.taints_since)
        .find(|(taint, _)| fits(taint))
        .map(|(_, since)| *since)
}

/// Since when it has been out of service for the end of its present boot.
fn out_of_service_since(row: &NodeRow) -> Option<Timestamp> {
    tainted_since(row, |taint| taint.key == names::OUT_OF_SERVICE)
        .filter(|_| row.object.marks().out_of_service.as_ref() == Some(&row.object.boot_id))
}

fn no_execute_since(row: &NodeRow) -> Option<Timestamp> {
    tainted_since(row, |taint| taint.key == names::OUT_OF_SERVICE && taint.effect == "NoExecute")
}

/// Until when pods may be deleted.
fn proof_ends(turn: &Turn<'_>, we_turned_it_off: bool) -> Option<Timestamp> {
    match proof::proof(turn, we_turned_it_off)? {
        Proof::Bmc(at) => Some(later(at, PROOF_LASTS)),
        Proof::Word => Some(later(turn.now(), PROOF_LASTS)),
    }
}

/// What is left to do about a dead node's pods.
#[derive(Default)]
struct Leftovers {
    pods: Vec<Pod>,
    /// Why it needs the `NoExecute` taint, if it does and lacks it.
    no_execute: Option<String>,
}

impl Leftovers {
    fn of(row: &NodeRow, listed: &[Pod], is_put_back: impl Fn(&Pod) -> bool) -> Self {
        // One that no taint keeps off would come back as fast as we delete it.
        let goes = |pod: &&Pod| pod.needs_evacuating() && !(is_put_back(pod) && pod.ignores_taints);
        let pods: Vec<Pod> = listed.iter().filter(goes).cloned().collect();
        let no_execute = named(&pods, |pod| is_put_back(pod) && pod.tolerates_no_schedule)
            .filter(|_| no_execute_since(row).is_none())
            .map(|paths| {
                format!("it gets the NoExecute taint too, as these pods were put back on it: {paths}")
            });
        Self { pods, no_execute }
    }
}

/// The timeline's entry for a finished evacuation, which names every pod that has not gone.
fn summary(listed: &[Pod]) -> String {
    let clause = |words: &str, fits: &dyn Fn(&Pod) -> bool| {
        named(listed, |pod| !pod.finished && !pod.released && fits(pod))
            .map_or(String::new(), |paths| format!("; {words}: {paths}"))
    };
    format!(
        "it is out of service, and its pods are released{}{}{}{}",
        held_by_finalizers(listed),
        clause("these stay, as the taint does not keep them off", &Pod::has_workload),
        clause("these stay, as they have no controller", &|pod| pod.controller.is_none()),
        clause("its static and DaemonSet pods stay", &|pod| pod.controller.is_some() && !pod.has_workload()),
    )
}

pub(super) fn evacuate(turn: &mut Turn<'_>, run: &mut Running) -> Option<Step> {
    release_pods(turn, run).inspect(|_| (run.moving, run.may_put_back) = Default::default())
}

fn release_pods(turn: &mut Turn<'_>, run: &mut Running) -> Option<Step> {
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
    let until = proof_ends(turn, turn.has_commanded(run));
    if (want.boots() || until.is_none()) && time.watched(run.since, EVACUATION_LIMIT + delay) {
        turn.log(run, Milestone::Blocked, "the evacuation did not finish");
        return skip(run, "the proof that it is off was lost");
    }

    let tainted = out_of_service_since(row);
    // Any list will do to start with. Only one from after the taint can show that no pod is left.
    let listed = turn.pods_of(node, run.since, secs(2));
    if let Some(listed) = listed {
        excuse(run, &listed.value);
        run.note_pods(&listed.value);
        run.may_put_back |=
            listed.value.iter().any(|pod| pod.needs_evacuating() && pod.tolerates_no_schedule);
    }
    let left = listed.map(|listed| Leftovers::of(row, &listed.value, |pod| run.is_replacement(pod)));
    // After a clean drain there is nothing to fence off from its storage.
    let drained = run.drain.is_some() && want.boots();
    match (&left, tainted) {
        (Some(left), Some(tainted)) if left.pods.is_empty() => {
            let watches = run.may_put_back && no_execute_since(row).is_none();
            let since =
                if watches { later(tainted.max(run.since), delay + PUT_BACK_WITHIN) } else { tainted };
            let last = turn.pods_of(node, since, secs(2))?;
            turn.log(run, Milestone::Evacuated, summary(&last.value));
            return Some(next);
        }
        (Some(left), None) if left.pods.is_empty() && drained => return Some(next),
        (None, _) if drained || tainted.is_some() => return None,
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
    let left = left.filter(|_| !paused).unwrap_or_default();
    if time.watched(run.since, delay + PROOF_LASTS) {
        turn.show_unreleased(&left.pods);
    }
    turn.release(row, Some(run), left, until);
    None
}

impl Turn<'_> {
    /// Evacuates the pods that come to a node after its evacuation, for as long as its machine is off.
    pub(in crate::plan) fn keep_evacuated(&mut self) -> Option<()> {
        let (case, time, status) = (self.case, self.time, &self.status);
        let row = case.binding.node?;
        let tainted = out_of_service_since(row)?;
        let run = status.action.as_deref();
        let by_word = status.confirmed_off.is_some();
        let stays_off = run.is_none_or(|run| (Step::BackOff..=Step::PowerOn).contains(&run.step))
            && (by_word || (self.reads_off() && status.started.is_none() && !self.bmc_lies()))
            && status.intent.as_ref().is_none_or(|intent| intent.is_off() || run.is_none());
        let is_ours = !case.is_held()
            && !case.binding.leaving
            && case.notes.deleting.is_none()
            && self.fleet.rival_on_node(case).is_none()
            && ((run.is_none() && self.is_off_by_person()) || blockers::only_observed(self, "").is_none());
        if !stays_off || !is_ours {
            return None;
        }
        // Pods come back soon after they were deleted, or seldom.
        let fastest = if time.is_large_fleet { secs(30) } else { secs(2) };
        let pace = (time.age(tainted) / 4).clamp(fastest, secs(30));
        let listed = self.pods_of(&row.object, tainted, pace)?;
        let left = Leftovers::of(row, &listed.value, |pod| pod.pending);
        if left.pods.is_empty() {
            return None;
        }
        self.show_unreleased(&left.pods);
        let (until, mut run) = (proof_ends(self, false), self.status.action.take());
        self.release(row, run.as_deref_mut(), left, until);
        self.status.action = run;
        Some(())
    }

    fn show_unreleased(&mut self, pods: &[Pod]) {
        let which = named(pods, |_| true).unwrap_or("they have not been listed".into());
        self.wait(Reason::Evacuating, format!("its pods have not been released yet: {which}"));
    }

    /// Plans the taints and the deletions, if the proof lasts long enough for them.
    fn release(
        &mut self,
        row: &NodeRow,
        mut run: Option<&mut Running>,
        left: Leftovers,
        until: Option<Timestamp>,
    ) {
        let (case, time, node) = (self.case, self.time, &*row.object);
        let Leftovers { mut pods, no_execute } = left;
        if let Some(why) = &no_execute {
            pods.clear();
            let wait = self.reason(Reason::Evacuating, why);
            match &mut run {
                _ if case.host.status.waiting.contains(&wait) => {}
                Some(run) => self.log(run, Milestone::Blocked, why),
                None => drop(self.announce(Milestone::Blocked, why)),
            }
            self.show([wait]);
        }
        let marks = self.wanted_marks(node, run.as_deref());
        let marked = node.marked(&Marks {
            out_of_service: Some(node.boot_id.clone()),
            no_execute: marks.no_execute || no_execute.is_some(),
            ..marks
        });
        let gives_way = node.marks().no_execute
            && no_execute_since(row).is_some_and(|since| !time.passed(since, AFTER_NO_EXECUTE));
        let Some(until) = until.filter(|until| !gives_way && later(time.now, MARGIN) <= *until) else {
            return;
        };
        let preconditions = Preconditions {
            host: Some((&case.host.meta).into()),
            policy: case.policy().map(|policy| (&policy.meta).into()),
            action: None,
            node: Some(Box::new(node.clone())),
            lease: self.last_renewal(),
        };
        let (host, node) = (case.name().into(), node.meta.name.clone());
        let evacuation = Evacuation { host, node, preconditions, until, marked, pods };
        self.effect.get_or_insert(Effect::Evacuate(Box::new(evacuation)));
    }
}
