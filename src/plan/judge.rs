//! What the heartbeat, the kubelet's port and the Node's conditions say about a host.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    fleet::NodeRow,
    time::{Time, secs},
};
use crate::{
    model::{Cause, ConditionStatus, HostStatus, Power, Remediation, Repair, go_style, later},
    observe::{Heartbeats, Reply, Row, USUAL_LEASE, overdue_after},
};

/// After a reboot, a health checker gets this long to withdraw its request before it counts again.
const REMEDIATION_AGAIN: Duration = secs(300);
/// A node that we cannot probe, for a fault on our own side, is judged like one with no probe after this.
const CANNOT_PROBE_LIMIT: Duration = secs(120);

/// What the kubelet's port has done since the last heartbeat.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Port {
    /// It never accepted us while the node was healthy, so its silence means nothing.
    #[default]
    Uncounted,
    Unasked,
    Answers,
    /// Twice in a row, since one packet can be lost.
    Silent,
}

/// The signs of life. Just after a start or an outage a node is neither beating nor overdue.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Life {
    pub(super) beating: bool,
    /// It has surely been alive since we began to see the cluster.
    pub(super) steady: bool,
    pub(super) overdue: bool,
    /// The whole Lease has run out.
    pub(super) expired: bool,
    /// So many nodes are late that this one's lateness says little by itself.
    pub(super) many_are_late: bool,
    pub(super) port: Port,
    /// What its port has answered since its heartbeat became overdue, where the port counts.
    pub(super) reply_when_overdue: Option<Reply>,
    /// The last heartbeat, or when we began to listen.
    pub(super) quiet_since: Timestamp,
    /// That, or the last answer on the port.
    pub(super) last_sign: Timestamp,
    /// The first of the present run of heartbeats.
    pub(super) steady_since: Timestamp,
    /// How long the node's Lease lasts.
    pub(super) lease: Duration,
}

impl Life {
    pub(super) fn of(node: &NodeRow, beats: Option<&Heartbeats>, probed: Option<&str>, time: &Time) -> Self {
        let last = beats.and_then(|beats| beats.last);
        let lease = beats.map_or(USUAL_LEASE, |beats| beats.lease.duration);
        let quiet_since = last.max(node.notes.rebooted).unwrap_or(node.first_seen).max(time.connected_since);
        let counts = node.object.probed_address(probed).is_some();
        let last_sign = node.notes.answered.filter(|_| counts).map_or(quiet_since, |at| at.max(quiet_since));
        let port = match &node.notes.probe {
            _ if !counts => Port::Uncounted,
            Some(probe) if probe.at < quiet_since => Port::Unasked,
            Some(probe) if probe.value.reply == Reply::NotSent => {
                if time.passed(last_sign, CANNOT_PROBE_LIMIT) { Port::Uncounted } else { Port::Unasked }
            }
            Some(probe) if probe.value.reply != Reply::Silent => Port::Answers,
            _ if node.notes.silences >= 2 => Port::Silent,
            // One silent probe does not yet undo an answer.
            _ if node.notes.answered >= Some(quiet_since) => Port::Answers,
            _ => Port::Unasked,
        };
        Self {
            beating: last.is_some_and(|last| !time.passed(last, overdue_after(lease))),
            steady: beats.and_then(|beats| beats.surely_after(time.connected_since)).is_some(),
            overdue: time.passed(quiet_since, overdue_after(lease)),
            expired: time.passed(quiet_since, lease),
            many_are_late: false,
            port,
            reply_when_overdue: (node.notes.probe.as_ref())
                .filter(|probe| counts && probe.at >= later(quiet_since, overdue_after(lease)))
                .map(|probe| probe.value.reply),
            quiet_since,
            last_sign,
            steady_since: beats.map_or(time.now, |beats| beats.steady_since),
            lease,
        }
    }

    pub(super) fn shows(&self) -> bool {
        self.beating || self.port == Port::Answers
    }

    /// Whether its kubelet still takes connections, so that only the way of its heartbeats is broken.
    pub(super) fn kubelet_answers(&self) -> bool {
        self.reply_when_overdue == Some(Reply::Accepted)
    }

    /// Whether it counts towards a storm. The death of one API server delays every node's heartbeat,
    /// so where there is a port to ask, that must have failed too.
    pub(super) fn has_failed(&self) -> bool {
        self.overdue
            && (self.port == Port::Uncounted || self.reply_when_overdue.is_some())
            && !self.kubelet_answers()
    }

