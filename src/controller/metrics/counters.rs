//! The counters and histograms: actions as their records change, and calls to BMCs.

use std::time::Instant;

use jiff::Timestamp;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, histogram::Histogram},
    registry::Registry,
};

use super::{Labels, label};
use crate::{
    bmc::Bmc,
    model::{Action, ActionType, BmcFault, FaultKind, Milestone, Phase, elapsed},
    observe::{Change, Event, Snapshot},
};

const FENCE_SECONDS: [f64; 13] = [2., 5., 10., 15., 20., 30., 60., 90., 120., 150., 300., 600., 1800.];
const RECOVERY_SECONDS: [f64; 11] = [30., 60., 120., 180., 300., 450., 600., 900., 1200., 1800., 3600.];
const CALL_SECONDS: [f64; 10] = [0.025, 0.05, 0.1, 0.25, 0.5, 1., 2.5, 5., 10., 30.];
const FAULTS: [&str; 7] =
    ["Unreachable", "Busy", "LoginRefused", "Forbidden", "Certificate", "Unsupported", "OutcomeUnknown"];

/// What a BMC is asked for.
#[derive(Clone, Copy, Debug)]
pub(in crate::controller) enum Call {
    Read,
    Command,
}

pub(in crate::controller) struct Counters {
    actions: Family<Labels<3>, Counter>,
    to_fence: Histogram,
    to_recover: Histogram,
    calls: Family<Labels<2>, Histogram>,
    errors: Family<Labels<2>, Counter>,
}

fn action_labels(kind: ActionType, automatic: bool, result: Phase) -> Labels<3> {
    let origin = if automatic { "Automatic" } else { "Person" };
    [label("type", kind), ("origin", origin.into()), label("result", result)]
}

/// Nothing for a fault that kept the call from being made.
fn fault_name(kind: &FaultKind) -> Option<&'static str> {
    Some(match kind {
        FaultKind::Deferred(_) | FaultKind::NoCredentials => return None,
        FaultKind::Unreachable => "Unreachable",
        FaultKind::Busy(_) => "Busy",
        FaultKind::LoginRefused => "LoginRefused",
        FaultKind::Forbidden => "Forbidden",
        FaultKind::Certificate { .. } => "Certificate",
        FaultKind::Unsupported => "Unsupported",
        FaultKind::OutcomeUnknown => "OutcomeUnknown",
    })
}

fn reached(action: &Action, milestone: Milestone) -> Option<Timestamp> {
    action.status.timeline.iter().find(|entry| entry.event == milestone).map(|entry| entry.time)
}

/// How long into its host's incident `action` reached `milestone`, if it is the first to.
fn first_in_incident(snapshot: &Snapshot, action: &Action, milestone: Milestone) -> Option<f64> {
    let at = reached(action, milestone)?;
    let since = snapshot.hosts.get(&action.spec.host)?.object.status.incident_since?;
    let mut own = snapshot.actions.iter().filter(|row| row.object.spec.host == action.spec.host);
    let is_repeat = own.any(|row| reached(&row.object, milestone).is_some_and(|earlier| earlier >= since));
    (at >= since && !is_repeat).then(|| elapsed(since, at).as_secs_f64())
}

impl Default for Counters {
    /// Every series starts at zero: Prometheus sees no increase in one that appears at 1.
    fn default() -> Self {
        let counters = Self {
            actions: Family::default(),
            to_fence: Histogram::new(FENCE_SECONDS),
            to_recover: Histogram::new(RECOVERY_SECONDS),
            calls: Family::new_with_constructor(|| Histogram::new(CALL_SECONDS)),
            errors: Family::default(),
        };
        for kind in [ActionType::Reboot, ActionType::PowerOff, ActionType::PowerOn, ActionType::Reprovision] {
            for result in [Phase::Succeeded, Phase::Failed, Phase::Cancelled] {
                for automatic in [false, true] {
                    counters.actions.get_or_create_owned(&action_labels(kind, automatic, result));
                }
            }
        }
        for protocol in Bmc::PROTOCOLS {
            for call in [Call::Read, Call::Command] {
                counters.calls.get_or_create_owned(&[("protocol", protocol.into()), label("call", call)]);
            }
            for fault in FAULTS {
                counters
                    .errors
                    .get_or_create_owned(&[("protocol", protocol.into()), ("fault", fault.into())]);
            }
        }
        counters
    }
}

impl Counters {
    /// Counts what `event` adds to an action's record. It is called before `snapshot` has the event.
    pub(in crate::controller) fn see(&self, event: &Event, snapshot: &Snapshot, now: Timestamp) {
        let Event::Action(Change::Listed(new) | Change::Seen(new) | Change::Written(new)) = event else {
            return;
        };
        let Some(old) = snapshot.actions.get(&new.meta.name).map(|row| &row.object) else { return };
        let is_news = old.meta.uid == new.meta.uid && old.meta.version < new.meta.version;
        if !is_news || old.status.is_finished() || !snapshot.connectivity.leads(now) {
            return;
        }
        if let Some(result) = new.status.phase.filter(|_| new.status.is_finished()) {
            self.actions.get_or_create(&action_labels(new.spec.kind, new.spec.cause.is_some(), result)).inc();
        }
        for (milestone, times) in
            [(Milestone::Evacuated, &self.to_fence), (Milestone::Recovered, &self.to_recover)]
        {
            if reached(old, milestone).is_none()
                && let Some(seconds) = first_in_incident(snapshot, new, milestone)
            {
                times.observe(seconds);
            }
        }
    }

    /// Awaits `request`, and notes how long `bmc` took to answer or how it failed.
    pub(in crate::controller) async fn time<T>(
        &self,
        bmc: &Bmc,
        call: Call,
        request: impl Future<Output = Result<T, BmcFault>>,
    ) -> Result<T, BmcFault> {
        let began = Instant::now();
        let result = request.await;
        let protocol = ("protocol", bmc.protocol().to_owned());
        match result.as_ref().map_err(|fault| fault_name(&fault.kind)) {
            Ok(_) => {
                self.calls
                    .get_or_create(&[protocol, label("call", call)])
                    .observe(began.elapsed().as_secs_f64());
            }
            Err(Some(fault)) => {
                self.errors.get_or_create(&[protocol, ("fault", fault.into())]).inc();
            }
            Err(None) => {}
        }
        result
    }

    pub(super) fn register(&self, registry: &mut Registry) {
        registry.register("actions", "Finished actions", self.actions.clone());
        let help = "From the first sign of trouble until the host's pods were released";
        registry.register("time_to_fence_seconds", help, self.to_fence.clone());
        let help = "From the first sign of trouble until an action had the node Ready again";
        registry.register("time_to_recover_seconds", help, self.to_recover.clone());
        let help = "How long successful calls to BMCs took, with any login";
        registry.register("bmc_call_duration_seconds", help, self.calls.clone());
        registry.register("bmc_errors", "Failed calls to BMCs", self.errors.clone());
    }
}
