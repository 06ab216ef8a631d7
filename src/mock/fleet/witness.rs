//! Watches a cluster from outside, and remembers every version of every object that it saw.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use futures::{StreamExt, future::try_join_all};
use jiff::Timestamp;
use k8s_openapi::api::{
    core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod},
    events::v1::Event,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::{FleetError, Kind, promises::Promises};
use crate::{
    api::{BareMetalHost, PowerAction, PowerPolicy},
    clock::Clock,
};

/// One version of an object.
#[derive(Clone, Debug)]
pub(super) struct Sighting {
    pub time: Timestamp,
    pub kind: String,
    /// `name` or `namespace/name`.
    pub path: String,
    pub version: u64,
    pub object: Arc<Value>,
}

#[derive(Debug, Default)]
pub(super) struct Record {
    pub history: Vec<Sighting>,
    /// What exists, by kind and path.
    pub present: BTreeMap<(String, String), Sighting>,
    /// The version of each kind's last list. Anything older that a slow watch reports later is ignored.
    listed: BTreeMap<String, u64>,
    /// The version of each deletion. An older list that arrives later does not bring the object back.
    deleted: BTreeMap<(String, String), u64>,
    pub promises: Promises,
}

/// The record of Nodes, pods, volumes, claims, Events and our own resources. It keeps everything,
/// so it suits a scenario and not a benchmark.
pub struct Witness {
    client: Client,
    clock: Clock,
    record: Arc<Mutex<Record>>,
    _watches: JoinSet<()>,
}

fn kinds() -> [ApiResource; 8] {
    [
        ApiResource::erase::<Node>(&()),
        ApiResource::erase::<Pod>(&()),
        ApiResource::erase::<PersistentVolume>(&()),
        ApiResource::erase::<PersistentVolumeClaim>(&()),
        ApiResource::erase::<Event>(&()),
        ApiResource::erase::<BareMetalHost>(&()),
        ApiResource::erase::<PowerPolicy>(&()),
        ApiResource::erase::<PowerAction>(&()),
    ]
}

impl Witness {
    /// Starts to watch. Our CRDs must be installed.
    pub fn start(client: Client, clock: Clock) -> Self {
        let (record, mut watches) = (Arc::<Mutex<Record>>::default(), JoinSet::new());
        for kind in kinds() {
            let (api, record) = (Api::<DynamicObject>::all_with(client.clone(), &kind), record.clone());
            watches.spawn(watcher(api, watcher::Config::default()).default_backoff().for_each(
                move |event| {
                    let mut record = record.lock().unwrap_or_else(PoisonError::into_inner);
                    match event {
                        Ok(watcher::Event::Apply(object) | watcher::Event::InitApply(object)) => {
                            record.see(Sighting::of(&kind, &object, clock.now()), true);
                        }
                        Ok(watcher::Event::Delete(object)) => {
                            record.see(Sighting::of(&kind, &object, clock.now()), false)
                        }
                        _ => {}
                    }
                    std::future::ready(())
                },
            ));
        }
        Self { client, clock, record, _watches: watches }
    }

    pub(super) fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Reads every kind afresh. Watches lag, and each by its own amount.
    pub async fn catch_up(&self) -> Result<(), FleetError> {
        let refresh = async |kind: ApiResource| {
            let list =
                Api::<DynamicObject>::all_with(self.client.clone(), &kind).list(&Default::default()).await?;
            let (version, mut record) = (number(list.metadata.resource_version.clone()), self.record());
            let found: Vec<_> =
                list.iter().map(|object| Sighting::of(&kind, object, self.clock.now())).collect();
            record.present.retain(|(own, path), known| {
                *own != kind.kind
                    || known.version > version
                    || found.iter().any(|sighting| sighting.path == *path)
            });
            found.into_iter().for_each(|sighting| record.see(sighting, true));
            record.listed.insert(kind.kind, version);
            Ok::<_, FleetError>(())
        };
        try_join_all(kinds().map(refresh)).await.map(drop)
    }

    /// The object at `name` or `namespace/name`, as last seen.
    pub fn get<K: Kind>(&self, path: &str) -> Option<K> {
        self.record().present.get(&(K::kind(&()).into(), path.into()))?.parse()
    }

    /// Every object of a kind that exists and can be read, by name.
    pub fn all<K: Kind>(&self) -> Vec<K> {
        let record = self.record();
        record.present.values().filter(|seen| seen.kind == K::kind(&())).filter_map(Sighting::parse).collect()
    }

    /// Every version of every object of a kind, oldest first, and when it was seen.
    pub fn history<K: Kind>(&self) -> Vec<(Timestamp, K)> {
        let record = self.record();
        let mut versions: Vec<_> = record.history.iter().filter(|seen| seen.kind == K::kind(&())).collect();
        versions.sort_by_key(|seen| seen.version);
        versions.dedup_by_key(|seen| seen.version);
        versions.into_iter().filter_map(|seen| Some((seen.time, seen.parse()?))).collect()
    }
}

impl Record {
    fn see(&mut self, sighting: Sighting, exists: bool) {
        let key = (sighting.kind.clone(), sighting.path.clone());
        let known = self.present.get(&key).map_or(0, |known| known.version);
        if sighting.version == known {
            return;
        }
        let outranked = self.listed.get(&sighting.kind).max(self.deleted.get(&key));
        if sighting.version > known.max(outranked.copied().unwrap_or_default()) {
            self.promises.see(&sighting);
            if exists {
                self.present.insert(key, sighting.clone());
            } else {
                self.present.remove(&key);
                self.deleted.insert(key, sighting.version);
            }
        }
        self.history.push(sighting);
    }
}

impl Sighting {
    fn of(kind: &ApiResource, object: &DynamicObject, time: Timestamp) -> Self {
        let path =
            object.namespace().map_or(object.name_any(), |space| format!("{space}/{}", object.name_any()));
        let version = number(object.resource_version());
        let mut object = json!(object);
        // The items of a list do not always say what they are.
        (object["apiVersion"], object["kind"]) =
            (kind.api_version.as_str().into(), kind.kind.as_str().into());
        Self { time, kind: kind.kind.clone(), path, version, object: Arc::new(object) }
    }

    fn parse<K: Kind>(&self) -> Option<K> {
        K::deserialize(&*self.object).ok()
    }
}

fn number(version: Option<String>) -> u64 {
    version.and_then(|version| version.parse().ok()).unwrap_or_default()
}
