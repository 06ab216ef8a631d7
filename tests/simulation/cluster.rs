//! The API server: its objects, and the watches that carry them to each process.

use std::collections::BTreeMap;

use jiff::Timestamp;
use powerhand::{
    model::{Action, Host, LeaderLease, Meta, Node, NodeLease, Pod, Policy, Remediation},
    observe::{Change, Event, Object},
};

use crate::{
    process::Process,
    world::{Millis, World},
};

pub(crate) const WATCHES: usize = 7;
pub(crate) const LEASE_WATCH: usize = 6;

/// All that a backup of etcd holds.
#[derive(Clone, Default)]
pub(crate) struct Objects {
    pub(crate) nodes: BTreeMap<String, Node>,
    pub(crate) hosts: BTreeMap<String, Host>,
    pub(crate) policies: BTreeMap<String, Policy>,
    pub(crate) actions: BTreeMap<String, Action>,
    pub(crate) remediations: BTreeMap<String, Remediation>,
    pub(crate) secrets: BTreeMap<String, Meta>,
    pub(crate) leases: Vec<NodeLease>,
    pub(crate) pods: Vec<Vec<Pod>>,
}

#[derive(Default)]
pub(crate) struct Cluster {
    pub(crate) objects: Objects,
    pub(crate) backup: Option<Box<Objects>>,
    pub(crate) down_until: Millis,
    pub(crate) last_down: Millis,
    pub(crate) last_up: Millis,
    /// The API server runs on the first this many machines, or elsewhere if none.
    pub(crate) members: usize,
    pub(crate) lease: LeaderLease,
    /// The process that holds that Lease, and when it last renewed it.
    pub(crate) leader: Option<(usize, Millis)>,
}

/// A kind of object that is watched.
pub(crate) trait Watched: Object + Clone {
    const WATCH: usize;
    fn table(objects: &mut Objects) -> &mut BTreeMap<String, Self>;
    fn meta_mut(&mut self) -> &mut Meta;
    fn event(change: Change<Self>) -> Event;
}

macro_rules! watched {
    ($($watch:literal $kind:ident $table:ident $event:ident $($meta:ident)?;)*) => {$(
        impl Watched for $kind {
            const WATCH: usize = $watch;
            fn table(objects: &mut Objects) -> &mut BTreeMap<String, Self> {
                &mut objects.$table
            }
            fn meta_mut(&mut self) -> &mut Meta {
                &mut (*self)$(.$meta)?
            }
            fn event(change: Change<Self>) -> Event {
                Event::$event(change)
            }
        }
    )*};
}

watched! {
    0 Node nodes Node meta;
    1 Host hosts Host meta;
    2 Policy policies Policy meta;
    3 Action actions Action meta;
    4 Remediation remediations Remediation meta;
    5 Meta secrets Secret;
}

/// A true time as a date.
pub(crate) fn date(time: Millis) -> Timestamp {
    Timestamp::from_millisecond(1_800_000_000_000 + time).unwrap()
}

fn list<T: Clone>(items: impl Iterator<Item = T>, event: fn(Change<T>) -> Event) -> Vec<Event> {
    let listed = items.map(|item| Change::Listed(Box::new(item)));
    [Change::ListStart].into_iter().chain(listed).chain([Change::ListEnd]).map(event).collect()
}

impl Objects {
    pub(crate) fn list(&self, watch: usize) -> Vec<Event> {
        match watch {
            Node::WATCH => list(self.nodes.values().cloned(), Event::Node),
            Host::WATCH => list(self.hosts.values().cloned(), Event::Host),
            Policy::WATCH => list(self.policies.values().cloned(), Event::Policy),
            Action::WATCH => list(self.actions.values().cloned(), Event::Action),
            Remediation::WATCH => list(self.remediations.values().cloned(), Event::Remediation),
            Meta::WATCH => list(self.secrets.values().cloned(), Event::Secret),
            _ => list(self.leases.iter().cloned(), Event::Lease),
        }
    }
}

impl World {
    pub(crate) fn api_is_up(&mut self) -> bool {
        let members = &self.machines[..self.cluster.members];
        let serving = members.iter().filter(|member| member.is_reachable(self.now)).count();
        let up = self.now >= self.cluster.down_until && (members.is_empty() || serving * 2 > members.len());
        *(if up { &mut self.cluster.last_up } else { &mut self.cluster.last_down }) = self.now;
        up
    }

    pub(crate) fn get<T: Watched>(&mut self, name: &str) -> Option<T> {
        T::table(&mut self.cluster.objects).get(name).cloned()
    }

    pub(crate) fn create<T: Watched>(&mut self, name: &str, mut object: T) -> T {
        let meta = object.meta_mut();
        (meta.name, meta.uid, meta.deleted) = (name.into(), format!("u{}", self.next_serial()), None);
        meta.created = date(self.now / 1000 * 1000);
        self.put(object)
    }

    /// Writes a new version. An object that is being deleted goes with its last finalizer.
    pub(crate) fn put<T: Watched>(&mut self, mut object: T) -> T {
        object.meta_mut().version = self.next_serial();
        let meta = object.meta();
        if meta.deleted.is_some() && meta.finalizers.is_empty() {
            self.remove::<T>(&meta.name);
        } else {
            T::table(&mut self.cluster.objects).insert(meta.name.clone(), object.clone());
            self.broadcast(T::WATCH, || T::event(Change::Seen(Box::new(object.clone()))));
        }
        object
    }

    pub(crate) fn put_lease(&mut self, lease: LeaderLease) {
        let holds = |process: &Process| {
            process.replica.as_ref().is_some_and(|it| Some(it.election.identity()) == lease.holder.as_deref())
        };
        let holder = self.processes.iter().position(holds);
        if (&lease.holder, lease.renewed) != (&self.cluster.lease.holder, self.cluster.lease.renewed) {
            self.cluster.leader = holder.map(|holder| (holder, self.now));
        }
        self.cluster.lease = LeaderLease { version: Some(self.next_serial().to_string()), ..lease };
    }

    pub(crate) fn edit<T: Watched>(&mut self, name: &str, change: impl FnOnce(&mut T)) {
        if let Some(mut object) = self.get::<T>(name) {
            change(&mut object);
            self.put(object);
        }
    }

    pub(crate) fn annotate<T: Watched>(&mut self, name: &str, key: &str, value: Option<&str>) {
        self.edit(name, |object: &mut T| object.meta_mut().annotations.set(key, value));
    }

    pub(crate) fn remove<T: Watched>(&mut self, name: &str) {
        if T::table(&mut self.cluster.objects).remove(name).is_some() {
            self.broadcast(T::WATCH, || T::event(Change::Gone(name.into())));
        }
    }

    pub(crate) fn broadcast(&mut self, watch: usize, event: impl Fn() -> Event) {
        for process in 0..self.processes.len() {
            self.deliver(process, watch, &event);
        }
    }
}
