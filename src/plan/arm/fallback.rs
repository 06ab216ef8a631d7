//! Whether `fallbackBmc` leads to the machine that a host is armed for.
//!
//! Some boards report one UUID over Redfish and another over IPMI, so each way has its own identity.

use crate::{
    model::{Address, BmcSpec, ConditionStatus, FALLBACK, Identity, Milestone},
    plan::{report::set_condition, turn::Turn},
};

pub(super) fn assess(turn: &mut Turn<'_>) {
    let case = turn.case;
    let may_differ = is_on_same_bmc(case.host.spec.bmc.as_ref(), case.host.spec.fallback_bmc.as_deref());
    if let Some(armed) = turn.status.armed.as_mut().filter(|_| !may_differ) {
        armed.fallback = None;
    }
    if case.host.spec.fallback_bmc.is_none() {
        return turn.status.conditions.retain(|condition| condition.kind != FALLBACK);
    }
    // The two identities belong together only if the primary way still answers for the armed machine.
    let Some((primary, found)) = case.notes.bmc.fallback.as_deref() else { return };
    if !turn.status.armed.as_ref().is_some_and(|armed| armed.identity.is_still(primary)) {
        return;
    }
    let verdict = match found {
        Err(fault) => Err(("Unusable", format!("fallbackBmc cannot be read: {fault}"))),
        Ok(found) => {
            let mismatch = mismatch(turn, primary, found, may_differ);
            let own_identity =
                (mismatch.is_none() && !primary.is_still(found)).then(|| Box::new(found.clone()));
            turn.status.armed.iter_mut().for_each(|armed| armed.fallback = own_identity.clone());
            mismatch.map_or(Ok(()), |message| Err(("IdentityMismatch", message)))
        }
    };
    let condition = match &verdict {
        Ok(()) => (ConditionStatus::True, "Checked", "fallbackBmc answers for the same machine"),
        Err((reason, message)) => (ConditionStatus::False, *reason, &**message),
    };
    let is_news = turn.status.condition(FALLBACK).is_none_or(|old| old.reason != condition.1);
    set_condition(&mut turn.status.conditions, FALLBACK, condition, turn.time.now);
    if verdict.is_err() && is_news {
        turn.announce(Milestone::Blocked, condition.2);
    }
}

/// Why the machine that the fallback reports is not taken for the primary way's.
fn mismatch(turn: &Turn<'_>, primary: &Identity, found: &Identity, may_differ: bool) -> Option<String> {
    if primary.is_still(found) {
        return None;
    }
    let stranger = turn.case.node().and_then(|own| turn.fleet.nodes.stranger_on(found, own));
    let why = match stranger {
        Some(node) => format!("which is the Node {}; correct its address", node.meta.name),
        None if may_differ => return None,
        None => format!(
            "but bmc reports {}; if both are one BMC, use the same host name or IP address in both",
            primary.describe()
        ),
    };
    Some(format!("fallbackBmc is not used: it reports {}, {why}", found.describe()))
}

/// Two identities cannot be compared, so only the address shows that they are one machine's.
fn is_on_same_bmc(primary: Option<&BmcSpec>, fallback: Option<&BmcSpec>) -> bool {
    let host = |spec: Option<&BmcSpec>| spec?.address.parse::<Address>().ok()?.host();
    host(fallback).is_some_and(|own| Some(own) == host(primary))
}
