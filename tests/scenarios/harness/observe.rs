//! What a scenario can see: the machines, and the cluster as of the last wait or a little later.

use std::fmt::Write as _;

use jiff::Timestamp;
use k8s_openapi::api::{
    coordination::v1::{Lease, LeaseSpec},
    core::v1::{Node, Pod},
    events::v1::Event,
};
use kube::ResourceExt;
use powerhand::{
    api::{BareMetalHost, PowerAction, PowerPolicy},
    mock::{
        Machine, Os, Write,
        fleet::{Server, eventually, running_on},
        readiness,
    },
    model::{
        ActionStatus, HostState, HostStatus, Phase, Reason, Waiting,
        names::{LEADER_LEASE, NAMESPACE},
    },
};
use serde_json::{Value, json};

use super::World;

/// How many of the controller's last log lines a failure shows.
const LOG_LINES: usize = 80;

impl World {
    pub fn server(&self, name: &str) -> &Server {
        self.servers.iter().find(|server| server.name == name).expect("a server of that name")
    }

    pub fn machine(&self, name: &str) -> &Machine {
        &self.server(name).machine
    }

    /// Everything that a server's BMC has accepted, in order.
    pub fn writes(&self, name: &str) -> Vec<Write> {
        self.machine(name).writes()
    }

    /// The servers whose BMCs have been written to.
    pub fn commanded(&self) -> Vec<&str> {
        let written = self.servers.iter().filter(|server| !server.machine.writes().is_empty());
        written.map(|server| server.name.as_str()).collect()
    }

    /// A host's status, which is empty until it has one.
    pub fn host(&self, name: &str) -> HostStatus {
        self.witness.get::<BareMetalHost>(name).and_then(|host| host.status).unwrap_or_default()
    }

    /// An action's status, which is empty until it has one.
    pub fn action(&self, name: &str) -> ActionStatus {
        self.witness.get::<PowerAction>(name).and_then(|action| action.status).unwrap_or_default()
    }

    /// A host's actions, by name.
    pub fn actions(&self, host: &str) -> Vec<PowerAction> {
        self.witness.all::<PowerAction>().into_iter().filter(|action| action.spec.0.host == host).collect()
    }

    pub fn node(&self, name: &str) -> Node {
        self.witness.get(name).expect("a Node of that name")
    }

    /// The keys of a Node's taints.
    pub fn taints(&self, node: &str) -> Vec<String> {
        taints(&self.node(node))
    }

    /// When a Node was first seen with this taint, if ever.
    pub fn first_tainted(&self, node: &str, key: &str) -> Option<Timestamp> {
        self.tainted_after(node, key, Timestamp::MIN)
    }

    /// The same, from `since` on.
    pub fn tainted_after(&self, node: &str, key: &str, since: Timestamp) -> Option<Timestamp> {
        let tainted = |seen: &Node| seen.name_any() == node && taints(seen).iter().any(|own| own == key);
        self.witness
            .history::<Node>()
            .into_iter()
            .find(|(time, seen)| *time >= since && tainted(seen))
            .map(|(time, _)| time)
    }

    /// The pod of a workload from `deploy_movable` or `deploy_database`.
    pub fn pod(&self, workload: &str) -> Option<Pod> {
        self.witness.get(&format!("default/{workload}-0"))
    }

    /// Where that pod runs, unless it is waiting or being deleted.
    pub fn runs_on(&self, workload: &str) -> Option<String> {
        running_on(&self.pod(workload)?).map(Into::into)
    }

    /// The reasons of the Events about an object of this name, each once for each Event.
    pub fn events(&self, name: &str) -> Vec<String> {
        let about =
            |event: &Event| event.regarding.as_ref().is_some_and(|it| it.name.as_deref() == Some(name));
        self.witness.all::<Event>().into_iter().filter(about).filter_map(|event| event.reason).collect()
    }

    pub async fn until_state(&self, host: &str, state: HostState) {
        self.until(&format!("{host} is {state:?}"), |world| world.host(host).state == Some(state)).await;
    }

    /// Waits until a host gives this reason for waiting, and returns it with its message and remedy.
    pub async fn until_waiting(&self, host: &str, reason: Reason) -> Waiting {
        self.until_saying(host, reason, "").await
    }

