//! The IPMI driver against our mock.

mod quirks;
mod relay;
mod simulators;

use std::time::Duration;

use powerhand::{
    bmc::{Access, Bmc, Connector, Endpoint},
    clock::Clock,
    mock::{IpmiFault, IpmiMock, Machine, MockBmc, Os, Protocol, Write},
    model::{BmcSpec, Command, Credentials, FaultKind, InstallMethod, MachineId, Power, Purpose},
};

use self::relay::{Fate, LATE, Relay};
use crate::approval;

fn way(address: &str, username: &str, password: &str) -> Endpoint {
    Endpoint {
        spec: BmcSpec { address: address.into(), ..Default::default() },
        credentials: Credentials {
            username: username.into(),
            password: password.into(),
            alternate_password: None,
            kg: None,
        },
    }
}

fn admin(address: &str) -> Endpoint {
    way(address, "admin", "secret")
}

fn open(way: Endpoint) -> Bmc {
    Connector::new(Clock::real(), None).open(way.into()).unwrap()
}

async fn start(faults: &[IpmiFault]) -> (Machine, IpmiMock, Bmc) {
    let machine = Machine::new(Clock::fast(1000));
    let mock = IpmiMock::start(machine.clone(), ([127, 0, 0, 1], 0).into(), "admin", "secret").await.unwrap();
    mock.state().faults = faults.into();
    let bmc = open(admin(&mock.address()));
    (machine, mock, bmc)
}

async fn power(bmc: &Bmc) -> Power {
    bmc.read(Purpose::Power).await.unwrap().power
}

async fn armed(bmc: &Bmc) -> Vec<String> {
    bmc.read(Purpose::Boot).await.unwrap().next_boot.unwrap().armed
}

async fn refusal(bmc: &Bmc) -> FaultKind {
    bmc.read(Purpose::Power).await.unwrap_err().kind
}

