//! Passes on the planner's warnings: to the log, as Events, and on the leader's Lease, where
//! `status` and `explain` find them.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;

use super::{election::Election, events::EventPublisher, live::LiveElection};
use crate::{
    model::{elapsed, later},
    observe::Snapshot,
    plan::warnings,
};

const LOOK_EVERY: Duration = Duration::from_secs(5);
/// Kubernetes deletes an Event after an hour.
const REPEAT_EVERY: Duration = Duration::from_secs(30 * 60);

#[derive(Default)]
pub(super) struct Warnings {
    next_look: Timestamp,
    /// When each was last told, by its object's UID and whether it is about a write.
    told: HashMap<(String, bool), Timestamp>,
}

impl Warnings {
    pub(super) fn tell(
        &mut self,
        snapshot: &Snapshot,
        publisher: &EventPublisher,
        election: &Election<LiveElection>,
        now: Timestamp,
    ) {
        if now < self.next_look {
            return;
        }
        self.next_look = later(now, LOOK_EVERY);
        let (warnings, before) = (warnings(snapshot, now), std::mem::take(&mut self.told));
        for warning in &warnings {
            let key = (warning.about.uid.clone(), warning.is_unstored);
            let told = before.get(&key).copied().filter(|at| elapsed(*at, now) < REPEAT_EVERY);
            if told.is_none() {
                publisher.warn(warning);
            }
            self.told.insert(key, told.unwrap_or(now));
        }
        let unstored = warnings.iter().filter(|warning| warning.is_unstored);
        let first = unstored.clone().min_by_key(|warning| (warning.lane, &warning.about.name));
        election.warn(first.map(|first| match unstored.count() {
            1 => first.message.clone(),
            count => format!("{count} statuses cannot be written. The first: {}", first.message),
        }));
    }
}
