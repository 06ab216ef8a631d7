//! A scenario's cluster, fleet and controller, from the start to the last check.

use std::{
    ops::Deref,
    path::PathBuf,
    time::{Duration, Instant},
};

use kube::config::Kubeconfig;
use powerhand::{
    clock::Clock,
    mock::{
        EmbeddedCluster, Protocol,
        fleet::{Fleet, PASSWORD, Witness, direct},
    },
};
use tempfile::TempDir;

use super::{
    Output, Replica,
    pool::{self, Installed},
};

/// How many times faster than the wall a scenario's clock runs. Much more, and a busy machine's
/// pauses would look like outages to the controller.
pub const SPEED: u32 = 10;

/// How long a wait may take, in real time. Only a failing scenario spends it.
pub(super) const PATIENCE: Duration = Duration::from_secs(90);

/// What a scenario runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cluster {
    Embedded,
    Real,
}

/// Everything in a scenario. It starts as an empty cluster with powerhand installed but not running.
pub struct World {
    /// The controller, while one runs. Setting this to `None` kills it.
    pub controller: Option<Replica>,
    pub fleet: Fleet,
    pub witness: Witness,
    pub cluster: Cluster,
    /// What the BMCs of new servers speak.
    pub protocol: Protocol,
    /// The controller's logs, and whatever commands printed.
    pub output: Output,
    /// How the controller connects: on a real cluster, as the shipped ServiceAccount.
    pub(super) config: kube::Config,
    pub(super) dir: TempDir,
}

impl Deref for World {
    type Target = Fleet;

    fn deref(&self) -> &Fleet {
        &self.fleet
    }
}

/// Runs a scenario, and then checks that no promise was broken in it.
pub fn play(cluster: Cluster, protocol: Protocol, speed: u32, scenario: impl AsyncFnOnce(&mut World)) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let _turn = runtime.block_on(pool::turn(cluster == Cluster::Real));
    let speed = if cluster == Cluster::Real { speed.min(pool::top_real_speed()) } else { speed };
    let real = (cluster == Cluster::Real).then(|| Installed::borrow(speed));
    runtime.block_on(async {
        let clock = Clock::fast(speed);
        let embedded;
        let (admin, controller) = if let Some(real) = &real {
            (Kubeconfig::read_from(real.plane.kubeconfig()).unwrap(), real.service_account.clone())
        } else {
            embedded = EmbeddedCluster::start(clock).await.unwrap();
            (embedded.kubeconfig(), embedded.kubeconfig())
        };
        let mut world = World::new(cluster, protocol, clock, admin, controller).await;
        scenario(&mut world).await;

        assert!(
            world.controller.as_ref().is_none_or(Replica::is_running),
            "the controller stopped by itself"
        );
        world.controller = None;
        let broken = world.witness.broken_promises(&world.admin, &world.output.text()).await.unwrap();
        assert!(broken.is_empty(), "promises were broken: {broken:#?}");

        let (client, created) = (world.admin.client(), world.admin.deeds().created.clone());
        drop(world);
        if let Some(real) = real {
            real.give_back(client, &created).await;
        }
    });
}

impl World {
    async fn new(
        cluster: Cluster,
        protocol: Protocol,
        clock: Clock,
        admin: Kubeconfig,
        controller: Kubeconfig,
    ) -> Self {
        let dir = TempDir::with_prefix("powerhand-scenario-").unwrap();
        let save = async |name: &str, kubeconfig: Kubeconfig| {
            std::fs::write(dir.path().join(name), serde_json::to_vec(&kubeconfig).unwrap()).unwrap();
            direct(kubeconfig).await.unwrap()
        };
        let client = powerhand::cluster::client(save("admin", admin).await).unwrap();
        let config = save("controller", controller).await;
        let fleet = Fleet::new(client.clone(), clock);
        if cluster == Cluster::Embedded {
            fleet.install_crds().await.unwrap();
        }
        let witness = Witness::start(client, clock);
        witness.keep_secret(PASSWORD);
        Self { controller: None, fleet, witness, cluster, protocol, output: Output::default(), config, dir }
    }

    /// An admin's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.dir.path().join("admin")
    }

    /// Waits until `holds`. Before and after, it reads the cluster afresh.
    pub async fn until(&self, what: &str, holds: impl Fn(&Self) -> bool) {
        self.until_some(what, |world| holds(world).then_some(())).await;
    }

    /// The same, for a value.
    pub async fn until_some<T>(&self, what: &str, find: impl Fn(&Self) -> Option<T>) -> T {
        let deadline = Instant::now() + PATIENCE;
        self.witness.catch_up().await.unwrap();
        loop {
            if let Some(found) = find(self) {
                self.witness.catch_up().await.unwrap();
                return found;
            }
            assert!(Instant::now() < deadline, "gave up waiting until {what}");
            tokio::time::sleep(Duration::from_millis(40)).await;
        }
    }

    /// Lets time pass on the clock, to show that something does not happen.
    pub async fn pass(&self, seconds: u64) {
        self.clock.sleep(Duration::from_secs(seconds)).await;
        self.witness.catch_up().await.unwrap();
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.report());
        }
    }
}
