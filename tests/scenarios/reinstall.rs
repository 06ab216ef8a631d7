//! No reinstall without approval. Every scenario here watches the machine's disk.

use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use powerhand::{
    api::BareMetalHost,
    mock::{
        Os, Protocol,
        Write::{self, ForceOff, On},
        fleet::manifest,
    },
    model::{APPROVED, ConditionStatus, HostState, Offer, Phase, Reason, Step, names::APPROVE_REPROVISION},
};
use serde_json::{Value, json};

use crate::harness::World;

scenarios!(on each protocol: an_approved_reinstall_wipes_the_disk_once);
scenarios!(nothing_but_the_token_on_offer_approves, a_token_dies_with_what_it_was_shown_for);
scenarios!(embedded only:
    virtual_media_is_inserted_for_one_boot_and_ejected,
    hetzner_rescue_leaves_the_disk_and_a_failed_install_needs_a_new_approval,
    a_reinstalled_machine_may_return_under_another_name,
    a_cancelled_reinstall_clears_its_settings_and_boots_the_disk,
    a_host_with_no_method_cannot_be_reinstalled,
);

impl World {
    async fn allow_method(&self, host: &str, method: Value) {
        self.admin.patch::<BareMetalHost>(host, json!({"spec": {"reprovision": method}})).await.unwrap();
    }

    /// Hangs hosts of a world whose policy allows no boots, until each is parked with an offer.
    async fn park(&self, hosts: &[&str], method: Value) {
        for host in hosts {
            self.allow_method(host, method.clone()).await;
            self.machine(host).hang();
        }
        for host in hosts {
            self.offer(host, "").await;
        }
    }

    /// The offer, once its token is not `old`.
    async fn offer(&self, host: &str, old: &str) -> Offer {
        let find = |world: &World| world.host(host).reprovision.filter(|offer| offer.token != old);
        *self.until_some("a reinstall is on offer", find).await
    }

    /// Annotates the host with `value`, which must be refused with `why`.
    async fn see_refused(&self, host: &str, value: &str, why: &str) {
        self.annotate(host, APPROVE_REPROVISION, value).await;
        self.until_refused(host, value, why).await;
    }

    async fn until_refused(&self, host: &str, value: &str, why: &str) {
        let refused = |world: &World| {
            world.host(host).condition(APPROVED).is_some_and(|answer| {
                answer.status == ConditionStatus::False
                    && answer.message.starts_with(&format!("{value:?}"))
                    && answer.message.contains(why)
            })
        };
        self.until(&format!("{value:?} is refused: {why}"), refused).await;
    }

    pub(crate) async fn write_host_status(&self, host: &str, status: Value) {
        let patch = Patch::Merge(json!({"status": status}));
        Api::<BareMetalHost>::all(self.admin.client())
            .patch_status(host, &PatchParams::default(), &patch)
            .await
            .unwrap();
    }

    async fn until_cleared(&self, host: &str) {
        self.until("our settings are cleared", |world| world.host(host).installer.is_none()).await;
        let machine = self.machine(host).state().clone();
        assert_eq!((machine.boot_target, machine.media), (None, None));
    }
}

fn parks_at_once() -> Value {
    json!({"repair": {"attempts": 0}, "limits": {"maxUnhealthy": "100%"}})
}

fn netboot() -> Value {
    json!({"method": "Netboot"})
}

async fn an_approved_reinstall_wipes_the_disk_once(world: &mut World) {
    world.start(2, parks_at_once()).await;
    world.deploy_database("db", "node-1").await.unwrap();
    world.server("node-1").kubelet.configure(|settings| settings.new_node_after_wipe = true);
    let linux = json!({"method": "HetznerLinux", "distribution": "Debian 12 base"});
    world.park(&["node-1"], if world.protocol == Protocol::Robot { linux } else { netboot() }).await;
    let (old_node, token) = (world.node("node-1").uid(), world.offer("node-1", "").await.token);

    let shown = world.powerhand(&["reprovision", "node-1"]).await;
    assert!(
        shown.contains("db (default/data-db-0)") && shown.contains(&format!("--token {token}")),
        "{shown}"
    );
    assert_eq!(world.try_powerhand(&["reprovision", "node-1", "--token", "true"]).await.code, Some(1));
    world.pass(10).await;
    assert_eq!(world.writes("node-1"), [ForceOff]);

    world.witness.allow_reinstall("node-1");
    let printed = world.powerhand(&["reprovision", "node-1", "--token", &token]).await;

    assert!(printed.contains("Succeeded"), "{printed}");
    world.until_repaired("node-1").await;
    world.until_cleared("node-1").await;
    assert_ne!(world.node("node-1").uid(), old_node);
    assert_eq!(world.machine("node-1").state().wipes, 1);

    // The annotation is still there when the host is parked again.
    world.machine("node-1").hang();
    world.offer("node-1", &token).await;
    world.until_refused("node-1", &token, "works only once").await;
    world.pass(20).await;
    assert_eq!(world.machine("node-1").state().boots, 1);
}

