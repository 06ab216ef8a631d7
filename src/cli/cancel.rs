//! `powerhand cancel`: deletes unfinished actions. A host that one has turned off is still turned on.

use std::process::ExitCode;

use anyhow::bail;

use super::{connect::Connection, select::Hosts};
use crate::{
    cluster::{Actions, found},
    model::{Action, Phase, names},
};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    hosts: Hosts,
    /// The rest of a rolling reboot, by the label powerhand.io/batch
    #[arg(long, conflicts_with_all = ["names", "selector"])]
    batch: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let cluster = args.connection.cluster().await?;
    let hosts = if args.batch.is_some() { Vec::new() } else { args.hosts.read_some(&cluster).await? };
    let hosts: std::collections::HashSet<&str> = hosts.iter().map(|host| &*host.meta.name).collect();
    let mut actions =
        cluster.actions(args.batch.as_deref().map_or(Actions::Unfinished, Actions::InBatch)).await?;
    actions.retain(|action| match &args.batch {
        Some(batch) => action.meta.labels.get(names::BATCH) == Some(batch),
        None => hosts.contains(&*action.spec.host),
    });
    if let Some(batch) = args.batch.filter(|_| actions.is_empty()) {
        bail!("there is no batch {batch:?}; `kubectl get poweractions -L {}` lists them", names::BATCH);
    }
    actions.retain(|action| !action.status.is_finished());
    // Waiting actions are deleted first. Otherwise one would start in the place of each running one that is
    // cancelled.
    actions.sort_by_key(|action| action.status.phase == Some(Phase::Running));
    for action in &actions {
        found(cluster.delete::<Action>(&action.meta.name, &action.meta.uid).await)?;
        let again = if action.spec.cause.is_some() {
            "; it is made again while its cause lasts, unless you hold the host"
        } else {
            ""
        };
        println!("poweraction/{} cancelled{again}", action.meta.name);
    }
    if actions.is_empty() {
        println!("No action is waiting or running.");
    }
    Ok(ExitCode::SUCCESS)
}
