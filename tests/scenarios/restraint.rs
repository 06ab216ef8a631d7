//! The times when a node looks dead and nothing must be done.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use powerhand::{
    mock::{Os, RedfishFault},
    model::{HostState, Reason, names::OUT_OF_SERVICE},
};
use serde_json::json;

use crate::harness::World;

scenarios!(
    a_bmc_that_says_off_is_not_believed_while_the_kubelets_port_answers,
    a_node_that_recovers_just_before_the_deadline_is_left_alone,
    a_host_that_a_person_turned_on_is_given_its_boot_time,
    a_host_that_a_person_reset_is_given_its_boot_time,
    four_of_ten_nodes_going_silent_together_is_a_storm,
    observe_mode_only_says_what_it_would_do,
);

const NOBODY: [&str; 0] = [];

async fn a_bmc_that_says_off_is_not_believed_while_the_kubelets_port_answers(world: &mut World) {
    world.start(3, json!({})).await;
    world.deploy_movable("web", "node-1").await.unwrap();

    let server = world.server("node-1");
    server.bmc.redfish().unwrap().set_fault(RedfishFault::LyingOff, true);
    server.kubelet.configure(|kubelet| kubelet.cut_off = true);
    world.until_waiting("node-1", Reason::BmcContradicted).await;
    world.pass(60).await;

    assert_eq!(world.host("node-1").state, Some(HostState::Unarmed));
    assert_eq!(world.first_tainted("node-1", OUT_OF_SERVICE), None);
    assert_eq!(world.runs_on("web").as_deref(), Some("node-1"));
    assert_eq!(world.commanded(), NOBODY);
}

async fn a_node_that_recovers_just_before_the_deadline_is_left_alone(world: &mut World) {
    world.start(3, json!({"repair": {"silentFor": "45s"}})).await;

    world.until_heartbeat("node-1").await;
    world.machine("node-1").hang();
    world.clock.sleep(Duration::from_secs(40)).await;
    world.machine("node-1").state().os = Os::Running;
    world.pass(30).await;

    assert!(world.events("node-1").contains(&"Suspect".into()), "the silence was noticed");
    assert_eq!(world.commanded(), NOBODY);
    world.until_state("node-1", HostState::Healthy).await;
    world.until("it has no taint", |world| world.taints("node-1").is_empty()).await;
}

async fn a_host_that_a_person_turned_on_is_given_its_boot_time(world: &mut World) {
    world.start(3, json!({"repair": {"bootTimeout": "5m"}})).await;
    world.machine("node-1").lose_power();
    world.until_state("node-1", HostState::Off).await;
    start_slowly_by_hand(world).await;
}

async fn a_host_that_a_person_reset_is_given_its_boot_time(world: &mut World) {
    world.start(3, json!({"repair": {"bootTimeout": "5m"}})).await;
    start_slowly_by_hand(world).await;
}

async fn start_slowly_by_hand(world: &World) {
    world.machine("node-1").state().boot_time = Duration::from_secs(70);
    world.machine("node-1").start_by_hand();
    world.until_repaired("node-1").await;

    assert_eq!(world.commanded(), NOBODY);
    world.until("it has no taint", |world| world.taints("node-1").is_empty()).await;
}

async fn four_of_ten_nodes_going_silent_together_is_a_storm(world: &mut World) {
    world.start(10, json!({})).await;

    world.servers[..4].iter().for_each(|server| server.machine.hang());
    world.until_waiting("node-1", Reason::Storm).await;
    world.pass(60).await;

    assert_eq!(world.commanded(), NOBODY);
    let waiting = world.until_waiting("node-1", Reason::Storm).await;
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let explained = words(&world.powerhand(&["explain", "node-1"]).await);
    assert!(waiting.remedy.contains("reboot") && waiting.remedy.contains("--force"), "{waiting:?}");
    assert!(explained.contains("Storm") && explained.contains(&words(&waiting.remedy)), "{explained}");
}

async fn observe_mode_only_says_what_it_would_do(world: &mut World) {
    world.start(4, json!({"mode": null, "limits": {"maxUnhealthy": "100%"}})).await;
    world.deploy_movable("web", "node-1").await.unwrap();
    world.deploy_database("db", "node-2").await.unwrap();
    world.pass(0).await;
    let began = world.witness.history::<Pod>().len();

    world.machine("node-1").hang();
    world.machine("node-2").lose_power();
    world.until_saying("node-1", Reason::ObserveMode, "would cut its power").await;
    world.until_saying("node-2", Reason::ObserveMode, "would evacuate it").await;
    world.pass(30).await;

    assert_eq!(world.commanded(), NOBODY);
    for (_, node) in world.witness.history::<Node>() {
        let text = json!(node).to_string();
        assert!(!text.contains("powerhand") && !text.contains(OUT_OF_SERVICE), "{text}");
    }
    for (_, pod) in &world.witness.history::<Pod>()[began..] {
        assert_eq!(pod.metadata.deletion_timestamp, None, "{}", pod.name_any());
    }
    assert_eq!(world.runs_on("web").as_deref(), Some("node-1"));
    assert_eq!(world.runs_on("db").as_deref(), Some("node-2"));
}
