//! The login gate, the second password, sessions and the account's rights.

use futures::future::join_all;
use powerhand::{
    bmc::{Access, Bmc, LOGIN_PAUSE},
    clock::Clock,
    mock::{Machine, RedfishFault, RedfishFault::*, RedfishOptions, Write, fleet::eventually},
    model::{Command, FaultKind, LoginMethod, Purpose, login_pause},
};

use super::{Rig, fault, way};

/// The pause after a refusal takes a real minute here, far longer than any test.
async fn rig(faults: &[RedfishFault]) -> Rig {
    Rig::start(Clock::fast(10), RedfishOptions { faults: faults.into(), ..Default::default() }).await
}

fn access(rig: &Rig, password: &str, alternate: Option<&str>) -> Access {
    let mut way = way(&rig.server);
    way.credentials.password = password.into();
    way.credentials.alternate_password = alternate.map(Into::into);
    way.into()
}

fn open(rig: &Rig, password: &str, alternate: Option<&str>) -> Bmc {
    rig.connector.open(access(rig, password, alternate)).unwrap()
}

fn with_session(rig: &Rig) -> Bmc {
    rig.open(|spec| spec.login = Some(LoginMethod::Session))
}

#[tokio::test]
async fn a_wrong_password_costs_one_login_for_all_hosts_and_a_corrected_one_works_at_once() {
    let rig = rig(&[Lockout, HtmlErrors]).await;
    let hosts: Vec<Bmc> = (0..20).map(|_| open(&rig, "wrong-secret", None)).collect();
    for fault in join_all(hosts.iter().map(fault)).await {
        assert_eq!(fault.kind, FaultKind::LoginRefused);
        assert!(!fault.message.contains("wrong-secret"));
    }
    assert!(hosts[0].event_log().await.is_empty());
    drop(hosts);
    // The refusal outlives its hosts, however many others come and go.
    (0..100).for_each(|n| drop(open(&rig, &format!("unused-{n}"), None)));
    assert_eq!(fault(&open(&rig, "wrong-secret", None)).await.kind, FaultKind::LoginRefused);
    assert_eq!(rig.server.requests(), 1);
    rig.power().await;
}

#[tokio::test]
async fn a_refused_password_is_tried_again_after_the_pause() {
    let rig = Rig::start(Clock::fast(2000), RedfishOptions::default()).await;
    let bmc = open(&rig, "next", None);
    assert_eq!(fault(&bmc).await.kind, FaultKind::LoginRefused);
    rig.server.set_password("next");
    rig.clock.sleep(LOGIN_PAUSE + std::time::Duration::from_secs(5)).await;
    bmc.read(Purpose::Power).await.unwrap();
}

#[tokio::test]
async fn a_spurious_refusal_is_retried_and_the_command_acts_once() {
    let rig = rig(&[]).await;
    rig.power().await;
    rig.server.set_fault(SpuriousRefusal, true);
    rig.bmc.send(Command::ForceOff).await.unwrap();
    assert_eq!((rig.machine.writes(), rig.server.failed_logins()), (vec![Write::ForceOff], 1));
}

#[tokio::test]
async fn a_password_that_stops_working_never_reaches_three_failures() {
    for alternate in [None, Some("also-wrong")] {
        let rig = rig(&[Lockout]).await;
        let bmc = open(&rig, "mock-password", alternate);
        bmc.read(Purpose::Power).await.unwrap();
        rig.server.set_password("changed");
        for _ in 0..5 {
            assert_eq!(fault(&bmc).await.kind, FaultKind::LoginRefused);
        }
        assert_eq!(bmc.send(Command::ForceOff).await.unwrap_err().kind, FaultKind::LoginRefused);
        assert_eq!(rig.server.failed_logins(), 2);
        open(&rig, "changed", None).read(Purpose::Power).await.unwrap();
    }
}

#[tokio::test]
async fn a_rotation_between_a_read_and_a_command_still_fences() {
    let rig = rig(&[Lockout]).await;
    let bmc = open(&rig, "new", Some("mock-password"));
    for _ in 0..3 {
        assert!(bmc.read(Purpose::Power).await.unwrap().used_alternate);
    }
    assert_eq!(rig.server.failed_logins(), 1);
    rig.server.set_password("new");
    bmc.send(Command::ForceOff).await.unwrap();
    assert!(!bmc.read(Purpose::Power).await.unwrap().used_alternate);
    assert_eq!((rig.machine.writes(), rig.server.failed_logins()), (vec![Write::ForceOff], 2));
}

