//! The real binary as the controller, in real time, driven by its own commands.

use std::time::Duration;

use futures::TryStreamExt;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{
    Api,
    runtime::{WatchStreamExt, watcher},
};
use powerhand::{
    mock::Write::{ForceOff, On},
    model::{HostState, Reason, names},
};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::harness::World;

scenarios!(at speed 1:
    the_binary_does_the_main_job_and_stops_cleanly,
    a_restarted_container_frees_the_lease_of_its_own_pod_and_no_other,
);

async fn the_binary_does_the_main_job_and_stops_cleanly(world: &mut World) {
    world.join(4).await;
    world.servers.iter().for_each(|server| server.machine.state().boot_time = Duration::from_secs(1));
    world.enrol_all().await;
    world.govern(json!({"repair": {"stableFor": "1s"}, "limits": {"maxUnhealthy": "100%"}})).await;
    world.deploy_movable("web", "node-1").await.unwrap();
    world.deploy_movable("queue", "node-2").await.unwrap();

    let mut controller =
        world.spawn(&["run", "--listen", "127.0.0.1:0", "--log-format", "json", "--log-level", "debug"]);
    world.until_all_healthy().await;
    let first_line: Value = serde_json::from_str(controller.log().lines().next().unwrap()).unwrap();
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    for path in ["healthz", "readyz"] {
        let answer =
            http.get(format!("http://{}/{path}", first_line["listen"].as_str().unwrap())).send().await;
        assert_eq!(answer.unwrap().status(), 200, "{path}");
    }

    // Three things at once, since real time is slow: a hang, a loss of power and BMC, and a person's reboot.
    world.machine("node-1").hang();
    world.server("node-2").bmc.set_silent(true);
    world.machine("node-2").lose_power();

    world.powerhand(&["hold", "node-3", "--reason", "new disks"]).await;
    world.until_state("node-3", HostState::Held).await;
    assert!(world.powerhand(&["explain", "node-3"]).await.contains("new disks"));
    world.powerhand(&["resume", "node-3"]).await;
    world.until_state("node-3", HostState::Healthy).await;
    world.powerhand(&["reboot", "--force", "node-3"]).await;
    assert_eq!(world.writes("node-3"), [ForceOff, On]);

    world.until_waiting("node-2", Reason::NoProof).await;
    assert!(world.powerhand(&["explain", "node-2"]).await.contains("powerhand confirm-off node-2"));
    assert_eq!(world.runs_on("queue").as_deref(), Some("node-2"));
    world.powerhand(&["confirm-off", "node-2"]).await;
    world.until_moved("queue", "node-2").await;

    world.until_moved("web", "node-1").await;
    world.until_repaired("node-1").await;
    assert_eq!(world.writes("node-1"), [ForceOff, On]);
    assert_eq!(world.commanded(), ["node-1", "node-3"]);
    let status = world.try_powerhand(&["status"]).await.stdout;
    assert!(status.contains("node-2"), "{status}");

    controller.signal("TERM").await;
    assert_eq!(controller.wait().await.code(), Some(0));
    let lines: Vec<Value> =
        controller.log().lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    assert!(lines.iter().any(|line| line["host"] == "node-1"));
    assert_eq!(lines.last().unwrap()["message"], "stopped");
}

async fn a_restarted_container_frees_the_lease_of_its_own_pod_and_no_other(world: &mut World) {
    let start = |pod: Uuid| world.spawn(&["run", "--listen=127.0.0.1:0", &format!("--pod-uid={pod}")]);
    let leases = Api::<Lease>::namespaced(world.admin.client(), names::NAMESPACE);
    let mut changes = std::pin::pin!(watcher(leases, watcher::Config::default()).applied_objects());
    let mut next_holder = async || {
        let change = tokio::time::timeout(Duration::from_secs(60), changes.try_next()).await.unwrap();
        change.unwrap().and_then(|lease| lease.spec?.holder_identity)
    };
    let pod = Uuid::new_v4();
    let mut leader = start(pod);
    let mut first = None;
    while !first.as_ref().is_some_and(|holder: &String| holder.contains(&pod.to_string())) {
        first = next_holder().await;
    }

    let _standby = start(Uuid::new_v4());
    for _renewal in 0..2 {
        assert_eq!(next_holder().await, first);
    }

    leader.signal("KILL").await;
    leader.wait().await;
    let _restarted = start(pod);
    let mut next = first.clone();
    while next == first {
        next = next_holder().await;
    }
    // A Lease that runs out passes straight to its next holder.
    assert_eq!(next, None);
    assert!(next_holder().await.is_some());
}
