//! Reads of some actions. A fleet keeps up to 20 for each host, which is too many to list.

use futures::Stream;
use kube::{api::ListParams, runtime::watcher};

use super::{Cluster, Error, Watched};
use crate::model::{Action, names};

/// A filter on actions.
#[derive(Clone, Copy)]
pub(crate) enum Actions<'a> {
    All,
    /// Those of this host.
    Of(&'a str),
    /// Those of this batch.
    InBatch(&'a str),
    /// Those with no outcome yet.
    Unfinished,
}

impl Actions<'_> {
    fn params(self) -> ListParams {
        let all = ListParams::default();
        match self {
            Self::All => all,
            Self::Of(host) => all.fields(&format!("spec.host={host}")),
            Self::InBatch(batch) => all.labels(&format!("{}={batch}", names::BATCH)),
            Self::Unfinished => {
                all.fields("status.phase!=Succeeded,status.phase!=Failed,status.phase!=Cancelled")
            }
        }
    }
}

impl Cluster {
    /// Lists actions. With an older etcd the API server reads every action to filter them, unless it may use
    /// its cache.
    pub(crate) async fn actions(&self, which: Actions<'_>) -> Result<Vec<Action>, Error> {
        self.list_at_once(if self.may_use_cache { which.params().match_any() } else { which.params() }).await
    }

    /// Lists actions, and then watches them as [`Self::watch`] does.
    pub(crate) fn watch_actions(
        &self,
        which: Actions<'_>,
    ) -> impl Stream<Item = Result<Watched<Action>, Error>> + Send + use<> {
        let ListParams { label_selector, field_selector, .. } = which.params();
        self.watch_where(None, watcher::Config { label_selector, field_selector, ..Default::default() })
    }
}
