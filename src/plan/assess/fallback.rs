//! Whether `fallbackBmc` leads to the machine that a host is armed for.
//!
//! Some boards report one UUID over Redfish and another over IPMI, so each way has its own identity.

use super::Assessor;
use crate::model::{Address, BmcSpec, Identity};

/// Whether the fallback is usable, or else the reason in a word and in a sentence.
pub(crate) type FallbackCheck = Result<(), (&'static str, String)>;

impl Assessor<'_, '_> {
    /// Stores the fallback's own identity if it is accepted. Returns nothing until both ways have been asked.
    pub(super) fn check_fallback(&mut self) -> Option<FallbackCheck> {
        let (host, spec) = (self.host, &self.host.stored.spec);
        let may_differ = is_on_same_bmc(spec.bmc.as_ref(), spec.fallback_bmc.as_deref());
        let armed = self.status.armed.as_mut()?;
        armed.fallback.take_if(|_| !may_differ);
        // The two identities belong together only if the primary way still answers for the armed machine.
        let (primary, found) =
            host.notes.bmc.fallback.as_deref().filter(|(primary, _)| armed.identity.is_still(primary))?;
        let found: &Identity = match found {
            Ok(found) => found,
            Err(fault) => return Some(Err(("Unusable", format!("fallbackBmc cannot be read: {fault}")))),
        };
        armed.fallback = None;
        let why = match host.node().and_then(|own| self.fleet.node_index.stranger_on(found, own)) {
            _ if primary.is_still(found) => return Some(Ok(())),
            Some(node) => format!("which is the Node {}; correct its address", node.meta.name),
            None if may_differ => {
                armed.fallback = Some(Box::new(found.clone()));
                return Some(Ok(()));
            }
            None => format!(
                "but bmc reports {}; if both are one BMC, use the same host name or IP address in both",
                primary.describe()
            ),
        };
        Some(Err((
            "IdentityMismatch",
            format!("fallbackBmc is not used: it reports {}, {why}", found.describe()),
        )))
    }
}

/// Two identities cannot be compared, so only the address shows that they are one machine's.
fn is_on_same_bmc(primary: Option<&BmcSpec>, fallback: Option<&BmcSpec>) -> bool {
    let host = |spec: Option<&BmcSpec>| spec?.address.parse::<Address>().ok()?.host();
    host(fallback).is_some_and(|own| Some(own) == host(primary))
}
