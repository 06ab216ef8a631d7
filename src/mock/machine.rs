//! One simulated server: its power, its operating system, its disk, and a log of what was
//! written to its BMC. Its state follows from the clock, so it needs no task.

use std::{
    collections::VecDeque,
    fmt,
    ops::{Deref, DerefMut},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use jiff::Timestamp;
use uuid::Uuid;

use crate::clock::Clock;

/// The state of a machine's power supply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Supply {
    On,
    /// Still running, with a power-off under way.
    PoweringOff,
    Off,
    /// Still off, with a power-on under way.
    PoweringOn,
}

/// What runs on a machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Os {
    /// Nothing: it has no power.
    Down,
    /// Firmware, or a kernel that has not started its kubelet.
    Booting,
    /// The kubelet renews its Lease and answers on its port.
    Running,
    /// The kernel accepts connections, but the kubelet does nothing, as with a dead disk.
    KubeletStuck,
    /// Nothing answers.
    Hung,
    /// A rescue system: the kubelet's port is refused and the disk is untouched.
    Rescue,
}

/// Something written to a BMC.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Write {
    /// Cut the power.
    ForceOff,
    /// Ask the operating system to shut down.
    Shutdown,
    /// Turn the power on.
    On,
    /// Any kind of restart.
    Reset,
    /// Set the next boot's target, or clear it.
    BootTarget(Option<String>),
    /// Insert a virtual medium, or eject it.
    Media(Option<String>),
    /// Any other write, which changes nothing here.
    Other(String),
}

/// Everything about a machine. Tests may read and change any of it.
#[derive(Clone, Debug)]
pub struct MachineState {
    pub uuid: Uuid,
    pub serial: String,
    pub model: String,
    pub supply: Supply,
    /// What runs on it.
    pub os: Os,
    /// The kernel's boot ID, new each time the operating system comes up.
    pub boot_id: Uuid,
    /// How often it has been started since it was made.
    pub boots: u32,
    /// When it was last started.
    pub last_reset: Timestamp,
    /// When it last lost power.
    pub last_off: Option<Timestamp>,
    /// How often an installer has wiped its disk.
    pub wipes: u32,
    /// What starts instead of the disk: `Rescue`, `BiosSetup`, or an installer such as `Pxe`.
    pub boot_target: Option<String>,
    /// The boot target outlasts a boot.
    pub boot_target_persists: bool,
    /// The image in the virtual drive.
    pub media: Option<String>,
    /// After a power-off it reads On for the first duration, then PoweringOff for the second.
    pub off_delay: (Duration, Duration),
    /// How long it reads PoweringOn.
    pub on_delay: Duration,
    /// From power to a running kubelet.
    pub boot_time: Duration,
    /// How long a running system takes to shut down.
    pub shutdown_time: Duration,
    /// It hangs in every boot, until it is reinstalled.
    pub never_boots: bool,
    /// The hardware's event log, oldest first.
    pub events: Vec<(Timestamp, String)>,
    /// Every write that its BMC accepted.
    pub writes: Vec<(Timestamp, Write)>,
    due: VecDeque<(Timestamp, Change)>,
    follower: Option<Follower>,
}

#[derive(Clone)]
struct Follower(Arc<dyn Fn(Os) + Send + Sync>);

impl fmt::Debug for Follower {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Follower")
    }
}

/// A machine's state, locked. Its kubelet is told of a change before the lock is released, so no BMC can
/// report the change first.
#[derive(Debug)]
pub struct StateGuard<'a> {
    state: MutexGuard<'a, MachineState>,
    before: (Os, Option<Timestamp>),
}

impl Deref for StateGuard<'_> {
    type Target = MachineState;

    fn deref(&self) -> &MachineState {
        &self.state
    }
}

impl DerefMut for StateGuard<'_> {
    fn deref_mut(&mut self) -> &mut MachineState {
        &mut self.state
    }
}

