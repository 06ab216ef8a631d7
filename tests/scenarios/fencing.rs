//! The main job: a dead node is fenced, its workloads move, and it comes back with its disks.

use std::time::Duration;

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::{ResourceExt, api::ApiResource};
use powerhand::{
    api::PowerRemediation,
    mock::{
        Supply,
        Write::{ForceOff, On, Shutdown},
    },
    model::{
        HostState, Power, Reason,
        names::{CONFIRM_OFF, OUT_OF_SERVICE, REBOOTING, RESUME},
    },
};
use serde_json::json;

use crate::harness::World;

scenarios!(on each protocol: a_hung_node_is_fenced_and_comes_back_with_its_disks);
scenarios!(
    nothing_moves_while_the_power_is_still_fading,
    a_node_that_lost_power_is_evacuated_and_left_off,
    a_node_that_lost_power_is_booted_if_the_policy_says_so,
    a_node_that_never_returns_is_parked_until_it_is_resumed,
    with_no_attempts_a_hung_node_is_fenced_and_parked,
    a_host_that_would_start_an_installer_is_fenced_and_not_booted,
    with_a_silent_bmc_nothing_moves_until_a_person_confirms,
);
scenarios!(embedded only:
    a_checkers_request_gets_a_hung_node_no_drain_and_no_shutdown,
    a_checkers_request_fences_a_hung_node_before_a_long_silent_for,
    a_graceful_repair_cuts_the_power_once_its_node_has_hung,
    boots_recorded_by_a_clock_that_was_ahead_count_for_one_day,
);

async fn a_hung_node_is_fenced_and_comes_back_with_its_disks(world: &mut World) {
    world.start(3, json!({})).await;
    hang_and_see_it_repaired(world).await;
}

async fn nothing_moves_while_the_power_is_still_fading(world: &mut World) {
    world.start(3, json!({})).await;
    world.machine("node-1").state().off_delay = (Duration::from_secs(10), Duration::from_secs(60));
    hang_and_see_it_repaired(world).await;
}

/// Hangs `node-1` of a started world, under a pod that can move and one that cannot.
pub(crate) async fn hang_and_see_it_repaired(world: &World) {
    const ADMINS: &str = "example.com/slow-disks";
    world.deploy_movable("web", "node-1").await.unwrap();
    world.deploy_database("db", "node-1").await.unwrap();
    world.taint("node-1", ADMINS, "PreferNoSchedule").await;
    world.pass(0).await;
    let (web, db) = (world.pod("web").unwrap(), world.pod("db").unwrap());
    let claim = || world.witness.get::<PersistentVolumeClaim>("default/data-db-0").unwrap().uid();
    let first_claim = claim();

    world.machine("node-1").hang();
    world.until_moved("web", "node-1").await;
    world.until_repaired("node-1").await;

    assert_eq!(world.writes("node-1"), [ForceOff, On]);
    assert_eq!(world.commanded(), ["node-1"]);
    let off = world.machine("node-1").state().last_off.unwrap();
    let replaced = |(_, pod): &(_, Pod)| pod.name_any() == "web-0" && pod.uid() != web.uid();
    let (moved, _) = world.witness.history::<Pod>().into_iter().find(replaced).unwrap();
    assert!(moved >= off, "the pod was replaced at {moved}, and the power went at {off}");

    world.until("the database is back", |world| world.runs_on("db").as_deref() == Some("node-1")).await;
    let new_db = world.pod("db").unwrap();
    assert_ne!(new_db.uid(), db.uid());
    let mut volumes = new_db.spec.unwrap().volumes.unwrap().into_iter();
    assert_eq!(volumes.find_map(|volume| volume.persistent_volume_claim).unwrap().claim_name, "data-db-0");
    assert_eq!(claim(), first_claim);

    assert!(world.first_tainted("node-1", OUT_OF_SERVICE).is_some());
    world.until("only the admin's taint is left", |world| world.taints("node-1") == [ADMINS]).await;
    assert!(!world.node("node-1").annotations().keys().any(|key| key.starts_with("powerhand.io/")));
    world.until("an Event tells of it", |world| world.events("node-1").contains(&"Evacuated".into())).await;
}

async fn a_node_that_lost_power_is_evacuated_and_left_off(world: &mut World) {
    // Finding a machine off waits neither for this, nor for Kubernetes to notice.
    world.start(3, json!({"repair": {"silentFor": "1h"}})).await;
    world.deploy_movable("web", "node-1").await.unwrap();

    world.machine("node-1").lose_power();
    world.until_moved("web", "node-1").await;
    world.until_state("node-1", HostState::Off).await;
    world.pass(40).await;

    assert_eq!(world.writes("node-1"), []);
    assert_eq!(world.host("node-1").power, Some(Power::Off));
    assert!(world.taints("node-1").contains(&OUT_OF_SERVICE.into()));
    world.until_waiting("node-1", Reason::FoundOff).await;
}

async fn a_node_that_lost_power_is_booted_if_the_policy_says_so(world: &mut World) {
    world.start(3, json!({"repair": {"whenFoundOff": "PowerOn"}})).await;
    world.deploy_movable("web", "node-1").await.unwrap();

    world.machine("node-1").lose_power();
    world.until_moved("web", "node-1").await;
    world.until_repaired("node-1").await;

    assert_eq!(world.writes("node-1"), [On]);
    world.until("its taints are gone", |world| world.taints("node-1").is_empty()).await;
}

