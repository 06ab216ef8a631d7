//! Which hosts take a turn in this plan. In a large fleet, one that is well and has no news takes
//! its turn once a round, so that a plan costs little more than the hosts that need it.
//!
//! A missed turn can only put off routine work. Limits and storms count every host in every plan.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    chores::BACKLOG,
    fleet::{Case, Fleet},
    time::{comes_round, secs},
};
use crate::model::HostState;

const ROUND: Duration = secs(20);
/// News is looked at in more than one plan, since what follows from it may have to queue.
const NEWS_LASTS: Duration = secs(3);

pub(super) fn due<'a>(fleet: &'a Fleet<'a>) -> impl Iterator<Item = &'a Case<'a>> {
    let (snapshot, now, size) = (fleet.snapshot, fleet.time.now, fleet.cases.len());
    let news_since = snapshot.last_plan.saturating_sub(NEWS_LASTS).unwrap_or_default();
    let everybody = size <= BACKLOG || snapshot.policies.iter().any(|policy| policy.changed >= news_since);
    let is_due = move |(place, case): &(usize, &Case<'_>)| {
        let moment = ROUND * *place as u32 / size as u32;
        everybody
            || comes_round(moment, ROUND, snapshot.last_plan, now)
            || !is_at_rest(fleet, case)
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
        && case.is_healthy()
        && fleet.requests.waiting_for(case.name()).is_empty()
}

fn last_news(case: &Case<'_>) -> Option<Timestamp> {
    let of_node = case.binding.node.map(|node| node.changed);
    Some(case.changed).max(of_node).max(case.notes.bmc.asked)
}
