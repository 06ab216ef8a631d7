//! The controller runs on the machines that it fences, and survives its own failure.

use std::{path::Path, time::Duration};

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use powerhand::{
    api::BareMetalHost,
    mock::{
        KubeletSettings, Os,
        Write::{ForceOff, On, Shutdown},
        fleet::eventually,
    },
    model::{
        HostState, Phase, Reason, Step,
        names::{KEEP_NODE, LEADER_LEASE, MARKS, NAMESPACE, OUT_OF_SERVICE, REBOOTING},
    },
};
use serde_json::{Value, json};

use crate::harness::{Cluster, Fate, Replica, World, play};

scenarios!(
    the_follower_evacuates_the_leaders_node,
    the_leader_hands_over_before_its_own_host_goes_off,
    cleanup_removes_every_mark_and_names_the_host_left_off,
);
scenarios!(embedded only:
    a_paused_leader_sends_nothing_and_becomes_a_follower,
    a_leader_that_is_cut_off_sends_nothing_and_becomes_a_follower,
    a_lone_replica_refuses_to_turn_its_own_host_off,
    an_outage_of_the_api_server_counts_against_no_host,
    a_stalled_watch_counts_against_no_host_and_hides_no_hold,
    a_control_plane_host_that_takes_the_api_server_with_it_is_turned_on,
    deleting_a_host_that_we_turned_off_turns_it_on_first,
    deleting_a_host_whose_bmc_is_unreachable_finishes,
    a_host_with_our_taint_and_no_status_is_parked,
);

impl World {
    /// Three hosts, a leader on `node-1` and a follower on `node-2`.
    async fn start_pair(&mut self, policy: Value) -> (Replica, Replica) {
        self.join(3).await;
        self.enrol_all().await;
        self.govern(policy).await;
        let leader = self.replica(Some("node-1"));
        self.until_all_healthy().await;
        let follower = self.replica(Some("node-2"));
        self.pass(15).await;
        (leader, follower)
    }

    async fn until_led_from(&self, node: &str) {
        let holder = async || {
            let lease = self.admin.get::<Lease>(&format!("{NAMESPACE}/{LEADER_LEASE}")).await?;
            Ok(lease.spec.and_then(|spec| spec.holder_identity).filter(|holder| holder.starts_with(node)))
        };
        eventually(&format!("the replica on {node} to lead"), holder).await.unwrap();
    }

    /// Hosts that nothing protects but the timing of their silence: no probe, and no storm limit.
    async fn start_exposed(&mut self) {
        self.join_with(vec![KubeletSettings { firewalled: true, ..KubeletSettings::default() }; 3]).await;
        self.start(0, json!({"limits": {"maxUnhealthy": "100%"}})).await;
    }

    /// The nodes come back over a few seconds, and the controller does nothing about them.
    async fn see_nodes_return_untouched(&self) {
        for server in &self.servers {
            self.pass(2).await;
            server.kubelet.configure(|settings| settings.cut_off = false);
        }
        self.pass(25).await;
        self.until_all_healthy().await;
        assert!(self.servers.iter().all(|server| self.actions(&server.name).is_empty()));
        assert!(self.commanded().is_empty());
    }

    fn cut_off_kubelets(&self) {
        self.servers.iter().for_each(|server| server.kubelet.configure(|settings| settings.cut_off = true));
    }

    pub(crate) fn has_no_marks(&self, node: &str) -> bool {
        let ours = |key: &String| {
            [REBOOTING, OUT_OF_SERVICE, MARKS].contains(&&**key) || KEEP_NODE.contains(&&**key)
        };
        !self.taints(node).iter().chain(self.node(node).annotations().keys()).any(ours)
            && !self.is_cordoned(node)
    }

    async fn until_host_is_gone(&self, host: &str) {
        self.until("the host is gone", |world| world.witness.get::<BareMetalHost>(host).is_none()).await;
    }
}

async fn the_follower_evacuates_the_leaders_node(world: &mut World) {
    let (leader, _follower) = world.start_pair(json!({})).await;
    world.deploy_movable("web", "node-1").await.unwrap();

    drop(leader);
    world.machine("node-1").lose_power();

    world.until_moved("web", "node-1").await;
    assert!(world.commanded().is_empty());
}

async fn the_leader_hands_over_before_its_own_host_goes_off(world: &mut World) {
    let (leader, _follower) = world.start_pair(json!({})).await;

    let action = world.reboot("node-1", json!({})).await;

    world.until("its host is told to go off", |world| !world.writes("node-1").is_empty()).await;
    let lease = world.admin.get::<Lease>(&format!("{NAMESPACE}/{LEADER_LEASE}")).await.unwrap();
    assert!(lease.spec.unwrap().holder_identity.unwrap().starts_with("node-2"));
    drop(leader);
    assert_eq!(world.until_finished(&action).await, Phase::Succeeded);
    assert_eq!(world.writes("node-1"), [Shutdown, On]);
}