async fn eventually(what: &str, holds: impl Fn() -> bool) {
    for _ in 0..2000 {
        if holds() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("never: {what}");
}

async fn all_sessions_close(mock: &IpmiMock) {
    eventually("every session is closed", || mock.state().open_sessions() == 0).await;
}

/// Off and on, each read back.
async fn cycle(bmc: &Bmc) {
    assert_eq!(power(bmc).await, Power::On);
    for (command, expected) in [(Command::ForceOff, Power::Off), (Command::On, Power::On)] {
        bmc.send(command).await.unwrap();
        assert_eq!(power(bmc).await, expected);
    }
    bmc.close().await;
}

#[tokio::test]
async fn every_kind_of_bmc_is_identified_and_cycled_in_one_session() {
    use IpmiFault::*;
    for fault in [OnlySuite3, OnlySuite17, SilentOnSuite17, BadChecksums, ReversedGuid, BusyOnce] {
        let (machine, mock, bmc) = start(&[fault]).await;
        let identity = bmc.read(Purpose::Power).await.unwrap().identity;
        assert_eq!(identity.machine_id(), MachineId::parse(&machine.state().uuid.to_string()), "{fault:?}");
        cycle(&bmc).await;
        assert_eq!(machine.writes(), [Write::ForceOff, Write::On], "{fault:?}");
        let state = mock.state();
        assert_eq!((state.logins, state.open_sessions()), (1, 0), "{fault:?}");
    }
}

#[tokio::test]
async fn a_read_takes_six_round_trips_once_the_suite_is_known() {
    let (_, mock, bmc) = start(&[IpmiFault::OnlySuite3]).await;
    for expected in [7, 6] {
        power(&bmc).await;
        bmc.close().await;
        assert_eq!(std::mem::take(&mut mock.state().datagrams), expected);
    }
}

#[tokio::test]
async fn a_pinned_suite_is_the_only_one_and_encryption_cannot_be_talked_away() {
    let (_, mock, _) = start(&[IpmiFault::OnlySuite3]).await;
    let pinned = |suite| {
        let mut way = admin(&mock.address());
        way.spec.cipher_suite = Some(suite);
        Connector::new(Clock::real(), None).open(way.into())
    };
    assert_eq!(power(&pinned(3).unwrap()).await, Power::On);
    assert_eq!(refusal(&pinned(17).unwrap()).await, FaultKind::Unsupported);
    assert!(pinned(0).is_err());

    let (_, mock, bmc) = start(&[IpmiFault::ChoosesNoEncryption]).await;
    assert!(bmc.read(Purpose::Power).await.unwrap_err().message.contains("other algorithms"));
    assert_eq!(mock.state().logins, 0);
    all_sessions_close(&mock).await;
}

#[tokio::test]
async fn a_wrong_login_fails_once_and_leaves_no_session() {
    for (username, password) in [("admin", "hunter2"), ("nobody", "secret")] {
        let (_, mock, _) = start(&[]).await;
        let bmc = open(way(&mock.address(), username, password));
        for _ in 0..3 {
            let fault = bmc.read(Purpose::Enrol).await.unwrap_err();
            assert_eq!(fault.kind, FaultKind::LoginRefused);
            assert!(!fault.message.contains(password));
        }
        all_sessions_close(&mock).await;
        assert_eq!(mock.state().failed_logins, 1);
    }
}

#[tokio::test]
async fn a_login_that_no_bmc_could_hold_is_not_tried() {
    let (_, mock, _) = start(&[]).await;
    let mut bad_key = admin(&mock.address());
    bad_key.credentials.kg = Some("0xabc".into());
    let (long_name, long_password) = ("n".repeat(17), "p".repeat(21));
    for way in
        [way(&mock.address(), &long_name, "secret"), way(&mock.address(), "admin", &long_password), bad_key]
    {
        assert_eq!(refusal(&open(way)).await, FaultKind::NoCredentials);
    }
    assert_eq!(mock.state().datagrams, 0);
}

#[tokio::test]
async fn the_bmc_key_is_taken_as_text_or_hex_and_a_missing_one_is_named() {
    let (_, mock, without) = start(&[]).await;
    mock.state().kg = Some(b"key".into());
    for kg in ["key", "0x6b6579", "0x6B65790000"] {
        let mut way = admin(&mock.address());
        way.credentials.kg = Some(kg.into());
        cycle(&open(way)).await;
    }
    let fault = without.read(Purpose::Power).await.unwrap_err();
    assert!(fault.kind == FaultKind::LoginRefused && fault.message.contains("kg"), "{fault:?}");
}

#[tokio::test]
async fn an_account_that_can_only_read_is_found_out_at_enrolment() {
    for faults in [&[][..], &[IpmiFault::GrantsAnyRoleAtLogin]] {
        let (machine, mock, bmc) = start(faults).await;
        for (privilege, may_control) in [(3, true), (2, false)] {
            mock.state().privilege = privilege;
            assert_eq!(bmc.read(Purpose::Enrol).await.unwrap().may_control, Some(may_control));
        }
        assert_eq!(bmc.send(Command::ForceOff).await.unwrap_err().kind, FaultKind::Forbidden);
        assert_eq!((machine.writes(), mock.state().failed_logins), (vec![], 0));
    }
}

#[tokio::test]
async fn a_routine_check_tries_the_password_even_while_a_session_is_open() {
    let (_, mock, bmc) = start(&[]).await;
    power(&bmc).await;
    mock.state().password = "changed".into();
    assert_eq!(bmc.read(Purpose::Routine).await.unwrap_err().kind, FaultKind::LoginRefused);
}

#[tokio::test]
async fn only_a_command_that_may_have_acted_has_an_unknown_outcome() {
    use IpmiFault::*;
    for (fault, command, kind, writes) in [
        (Busy, Command::ForceOff, FaultKind::Busy(None), 0),
        (ActsButReportsTimeout, Command::ForceOff, FaultKind::OutcomeUnknown, 1),
        (LostCommandReply, Command::Shutdown, FaultKind::OutcomeUnknown, 1),
        (BadChecksums, Command::Reset, FaultKind::Unsupported, 0),
    ] {
        let (machine, mock, bmc) = start(&[fault]).await;
        assert_eq!(bmc.send(command).await.unwrap_err().kind, kind);
        assert_eq!(machine.writes().len(), writes, "{fault:?}");
        all_sessions_close(&mock).await;
    }
    let (_, _mock, bmc) = start(&[RefusesSameState]).await;
    bmc.send(Command::On).await.unwrap();
}

#[tokio::test]
async fn a_power_off_whose_first_copy_is_late_is_unknown_and_cannot_cut_the_next_boot() {
    let (machine, mock, _) = start(&[]).await;
    let relay = Relay::to(mock.local_addr()).await;
    let bmc = open(admin(&relay.address));
    armed(&bmc).await;
    relay.spoil_request(0, Fate::Late);
    assert_eq!(bmc.send(Command::ForceOff).await.unwrap_err().kind, FaultKind::OutcomeUnknown);
    bmc.send(Command::On).await.unwrap();
    tokio::time::sleep(LATE).await;
    assert_eq!(machine.writes(), [Write::ForceOff, Write::On]);
}

#[tokio::test]
async fn spoilt_and_replayed_replies_never_give_a_wrong_state() {
    let (_, mock, _) = start(&[]).await;
    mock.state().session_slots = 200;
    relay::check_spoilt_replies(mock.local_addr()).await;
    relay::check_replayed_replies(mock.local_addr()).await;
}

#[tokio::test]
async fn a_status_that_is_cut_short_is_not_off_and_what_is_absent_is_no_fault() {
    let (_, _mock, bmc) = start(&[IpmiFault::ShortStatus]).await;
    assert_eq!(refusal(&bmc).await, FaultKind::Unreachable);

    let (_, _mock, bmc) = start(&[IpmiFault::NoGuid, IpmiFault::NoBootOptions]).await;
    let reading = bmc.read(Purpose::Boot).await.unwrap();
    assert_eq!((reading.identity.uuid, reading.next_boot.unwrap().armed), (None, vec![]));
}

#[tokio::test]
async fn sessions_close_when_idle_dropped_cancelled_or_timed_out() {
    let (_, mock, bmc) = start(&[]).await;
    let idle = Connector::new(Clock::fast(100), None).open(admin(&mock.address()).into()).unwrap();
    power(&idle).await;
    all_sessions_close(&mock).await;
    power(&bmc).await;
    drop(bmc);
    all_sessions_close(&mock).await;

    // The caller gives up while each reply after the first is awaited.
    for lost in 1..5 {
        let relay = Relay::to(mock.local_addr()).await;
        relay.spoil_reply(lost, Fate::Dropped);
        let bmc = open(admin(&relay.address));
        tokio::select! {
            result = bmc.read(Purpose::Power) => panic!("{result:?}"),
            () = eventually("the reply is lost", || relay.has_struck()) => {}
        }
        all_sessions_close(&mock).await;
    }

    mock.set_fault(IpmiFault::SilentInSession, true);
    assert_eq!(refusal(&open(admin(&mock.address()))).await, FaultKind::Unreachable);
    all_sessions_close(&mock).await;
}

#[tokio::test]
async fn a_full_session_table_is_busy_and_a_command_with_no_login_never_acts() {
    let (_, mock, bmc) = start(&[]).await;
    mock.state().session_slots = 0;
    assert_eq!(refusal(&bmc).await, FaultKind::Busy(None));
    mock.set_fault(IpmiFault::Silent, true);
    assert_eq!(bmc.send(Command::ForceOff).await.unwrap_err().kind, FaultKind::Unreachable);
}

#[tokio::test]
async fn an_approved_netboot_installs_once_even_after_the_flags_would_have_lapsed() {
    let (machine, mock, bmc) = start(&[]).await;
    bmc.send(Command::ForceOff).await.unwrap();
    bmc.arm_installer(&approval(InstallMethod::Netboot)).await.unwrap();
    machine.clock().sleep(Duration::from_secs(90)).await;
    assert_eq!(armed(&bmc).await, ["Pxe"]);
    bmc.send(Command::On).await.unwrap();
    eventually("it is installed", || machine.state().os == Os::Running).await;
    assert!(armed(&bmc).await.is_empty());
    bmc.clear_installer(InstallMethod::Netboot).await.unwrap();
    cycle(&bmc).await;
    assert_eq!((machine.state().wipes, mock.state().keeps_boot_flags), (1, false));
}

#[tokio::test]
async fn clearing_removes_our_netboot_and_nobody_elses_override() {
    let (machine, mock, bmc) = start(&[]).await;
    bmc.arm_installer(&approval(InstallMethod::Netboot)).await.unwrap();
    bmc.clear_installer(InstallMethod::Netboot).await.unwrap();
    assert_eq!(machine.state().boot_target, None);
    for (target, persists) in [("Pxe", true), ("Cd", false), ("BiosSetup", false)] {
        machine.state().boot_target = Some(target.into());
        machine.state().boot_target_persists = persists;
        bmc.clear_installer(InstallMethod::Netboot).await.unwrap();
        assert_eq!(armed(&bmc).await, [target]);
    }
    mock.set_fault(IpmiFault::IgnoresBootFlags, true);
    for method in [InstallMethod::Netboot, InstallMethod::VirtualMedia] {
        assert_eq!(bmc.arm_installer(&approval(method)).await.unwrap_err().kind, FaultKind::Unsupported);
    }
}

#[tokio::test]
async fn the_event_log_gives_its_last_five_entries() {
    for faults in [&[][..], &[IpmiFault::SparseEventIds]] {
        let (machine, _mock, bmc) = start(faults).await;
        power(&bmc).await;
        assert!(bmc.event_log().await.is_empty());
        (0..8).for_each(|_| machine.hang());
        machine.lose_power();
        let log = bmc.event_log().await;
        assert_eq!(log.len(), 5, "{log:?}");
        assert!(log[0].contains("Memory 0x05: Uncorrectable ECC"), "{log:?}");
        assert!(log[4].contains("Z Power Supply 0x09"), "{log:?}");
    }
}

#[tokio::test]
async fn ipmi_fences_a_machine_whose_web_server_hangs() {
    let (machine, mock, _) = start(&[]).await;
    let web = MockBmc::start(Protocol::Redfish, machine.clone()).await.unwrap();
    let primary = Endpoint { spec: web.spec(), credentials: web.credentials() };
    let access = Access { fallback: Some(admin(&mock.address())), ..primary.into() };
    let bmc = Connector::new(Clock::real(), None).open(access).unwrap();
    let enrolled = bmc.read(Purpose::Enrol).await.unwrap();
    web.set_silent(true);
    let reading = bmc.read(Purpose::Power).await.unwrap();
    assert!(reading.used_fallback && enrolled.identity.is_still(&reading.identity));
    cycle(&bmc).await;
    assert_eq!(machine.writes(), [Write::ForceOff, Write::On]);
}
