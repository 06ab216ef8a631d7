//! Hosts that were described wrongly.

use k8s_openapi::api::core::v1::Secret;
use kube::api::ApiResource;
use powerhand::{
    api::BareMetalHost,
    mock::{
        Write::{ForceOff, On},
        fleet::{PASSWORD, eventually, manifest},
    },
    model::{
        ARMED, ConditionStatus, HostState, Reason,
        names::{NAMESPACE, OUT_OF_SERVICE},
    },
};
use serde_json::json;

use crate::harness::{Cluster, World};

scenarios!(
    hosts_with_swapped_bmcs_are_not_armed,
    a_bad_host_says_what_is_wrong_and_stops_no_other,
    a_corrected_secret_takes_effect_at_once,
);

/// Waits until a host is not armed for this reason, and returns the message of its condition.
async fn until_unarmed(world: &World, host: &str, reason: Reason) -> String {
    let message = |world: &World| {
        let status = world.host(host);
        let armed = status.condition(ARMED).filter(|_| status.state == Some(HostState::Unarmed))?;
        (armed.status == ConditionStatus::False && json!(reason) == armed.reason)
            .then(|| armed.message.clone())
    };
    world.until_some(&format!("{host} is unarmed for {reason:?}"), message).await
}

async fn hosts_with_swapped_bmcs_are_not_armed(world: &mut World) {
    world.join(3).await;
    world.enrol("node-1", world.server("node-2").host(&json!({}))["spec"].clone()).await;
    world.enrol("node-2", world.server("node-1").host(&json!({}))["spec"].clone()).await;
    world.enrol_all().await;
    world.govern(json!({"limits": {"maxUnhealthy": "100%"}})).await;
    world.start_controller();
    until_unarmed(world, "node-1", Reason::IdentityMismatch).await;
    until_unarmed(world, "node-2", Reason::IdentityMismatch).await;

    // The BMC that stands for the hung node now reads Off.
    world.machine("node-1").hang();
    world.machine("node-2").lose_power();
    world.act(json!({"host": "node-1", "type": "Reboot", "force": true})).await;
    world.pass(60).await;

    assert!(world.commanded().is_empty());
    assert_eq!(world.first_tainted("node-1", OUT_OF_SERVICE), None);
    assert_eq!(world.host("node-3").state, Some(HostState::Healthy));
}

async fn a_bad_host_says_what_is_wrong_and_stops_no_other(world: &mut World) {
    world.join(7).await;
    world.witness.keep_secret("not-the-password");
    world.create(manifest::secret("outdated", "admin", "not-the-password")).await;
    world.enrol("node-2", json!({"bmc": {"credentialsName": "absent"}})).await;
    world.enrol("node-3", json!({"bmc": {"credentialsName": "outdated"}})).await;
    world.enrol("node-4", json!({"bmc": {"address": "telnet://127.0.0.1"}})).await;
    world.enrol("node-5", json!({"bmc": {"certificateSha256": "ab".repeat(32)}})).await;
    world.server("node-6").bmc.set_silent(true);
    let malformed = world.admin.create(world.server("node-7").host(&json!({"maxBackoff": "soon"}))).await;
    world.enrol_all().await;
    world.govern(json!({})).await;
    world.start_controller();

    let fingerprint = world.server("node-5").bmc.redfish().unwrap().fingerprint();
    for (host, reason, cause) in [
        ("node-2", Reason::NoCredentials, "absent"),
        ("node-3", Reason::LoginRefused, "refused"),
        ("node-4", Reason::BmcUnsupported, "telnet"),
        ("node-5", Reason::CertificateRejected, fingerprint),
        ("node-6", Reason::BmcUnreachable, "127.0.0.1"),
    ] {
        let message = until_unarmed(world, host, reason).await;
        assert!(message.contains(cause), "{host}: {message}");
    }
    // A real API server never stores it. One with an older schema might have.
    let complaint = match world.cluster {
        Cluster::Real => malformed.unwrap_err().to_string(),
        Cluster::Embedded => {
            let hosts = world.admin.api(None, &ApiResource::erase::<BareMetalHost>(&()));
            let judged = async || {
                let conditions = hosts.get("node-7").await?.data["status"]["conditions"].to_string();
                Ok(conditions.contains("InvalidSpec").then_some(conditions))
            };
            eventually("a verdict on node-7", judged).await.unwrap()
        }
    };
    assert!(complaint.contains("maxBackoff"), "{complaint}");

    world.until_state("node-1", HostState::Healthy).await;
    world.machine("node-1").hang();
    world.until_repaired("node-1").await;
    assert_eq!(world.writes("node-1"), [ForceOff, On]);
    assert!(world.server("node-3").bmc.failed_logins() <= 2, "three would lock many an account");
    assert_eq!(world.server("node-5").bmc.redfish().unwrap().requests(), 0);

    // What these print is searched for passwords at the end, like the logs.
    assert!(world.try_powerhand(&["status"]).await.stdout.contains("node-3"));
    assert!(world.powerhand(&["explain", "node-3"]).await.contains("LoginRefused"));
}

async fn a_corrected_secret_takes_effect_at_once(world: &mut World) {
    world.join(2).await;
    world.create(manifest::secret("outdated", "admin", "not-the-password")).await;
    world.enrol("node-1", json!({"bmc": {"credentialsName": "outdated"}})).await;
    world.enrol("node-2", json!({"bmc": {"credentialsName": "absent"}})).await;
    world.govern(json!({})).await;
    world.start_controller();
    until_unarmed(world, "node-1", Reason::LoginRefused).await;
    until_unarmed(world, "node-2", Reason::NoCredentials).await;

    let (corrected, password) = (world.clock.now(), json!({"stringData": {"password": PASSWORD}}));
    world.admin.patch::<Secret>(&format!("{NAMESPACE}/outdated"), password).await.unwrap();
    world.create(world.server("node-2").secret("absent")).await;
    world.until_all_healthy().await;

    // A routine check, or the end of the pause after a refused login, would take minutes.
    assert!(world.clock.now().duration_since(corrected).as_secs() < 60);
}
