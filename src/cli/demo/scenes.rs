//! The scenes of the demo. Each breaks something, and then waits to see the outcome from outside.

use anyhow::{Context, Result, ensure};

use super::timeline::Timeline;
use crate::{
    api::BareMetalHost,
    mock::{
        Os,
        Write::{ForceOff, On},
        fleet::Server,
    },
    model::{APPROVED, ConditionStatus, HostState, names::APPROVE_REPROVISION},
};

pub(super) async fn play(timeline: &mut Timeline<'_>) -> Result<()> {
    let servers = &timeline.fleet.servers;
    timeline.scene("Each BMC is matched with its Node before it is trusted");
    for server in servers {
        timeline.until_state(&server.name, HostState::Healthy).await?;
    }
    hang(timeline, &servers[0]).await?;
    power_loss(timeline, &servers[1]).await?;
    no_return(timeline, &servers[2]).await?;
    reinstall(timeline, &servers[2]).await
}

async fn hang(timeline: &mut Timeline<'_>, Server { name, machine, .. }: &Server) -> Result<()> {
    timeline.scene("A node hangs, and is repaired");
    timeline.narrate(name, "The kernel hangs. web-0 can run anywhere; postgres-0 has its data on this disk.");
    machine.hang();
    timeline.until_moved("web-0", name).await?;
    timeline
        .until("postgres-0 to return", |now| {
            now.runs_on("postgres-0").is_some_and(|_| machine.state().os == Os::Running)
        })
        .await?;
    timeline.until_state(name, HostState::Healthy).await?;
    ensure!(machine.writes() == [ForceOff, On], "{name} was sent {:?}", machine.writes());
    Ok(())
}

async fn power_loss(timeline: &mut Timeline<'_>, Server { name, machine, .. }: &Server) -> Result<()> {
    timeline.scene("A node loses power, and is evacuated");
    timeline.narrate(name, "The power fails. Kubernetes alone would leave queue-0 on it for good.");
    machine.lose_power();
    timeline.until_moved("queue-0", name).await?;
    timeline.until_state(name, HostState::Off).await?;
    ensure!(machine.writes().is_empty(), "{name} was sent {:?}", machine.writes());
    Ok(())
}

async fn no_return(timeline: &mut Timeline<'_>, Server { name, machine, .. }: &Server) -> Result<()> {
    timeline.scene("A node never comes back, and is parked with its disks untouched");
    timeline.narrate(name, "The kernel hangs, and will in every boot. archive-0 has its data on this disk.");
    machine.state().never_boots = true;
    machine.hang();
    timeline.until_state(name, HostState::Parked).await?;
    ensure!(machine.writes() == [ForceOff, On, ForceOff, On], "{name} was sent {:?}", machine.writes());
    Ok(())
}

async fn reinstall(timeline: &mut Timeline<'_>, Server { name, machine, .. }: &Server) -> Result<()> {
    let admin = &timeline.fleet.admin;
    timeline.until("a reinstall to be offered", |now| now.host(name).reprovision.is_some()).await?;
    let offer = timeline.host(name).reprovision.context("the offer was withdrawn")?;

    timeline.scene("Only a person can have it reinstalled, with the token of that one reinstall");
    timeline.narrate(name, &format!("A script sets {APPROVE_REPROVISION}=true."));
    admin.annotate::<BareMetalHost>(name, APPROVE_REPROVISION, Some("true")).await?;
    let refused = |now: &Timeline| {
        now.host(name).condition(APPROVED).is_some_and(|it| it.status == ConditionStatus::False)
    };
    timeline.until("a refusal", refused).await?;
    timeline.pause(10).await?;
    ensure!(machine.state().wipes == 0, "{name} was reinstalled with no approval");

    let at_stake = offer.volumes.join(", ");
    timeline.narrate(
        name,
        &format!("A person reads what may be lost ({at_stake}), and approves with the token."),
    );
    timeline.witness.allow_reinstall(name);
    admin.annotate::<BareMetalHost>(name, APPROVE_REPROVISION, Some(&offer.token)).await?;
    timeline.until("the installer to start", |_| machine.state().wipes == 1).await?;
    timeline.until_state(name, HostState::Healthy).await
}
