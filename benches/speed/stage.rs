//! A real control plane with powerhand installed, and simulated servers in real time.

use std::{
    ops::Deref,
    path::PathBuf,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Pod};
use kube::{
    Api,
    api::{ListParams, Patch},
    config::Kubeconfig,
};
use powerhand::{
    api::PowerAction,
    clock::Clock,
    cluster::{self, Cluster},
    mock::{
        KubeletSettings, Protocol,
        fleet::{Fleet, SECRET, Server, direct, manifest},
    },
    model::{Host, HostState, names},
};
use serde_json::{Value, json};
use tokio::{task::block_in_place, time::sleep};
use uuid::Uuid;

use crate::{control_plane::ControlPlane, replica::Replica};

/// Far more than any target, so that a miss is measured and only a hang fails.
pub(crate) const PATIENCE: Duration = Duration::from_secs(600);

/// Asks until there is an answer, and rests so that asking takes at most a fifth of the time.
pub(crate) async fn until<T>(what: &str, mut ask: impl AsyncFnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        let asked = Instant::now();
        if let Some(answer) = ask().await {
            return answer;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        sleep((asked.elapsed() * 4).clamp(Duration::from_millis(50), Duration::from_secs(15))).await;
    }
}

pub(crate) struct Stage {
    fleet: Fleet,
    pub(crate) cluster: Cluster,
    pub(crate) plane: ControlPlane,
}

impl Deref for Stage {
    type Target = Fleet;

    fn deref(&self) -> &Fleet {
        &self.fleet
    }
}

impl Stage {
    /// With the controller manager and the scheduler, on their default settings.
    pub(crate) async fn whole() -> Self {
        Self::on(block_in_place(|| ControlPlane::with_controllers(1))).await
    }

    /// Without them, for fleets that would leave them no core.
    pub(crate) async fn api_only() -> Self {
        let stage = Self::on(block_in_place(ControlPlane::api_only)).await;
        stage.plane.kubectl(&["create", "serviceaccount", "default"]);
        stage
    }

    async fn on(plane: ControlPlane) -> Self {
        block_in_place(|| plane.install());
        let config = direct(Kubeconfig::read_from(plane.kubeconfig()).unwrap()).await.unwrap();
        let client = cluster::client(config).unwrap();
        let stage =
            Self { cluster: Cluster::new(client.clone()), fleet: Fleet::new(client, Clock::real()), plane };
        std::fs::write(stage.file("controller"), json!(stage.plane.service_account()).to_string()).unwrap();
        stage
    }

    fn file(&self, name: &str) -> PathBuf {
        self.plane.kubeconfig().with_file_name(name)
    }

    pub(crate) fn server_mut(&mut self, index: usize) -> &mut Server {
        &mut self.fleet.servers[index]
    }

    /// Adds servers with their hosts. Each Node has 30 images, and the labels and conditions of a real one.
    pub(crate) async fn join(&mut self, count: usize, protocol: Protocol) {
        let first = self.servers.len();
        for index in first..first + count {
            let labels = [
                ("beta.kubernetes.io/arch", "amd64".into()),
                ("beta.kubernetes.io/os", "linux".into()),
                ("kubernetes.io/arch", "amd64".into()),
                ("kubernetes.io/os", "linux".into()),
                ("topology.kubernetes.io/zone", format!("zone-{}", index % 3)),
            ];
            let labels = labels.into_iter().map(|(key, value)| (key.into(), value)).collect();
            let settings = KubeletSettings { labels, images: 30, ..KubeletSettings::default() };
            let server = self.fleet.add(&format!("node-{index}"), protocol, settings).await.unwrap();
            server.machine.state().boot_time = Duration::from_secs(2);
        }
        if first == 0 {
            self.create([self.servers[0].secret(SECRET)]).await;
        }
        self.create(self.servers[first..].iter().map(|server| server.host(&json!({})))).await;
        let leases = Api::<Lease>::namespaced(self.admin.client(), names::NODE_LEASES);
        until("every node's first heartbeat", async || {
            let list = leases.list_metadata(&ListParams::default()).await.ok()?;
            (list.items.len() == self.servers.len()).then_some(())
        })
        .await;
        for server in &self.servers[first..] {
            for pressure in ["MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable"] {
                server.kubelet.set_condition(pressure, "False");
            }
        }
        // Heartbeats fall behind while the kubelets report all that.
        sleep(Duration::from_millis(5) * count as u32).await;
    }

