//! The effects that talk to a BMC.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{
    execute::{EffectError, Executor, Outcome},
    metrics::Call,
};
use crate::{
    bmc::Bmc,
    model::{BmcFault, FaultKind, Host, Identity, InstallMethod, Purpose, Reading, elapsed},
    observe::{Observation, Seen, Sent},
    plan::{InstallCommand, PowerCommand, SEND_WITHIN, Target},
};

/// How often the cluster is read again while an installer is being armed.
const CONFIRM_PACE: Duration = Duration::from_secs(2);

impl Executor {
    /// Opens a host's BMC. A failure is reported as that of a read.
    async fn open(&self, target: &Target, purpose: Purpose) -> Option<Arc<Bmc>> {
        let at = self.clock.now();
        self.bmcs
            .open(target)
            .await
            .map_err(|fault| self.report_reading(target, purpose, at, Err(fault)))
            .ok()
    }

    fn report_reading(
        &self,
        target: &Target,
        purpose: Purpose,
        at: Timestamp,
        result: Result<Reading, BmcFault>,
    ) {
        if let Err(fault) = &result {
            tracing::debug!(host = target.host, "{fault}");
        }
        let reading = Seen { at, value: result.map(Box::new) };
        self.learn(&target.host, Observation::Read { epoch: target.epoch, purpose, reading });
    }

    /// Makes `read`, and reports the answer or the fault.
    async fn observe(
        &self,
        (target, bmc): (&Target, &Bmc),
        purpose: Purpose,
        read: impl Future<Output = Result<Reading, BmcFault>>,
    ) -> Option<Reading> {
        let at = self.clock.now();
        let result = self.bmcs.metrics.counters.time(bmc, Call::Read, read).await;
        self.report_reading(target, purpose, at, result.clone());
        result.ok()
    }

    pub(super) async fn read(&self, target: &Target, purpose: Purpose) {
        if let Some(bmc) = self.open(target, purpose).await {
            self.observe((target, &bmc), purpose, bmc.read(purpose)).await;
        }
    }

    pub(super) async fn read_event_log(&self, target: &Target, action: String) {
        let entries = match self.bmcs.open(target).await {
            Ok(bmc) => bmc.event_log().await,
            Err(_) => Vec::new(),
        };
        self.learn(&target.host, Observation::EventLog { action, entries });
    }

    /// Checks the machine, checks the cluster, stores the intent, and only then sends, once.
    pub(super) async fn power(&self, order: &PowerCommand) -> Outcome {
        let (target, purpose) = (&order.target, order.purpose());
        let bmc = self.open(target, purpose).await.ok_or(EffectError::Stale)?;
        let turn = bmc.reserve().await;
        let reading = self.observe((target, &bmc), purpose, turn.read(purpose)).await;
        reading.filter(|reading| order.accepts(reading)).ok_or(EffectError::Stale)?;
        if order.stored.is_some() || order.preconditions.host.is_some() {
            self.confirm(&order.preconditions).await?;
        }
        let intended = self.clock.now();
        let mut may_send = true;
        if let Some((host, status, notice)) = order.intend(intended) {
            self.write_status::<Host>(&host, &status).await?;
            self.publisher.about_host(&host, vec![notice]);
            may_send = self.election.leads() && elapsed(intended, self.clock.now()) < SEND_WITHIN;
        } else {
            tracing::warn!(
                host = target.host,
                "nothing can be stored in the cluster; turning this host on again"
            );
        }
        let result = match may_send {
            true => self.bmcs.metrics.counters.time(&bmc, Call::Command, turn.send(order.command)).await,
            false => Err(BmcFault::new(
                FaultKind::Busy(None),
                "it was not sent, as storing its intent took too long",
            )),
        };
        if let Err(fault) = &result {
            tracing::warn!(host = target.host, command = ?order.command, "{fault}");
        }
        let sent = Sent { command: order.command, action: order.action.clone(), intended, result };
        self.learn(&target.host, Observation::Sent(sent));
        Ok(())
    }

    /// Checks the machine and the cluster, and arms the installer for as long as the cluster agrees.
    pub(super) async fn arm_installer(&self, order: &InstallCommand) -> Outcome {
        let target = &order.target;
        let bmc = self.open(target, Purpose::Power).await.ok_or(EffectError::Stale)?;
        let turn = bmc.reserve().await;
        let reading = self.observe((target, &bmc), Purpose::Power, turn.read_by_primary()).await;
        reading.filter(|reading| order.accepts(reading)).ok_or(EffectError::Stale)?;
        self.confirm(&order.preconditions).await?;
        if self.clock.now() >= order.begin_by {
            return Err(EffectError::Stale);
        }
        let interruption = async {
            loop {
                self.clock.sleep(CONFIRM_PACE).await;
                if self.clock.now() >= order.end_by {
                    break "the BMC took too long";
                } else if self.confirm(&order.preconditions).await.is_err() {
                    break "it was stopped, as the host, its policy or its action changed or could not be read";
                }
            }
        };
        let result = tokio::select! {
            result = turn.arm_installer(&order.approval) => result.map(|()| true),
            why = interruption => Err(BmcFault::new(FaultKind::OutcomeUnknown, why)),
        };
        self.learn(&target.host, Observation::Installer(result));
        Ok(())
    }

    pub(super) async fn clear_installer(&self, target: &Target, identity: &Identity, method: InstallMethod) {
        let clear = async {
            let bmc = self.bmcs.open(target).await?;
            let turn = bmc.reserve().await;
            if !identity.is_still(&turn.read_by_primary().await?.identity) {
                return Err(BmcFault::new(FaultKind::Unsupported, "its BMC stands for another machine now"));
            }
            turn.clear_installer(method).await
        };
        self.learn(&target.host, Observation::Installer(clear.await.map(|()| false)));
    }
}
