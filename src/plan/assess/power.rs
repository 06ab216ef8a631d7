//! Is the machine off, and what can its BMC do?

use jiff::Timestamp;

use super::{BETWEEN_READS, HostView};
use crate::model::{HostStatus, Power, elapsed};

/// What is known of a machine's power. Only a [`super::Proof`] lets its workloads go.
pub(crate) struct PowerView {
    /// What its BMC said last, to this process or to an earlier one.
    pub(crate) reported: Power,
    /// What its BMC has said in our term, and since our last command.
    pub(crate) since_command: Option<Power>,
    /// When its BMC first answered Off to a question asked after the node's last sign of life.
    pub(crate) first_off: Option<Timestamp>,
    /// When its BMC last answered, if it has said Off twice since then.
    pub(crate) off_twice: Option<Timestamp>,
    /// When its BMC last went from Off to On.
    pub(crate) came_on: Option<Timestamp>,
    /// A person says that it is off.
    pub(crate) confirmed_off: bool,
    shows_life: bool,
}

impl PowerView {
    pub(super) fn of(host: &HostView<'_>, status: &HostStatus) -> Self {
        let (bmc, sent) = (&host.notes.bmc, host.notes.work().sent.as_ref().map(|sent| sent.at));
        let since = sent.max(Some(host.time.leader_since));
        let reading = bmc.reading.as_ref().filter(|reading| bmc.faults == 0 && Some(reading.at) >= since);
        let first_off =
            bmc.off_readings.iter().rfind(|(asked, _)| *asked >= host.liveness.last_sign).map(|(_, at)| *at);
        let is_second = |asked| first_off.is_some_and(|first| elapsed(first, asked) >= BETWEEN_READS);
        Self {
            reported: status.power.unwrap_or_default(),
            since_command: reading.map(|reading| reading.value.power),
            first_off,
            off_twice: bmc
                .off_readings
                .first()
                .filter(|(asked, _)| bmc.faults < 2 && is_second(*asked))
                .map(|(_, at)| *at),
            came_on: bmc.came_on,
            confirmed_off: status.confirmed_off.is_some(),
            shows_life: host.liveness.shows_life(),
        }
    }

    pub(crate) fn reads_off(&self) -> bool {
        self.reported == Power::Off
    }

    /// Its BMC reads Off, and its node does not contradict that. One stray Off must not pass a live host for off.
    pub(crate) fn is_off_by_bmc(&self) -> bool {
        self.reads_off() && !self.shows_life
    }

    /// That, or a person says so. Nothing is left to take down then.
    pub(crate) fn is_off(&self) -> bool {
        self.is_off_by_bmc() || self.confirmed_off
    }
}

/// How a BMC changes the power.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PowerControl {
    /// It has a command for off and one for on, and each is safe to repeat.
    Switch,
    /// It has one button, so a second press undoes the first.
    Toggle,
    /// It cannot read the power, and can only reset the machine. A BMC that was never read counts as this.
    ResetOnly,
}

/// What a BMC can do.
pub(crate) struct Control {
    pub(crate) power: PowerControl,
    /// It can ask the operating system to shut down.
    pub(crate) shuts_down: bool,
    /// It shows that the machine was started, even if we never read Off.
    pub(crate) shows_starts: bool,
    /// Its requests count against a quota.
    pub(crate) metered: bool,
}

impl Control {
    pub(super) fn of(status: &HostStatus) -> Self {
        let can = status.hardware.as_ref().map(|hardware| hardware.capabilities).unwrap_or_default();
        let power = match (can.reads_power, can.toggles) {
            (true, false) => PowerControl::Switch,
            (true, true) => PowerControl::Toggle,
            (false, _) => PowerControl::ResetOnly,
        };
        let shows_starts = status.hardware.as_ref().is_some_and(|hardware| hardware.last_reset.is_some());
        Self { power, shuts_down: can.shuts_down, shows_starts, metered: can.metered }
    }

    pub(crate) fn reads_power(&self) -> bool {
        self.power != PowerControl::ResetOnly
    }

    pub(crate) fn toggles(&self) -> bool {
        self.power == PowerControl::Toggle
    }
}
