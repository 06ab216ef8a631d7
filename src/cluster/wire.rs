//! Objects as they arrive. Whatever we do not use, such as managed fields and a Node's images,
//! is skipped while parsing.

use std::{borrow::Cow, collections::BTreeMap};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{
    Resource,
    api::{ApiResource, ObjectMeta},
    core::DynamicResourceScope,
};
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::Value;

use crate::model::{Meta, printable};

/// An object with the given parts.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, bound = "Spec: DeserializeOwned + Default, Status: DeserializeOwned + Default")]
pub struct Wire<Spec, Status> {
    #[serde(deserialize_with = "slim_metadata")]
    pub(super) metadata: ObjectMeta,
    #[serde(alias = "data", deserialize_with = "null_as_default")]
    pub(super) spec: Spec,
    #[serde(deserialize_with = "null_as_default")]
    pub(super) status: Status,
}

/// A part that is not read.
#[derive(Clone, Debug, Default)]
pub struct Skipped;

impl<'de> Deserialize<'de> for Skipped {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        serde::de::IgnoredAny::deserialize(deserializer).map(|_| Self)
    }
}

/// The spec of one of our resources. An error is kept as a value, since otherwise one bad object would end
/// the watch of all.
#[derive(Clone, Debug, Default)]
pub enum Lenient<T> {
    #[default]
    Absent,
    Read(Box<T>),
    Unreadable(String, Value),
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Lenient<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        Ok(match serde_path_to_error::deserialize(&value) {
            Ok(part) => Self::Read(part),
            Err(error) => Self::Unreadable(printable(&error.to_string(), 400), value),
        })
    }
}

pub(super) fn null_as_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    part: D,
) -> Result<T, D::Error> {
    Option::deserialize(part).map(Option::unwrap_or_default)
}

fn slim_metadata<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Slim {
        name: Option<String>,
        namespace: Option<String>,
        uid: Option<String>,
        resource_version: Option<String>,
        creation_timestamp: Option<Time>,
        deletion_timestamp: Option<Time>,
        labels: Option<BTreeMap<String, String>>,
        annotations: Option<BTreeMap<String, String>>,
        finalizers: Option<Vec<String>>,
    }
    let slim = Slim::deserialize(deserializer)?;
    Ok(ObjectMeta {
        name: slim.name,
        namespace: slim.namespace,
        uid: slim.uid,
        resource_version: slim.resource_version,
        creation_timestamp: slim.creation_timestamp,
        deletion_timestamp: slim.deletion_timestamp,
        labels: slim.labels,
        annotations: slim.annotations,
        finalizers: slim.finalizers,
        ..ObjectMeta::default()
    })
}

pub(super) fn version(metadata: &ObjectMeta) -> u64 {
    metadata.resource_version.as_deref().and_then(|version| version.parse().ok()).unwrap_or_default()
}

/// The metadata, with the annotations that `is_read` picks.
pub(super) fn meta(metadata: ObjectMeta, is_read: impl Fn(&str) -> bool) -> Meta {
    Meta {
        version: version(&metadata),
        name: metadata.name.unwrap_or_default(),
        uid: metadata.uid.unwrap_or_default(),
        created: metadata.creation_timestamp.map(|time| time.0).unwrap_or_default(),
        deleted: metadata.deletion_timestamp.map(|time| time.0),
        labels: metadata.labels.into_iter().flatten().collect(),
        annotations: metadata.annotations.into_iter().flatten().filter(|(key, _)| is_read(key)).collect(),
        finalizers: metadata.finalizers.unwrap_or_default(),
    }
}

impl<Spec, Status> Resource for Wire<Spec, Status> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        (&resource.kind).into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        (&resource.group).into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        (&resource.version).into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        (&resource.plural).into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
