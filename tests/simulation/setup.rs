//! The fleet and policy of a seed. Periods are short, so that a seed takes few events.

use std::{collections::BTreeMap, time::Duration};

use powerhand::model::{
    Backoff, BmcSpec, ConditionStatus, ConditionTrigger, DrainFailure, FoundOff, Host, HostSpec,
    IdentitySpec, InstallMethod, Installer, IntOrPercent, Meta, Mode, NodeLease, Period, Policy, PolicySpec,
};

use crate::{
    bmc::{Bmc, Kind},
    checker::Ledger,
    cluster::Cluster,
    dice::Dice,
    kubelet::{SICK, pod},
    machine::Machine,
    process::Process,
    runtime::Runtime,
    script::Script,
    world::{Due, SECOND, World, name, note},
};

fn fleet_size(dice: &mut Dice) -> usize {
    match dice.below(10_000) {
        0 => 200,
        1..10 => 11 + dice.below(50),
        10..500 => 5 + dice.below(6),
        _ => dice.pick(&[1, 1, 1, 1, 2, 2, 3, 3, 3, 4]),
    }
}

fn machine(dice: &mut Dice) -> Machine {
    use Kind::*;
    let kind = dice.pick(&[Plain, Plain, ShowsResets, ShowsResets, Toggle, ResetOnly]);
    let lag = if kind == Toggle || dice.one_in(8) { dice.seconds(0, 50) } else { 0 };
    let latency = if dice.one_in(5) { dice.pick(&[1, 2, 2, 5, 8, 20]) * SECOND } else { 10 };
    let mut machine = Machine::new(Bmc { kind, lag, latency, ..Bmc::default() }, dice.seconds(20, 70));
    machine.bmc.anonymous = dice.one_in(20);
    machine.runtime_takes = dice.pick(&[0, 0, 1, 15]) * SECOND;
    machine.firewalled = dice.one_in(5);
    machine.ignores_shutdown = dice.one_in(5);
    machine.under_metal3 = matches!(kind, Plain | ShowsResets) && dice.one_in(8);
    machine
}

pub(crate) fn conditions() -> Vec<ConditionTrigger> {
    [("Ready", ConditionStatus::Unknown, 90), (SICK, ConditionStatus::True, 30)]
        .map(|(kind, status, lasting)| ConditionTrigger {
            kind: kind.into(),
            status,
            lasting: Period::secs(lasting),
        })
        .into()
}

fn policy(dice: &mut Dice) -> PolicySpec {
    let mut spec =
        PolicySpec { mode: if dice.one_in(8) { Mode::Ask } else { Mode::Automatic }, ..Default::default() };
    let repair = &mut spec.repair;
    repair.silent_for = Period::secs(dice.pick(&[20, 30, 80]));
    repair.conditions = conditions();
    repair.when_found_off = dice.pick(&[FoundOff::StayOff, FoundOff::PowerOn]);
    repair.attempts = dice.pick(&[0, 1, 2, 2, 2]);
    repair.per_day = dice.pick(&[1, 3, 3]);
    repair.boot_timeout = Period::secs(150);
    repair.stable_for = Period::secs(dice.pick(&[10, 60]));
    repair.backoff = Backoff { initial: Period::secs(dice.pick(&[1, 10])), max: Period::secs(20) };
    repair.probation = Period::secs(dice.pick(&[0, 0, 0, 15]));
    repair.evacuation_delay = Period::secs(dice.pick(&[0, 0, 0, 20]));
    spec.drain.timeout = Period::secs(40);
    spec.drain.shutdown_timeout = Period::secs(30);
    spec.drain.on_failure =
        dice.pick(&[DrainFailure::KeepCordoned, DrainFailure::Uncordon, DrainFailure::Proceed]);
    spec.limits.max_unavailable = IntOrPercent::Count(dice.pick(&[1, 1, 2]));
    spec.limits.max_unhealthy = IntOrPercent::Percent(dice.pick(&[20, 50, 100]));
    spec.limits.hosts_per_day = IntOrPercent::Count(dice.pick(&[1, 5, 5]));
    spec
}

