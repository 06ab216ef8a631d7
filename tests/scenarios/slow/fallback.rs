//! A slow Redfish service with IPMI as its fallback.

use std::net::Ipv4Addr;

use powerhand::{
    mock::{
        IpmiMock, Machine,
        Write::{ForceOff, On},
        fleet::{PASSWORD, SECRET},
    },
    model::{ConditionStatus, FALLBACK, Reason},
};
use serde_json::json;
use uuid::Uuid;

use crate::{fencing::hang_and_see_it_repaired, harness::World};

scenarios!(a_fallback_with_its_own_uuid_fences_when_the_primary_is_down);
scenarios!(embedded only:
    a_fallback_with_its_own_uuid_does_not_disarm_a_slow_host,
    a_slow_check_of_the_next_boot_is_not_answered_by_the_fallback,
    a_fallback_that_leads_to_another_node_is_never_used,
    a_fallback_with_another_uuid_at_another_address_is_never_used,
);

/// The primary way has a head start of 2 s in real time, which is 20 s on this clock.
const SLOWER_THAN_FALLBACK: u64 = 24;

impl World {
    /// Starts three servers. The fallback of the first leads to `machine`, by this host name.
    async fn start_with_fallback(
        &mut self,
        machine: impl FnOnce(&Self) -> Machine,
        guid: Option<Uuid>,
        host_name: &str,
    ) -> IpmiMock {
        self.join(3).await;
        let username = self.server("node-1").bmc.credentials().username;
        let ipmi = IpmiMock::start(machine(self), (Ipv4Addr::LOCALHOST, 0).into(), &username, PASSWORD)
            .await
            .unwrap();
        ipmi.state().guid = guid;
        let address = format!("ipmi://{host_name}:{}", ipmi.local_addr().port());
        self.enrol("node-1", json!({"fallbackBmc": {"address": address, "credentialsName": SECRET}})).await;
        self.enrol_all().await;
        self.govern(json!({})).await;
        self.start_controller();
        self.until_all_healthy().await;
        self.until("the fallback is checked", |world| world.host("node-1").condition(FALLBACK).is_some())
            .await;
        ipmi
    }

    async fn start_with_old_board(&mut self) -> IpmiMock {
        let own = |world: &Self| world.machine("node-1").clone();
        self.start_with_fallback(own, Some(Uuid::new_v4()), "127.0.0.1").await
    }

    /// Hangs `node-1` with its primary way down, and sees that no command goes by its fallback.
    async fn see_fallback_unused(&self, why: &str) {
        let condition = self.host("node-1").condition(FALLBACK).cloned().unwrap();
        assert!(
            condition.status == ConditionStatus::False && condition.message.contains(why),
            "{condition:?}"
        );

        self.server("node-1").bmc.set_silent(true);
        self.machine("node-1").hang();
        self.until_saying("node-1", Reason::BmcUnreachable, "not known to be this machine").await;
        self.pass(40).await;
        assert!(self.commanded().is_empty());

        self.server("node-1").bmc.set_silent(false);
        self.until_repaired("node-1").await;
        assert_eq!(self.commanded(), ["node-1"]);
    }
}

async fn a_fallback_with_its_own_uuid_fences_when_the_primary_is_down(world: &mut World) {
    let _ipmi = world.start_with_old_board().await;
    assert_eq!(world.host("node-1").condition(FALLBACK).unwrap().status, ConditionStatus::True);
    world.server("node-1").bmc.set_silent(true);
    world.start_controller();
    hang_and_see_it_repaired(world).await;
}

async fn a_fallback_with_its_own_uuid_does_not_disarm_a_slow_host(world: &mut World) {
    let ipmi = world.start_with_old_board().await;
    let checked = ipmi.state().datagrams;
    world.slow_down("node-1", SLOWER_THAN_FALLBACK);
    hang_and_see_it_repaired(world).await;

    assert!(ipmi.state().datagrams > checked, "the fallback was not asked");
    assert!(!world.events("node-1").contains(&"Disarmed".into()));
}

async fn a_slow_check_of_the_next_boot_is_not_answered_by_the_fallback(world: &mut World) {
    let _ipmi = world.start_with_old_board().await;
    world.machine("node-1").state().media = Some("http://127.0.0.1/installer.iso".into());
    world.slow_down("node-1", SLOWER_THAN_FALLBACK);

    world.machine("node-1").hang();
    world.until_saying("node-1", Reason::InstallerArmed, "VirtualMedia").await;
    assert_eq!(world.writes("node-1"), [ForceOff]);

    world.slow_down("node-1", 0);
    world.machine("node-1").state().media = None;
    world.until_repaired("node-1").await;
    assert_eq!(world.writes("node-1"), [ForceOff, On]);
}

async fn a_fallback_that_leads_to_another_node_is_never_used(world: &mut World) {
    let _ipmi = world.start_with_fallback(|world| world.machine("node-2").clone(), None, "127.0.0.1").await;
    world.see_fallback_unused("the Node node-2").await;
}

async fn a_fallback_with_another_uuid_at_another_address_is_never_used(world: &mut World) {
    let stranger = Machine::new(world.clock);
    let _ipmi = world.start_with_fallback(|_| stranger.clone(), None, "localhost").await;
    world.see_fallback_unused("use the same host name").await;
    assert_eq!(stranger.writes(), []);
}
