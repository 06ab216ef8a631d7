//! Reads the objects through which others could reinstall a host.

use super::execute::{Executor, Outcome};
use crate::{
    cluster::{Metal3Host, found},
    model::{Meta, names},
    observe::Owners,
};

impl Executor {
    pub(super) async fn owners(&self, machine: Option<String>, metal3: Option<String>) -> Outcome<Owners> {
        let judge = |owner: String, meta: Option<Meta>| match meta {
            None => Some(Owners::Elsewhere(owner)),
            Some(meta) => (!meta.labels.is_true(names::PROTECTED)).then_some(Owners::Unlabelled(owner)),
        };
        let mut gap = None;
        if let Some(path) = machine {
            gap = judge(format!("Machine {path}"), self.cluster.machine(&path).await?);
        }
        if let Some(path) = metal3.filter(|_| gap.is_none()) {
            gap = judge(
                format!("Metal3 host {path}"),
                found(self.cluster.get::<Metal3Host>(&path).await)?.map(|host| host.meta),
            );
        }
        Ok(gap.unwrap_or(Owners::Labelled))
    }
}