    /// The same, until its message has `text`. An earlier one may have had other words.
    pub async fn until_saying(&self, host: &str, reason: Reason, text: &str) -> Waiting {
        let fits = |waiting: &Waiting| waiting.reason == reason && waiting.message.contains(text);
        let find = |world: &Self| world.host(host).waiting.into_iter().find(fits);
        self.until_some(&format!("{host} waits for {reason:?} {text}"), find).await
    }

    /// Waits for an action's outcome.
    pub async fn until_finished(&self, action: &str) -> Phase {
        let outcome = |world: &Self| Some(world.action(action)).filter(ActionStatus::is_finished)?.phase;
        self.until_some(&format!("{action} has finished"), outcome).await
    }

    /// Waits until a host has been started at least once, and is Healthy in its latest boot.
    pub async fn until_repaired(&self, host: &str) {
        self.until(&format!("{host} is started"), |world| world.machine(host).state().boots > 0).await;
        self.until(&format!("{host} is repaired"), |world| {
            let (status, machine) = (world.host(host), world.machine(host).state().clone());
            status.state == Some(HostState::Healthy)
                && machine.os == Os::Running
                && status.boot.is_some_and(|boot| boot.id == machine.boot_id.to_string())
        })
        .await;
    }

    /// Waits until a workload runs on a node other than `node`.
    pub async fn until_moved(&self, workload: &str, node: &str) {
        let moved = |world: &Self| world.runs_on(workload).is_some_and(|found| found != node);
        self.until(&format!("{workload} runs elsewhere"), moved).await;
    }

    /// Returns just after a node has renewed its Lease.
    pub async fn until_heartbeat(&self, node: &str) {
        self.until_lease_changes(&format!("kube-node-lease/{node}"), |lease| json!(lease.renew_time)).await;
    }

    /// Waits until a controller other than the one that leads now does.
    pub async fn until_leader_changes(&self) {
        let holder = |lease: LeaseSpec| json!(lease.holder_identity.filter(|holder| !holder.is_empty()));
        self.until_lease_changes(&format!("{NAMESPACE}/{LEADER_LEASE}"), holder).await;
    }

    async fn until_lease_changes(&self, path: &str, field: impl Fn(LeaseSpec) -> Value) {
        let read =
            async || field(self.admin.get::<Lease>(path).await.unwrap_or_default().spec.unwrap_or_default());
        let before = read().await;
        let changed = async || Ok(Some(read().await).filter(|now| !now.is_null() && *now != before));
        eventually(&format!("the Lease {path} to change"), changed).await.unwrap();
    }

    /// What a person needs to see why a scenario failed.
    pub(super) fn report(&self) -> String {
        let mut report = format!("\n---- the world at {} ----\n", self.clock.now());
        let mut line = |text: String| writeln!(report, "{text}").unwrap();
        for server in &self.servers {
            let machine = server.machine.state().clone();
            let (supply, os, writes) = (machine.supply, machine.os, machine.writes);
            line(format!("machine {}: {supply:?}, {os:?}, was sent {writes:?}", server.name));
        }
        for node in self.witness.all::<Node>() {
            line(format!("node {}: Ready {}, taints {:?}", node.name_any(), readiness(&node), taints(&node)));
        }
        for pod in self.witness.all::<Pod>() {
            line(format!("pod {}: runs on {:?}", pod.name_any(), running_on(&pod)));
        }
        for host in self.witness.all::<BareMetalHost>() {
            line(format!("host {}: {}", host.name_any(), json!(host.status)));
        }
        for policy in self.witness.all::<PowerPolicy>() {
            line(format!("policy {}: {}", policy.name_any(), json!(policy.status)));
        }
        for action in self.witness.all::<PowerAction>() {
            line(format!("action {}: {} {}", action.name_any(), json!(action.spec), json!(action.status)));
        }
        let output = self.output.text();
        let skipped = output.lines().count().saturating_sub(LOG_LINES);
        output.lines().skip(skipped).for_each(|text| line(text.into()));
        report
    }
}

fn taints(node: &Node) -> Vec<String> {
    node.spec.iter().flat_map(|spec| spec.taints.iter().flatten()).map(|taint| taint.key.clone()).collect()
}
