//! The offer of a reinstall, and the check of its token. No timeout or retry limit leads here.

use std::time::Duration;

use jiff::Timestamp;

use super::{Effect, admit, blockers::Want, report::set_condition, time::secs, turn::Turn};
use crate::model::{
    APPROVED, Action, ActionType, Approval, ConditionStatus, DAY, Grant, Installer, Milestone, Offer, Reason,
    Running, Waiting, digest, later, names, printable, some_of,
};

const RELIST: Duration = secs(30);
/// The volumes are listed again this shortly before a token is used, and before an installer is armed.
const JUST_LISTED: Duration = secs(10);
/// After a restore of etcd, a kubelet needs a moment to report the boot that it is really in.
const AFTER_OUTAGE: Duration = secs(30);
/// How long after its drain an approved reinstall may still begin.
const GRANT_LASTS: Duration = secs(3600);

/// The host's local volumes, if they were listed within `fresh`, and not before `since`.
fn volumes<'a>(turn: &mut Turn<'a>, since: Timestamp, fresh: Duration) -> Option<&'a [String]> {
    let Some(node) = turn.case.node() else { return Some(&[]) };
    let listed = turn.case.notes.work().volumes.as_ref();
    if turn.time.wants_list(listed.map(|listed| listed.at), since, fresh / 2) {
        turn.beside.push(Effect::ListVolumes(turn.case.name().into(), Box::new(node.clone())));
    }
    listed
        .filter(|listed| listed.at >= since && turn.time.age(listed.at) < fresh)
        .map(|listed| &*listed.value)
}

/// A digest of everything that a person approves.
fn basis(turn: &Turn<'_>, installer: &Installer, volumes: &[String]) -> String {
    let identity =
        turn.status.hardware.as_ref().map(|hardware| hardware.identity.clone()).unwrap_or_default();
    let uuid = identity.machine_id().map(|id| id.to_string()).or(identity.serial).unwrap_or_default();
    let (node, boot) = turn.case.node().map_or(("", ""), |node| (&node.meta.uid, &node.boot_id));
    let method = serde_json::to_string(installer).unwrap_or_default();
    let (host, wiring) = (&turn.case.host.meta.uid, &turn.case.notes.wiring);
    digest(
        &[host, wiring, &uuid, &identity.provider_ids.join(" "), node, boot, &method, &volumes.join(" ")],
        32,
    )
}

fn token<'a>(turn: &Turn<'a>) -> Option<&'a str> {
    turn.case.host.meta.annotations.get(names::APPROVE_REPROVISION).map(str::trim)
}

fn is_requested(turn: &Turn<'_>) -> bool {
    let mut requests = turn.fleet.requests.waiting_for(turn.case.name()).iter();
    requests.any(|row| row.object.spec.kind == ActionType::Reprovision && !is_orphan(turn, &row.object))
}

/// Whether we made `action` for an approval that no longer stands.
pub(super) fn is_orphan(turn: &Turn<'_>, action: &Action) -> bool {
    let offered = turn.status.reprovision.as_ref().map(|offer| &*offer.token);
    action.spec.for_token.as_deref().is_some_and(|own| Some(own) != offered || Some(own) != token(turn))
}

pub(super) fn offer(turn: &mut Turn<'_>) {
    let before = turn.status.reprovision.clone();
    let void = renew(turn);
    let was_approved = before.is_some_and(|offer| token(turn) == Some(&offer.token));
    answer_annotation(turn, void.filter(|_| was_approved));
    let Some(offer) = &turn.status.reprovision else { return };
    if is_requested(turn) {
        return;
    }
    if token(turn) == Some(&offer.token) {
        let want = Want { kind: ActionType::Reprovision, cause: None, force: !turn.case.life.beating };
        let token = Some(offer.token.clone());
        admit::request(turn, want, "a person approved the reinstall of this parked host".into(), token);
    } else {
        turn.show([needs_approval(turn, offer)]);
    }
}

