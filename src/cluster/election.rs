//! The Lease on which replicas elect a leader.

use std::time::Duration;

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api,
    api::{ListParams, ObjectMeta, PostParams},
};

use super::{Cluster, Error, call, found, objects::pages};
use crate::model::{LEADER_LEASE_SECONDS, LeaderLease, elapsed, names, printable};

/// A Lease that was last renewed longer ago than this has no leader. A leader renews every few seconds; the
/// rest allows for a wrong clock on the reader's machine.
pub(crate) const LEADER_SILENCE: Duration = Duration::from_secs(60);
const LEAVING: &str = "powerhand.io/leaving-node";
const SUCCESSOR: &str = "powerhand.io/successor";
const WARNING: &str = "powerhand.io/warning";

impl From<Lease> for LeaderLease {
    fn from(lease: Lease) -> Self {
        let (mut annotations, spec) =
            (lease.metadata.annotations.unwrap_or_default(), lease.spec.unwrap_or_default());
        Self {
            version: lease.metadata.resource_version,
            holder: spec.holder_identity.filter(|holder| !holder.is_empty()),
            renewed: spec.renew_time.map(|time| time.0),
            leaving: annotations.remove(LEAVING),
            successor: annotations.remove(SUCCESSOR),
            warning: annotations.remove(WARNING),
        }
    }
}

impl LeaderLease {
    /// How long ago its holder renewed it, if it has one.
    pub(super) fn silent_for(&self) -> Option<Duration> {
        self.holder.as_ref().and(self.renewed).map(|time| elapsed(time, jiff::Timestamp::now()))
    }
}

impl Cluster {
    /// Reads the leader's Lease.
    pub(crate) async fn leader_lease(&self, namespace: &str) -> Result<LeaderLease, Error> {
        let api = Api::<Lease>::namespaced(self.client.clone(), namespace);
        let lease = found(call(|| "read the leader's Lease".into(), api.get(names::LEADER_LEASE)).await)?;
        Ok(lease.map(Into::into).unwrap_or_default())
    }

    /// Whether a controller leads, in whichever namespace it is installed.
    pub(crate) async fn has_leader(&self) -> Result<bool, Error> {
        Ok(self.held_lease().await?.is_some())
    }

    /// The warning that the leader puts on its Lease when it cannot write a status.
    pub(crate) async fn leader_warning(&self) -> Result<Option<String>, Error> {
        Ok(self.held_lease().await?.and_then(|lease| lease.warning).map(|text| printable(&text, 1000)))
    }

    async fn held_lease(&self) -> Result<Option<LeaderLease>, Error> {
        let params = ListParams::default().fields(&format!(
            "metadata.name={},metadata.namespace!={}",
            names::LEADER_LEASE,
            names::NODE_LEASES
        ));
        let is_held =
            |lease: &LeaderLease| lease.silent_for().is_some_and(|silence| silence <= LEADER_SILENCE);
        let held = |lease: Lease| Some(LeaderLease::from(lease)).filter(is_held);
        Ok(pages(Api::all(self.client.clone()), "leases", params, held).await?.pop())
    }

    /// Writes the leader's Lease, if it is still at its version.
    pub(crate) async fn write_leader_lease(
        &self,
        namespace: &str,
        lease: LeaderLease,
    ) -> Result<LeaderLease, Error> {
        let notes = [(LEAVING, lease.leaving), (SUCCESSOR, lease.successor), (WARNING, lease.warning)];
        let is_new = lease.version.is_none();
        let lease = Lease {
            metadata: ObjectMeta {
                name: Some(names::LEADER_LEASE.into()),
                resource_version: lease.version,
                annotations: Some(
                    notes.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect(),
                ),
                ..ObjectMeta::default()
            },
            spec: Some(LeaseSpec {
                holder_identity: lease.holder,
                lease_duration_seconds: Some(LEADER_LEASE_SECONDS as i32),
                renew_time: lease.renewed.map(MicroTime),
                ..LeaseSpec::default()
            }),
        };
        let (api, params) = (Api::<Lease>::namespaced(self.client.clone(), namespace), PostParams::default());
        let write = async {
            if is_new {
                api.create(&params, &lease).await
            } else {
                api.replace(names::LEADER_LEASE, &params, &lease).await
            }
        };
        call(|| "write the leader's Lease".into(), write).await.map(Into::into)
    }
}