#[tokio::test]
async fn the_password_that_worked_before_a_restart_is_tried_first() {
    let rig = rig(&[]).await;
    let access = Access { prefer_alternate: true, ..access(&rig, "new", Some("mock-password")) };
    assert!(rig.connector.open(access).unwrap().read(Purpose::Power).await.unwrap().used_alternate);
    assert_eq!(rig.server.failed_logins(), 0);
}

#[tokio::test]
async fn a_demand_for_a_new_password_is_no_wrong_password() {
    let rig = rig(&[PasswordChangeRequired]).await;
    let fault = fault(&rig.bmc).await;
    assert_eq!(fault.kind, FaultKind::Forbidden);
    assert!(fault.message.contains("must be changed"), "{fault}");
    rig.server.set_fault(PasswordChangeRequired, false);
    rig.power().await;
}

#[tokio::test]
async fn the_account_s_right_to_reset_is_read_where_it_shows() {
    for (faults, may) in [
        (&[][..], Some(true)),
        (&[ReadOnlyAccount], Some(false)),
        (&[PowerOnlyAccount], Some(true)),
        (&[CustomRole], Some(true)),
        (&[CustomRole, ReadOnlyAccount], Some(false)),
        (&[AccountsHidden], None),
    ] {
        let rig = rig(faults).await;
        for purpose in [Purpose::Enrol, Purpose::Routine] {
            assert_eq!(rig.read(purpose).await.may_control, may, "{faults:?}");
        }
        let sent = rig.bmc.send(Command::ForceOff).await.map_err(|fault| fault.kind);
        assert_eq!(sent, if may == Some(false) { Err(FaultKind::Forbidden) } else { Ok(()) });
    }
}

#[tokio::test]
async fn a_right_that_is_withdrawn_shows_in_the_next_routine_check() {
    let rig = rig(&[]).await;
    rig.read(Purpose::Enrol).await;
    rig.server.set_fault(ReadOnlyAccount, true);
    assert_eq!(rig.read(Purpose::Routine).await.may_control, Some(false));
}

#[tokio::test]
async fn hosts_on_one_bmc_share_one_session_which_is_renewed_and_closed() {
    for faults in
        [&[NoBasicLogin, StrictRequests][..], &[SessionLinkInBody], &[BareRoot], &[RedirectsToSlash]]
    {
        let rig = rig(faults).await;
        let mut hosts = Vec::new();
        for _ in 0..10 {
            let spec = rig.server.add(Machine::new(rig.clock));
            hosts.push(rig.open(|own| (own.address, own.login) = (spec.address, Some(LoginMethod::Session))));
        }
        for _ in 0..2 {
            rig.server.expire_sessions();
            join_all(hosts.iter().map(|bmc| bmc.read(Purpose::Power)))
                .await
                .into_iter()
                .for_each(|read| _ = read.unwrap());
            assert_eq!(rig.server.sessions(), 1, "{faults:?}");
        }
        hosts[0].send(Command::ForceOff).await.unwrap();
        join_all(hosts.iter().map(Bmc::close)).await;
        assert_eq!((rig.server.sessions(), rig.server.failed_logins()), (0, 0), "{faults:?}");
    }
}

