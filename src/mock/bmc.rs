//! A mock BMC of any protocol, so that one scenario runs over them all.

use std::{io, net::Ipv4Addr, path::Path, sync::Arc, time::Duration};

use url::Url;

use super::{
    IpmiFault, IpmiMock, Machine, RedfishFault, RedfishOptions, RedfishServer, RobotFault, RobotMock,
};
use crate::{
    clock::Clock,
    model::{BmcSpec, Credentials},
};

/// The protocols that a mock BMC can speak.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// Redfish over HTTPS, with a pinned certificate.
    Redfish,
    /// IPMI 2.0.
    Ipmi,
    /// Hetzner's Robot, for a server that reports its power.
    Robot,
}

/// A mock BMC in front of one machine. It stops when dropped.
pub enum MockBmc {
    /// A Redfish service.
    Redfish(RedfishServer),
    /// An IPMI interface.
    Ipmi(IpmiMock),
    /// A Robot that others may share, and the server's number in it.
    Robot(Arc<RobotMock>, u64),
}

impl MockBmc {
    /// Starts one on a free loopback port.
    pub async fn start(protocol: Protocol, machine: Machine) -> io::Result<Self> {
        let options = RedfishOptions::default();
        match protocol {
            Protocol::Redfish => RedfishServer::start(machine, options).await.map(Self::Redfish),
            Protocol::Ipmi => {
                let listen = (Ipv4Addr::LOCALHOST, 0).into();
                IpmiMock::start(machine, listen, &options.username, &options.password).await.map(Self::Ipmi)
            }
            Protocol::Robot => Ok(Self::on_robot(&Self::start_robot(machine.clock()).await?, machine)),
        }
    }

    /// Starts one that serves a real BMC's resources, as [`RedfishServer::from_capture`] does.
    pub async fn from_capture(folder: &Path, machine: Machine) -> io::Result<Self> {
        RedfishServer::from_capture(folder, None, machine).await.map(Self::Redfish)
    }

    /// Starts a Robot for a fleet to share, since a controller has one URL for it.
    pub async fn start_robot(clock: Clock) -> io::Result<Arc<RobotMock>> {
        let RedfishOptions { username, password, .. } = RedfishOptions::default();
        RobotMock::start(clock, (Ipv4Addr::LOCALHOST, 0).into(), &username, &password).await.map(Arc::new)
    }

    /// Adds `machine` to `robot`.
    pub fn on_robot(robot: &Arc<RobotMock>, machine: Machine) -> Self {
        Self::Robot(robot.clone(), robot.add(machine))
    }

    /// How to reach it, with a Secret named `bmc`.
    pub fn spec(&self) -> BmcSpec {
        let address = match self {
            Self::Redfish(server) => return server.spec(),
            Self::Ipmi(mock) => mock.address(),
            Self::Robot(_, server) => format!("hetzner://{server}"),
        };
        BmcSpec { address, credentials_name: "bmc".into(), ..BmcSpec::default() }
    }

    /// What must replace Hetzner's URL, if this is a Robot.
    pub fn robot_url(&self) -> Option<Url> {
        match self {
            Self::Robot(robot, _) => Some(robot.url()),
            _ => None,
        }
    }

    /// The login that it takes now.
    pub fn credentials(&self) -> Credentials {
        let login = |username: &str, password: &str| Credentials {
            username: username.into(),
            password: password.into(),
            alternate_password: None,
            kg: None,
        };
        match self {
            Self::Redfish(server) => server.credentials(),
            Self::Ipmi(mock) => {
                let state = mock.state();
                login(&state.username, &state.password)
            }
            Self::Robot(robot, _) => {
                let state = robot.state();
                login(&state.username, &state.password)
            }
        }
    }

    /// Stops answering, or starts again.
    pub fn set_silent(&self, silent: bool) {
        match self {
            Self::Redfish(server) => server.set_fault(RedfishFault::Silent, silent),
            Self::Ipmi(mock) => mock.set_fault(IpmiFault::Broken, silent),
            Self::Robot(robot, server) => robot.set_fault(*server, RobotFault::Unreachable, silent),
        }
    }

    /// Makes each request, which over IPMI is each datagram, take this long on the machine's clock.
    pub fn set_latency(&self, per_request: Duration) {
        match self {
            Self::Redfish(server) => server.set_latency(per_request),
            Self::Ipmi(mock) => mock.set_latency(per_request),
            Self::Robot(robot, server) => robot.set_latency(*server, per_request),
        }
    }

    /// Changes its password; on a Robot, for every server.
    pub fn set_password(&self, password: &str) {
        match self {
            Self::Redfish(server) => server.set_password(password),
            Self::Ipmi(mock) => mock.set_password(password),
            Self::Robot(robot, _) => robot.state().password = password.into(),
        }
    }

    /// How many logins it has refused.
    pub fn failed_logins(&self) -> usize {
        match self {
            Self::Redfish(server) => server.failed_logins(),
            Self::Ipmi(mock) => mock.state().failed_logins as usize,
            Self::Robot(robot, _) => robot.state().failed_logins.len(),
        }
    }

    /// The Redfish service, for the faults that only it has.
    pub fn redfish(&self) -> Option<&RedfishServer> {
        match self {
            Self::Redfish(server) => Some(server),
            _ => None,
        }
    }

    /// The IPMI interface, likewise.
    pub fn ipmi(&self) -> Option<&IpmiMock> {
        match self {
            Self::Ipmi(mock) => Some(mock),
            _ => None,
        }
    }

    /// The Robot and the server's number, likewise.
    pub fn robot(&self) -> Option<(&RobotMock, u64)> {
        match self {
            Self::Robot(robot, server) => Some((robot, *server)),
            _ => None,
        }
    }
}
