//! The control plane's quorum: members go down one at a time, and a live one only while each of its
//! roles keeps a healthy majority.

use std::time::Duration;

use super::{Limits, Moment, taking_down};
use crate::{
    model::{Cause, Node, Pod, Reason, later, some_of},
    plan::{
        assess::{Assessment, HostView, Member},
        output::{Output, Wait},
        time::secs,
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
    members: Vec<&'a Node>,
    /// How many must stay healthy.
    needed: usize,
}

fn roles<'a>(control_plane: &[&'a Node]) -> [Role<'a>; 2] {
    let role = |name, has_it: &dyn Fn(&Node) -> bool| {
        let members = Vec::from_iter(control_plane.iter().copied().filter(|node| has_it(node)));
        Role { name, needed: members.len() / 2 + 1, members }
    };
    // Where no Node is labelled for etcd, any API server may have a member beside it.
    let etcd = match control_plane.iter().any(|node| node.has_etcd_role()) {
        true => role("etcd members", &Node::has_etcd_role),
        false => role("control-plane members", &|_| true),
    };
    let api = role("API servers", &Node::runs_api_server);
    // API servers do not vote. Two are usual beside separate etcd nodes, and neither could ever be rebooted.
    [etcd, if api.members.len() == 2 { Role { needed: 1, ..api } } else { api }]
}

fn health<'a>(host: &Assessment<'a>, member: &Member<'a>, check: &mut Output<'a>) -> Health {
    let (time, liveness) = (host.time, &member.liveness);
    if !member.node.is_ready() || liveness.expired {
        return Health::Unhealthy;
    }
    let warm_at = later(member.up_since, WARM_UP);
    let is_warm = time.reached(warm_at);
    let since = if is_warm { warm_at.max(time.connected_since) } else { time.connected_since };
    let Some(listed) = check.ask(host.pods(member.node, since, secs(5))) else { return Health::Unchecked };
    // A kubelet writes every mirror pod after a boot, so one that is older than that shows the last boot.
    let is_stale = |pod: &Pod| {
        let versions = pod.mirror_version.zip(member.rebooted);
        versions.is_some_and(|(own, (at, before))| own < before && !time.passed(at, VERSIONS_HOLD))
    };
    let mut serving = listed.pods.iter().filter(|pod| pod.serves_control_plane);
    if serving.clone().any(|pod| !pod.ready) {
        Health::Unhealthy
    } else if !serving.any(is_stale) && is_warm && liveness.beating && liveness.steady {
        Health::Healthy
    } else {
        Health::Unchecked
    }
}

impl<'a> Limits<'a> {
    /// Checks whether this host may go down now, if it is a member of the control plane.
    pub(crate) fn check_quorum(&self, host: &Assessment<'a>, moment: Moment, check: &mut Output<'a>) {
        let Some(own) = host.node().filter(|node| node.is_control_plane()) else { return };
        let is_other = |node: &&&Node| node.meta.name != own.meta.name;
        let mut others =
            self.control_plane.iter().filter(is_other).filter_map(|node| self.fleet.host_on(&node.meta.name));
        if let Some(other) = others.find(|other| self.goes_first(other, host, moment)) {
            let message =
                format!("control-plane hosts go down one at a time, and {} is being worked on", other.name());
            return check.wait(Reason::ControlPlane, message);
        }
        // A silent member has left the quorum already.
        if host.is_silent() {
            return;
        }
        let mut wait = None;
        for role in
            roles(&self.control_plane).iter().filter(|role| !role.members.iter().all(|node| is_other(&node)))
        {
            let members =
                role.members.iter().filter(is_other).filter_map(|node| self.fleet.member(&node.meta.name));
            let members =
                Vec::from_iter(members.map(|member| (&member.node.meta.name, health(host, &member, check))));
            let that_are =
                |wanted| Vec::from_iter(members.iter().filter(|(_, is)| *is == wanted).map(|(name, _)| name));
            let (healthy, unchecked) = (that_are(Health::Healthy).len(), that_are(Health::Unchecked));
            let (left, Role { name, members, needed }) = (healthy + unchecked.len(), role);
            if left < *needed {
                let message = format!(
                    "only {left} of {} {name} would be left healthy, which is no majority",
                    members.len()
                );
                return check.wait(Reason::ControlPlane, message);
            } else if healthy < *needed {
                let message = format!(
                    "the other control-plane members are being checked, and count once they have been up for {}s and their pods have reported: {}",
                    WARM_UP.as_secs(),
                    some_of(&unchecked)
                );
                wait.get_or_insert(Wait::new(Reason::NotChecked, message));
            }
        }
        check.waits.extend(wait);
    }

    /// Whether the action of another member must end first. One that is only being drained does
    /// not hold up the fence of a silent member.
    fn goes_first(&self, other: &HostView<'a>, host: &HostView<'a>, moment: Moment) -> bool {
        match (taking_down(other), moment) {
            (Some(run), _) if run.progress().is_past_power_off() => true,
            (_, Moment::Send) => false,
            (Some(run), Moment::Start) => !host.is_silent() || run.cause == Some(Cause::Silent),
            (None, Moment::Start) => {
                self.members_admitted.contains(&other.name()) || other.may_have_new_action()
            }
        }
    }
}
