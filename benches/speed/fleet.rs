//! What a healthy fleet costs, and how that grows with its size.

use std::{
    fmt,
    num::ParseIntError,
    str::FromStr,
    time::{Duration, Instant},
};

use powerhand::{
    mock::{Machine, Protocol},
    model::names,
};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    OPTIONS,
    browser::Browser,
    commands, planner,
    replica::Replica,
    stage::Stage,
    table::{Table, row},
};

/// Nodes, the peer's memory there and ours at most, in MiB.
const MEMORY: [(usize, f64, f64); 3] = [(100, 103.0, 25.0), (1000, 132.0, 33.0), (5000, 275.0, 68.0)];
/// How much more a host may cost in a larger fleet, for noise and for the processor's caches.
const LEEWAY: f64 = 1.5;
/// Its growth has no target: a small fleet fits in the processor's caches, and a large one does not.
const WARM: &str = "one `plan` with warm caches";

#[derive(Clone, Copy)]
pub(crate) struct Size {
    nodes: usize,
    pods: usize,
    /// Finished actions of each host.
    records: usize,
}

impl Size {
    pub(crate) fn is_bare(self) -> bool {
        self.pods + self.records == 0
    }
}

impl FromStr for Size {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (text, records) = text.split_once('+').unwrap_or((text, "0"));
        let (nodes, pods) = text.split_once('x').unwrap_or((text, "0"));
        Ok(Self { nodes: nodes.parse()?, pods: pods.parse()?, records: records.parse()? })
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} nodes", self.nodes)?;
        let extras = [(self.pods, "pods"), (self.records, "finished actions")];
        extras
            .iter()
            .filter(|(count, _)| *count > 0)
            .try_for_each(|(count, what)| write!(f, ", {count} {what} each"))
    }
}

pub(crate) async fn measure(table: &Table, sizes: &[Size]) {
    let mut costs = Vec::new();
    for size in sizes {
        let cost = at(table, *size).await;
        costs.extend((size.nodes >= 500 && size.is_bare()).then_some((size.nodes, cost)));
    }
    costs.sort_by_key(|(nodes, _)| *nodes);
    if let [(few, small), .., (many, large)] = costs[..] {
        for (index, what) in ["memory", "idle CPU", "one `plan`", WARM].into_iter().enumerate() {
            let growth = row(
                format!("Growth of {what} from {few} to {many} nodes"),
                large[index] / small[index],
                "times",
            );
            table.add(growth.at_most((what != WARM).then_some(many as f64 / few as f64 * LEEWAY)));
        }
    }
}

/// Returns the memory, the idle CPU and the times of a plan.
async fn at(table: &Table, size: Size) -> [f64; 4] {
    // Its driver finds no free port once the servers have theirs.
    let browser =
        if size.nodes >= 5000 && size.is_bare() { Some(Browser::open("about:blank").await) } else { None };
    let mut stage = Stage::api_only().await;
    stage.join(size.nodes, Protocol::Redfish).await;
    stage.fill(&stage.servers, size.pods).await;
    stage.record(size.records).await;
    stage.govern("usual", json!({})).await;
    let controller = stage.replica("");
    stage.until_healthy().await;
    until_quiet(&stage).await;

    let written = stage.writes().len();
    let cpu = cpu_share(&controller).await;
    let memory = controller.memory("VmHWM");
    let (renewals, others): (Vec<_>, Vec<_>) =
        stage.writes().drain(written..).partition(|path| is_renewal(path));
    assert!(!renewals.is_empty(), "the audit log misses the leader's renewals");
    others.iter().for_each(|path| eprintln!("written when idle: {path}"));

    let mut resident = row(format!("Peak resident memory, {size}"), memory, "MiB");
    if let Some((_, peer, target)) =
        MEMORY.iter().find(|(nodes, ..)| (*nodes, 0) == (size.nodes, size.records))
    {
        resident = resident.peer(format!("{peer} MiB")).at_most(*target);
    }
    table.add(resident);
    table.add(row(format!("Heap when idle, {size}"), controller.memory("RssAnon"), "MiB"));
    let has_targets = size.nodes <= 5000 && size.records == 0;
    table.add(row(format!("Idle CPU, {size}"), cpu, "% of a core").at_most(has_targets.then_some(5.0)));
    table.add(
        row(format!("Idle writes but the leader's Lease, {size}"), others.len() as f64, "").at_most(0.0),
    );
    let [cold, warm] = planner::milliseconds(&stage.cluster).await;
    table.add(row(format!("One `plan`, {size}"), cold, "ms"));
    table.add(row("The same with warm caches", warm, "ms"));
    if size.pods > 0 {
        let seconds = stage.time_emptying(&stage.servers[1..2], Machine::lose_power).await;
        table.add(row(format!("One host loses power, {size}"), seconds, "s"));
    }
    if size.nodes >= 5000 {
        commands::on_cluster(table, &stage, size).await;
        if let Some(browser) = browser {
            commands::page(table, &stage, browser).await;
            with_a_dead_rack(table, &stage, &controller).await;
        }
        if size.pods == 0 {
            restarts(table, &stage, controller, size).await;
        }
    }
    [memory, cpu, cold, warm]
}

