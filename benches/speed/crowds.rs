//! Fencing in a large fleet, from the last heartbeat to the last deletion of a pod.

use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use powerhand::{
    mock::{Machine, Protocol, RedfishFault, fleet::SECRET},
    model::names,
};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    replica::Replica,
    stage::Stage,
    table::{Table, row},
};

/// A quarter of what the controller asks for, and under what its pools allow.
const DESCRIPTORS: f64 = 2048.0;

pub(crate) async fn measure(table: &Table, nodes: usize) {
    let mut stage = Stage::api_only().await;
    stage.join(nodes, Protocol::Redfish).await;
    let (full, rest) = stage.servers.split_at(2);
    let (rack, rest) = rest.split_at(40);
    let (bystanders, rest) = rest.split_at(9);
    let silent = &rest[..nodes / 2];
    stage.fill(full, 110).await;
    stage.fill(rack, 10).await;
    stage.fill(bystanders, 1).await;
    stage.govern("quick", json!({"repair": {"silentFor": "20s"}})).await;
    let controller = stage.replica("");
    stage.until_healthy().await;

    let add = |what: String, seconds, target: f64| {
        table.add(
            row(format!("{what}, among {nodes} nodes: to the last deletion"), seconds, "s").at_most(target),
        );
    };
    add("Power lost with 110 pods".into(), stage.time_emptying(&full[..1], Machine::lose_power).await, 18.0);
    add(
        "Hung with 110 pods, `silentFor: 20s`".into(),
        stage.time_emptying(&full[1..], Machine::hang).await,
        26.0,
    );
    add(
        "40 hosts with 10 pods each lose power together".into(),
        stage.time_emptying(rack, Machine::lose_power).await,
        21.0,
    );

    let mut peak = 0.0;
    let all = async {
        silent.iter().for_each(|server| server.bmc.redfish().unwrap().set_fault(RedfishFault::Hang, true));
        silent.iter().for_each(|server| server.machine.hang());
        sleep(Duration::from_secs(8)).await;
        let seconds = stage.time_emptying(&bystanders[..3], Machine::lose_power).await;
        add(
            format!(
                "Power lost just after {} nodes went silent, with BMCs that accept and never answer",
                silent.len()
            ),
            seconds,
            16.0,
        );
        sleep(Duration::from_secs(30)).await;
        let seconds = stage.time_emptying(&bystanders[3..6], Machine::lose_power).await;
        add("The same, a minute later".into(), seconds, 16.0);
        // A changed Secret has every BMC asked at once.
        let secret = format!("{}/{SECRET}", names::NAMESPACE);
        stage.admin.annotate::<Secret>(&secret, "changed", Some("now")).await.unwrap();
        let seconds = stage.time_emptying(&bystanders[6..], Machine::lose_power).await;
        add("The same, while every BMC is checked".into(), seconds, 16.0);
    };
    tokio::select! {
        () = all => {}
        () = count_descriptors(&controller, &mut peak) => {}
    }
    table.add(row("Peak resident memory meanwhile", controller.memory("VmHWM"), "MiB"));
    table.add(row("Most open files meanwhile", peak, "").at_most(DESCRIPTORS));
}

async fn count_descriptors(controller: &Replica, peak: &mut f64) {
    loop {
        *peak = controller.descriptors().max(*peak);
        sleep(Duration::from_millis(200)).await;
    }
}
