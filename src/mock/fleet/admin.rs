//! A client for setting up a cluster. Manifests are JSON, and objects are named `name` or `namespace/name`.

use std::{
    collections::BTreeSet,
    sync::{Mutex, MutexGuard, PoisonError},
};

use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, Patch},
    core::GroupVersionKind,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::FleetError;

/// A kind of object that is known when the program is built.
pub trait Kind: Resource<DynamicType = ()> + DeserializeOwned {}

impl<K: Resource<DynamicType = ()> + DeserializeOwned> Kind for K {}

/// What an [`Admin`] has done, so that it is not blamed on the controller.
#[derive(Debug, Default)]
pub struct Deeds {
    /// The kinds that it has created objects of.
    pub created: BTreeSet<String>,
    /// The UIDs of the objects that it has deleted.
    pub deleted: BTreeSet<String>,
}

/// A client with every right.
pub struct Admin {
    client: Client,
    deeds: Mutex<Deeds>,
}

impl Admin {
    pub fn new(client: Client) -> Self {
        Self { client, deeds: Mutex::default() }
    }

    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// What it has done so far.
    pub fn deeds(&self) -> MutexGuard<'_, Deeds> {
        self.deeds.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Creates an object of any kind, and returns its name.
    pub async fn create(&self, manifest: Value) -> Result<String, FleetError> {
        let object: DynamicObject = serde_json::from_value(manifest)?;
        let kind = GroupVersionKind::try_from(object.types.clone().unwrap_or_default())?;
        self.deeds().created.insert(kind.kind.clone());
        let api = self.api(object.metadata.namespace.as_deref(), &ApiResource::from_gvk(&kind));
        Ok(api.create(&Default::default(), &object).await?.name_any())
    }

    /// Reads an object.
    pub async fn get<K: Kind>(&self, path: &str) -> Result<K, FleetError> {
        let (api, name) = self.locate::<K>(path);
        Ok(serde_json::from_value(json!(api.get(name).await?))?)
    }

    /// Changes an object with a merge patch.
    pub async fn patch<K: Kind>(&self, path: &str, patch: Value) -> Result<(), FleetError> {
        let (api, name) = self.locate::<K>(path);
        api.patch(name, &Default::default(), &Patch::Merge(patch)).await?;
        Ok(())
    }

    /// Sets an annotation, or removes it.
    pub async fn annotate<K: Kind>(
        &self,
        path: &str,
        key: &str,
        value: Option<&str>,
    ) -> Result<(), FleetError> {
        self.patch::<K>(path, json!({"metadata": {"annotations": {key: value}}})).await
    }

    /// Asks for an object's deletion, and does not wait for it.
    pub async fn delete<K: Kind>(&self, path: &str) -> Result<(), FleetError> {
        let (api, name) = self.locate::<K>(path);
        let uid = api.get(name).await?.uid();
        self.deeds().deleted.extend(uid);
        api.delete(name, &DeleteParams::default()).await?;
        Ok(())
    }

    /// The API of a kind, in one namespace or in all.
    pub fn api(&self, namespace: Option<&str>, kind: &ApiResource) -> Api<DynamicObject> {
        match namespace {
            Some(namespace) => Api::namespaced_with(self.client(), namespace, kind),
            None => Api::all_with(self.client(), kind),
        }
    }

    fn locate<'a, K: Kind>(&self, path: &'a str) -> (Api<DynamicObject>, &'a str) {
        let (namespace, name) =
            path.split_once('/').map_or((None, path), |(space, name)| (Some(space), name));
        (self.api(namespace, &ApiResource::erase::<K>(&())), name)
    }
}