impl World {
    pub(crate) fn new(seed: u64, size: Option<usize>, traced: bool) -> Self {
        let mut dice = Dice(Dice(seed).roll());
        let size = size.unwrap_or_else(|| fleet_size(&mut dice));
        let policy = policy(&mut dice);
        let machines = (0..size).map(|_| machine(&mut dice)).collect();
        let script = Script::new(&mut dice, size, policy);
        let mut world = Self::with_machines(dice, machines, script, traced);
        world.timer_slack = if world.dice.one_in(50) { 0 } else { 40 * SECOND };
        let members = match size {
            1 | 2 => world.dice.pick(&[0, 0, 0, 0, 0, 0, 0, 1]),
            _ => world.dice.pick(&[0, 3]),
        };
        world.add_cluster(members);
        for index in 0..world.dice.pick(&[1, 1, 2]) {
            let own = (world.script.focus + index) % size;
            let machine = (index < size && world.dice.one_in(5)).then_some(own);
            let skew = if world.dice.one_in(4) { world.dice.seconds(-600, 600) } else { 0 };
            world.add_process(Process::new(machine, skew));
        }
        let first = world.dice.seconds(15, 25);
        world.schedule_fault(first);
        world
    }

    /// A world with no objects and no processes yet.
    pub(crate) fn with_machines(dice: Dice, machines: Vec<Machine>, script: Script, traced: bool) -> Self {
        let mut world = Self {
            now: 0,
            cabling: (0..machines.len()).collect(),
            ledger: Ledger::new(machines.len()),
            machines,
            cluster: Cluster::default(),
            processes: Vec::new(),
            runtime: Runtime::default(),
            script,
            timer_slack: 0,
            last_activity: 0,
            trace: traced.then(Vec::new),
            verdict: None,
            queue: BTreeMap::new(),
            serial: 0,
            dice,
        };
        world.after(60 * SECOND, Due::Review);
        world
    }

    /// Makes the policy, and a host and a Node for each machine. The first `members` run the API server.
    pub(crate) fn add_cluster(&mut self, members: usize) {
        self.cluster.members = members;
        self.create("bmc", Meta::default());
        self.create("policy", Policy { spec: self.script.policy.clone(), ..Policy::default() });
        note!(self, "{:?}", self.script.policy);
        (0..self.machines.len()).for_each(|index| self.add_host(index));
    }

    pub(crate) fn add_process(&mut self, process: Process) {
        let index = self.processes.len();
        note!(self, "p{index} has a skew of {} ms", process.skew);
        self.processes.push(process);
        self.after(index as i64 * 700, Due::Start(index));
    }

    fn add_host(&mut self, index: usize) {
        let lease = NodeLease {
            node: name(index),
            version: 0,
            renewed: "0".into(),
            duration: Duration::from_secs(40),
        };
        self.cluster.objects.leases.push(lease);
        let mut pods = vec![pod("DaemonSet", "daemon".into()), pod("StatefulSet", "first".into())];
        if index < self.cluster.members {
            self.machines[index].control_plane = true;
            pods.push(pod("Node", "etcd".into()));
        }
        self.cluster.objects.pods.push(pods);
        self.report(index);
        self.create(&name(index), Host { spec: self.host_spec(index), ..Host::default() });
        let phase = self.dice.seconds(0, 10);
        self.after(phase, Due::Tick(index));
        let Machine { bmc, boot_takes, firewalled, under_metal3, control_plane, .. } = &self.machines[index];
        note!(
            self,
            "{}: {:?}, anonymous {}, lag {}, latency {}, boot {boot_takes}, firewall {firewalled}, Metal3 {under_metal3}, control plane {control_plane}",
            name(index),
            bmc.kind,
            bmc.anonymous,
            bmc.lag,
            bmc.latency
        );
    }

    pub(crate) fn host_spec(&self, index: usize) -> HostSpec {
        let method = InstallMethod::Netboot;
        let installer = Installer { method, image: None, distribution: None, authorized_keys: Vec::new() };
        let mut spec = HostSpec { reprovision: Some(Box::new(installer)), ..HostSpec::default() };
        if self.machines[index].bmc.anonymous {
            spec.identity =
                Some(Box::new(IdentitySpec { serial: Some(name(index)), ..IdentitySpec::default() }));
        }
        if self.machines[index].under_metal3 {
            spec.metal3_host = Some(format!("metal3/{}", name(index)));
        } else {
            let address = format!("redfish://{}", name(index));
            spec.bmc = Some(BmcSpec { address, credentials_name: "bmc".into(), ..BmcSpec::default() });
        }
        spec
    }
}
