//! The rules of creating, updating and deleting.

use std::{sync::Arc, time::Duration};

use axum::http::StatusCode;
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{
    object::{Object, prune},
    refusal::Refusal,
    resource::{NODES, PODS, SECRETS},
    store::Store,
};

/// The metadata that only the server writes.
const SERVER_OWNED: [&str; 8] = [
    "name",
    "namespace",
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
];

/// The part of an object that a write is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Part {
    Main,
    Status,
    /// Spec and status together, which only our stand-ins for Kubernetes' controllers may write.
    Both,
}

pub(super) type Written = Result<Arc<Value>, Refusal>;

/// A time as Kubernetes writes it.
pub(super) fn stamp(time: Timestamp) -> Value {
    format!("{time:.0}").into()
}

impl Store {
    pub(super) fn create(
        &mut self,
        kind: &str,
        namespace: &str,
        mut object: Value,
        dry_run: bool,
    ) -> Written {
        let resource = self.resource(kind)?;
        let uid = Uuid::new_v4().to_string();
        let name = match (object.name(), object.text("/metadata/generateName")) {
            ("", "") => return Err(invalid("metadata.name: name or generateName is required")),
            ("", prefix) => format!("{prefix}{}", &uid[..5]),
            (name, _) => name.into(),
        };
        if self.get(kind, namespace, &name).is_ok() {
            let message = format!("{kind} \"{name}\" already exists");
            return Err(Refusal::new(StatusCode::CONFLICT, "AlreadyExists", message));
        }
        let given = json!({
            "name": name, "namespace": resource.namespaced.then_some(namespace), "uid": uid,
            "generation": 1, "creationTimestamp": stamp(self.clock.now()),
        });
        for field in SERVER_OWNED {
            object["metadata"][field] = given[field].clone();
        }
        object["apiVersion"] = resource.api_version().into();
        object["kind"] = resource.kind().into();
        match kind {
            NODES => {}
            PODS => object["status"] = json!({"phase": "Pending"}),
            _ if resource.has_status => object["status"] = Value::Null,
            _ => {}
        }
        tidy(kind, &mut object);
        Ok(if dry_run { Arc::new(object) } else { self.commit(kind, object, false) })
    }

    /// Replaces `old` with `new`, provided that any UID and version in `new` are still current.
    pub(super) fn update(
        &mut self,
        kind: &str,
        old: &Value,
        mut new: Value,
        part: Part,
        dry_run: bool,
    ) -> Written {
        check(&new["metadata"], old)?;
        match part {
            Part::Status => {
                let status = new["status"].take();
                new = old.clone();
                new["status"] = status;
            }
            Part::Main if self.resource(kind)?.has_status => new["status"] = old["status"].clone(),
            Part::Main | Part::Both => {}
        }
        for field in SERVER_OWNED {
            new["metadata"][field] = old["metadata"][field].clone();
        }
        (new["apiVersion"], new["kind"]) = (old["apiVersion"].clone(), old["kind"].clone());
        tidy(kind, &mut new);
        if new["spec"] != old["spec"] {
            next_generation(&mut new);
        }
        Ok(self.settle(kind, old, new, dry_run))
    }

    /// Changes an object in place, as a controller would.
    pub(super) fn edit(&mut self, kind: &str, old: &Value, change: impl FnOnce(&mut Value)) {
        let mut new = old.clone();
        change(&mut new);
        // The caller read `old` under the lock that it still holds, so this cannot conflict.
        self.update(kind, old, new, Part::Both, false).ok();
    }

    /// Deletes an object, or starts to. `options` are `DeleteOptions`.
    pub(super) fn delete(&mut self, kind: &str, old: &Value, options: &Value, dry_run: bool) -> Written {
        check(&options["preconditions"], old)?;
        let running = kind == PODS
            && !old.text("/spec/nodeName").is_empty()
            && !matches!(old.text("/status/phase"), "Succeeded" | "Failed");
        let usual = old["spec"]["terminationGracePeriodSeconds"].as_u64().unwrap_or(30);
        let grace = if running { options["gracePeriodSeconds"].as_u64().unwrap_or(usual) } else { 0 };
        let mut new = old.clone();
        if old["metadata"]["deletionGracePeriodSeconds"].as_u64().is_none_or(|granted| grace < granted) {
            let deadline = self.clock.now().checked_add(Duration::from_secs(grace));
            new["metadata"]["deletionTimestamp"] = stamp(deadline.map_err(Refusal::bad_request)?);
            new["metadata"]["deletionGracePeriodSeconds"] = grace.into();
            next_generation(&mut new);
        }
        Ok(self.settle(kind, old, new, dry_run || !options.items("/dryRun").is_empty()))
    }

    fn settle(&mut self, kind: &str, old: &Value, new: Value, dry_run: bool) -> Arc<Value> {
        if dry_run || new == *old {
            return Arc::new(new);
        }
        let gone = new["metadata"]["deletionGracePeriodSeconds"] == 0
            && new.items("/metadata/finalizers").is_empty();
        self.commit(kind, new, gone)
    }
}

pub(super) fn invalid(message: impl ToString) -> Refusal {
    Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, "Invalid", message)
}

/// Refuses a write that was meant for another object of this name, or for an older version.
pub(super) fn check(expected: &Value, current: &Value) -> Result<(), Refusal> {
    for field in ["uid", "resourceVersion"] {
        if expected[field]
            .as_str()
            .is_some_and(|value| !value.is_empty() && current["metadata"][field] != value)
        {
            return Err(Refusal::conflict(format!(
                "Operation cannot be fulfilled on \"{}\": its {field} has changed",
                current.name()
            )));
        }
    }
    Ok(())
}

fn next_generation(object: &mut Value) {
    let generation = &mut object["metadata"]["generation"];
    *generation = (generation.as_u64().unwrap_or_default() + 1).into();
}

fn tidy(kind: &str, object: &mut Value) {
    if kind == SECRETS
        && let Value::Object(texts) = object["stringData"].take()
    {
        let encoded = texts.into_iter().map(|(key, text)| (key, BASE64_STANDARD.encode(text.text(""))));
        json_patch::merge(object, &json!({"data": Value::from_iter(encoded)}));
    }
    prune(object);
}
