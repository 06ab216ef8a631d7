//! A policy's status: its storm, its latch, and one alert for all of its hosts.

use super::{
    Effect, Notice,
    fleet::Fleet,
    incident::incident_id,
    limits::{Group, Limits},
    remedy::{resume_policy, storm_remedy},
    report::set_condition,
    time::Time,
};
use crate::{
    model::{
        ConditionStatus, MINUTE, Milestone, Policy, PolicySpec, Reason, Storm, Waiting, digest, elapsed,
        names, printable,
    },
    observe::{USUAL_LEASE, overdue_after},
};

/// The storm to store. One that lasted over a minute is followed by `stableFor` of calm.
pub(super) fn storm(policy: &Policy, raging: bool, time: &Time) -> Option<Storm> {
    let stored = policy.status.storm;
    if raging {
        return Some(Storm { since: stored.map_or(time.now, |storm| storm.since), ended: None });
    }
    let storm = stored?;
    match storm.ended {
        // Just after an outage or a restart no node is overdue yet, which is no sign of calm.
        None if !time.passed(time.connected_since, overdue_after(USUAL_LEASE)) => Some(storm),
        None => (elapsed(storm.since, time.now) > MINUTE).then_some(Storm { ended: Some(time.now), ..storm }),
        Some(ended) => (!time.watched(ended, policy.spec.repair.stable_for.0)).then_some(storm),
    }
}

pub(super) fn storm_message(
    raging: Option<&str>,
    storm: Option<Storm>,
    rules: &PolicySpec,
) -> Option<String> {
    match (raging, storm) {
        (Some(why), _) => Some(format!("{why}, so none is turned off automatically")),
        (None, Some(Storm { ended: None, .. })) => {
            Some("there was a storm, and its end has not been seen yet".into())
        }
        (None, Some(_)) => {
            Some(format!("nothing is turned off automatically for {} after a storm", rules.repair.stable_for))
        }
        (None, None) => None,
    }
}

pub(super) fn latch_message(rules: &PolicySpec) -> String {
    format!("more than hostsPerDay ({}) hosts needed a power-off in 24 hours", rules.limits.hosts_per_day)
}

pub(super) fn statuses<'a>(fleet: &'a Fleet<'a>, limits: &'a Limits<'a>) -> impl Iterator<Item = Effect> {
    fleet.snapshot.policies.iter().filter(|row| row.object.unreadable.is_none()).filter_map(|row| {
        let policy = &*row.object;
        status(fleet, policy, limits.groups.get(&Some(&*policy.meta.name)))
    })
}

fn status(fleet: &Fleet<'_>, policy: &Policy, group: Option<&Group<'_>>) -> Option<Effect> {
    let (now, name, mut status) = (fleet.time.now, &policy.meta.name, policy.status.clone());
    let mut notices = Vec::new();
    let mut announce = |event, message: &str| notices.push(Notice { event, message: message.into() });
    status.hosts = Some(group.map_or(0, |group| group.members.len() as u32));

    // A time from a clock that was ahead of ours would keep our own power-offs from counting.
    status.resumed = status.resumed.map(|at| at.min(now));
    let resume = policy.meta.annotations.get(names::RESUME).map(str::trim);
    if status.incident.take_if(|incident| Some(&**incident) == resume).is_some() {
        status.resumed = Some(now);
        announce(Milestone::Resumed, "a person has cleared the latch");
    } else if status.incident.is_none() && group.is_some_and(|group| group.latches) {
        status.incident = Some(incident_id(now, &digest(&[&fleet.snapshot.nonce, &policy.meta.uid], 6)));
        announce(Milestone::Latched, &latch_message(&policy.spec));
    }
    let latch = status.incident.as_ref().map(|_| latch_message(&policy.spec));

    status.storm = group.map_or_else(|| storm(policy, false, fleet.time), |group| group.storm);
    let storm = storm_message(group.and_then(|group| group.raging.as_deref()), status.storm, &policy.spec);
    match (&storm, policy.status.storm) {
        (Some(message), None) => announce(Milestone::Storm, message),
        (None, Some(_)) => announce(Milestone::StormOver, "the storm is over"),
        _ => {}
    }

    let hold = policy.meta.annotations.get(names::HOLD).map(|why| format!("it is on hold: {why}"));
    let waits = [
        (Reason::InvalidPolicy, &policy.invalid, format!("kubectl edit powerpolicy {name}")),
        (Reason::Held, &hold, resume_policy(name)),
        (Reason::RateLatched, &latch, resume_policy(name)),
        (Reason::Storm, &storm, storm_remedy("HOST")),
    ];
    status.waiting = waits
        .into_iter()
        .filter_map(|(reason, message, remedy)| {
            Some(Waiting { reason, message: printable(message.as_ref()?, 1000), remedy })
        })
        .collect();
    for (kind, problem, (bad, bad_reason), (good, good_reason)) in [
        ("Valid", &policy.invalid, (ConditionStatus::False, "InvalidSpec"), (ConditionStatus::True, "Valid")),
        ("Storm", &storm, (ConditionStatus::True, "Storm"), (ConditionStatus::False, "Calm")),
        ("Latched", &latch, (ConditionStatus::True, "RateLatched"), (ConditionStatus::False, "WithinRate")),
    ] {
        let (truth, reason) = if problem.is_some() { (bad, bad_reason) } else { (good, good_reason) };
        set_condition(
            &mut status.conditions,
            kind,
            (truth, reason, problem.as_deref().unwrap_or_default()),
            now,
        );
    }
    (status != policy.status).then(|| Effect::StorePolicy((&policy.meta).into(), Box::new(status), notices))
}
