//! Our marks on a Node.
//!
//! What we added is recorded on the Node, in the same write that adds it. So we remove only our
//! own marks, and can do that with no host and no controller.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Node, Taint, is_default, names};

const NO_SCHEDULE: &str = "NoSchedule";
const NO_EXECUTE: &str = "NoExecute";

/// The marks that a Node has from us, or should have.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    /// Our taint, and the annotations that keep autoscalers away.
    pub taint: bool,
    pub cordon: bool,
    /// The out-of-service taint, and the boot ID that was proven dead.
    pub out_of_service: Option<String>,
    /// That taint with the effect `NoExecute` too, for pods that tolerate `NoSchedule`.
    pub no_execute: bool,
}

/// The value of the `powerhand.io/marks` annotation.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Record {
    #[serde(skip_serializing_if = "is_default")]
    cordon: bool,
    #[serde(skip_serializing_if = "is_default")]
    out_of_service: bool,
    #[serde(skip_serializing_if = "is_default")]
    dead_boot: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    no_execute: bool,
    /// The annotations that we set, with what they held before.
    #[serde(skip_serializing_if = "is_default")]
    annotations: BTreeMap<String, Option<String>>,
}

impl Node {
    /// The marks that it has from us.
    pub fn marks(&self) -> Marks {
        let record = self.record();
        Marks {
            taint: self.has_taint(names::REBOOTING, NO_SCHEDULE),
            cordon: record.cordon && self.cordoned,
            out_of_service: record.dead_boot.filter(|_| self.has_taint(names::OUT_OF_SERVICE, NO_SCHEDULE)),
            no_execute: record.no_execute && self.has_taint(names::OUT_OF_SERVICE, NO_EXECUTE),
        }
    }

    /// Whether anything of ours is on it.
    pub(crate) fn is_marked(&self) -> bool {
        self.meta.annotations.get(names::MARKS).is_some() || self.has_taint(names::REBOOTING, NO_SCHEDULE)
    }

    /// The Node to write, so that it has exactly `marks` from us. `None` if it has them already.
    ///
    /// A cordon, an out-of-service taint or an annotation that somebody else set is not recorded as ours, and
    /// so is never removed.
    pub fn marked(&self, marks: &Marks) -> Option<Self> {
        if is_default(marks) && !self.is_marked() {
            return None;
        }
        let (mut node, mut record) = (self.clone(), self.record());

        node.set_taint(names::REBOOTING, None, NO_SCHEDULE, marks.taint);
        for (effect, is_ours, wanted) in [
            (NO_SCHEDULE, &mut record.out_of_service, marks.out_of_service.is_some()),
            (NO_EXECUTE, &mut record.no_execute, marks.no_execute),
        ] {
            if *is_ours || !self.has_taint(names::OUT_OF_SERVICE, effect) {
                node.set_taint(names::OUT_OF_SERVICE, Some("nodeshutdown"), effect, wanted);
                *is_ours = wanted;
            }
        }
        record.dead_boot.clone_from(&marks.out_of_service);
        if record.cordon || !self.cordoned {
            (node.cordoned, record.cordon) = (marks.cordon, marks.cordon);
        }
        for key in names::KEEP_NODE {
            let annotations = &mut node.meta.annotations;
            if marks.taint && !annotations.is_true(key) {
                record.annotations.insert(key.into(), annotations.get(key).map(Into::into));
                annotations.set(key, Some("true"));
            } else if !marks.taint
                && let Some(before) = record.annotations.remove(key)
                && annotations.is_true(key)
            {
                annotations.set(key, before.as_deref());
            }
        }

        let text = serde_json::to_string(&record).ok().filter(|_| !is_default(&record));
        node.meta.annotations.set(names::MARKS, text.as_deref());
        (node != *self).then_some(node)
    }

    fn record(&self) -> Record {
        self.meta
            .annotations
            .get(names::MARKS)
            .and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_default()
    }

    fn has_taint(&self, key: &str, effect: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key && taint.effect == effect)
    }

    fn set_taint(&mut self, key: &str, value: Option<&str>, effect: &str, wanted: bool) {
        if !wanted {
            self.taints.retain(|taint| taint.key != key || taint.effect != effect);
        } else if !self.has_taint(key, effect) {
            let value = value.map(Into::into);
            self.taints.push(Taint { key: key.into(), value, effect: effect.into(), time_added: None });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn all() -> Marks {
        Marks { taint: true, cordon: true, out_of_service: Some("boot".into()), no_execute: true }
    }

    #[test]
    fn a_node_gets_every_mark_and_loses_them_all() {
        let marked = Node::default().marked(&all()).unwrap();
        assert_eq!(marked.marks(), all());
        assert_eq!(marked.marked(&all()), None);
        assert_eq!(marked.marked(&Marks::default()), Some(Node::default()));
    }

    #[test]
    fn what_an_admin_set_before_us_stays() {
        let mut node = Node { cordoned: true, ..Node::default() };
        for effect in [NO_SCHEDULE, NO_EXECUTE] {
            node.set_taint(names::OUT_OF_SERVICE, Some("theirs"), effect, true);
        }
        node.meta.annotations =
            [(names::KEEP_NODE[0], "true"), (names::KEEP_NODE[1], "false")].into_iter().collect();
        let marked = node.marked(&all()).unwrap();
        assert!(names::KEEP_NODE.iter().all(|key| marked.meta.annotations.is_true(key)));
        assert_eq!(marked.marked(&Marks::default()), Some(node));
    }
}
