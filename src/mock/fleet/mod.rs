//! Simulated servers joined to a cluster, embedded or real. The demo, the scenarios and the benchmarks are
//! all set up with this.

mod admin;
pub mod manifest;
mod promises;
mod server;
mod witness;

use std::{io, time::Duration};

pub use admin::{Admin, Deeds, Kind};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{
    Client, Config,
    config::{Kubeconfig, KubeconfigError},
};
use serde_json::json;
pub use server::{PASSWORD, SECRET, Server};
pub use witness::Witness;

use super::{Kubelets, readiness};
use crate::clock::Clock;

/// How long the cluster gets for a step of setting up, in real time. A busy machine needs much of it.
const SETUP_LIMIT: Duration = Duration::from_secs(60);

/// Why a fleet could not be set up or read.
#[derive(Debug, thiserror::Error)]
pub enum FleetError {
    /// A mock could not listen.
    #[error("a mock cannot listen on loopback: {0}")]
    Listen(#[from] io::Error),
    /// The API server refused a request.
    #[error(transparent)]
    Api(#[from] kube::Error),
    /// An object has the wrong shape.
    #[error("a manifest cannot be read: {0}")]
    Manifest(#[from] serde_json::Error),
    /// An object has no valid `apiVersion`.
    #[error(transparent)]
    Version(#[from] kube::core::gvk::ParseGroupVersionError),
    /// Something did not happen.
    #[error("gave up waiting for {0}")]
    Timeout(String),
}

/// Servers, each with a BMC and a kubelet, in one cluster. They stop when this is dropped.
pub struct Fleet {
    /// The clock that they run on.
    pub clock: Clock,
    /// A client for their cluster, with every right.
    pub admin: Admin,
    /// In the order in which they were added.
    pub servers: Vec<Server>,
    kubelets: Kubelets,
}

impl Fleet {
    /// Starts with no servers. The client needs an admin's rights.
    pub fn new(client: Client, clock: Clock) -> Self {
        Self {
            clock,
            admin: Admin::new(client.clone()),
            servers: Vec::new(),
            kubelets: Kubelets::new(client),
        }
    }

    /// Creates our CRDs, which is all the installing that the embedded cluster needs.
    pub async fn install_crds(&self) -> Result<(), FleetError> {
        for crd in crate::api::crds() {
            self.admin.create(json!(crd)).await?;
        }
        Ok(())
    }

    /// Waits until every server's Node is Ready and has no taint.
    pub async fn joined(&self) -> Result<(), FleetError> {
        let joined = async |server: &Server| {
            eventually(&format!("{} to join", server.name), async || {
                let node = self.admin.get::<Node>(&server.name).await.unwrap_or_default();
                let untainted = node.spec.iter().all(|spec| spec.taints.iter().flatten().next().is_none());
                Ok((readiness(&node) == "True" && untainted).then_some(()))
            })
            .await
        };
        stream::iter(&self.servers).map(joined).buffer_unordered(16).try_collect().await
    }

    /// Creates a StatefulSet from [`manifest`], and waits until its pod runs on `node`.
    pub async fn deploy(&self, set: serde_json::Value, node: &str) -> Result<(), FleetError> {
        let path = format!("default/{}-0", self.admin.create(set).await?);
        eventually(&format!("{path} to run on {node}"), async || {
            let pod = self.admin.get::<Pod>(&path).await.unwrap_or_default();
            match running_on(&pod) {
                Some(found) if found == node => return Ok(Some(())),
                // The scheduler had not yet heard that the node is ready.
                Some(_) => self.admin.delete::<Pod>(&path).await?,
                None => {}
            }
            Ok(None)
        })
        .await
    }

    /// Runs a pod `NAME-0` on `node` that can run anywhere.
    pub async fn deploy_movable(&self, name: &str, node: &str) -> Result<(), FleetError> {
        self.deploy(manifest::stateful_set(name, node), node).await
    }

    /// Runs a pod `NAME-0` with a local volume on `node`.
    pub async fn deploy_database(&self, name: &str, node: &str) -> Result<(), FleetError> {
        let [volume, claim, set] = manifest::database(name, node);
        self.admin.create(volume).await?;
        self.admin.create(claim).await?;
        self.deploy(set, node).await
    }
}

/// The settings of a client that uses no proxy, since a proxy could not reach our loopback.
pub async fn direct(kubeconfig: Kubeconfig) -> Result<Config, KubeconfigError> {
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await?;
    config.proxy_url = None;
    Ok(config)
}

/// The node of a pod that has been started and is not being deleted.
pub fn running_on(pod: &Pod) -> Option<&str> {
    let running =
        pod.status.as_ref()?.phase.as_deref() == Some("Running") && pod.metadata.deletion_timestamp.is_none();
    pod.spec.as_ref()?.node_name.as_deref().filter(|_| running)
}

/// Asks until there is an answer, for a minute of real time.
pub async fn eventually<T>(
    what: &str,
    mut ask: impl AsyncFnMut() -> Result<Option<T>, FleetError>,
) -> Result<T, FleetError> {
    let deadline = std::time::Instant::now() + SETUP_LIMIT;
    while std::time::Instant::now() < deadline {
        if let Some(answer) = ask().await? {
            return Ok(answer);
        }
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
    Err(FleetError::Timeout(what.into()))
}
