//! Simulated machines that are served over Redfish, IPMI and Robot, and an embedded cluster.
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

pub use bmc::{MockBmc, Protocol};
pub use cluster::EmbeddedCluster;
pub use ipmi::{IpmiFault, IpmiMock, IpmiState};
pub use kubelet::{Kubelet, KubeletSettings, Kubelets, UNREADY, readiness};
pub use machine::{Machine, MachineState, Os, StateGuard, Supply, Write};
pub use redfish::{CertificateKind, LoggedRequest, RedfishFault, RedfishOptions, RedfishServer};
pub use robot::{ROBOT_ROOT_PASSWORD, RobotFault, RobotMock, RobotQuota, RobotServer, RobotState};

/// Waits out a latency. Even a sleep of zero would last until the timer's next tick.
async fn delay(clock: crate::clock::Clock, latency: std::time::Duration) {
    if !latency.is_zero() {
        clock.sleep(latency).await;
    }
}
