//! The objects, their versions, and the recent changes that watches replay.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use serde_json::Value;
use tokio::sync::watch;

use super::{
    object::Object,
    refusal::Refusal,
    resource::{DEFINITIONS, Resource},
};
use crate::clock::Clock;

/// How many changes of one kind a watch may fall behind by, before it is told to list again.
const HISTORY: usize = 20_000;

/// One write. It has no `before` if it made the object.
#[derive(Clone, Debug)]
pub(super) struct Change {
    pub version: u64,
    pub before: Option<Arc<Value>>,
    pub after: Arc<Value>,
    pub deleted: bool,
}

#[derive(Debug)]
struct Collection {
    resource: Arc<Resource>,
    objects: BTreeMap<(String, String), Arc<Value>>,
    history: VecDeque<Change>,
    forgotten: u64,
    changed: watch::Sender<()>,
}

/// Everything that the cluster holds. Kinds are named by [`Resource::id`].
#[derive(Debug)]
pub(super) struct Store {
    pub clock: Clock,
    pub version: u64,
    shelves: BTreeMap<String, Collection>,
}

/// A store that several tasks use.
#[derive(Clone, Debug)]
pub(super) struct SharedStore(Arc<Mutex<Store>>);

impl SharedStore {
    pub(super) fn new(clock: Clock) -> Self {
        let mut store = Store { clock, version: 1, shelves: BTreeMap::new() };
        Resource::built_in().for_each(|resource| store.serve(resource));
        Self(Arc::new(Mutex::new(store)))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Store> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Store {
    fn serve(&mut self, resource: Resource) {
        self.shelves.entry(resource.id()).or_insert_with(|| Collection {
            resource: Arc::new(resource),
            objects: BTreeMap::new(),
            history: VecDeque::new(),
            forgotten: 0,
            changed: watch::Sender::new(()),
        });
    }

    fn collection(&self, kind: &str) -> Result<&Collection, Refusal> {
        self.shelves.get(kind).ok_or_else(|| Refusal::not_found(&format!("the resource {kind}")))
    }

    pub(super) fn resources(&self) -> impl Iterator<Item = &Resource> {
        self.shelves.values().map(|collection| &*collection.resource)
    }

    pub(super) fn resource(&self, kind: &str) -> Result<Arc<Resource>, Refusal> {
        Ok(self.collection(kind)?.resource.clone())
    }

    pub(super) fn get(&self, kind: &str, namespace: &str, name: &str) -> Result<Arc<Value>, Refusal> {
        let found = self.collection(kind)?.objects.get(&(namespace.into(), name.into()));
        found.cloned().ok_or_else(|| Refusal::not_found(&format!("{kind} \"{name}\"")))
    }

    /// Every object of a kind, by namespace and name.
    pub(super) fn all(&self, kind: &str) -> impl Iterator<Item = &Arc<Value>> + use<'_> {
        self.shelves.get(kind).into_iter().flat_map(|collection| collection.objects.values())
    }

    /// Wakes at each later change to a kind.
    pub(super) fn subscribe(&self, kind: &str) -> Result<watch::Receiver<()>, Refusal> {
        Ok(self.collection(kind)?.changed.subscribe())
    }

    pub(super) fn changes_after(&self, kind: &str, version: u64) -> Result<Vec<Change>, Refusal> {
        let collection = self.collection(kind)?;
        if version < collection.forgotten {
            return Err(Refusal::expired());
        }
        let first = collection.history.partition_point(|change| change.version <= version);
        Ok(collection.history.range(first..).cloned().collect())
    }

    /// Stores or removes an object under a new version, with no checks.
    pub(super) fn commit(&mut self, kind: &str, mut object: Value, deleted: bool) -> Arc<Value> {
        self.version += 1;
        object["metadata"]["resourceVersion"] = self.version.to_string().into();
        let after = Arc::new(object);
        if let Some(resource) = Resource::defined_by(&after).filter(|_| kind == DEFINITIONS) {
            if deleted {
                self.shelves.remove(&resource.id());
            } else {
                self.serve(resource);
            }
        }
        if let Some(collection) = self.shelves.get_mut(kind) {
            let key = (after.namespace().into(), after.name().into());
            let before = if deleted {
                collection.objects.remove(&key)
            } else {
                collection.objects.insert(key, after.clone())
            };
            collection.history.push_back(Change {
                version: self.version,
                before,
                after: after.clone(),
                deleted,
            });
            if collection.history.len() > HISTORY {
                collection.forgotten = collection.history.pop_front().map_or(0, |change| change.version);
            }
            collection.changed.send_replace(());
        }
        after
    }
}
