//! A hung host behind each vendor's capture, on a BMC that serves one slow request at a time.

use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use powerhand::{
    api::BareMetalHost,
    mock::{
        Machine, Protocol, RedfishFault,
        fleet::{Server, manifest},
    },
    model::Host,
};
use serde_json::json;

use crate::{
    captures::{captures, put_behind},
    stage::{Stage, until},
    table::{Table, most, row},
    watch::End,
};

const SILENT_FOR: u64 = 40;
/// The target is this, and the time of the four requests that a fence needs.
const ALLOWANCE: f64 = 44.0;
const REQUESTS: f64 = 4.0;

pub(crate) async fn measure(table: &Table) {
    join_all([0.0, 0.7, 2.0].map(|seconds| at_speed(table, seconds))).await;
}

async fn at_speed(table: &Table, seconds: f64) {
    let (mut stage, captures) = (Stage::api_only().await, captures());
    stage.join(captures.len(), Protocol::Redfish).await;
    let mut unproven = Vec::new();
    for (index, capture) in captures.iter().enumerate() {
        let server = stage.server_mut(index);
        let spec = put_behind(server, capture).await;
        if spec.get("identity").is_some() {
            unproven.push(server.name.clone());
        }
        let (name, host) = (server.name.clone(), server.host(&spec));
        stage.admin.patch::<BareMetalHost>(&name, json!({"spec": host["spec"]})).await.unwrap();
    }
    // All hosts hang together, which must not count as a storm in a zone.
    let limits = json!({"maxUnhealthy": "100%", "hostsPerDay": "100%", "failureDomain": "none"});
    stage
        .govern(
            "all",
            json!({"limits": limits, "repair": {"silentFor": format!("{SILENT_FOR}s"), "stableFor": "1s"}}),
        )
        .await;
    let _controller = stage.replica("");
    let reboot = |host: &String| json!({"host": host, "type": "Reboot", "force": true});
    stage.create(unproven.iter().map(|host| manifest::ours("PowerAction", host, reboot(host)))).await;
    stage.until_healthy().await;
    until("every probe", async || {
        stage.cluster.list::<Host>().await.ok()?.iter().all(|host| host.status.probed.is_some()).then_some(())
    })
    .await;
    stage.fill(&stage.servers, 1).await;
    // Silence is timed from the last sign of life, which must be a heartbeat and not one of those probes.
    tokio::time::sleep(Duration::from_secs(12)).await;

    let results = join_all(stage.servers.iter().map(|server| fence(&stage, server, seconds))).await;
    let what = format!(
        "Hung, `silentFor: {SILENT_FOR}s`, {seconds} s a request, slowest of {} captures",
        captures.len()
    );
    let time = most(results.iter().map(|(time, _)| *time));
    table
        .add(row(format!("{what}: to the last deletion"), time, "s").at_most(ALLOWANCE + REQUESTS * seconds));
    let requests = most(results.iter().map(|(_, requests)| *requests as f64));
    table.add(row(format!("{what}: requests once `silentFor` is over"), requests, "").at_most(REQUESTS));
}

/// The seconds from the last heartbeat to the deletion of the pod, and the requests made after `silentFor`.
async fn fence(stage: &Stage, server: &Server, seconds: f64) -> (f64, usize) {
    let bmc = server.bmc.redfish().unwrap();
    bmc.set_fault(RedfishFault::OneAtATime, true);
    bmc.set_latency(Duration::from_secs_f64(seconds));
    let time = stage.time(server, Machine::hang, End::Emptied).await;
    let renewed: Timestamp = stage.cluster.node_lease(&server.name).await.unwrap().renewed.parse().unwrap();
    let fence = renewed + Duration::from_secs(SILENT_FOR)..renewed + Duration::from_secs_f64(time);
    (time, bmc.request_log().iter().filter(|request| fence.contains(&request.at)).count())
}
