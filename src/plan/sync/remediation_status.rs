//! Our answer to other health checkers. We never report failure, which would make them escalate.

use jiff::Timestamp;

use crate::{
    model::{Cause, ConditionStatus, Remediation},
    plan::{
        Effect,
        assess::{Fleet, HostView, has_succeeded},
        output::set_condition,
        steps::Progress,
    },
};

pub(crate) fn remediation_statuses<'a>(fleet: &'a Fleet<'a>) -> impl Iterator<Item = Effect> {
    let open = fleet.remediations.iter().filter(|(it, ..)| it.unreadable.is_none() && !has_succeeded(it));
    open.filter_map(|(remediation, node, first_seen)| answer(fleet, remediation, node, first_seen))
}

fn answer(
    fleet: &Fleet<'_>,
    remediation: &Remediation,
    node: Option<&str>,
    first_seen: Timestamp,
) -> Option<Effect> {
    let host = node.and_then(|node| fleet.host_on(node));
    let is_served = host.is_some_and(|host: &HostView<'_>| {
        let action = host.stored.status.action.as_ref();
        action.is_some_and(|run| run.cause == Some(Cause::Remediation) && run.progress() == Progress::Booting)
            || host.rebooted() > Some(first_seen)
            || host.node().is_some_and(|node| node.marks().out_of_service.is_some())
    });
    let (reason, message) = match (host.map(|host| host.stored.status.waiting.first()), node) {
        _ if is_served => ("Fenced".into(), "the node has been fenced or rebooted".into()),
        (Some(Some(wait)), _) => (format!("{:?}", wait.reason), wait.message.clone()),
        (Some(None), _) => ("Working".into(), String::new()),
        (None, Some(node)) => ("NoHost".into(), format!("no BareMetalHost is bound to the Node {node:?}")),
        (None, None) => (
            "NoHost".into(),
            format!("no Node of this cluster, or more than one, names the Machine {}", remediation.meta.name),
        ),
    };
    let mut status = remediation.status.clone();
    let mut set =
        |kind, value| set_condition(&mut status.conditions, kind, (value, &reason, &message), fleet.time.now);
    set("Processing", if is_served { ConditionStatus::False } else { ConditionStatus::True });
    if is_served {
        set("Succeeded", ConditionStatus::True);
    }
    (status != remediation.status).then(|| Effect::StoreRemediation((&remediation.meta).into(), status))
}
