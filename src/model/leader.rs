//! The Lease on which replicas elect a leader.

/// How long a follower waits for a silent leader.
pub(crate) const LEADER_LEASE_SECONDS: u64 = 15;

/// The leader's Lease.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LeaderLease {
    /// Its resource version, or `None` if the Lease does not exist yet.
    pub version: Option<String>,
    /// The replica that leads.
    pub holder: Option<String>,
    /// When the holder last renewed it, by the holder's clock.
    pub renewed: Option<jiff::Timestamp>,
    /// The leader's Node, while that Node must be turned off and the leader asks for a successor.
    pub leaving: Option<String>,
    /// A replica on another Node that offers to be the successor.
    pub successor: Option<String>,
    /// What the leader must tell people and cannot put in a status.
    pub warning: Option<String>,
}