fn needs_approval(turn: &Turn<'_>, offer: &Offer) -> Waiting {
    let lost = if offer.volumes.is_empty() {
        "no local volume that we know of".into()
    } else {
        some_of(&offer.volumes)
    };
    let message =
        format!("it can be reinstalled by {:?} if a person approves; that may lose {lost}", offer.method);
    turn.reason(Reason::NeedsReprovisionApproval, message)
}

/// Makes, keeps or withdraws the offer. Returns why an offer has just died.
fn renew(turn: &mut Turn<'_>) -> Option<&'static str> {
    let (case, now) = (turn.case, turn.now());
    // A restore of etcd can bring back a token that has been used since.
    if turn.status.reprovision.take_if(|offer| case.notes.restored.contains(&offer.token)).is_some() {
        return Some("it was restored from a backup");
    }
    let installing = turn.status.action.as_ref().is_some_and(|run| run.kind == ActionType::Reprovision);
    let installer =
        case.host.spec.reprovision.as_deref().filter(|_| !installing && turn.status.hardware.is_some());
    let Some(installer) =
        installer.filter(|_| is_requested(turn) || (turn.status.parked.is_some() && !case.is_healthy()))
    else {
        let why = if case.is_healthy() { "the host has recovered" } else { "the offer was withdrawn" };
        return turn.status.reprovision.take().map(|_| why);
    };
    if case.node().is_some() && !case.is_healthy() && !case.is_in_trouble() {
        return None;
    }
    let volumes = volumes(turn, case.notes.approved, RELIST * 2)?;
    let (basis, node_healthy) = (basis(turn, installer, volumes), case.is_healthy());
    let void = match turn.status.reprovision.as_deref() {
        None => None,
        Some(old) if turn.time.reached(old.expires) => Some("it has expired"),
        Some(old) if old.volumes != volumes => Some("the host's local volumes have changed since the offer"),
        Some(old) if old.node_healthy != node_healthy => {
            Some("the host has recovered or failed since the offer")
        }
        Some(old) if old.basis != basis => {
            Some("the host object, its hardware, its boot or the method has changed since the offer")
        }
        Some(_) => return None,
    };
    let (token, method, expires) = (turn.random("token", 24), installer.method, later(now, DAY));
    turn.status.reprovision =
        Some(Box::new(Offer { token, method, volumes: volumes.into(), expires, basis, node_healthy }));
    turn.announce(
        Milestone::ReprovisionOffered,
        format!("a reinstall by {method:?} is on offer; nothing happens without approval"),
    );
    void
}

/// Says aloud why an annotation approves nothing.
fn answer_annotation(turn: &mut Turn<'_>, void: Option<&str>) {
    let (token, offer) = (token(turn), turn.status.reprovision.as_deref());
    let on_node = turn.case.node().and_then(|node| {
        node.meta.annotations.get(names::APPROVE_REPROVISION).filter(|value| *value != node.meta.uid)
    });
    let Some(value) = token.or(on_node) else {
        return turn.status.conditions.retain(|condition| condition.kind != APPROVED);
    };
    let subject = format!("{:?}", printable(value, 64));
    let said = turn.status.condition(APPROVED).filter(|condition| condition.message.starts_with(&subject));
    let used = turn.status.used_token.as_ref().is_some_and(|used| *used == digest(&[value], 16));
    let installing = turn.status.action.as_ref().is_some_and(|run| run.kind == ActionType::Reprovision);
    let (truth, reason, why) = match (void, offer) {
        _ if token.is_none() => (
            ConditionStatus::False,
            "OnNode",
            "it is on the Node, which a kubelet can write; only the host's counts",
        ),
        (Some(why), _) => (ConditionStatus::False, "Void", why),
        (_, Some(offer)) if offer.token == value => {
            (ConditionStatus::True, "Approved", "it is the token on offer")
        }
        _ if used && installing => (ConditionStatus::True, "InUse", "the reinstall is running"),
        _ if used => (ConditionStatus::False, "Used", "it has been used, and works only once"),
        _ if said.is_some_and(|said| said.reason == "Void") => return,
        (_, Some(_)) => (ConditionStatus::False, "WrongToken", "it is not the token on offer for this host"),
        (_, None) => (
            ConditionStatus::False,
            "NoOffer",
            "no reinstall is on offer, and none can be approved in advance",
        ),
    };
    let verdict = match (truth, reason) {
        (ConditionStatus::True, _) => "accepted",
        (_, "Used") => "spent",
        _ => "refused",
    };
    let message = format!("{subject} is {verdict}: {why}");
    let is_news = said.is_none_or(|said| said.reason != reason && said.reason != "InUse");
    set_condition(&mut turn.status.conditions, APPROVED, (truth, reason, &message), turn.time.now);
    if truth == ConditionStatus::False && is_news {
        turn.announce(Milestone::ApprovalRefused, format!("the approval {message}"));
    }
}

fn checking(turn: &Turn<'_>) -> Waiting {
    turn.reason(Reason::NotChecked, "what a reinstall may lose is being checked")
}

/// The offer, if the host's annotation is its token.
pub(super) fn approved_offer(turn: &Turn<'_>) -> Result<Offer, Waiting> {
    match turn.status.reprovision.as_deref() {
        None => Err(turn.trust.unusable.clone().unwrap_or_else(|| checking(turn))),
        Some(offer) if token(turn) == Some(&offer.token) => Ok(offer.clone()),
        Some(offer) => Err(needs_approval(turn, offer)),
    }
}

/// The grant for `action`, if its offer is approved and nothing has changed since it was made.
pub(super) fn grant(turn: &mut Turn<'_>, action: &Action) -> Result<Grant, Waiting> {
    let (offer, checking) = (approved_offer(turn)?, checking(turn));
    let Some((token, installer)) = token(turn).zip(turn.case.host.spec.reprovision.as_deref()) else {
        return Err(checking);
    };
    let settled = turn.time.passed(turn.time.connected_since, AFTER_OUTAGE)
        && offer.node_healthy == turn.case.is_healthy();
    let Some(volumes) = volumes(turn, turn.case.notes.approved, JUST_LISTED).filter(|_| settled) else {
        return Err(checking);
    };
    let drain = action.spec.drain.unwrap_or_default().over(turn.case.rules().drain);
    let lasts = drain.timeout.0 + drain.shutdown_timeout.0 + GRANT_LASTS;
    offer.accept(token, &basis(turn, installer, volumes), installer, turn.now(), lasts).ok_or(checking)
}

/// Marks the token used, in the same write that starts its action.
pub(super) fn use_token(turn: &mut Turn<'_>) {
    turn.status.used_token = turn.status.reprovision.take().map(|offer| digest(&[&offer.token], 16));
    turn.announce(Milestone::ReprovisionApproved, "a person has approved this one reinstall");
}

/// A reinstall that could not start needs a new approval.
pub(super) fn withdraw_for(turn: &mut Turn<'_>, want: Want) {
    if want.kind == ActionType::Reprovision {
        turn.status.reprovision = None;
        answer_annotation(turn, Some("its reinstall could not start"));
    }
}

/// What a running action's grant is worth now.
pub(super) enum Standing {
    Checking,
    Approved(Approval),
    Lapsed,
}

pub(super) fn standing(turn: &mut Turn<'_>, run: &Running) -> Standing {
    let grant = run.grant.as_ref().filter(|_| !turn.case.notes.restored.contains(&run.uid));
    let (Some(grant), Some(installer)) = (grant, turn.case.host.spec.reprovision.as_deref()) else {
        return Standing::Lapsed;
    };
    let settled = turn.time.passed(turn.time.connected_since, AFTER_OUTAGE);
    let Some(volumes) = volumes(turn, turn.time.afresh(run.since), JUST_LISTED).filter(|_| settled) else {
        return Standing::Checking;
    };
    grant.approval(&basis(turn, installer, volumes), turn.now()).map_or(Standing::Lapsed, Standing::Approved)
}
