//! Simulated machines behind Redfish, IPMI and Robot fronts, and an embedded cluster.
//!
//! Nothing here imports [`crate::bmc`], so that a driver and its mock cannot share a mistake.
//! Everything listens on loopback.

mod bmc;
mod cluster;
pub mod fleet;
mod ipmi;
mod kubelet;
mod machine;
mod redfish;
mod robot;

pub use bmc::*;
pub use cluster::EmbeddedCluster;
pub use ipmi::*;
pub use kubelet::{Kubelet, KubeletSettings, Kubelets, UNREADY, readiness};
pub use machine::*;
pub use redfish::*;
pub use robot::*;

/// Waits out a latency. Even a sleep of zero would last until the timer's next tick.
async fn delay(clock: crate::clock::Clock, latency: std::time::Duration) {
    if !latency.is_zero() {
        clock.sleep(latency).await;
    }
}