async fn nothing_but_the_token_on_offer_approves(world: &mut World) {
    world.start(3, parks_at_once()).await;
    world.see_refused("node-1", "in-advance", "none can be approved in advance").await;
    world.park(&["node-1", "node-2"], netboot()).await;
    world.until_refused("node-1", "in-advance", "not the token on offer").await;

    let (own, other) = (world.offer("node-1", "").await.token, world.offer("node-2", "").await.token);
    for value in ["true", "", &other] {
        world.see_refused("node-1", value, "not the token on offer").await;
    }
    world.admin.annotate::<BareMetalHost>("node-1", APPROVE_REPROVISION, None).await.unwrap();
    world.admin.annotate::<Node>("node-1", APPROVE_REPROVISION, Some(&own)).await.unwrap();
    world.until_refused("node-1", &own, "on the Node").await;
    let approved = json!({"metadata": {"annotations": {"powerhand.io/approved": "true"}}});
    let action = manifest::ours(
        "PowerAction",
        "wipe",
        json!({"host": "node-1", "type": "Reprovision", "force": true}),
    );
    world.create(manifest::merged(action, &approved)).await;
    world.pass(40).await;

    assert_eq!(world.action("wipe").waiting[0].reason, Reason::NeedsReprovisionApproval);
    assert_eq!([world.writes("node-1"), world.writes("node-2")], [[ForceOff], [ForceOff]]);
    assert!(world.events("node-1").contains(&"ApprovalRefused".into()));
}

async fn a_token_dies_with_what_it_was_shown_for(world: &mut World) {
    world.start(2, parks_at_once()).await;
    world.park(&["node-1"], netboot()).await;

    // A volume that came since the offer, before the controller could know of it.
    let mut token = world.offer("node-1", "").await.token;
    let [volume, ..] = manifest::database("late", "node-1");
    world.create(volume).await;
    world.see_refused("node-1", &token, "").await;
    assert_eq!(world.offer("node-1", &token).await.volumes, ["late (default/data-late-0)"]);

    token = world.offer("node-1", &token).await.token;
    world
        .write_host_status(
            "node-1",
            json!({"reprovision": {"expires": world.clock.now() - Duration::from_secs(1)}}),
        )
        .await;
    world.see_refused("node-1", &token, "").await;

    // A backup of the host, with its status and a valid approval, restored while no controller runs.
    token = world.offer("node-1", &token).await.token;
    world.controller.take().unwrap().stop().await;
    let backup = world.admin.get::<BareMetalHost>("node-1").await.unwrap();
    world.admin.patch::<BareMetalHost>("node-1", json!({"metadata": {"finalizers": null}})).await.unwrap();
    world.admin.delete::<BareMetalHost>("node-1").await.unwrap();
    world.create(manifest::ours("BareMetalHost", "node-1", json!(backup.spec))).await;
    world.write_host_status("node-1", json!(backup.status)).await;
    world.annotate("node-1", APPROVE_REPROVISION, &token).await;
    world.start_controller();
    world.until_refused("node-1", &token, "the host object").await;

    token = world.offer("node-1", &token).await.token;
    let uuid = std::mem::replace(&mut world.machine("node-1").state().uuid, uuid::Uuid::new_v4());
    world.see_refused("node-1", &token, "").await;
    let token = world.offer("node-1", &token).await.token;
    world.machine("node-1").state().uuid = uuid;

    let token = world.offer("node-1", &token).await.token;
    world.machine("node-1").start_by_hand();
    world.until("the offer is withdrawn", |world| world.host("node-1").reprovision.is_none()).await;
    world.see_refused("node-1", &token, "no reinstall is on offer").await;

    world.pass(40).await;
    assert_eq!((world.writes("node-1"), world.machine("node-1").state().wipes), (vec![ForceOff], 0));
}

