//! What this process has learned about a host and has not stored, or need not.

use std::time::Duration;

use jiff::Timestamp;

use super::{Observation, Owners, Seen, Sent};
use crate::model::{
    BmcFault, FaultKind, Host, HostSpec, Identity, Metal3Mode, NextBoot, Power, Purpose, Reading, digest,
    elapsed, later, names,
};

/// A BMC that was gone this long may have lost power, and its machine with it.
const OUTAGE: Duration = Duration::from_secs(30);

/// Reads of the next boot follow each other within this for as long as something waits for one.
const RUN_GAP: Duration = Duration::from_secs(240);

/// What this process remembers about a host.
#[derive(Debug, Default)]
pub struct HostNotes {
    /// Changes with the BMC's settings and Secrets. A read made with older ones is dropped.
    pub epoch: u64,
    /// A digest of the parts of the spec that say which machine this is.
    pub wiring: String,
    /// What its BMC has said.
    pub bmc: BmcNotes,
    /// When we began to store a new action, until we see how that went.
    pub claim: Option<Timestamp>,
    /// When we saw that it is being deleted.
    pub deleting: Option<Timestamp>,
    /// When we saw its approve-reprovision annotation take its present value.
    pub approved: Timestamp,
    /// The token and the action's UID that it had when it went back to an older version.
    pub restored: Vec<String>,
    /// The last call to Kubernetes that failed for it.
    pub write_failure: Option<Seen<String>>,
    /// How many have failed.
    pub failed_writes: usize,
    /// Whether its Machine and Metal3 host are labelled for the guard.
    pub owners: Option<Seen<Owners>>,
    /// What is only known of a host that has been worked on.
    work: Option<Box<WorkNotes>>,
}

/// What a BMC has said to this process.
#[derive(Debug, Default)]
pub struct BmcNotes {
    /// The last answer.
    pub reading: Option<Seen<Box<Reading>>>,
    /// Why the last read failed, if it did.
    pub fault: Option<BmcFault>,
    /// Failed reads in a row.
    pub faults: u32,
    /// When the last read ended.
    pub asked: Option<Timestamp>,
    /// When the last read of the account's rights ended.
    pub checked: Option<Timestamp>,
    /// The settings have changed since then.
    pub unchecked: bool,
    /// No read for this purpose before this time, to spare a quota.
    pub deferred: Option<Seen<Purpose>>,
    /// Whether the account may control power, where the BMC shows it.
    pub may_control: Option<bool>,
    /// What the primary way and the fallback reported when both were last asked.
    pub fallback: Option<Box<(Identity, Result<Identity, BmcFault>)>>,
    /// How long the last read of its power took.
    pub read_time: Duration,
    /// How long the last read of the next boot took.
    pub boot_read_time: Duration,
    /// The last read of what would happen at the next boot, and when it ended.
    pub next_boot: Option<Box<Seen<Result<NextBoot, BmcFault>>>>,
    /// Whether it was running a firmware job, and when the last look for one ended.
    pub firmware_job: Option<Seen<bool>>,
    /// When the first of the present run of Off readings was answered.
    pub off_since: Option<Timestamp>,
    /// When the last few of them were asked and answered, newest first.
    pub offs: Vec<(Timestamp, Timestamp)>,
    /// When it last went from Off to starting.
    pub came_on: Option<Timestamp>,
    /// When it first answered this process.
    pub first_answer: Option<Timestamp>,
    /// When it last answered again after an outage.
    pub came_back: Option<Timestamp>,
    /// When the first of the present run of failed reads was asked.
    pub unreachable_since: Option<Timestamp>,
    /// When the first and the last of the present run of reads of the next boot failed.
    pub boot_failures: Option<(Timestamp, Timestamp)>,
    /// The machine that last read Off, until it starts.
    was_off: Option<Box<Identity>>,
}

