//! A second way to the same machine, and who waits for whom.

use powerhand::{
    bmc::{Access, Bmc},
    clock::Clock,
    mock::{RedfishFault::*, RedfishOptions, RedfishServer, Write},
    model::{Arming, Command, FaultKind, Identity, Power, Purpose},
};

use super::{Rig, fault, way};

async fn two_ways(clock: Clock) -> (Rig, RedfishServer, Bmc) {
    let rig = Rig::start(clock, RedfishOptions::default()).await;
    let second = RedfishServer::start(rig.machine.clone(), RedfishOptions::default()).await.unwrap();
    let bmc = rig.connector.open(Access { fallback: Some(way(&second)), ..way(&rig.server).into() }).unwrap();
    let identity = Identity { uuid: Some(rig.machine.state().uuid.to_string()), ..Identity::default() };
    bmc.set_arming(Some(&Arming { identity, fallback: None, basis: String::new() }));
    (rig, second, bmc)
}

#[tokio::test]
async fn a_fence_goes_by_the_fallback_and_stays_there_when_the_primary_is_down() {
    for down in [Silent, Hang] {
        let (rig, _second, bmc) = two_ways(Clock::real()).await;
        rig.server.set_fault(down, true);
        assert!(bmc.read(Purpose::Power).await.unwrap().used_fallback);
        rig.server.set_fault(down, false);
        bmc.send(Command::ForceOff).await.unwrap();
        assert_eq!(rig.server.requests(), 0);
        let reading = bmc.read(Purpose::Power).await.unwrap();
        assert_eq!((reading.power, reading.used_fallback), (Power::Off, true));
        assert_eq!(rig.machine.writes(), [Write::ForceOff]);
    }
}

#[tokio::test]
async fn the_primary_is_taken_again_after_a_while_or_when_the_fallback_fails() {
    for (speed, fallback_fails) in [(1000, false), (1, true)] {
        let (rig, second, bmc) = two_ways(Clock::fast(speed)).await;
        rig.server.set_fault(Silent, true);
        bmc.read(Purpose::Power).await.unwrap();
        rig.server.set_fault(Silent, false);
        second.set_fault(Silent, fallback_fails);
        if !fallback_fails {
            rig.clock.sleep(std::time::Duration::from_secs(125)).await;
        }
        let asked = rig.server.requests();
        // Whichever answers first, the primary way must have been asked.
        bmc.read(Purpose::Power).await.unwrap();
        assert!(rig.server.requests() > asked);
    }
}

#[tokio::test]
async fn a_refused_login_is_not_hidden_by_the_fallback() {
    let (rig, second, bmc) = two_ways(Clock::real()).await;
    rig.server.set_password("changed");
    assert_eq!(bmc.read(Purpose::Enrol).await.unwrap_err().kind, FaultKind::LoginRefused);
    assert_eq!(second.requests(), 0);
}

#[tokio::test]
async fn a_command_never_changes_its_way_but_the_next_read_does() {
    let (rig, second, bmc) = two_ways(Clock::real()).await;
    assert!(!bmc.read(Purpose::Power).await.unwrap().used_fallback);
    rig.server.set_fault(LostReply, true);
    assert_eq!(bmc.send(Command::ForceOff).await.unwrap_err().kind, FaultKind::OutcomeUnknown);
    assert_eq!(second.requests(), 0);
    assert!(bmc.read(Purpose::Power).await.unwrap().used_fallback);

    // The next boot is still read by the primary way, and the command that follows goes by the other.
    rig.server.set_fault(BootNext, true);
    let reading = bmc.read(Purpose::Boot).await.unwrap();
    assert_eq!((reading.used_fallback, reading.next_boot.unwrap().armed), (true, vec!["BootNext".into()]));
    bmc.send(Command::On).await.unwrap();
}

#[tokio::test]
async fn a_check_of_the_next_boot_that_fails_in_part_is_not_left_to_the_fallback() {
    let (rig, second, bmc) = two_ways(Clock::real()).await;
    rig.server.set_fault(BrokenManager, true);
    bmc.read(Purpose::Boot).await.unwrap_err();
    assert_eq!(second.requests(), 0);
}

#[tokio::test]
async fn when_both_ways_fail_both_are_named() {
    let (rig, second, bmc) = two_ways(Clock::real()).await;
    rig.server.set_fault(Silent, true);
    second.set_password("changed");
    let fault = fault(&bmc).await;
    assert_eq!(fault.kind, FaultKind::Unreachable);
    assert!(
        fault.message.contains("cannot connect") && fault.message.contains("fallbackBmc: the BMC refused"),
        "{fault}"
    );
}

#[tokio::test]
async fn a_routine_check_that_hangs_gives_way() {
    let rig = Rig::with(&[StalledReply]).await;
    let urgent = async {
        while rig.server.requests() == 0 {
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
        rig.server.set_fault(StalledReply, false);
        rig.power().await
    };
    let (routine, power) = tokio::join!(rig.bmc.read(Purpose::Routine), urgent);
    assert!(matches!(routine.unwrap_err().kind, FaultKind::Deferred(_)));
    assert_eq!(power, Power::On);
}

#[tokio::test]
async fn a_handle_and_its_calls_are_small_and_can_move_between_threads() {
    fn size(call: impl Future + Send) -> usize {
        size_of_val(&call)
    }
    let Rig { bmc, .. } = Rig::with(&[]).await;
    let approval = super::approval(powerhand::model::InstallMethod::Netboot);
    let sizes = [
        size_of::<Bmc>(),
        size(bmc.read(Purpose::Power)),
        size(bmc.send(Command::On)),
        size(bmc.event_log()),
        size(bmc.arm_installer(&approval)),
        size(bmc.clear_installer(approval.installer().method)),
        size(bmc.close()),
    ];
    assert!(sizes.iter().all(|size| *size <= 1024), "{sizes:?}");
}

#[tokio::test]
async fn a_check_that_hangs_gives_way_to_a_command() {
    let rig = Rig::with(&[]).await;
    rig.power().await;
    rig.server.set_fault(StalledReply, true);
    let (read, sent) = tokio::join!(biased; rig.bmc.read(Purpose::Boot), rig.bmc.send(Command::ForceOff));
    assert!(matches!(read.unwrap_err().kind, FaultKind::Deferred(_)));
    assert_eq!((sent, rig.machine.writes()), (Ok(()), vec![Write::ForceOff]));
}

#[tokio::test]
async fn no_read_comes_between_a_command_and_its_reading() {
    let rig = Rig::with(&[]).await;
    let turn = rig.bmc.reserve().await;
    let command = async move {
        turn.read(Purpose::Power).await.unwrap();
        turn.send(Command::ForceOff).await.unwrap();
    };
    let (power, ()) = tokio::join!(biased; rig.power(), command);
    assert_eq!(power, Power::Off);
}
