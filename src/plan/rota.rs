//! Which hosts take a turn in this plan. In a large fleet, one that is well and has no news takes
//! its turn once a round, so that a plan costs little more than the hosts that need it.
//!
//! A missed turn can only put off routine work. Limits and storms count every host in every plan.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;

use super::{
    fleet::{Case, Fleet},
    looks::routine_is_due,
    time::{comes_round, secs},
};
use crate::{model::HostState, observe::Lane};

const ROUND: Duration = secs(20);
/// News is looked at in more than one plan, since what follows from it may have to queue.
const NEWS_LASTS: Duration = secs(3);

pub(super) fn due<'a>(fleet: &'a Fleet<'a>) -> impl Iterator<Item = &'a Case<'a>> {
    let (snapshot, now, size) = (fleet.snapshot, fleet.time.now, fleet.cases.len());
    let news_since = snapshot.last_plan.saturating_sub(NEWS_LASTS).unwrap_or_default();
    let mut shared_news =
        snapshot.policies.iter().map(|policy| policy.changed).chain([fleet.time.leader_since]);
    let everybody = !fleet.time.is_large_fleet || shared_news.any(|at| at >= news_since);
    let writing = BTreeSet::from_iter(snapshot.tasks.unfinished_in(Lane::Host));
    let is_due = move |(place, case): &(usize, &Case<'_>)| {
        let moment = ROUND * *place as u32 / size as u32;
        everybody
            || comes_round(moment, ROUND, snapshot.last_plan, now)
            || !is_at_rest(fleet, case)
            || writing.contains(case.name())
            || last_news(case) >= Some(news_since)
    };
    fleet.cases.iter().enumerate().filter(is_due).map(|(_, case)| case)
}

fn is_at_rest(fleet: &Fleet<'_>, case: &Case<'_>) -> bool {
    let status = &case.host.status;
    status.state == Some(HostState::Healthy)
        && (status.incident.is_none() && status.intent.is_none() && status.waiting.is_empty())
        && !case.notes.bmc.unchecked
        && case.notes.bmc.faults == 0
        // In the draw for a full lane it must stand as often as the hosts whose BMCs fail.
        && !routine_is_due(case, case.notes.bmc.checked, fleet)
        && case.is_healthy()
        && fleet.requests.waiting_for(case.name()).is_empty()
}

fn last_news(case: &Case<'_>) -> Option<Timestamp> {
    let of_node = case.binding.node.map(|node| node.changed);
    Some(case.changed).max(of_node).max(case.notes.bmc.asked)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::{
        model::{ConditionStatus, Host, Meta, Node, NodeLease, Policy},
        observe::{Change, Contact, Ending, Event, Snapshot, Task},
        plan::{
            chores::BACKLOG,
            fixture::{NOW, leader_of, meta},
            time::Time,
        },
    };

    /// Healthy hosts, planned every 2 s.
    struct Idle {
        snapshot: Snapshot,
        now: Timestamp,
        silent: Option<usize>,
    }

    fn host(index: usize, version: u64, state: HostState) -> Event {
        let mut host = Host { meta: Meta { version, ..meta(index) }, ..Host::default() };
        host.status.state = Some(state);
        Event::Host(Change::Seen(Box::new(host)))
    }

    fn node(index: usize, version: u64, cordoned: bool) -> Event {
        let (meta, conditions) =
            (Meta { version, ..meta(index) }, vec![("Ready".into(), ConditionStatus::True)]);
        Event::Node(Change::Seen(Box::new(Node { meta, conditions, cordoned, ..Node::default() })))
    }

    impl Idle {
        fn of(size: usize) -> Self {
            let objects =
                (0..size).flat_map(|index| [host(index, 1, HostState::Healthy), node(index, 1, false)]);
            let mut idle = Self { snapshot: leader_of(objects), now: NOW, silent: None };
            idle.after(5);
            idle
        }

        /// Who takes a turn in the last of so many plans.
        fn after(&mut self, plans: usize) -> BTreeSet<String> {
            let size = self.snapshot.hosts.iter().len();
            for _ in 0..plans {
                self.now += secs(2);
                for index in (0..size).filter(|index| Some(*index) != self.silent) {
                    let (version, renewed) = (self.now.as_second() as u64, self.now.to_string());
                    let lease = NodeLease { node: meta(index).name, version, renewed, duration: secs(40) };
                    self.snapshot.apply(Event::Lease(Change::Seen(Box::new(lease))), self.now);
                }
                self.snapshot.apply(Event::Nonce(String::new()), self.now);
            }
            let time = Time::new(self.now, &self.snapshot);
            due(&Fleet::new(&self.snapshot, &time)).map(|case| case.name().into()).collect()
        }

        /// Whether a host has two turns in a row, which its place in the round cannot give it.
        fn attends_to(&mut self, index: usize) -> bool {
            [self.after(1), self.after(1)].iter().all(|turns| turns.contains(&meta(index).name))
        }
    }

    #[test]
    fn hosts_at_rest_share_out_the_plans_of_a_round() {
        let mut idle = Idle::of(1000);
        let round = Vec::from_iter((0..10).map(|_| idle.after(1)));
        // A tenth have their place in the round, and up to a tenth wait for their routine check.
        assert!(round.iter().all(|turns| (100..250).contains(&turns.len())));
        assert_eq!(BTreeSet::from_iter(round.iter().flatten()).len(), 1000);
    }

    #[test]
    fn a_host_has_a_turn_in_every_plan_until_it_has_had_its_routine_check() {
        assert_eq!(Idle::of(300).after(150).len(), 300);
    }

    #[test]
    fn a_fleet_of_thousands_takes_twice_as_long_over_its_routine_checks() {
        // A tenth have their place in the round, and about half of the rest are due.
        assert!((1200..1700).contains(&Idle::of(2600).after(145).len()));
    }

    #[test]
    fn a_small_fleet_has_no_rota() {
        assert_eq!(Idle::of(BACKLOG).after(1).len(), BACKLOG);
    }

    #[test]
    fn a_host_that_falls_silent_or_is_not_healthy_has_a_turn_in_every_plan() {
        let mut idle = Idle::of(1000);
        idle.silent = Some(7);
        idle.snapshot.apply(host(8, 2, HostState::Working), idle.now);
        idle.after(5);
        assert!(idle.attends_to(7) && idle.attends_to(8) && !idle.attends_to(9));
    }

    #[test]
    fn a_change_a_new_term_or_a_failed_write_is_seen_to_at_once() {
        let policy = Event::Policy(Change::Seen(Box::new(Policy::default())));
        let term = Event::Contact(Contact { term_ends: Some(NOW + secs(60)), alone: false });
        for change in [host(7, 2, HostState::Healthy), node(7, 2, true), policy, term] {
            let mut idle = Idle::of(1000);
            idle.snapshot.apply(change, idle.now);
            assert!(idle.attends_to(7));
            assert!(!idle.attends_to(7));
        }
        let (mut idle, task) = (Idle::of(1000), Task { lane: Lane::Host, name: meta(7).name });
        idle.snapshot.apply(Event::Ended { task, ending: Ending::Stale }, idle.now);
        assert!(idle.attends_to(7));
    }
}