async fn a_lone_replica_refuses_to_turn_its_own_host_off(world: &mut World) {
    world.join(2).await;
    world.enrol_all().await;
    world.controller = Some(world.replica(Some("node-1")));
    world.until_all_healthy().await;

    let printed = world.try_powerhand(&["reboot", "--force", "node-1"]).await;

    assert!(printed.code == Some(1) && printed.stdout.contains("run a second replica"), "{printed:?}");
    assert!(world.commanded().is_empty());
}

/// The old leader last saw `node-3` silent and nearly due, and then the follower repaired it.
async fn see_one_repair_and_an_orderly_return(world: &World, old: &Replica, new: Replica) {
    world.pass(40).await;
    assert_eq!(world.writes("node-3"), [ForceOff, On]);
    assert!(old.is_running());
    world.until_led_from("node-2").await;
    new.stop().await;
    world.until_led_from("node-1").await;
}

async fn a_paused_leader_sends_nothing_and_becomes_a_follower(world: &mut World) {
    let (leader, follower) = world.start_pair(json!({"repair": {"silentFor": "30s"}})).await;
    world.machine("node-3").hang();
    world.until_state("node-3", HostState::Suspect).await;

    leader.freeze(Duration::from_secs(70));

    world.until_repaired("node-3").await;
    world.pass(30).await;
    see_one_repair_and_an_orderly_return(world, &leader, follower).await;
}

async fn a_leader_that_is_cut_off_sends_nothing_and_becomes_a_follower(world: &mut World) {
    let (leader, follower) = world.start_pair(json!({"repair": {"silentFor": "30s"}})).await;
    world.machine("node-3").hang();
    world.until_state("node-3", HostState::Suspect).await;

    leader.link.follow(|_| Fate::Lost);

    world.until_repaired("node-3").await;
    leader.link.mend();
    see_one_repair_and_an_orderly_return(world, &leader, follower).await;
}

async fn an_outage_of_the_api_server_counts_against_no_host(world: &mut World) {
    world.start_exposed().await;
    let link = &world.controller.as_ref().unwrap().link;

    link.follow(|_| Fate::Lost);
    world.cut_off_kubelets();
    world.pass(70).await;
    link.mend();

    world.see_nodes_return_untouched().await;
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn a_real_api_server_frozen_for_seventy_seconds_counts_against_no_host() {
    play(Cluster::Real, powerhand::mock::Protocol::Redfish, 1, async |world: &mut World| {
        world.start_exposed().await;
        let config: Value = serde_json::from_slice(&std::fs::read(world.kubeconfig()).unwrap()).unwrap();
        let authority = config["clusters"][0]["cluster"]["certificate-authority"].as_str().unwrap();
        let pid = std::fs::read_to_string(Path::new(authority).with_file_name("kube-apiserver.pid")).unwrap();
        let signal = |name: &str| {
            let sent = std::process::Command::new("sh").args(["-c", &format!("kill -{name} {pid}")]).status();
            assert!(sent.unwrap().success());
        };

        signal("STOP");
        world.cut_off_kubelets();
        world.clock.sleep(Duration::from_secs(70)).await;
        signal("CONT");

        world.see_nodes_return_untouched().await;
    });
}

#[test]
#[ignore = "needs libfaketime"]
fn a_jump_of_the_wall_clock_counts_against_no_host() {
    play(Cluster::Embedded, powerhand::mock::Protocol::Redfish, 1, async |world: &mut World| {
        world.join(2).await;
        world.enrol_all().await;
        world.govern(json!({"repair": {"bootTimeout": "10m"}})).await;
        let offset = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&offset, "+0").unwrap();
        let library = std::process::Command::new("faketime")
            .args(["-m", "now", "printenv", "LD_PRELOAD"])
            .output()
            .unwrap();
        let mut command = world.command(&["run", "--listen", "127.0.0.1:0"]);
        command.env("LD_PRELOAD", String::from_utf8(library.stdout).unwrap().trim());
        command.env("FAKETIME_TIMESTAMP_FILE", offset.path()).env("FAKETIME_CACHE_DURATION", "1");
        let _controller = command
            .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
            .stderr(std::process::Stdio::null())
            .spawn()
            .unwrap();
        world.until_all_healthy().await;
        world.machine("node-1").state().boot_time = Duration::from_secs(35);
        let action = world.act(json!({"host": "node-1", "type": "Reboot", "force": true})).await;
        world.until_step("node-1", Step::Recover).await;

        std::fs::write(&offset, "+3h").unwrap();

        assert_eq!(world.until_finished(&action).await, Phase::Succeeded);
        let ended = world.action(&action).timeline.pop().unwrap().time;
        assert!(
            ended.duration_since(world.clock.now()).as_hours() >= 2,
            "the controller follows the wall clock"
        );
        assert_eq!((world.writes("node-1"), world.commanded()), (vec![ForceOff, On], vec!["node-1"]));
    });
}