#[tokio::test]
async fn a_session_ends_even_if_its_handle_is_only_dropped() {
    let rig = rig(&[]).await;
    let bmc = with_session(&rig);
    bmc.read(Purpose::Power).await.unwrap();
    assert_eq!(rig.server.sessions(), 1);
    drop(bmc);
    let ended = async {
        while rig.server.sessions() > 0 {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(std::time::Duration::from_secs(30), ended).await.unwrap();
}

#[tokio::test]
async fn the_basic_login_opens_no_session_and_a_wrong_session_login_is_tried_once() {
    let rig = rig(&[]).await;
    rig.power().await;
    assert_eq!(rig.server.sessions(), 0);
    let mut access = access(&rig, "wrong", None);
    access.primary.spec.login = Some(LoginMethod::Session);
    assert_eq!(fault(&rig.connector.open(access).unwrap()).await.kind, FaultKind::LoginRefused);
    assert_eq!(rig.server.failed_logins(), 1);
}

#[tokio::test]
async fn a_session_that_is_refused_for_another_reason_does_not_shut_the_gate() {
    for refusal in [SessionsFull, RefusesHostName] {
        let rig = rig(&[refusal]).await;
        let address = rig.server.address().replace("127.0.0.1", "localhost");
        let bmc = rig.open(|spec| (spec.address, spec.login) = (address, Some(LoginMethod::Session)));
        assert_ne!(fault(&bmc).await.kind, FaultKind::LoginRefused);
        rig.server.set_fault(refusal, false);
        bmc.read(Purpose::Power).await.unwrap();
    }
}

#[tokio::test]
async fn a_wrong_password_that_gets_403_costs_one_login_and_its_alternate_is_tried() {
    for (faults, login) in [
        (&[ForbidsWrongLogin][..], LoginMethod::Basic),
        (&[ForbidsWrongLogin, HtmlErrors], LoginMethod::Basic),
        (&[ForbidsWrongLogin], LoginMethod::Session),
    ] {
        let rig = rig(faults).await;
        let open = |alternate| {
            let mut access = access(&rig, "wrong", alternate);
            access.primary.spec.login = Some(login);
            rig.connector.open(access).unwrap()
        };
        let bmc = open(None);
        for _ in 0..3 {
            assert_eq!(fault(&bmc).await.kind, FaultKind::LoginRefused, "{faults:?}");
        }
        assert_eq!(rig.server.failed_logins(), 1);

        // The password changes again between a read and its command.
        let bmc = open(Some("mock-password"));
        assert!(bmc.read(Purpose::Power).await.unwrap().used_alternate);
        rig.server.set_password("wrong");
        bmc.send(Command::ForceOff).await.unwrap();
        assert_eq!(rig.machine.writes(), [Write::ForceOff]);
    }
}

#[tokio::test]
async fn a_403_for_a_good_login_keeps_its_cause_and_tries_no_other_password() {
    for (faults, cause) in [
        (&[NoPrivileges][..], "the right"),
        (&[PasswordChangeRequired], "must be changed"),
        (&[ReadOnlyAccount], "the right"),
        (&[ReadOnlyAccount, HtmlErrors], "the right"),
    ] {
        for login in [LoginMethod::Basic, LoginMethod::Session] {
            let rig = rig(faults).await;
            let mut access = access(&rig, "mock-password", Some("other"));
            access.primary.spec.login = Some(login);
            let bmc = rig.connector.open(access).unwrap();
            for _ in 0..3 {
                let fault = match bmc.read(Purpose::Power).await {
                    Ok(_) => bmc.send(Command::ForceOff).await.unwrap_err(),
                    Err(fault) => fault,
                };
                assert!(
                    fault.kind == FaultKind::Forbidden && fault.message.contains(cause),
                    "{faults:?}: {fault}"
                );
            }
            assert_eq!(rig.server.failed_logins(), 0, "{faults:?}");
        }
    }
}

#[tokio::test]
async fn the_pause_grows_until_it_outlasts_a_lock_out_of_an_hour() {
    let options = RedfishOptions { faults: vec![LongLockout], ..Default::default() };
    let rig = Rig::start(Clock::fast(2000), options).await;
    for stranger in ["a", "b", "c"] {
        fault(&open(&rig, stranger, None)).await;
    }
    eventually("the login to work", async || Ok(rig.bmc.read(Purpose::Power).await.ok())).await.unwrap();
    let failures = rig.server.failed_logins() - 3;
    assert!(failures <= 4, "{failures}");
    let tries: Vec<_> = rig.server.request_log().iter().skip(3).map(|request| request.at).collect();
    for refusals in 1..=failures {
        assert!(tries[refusals] >= tries[refusals - 1] + login_pause(refusals as u32), "{tries:?}");
    }

    // A success starts the count again.
    rig.server.set_fault(LongLockout, false);
    rig.server.set_password("changed");
    assert_eq!(fault(&rig.bmc).await.kind, FaultKind::LoginRefused);
    rig.server.set_password("mock-password");
    rig.clock.sleep(LOGIN_PAUSE + std::time::Duration::from_secs(5)).await;
    rig.power().await;
}