    pub(crate) async fn create(&self, manifests: impl IntoIterator<Item = Value>) {
        let create = async |manifest| drop(self.admin.create(manifest).await.unwrap());
        stream::iter(manifests).for_each_concurrent(16, create).await;
    }

    /// Creates an Automatic policy for all hosts, with `spec` laid over it.
    pub(crate) async fn govern(&self, name: &str, spec: Value) {
        let spec = manifest::merged(json!({"selector": {}, "mode": "Automatic"}), &spec);
        self.create([manifest::ours("PowerPolicy", name, spec)]).await;
    }

    /// Runs pods on each of `servers`, as a ReplicaSet would. Only for [`Self::api_only`], which lets orphans be.
    pub(crate) async fn fill(&self, servers: &[Server], each: usize) {
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "app", "uid": "1", "controller": true});
        let pod = |node: &str, index| {
            json!({
                "apiVersion": "v1", "kind": "Pod",
                "metadata": {"name": format!("{node}-{index}"), "namespace": "default", "ownerReferences": [owner]},
                "spec": {"nodeName": node, "containers": [{"name": "main", "image": "registry.example/main"}]},
            })
        };
        self.create(servers.iter().flat_map(|server| (0..each).map(move |index| pod(&server.name, index))))
            .await;
        let pending = ListParams::default().fields("status.phase=Pending").limit(1);
        let pods = Api::<Pod>::all(self.admin.client());
        until("the pods to run", async || {
            pods.list_metadata(&pending).await.ok()?.items.is_empty().then_some(())
        })
        .await;
    }

    /// Gives each host the records of so many finished reboots.
    pub(crate) async fn record(&self, each: usize) {
        let events = [
            "Started",
            "Drained",
            "PoweringOff",
            "ProvedOff",
            "PoweringOn",
            "Booting",
            "Recovered",
            "Succeeded",
        ];
        let entry = |event| json!({"time": "2026-01-01T00:00:00Z", "event": event, "message": "a sentence of about the usual length"});
        let status = json!({"phase": "Succeeded", "message": "it is back", "timeline": events.map(entry)});
        let (actions, patch) =
            (Api::<PowerAction>::all(self.admin.client()), Patch::Merge(json!({"status": status})));
        let record = async |(host, index): (&str, usize)| {
            let (name, spec) = (format!("{host}-reboot-{index:06}"), json!({"host": host, "type": "Reboot"}));
            self.admin.create(manifest::ours("PowerAction", &name, spec)).await.unwrap();
            actions.patch_status(&name, &Default::default(), &patch).await.unwrap();
        };
        let all = self.servers.iter().flat_map(|server| (0..each).map(|index| (&*server.name, index)));
        stream::iter(all).for_each_concurrent(16, record).await;
    }

    /// Starts a controller with the shipped ServiceAccount's rights. `own_node` may be empty.
    pub(crate) fn replica(&self, own_node: &str) -> Replica {
        self.replica_in(Uuid::new_v4(), own_node)
    }

    pub(crate) fn replica_in(&self, pod: Uuid, own_node: &str) -> Replica {
        Replica::start(&self.file("controller"), own_node, pod)
    }

    pub(crate) async fn until_healthy(&self) {
        let healthy = |host: &Host| host.status.state == Some(HostState::Healthy);
        until("every host to be Healthy", async || {
            self.cluster.list::<Host>().await.ok()?.iter().all(healthy).then_some(())
        })
        .await;
    }

    /// The path of each write that a controller has made, from the API server's audit log.
    pub(crate) fn writes(&self) -> Vec<String> {
        let log = std::fs::read_to_string(self.file("writes.log")).unwrap();
        let entries = serde_json::Deserializer::from_str(&log).into_iter::<Value>().map_while(Result::ok);
        entries.map(|entry| entry["requestURI"].as_str().unwrap().into()).collect()
    }
}