async fn a_stalled_watch_counts_against_no_host_and_hides_no_hold(world: &mut World) {
    world.start(3, json!({"limits": {"maxUnhealthy": "100%"}})).await;
    let link = &world.controller.as_ref().unwrap().link;

    link.follow(|call| if call.uri.contains("watch=true") { Fate::Stalled } else { Fate::Delivered });
    world.pass(60).await;
    assert!(world.servers.iter().all(|server| world.actions(&server.name).is_empty()));
    world.powerhand(&["hold", "--policy", crate::harness::POLICY]).await;
    world.machine("node-1").hang();

    world.until_waiting("node-1", Reason::Held).await;
    assert!(world.commanded().is_empty());
}

async fn a_control_plane_host_that_takes_the_api_server_with_it_is_turned_on(world: &mut World) {
    let labels = [("node-role.kubernetes.io/control-plane".into(), String::new())].into();
    world.join_with(vec![KubeletSettings { labels, ..KubeletSettings::default() }; 3]).await;
    world.start(0, json!({})).await;
    let machine = world.machine("node-1").clone();
    world
        .controller
        .as_ref()
        .unwrap()
        .link
        .follow(move |_| if machine.state().os == Os::Running { Fate::Delivered } else { Fate::Lost });

    let action = world.act(json!({"host": "node-1", "type": "Reboot", "force": true})).await;

    assert_eq!(world.until_finished(&action).await, Phase::Succeeded);
    assert_eq!(world.writes("node-1"), [ForceOff, On]);
}

async fn cleanup_removes_every_mark_and_names_the_host_left_off(world: &mut World) {
    world.start(3, json!({})).await;
    world.taint("node-1", "example.com/theirs", "PreferNoSchedule").await;
    world.powerhand(&["off", "node-1"]).await;
    assert!(world.try_powerhand(&["cleanup"]).await.stderr.contains("a controller is running"));
    world.controller.take().unwrap().stop().await;
    world.powerhand(&["cleanup", "--dry-run"]).await;
    assert!(!world.has_no_marks("node-1"));

    let printed = world.powerhand(&["cleanup"]).await;

    assert!(printed.contains("node-1 is left off") && !printed.contains("node-2"), "{printed}");
    assert!(world.has_no_marks("node-1") && world.taints("node-1").contains(&"example.com/theirs".into()));
    world.admin.delete::<BareMetalHost>("node-1").await.unwrap();
    world.until_host_is_gone("node-1").await;
}

async fn start_fenced(world: &mut World) {
    world.start(3, json!({"repair": {"backoff": {"initial": "1h", "max": "1h"}}})).await;
    world.machine("node-1").hang();
    world.until_step("node-1", Step::BackOff).await;
}

async fn deleting_a_host_that_we_turned_off_turns_it_on_first(world: &mut World) {
    start_fenced(world).await;

    world.admin.delete::<BareMetalHost>("node-1").await.unwrap();

    world.until_host_is_gone("node-1").await;
    assert_eq!(world.writes("node-1"), [ForceOff, On]);
    assert!(world.has_no_marks("node-1"));
}

async fn deleting_a_host_whose_bmc_is_unreachable_finishes(world: &mut World) {
    start_fenced(world).await;
    world.server("node-1").bmc.set_silent(true);

    world.admin.delete::<BareMetalHost>("node-1").await.unwrap();

    world.until_host_is_gone("node-1").await;
    assert!(world.has_no_marks("node-1"));
    assert!(world.output.text().contains("is left off"));
}

async fn a_host_with_our_taint_and_no_status_is_parked(world: &mut World) {
    world.join(3).await;
    world.taint("node-1", REBOOTING, "NoSchedule").await;
    world.enrol_all().await;
    world.govern(json!({})).await;

    world.start_controller();

    world.until_saying("node-1", Reason::Parked, "backup").await;
    world.pass(20).await;
    assert_eq!(world.taints("node-1"), [REBOOTING]);
    world.powerhand(&["resume", "node-1"]).await;
    world.until("its marks are gone", |world| world.has_no_marks("node-1")).await;
}
