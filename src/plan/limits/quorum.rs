//! The control plane's quorum: members go down one at a time, and a live one only while each of its
//! roles keeps a healthy majority.

use std::time::Duration;

use jiff::Timestamp;

use super::{Limits, taking_down};
use crate::{
    model::{Cause, Node, Pod, Reason, Step, Waiting, later, some_of},
    plan::{
        blockers::Stage,
        fleet::{Case, NodeRow},
        time::secs,
        turn::Turn,
    },
};

/// After a boot a Node is Ready before its etcd runs, and its pods still show the last boot's Ready
/// until the kubelet has written their status, which it does within about 10 s. Where etcd is no pod,
/// nothing shows when it has caught up. So a member counts only once we have seen it up for this long.
const WARM_UP: Duration = secs(30);
/// How long after a boot a mirror pod's version is compared with its Node's. A restore of etcd turns versions back.
const VERSIONS_HOLD: Duration = secs(600);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Health {
    Healthy,
    /// Nothing speaks against it, but we have not seen enough of it yet.
    Unchecked,
    Unhealthy,
}

/// The Nodes that run one part of the control plane.
struct Role<'a> {
    name: &'static str,
    members: Vec<&'a NodeRow>,
    /// How many must stay healthy.
    needed: usize,
}

fn roles<'a>(control_plane: &[&'a NodeRow]) -> [Role<'a>; 2] {
    let role = |name, has_it: &dyn Fn(&Node) -> bool| {
        let members: Vec<_> = control_plane.iter().copied().filter(|row| has_it(&row.object)).collect();
        Role { name, needed: members.len() / 2 + 1, members }
    };
    // Where no Node is labelled for etcd, any API server may have a member beside it.
    let labelled = control_plane.iter().any(|row| row.object.has_etcd_role());
    let etcd = role(if labelled { "etcd members" } else { "control-plane members" }, &|node| {
        !labelled || node.has_etcd_role()
    });
    let mut api = role("API servers", &Node::runs_api_server);
    // API servers do not vote. Two are usual beside separate etcd nodes, and neither could ever be rebooted.
    if api.members.len() == 2 {
        api.needed = 1;
    }
    [etcd, api]
}

/// Since when we have seen it Ready and heartbeating in this boot. A process that started later
/// counts from its start, since it cannot know how old the boot is.
fn up_since(row: &NodeRow, steady_since: Timestamp) -> Timestamp {
    let conditions = row.object.conditions.iter().zip(&row.notes.conditions_since);
    let ready = conditions.filter(|((kind, _), _)| &**kind == "Ready");
    ready.fold(steady_since, |latest, (_, since)| latest.max(*since))
}

fn health(turn: &mut Turn<'_>, row: &NodeRow) -> Health {
    let (time, life) = (turn.time, turn.fleet.life_of(row));
    if !row.object.is_ready() || life.expired {
        return Health::Unhealthy;
    }
    let warm_at = later(up_since(row, life.steady_since), WARM_UP);
    let is_warm = time.reached(warm_at);
    let since = if is_warm { warm_at.max(time.connected_since) } else { time.connected_since };
    // A kubelet writes every mirror pod after a boot, so one that is older than that shows the last boot.
    let is_stale = |pod: &Pod| {
        pod.serves_control_plane
            && pod.mirror_version.is_some_and(|version| version < row.notes.version_before_reboot)
            && row.notes.rebooted.is_some_and(|at| !time.passed(at, VERSIONS_HOLD))
    };
    match turn.pods_of(&row.object, since, secs(5)) {
        Some(pods) if pods.value.iter().any(|pod| pod.serves_control_plane && !pod.ready) => {
            Health::Unhealthy
        }
        Some(pods) if pods.value.iter().any(is_stale) => Health::Unchecked,
        Some(_) if is_warm && life.beating && life.steady => Health::Healthy,
        _ => Health::Unchecked,
    }
}

impl<'a> Limits<'a> {
    /// Why this control-plane host may not go down now.
    pub(in crate::plan) fn quorum(&self, turn: &mut Turn<'a>, stage: Stage) -> Option<Waiting> {
        if let Some(other) = self.member_ahead(turn.case, stage) {
            let message =
                format!("control-plane hosts go down one at a time, and {} is being worked on", other.name());
            return Some(turn.reason(Reason::ControlPlane, message));
        }
        let own = &turn.case.node().filter(|_| !turn.case.is_silent())?.meta.name;
        let is_own = |row: &&NodeRow| row.object.meta.name == *own;
        let mut wait = None;
        for role in roles(&self.control_plane).iter().filter(|role| role.members.iter().any(is_own)) {
            let others = role.members.iter().filter(|row| !is_own(row));
            let others: Vec<_> = others.map(|row| (&*row.object.meta.name, health(turn, row))).collect();
            let that_are = |wanted| -> Vec<&str> {
                others.iter().filter(|(_, health)| *health == wanted).map(|(name, _)| *name).collect()
            };
            let (healthy, unchecked) = (that_are(Health::Healthy).len(), that_are(Health::Unchecked));
            if healthy + unchecked.len() < role.needed {
                let message = format!(
                    "only {} of {} {} would be left healthy, which is no majority",
                    healthy + unchecked.len(),
                    role.members.len(),
                    role.name
                );
                return Some(turn.reason(Reason::ControlPlane, message));
            }
            if healthy < role.needed {
                let message = format!(
                    "the other control-plane members are being checked, and count once they have been up for {}s and their pods have reported: {}",
                    WARM_UP.as_secs(),
                    some_of(&unchecked)
                );
                wait.get_or_insert(turn.reason(Reason::NotChecked, message));
            }
        }
        wait
    }

    /// Another member whose action must end first.
    fn member_ahead(&self, case: &Case<'a>, stage: Stage) -> Option<&'a Case<'a>> {
        let fleet = self.fleet;
        let is_other = |row: &&&NodeRow| case.node().is_none_or(|own| own.meta.name != row.object.meta.name);
        // A member that is only being drained does not hold up the fence of a silent one.
        let goes_first = |other: &&Case<'_>| {
            let started = self.members_admitted.contains(&other.name()) || other.is_claimed(fleet.time);
            match (taking_down(other, fleet), stage) {
                (Some(run), _) if run.step > Step::PowerOff => true,
                (_, Stage::Send) => false,
                (Some(run), Stage::Start) => !case.is_silent() || run.cause == Some(Cause::Silent),
                (None, Stage::Start) => started,
            }
        };
        let others = self.control_plane.iter().filter(is_other);
        others.filter_map(|row| fleet.case_on(&row.object.meta.name)).find(goes_first)
    }
}