async fn virtual_media_is_inserted_for_one_boot_and_ejected(world: &mut World) {
    const IMAGE: &str = "http://127.0.0.1/installer.iso";
    world.start(2, json!({})).await;
    world.deploy_movable("web", "node-1").await.unwrap();
    world.allow_method("node-1", json!({"method": "VirtualMedia", "image": IMAGE})).await;
    world.powerhand(&["reprovision", "node-1"]).await;
    world.pass(20).await;
    assert_eq!((world.writes("node-1"), world.taints("node-1")), (vec![], vec![]));

    world.approve_reinstall("node-1").await;

    assert_eq!(world.until_finished(&world.actions("node-1")[0].name_any()).await, Phase::Succeeded);
    world.until_cleared("node-1").await;
    let writes = world.writes("node-1");
    assert!(writes[0] == Write::Shutdown && writes.contains(&Write::Media(Some(IMAGE.into()))), "{writes:?}");
    assert_eq!(world.machine("node-1").state().wipes, 1);
    world.until_moved("web", "node-1").await;
}

async fn hetzner_rescue_leaves_the_disk_and_a_failed_install_needs_a_new_approval(world: &mut World) {
    world.protocol = Protocol::Robot;
    world.start(2, manifest::merged(parks_at_once(), &json!({"repair": {"bootTimeout": "15s"}}))).await;
    world.park(&["node-1"], json!({"method": "HetznerRescue"})).await;
    let token = world.offer("node-1", "").await.token;

    world.approve_reinstall("node-1").await;

    world.until("it runs the rescue system", |world| world.machine("node-1").state().os == Os::Rescue).await;
    world.offer("node-1", &token).await;
    world.until_cleared("node-1").await;
    world.until_refused("node-1", &token, "works only once").await;
    world.pass(30).await;
    let machine = world.machine("node-1").state().clone();
    assert_eq!((machine.boots, machine.wipes, world.host("node-1").state), (1, 0, Some(HostState::Parked)));
}

async fn a_reinstalled_machine_may_return_under_another_name(world: &mut World) {
    world.start(2, parks_at_once()).await;
    world.park(&["node-1"], netboot()).await;
    world.server("node-1").kubelet.configure(|settings| settings.cut_off = true);
    world.approve_reinstall("node-1").await;
    world.until_step("node-1", Step::Recover).await;

    let mut kubelets = powerhand::mock::Kubelets::new(world.admin.client());
    let _reborn = kubelets.add("reborn", world.machine("node-1"), Default::default()).unwrap();

    world.until_repaired("node-1").await;
    assert_eq!(world.host("node-1").node_name.as_deref(), Some("reborn"));
    assert!(
        !world.taints("node-1").iter().any(|key| key.contains("powerhand") || key.contains("out-of-service"))
    );
}

async fn a_cancelled_reinstall_clears_its_settings_and_boots_the_disk(world: &mut World) {
    world.start(2, json!({})).await;
    // Not even a target that the host allows may outlast its approval.
    let spec = json!({"spec": {"reprovision": netboot(), "allowedBootTargets": ["Pxe"]}});
    world.admin.patch::<BareMetalHost>("node-1", spec).await.unwrap();
    let bmc = world.server("node-1").bmc.redfish().unwrap();
    bmc.set_fault(powerhand::mock::RedfishFault::IgnoresOn, true);
    world.act(json!({"host": "node-1", "type": "Reprovision", "force": true})).await;
    world.approve_reinstall("node-1").await;
    world.until("it has been told to start", |world| world.writes("node-1").contains(&On)).await;

    world.powerhand(&["cancel", "node-1"]).await;
    world.until_cleared("node-1").await;
    bmc.set_fault(powerhand::mock::RedfishFault::IgnoresOn, false);

    world.until_repaired("node-1").await;
    assert_eq!(world.machine("node-1").state().wipes, 0);
}

async fn a_host_with_no_method_cannot_be_reinstalled(world: &mut World) {
    world.start(1, json!({})).await;

    let action = world.act(json!({"host": "node-1", "type": "Reprovision"})).await;

    assert_eq!(world.until_finished(&action).await, Phase::Failed);
    assert!(world.try_powerhand(&["reprovision", "node-1"]).await.stderr.contains("no spec.reprovision"));
    assert_eq!(world.host("node-1").reprovision, None);
}
