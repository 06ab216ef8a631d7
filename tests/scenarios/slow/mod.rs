//! BMCs as slow as real ones.

use std::time::Duration;

use powerhand::{
    api::BareMetalHost,
    mock::{
        RedfishFault, Supply,
        Write::{ForceOff, On, Shutdown},
    },
    model::{
        Phase, Reason, Step,
        names::{HOLD, OUT_OF_SERVICE},
    },
};
use serde_json::json;

use crate::{fencing::hang_and_see_it_repaired, harness::World};

mod captures;
mod fallback;

scenarios!(embedded only, on each protocol: a_hung_node_is_repaired_at_five_seconds_a_request);
scenarios!(a_node_that_lost_power_is_evacuated_at_eight_seconds_a_request);
// The drivers' limits are in real time. At this speed a request takes over 5 s there too.
scenarios!(embedded only, at speed 5: a_hung_node_is_evacuated_at_the_slowest_speed_that_is_documented);
scenarios!(embedded only:
    a_bmc_that_is_slow_only_while_the_machine_is_off_turns_it_on,
    a_slow_reading_of_off_is_no_proof_once_the_port_answers,
    a_slow_bmc_is_still_checked_for_a_firmware_job,
    a_sick_node_is_rebooted_gracefully_through_a_slow_bmc,
    a_hold_stops_an_installer_that_is_being_armed,
);

impl World {
    /// Makes a BMC take this long over each request. Redfish serves one at a time, and has a slow handshake too.
    fn slow_down(&self, name: &str, seconds: u64) {
        let (bmc, latency) = (&self.server(name).bmc, Duration::from_secs(seconds));
        bmc.set_latency(latency);
        if let Some(redfish) = bmc.redfish() {
            redfish.set_fault(RedfishFault::OneAtATime, true);
            redfish.set_latency(latency * 3 / 4);
            redfish.set_handshake_latency(latency / 4);
        }
    }

    /// Returns just after a Redfish BMC has been asked for something more.
    async fn until_asked(&self, name: &str) {
        let asked = |world: &Self| world.server(name).bmc.redfish().unwrap().request_log().len();
        let before = asked(self);
        self.until("its BMC is asked", |world| asked(world) > before).await;
    }
}

async fn a_hung_node_is_repaired_at_five_seconds_a_request(world: &mut World) {
    world.start(3, json!({})).await;
    world.slow_down("node-1", 5);
    hang_and_see_it_repaired(world).await;
}

async fn a_node_that_lost_power_is_evacuated_at_eight_seconds_a_request(world: &mut World) {
    world.start(3, json!({})).await;
    world.deploy_movable("web", "node-1").await.unwrap();
    world.slow_down("node-1", 8);

    world.machine("node-1").lose_power();
    world.until_moved("web", "node-1").await;
    assert_eq!(world.writes("node-1"), []);
}

async fn a_hung_node_is_evacuated_at_the_slowest_speed_that_is_documented(world: &mut World) {
    world.start(3, json!({})).await;
    world.deploy_movable("web", "node-1").await.unwrap();
    world.slow_down("node-1", 29);

    world.machine("node-1").hang();
    world.until("its power is cut", |world| !world.writes("node-1").is_empty()).await;
    world.until_moved("web", "node-1").await;
    assert_eq!(world.writes("node-1"), [ForceOff]);
}

async fn a_bmc_that_is_slow_only_while_the_machine_is_off_turns_it_on(world: &mut World) {
    world.start(3, json!({"repair": {"backoff": {"initial": "20s", "max": "20s"}}})).await;
    world.machine("node-1").hang();
    world.until("it is off", |world| world.machine("node-1").state().supply == Supply::Off).await;
    world.slow_down("node-1", 16);

    world.until("it is turned on", |world| world.writes("node-1").contains(&On)).await;
    world.slow_down("node-1", 0);
    world.until_repaired("node-1").await;
    assert_eq!(world.writes("node-1"), [ForceOff, On]);
}

async fn a_slow_reading_of_off_is_no_proof_once_the_port_answers(world: &mut World) {
    world.start(3, json!({})).await;
    world.deploy_movable("web", "node-1").await.unwrap();
    world.server("node-1").bmc.set_latency(Duration::from_secs(28));
    world.machine("node-1").state().boot_time = Duration::from_secs(1);

    world.machine("node-1").lose_power();
    world.until_saying("node-1", Reason::Silent, "reads Off").await;
    // The second reading has seen Off too, and its answer is still on its way.
    world.until_asked("node-1").await;
    world.machine("node-1").start_by_hand();
    world.until_repaired("node-1").await;

    assert_eq!(world.first_tainted("node-1", OUT_OF_SERVICE), None);
    assert_eq!(world.runs_on("web").as_deref(), Some("node-1"));
}

async fn a_slow_bmc_is_still_checked_for_a_firmware_job(world: &mut World) {
    world.start(3, json!({})).await;
    world.server("node-1").bmc.redfish().unwrap().set_fault(RedfishFault::FirmwareJob, true);
    world.slow_down("node-1", 8);

    world.machine("node-1").hang();
    world.until_waiting("node-1", Reason::FirmwareJob).await;
    world.pass(60).await;
    assert_eq!(world.writes("node-1"), []);
}

async fn a_sick_node_is_rebooted_gracefully_through_a_slow_bmc(world: &mut World) {
    let sick = json!({"type": "KernelDeadlock", "status": "True", "for": "1s"});
    world.start(3, json!({"repair": {"conditions": [sick], "silentFor": "10m"}})).await;
    world.slow_down("node-1", 8);

    world.server("node-1").kubelet.set_condition("KernelDeadlock", "True");
    world.until("it is shut down", |world| !world.writes("node-1").is_empty()).await;
    world.server("node-1").kubelet.set_condition("KernelDeadlock", "False");
    world.until_repaired("node-1").await;
    assert_eq!(world.writes("node-1"), [Shutdown, On]);
}

async fn a_hold_stops_an_installer_that_is_being_armed(world: &mut World) {
    world.start(3, json!({})).await;
    let method = json!({"spec": {"reprovision": {"method": "Netboot"}}});
    world.admin.patch::<BareMetalHost>("node-1", method).await.unwrap();
    let action = world.act(json!({"host": "node-1", "type": "Reprovision", "force": true})).await;
    world.approve_reinstall("node-1").await;
    world.until("it is off", |world| world.machine("node-1").state().supply == Supply::Off).await;
    world.slow_down("node-1", 20);

    let is_arming = |world: &World| {
        let host = world.host("node-1");
        host.installer.is_some() && host.action.is_some_and(|run| run.step == Step::ArmInstaller)
    };
    world.until("its installer is being armed", is_arming).await;
    world.until_asked("node-1").await;
    world.annotate("node-1", HOLD, "wait").await;
    world.pass(10).await;
    // Arming that had not stopped would now finish at once.
    world.slow_down("node-1", 0);
    world.pass(50).await;
    assert_eq!(world.writes("node-1"), [ForceOff]);

    world.admin.annotate::<BareMetalHost>("node-1", HOLD, None).await.unwrap();
    assert_eq!(world.until_finished(&action).await, Phase::Succeeded);
    assert_eq!(world.machine("node-1").state().wipes, 1);
}
