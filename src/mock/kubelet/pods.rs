//! What a kubelet does for its pods, and when.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::Value;
use uuid::Uuid;

use super::{KubeletSettings, UNREADY, report};

/// From a pod's deletion until its containers have exited.
const STOP_TIME: Duration = Duration::from_secs(1);
/// From the first status of a mirror pod in a new boot until it is Ready.
const MIRROR_START_TIME: Duration = Duration::from_secs(5);

/// A pod's namespace and name.
pub(super) type Key = (String, String);

/// What a pod needs of its kubelet.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Task {
    Report(Value),
    Finish { uid: Option<String> },
}

/// The pods of one kubelet.
#[derive(Debug, Default)]
pub(super) struct Pods {
    boot: Uuid,
    /// Until this time the mirror pods keep the status that they had in the last boot.
    stale_until: Timestamp,
    mirrors: HashMap<Key, Pod>,
    tasks: HashMap<Key, (Timestamp, Task)>,
}

fn key(pod: &Pod) -> Key {
    (pod.namespace().unwrap_or_default(), pod.name_any())
}

impl Pods {
    pub(super) fn see(&mut self, pod: &Pod, settings: &KubeletSettings, now: Timestamp) {
        let key = key(pod);
        if pod.annotations().contains_key("kubernetes.io/config.mirror") {
            self.mirrors.insert(key.clone(), pod.clone());
        }
        match self.task(pod, self.mirrors.contains_key(&key), settings, now) {
            Some((_, task)) if self.tasks.get(&key).is_some_and(|(_, known)| *known == task) => {}
            Some(task) => drop(self.tasks.insert(key, task)),
            None => drop(self.tasks.remove(&key)),
        }
    }

    pub(super) fn forget(&mut self, pod: &Pod) {
        self.mirrors.remove(&key(pod));
        self.tasks.remove(&key(pod));
    }

    /// The kubelet has started in a new boot, and its Node is Ready from `ready` on.
    pub(super) fn restart(&mut self, boot: Uuid, settings: &KubeletSettings, ready: Timestamp) {
        (self.boot, self.stale_until) = (boot, ready + settings.mirror_pods_stale_for);
        for pod in std::mem::take(&mut self.mirrors).into_values() {
            self.see(&pod, settings, ready);
        }
    }

    /// The task that is due first, and when.
    pub(super) fn next(&self) -> Option<(Timestamp, &Key, &Task)> {
        self.tasks.iter().map(|(key, (due, task))| (*due, key, task)).min_by_key(|(due, ..)| *due)
    }

    pub(super) fn done(&mut self, key: &Key, task: &Task) {
        if self.tasks.get(key).is_some_and(|(_, known)| known == task) {
            self.tasks.remove(key);
        }
    }

    /// What the kubelet must do next for `pod`, if anything, and when.
    fn task(
        &self,
        pod: &Pod,
        is_mirror: bool,
        settings: &KubeletSettings,
        now: Timestamp,
    ) -> Option<(Timestamp, Task)> {
        let status = pod.status.as_ref()?;
        let phase = status.phase.as_deref().unwrap_or_default();
        let finished = matches!(phase, "Succeeded" | "Failed");
        match pod.metadata.deletion_grace_period_seconds {
            Some(0) => return None,
            Some(_) if finished => {
                return Some((now + settings.unmount_time, Task::Finish { uid: pod.uid() }));
            }
            Some(_) => return Some((now + STOP_TIME, Task::Report(report::stopped_pod(pod)))),
            None if finished => return None,
            None => {}
        }
        let ready = !pod.annotations().contains_key(UNREADY);
        let shown = status.conditions.iter().flatten().any(|it| it.type_ == "Ready" && it.status == "True");
        let container = format!("fake://{}", self.boot);
        let restarted =
            status.container_statuses.iter().flatten().any(|it| it.container_id.as_ref() != Some(&container));
        let report = |due, ready| Some((due, Task::Report(report::running_pod(pod, &container, ready))));
        match phase {
            "Running" if is_mirror && restarted => report(self.stale_until, false),
            "Running" if shown == ready => None,
            "Running" if is_mirror && ready => report(now + MIRROR_START_TIME, ready),
            _ => report(now, ready),
        }
    }
}
