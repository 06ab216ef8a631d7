//! The newest entries of the hardware's event log. A log is only ever read.

use jiff::Timestamp;
use serde_json::Value;

use super::{
    client::Client,
    reply::{Resource, leaf},
    system::System,
};
use crate::model::BmcFault;

/// The logs of hardware events, best first. Other logs hold logins and the BMC's own events.
const LOGS: [&str; 5] = ["IML", "SEL", "PlatformLog", "Log1", "EventLog"];
const PAGES: usize = 40;
const KEPT: usize = 5;

/// The newest entries, oldest first.
pub(super) async fn recent(client: Client<'_>, system: &System) -> Result<Vec<String>, BmcFault> {
    let managers = system.managers(client).await.unwrap_or_default();
    let owners: Vec<&Value> = [&system.resource].into_iter().chain(&managers).collect();
    let mut services = Vec::new();
    for owner in owners {
        if let Some(link) = owner.link("/LogServices") {
            services.extend(client.optional_members(link).await?);
        }
    }
    for name in LOGS {
        for link in &services {
            if leaf(link).eq_ignore_ascii_case(name)
                && let Some(service) = client.optional(link).await?
                && let Some(entries) = service.link("/Entries")
                && let lines = newest(client, entries).await?
                && !lines.is_empty()
            {
                return Ok(lines);
            }
        }
    }
    Ok(Vec::new())
}

fn created(entry: &Value) -> Option<Timestamp> {
    entry.text("/Created")?.parse().ok()
}

/// The newest entries of one log. If those cannot be reached it gives none, since old entries would mislead.
async fn newest(client: Client<'_>, link: &str) -> Result<Vec<String>, BmcFault> {
    let (mut link, mut kept) = (link.to_owned(), Vec::new());
    for _ in 0..PAGES {
        let Some(page) = client.optional(&link).await? else { break };
        let members = page.items("/Members");
        let (first, last) = (members.first().and_then(created), members.last().and_then(created));
        let newest_first = kept.is_empty() && last.is_some() && first > last;
        kept.extend_from_slice(members);
        if newest_first {
            kept.reverse();
        }
        kept.sort_by_cached_key(created);
        kept.drain(..kept.len().saturating_sub(KEPT));
        match page.text("/Members@odata.nextLink") {
            Some(next) if !newest_first => link = next.into(),
            _ => return lines(client, kept).await,
        }
    }
    Ok(Vec::new())
}

async fn lines(client: Client<'_>, entries: Vec<Value>) -> Result<Vec<String>, BmcFault> {
    let mut lines = Vec::new();
    for mut entry in entries {
        // Older services list only links.
        if let (None, Some(link)) = (entry.text("/Message"), entry.link("")) {
            entry = client.optional(link).await?.unwrap_or_default();
        }
        if entry.text("/Message").is_some() {
            let parts = ["/Created", "/Severity", "/Message"].map(|pointer| entry.text(pointer));
            lines.push(parts.into_iter().flatten().collect::<Vec<_>>().join(" "));
        }
    }
    Ok(lines)
}
