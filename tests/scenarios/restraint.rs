//! The times when a node looks dead and nothing must be done.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use powerhand::{
    mock::{Os, RedfishFault},
    model::{HostState, Phase, Reason, names::OUT_OF_SERVICE},
};
use serde_json::json;

use crate::harness::{POLICY, World};

scenarios!(
    a_bmc_that_says_off_is_not_believed_while_the_kubelets_port_answers,
    a_node_that_recovers_just_before_the_deadline_is_left_alone,
    a_host_that_a_person_turned_on_is_given_its_boot_time,
    a_host_that_a_person_reset_is_given_its_boot_time,
    four_of_ten_nodes_going_silent_together_is_a_storm,
    observe_mode_only_says_what_it_would_do,
);
scenarios!(a_node_that_returns_by_itself_is_unavailable_until_it_is_stable);
scenarios!(embedded only:
    a_node_that_reboots_between_two_heartbeats_is_unavailable_until_it_is_stable,
    one_dead_node_is_no_storm_while_the_heartbeats_of_the_others_are_held_up,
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

async fn a_node_that_returns_by_itself_is_unavailable_until_it_is_stable(world: &mut World) {
    world.start(3, json!({"repair": {"silentFor": "1h", "stableFor": "60s"}})).await;
    world.machine("node-1").hang();
    world.until_state("node-1", HostState::Suspect).await;
    let action = world.act(json!({"host": "node-2", "type": "Reboot"})).await;
    world.until_waiting("node-2", Reason::Budget).await;

    let back = world.clock.now();
    world.machine("node-1").state().os = Os::Running;
    see_next_reboot_wait(world, &action, back).await;
}

async fn a_node_that_reboots_between_two_heartbeats_is_unavailable_until_it_is_stable(world: &mut World) {
    world.start(3, json!({"repair": {"silentFor": "1h", "stableFor": "60s"}})).await;
    let (machine, back) = (world.machine("node-1"), world.clock.now());
    machine.state().boot_time = Duration::from_secs(1);
    world.until_heartbeat("node-1").await;
    machine.lose_power();
    machine.start_by_hand();
    world.until_repaired("node-1").await;

    let action = world.act(json!({"host": "node-2", "type": "Reboot"})).await;
    see_next_reboot_wait(world, &action, back).await;
}

async fn see_next_reboot_wait(world: &World, action: &str, back: jiff::Timestamp) {
    assert_eq!(world.until_finished(action).await, Phase::Succeeded);
    let (shut_down, _) = world.machine("node-2").state().writes[0];
    assert!(
        shut_down >= back + Duration::from_secs(60),
        "node-1 was back at {back}, and node-2 went at {shut_down}"
    );
}

async fn one_dead_node_is_no_storm_while_the_heartbeats_of_the_others_are_held_up(world: &mut World) {
    world.start(3, json!({})).await;
    // Long enough to be overdue, and too short for Kubernetes to give them up, as when an API server dies.
    let others = || world.servers[1..].iter().map(|server| &server.kubelet);
    others().for_each(|kubelet| kubelet.configure(|kubelet| kubelet.cut_off = true));
    world.machine("node-1").hang();
    world.clock.sleep(Duration::from_secs(25)).await;
    others().for_each(|kubelet| kubelet.configure(|kubelet| kubelet.cut_off = false));
    world.until_repaired("node-1").await;

    assert!(!world.events(POLICY).contains(&"Storm".into()));
    assert_eq!(world.commanded(), ["node-1"]);
}
