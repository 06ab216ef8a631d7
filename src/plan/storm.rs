//! Many hosts failing together. That is a network or a control plane, and no power-off mends it.

use std::collections::BTreeMap;

use super::{
    fleet::{Case, Fleet},
    judge::Life,
};
use crate::model::{Limits, Node, Power, Step};

/// Whether we know why a host is not healthy.
fn is_explained(case: &Case<'_>, fleet: &Fleet<'_>) -> bool {
    let status = &case.host.status;
    (status.power == Some(Power::Off) && status.armed.is_some())
        || status.off_by.is_some()
        || status.parked.is_some()
        || status.action.as_ref().is_some_and(|run| run.step > Step::PowerOff)
        || status.started.is_some_and(|at| !fleet.time.watched(at, case.boot_timeout()))
        || case.is_held()
}

/// Counts the unhealthy hosts and Nodes. `is_quiet` says when a heartbeat counts as missed.
pub(super) struct Census<'a, F> {
    fleet: &'a Fleet<'a>,
    is_quiet: F,
    unhealthy_nodes: usize,
}

impl<'a, F: Fn(&Life) -> bool> Census<'a, F> {
    pub(super) fn new(fleet: &'a Fleet<'a>, is_quiet: F) -> Self {
        let mut census = Self { fleet, is_quiet, unhealthy_nodes: 0 };
        let unhealthy =
            fleet.snapshot.nodes.iter().filter(|node| match fleet.case_on(&node.object.meta.name) {
                Some(case) => census.counts(case),
                // A virtual node may have no Lease at all.
                None if !fleet.snapshot.heartbeats.contains_key(&node.object.meta.name) => {
                    !node.object.is_ready()
                }
                None => !node.object.is_ready() || (census.is_quiet)(&fleet.life_of(node)),
            });
        census.unhealthy_nodes = unhealthy.count();
        census
    }

    fn counts(&self, case: &Case<'_>) -> bool {
        let is_quiet = |node: &Node| (self.is_quiet)(&case.life) || (case.life.overdue && !node.is_ready());
        (case.symptom.is_some() || case.node().is_some_and(is_quiet)) && !is_explained(case, self.fleet)
    }

    /// Why there is a storm for the hosts of one policy. The text has no counts, which would
    /// rewrite every waiting host each time that one more fails.
    pub(super) fn storm(&self, members: &[&Case<'_>], limits: &Limits) -> Option<String> {
        let (max, nodes) = (limits.max_unhealthy, self.fleet.snapshot.nodes.iter().len());
        let unhealthy = members.iter().filter(|case| self.counts(case)).count();
        let (allowed, hosts) = (max.rounded_up(members.len()), members.len());
        if unhealthy > allowed {
            return Some(format!(
                "more than {allowed} of {hosts} hosts are unhealthy together (maxUnhealthy is {max})"
            ));
        }
        let allowed = max.rounded_up(nodes);
        if self.unhealthy_nodes > allowed {
            return Some(format!(
                "more than {allowed} of {nodes} Nodes are unhealthy together (maxUnhealthy is {max})"
            ));
        }
        let mut domains: BTreeMap<&str, (usize, usize)> = BTreeMap::new();
        for case in members.iter().filter(|_| unhealthy >= 2) {
            if let Some(domain) = case.labels().get(&limits.failure_domain) {
                let (failed, all) = domains.entry(domain).or_default();
                (*failed, *all) = (*failed + usize::from(self.counts(case)), *all + 1);
            }
        }
        let (domain, _) = domains
            .iter()
            .find(|(_, (failed, all))| domains.len() > 1 && *failed >= 2 && failed * 2 > *all)?;
        Some(format!("most hosts with {}={domain} are unhealthy together", limits.failure_domain))
    }
}