/// The results of the effects that an action has.
#[derive(Debug, Default)]
pub struct WorkNotes {
    /// The last power command, and when it was answered.
    pub sent: Option<Seen<Sent>>,
    /// The pods whose eviction was last refused, with why.
    pub refusals: Option<Seen<Vec<(String, String)>>>,
    /// Its local volumes.
    pub volumes: Option<Seen<Vec<String>>>,
    /// Whether its installer was last armed or cleared.
    pub installer: Option<Seen<Result<bool, BmcFault>>>,
    /// What we last wrote on its Metal3 host.
    pub metal3: Option<Seen<Metal3Mode>>,
    /// The UID of an action, and the hardware's event log as read for it.
    pub event_log: Option<(String, Vec<String>)>,
}

static NO_WORK: WorkNotes =
    WorkNotes { sent: None, refusals: None, volumes: None, installer: None, metal3: None, event_log: None };

fn wiring(spec: &HostSpec) -> String {
    let identity = spec.identity.as_deref().cloned().unwrap_or_default();
    let parts = [
        spec.bmc.as_ref().map(|bmc| &bmc.address),
        spec.metal3_host.as_ref(),
        identity.uuid.as_ref(),
        identity.serial.as_ref(),
    ];
    digest(&parts.map(|part| part.map_or("", String::as_str)), 12)
}

impl HostNotes {
    /// The results of its action's effects.
    pub fn work(&self) -> &WorkNotes {
        self.work.as_deref().unwrap_or(&NO_WORK)
    }

    pub(super) fn see(&mut self, old: Option<&Host>, new: &mut Host, now: Timestamp) -> bool {
        // An edit that breaks the spec must not stop the power-on that ends our own power-off.
        if let Some(old) = old.filter(|_| new.invalid.is_some()) {
            new.spec = old.spec.clone();
        }
        if old.is_none_or(|old| old.spec != new.spec) {
            let wiring = wiring(&new.spec);
            if wiring != self.wiring {
                (self.wiring, self.bmc) = (wiring, BmcNotes::default());
            }
            match old {
                Some(_) => self.renew_access(),
                // No two hosts of one name, one after the other, share an epoch.
                None => self.epoch = new.meta.version << 16,
            }
        }
        if old.is_some_and(|old| new.meta.version < old.meta.version) {
            let token = new.status.reprovision.iter().map(|offer| offer.token.clone());
            self.restored = token.chain(new.status.action.iter().map(|run| run.uid.clone())).collect();
        }
        self.deleting = new.meta.deleted.and(self.deleting.or(Some(now)));
        let approval = names::APPROVE_REPROVISION;
        if old.is_none_or(|old| old.meta.annotations.get(approval) != new.meta.annotations.get(approval)) {
            self.approved = now;
        }
        self.claim = None;
        true
    }

    pub(super) fn renew_access(&mut self) {
        self.epoch = self.epoch.wrapping_add(1);
        (self.bmc.unchecked, self.bmc.asked, self.bmc.deferred) = (true, None, None);
        self.bmc.fallback = None;
        self.bmc.fault.take_if(|fault| fault.kind == FaultKind::LoginRefused);
    }

    pub(super) fn learn(&mut self, news: Observation, now: Timestamp) -> bool {
        fn seen<T>(value: T, at: Timestamp) -> Option<Seen<T>> {
            Some(Seen { at, value })
        }
        let work = &mut self.work;
        match news {
            Observation::Read { epoch, purpose, reading } => {
                return epoch != self.epoch || self.bmc.see(purpose, reading, now);
            }
            Observation::Owners(owners) => {
                let changed = self.owners.as_ref().is_none_or(|last| last.value != owners);
                self.owners = seen(owners, now);
                return changed;
            }
            Observation::Sent(sent) => {
                // Readings from before a command say nothing about what it did.
                (self.bmc.off_since, self.bmc.next_boot) = (None, None);
                self.bmc.offs.clear();
                work.get_or_insert_default().sent = seen(sent, now);
            }
            Observation::Installer(result) => {
                self.bmc.next_boot = None;
                work.get_or_insert_default().installer = seen(result, now);
            }
            Observation::Evicted(refusals) => work.get_or_insert_default().refusals = seen(refusals, now),
            Observation::Volumes(volumes) => work.get_or_insert_default().volumes = Some(volumes),
            Observation::Metal3(mode) => work.get_or_insert_default().metal3 = seen(mode, now),
            Observation::EventLog { action, entries } => {
                work.get_or_insert_default().event_log = Some((action, entries))
            }
        }
        true
    }
}

