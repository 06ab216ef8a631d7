//! The objects of one kind, kept current by a watch.

use std::{collections::BTreeMap, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::{
    cluster::{Cluster, Error, Kind, Watched},
    observe::Object,
};

const AFTER_ERROR: Duration = Duration::from_secs(2);

pub(super) struct Live<K> {
    watch: BoxStream<'static, Result<Watched<K>, Error>>,
    objects: BTreeMap<String, K>,
    /// The list in progress. It replaces the objects once it is complete.
    listing: BTreeMap<String, K>,
    listed: bool,
    /// When the changes that have been gathered are to be reported.
    due: Option<Instant>,
    retry: Instant,
}

impl<K: Kind + Object> Live<K> {
    pub(super) fn new(cluster: &Cluster) -> Self {
        Self::following(cluster.watch(None).boxed())
    }

    pub(super) fn following(watch: BoxStream<'static, Result<Watched<K>, Error>>) -> Self {
        let (objects, listing) = Default::default();
        Self { watch, objects, listing, listed: false, due: None, retry: Instant::now() }
    }

    pub(super) fn is_listed(&self) -> bool {
        self.listed
    }

    pub(super) fn get(&self, name: &str) -> Option<&K> {
        self.objects.get(name)
    }

    /// In order of name.
    pub(super) fn iter(&self) -> impl Iterator<Item = &K> {
        self.objects.values()
    }

    /// Waits for the next change and then for `gather` more, so that a burst of changes counts as one. It is
    /// safe to cancel.
    pub(super) async fn changed(&mut self, gather: Duration) -> Result<(), Error> {
        sleep_until(self.retry).await;
        loop {
            let next = match self.due {
                Some(due) => timeout_at(due, self.watch.next()).await.ok().flatten(),
                None => self.watch.next().await,
            };
            match next {
                None => {
                    self.due = None;
                    return Ok(());
                }
                // A version that is too old is routine, and leads to a new list.
                Some(Err(error)) if error.code == Some(410) => {}
                Some(Err(error)) => {
                    self.retry = Instant::now() + AFTER_ERROR;
                    return Err(error);
                }
                Some(Ok(event)) => {
                    if self.apply(event) {
                        self.due.get_or_insert(Instant::now() + gather);
                    }
                }
            }
        }
    }

    /// Returns whether the objects have changed.
    fn apply(&mut self, event: Watched<K>) -> bool {
        let changes = !matches!(event, Watched::Init | Watched::InitApply(_));
        match event {
            Watched::Init => self.listing.clear(),
            Watched::InitApply(object) => drop(self.listing.insert(object.meta().name.clone(), object)),
            Watched::InitDone => (self.objects, self.listed) = (std::mem::take(&mut self.listing), true),
            Watched::Apply(object) => drop(self.objects.insert(object.meta().name.clone(), object)),
            Watched::Delete(object) => drop(self.objects.remove(&object.meta().name)),
        }
        changes
    }
}
