//! A fleet keeps up to 20 finished actions a host. Of those, little is held in memory.

use std::time::Duration;

use jiff::Timestamp;

use super::Table;
use crate::model::{Action, ActionSpec, ActionStatus, Entry, Milestone, Phase, StringMap, elapsed, names};

/// The hardware's event log can still be added to a record that finished a moment ago.
const STAYS_WHOLE: Duration = Duration::from_secs(600);

/// What this process remembers about an action.
#[derive(Debug, Default)]
pub struct ActionNotes {
    /// It is over, and our copy is not whole, so it must never be written back.
    pub abridged: bool,
}

impl ActionNotes {
    pub(super) fn see(&mut self, old: Option<&Action>, new: &mut Action) -> bool {
        self.abridged = old.is_none() && abridge(new);
        true
    }
}

pub(super) fn abridge_old(actions: &mut Table<Action, ActionNotes>, now: Timestamp) {
    for row in actions.iter_mut().filter(|row| !row.notes.abridged) {
        row.notes.abridged = elapsed(row.changed, now) >= STAYS_WHOLE && abridge(&mut row.object);
    }
}

/// Keeps what pruning and the metrics need, unless the action still matters to a plan.
fn abridge(action: &mut Action) -> bool {
    let Action { meta, spec, status, .. } = action;
    let stops_a_batch = status.phase == Some(Phase::Failed) && meta.labels.get(names::BATCH).is_some();
    if !status.is_finished() || stops_a_batch {
        return false;
    }
    let is_timed = |entry: &&Entry| matches!(entry.event, Milestone::Evacuated | Milestone::Recovered);
    let timed = status.timeline.iter().filter(is_timed);
    let mut timeline = Vec::from_iter(timed.map(|entry| Entry { message: String::new(), ..*entry }));
    timeline.shrink_to_fit();
    (meta.labels, meta.annotations) = (StringMap::default(), StringMap::default());
    *spec = ActionSpec { host: std::mem::take(&mut spec.host), ..ActionSpec::default() };
    *status = ActionStatus { phase: status.phase, timeline, ..ActionStatus::default() };
    true
}
