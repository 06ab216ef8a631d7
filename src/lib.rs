//! powerhand fences a dead bare-metal Kubernetes node through its BMC, frees its workloads and
//! boots it again with its disks as they were.
//!
//! ```text
//! watches, BMC reads, probes -> observe -> Snapshot -> plan -> Plan -> controller -> Kubernetes, BMCs
//! ```

pub mod api;
pub mod bmc;
pub mod cli;
pub mod clock;
pub mod cluster;
pub mod controller;
#[cfg(feature = "mock")]
pub mod mock;
pub mod model;
pub mod observe;
pub mod plan;
