//! The time of one plan, and the earliest moment at which one of its answers changes.

use std::{cell::Cell, time::Duration};

use jiff::Timestamp;

use super::chores::BACKLOG;
use crate::{
    model::{elapsed, later},
    observe::Snapshot,
};

/// Routine work has no timer of its own; it is picked up by a plan at least this often.
const TICK: Duration = Duration::from_secs(2);

pub(super) const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Whether a `moment` that comes once in each `round` has come since `last`.
pub(super) fn comes_round(moment: Duration, round: Duration, last: Timestamp, now: Timestamp) -> bool {
    let count = |at: Timestamp| {
        (at.as_millisecond() - moment.as_millis() as i64).div_euclid(round.as_millis() as i64)
    };
    count(last) != count(now)
}

pub(super) struct Time {
    pub(super) now: Timestamp,
    /// Since when we have seen the cluster without a gap.
    pub(super) connected_since: Timestamp,
    /// Since when we have also led.
    pub(super) leader_since: Timestamp,
    wake_at: Cell<Timestamp>,
    pub(super) is_large_fleet: bool,
}

impl Time {
    pub(super) fn new(now: Timestamp, snapshot: &Snapshot) -> Self {
        Self {
            now,
            connected_since: snapshot.connectivity.since,
            leader_since: snapshot.connectivity.leader_since,
            wake_at: Cell::new(later(now, TICK)),
            is_large_fleet: snapshot.hosts.iter().len() > BACKLOG,
        }
    }

    /// Whether it is `time` yet. If not, the planner is woken then.
    pub(super) fn reached(&self, time: Timestamp) -> bool {
        if time > self.now {
            self.wake_at.set(self.wake_at.get().min(time));
        }
        time <= self.now
    }

    /// Whether `duration` has passed since a time on our own clock.
    pub(super) fn passed(&self, since: Timestamp, duration: Duration) -> bool {
        self.reached(later(since, duration))
    }

    /// Whether it is time to poll again. In a large fleet, where a plan is dear and some hosts are
    /// always off, a slow poll has no timer of its own.
    pub(super) fn polls(&self, last: Timestamp, pace: Duration) -> bool {
        if self.is_large_fleet && pace > TICK { self.age(last) >= pace } else { self.passed(last, pace) }
    }

    /// Whether we have watched `duration` pass since a stored time. That may be from another
    /// clock, and we may have been away, so neither is allowed to run a timer out.
    pub(super) fn watched(&self, stored: Timestamp, duration: Duration) -> bool {
        self.passed(self.afresh(stored), duration)
    }

    /// Whether to list again what was `last` listed, and is needed from `since` on at this pace.
    /// A step whose start cannot be stored begins anew in every plan, and must not list in each.
    pub(super) fn wants_list(&self, last: Option<Timestamp>, since: Timestamp, pace: Duration) -> bool {
        last.is_none_or(|last| (last < since && since < self.now) || self.passed(last, pace))
    }

    pub(super) fn afresh(&self, stored: Timestamp) -> Timestamp {
        if stored > self.now { self.leader_since } else { stored.max(self.leader_since) }
    }

    pub(super) fn age(&self, time: Timestamp) -> Duration {
        elapsed(time, self.now)
    }

    pub(super) fn wake_at(&self) -> Timestamp {
        self.wake_at.get()
    }
}
