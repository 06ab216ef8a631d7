//! One host's part of a plan, while it is being made.

use jiff::Timestamp;

use super::{
    Effect, Notice, Preconditions, Store, Target,
    arm::Trust,
    fleet::{Case, Fleet},
    remedy::remedy,
    time::Time,
};
use crate::{
    model::{
        Capabilities, HostStatus, MachineId, Milestone, OffBy, Power, Reason, Waiting, digest, printable,
    },
    observe::{Lane, Task},
};

pub(super) struct Turn<'a> {
    pub(super) fleet: &'a Fleet<'a>,
    pub(super) case: &'a Case<'a>,
    pub(super) time: &'a Time,
    /// The status as it should be.
    pub(super) status: HostStatus,
    pub(super) trust: Trust,
    /// What to change, once the status is as it should be.
    pub(super) effect: Option<Effect>,
    /// Reads, and writes to other objects, which need not wait for the status.
    pub(super) beside: Vec<Effect>,
    /// Set when the status starts an action: what must still be so.
    pub(super) admits: Option<Preconditions>,
    /// Something asked what the next boot would do, so that is kept fresh.
    pub(super) wants_next_boot: bool,
    /// The same for a firmware job.
    pub(super) wants_firmware: bool,
    notices: Vec<Notice>,
}

impl<'a> Turn<'a> {
    pub(super) fn new(fleet: &'a Fleet<'a>, case: &'a Case<'a>) -> Self {
        let mut status = case.host.status.clone();
        status.waiting.clear();
        Self {
            fleet,
            case,
            time: fleet.time,
            status,
            trust: Trust::default(),
            effect: None,
            beside: Vec::new(),
            admits: None,
            wants_next_boot: false,
            wants_firmware: false,
            notices: Vec::new(),
        }
    }

    pub(super) fn now(&self) -> Timestamp {
        self.time.now
    }

    pub(super) fn capabilities(&self) -> Capabilities {
        self.status.hardware.as_ref().map(|hardware| hardware.capabilities).unwrap_or_default()
    }

    /// Whether an effect that changes the host, its Node or its machine is in flight.
    pub(super) fn is_busy(&self) -> bool {
        self.fleet.snapshot.tasks.is_running(&Task { lane: Lane::Host, name: self.case.name().into() })
    }

    pub(super) fn reads_off(&self) -> bool {
        self.status.power == Some(Power::Off)
    }

    /// Whether its BMC says, or has said, Off while the node was alive.
    pub(super) fn bmc_lies(&self) -> bool {
        self.trust.contradicted || self.status.distrusted
    }

    /// A reason to wait, with the usual remedy.
    pub(super) fn reason(&self, reason: Reason, message: impl AsRef<str>) -> Waiting {
        Waiting { reason, message: printable(message.as_ref(), 1000), remedy: remedy(reason, self.case) }
    }

    pub(super) fn wait(&mut self, reason: Reason, message: impl AsRef<str>) {
        self.show([self.reason(reason, message)]);
    }

    pub(super) fn show(&mut self, waits: impl IntoIterator<Item = Waiting>) {
        for wait in waits {
            if !self.status.waiting.contains(&wait) {
                self.status.waiting.push(wait);
            }
        }
    }

    pub(super) fn announce(&mut self, event: Milestone, message: impl AsRef<str>) -> Notice {
        let notice = Notice { event, message: printable(message.as_ref(), 1000) };
        self.notices.push(notice.clone());
        notice
    }

    /// Random hex digits, different for each host and use.
    pub(super) fn random(&self, use_for: &str, length: usize) -> String {
        digest(&[&self.fleet.snapshot.nonce, &self.case.host.meta.uid, use_for], length)
    }

    pub(super) fn park(&mut self, why: impl AsRef<str>) {
        if self.status.parked.is_none() {
            self.status.parked = Some(self.announce(Milestone::Parked, why).message);
            self.open_incident();
        }
    }

    pub(super) fn is_off_by_person(&self) -> bool {
        self.status.off_by == Some(OffBy::Person)
    }

    pub(super) fn target(&self) -> Target {
        let spec = &self.case.host.spec;
        let stated = spec.identity.as_ref().and_then(|identity| MachineId::parse(identity.uuid.as_deref()?));
        let armed = || self.status.armed.as_ref()?.identity.machine_id();
        Target {
            host: self.case.name().into(),
            epoch: self.case.notes.epoch,
            spec: spec.clone(),
            expected: stated.or_else(|| self.case.node()?.machine_id).or_else(armed),
            arming: spec.fallback_bmc.as_ref().and_then(|_| self.status.armed.clone()).map(Box::new),
            prefer_alternate: self
                .status
                .hardware
                .as_ref()
                .is_some_and(|hardware| hardware.alternate_password),
            owed_power: self.status.owes_power(),
        }
    }

    pub(super) fn end(self, effects: &mut Vec<Effect>) {
        effects.extend(self.beside);
        if self.status == self.case.host.status {
            return effects.extend(self.effect);
        }
        effects.push(Effect::Store(Box::new(Store {
            host: (&self.case.host.meta).into(),
            status: self.status,
            admits: self.admits.is_some(),
            preconditions: self.admits.unwrap_or_default(),
            notices: self.notices,
        })));
    }
}
