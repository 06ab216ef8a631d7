//! Threads of their own for the heartbeats and for the BMCs. A watch gets one event for each round
//! of its runtime's queue, so among hundreds of handshakes or writes, heartbeats would seem late.

use std::{fmt, io, time::Duration};

use tokio::runtime::{Builder, Handle, Runtime};

use crate::cluster::{self, Cluster};

/// Renewals gather for this long once none is waiting. Waking for each costs more than reading it.
const GATHER: Duration = Duration::from_millis(25);

/// A runtime that does not wait for a hung name lookup when it is dropped.
struct Thread(Handle, Option<Runtime>);

impl Thread {
    fn start(name: &str, builder: &mut Builder) -> io::Result<Self> {
        let runtime = builder.worker_threads(1).thread_name(name).enable_all().build()?;
        Ok(Self(runtime.handle().clone(), Some(runtime)))
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        self.1.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

/// Where a controller watches the Leases, reads BMCs and probes ports.
pub struct Runtimes {
    bmcs: Thread,
    heartbeats: Thread,
    /// No other call may share a connection that the resting thread drives.
    cluster: Option<Cluster>,
}

impl Runtimes {
    /// Starts the threads. `config` leads to the controller's cluster.
    pub fn start(config: kube::Config) -> io::Result<Self> {
        let rest = || std::thread::sleep(GATHER);
        let heartbeats = Thread::start("heartbeats", Builder::new_multi_thread().on_thread_park(rest))?;
        let bmcs = Thread::start("bmcs", &mut Builder::new_multi_thread())?;
        let _there = heartbeats.0.enter();
        // An OIDC refresh token may work only once, so two clients cannot share it.
        let own_client = config.auth_info.auth_provider.is_none().then(|| cluster::client(config));
        let cluster = own_client.transpose().map_err(io::Error::other)?.map(Cluster::new);
        Ok(Self { bmcs, heartbeats, cluster })
    }

    pub(super) fn for_bmcs(&self) -> Handle {
        self.bmcs.0.clone()
    }

    pub(super) fn for_heartbeats(&self) -> Option<(Handle, Cluster)> {
        Some((self.heartbeats.0.clone(), self.cluster.clone()?))
    }
}

impl fmt::Debug for Runtimes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtimes").finish_non_exhaustive()
    }
}
