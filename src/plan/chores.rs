//! Routine work for hosts that are well. A new fleet or a new policy makes some for every host at
//! once, so only a backlog's worth is started, and a later plan finds the rest still to do.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use super::{Effect, fleet::Fleet, is_free, turn::Turn};
use crate::{model::Power, observe::Lane};

/// How many effects of one lane may be in flight before its chores wait.
pub(super) const BACKLOG: usize = 256;

pub(super) struct Chores<'a> {
    fleet: &'a Fleet<'a>,
    /// For each lane its room, and the chores with the lowest lots so far.
    lanes: BTreeMap<Lane, (usize, BTreeMap<u64, Effect>)>,
}

/// Whether no fence, boot or person waits on this host.
fn is_calm(turn: &Turn<'_>) -> bool {
    let case = turn.case;
    let idle = [&case.host.status, &turn.status].iter().all(|status| {
        status.action.is_none() && status.incident.is_none() && status.power != Some(Power::Off)
    });
    idle && !case.is_in_trouble() && turn.fleet.requests.waiting_for(case.name()).is_empty()
}

impl<'a> Chores<'a> {
    pub(super) fn new(fleet: &'a Fleet<'a>) -> Self {
        Self { fleet, lanes: BTreeMap::new() }
    }

    /// Ends a turn, and keeps back those of its effects that are chores.
    pub(super) fn end(&mut self, turn: Turn<'_>, effects: &mut Vec<Effect>) {
        let (first, may_wait) = (effects.len(), self.fleet.time.is_large_fleet && is_calm(&turn));
        let is_late = turn.case.life.overdue;
        turn.end(effects);
        let is_chore = |effect: &mut Effect| match effect {
            _ if !may_wait => false,
            Effect::Store(_) => true,
            Effect::Probe(..) => !is_late,
            _ => effect.task().lane.is_background(),
        };
        effects.extract_if(first.., is_chore).for_each(|chore| self.offer(chore));
    }

    fn offer(&mut self, chore: Effect) {
        let (snapshot, task) = (self.fleet.snapshot, chore.task());
        if !is_free(&task, snapshot, self.fleet.time) {
            return;
        }
        let room = || (BACKLOG.saturating_sub(snapshot.tasks.running_in(task.lane)), BTreeMap::new());
        let (room, drawn) = self.lanes.entry(task.lane).or_insert_with(room);
        // Lots are drawn anew in each plan, so no host waits for ever because of its name.
        let lot = BuildHasherDefault::<DefaultHasher>::default().hash_one((&snapshot.nonce, &task.name));
        drawn.insert(lot, chore);
        if drawn.len() > *room {
            drawn.pop_last();
        }
    }

    pub(super) fn drawn(self) -> impl Iterator<Item = Effect> {
        self.lanes.into_values().flat_map(|(_, drawn)| drawn.into_values())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::{
        model::Host,
        observe::{Change, Event, Snapshot},
        plan::{
            fixture::{NOW, leader_of, meta},
            plan,
        },
    };

    /// A leader that sees 1,000 new hosts, of which the last is off.
    fn new_fleet() -> Snapshot {
        leader_of((0..1000).map(|index| {
            let mut host = Host { meta: meta(index), ..Host::default() };
            host.status.power = (index == 999).then_some(Power::Off);
            Event::Host(Change::Listed(Box::new(host)))
        }))
    }

    fn stored(snapshot: &Snapshot) -> Vec<Effect> {
        plan(snapshot, NOW).effects.into_iter().filter(|effect| matches!(effect, Effect::Store(_))).collect()
    }

    #[test]
    fn a_full_backlog_keeps_chores_waiting_but_no_host_that_is_off() {
        let mut snapshot = new_fleet();
        let first = stored(&snapshot);
        assert_eq!(first.len(), BACKLOG + 1);
        for chore in first.iter().filter(|effect| effect.task().name != "host-999") {
            snapshot.apply(chore.began(), NOW);
        }
        assert_eq!(Vec::from_iter(stored(&snapshot).iter().map(|effect| effect.task().name)), ["host-999"]);
    }

    #[test]
    fn every_host_gets_a_turn_though_the_others_always_have_chores() {
        let (mut snapshot, mut served) = (new_fleet(), HashSet::new());
        for round in 0..50 {
            snapshot.apply(Event::Nonce(round.to_string()), NOW);
            served.extend(stored(&snapshot).iter().map(|effect| effect.task().name));
        }
        assert_eq!(served.len(), 1000);
    }
}
