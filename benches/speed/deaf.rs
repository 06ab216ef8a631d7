//! A node loses power, and every open connection to the API server goes deaf in the same moment.

use std::time::Duration;

use kube::config::Kubeconfig;
use powerhand::mock::{Machine, Protocol};
use serde_json::json;
use uuid::Uuid;

use crate::{
    line::{Line, over_a_line},
    replica::Replica,
    stage::{Stage, until},
    table::{Table, most, row},
    watch::End,
};

/// How long after a heartbeat each node dies. At 9.5 s the outage covers the moment when it becomes overdue.
const MOMENTS: [Duration; 2] = [Duration::ZERO, Duration::from_millis(9500)];

pub(crate) async fn measure(table: &Table) {
    let mut stage = Stage::whole().await;
    // Enough stay up for this to be no storm.
    stage.join(MOMENTS.len() * 6, Protocol::Redfish).await;
    stage.joined().await.unwrap();
    stage.govern("usual", json!({})).await;
    let doomed = &stage.servers[..MOMENTS.len()];
    for server in doomed {
        stage.deploy_movable(&format!("on-{}", server.name), &server.name).await.unwrap();
        // A pod must not move to a node that is dead too.
        stage.plane.kubectl(&["taint", "node", &server.name, "doomed=true:NoSchedule"]);
    }
    let config: Kubeconfig = stage.plane.service_account();
    let (config, line) = over_a_line(config).await;
    let _controller = Replica::start(config.path(), "", Uuid::new_v4());
    stage.until_healthy().await;

    let mut times = Vec::new();
    for (server, moment) in doomed.iter().zip(MOMENTS) {
        let renewed = async || stage.cluster.node_lease(&server.name).await.unwrap().renewed;
        let before = renewed().await;
        until("a heartbeat", async || Some(renewed().await).filter(|now| *now != before)).await;
        tokio::time::sleep(moment).await;
        let fail = |machine: &Machine| {
            line.send_replace(Line::DeafAndEveryThird);
            machine.lose_power();
        };
        times.push(stage.time(server, fail, End::Moved(&format!("on-{}-0", server.name))).await);
    }
    let what = "Power lost as every connection to the API server goes deaf: to the pod bound elsewhere";
    table.add(row(what, most(times), "s").at_most(20.0));
}