impl BmcNotes {
    fn see(&mut self, purpose: Purpose, read: Seen<Result<Box<Reading>, BmcFault>>, now: Timestamp) -> bool {
        let Seen { at, mut value } = read;
        if let Err(BmcFault { kind: FaultKind::Deferred(wait), .. }) = value {
            self.deferred = Some(Seen { at: later(now, wait), value: purpose });
            return false;
        }
        self.asked = Some(now);
        match purpose {
            Purpose::Enrol | Purpose::Routine => (self.checked, self.unchecked) = (Some(now), false),
            Purpose::Boot => {
                let value = value.as_ref().map(|reading| reading.next_boot.clone().unwrap_or_default());
                let run = self.boot_failures.filter(|(_, last)| elapsed(*last, at) < RUN_GAP);
                self.boot_failures = value.is_err().then(|| (run.map_or(now, |(first, _)| first), now));
                // Dated from the question, a slow BMC's answer would be out of date on arrival.
                self.next_boot = Some(Box::new(Seen { at: now, value: value.map_err(Clone::clone) }));
                self.boot_read_time = elapsed(at, now);
            }
            Purpose::Firmware => {
                // A job that we have seen counts until a read says otherwise.
                let known = self.firmware_job.as_ref().is_some_and(|job| job.value);
                let value = value.as_ref().map_or(known, |reading| reading.firmware_job);
                self.firmware_job = Some(Seen { at: now, value });
            }
            Purpose::Power => self.read_time = elapsed(at, now),
        }
        if let Ok(reading) = &mut value
            && let Some(found) = reading.fallback.take()
        {
            self.fallback = Some(Box::new((reading.identity.clone(), *found)));
        }
        match value {
            Ok(reading) if self.reading.as_ref().is_some_and(|last| last.at > at) => {
                self.may_control = reading.may_control.or(self.may_control);
                false
            }
            Ok(reading) => self.see_reading(purpose, Seen { at, value: reading }, now),
            // A BMC that cannot show its next boot can still fence.
            Err(fault) if purpose == Purpose::Boot && fault.kind != FaultKind::LoginRefused => true,
            Err(fault) => {
                self.unreachable_since.get_or_insert(at);
                (self.fault, self.faults) = (Some(fault), self.faults.saturating_add(1));
                true
            }
        }
    }

    fn see_reading(&mut self, purpose: Purpose, reading: Seen<Box<Reading>>, now: Timestamp) -> bool {
        let new = &reading.value;
        if matches!(purpose, Purpose::Enrol | Purpose::Routine) {
            self.may_control = new.may_control;
        }
        if self.unreachable_since.take().is_some_and(|since| elapsed(since, now) >= OUTAGE) {
            self.came_back = Some(now);
        }
        self.first_answer.get_or_insert(now);
        let last = self.reading.as_ref().map(|last| &last.value);
        if new.power != Power::Off || last.is_some_and(|last| !last.identity.is_still(&new.identity)) {
            self.off_since = None;
            self.offs.clear();
        }
        if new.power == Power::Off {
            self.was_off = Some(Box::new(new.identity.clone()));
            self.off_since.get_or_insert(now);
            self.offs.insert(0, (reading.at, now));
            self.offs.truncate(8);
        } else if (new.power == Power::On || new.booting)
            && self.was_off.take_if(|off| off.is_still(&new.identity)).is_some()
        {
            self.came_on = Some(now);
        }
        let quiet = purpose == Purpose::Routine && new.power != Power::Off && self.faults == 0;
        (self.reading, self.fault, self.faults) = (Some(reading), None, 0);
        !quiet
    }
}
