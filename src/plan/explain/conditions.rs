//! A host's conditions.

use crate::{
    model::{
        APPROVED, ARMED, ActionType, Condition,
        ConditionStatus::{self, False, True, Unknown},
        FALLBACK, HELD, Milestone, PROTECTED, digest, names, printable,
    },
    plan::{
        assess::{Assessment, Guard, Record},
        output::{Output, set_condition},
    },
};

/// What to do with one condition.
enum Change {
    Keep,
    Remove,
    Set(ConditionStatus, &'static str, String),
}

/// The conditions as they should be, and whether the host has just been disarmed. Announces what has turned bad.
pub(super) fn of(host: &Assessment<'_>, record: &Record, out: &mut Output<'_>) -> (Vec<Condition>, bool) {
    let (stored, now) = (&host.stored.status, host.time.now);
    let mut conditions = stored.conditions.clone();
    let apply = |conditions: &mut Vec<Condition>, kind, change| match change {
        Change::Keep => {}
        Change::Remove => conditions.retain(|condition| condition.kind != kind),
        Change::Set(status, reason, message) => {
            set_condition(conditions, kind, (status, reason, &message), now)
        }
    };
    apply(&mut conditions, FALLBACK, fallback(host, out));
    apply(&mut conditions, APPROVED, approval(host, record, out));
    apply(&mut conditions, PROTECTED, protection(host));
    let unarmed = host.trust.unarmed();
    match unarmed {
        None => set_condition(&mut conditions, ARMED, (True, "Armed", "it could be fenced now"), now),
        Some(wait) => {
            set_condition(&mut conditions, ARMED, (False, &format!("{:?}", wait.reason), &wait.message), now)
        }
    }
    let disarmed = unarmed.filter(|_| stored.condition(ARMED).is_some_and(|armed| armed.status == True));
    disarmed.iter().for_each(|wait| _ = out.announce(Milestone::Disarmed, &wait.message));
    let held =
        if host.is_held() { Change::Set(True, "Held", "it gets no command".into()) } else { Change::Remove };
    apply(&mut conditions, HELD, held);
    (conditions, disarmed.is_some())
}

fn fallback(host: &Assessment<'_>, out: &mut Output<'_>) -> Change {
    match &host.trust.fallback {
        _ if host.stored.spec.fallback_bmc.is_none() => Change::Remove,
        None => Change::Keep,
        Some(Ok(())) => Change::Set(True, "Checked", "fallbackBmc answers for the same machine".into()),
        Some(Err((reason, message))) => {
            if host.stored.status.condition(FALLBACK).is_none_or(|old| old.reason != *reason) {
                out.announce(Milestone::Blocked, message);
            }
            Change::Set(False, reason, message.clone())
        }
    }
}

/// Whether the guard covers the host.
fn protection(host: &Assessment<'_>) -> Change {
    let label = names::PROTECTED;
    match (host.guard(), host.node()) {
        (Guard::NotRead, _) => Change::Keep,
        (Guard::OwnerElsewhere(owner), _) => Change::Set(
            Unknown,
            "MachineElsewhere",
            format!(
                "its {owner} is in a cluster that we cannot see; install the guard there, and label it {label}=true"
            ),
        ),
        (Guard::Missing, _) => Change::Set(
            False,
            "GuardMissing",
            "the guard is missing, incomplete or outdated: kubectl apply -k deploy/guard/".into(),
        ),
        (Guard::OwnerUnlabelled(owner), _) => {
            Change::Set(False, "MachineUnlabelled", format!("its {owner} lacks the label {label}=true"))
        }
        (Guard::OwnersLabelled, None) => Change::Set(False, "NoNode", "it has no Node".into()),
        (Guard::OwnersLabelled, Some(node)) if !node.meta.labels.is_true(label) => Change::Set(
            False,
            "NodeUnlabelled",
            format!("its Node is not labelled: kubectl label node {} {label}=true", node.meta.name),
        ),
        (Guard::OwnersLabelled, Some(_)) => Change::Set(True, "Guarded", "the guard covers it".into()),
    }
}

/// What became of the annotation that approves a reinstall.
fn approval(host: &Assessment<'_>, record: &Record, out: &mut Output<'_>) -> Change {
    let on_node = host.node().and_then(|node| {
        node.meta.annotations.get(names::APPROVE_REPROVISION).filter(|value| *value != node.meta.uid)
    });
    let Some(value) = host.approval_token().or(on_node) else { return Change::Remove };
    let subject = format!("{:?}", printable(value, 64));
    let said =
        host.stored.status.condition(APPROVED).filter(|condition| condition.message.starts_with(&subject));
    let is_used = record.used_token.as_ref().is_some_and(|used| *used == digest(&[value], 16));
    let is_installing = record.action.as_ref().is_some_and(|run| run.kind == ActionType::Reprovision);
    let (status, reason, verdict, why) = match (out.approval_lost, record.reprovision.as_deref()) {
        _ if host.approval_token().is_none() => (
            False,
            "OnNode",
            "refused",
            "it is on the Node, which a kubelet can write; only the host's counts",
        ),
        (Some(why), _) => (False, "Void", "refused", why),
        (_, Some(offer)) if offer.token == value => {
            (True, "Approved", "accepted", "it is the token on offer")
        }
        _ if is_used && is_installing => (True, "InUse", "accepted", "the reinstall is running"),
        _ if is_used => (False, "Used", "spent", "it has been used, and works only once"),
        _ if said.is_some_and(|said| said.reason == "Void") => return Change::Keep,
        (_, Some(_)) => (False, "WrongToken", "refused", "it is not the token on offer for this host"),
        (_, None) => {
            (False, "NoOffer", "refused", "no reinstall is on offer, and none can be approved in advance")
        }
    };
    let message = format!("{subject} is {verdict}: {why}");
    if status == False && said.is_none_or(|said| said.reason != reason && said.reason != "InUse") {
        out.announce(Milestone::ApprovalRefused, format!("the approval {message}"));
    }
    Change::Set(status, reason, message)
}