async fn restarts(table: &Table, stage: &Stage, controller: Replica, size: Size) {
    let target = size.is_bare().then_some(10.0);
    let began = Instant::now();
    controller.stop().await;
    let controller = stage.replica("");
    controller.until_leading().await;
    table.add(row(format!("Restart to leading, {size}"), began.elapsed().as_secs_f64(), "s").at_most(target));

    let victim = &stage.servers[stage.servers.len() - 1..];
    stage.fill(victim, 10).await;
    let (began, pod) = (Instant::now(), controller.pod);
    controller.crash().await;
    let leading = async {
        let controller = stage.replica_in(pod, "");
        controller.until_leading().await;
        (began.elapsed().as_secs_f64(), controller)
    };
    let (_, (seconds, _controller)) = tokio::join!(stage.time_emptying(victim, Machine::lose_power), leading);
    table.add(row("The same after a crash, with no standby", seconds, "s").at_most(target));
    let what = "From that crash to the last deletion on a host that lost power with it";
    table.add(row(what, began.elapsed().as_secs_f64(), "s"));
}

/// In percent of a core.
async fn cpu_share(controller: &Replica) -> f64 {
    let (cpu, began) = (controller.cpu(), Instant::now());
    sleep(Duration::from_secs(OPTIONS.idle)).await;
    100.0 * (controller.cpu() - cpu) / began.elapsed().as_secs_f64()
}

/// No large fleet is ever all well, and a host that is off goes on being read and probed.
async fn with_a_dead_rack(table: &Table, stage: &Stage, controller: &Replica) {
    let (rack, nodes) = (&stage.servers[..40], stage.servers.len());
    stage.fill(rack, 10).await;
    let seconds = stage.time_emptying(rack, Machine::lose_power).await;
    table.add(row(format!("40 hosts lose power together, among {nodes} nodes"), seconds, "s").at_most(21.0));
    sleep(Duration::from_secs(60)).await;
    table.add(row("CPU a minute later, with those still off", cpu_share(controller).await, "% of a core"));
}

fn is_renewal(path: &str) -> bool {
    path.contains(&format!("/namespaces/{}/leases/{}", names::NAMESPACE, names::LEADER_LEASE))
}

/// Events about the first arming trail behind it. A controller that never stops writing fails the idle row.
async fn until_quiet(stage: &Stage) {
    let count = || stage.writes().iter().filter(|path| !is_renewal(path)).count();
    for _ in 0..20 {
        let before = count();
        sleep(Duration::from_secs(5)).await;
        if count() == before {
            return;
        }
    }
}
