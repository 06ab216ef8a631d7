//! Certificates, redirects and the limits on replies.

use powerhand::{
    bmc::certificate_of,
    clock::Clock,
    mock::{CertificateKind, CertificateKind::*, RedfishFault::*, RedfishOptions},
    model::{BmcSpec, FaultKind, Power, Purpose},
};

use super::{Rig, fault, way};

async fn presenting(certificate: CertificateKind, tls12_only: bool) -> Rig {
    Rig::start(Clock::real(), RedfishOptions { certificate, tls12_only, ..Default::default() }).await
}

fn insecure(spec: &mut BmcSpec) {
    (spec.certificate_sha256, spec.disable_certificate_verification) = (Option::None, true);
}

fn trusting(pem: &str) -> impl FnOnce(&mut BmcSpec) {
    move |spec| (spec.certificate_sha256, spec.ca_bundle) = (Option::None, Some(pem.into()))
}

#[tokio::test]
async fn every_factory_certificate_works_under_a_pin_or_unchecked() {
    for kind in [Valid, Expired, WrongName, Authority, Version1] {
        for tls12_only in [false, true] {
            let rig = presenting(kind, tls12_only).await;
            for bmc in [&rig.bmc, &rig.open(insecure)] {
                let reading =
                    bmc.read(Purpose::Power).await.unwrap_or_else(|fault| panic!("{kind:?}: {fault}"));
                assert_eq!(reading.certificate_sha256.unwrap(), rig.server.fingerprint());
            }
        }
    }
}

#[tokio::test]
async fn a_copied_certificate_without_its_key_gets_no_request() {
    for tls12_only in [false, true] {
        let rig = presenting(WrongKey, tls12_only).await;
        assert_eq!(fault(&rig.bmc).await.kind, FaultKind::Unreachable);
        assert_eq!(rig.server.requests(), 0);
    }
}

#[tokio::test]
async fn a_certificate_that_fails_its_check_is_named_and_gets_no_request() {
    let other = presenting(Valid, false).await;
    for (kind, why) in [(Valid, ""), (Expired, "expired"), (WrongName, "another host"), (Authority, "")] {
        let rig = presenting(kind, false).await;
        let mut cases = vec![
            (rig.open(|spec| spec.certificate_sha256 = Option::None), ""),
            (rig.open(trusting(other.server.ca_pem())), ""),
            (
                rig.open(|spec| spec.certificate_sha256 = other.server.spec().certificate_sha256),
                other.server.fingerprint(),
            ),
        ];
        cases.extend((kind != Valid).then(|| (rig.open(trusting(rig.server.ca_pem())), why)));
        for (bmc, expected) in cases {
            let fault = fault(&bmc).await;
            assert_eq!(fault.kind, FaultKind::Certificate { found: rig.server.fingerprint().into() });
            assert!(fault.message.contains(expected), "{fault}");
        }
        let origin = format!("https://{}", rig.server.socket()).parse().unwrap();
        assert_eq!(certificate_of(&origin).await.unwrap(), rig.server.fingerprint());
        assert_eq!(rig.server.requests(), 0);
    }
}

#[tokio::test]
async fn bundles_and_pins_work_as_people_paste_them() {
    let (rig, other) = (presenting(Valid, false).await, presenting(Valid, false).await);
    let bundle =
        format!("\u{feff}{}# ours\n{}", other.server.ca_pem(), rig.server.ca_pem()).replace('\n', "\r\n");
    let pairs: Vec<String> = rig
        .server
        .fingerprint()
        .as_bytes()
        .chunks(2)
        .map(|pair| String::from_utf8_lossy(pair).to_uppercase())
        .collect();
    for bmc in [rig.open(trusting(&bundle)), rig.open(|spec| spec.certificate_sha256 = Some(pairs.join(":")))]
    {
        assert_eq!(bmc.read(Purpose::Power).await.unwrap().power, Power::On);
    }
}

#[tokio::test]
async fn trust_settings_that_cannot_mean_what_they_say_are_refused_at_once() {
    let rig = presenting(Valid, false).await;
    type Change = fn(&mut BmcSpec);
    let wrong: [(Change, &str); 5] = [
        (|spec| spec.certificate_sha256 = Some("3fa9".into()), "64 hex digits"),
        (|spec| trusting("not PEM")(spec), "in PEM"),
        (|spec| spec.disable_certificate_verification = true, "choose one"),
        (|spec| spec.address = spec.address.replace("redfish", "redfish+http"), "plain HTTP"),
        (|spec| spec.address = "telnet://127.0.0.1".into(), "bad BMC address"),
    ];
    for (change, expected) in wrong {
        let mut way = way(&rig.server);
        change(&mut way.spec);
        let fault = rig.connector.open(way.into()).err().unwrap();
        assert!(fault.message.contains(expected), "{fault}");
    }
}

#[tokio::test]
async fn plain_http_works_only_when_asked_for() {
    let rig = presenting(None, false).await;
    assert_eq!(rig.power().await, Power::On);
    let fault = fault(&rig.open(|spec| spec.address = spec.address.replace("+http", ""))).await;
    assert!(fault.message.contains("redfish+http://"), "{fault}");
}

#[tokio::test]
async fn a_redirect_to_another_origin_is_not_followed() {
    let rig = Rig::with(&[RedirectsElsewhere]).await;
    assert!(fault(&rig.bmc).await.message.contains("points to https://localhost"));
    assert_eq!(rig.server.requests(), 1);
}

#[tokio::test]
async fn a_reply_that_is_huge_endless_deep_or_not_json_is_refused() {
    for (bad, expected) in [
        (HugeReply, "larger than 2 MiB"),
        (EndlessReply, "larger than 2 MiB"),
        (DeepReply, "recursion limit"),
        (NotJson, "not usable JSON"),
    ] {
        let fault = fault(&Rig::with(&[bad]).await.bmc).await;
        assert_eq!(fault.kind, FaultKind::Unreachable);
        assert!(fault.message.contains(expected), "{bad:?}: {fault}");
    }
}

#[tokio::test]
async fn a_bmc_that_stalls_at_any_stage_is_given_up() {
    let (hung, stalled, deaf) =
        (Rig::with(&[Hang]).await, Rig::with(&[StalledReply]).await, Rig::with(&[HangOnCommand]).await);
    deaf.power().await;
    let (hung, stalled, deaf) = tokio::join!(
        fault(&hung.bmc),
        fault(&stalled.bmc),
        deaf.bmc.send(powerhand::model::Command::ForceOff)
    );
    assert_eq!(
        [hung.kind, stalled.kind, deaf.unwrap_err().kind],
        [FaultKind::Unreachable, FaultKind::Unreachable, FaultKind::OutcomeUnknown]
    );
}

#[tokio::test]
async fn flaws_in_other_fields_hide_neither_power_nor_identity_nor_an_installer() {
    for flaw in [GarbageSerial, SloppyJson] {
        let rig = Rig::with(&[flaw]).await;
        rig.machine.state().boot_target = Some("Pxe".into());
        let first = rig.read(powerhand::model::Purpose::Enrol).await;
        assert_eq!(first.identity.uuid, Some(rig.machine.state().uuid.to_string()), "{flaw:?}");
        assert_eq!((first.power, rig.armed().await), (Power::On, vec!["Pxe".into()]), "{flaw:?}");
        rig.bmc.send(powerhand::model::Command::ForceOff).await.unwrap();
        let later = rig.read(powerhand::model::Purpose::Power).await;
        assert_eq!((later.power, later.identity), (Power::Off, first.identity), "{flaw:?}");
    }
}