impl Drop for StateGuard<'_> {
    fn drop(&mut self) {
        if let Some(Follower(tell)) = &self.follower
            && self.before != (self.os, self.next_change())
        {
            tell(self.os);
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Change {
    Supply(Supply),
    Booted(Os),
}

/// A handle to a simulated server. Clones share it.
#[derive(Clone, Debug)]
pub struct Machine {
    clock: Clock,
    state: Arc<Mutex<MachineState>>,
}

impl Machine {
    /// A running machine whose power changes at once and which boots in 20 s.
    pub fn new(clock: Clock) -> Self {
        let uuid = Uuid::new_v4();
        let state = MachineState {
            uuid,
            serial: format!("PH{:08X}", uuid.as_fields().0),
            model: "Mock server".into(),
            supply: Supply::On,
            os: Os::Running,
            boot_id: Uuid::new_v4(),
            boots: 0,
            last_reset: clock.now() - Duration::from_secs(3600),
            last_off: None,
            wipes: 0,
            boot_target: None,
            boot_target_persists: false,
            media: None,
            off_delay: (Duration::ZERO, Duration::ZERO),
            on_delay: Duration::ZERO,
            boot_time: Duration::from_secs(20),
            shutdown_time: Duration::from_secs(5),
            never_boots: false,
            events: Vec::new(),
            writes: Vec::new(),
            due: VecDeque::new(),
            follower: None,
        };
        Self { clock, state: Arc::new(Mutex::new(state)) }
    }

    /// The clock that it runs on.
    pub fn clock(&self) -> Clock {
        self.clock
    }

    /// Its state as of now. Do not hold the guard across an `await`.
    pub fn state(&self) -> StateGuard<'_> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let before = (state.os, state.next_change());
        state.advance(self.clock.now());
        StateGuard { state, before }
    }

    /// Calls `follower`, with the state locked, whenever `os` or the time of the next change is different.
    pub(super) fn follow(&self, follower: impl Fn(Os) + Send + Sync + 'static) {
        self.state().follower = Some(Follower(Arc::new(follower)));
    }

    /// Logs a write to the BMC, and carries it out.
    pub fn write(&self, write: Write) {
        let (mut state, now) = (self.state(), self.clock.now());
        state.carry_out(&write, now);
        state.writes.push((now, write));
    }

    /// Logs a write that the BMC accepted and then ignored.
    pub fn ignore(&self, write: Write) {
        self.state().writes.push((self.clock.now(), write));
    }

    /// Every write that its BMC accepted, in order.
    pub fn writes(&self) -> Vec<Write> {
        self.state().writes.iter().map(|(_, write)| write.clone()).collect()
    }

    /// The kernel hangs.
    pub fn hang(&self) {
        let mut state = self.state();
        if state.os != Os::Down {
            state.os = Os::Hung;
            state.events.push((self.clock.now(), "Uncorrectable memory error".into()));
        }
    }

    /// The power fails.
    pub fn lose_power(&self) {
        let (mut state, now) = (self.state(), self.clock.now());
        state.due = [(now, Change::Supply(Supply::Off))].into();
        state.events.push((now, "Power supply input lost".into()));
    }

    /// A person at the rack turns it on, or resets it if it is on.
    pub fn start_by_hand(&self) {
        let (mut state, now) = (self.state(), self.clock.now());
        state.supply = Supply::On;
        state.start(now);
    }
}

impl MachineState {
    /// When it will next change by itself.
    pub(super) fn next_change(&self) -> Option<Timestamp> {
        self.due.front().map(|(at, _)| *at)
    }

    /// When the kernel of a boot under way has its network up: for the last quarter of that boot.
    pub(super) fn network_up(&self) -> Option<Timestamp> {
        match self.due.front()? {
            (end, Change::Booted(os)) if self.os == Os::Booting && *os != Os::Hung => {
                Some(*end - self.boot_time / 4)
            }
            _ => None,
        }
    }

    fn carry_out(&mut self, write: &Write, now: Timestamp) {
        let (off, on) = (Change::Supply(Supply::Off), Change::Supply(Supply::On));
        let switching_off =
            self.due.iter().any(|(_, change)| matches!(change, Change::Supply(Supply::PoweringOff)));
        match write {
            Write::ForceOff if self.supply == Supply::PoweringOn => self.due = [(now, off)].into(),
            Write::ForceOff if self.supply == Supply::On && !switching_off => {
                let fading = now + self.off_delay.0;
                self.due =
                    [(fading, Change::Supply(Supply::PoweringOff)), (fading + self.off_delay.1, off)].into();
            }
            Write::Shutdown if self.os == Os::Running && self.due.is_empty() => {
                self.due.push_back((now + self.shutdown_time, off));
            }
            Write::On if self.supply == Supply::Off => {
                self.supply = Supply::PoweringOn;
                self.due = [(now + self.on_delay, on)].into();
            }
            Write::Reset if self.supply == Supply::On => self.start(now),
            Write::BootTarget(target) => self.boot_target.clone_from(target),
            Write::Media(image) => self.media.clone_from(image),
            _ => {}
        }
    }

    fn advance(&mut self, now: Timestamp) {
        while let Some((at, change)) = self.due.pop_front_if(|(at, _)| *at <= now) {
            match change {
                Change::Supply(supply) => {
                    self.supply = supply;
                    match supply {
                        Supply::On => self.start(at),
                        Supply::Off => (self.os, self.last_off) = (Os::Down, Some(at)),
                        Supply::PoweringOff | Supply::PoweringOn => {}
                    }
                }
                Change::Booted(os) if self.os == Os::Booting => {
                    self.os = os;
                    if os == Os::Running {
                        self.boot_id = Uuid::new_v4();
                    }
                }
                Change::Booted(_) => {}
            }
        }
    }

    fn start(&mut self, at: Timestamp) {
        let target =
            if self.boot_target_persists { self.boot_target.clone() } else { self.boot_target.take() };
        let os = match target.as_deref() {
            Some("Rescue") => Os::Rescue,
            Some("BiosSetup") => Os::Hung,
            Some(target) if target != "Hdd" && (target != "Cd" || self.media.is_some()) => {
                self.wipes += 1;
                self.never_boots = false;
                Os::Running
            }
            _ if self.never_boots => Os::Hung,
            _ => Os::Running,
        };
        (self.os, self.last_reset) = (Os::Booting, at);
        self.boots += 1;
        self.due = [(at + self.boot_time, Change::Booted(os))].into();
    }
}
