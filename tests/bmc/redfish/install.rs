//! Netboot and VirtualMedia, checked on the machine's disk.

use powerhand::{
    clock::Clock,
    mock::{RedfishFault::*, RedfishOptions, Write},
    model::{
        FaultKind,
        InstallMethod::{HetznerRescue, Netboot, VirtualMedia},
    },
};

use super::{IMAGE, Rig, approval};

#[tokio::test]
async fn an_installer_is_armed_once_and_runs_once() {
    for faults in
        [&[][..], &[PendingBoot], &[RequiresIfMatch], &[StrictRequests], &[MediaByPatch, MediaUnderManager]]
    {
        for (method, writes) in [(Netboot, 1), (VirtualMedia, 2)] {
            let rig = Rig::with(faults).await;
            for _ in 0..2 {
                assert_eq!(rig.bmc.arm_installer(&approval(method)).await, Ok(()), "{faults:?} {method:?}");
            }
            assert_eq!(rig.machine.writes().len(), writes, "{faults:?} {method:?}");
            assert!(rig.armed().await.iter().all(|target| method.targets().contains(&target.as_str())));
            rig.machine.start_by_hand();
            rig.machine.start_by_hand();
            assert_eq!(rig.machine.state().wipes, 1, "{faults:?} {method:?}");
        }
    }
}

#[tokio::test]
async fn a_cleared_installer_never_runs_even_if_another_process_armed_it() {
    for faults in [&[][..], &[PendingBoot], &[OverrideStaysEnabled], &[MediaByPatch]] {
        for method in [Netboot, VirtualMedia] {
            let rig = Rig::with(faults).await;
            rig.bmc.arm_installer(&approval(method)).await.unwrap();
            let successor = rig.open(|_| {});
            successor.clear_installer(method).await.unwrap();
            let writes = rig.machine.writes();
            successor.clear_installer(method).await.unwrap();
            assert_eq!(rig.machine.writes(), writes);
            assert!(rig.armed().await.is_empty(), "{faults:?} {method:?}");
            rig.machine.start_by_hand();
            assert_eq!(rig.machine.state().wipes, 0);
        }
    }
}

#[tokio::test]
async fn clearing_leaves_other_people_s_settings() {
    let rig = Rig::with(&[]).await;
    rig.machine.state().media = Some("http://127.0.0.1/theirs.iso".into());
    for (target, persists) in [("Pxe", true), ("BiosSetup", false)] {
        rig.machine.state().boot_target = Some(target.into());
        rig.machine.state().boot_target_persists = persists;
        rig.bmc.clear_installer(Netboot).await.unwrap();
    }
    let fault = rig.bmc.arm_installer(&approval(VirtualMedia)).await.unwrap_err();
    assert!(fault.message.contains("another image"), "{fault}");
    rig.bmc.clear_installer(VirtualMedia).await.unwrap();
    assert_eq!(rig.machine.writes(), []);
}

#[tokio::test]
async fn an_override_that_would_last_is_taken_back() {
    let rig = Rig::with(&[NoOneTimeBoot]).await;
    let fault = rig.bmc.arm_installer(&approval(Netboot)).await.unwrap_err();
    assert!(fault.message.contains("no one-time boot"), "{fault}");
    assert_eq!(rig.machine.state().boot_target, None);
}

#[tokio::test]
async fn a_change_that_is_accepted_and_ignored_is_a_failure() {
    let options = RedfishOptions { faults: vec![IgnoresCommands], ..Default::default() };
    let rig = Rig::start(Clock::fast(1000), options).await;
    for method in [Netboot, VirtualMedia] {
        let fault = rig.bmc.arm_installer(&approval(method)).await.unwrap_err();
        assert!(fault.message.contains("does not show it"), "{fault}");
    }
    assert_eq!(
        rig.machine.writes(),
        [Write::BootTarget(Some("Pxe".into())), Write::Media(Some(IMAGE.into()))]
    );
    rig.machine.state().boot_target = Some("Pxe".into());
    assert_eq!(rig.bmc.clear_installer(Netboot).await.unwrap_err().kind, FaultKind::Busy(None));
}

#[tokio::test]
async fn a_method_that_the_bmc_lacks_writes_nothing() {
    let rig = Rig::with(&[MediaUnlicensed]).await;
    for method in [VirtualMedia, HetznerRescue] {
        assert_eq!(rig.bmc.arm_installer(&approval(method)).await.unwrap_err().kind, FaultKind::Unsupported);
        rig.bmc.clear_installer(method).await.unwrap();
    }
    assert_eq!(rig.machine.writes(), []);
}

#[tokio::test]
async fn an_insert_gets_the_parameters_that_the_bmc_asks_for_and_no_others() {
    for faults in [
        &[StrictRequests, MediaNeedsProtocol][..],
        &[StrictRequests, MediaNeedsMethod],
        &[StrictRequests, MediaNeedsLogin],
        &[MediaNeedsProtocol, MediaNeedsMethod, MediaNeedsLogin, RequiresIfMatch],
    ] {
        let rig = Rig::with(faults).await;
        assert_eq!(rig.bmc.arm_installer(&approval(VirtualMedia)).await, Ok(()), "{faults:?}");
        assert_eq!(
            rig.machine.writes(),
            [Write::Media(Some(IMAGE.into())), Write::BootTarget(Some("Cd".into()))]
        );
    }
}
