//! Habits of particular firmware, and BMCs that are slow.

use std::time::Duration;

use powerhand::{
    clock::Clock,
    mock::{IpmiFault::*, IpmiMock, Machine, Write},
    model::{FaultKind, Purpose},
};

use super::{admin, all_sessions_close, armed, cycle, open, refusal, start, way};

#[tokio::test]
async fn a_suite_that_lacks_the_privilege_gives_way_to_the_other() {
    for fault in [InvalidRoleOnSuite17, Suite17OnlyReads] {
        let (machine, mock, bmc) = start(&[fault]).await;
        assert_eq!(bmc.read(Purpose::Enrol).await.unwrap().may_control, Some(true), "{fault:?}");
        cycle(&bmc).await;
        assert_eq!((machine.writes(), mock.state().failed_logins), (vec![Write::ForceOff, Write::On], 0));
    }
    let (_, _mock, bmc) = start(&[Suite17OnlyReads, OnlySuite17]).await;
    assert_eq!(bmc.read(Purpose::Enrol).await.unwrap().may_control, Some(false));
    let (_, _mock, bmc) = start(&[InvalidRoleOnSuite17, OnlySuite17]).await;
    assert_eq!(refusal(&bmc).await, FaultKind::Unsupported);
}

#[tokio::test]
async fn a_refusal_without_its_tag_shuts_the_gate() {
    for (username, faults, failures) in [
        ("nobody", &[UntaggedRefusals, OnlySuite17][..], 1),
        ("admin", &[UntaggedRefusals, OnlySuite17, DisabledAccount], 2),
    ] {
        let (_, mock, _) = start(faults).await;
        let bmc = open(way(&mock.address(), username, "secret"));
        for _ in 0..3 {
            assert_eq!(refusal(&bmc).await, FaultKind::LoginRefused, "{faults:?}");
        }
        assert_eq!(mock.state().failed_logins, failures, "{faults:?}");
    }
}

#[tokio::test]
async fn an_unspecified_error_means_absent_only_if_the_bmc_never_had_it() {
    let (machine, _mock, bmc) = start(&[GuidFails, BootOptionsFail]).await;
    let reading = bmc.read(Purpose::Boot).await.unwrap();
    assert_eq!((reading.identity.uuid, reading.next_boot.unwrap().armed), (None, vec![]));
    cycle(&bmc).await;
    assert_eq!(machine.writes(), [Write::ForceOff, Write::On]);

    for fault in [GuidFails, BootOptionsFail] {
        let (_, mock, bmc) = start(&[]).await;
        armed(&bmc).await;
        mock.set_fault(fault, true);
        assert_eq!(bmc.read(Purpose::Boot).await.unwrap_err().kind, FaultKind::Unreachable, "{fault:?}");
    }
}

#[tokio::test]
async fn boot_device_9_is_the_disk_on_supermicro_alone() {
    for (faults, target, expected) in [
        (&[SupermicroUefi][..], "Hdd", &[][..]),
        (&[SupermicroUefi], "Pxe", &["Pxe"]),
        (&[], "VirtualMedia", &["VirtualMedia"]),
    ] {
        let (machine, _mock, bmc) = start(faults).await;
        machine.state().boot_target = Some(target.into());
        machine.state().boot_target_persists = true;
        assert_eq!(armed(&bmc).await, expected, "{faults:?}");
    }
}

/// The driver's waits are in real time, so these BMCs are really this slow.
async fn cycle_slowly(millis: u64, faults: &[powerhand::mock::IpmiFault]) {
    let machine = Machine::new(Clock::real());
    let mock = IpmiMock::start(machine.clone(), ([127, 0, 0, 1], 0).into(), "admin", "secret").await.unwrap();
    mock.state().faults = faults.into();
    mock.state().session_slots = 4;
    mock.set_latency(Duration::from_millis(millis));
    cycle(&open(admin(&mock.address()))).await;
    assert_eq!(machine.writes(), [Write::ForceOff, Write::On], "{millis} {faults:?}");
    assert_eq!(mock.state().failed_logins, 0);
    all_sessions_close(&mock).await;
}

#[tokio::test]
async fn a_bmc_that_is_slower_than_the_first_waits_is_cycled_with_one_copy_of_each_command() {
    tokio::join!(cycle_slowly(2200, &[]), cycle_slowly(1700, &[OneAtATime]));
}

#[tokio::test]
#[ignore = "takes two minutes"]
async fn a_bmc_that_takes_five_seconds_for_each_datagram_is_cycled() {
    tokio::join!(
        cycle_slowly(5000, &[]),
        cycle_slowly(5000, &[OnlySuite17]),
        cycle_slowly(5000, &[OnlySuite3]),
        cycle_slowly(5000, &[OneAtATime]),
        cycle_slowly(3500, &[OneAtATime, OnlySuite17]),
    );
}