    /// Overdue, and not merely late with a port that may answer, or among many.
    pub(super) fn is_missing(&self) -> bool {
        self.overdue && (!self.is_merely_late() || (self.port == Port::Uncounted && !self.many_are_late))
    }

    /// Overdue, with a Lease that still runs and no silent port.
    pub(super) fn is_merely_late(&self) -> bool {
        self.overdue && !self.expired && self.port != Port::Silent
    }

    /// Whether every witness that we have in the cluster says that the node is gone.
    pub(super) fn is_silent(&self, node: &NodeRow) -> bool {
        self.overdue
            && match self.port {
                Port::Silent => true,
                Port::Uncounted => node.object.ready() == Some(ConditionStatus::Unknown),
                Port::Unasked | Port::Answers => false,
            }
    }
}

/// Something that leads to a repair if it lasts.
#[derive(Clone, Debug)]
pub(super) struct Symptom {
    pub(super) cause: Cause,
    pub(super) what: String,
    pub(super) lasting: Duration,
    pub(super) has_lasted: bool,
}

impl Symptom {
    fn new(cause: Cause, what: String, since: Timestamp, lasting: Duration, time: &Time) -> Self {
        Self { cause, what, lasting, has_lasted: time.passed(since.max(time.connected_since), lasting) }
    }

    /// A host that was armed once, has power, and has no Node.
    pub(super) fn never_joined(status: &HostStatus, repair: &Repair, time: &Time) -> Option<Self> {
        let lasting =
            repair.never_joined_for.filter(|_| status.armed.is_some() && status.power == Some(Power::On))?;
        let since = time.afresh(status.incident_since.unwrap_or(time.now));
        Some(Self::new(Cause::NeverJoined, "it has power but no Node".into(), since, lasting.0, time))
    }

    /// The first of a node's symptoms that has lasted, or else the first.
    pub(super) fn of(
        node: &NodeRow,
        life: &Life,
        repair: &Repair,
        remediation: Option<&Row<Remediation, ()>>,
        time: &Time,
    ) -> Option<Self> {
        let conditions = node.object.conditions.iter().zip(&node.notes.conditions_since);
        // Kubernetes takes a moment to notice that a node is back.
        let conditions = conditions.filter(|((kind, status), _)| {
            !(life.beating && &**kind == "Ready" && *status == ConditionStatus::Unknown)
        });
        let conditions = conditions.flat_map(|((kind, status), since)| {
            let triggers = repair
                .conditions
                .iter()
                .filter(move |trigger| *trigger.kind == **kind && trigger.status == *status);
            triggers.map(move |trigger| {
                Self::new(
                    Cause::Condition,
                    format!("its Node has {kind}={status:?}"),
                    *since,
                    trigger.lasting.0,
                    time,
                )
            })
        });
        let taints = node.object.taints.iter().zip(&node.notes.taints_since).flat_map(|(taint, since)| {
            let triggers = repair.taints.iter().filter(move |trigger| {
                trigger.key == taint.key
                    && (trigger.value.is_none() || trigger.value == taint.value)
                    && trigger.effect.as_ref().is_none_or(|effect| *effect == taint.effect)
            });
            triggers.map(move |trigger| {
                Self::new(
                    Cause::Taint,
                    format!("its Node has the taint {}", taint.key),
                    *since,
                    trigger.lasting.0,
                    time,
                )
            })
        });
        let flapping = repair.flapping.and_then(|flapping| {
            let oldest = *node.notes.returns.get(usize::from(flapping.count).saturating_sub(1))?;
            let what = format!(
                "its Node came back to Ready {} times in {}",
                flapping.count,
                go_style(flapping.within.0)
            );
            (!time.passed(oldest, flapping.within.0))
                .then(|| Self::new(Cause::Flapping, what, oldest, Duration::ZERO, time))
        });
        let requested = remediation.map(|request| {
            let what = format!("the PowerRemediation {} says that it is unhealthy", request.object.meta.name);
            let rebooted = node.notes.rebooted.filter(|at| *at > request.first_seen);
            let served = rebooted.is_some() || super::remediation::has_succeeded(&request.object);
            let lasting = if served { REMEDIATION_AGAIN } else { Duration::ZERO };
            Self::new(Cause::Remediation, what, rebooted.unwrap_or(request.first_seen), lasting, time)
        });
        conditions.chain(taints).chain(flapping).chain(requested).min_by_key(|symptom| !symptom.has_lasted)
    }
}