async fn a_node_that_never_returns_is_parked_until_it_is_resumed(world: &mut World) {
    world.start(3, json!({"repair": {"bootTimeout": "30s"}})).await;
    world.machine("node-1").state().never_boots = true;

    world.machine("node-1").hang();
    world.until_state("node-1", HostState::Parked).await;
    assert_eq!(world.writes("node-1"), [ForceOff, On, ForceOff, On]);

    world.start_controller();
    world.until_leader_changes().await;
    world.pass(40).await;
    assert_eq!(world.host("node-1").state, Some(HostState::Parked));
    assert_eq!(world.machine("node-1").state().boots, 2);
    assert_eq!(world.machine("node-1").state().supply, Supply::On);
    assert!(world.taints("node-1").contains(&REBOOTING.into()));

    world.machine("node-1").state().never_boots = false;
    world.machine("node-1").state().boot_time = Duration::from_secs(2);
    world.annotate("node-1", RESUME, &world.host("node-1").incident.unwrap()).await;
    world.until_repaired("node-1").await;
    assert_eq!(world.writes("node-1")[4..], [ForceOff, On]);
}

async fn with_no_attempts_a_hung_node_is_fenced_and_parked(world: &mut World) {
    world.start(3, json!({"repair": {"attempts": 0}})).await;
    world.deploy_movable("web", "node-1").await.unwrap();

    world.machine("node-1").hang();
    world.until_moved("web", "node-1").await;
    world.until_state("node-1", HostState::Parked).await;
    world.pass(30).await;

    assert_eq!(world.writes("node-1"), [ForceOff]);
}

async fn a_host_that_would_start_an_installer_is_fenced_and_not_booted(world: &mut World) {
    world.start(3, json!({})).await;
    world.deploy_movable("web", "node-1").await.unwrap();
    world.machine("node-1").state().boot_target = Some("Pxe".into());

    world.machine("node-1").hang();
    world.until_moved("web", "node-1").await;
    let waiting = world.until_waiting("node-1", Reason::InstallerArmed).await;
    world.pass(70).await;

    assert!(waiting.message.contains("Pxe"), "{waiting:?}");
    assert_eq!(world.writes("node-1"), [ForceOff]);

    world.machine("node-1").state().boot_target = None;
    world.until_repaired("node-1").await;
    assert_eq!(world.writes("node-1"), [ForceOff, On]);
}

async fn with_a_silent_bmc_nothing_moves_until_a_person_confirms(world: &mut World) {
    world.start(3, json!({})).await;
    world.deploy_movable("web", "node-1").await.unwrap();

    world.server("node-1").bmc.set_silent(true);
    world.machine("node-1").lose_power();
    let waiting = world.until_waiting("node-1", Reason::NoProof).await;
    world.annotate("node-1", CONFIRM_OFF, "another-incident").await;
    world.pass(60).await;

    assert!(waiting.remedy.contains("confirm-off"), "{waiting:?}");
    assert_eq!(world.first_tainted("node-1", OUT_OF_SERVICE), None);
    assert_eq!(world.runs_on("web").as_deref(), Some("node-1"));

    world.powerhand(&["confirm-off", "node-1"]).await;
    world.until_moved("web", "node-1").await;
    assert_eq!(world.writes("node-1"), []);
}

async fn hang_and_report(world: &mut World, policy: serde_json::Value) {
    world.start(3, policy).await;
    world.deploy_movable("web", "node-1").await.unwrap();
    world.machine("node-1").hang();
    world.until_state("node-1", HostState::Suspect).await;
    let metadata = json!({"name": "node-1", "namespace": "default"});
    world
        .create(
            json!({"apiVersion": "powerhand.io/v1alpha1", "kind": "PowerRemediation", "metadata": metadata}),
        )
        .await;

    world.until_moved("web", "node-1").await;
    let requests = world.admin.api(Some("default"), &ApiResource::erase::<PowerRemediation>(&()));
    requests.delete("node-1", &Default::default()).await.unwrap();
    world.until_repaired("node-1").await;
    assert_eq!(world.writes("node-1"), [ForceOff, On]);
    assert!(!world.events("node-1").contains(&"Drained".into()));
}

async fn a_checkers_request_gets_a_hung_node_no_drain_and_no_shutdown(world: &mut World) {
    hang_and_report(world, json!({"repair": {"silentFor": "60s"}, "drain": {"shutdownTimeout": "1h"}})).await;
}

async fn a_checkers_request_fences_a_hung_node_before_a_long_silent_for(world: &mut World) {
    hang_and_report(world, json!({"repair": {"silentFor": "1h"}, "drain": {"shutdownTimeout": "60s"}})).await;
}

async fn a_graceful_repair_cuts_the_power_once_its_node_has_hung(world: &mut World) {
    let sick = json!({"type": "KernelDeadlock", "status": "True", "for": "1s"});
    world.start(3, json!({"repair": {"conditions": [sick]}, "drain": {"shutdownTimeout": "1h"}})).await;
    world.machine("node-1").state().shutdown_time = Duration::from_secs(3600);
    world.server("node-1").kubelet.set_condition("KernelDeadlock", "True");
    world.until("it is asked to shut down", |world| !world.writes("node-1").is_empty()).await;

    world.machine("node-1").hang();
    world.server("node-1").kubelet.set_condition("KernelDeadlock", "False");
    world.until_repaired("node-1").await;
    assert_eq!(world.writes("node-1"), [Shutdown, ForceOff, On]);
}

async fn boots_recorded_by_a_clock_that_was_ahead_count_for_one_day(world: &mut World) {
    world.start(1, json!({})).await;
    let ahead = world.clock.now() + Duration::from_secs(365 * 24 * 3600);
    world.write_host_status("node-1", json!({"recentBoots": [ahead]})).await;

    let counts_from_now =
        |world: &World| matches!(world.host("node-1").recent_boots[..], [at] if at <= world.clock.now());
    world.until("the boot counts from now", counts_from_now).await;
}
