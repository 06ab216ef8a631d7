//! Everything that can be learned.

use std::net::SocketAddr;

use jiff::Timestamp;

use super::{Contact, Ending, Seen, Task};
use crate::model::{
    Action, BmcFault, Command, Host, Meta, Metal3Mode, Node, NodeLease, Pod, Policy, Purpose, Reading,
    Remediation,
};

/// One thing learned.
#[derive(Clone, Debug)]
pub enum Event {
    /// From the Node watch.
    Node(Change<Node>),
    /// From the watch of node Leases.
    Lease(Change<NodeLease>),
    /// From the host watch.
    Host(Change<Host>),
    /// From the policy watch.
    Policy(Change<Policy>),
    /// From the action watch.
    Action(Change<Action>),
    /// From the remediation watch.
    Remediation(Change<Remediation>),
    /// From the Secret watch.
    Secret(Change<Meta>),
    /// The API server answered a round of the election.
    Contact(Contact),
    /// Random text for the next plan.
    Nonce(String),
    /// An effect was started.
    Began {
        /// Which.
        task: Task,
        /// It may store a new action, which counts against the limits from now.
        claims: bool,
        /// It may turn a host on.
        powers_on: bool,
    },
    /// An effect is over.
    Ended {
        /// Which.
        task: Task,
        /// How.
        ending: Ending,
    },
    /// A kubelet's port was tried.
    Probed {
        /// The Node.
        node: String,
        /// The result.
        probe: Seen<Probe>,
    },
    /// A node's pods were listed.
    Pods {
        /// The Node.
        node: String,
        /// Its pods.
        pods: Seen<Vec<Pod>>,
    },
    /// We evicted or deleted some of a node's pods.
    PodsChanged {
        /// The Node.
        node: String,
    },
    /// Whether the guard is installed.
    Guard(bool),
    /// Something about one host.
    Learned {
        /// The host.
        host: String,
        /// What.
        news: Observation,
    },
}

/// A change to one kind of object.
#[derive(Clone, Debug)]
pub enum Change<T> {
    /// A full list begins.
    ListStart,
    /// An object of that list. It replaces what we hold even if it is older, as after a restore.
    Listed(Box<T>),
    /// The list is complete; what it lacked is gone.
    ListEnd,
    /// An object from a watch, or one that we made.
    Seen(Box<T>),
    /// An object as our own write or read left it. It cannot bring a deleted one back.
    Written(Box<T>),
    /// The object of this name is gone.
    Gone(String),
}

/// A try at a kubelet's port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Probe {
    /// Where.
    pub address: SocketAddr,
    /// What came back.
    pub reply: Reply,
}

/// What a port does with a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    /// It accepts.
    Accepted,
    /// It refuses, which takes a running kernel too.
    Refused,
    /// Nothing.
    Silent,
    /// It was not asked, for a fault on our own side such as running out of local ports.
    NotSent,
}

/// Something learned about one host.
#[derive(Clone, Debug)]
pub enum Observation {
    /// Its BMC was read.
    Read {
        /// The [`super::HostNotes::epoch`] of the settings that were used.
        epoch: u64,
        /// Why.
        purpose: Purpose,
        /// The answer.
        reading: Seen<Result<Box<Reading>, BmcFault>>,
    },
    /// A power command was sent, or certainly was not.
    Sent(Sent),
    /// Evictions were tried; these were refused, with why.
    Evicted(Vec<(String, String)>),
    /// Its local volumes were listed.
    Volumes(Seen<Vec<String>>),
    /// The objects through which others could reinstall it were read.
    Owners(Owners),
    /// Its installer was armed (`true`) or cleared.
    Installer(Result<bool, BmcFault>),
    /// Our annotation on its Metal3 host was written.
    Metal3(Metal3Mode),
    /// Its hardware's event log was read for an action.
    EventLog {
        /// The action's UID.
        action: String,
        /// The last few entries.
        entries: Vec<String>,
    },
}

/// A power command that this process dealt with.
#[derive(Clone, Debug)]
pub struct Sent {
    /// The command.
    pub command: Command,
    /// The UID of its action.
    pub action: String,
    /// The time in its intent.
    pub intended: Timestamp,
    /// What the BMC said.
    pub result: Result<(), BmcFault>,
}

/// Whether a host's Machine and Metal3 host are labelled for the guard.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Owners {
    /// All are.
    Labelled,
    /// This one is not.
    Unlabelled(String),
    /// This one is not in our cluster.
    Elsewhere(String),
}
