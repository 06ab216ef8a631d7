//! One server of a fleet.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Fleet, FleetError, manifest};
use crate::mock::{Kubelet, KubeletSettings, Machine, MockBmc, Protocol, RobotMock};

/// The Secret that every host names.
pub const SECRET: &str = "bmc";
/// The password of every BMC.
pub const PASSWORD: &str = "fleet-Zk4w9Tq";

/// A machine with its BMC and its kubelet.
pub struct Server {
    /// The name of its Node, and of its host.
    pub name: String,
    pub machine: Machine,
    pub bmc: MockBmc,
    pub kubelet: Kubelet,
}

impl Server {
    /// Its `BareMetalHost`, with `patch` laid over the spec.
    pub fn host(&self, patch: &Value) -> Value {
        let spec =
            json!({"bmc": manifest::merged(json!(self.bmc.spec()), &json!({"credentialsName": SECRET}))});
        manifest::ours("BareMetalHost", &self.name, manifest::merged(spec, patch))
    }

    /// A Secret with the login that its BMC starts with.
    pub fn secret(&self, name: &str) -> Value {
        manifest::secret(name, &self.bmc.credentials().username, PASSWORD)
    }
}

impl Fleet {
    /// The one Robot that all of its rented servers are on.
    pub fn robot(&self) -> Option<&Arc<RobotMock>> {
        self.servers.iter().find_map(|server| match &server.bmc {
            MockBmc::Robot(robot, _) => Some(robot),
            _ => None,
        })
    }

    /// Starts a server, whose Node then registers. It has no `BareMetalHost` yet.
    pub async fn add(
        &mut self,
        name: &str,
        protocol: Protocol,
        mut settings: KubeletSettings,
    ) -> Result<&Server, FleetError> {
        let machine = Machine::new(self.clock);
        let bmc = match self.robot().filter(|_| protocol == Protocol::Robot) {
            Some(robot) => MockBmc::on_robot(robot, machine.clone()),
            None => MockBmc::start(protocol, machine.clone()).await?,
        };
        if let Some((_, number)) = bmc.robot() {
            settings.provider_id.get_or_insert(format!("hrobot://{number}"));
        }
        bmc.set_password(PASSWORD);
        let kubelet = self.kubelets.add(name, &machine, settings)?;
        Ok(self.servers.push_mut(Server { name: name.into(), machine, bmc, kubelet }))
    }
}
