//! When a kubelet's port is probed.

use std::time::Duration;

use super::{
    schedule::{is_poll_due, is_routine_due},
    slowing,
};
use crate::{
    model::Power,
    observe::Reply,
    plan::{
        Effect,
        assess::{Assessment, Fleet, HostView, Port},
        steps::Progress,
        time::secs,
    },
};

/// A probe of the address that counts. Until one does, a dual-stack node's two are tried in turn.
fn probe_of(host: &HostView<'_>) -> Option<Effect> {
    let (node, last) = (host.node()?, host.observations().1?.notes.probe.as_ref().map(|probe| probe.value));
    let is_next =
        |address: &_| last.is_some_and(|last| (last.address == *address) == (last.reply == Reply::Accepted));
    let counted = node.probed_address(host.stored.status.probed.as_deref());
    Some(Effect::Probe(
        node.meta.name.clone(),
        counted.or_else(|| node.kubelet_addresses().find(is_next)).or(node.kubelet)?,
    ))
}

/// The probe of a node that is overdue, is being fenced or reads Off.
pub(crate) fn probe_in_trouble(fleet: &Fleet<'_>, host: &HostView<'_>) -> Option<Effect> {
    let (notes, status, liveness) = (&host.observations().1?.notes, &host.stored.status, &host.liveness);
    let is_fencing = status.action.as_ref().is_some_and(|run| run.progress() == Progress::Fencing);
    let reads_off = status.power == Some(Power::Off) && status.armed.is_some();
    host.node()
        .filter(|_| liveness.overdue || is_fencing || reads_off)?
        .probed_address(status.probed.as_deref())?;
    let pace = match liveness.port {
        _ if notes.silent_probes == 1 => Duration::ZERO,
        _ if is_fencing => secs(1),
        Port::Answers => secs(2),
        _ => slowing(liveness.quiet_since, secs(1), secs(4), host.time),
    };
    let is_due = notes
        .probe
        .as_ref()
        .is_none_or(|last| last.at < liveness.quiet_since || is_poll_due(fleet, last.at, pace));
    probe_of(host).filter(|_| is_due)
}

/// That, or the probe that shows whether a healthy node's port counts.
pub(super) fn probe(host: &Assessment<'_>) -> Option<Effect> {
    let (node, notes) = (host.node()?, &host.observations().1?.notes);
    let is_due = match &notes.probe {
        _ if host.liveness.overdue => false,
        None => host.trust.unbelieved.is_some() || is_routine_due(host.fleet, host, None),
        Some(last) => {
            let has_missed = last.value.reply != Reply::Accepted && notes.missed_while_alive < 2;
            let place = node.kubelet_addresses().position(|own| own == last.value.address);
            let has_untried = place == Some(0)
                && node.kubelet_addresses().count() > 1
                && host.liveness.port == Port::Uncounted;
            place.is_none()
                || Some(last.at) < notes.rebooted
                || (has_missed && (has_untried || notes.beat_since_probe))
                || is_routine_due(host.fleet, host, Some(last.at))
        }
    };
    probe_in_trouble(host.fleet, host).or_else(|| is_due.then(|| probe_of(host))?)
}
