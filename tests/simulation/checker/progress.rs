//! Progress. A controller that only ever waits, and says why, breaks no promise of safety.

use powerhand::model::{ActionType, Cause, Mode};

use crate::{
    bmc::Kind,
    machine::State,
    world::{MINUTE, Millis, World},
};

/// For a status that lags, a BMC with a quota, the backoff, and a new leader if the old one ran on the machine.
const SLACK: Millis = 5 * MINUTE;
/// The checks for a firmware job and for the next boot, twice over, and the command with its reading.
const REQUESTS: Millis = 50;

impl World {
    /// While one hang is all that has gone wrong, the machine is turned off in a bounded time, and
    /// then on again, however slow its BMC is.
    pub(crate) fn check_progress(&mut self) {
        let (index, policy) = (self.script.focus, &self.script.policy);
        let machine = &self.machines[index];
        let others_run = self.machines.iter().enumerate().all(|(other, it)| other == index || it.since < 0);
        let is_only_fault = self.script.struck == 1 && machine.boot == 0 && others_run;
        let may_repair = policy.mode == Mode::Automatic
            && self.host(index).is_some_and(|host| host.status.armed.is_some())
            && machine.bmc.kind != Kind::ResetOnly
            && self.cluster.members != 1;
        if !(is_only_fault && may_repair) {
            return;
        }
        let overdue = self.now - machine.since - SLACK - REQUESTS * machine.bmc.latency;
        let stays_hung =
            machine.state == State::Hung && overdue > policy.repair.silent_for.0.as_millis() as Millis;
        let turned_off = self.ledger.of[index].turned_off.as_ref();
        let is_fenced =
            turned_off.is_some_and(|off| (off.kind, off.cause) == (ActionType::Reboot, Some(Cause::Silent)));
        let stays_off = machine.state == State::Off && is_fenced && overdue > 0;
        self.require(!stays_hung, "progress", "a hung host is not turned off, though its BMC answers");
        self.require(!stays_off, "progress", "a fenced host is not turned on, though its BMC answers");
    }
}
