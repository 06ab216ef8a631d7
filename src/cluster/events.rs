//! Kubernetes Events.

use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api,
    api::{ObjectMeta, PostParams},
};

use super::{Cluster, Error, Kind, call, objects::split};
use crate::model::{Milestone, names};

/// The API server refuses a longer note.
const NOTE_BYTES: usize = 1024;

/// `kubectl describe` leaves these Events in the order of their names, so the time comes first.
fn event_name(about: &str, time: jiff::Timestamp) -> String {
    let stem = names::stem(about);
    format!("{stem}.{:016x}{:08x}", time.as_nanosecond(), uuid::Uuid::new_v4().as_fields().0)
}

impl Cluster {
    /// Publishes an Event about an object. kube's recorder is not used, since it
    /// keeps the first text of two Events with the same reason.
    pub(crate) async fn publish<K: Kind>(
        &self,
        name: &str,
        uid: &str,
        event: Milestone,
        note: &str,
        replica: &str,
    ) -> Result<(), Error> {
        let ((namespace, name), resource) = (split(name), K::resource());
        let now = jiff::Timestamp::now();
        let event = Event {
            metadata: ObjectMeta { name: Some(event_name(name, now)), ..ObjectMeta::default() },
            regarding: Some(ObjectReference {
                api_version: Some(resource.api_version),
                kind: Some(resource.kind),
                name: Some(name.into()),
                namespace: namespace.map(Into::into),
                uid: Some(uid.into()),
                ..ObjectReference::default()
            }),
            type_: Some(if event.is_warning() { "Warning" } else { "Normal" }.into()),
            reason: Some(format!("{event:?}")),
            action: Some(format!("{event:?}")),
            note: Some(note[..note.floor_char_boundary(NOTE_BYTES)].into()),
            event_time: Some(MicroTime(now)),
            reporting_controller: Some("powerhand.io/controller".into()),
            reporting_instance: Some(replica[..replica.floor_char_boundary(128)].into()),
            ..Event::default()
        };
        let api = Api::<Event>::namespaced(self.client.clone(), namespace.unwrap_or("default"));
        let params = PostParams::default();
        call(|| format!("publish an Event about {name}"), api.create(&params, &event)).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn events_are_named_in_the_order_of_their_times() {
        let at = |micros: i64| jiff::Timestamp::from_microsecond(1_800_000_000_000_000 + micros).unwrap();
        let names: Vec<String> =
            (0..20).map(|micros| super::event_name(&"a".repeat(253), at(micros))).collect();
        assert!(names.is_sorted() && names[0].len() <= 253, "{names:?}");
    }
}
