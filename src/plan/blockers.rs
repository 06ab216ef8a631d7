//! Every reason why an action may not start, or may not go on to cut the power.

use super::{arm, limits::Limits, need, turn::Turn};
use crate::model::{
    Action, ActionType, Cause, Meta, Mode, Node, OffBy, Period, Reason, Running, Waiting, names, some_of,
};

/// An action that is asked for, or running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Want {
    pub(super) kind: ActionType,
    pub(super) cause: Option<Cause>,
    pub(super) force: bool,
}

impl From<&Action> for Want {
    fn from(action: &Action) -> Self {
        Self { kind: action.spec.kind, cause: action.spec.cause, force: action.spec.force }
    }
}

impl From<&Running> for Want {
    fn from(run: &Running) -> Self {
        Self { kind: run.kind, cause: run.cause, force: run.drain.is_none() }
    }
}

impl Want {
    pub(super) fn only_evacuates(self) -> bool {
        self.kind == ActionType::PowerOff && self.cause == Some(Cause::FoundOff)
    }

    pub(super) fn takes_down(self) -> bool {
        self.kind != ActionType::PowerOn && !self.only_evacuates()
    }

    pub(super) fn boots(self) -> bool {
        self.kind != ActionType::PowerOff
    }

    pub(super) fn is_repair(self) -> bool {
        self.cause.is_some_and(|cause| cause != Cause::Uptime)
    }

    pub(super) fn is_forced_by_person(self) -> bool {
        self.force && self.cause.is_none()
    }

    /// What it does, to follow "would".
    pub(super) fn describe(self) -> &'static str {
        match (self.kind, self.force) {
            _ if self.only_evacuates() => "evacuate it",
            (ActionType::Reboot, true) => "cut its power, evacuate it and boot it",
            (ActionType::Reboot, false) => "drain and reboot it",
            (ActionType::PowerOff, true) => "cut its power and evacuate it",
            (ActionType::PowerOff, false) => "drain it and shut it down",
            (ActionType::PowerOn, _) => "turn it on",
            (ActionType::Reprovision, _) => "reinstall it",
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Start,
    /// The action is running, and about to send its power-off.
    Send,
}

pub(super) fn holds(turn: &Turn<'_>) -> Vec<Waiting> {
    let held = |meta: &Meta, whose: String| {
        let why = meta.annotations.get(names::HOLD)?;
        Some(turn.reason(Reason::Held, format!("{whose} is on hold: {why}")))
    };
    let policies = turn.case.selected_by.iter().filter_map(|policy| {
        let remedy = format!("powerhand resume --policy {}", policy.meta.name);
        held(&policy.meta, format!("the policy {}", policy.meta.name)).map(|wait| Waiting { remedy, ..wait })
    });
    held(&turn.case.host.meta, "the host".into()).into_iter().chain(policies).collect()
}

/// Why nothing is done automatically for this host. `would` says what is not being done.
pub(super) fn only_observed(turn: &Turn<'_>, would: &str) -> Option<Waiting> {
    let (reason, why) = match turn.case.selected_by[..] {
        [] => (Reason::NoPolicy, "no policy selects it".into()),
        [only] => match (&only.invalid, only.spec.mode) {
            (Some(error), _) => {
                (Reason::InvalidPolicy, format!("the policy {} is invalid: {error}", only.meta.name))
            }
            (None, Mode::Observe) => {
                (Reason::ObserveMode, format!("the policy {} only observes", only.meta.name))
            }
            (None, Mode::Ask | Mode::Automatic) => return None,
        },
        ref several => {
            let names: Vec<&str> = several.iter().map(|policy| &*policy.meta.name).collect();
            (Reason::SeveralPolicies, format!("the policies {} all select it", some_of(&names)))
        }
    };
    Some(turn.reason(reason, format!("would {would}, but {why}")))
}

/// Why a person's command cannot go through this host's BMC.
pub(super) fn unreachable_for_people(turn: &Turn<'_>, kind: ActionType) -> Option<Waiting> {
    if kind == ActionType::PowerOff && turn.status.confirmed_off.is_some() {
        return None;
    }
    // A machine that has never joined has no Node to be checked against.
    let harmless = |wait: &&Waiting| kind == ActionType::PowerOn && wait.reason == Reason::NoNode;
    let unread = turn
        .case
        .notes
        .bmc
        .reading
        .is_none()
        .then(|| turn.reason(Reason::NotChecked, "its BMC is being read"));
    turn.trust.unusable.clone().or(unread).or(turn
        .trust
        .unidentified
        .as_ref()
        .filter(|wait| !harmless(wait))
        .cloned())
}

pub(super) fn blockers<'a>(
    turn: &mut Turn<'a>,
    limits: &mut Limits<'a>,
    want: Want,
    stage: Stage,
) -> Vec<Waiting> {
    let mut waits = holds(turn);
    // One stray Off must not take a live host past the limits.
    let is_off = (turn.reads_off() && !turn.case.life.shows()) || turn.status.confirmed_off.is_some();
    match want.cause {
        // Nothing but a hold, an installer or the wrong machine stops the boot that we owe.
        None | Some(Cause::LeftOff) => waits.extend(unreachable_for_people(turn, want.kind)),
        Some(cause) => {
            waits.extend(only_observed(turn, want.describe()));
            if want.only_evacuates() {
                return waits;
            }
            match cause {
                Cause::NeverJoined => waits.extend(unreachable_for_people(turn, want.kind)),
                _ => waits.extend(turn.trust.unarmed().cloned()),
            }
            waits.extend(not_ours(turn, want));
        }
    }
    if stage == Stage::Start && want.kind == ActionType::Reboot && want.cause.is_none() && !want.force {
        if turn.status.off_by.is_some_and(|by| by != OffBy::Fence) {
            waits.push(turn.reason(Reason::TurnedOff, "it is off, and somebody may be working on it"));
        }
        waits.extend(outside_window(turn));
    }
    if stage == Stage::Start && want.cause == Some(Cause::Uptime) {
        waits.extend(outside_window(turn));
    }
    if want.takes_down() && !is_off {
        limits.check(turn, want, stage, &mut waits);
    }
    // A host that still works is not turned off unless it could be turned on again.
    // A reset is a boot, whatever state it finds.
    let must_boot = want.boots() && !(turn.capabilities().reads_power && (is_off || need::is_hung(turn)));
    if waits.is_empty() && (must_boot || (want.kind == ActionType::PowerOn && want.cause.is_none() && is_off))
    {
        waits.extend(installer(turn, &[]));
    }
    if waits.is_empty() && want.takes_down() && !is_off {
        waits.extend(limits.own_host(turn));
    }
    waits
}

/// Why the machine may not be started: something other than its disks could boot.
pub(super) fn installer(turn: &mut Turn<'_>, approved: &[&str]) -> Option<Waiting> {
    match turn.next_boot() {
        None => Some(turn.reason(Reason::NotChecked, "its next boot is being checked")),
        Some(Err(fault)) => {
            let wait = arm::explain(turn, fault);
            Some(Waiting { message: format!("its next boot cannot be checked: {}", wait.message), ..wait })
        }
        Some(Ok(next)) => {
            let mut armed = next.unapproved(&turn.case.host.spec.allowed_boot_targets);
            armed.retain(|target| !approved.contains(target));
            let message = format!(
                "it is not booted while {} is armed, which could start an installer",
                some_of(&armed)
            );
            (!armed.is_empty()).then(|| turn.reason(Reason::InstallerArmed, message))
        }
    }
}

/// A slip in a policy, or a second policy, must not release the reboots that wait for a window.
fn outside_window(turn: &Turn<'_>) -> Option<Waiting> {
    let policies = &turn.case.selected_by;
    if let Some((meta, error)) = policies.iter().find_map(|it| Some((&it.meta, it.invalid.as_ref()?))) {
        let message = format!("the policy {} is invalid, so its windows are unknown: {error}", meta.name);
        let remedy = format!("kubectl edit powerpolicy {}", meta.name);
        return Some(Waiting { remedy, ..turn.reason(Reason::InvalidPolicy, message) });
    }
    let windows = policies.iter().flat_map(|policy| &policy.spec.maintenance_windows);
    let next = windows.filter_map(|window| window.opening(turn.now())).min()?;
    (!turn.time.reached(next))
        .then(|| turn.reason(Reason::Window, format!("the next maintenance window opens at {next}")))
}

/// Taints with which other tools say that they are working on a node.
fn is_being_remediated(node: &Node) -> Option<&str> {
    const KEYS: [&str; 3] =
        ["karpenter.sh/disrupted", "karpenter.sh/rebooting", "ToBeDeletedByClusterAutoscaler"];
    let foreign = |key: &&str| {
        KEYS.contains(key)
            || key.split('/').next().is_some_and(|domain| domain.ends_with("medik8s.io"))
            || (*key == names::OUT_OF_SERVICE && node.marks().out_of_service.is_none())
    };
    let kured = node.meta.annotations.get(names::KURED_REBOOTING).map(|_| names::KURED_REBOOTING);
    node.taints.iter().map(|taint| &*taint.key).find(foreign).or(kured)
}

fn not_ours(turn: &mut Turn<'_>, want: Want) -> Vec<Waiting> {
    let mut waits = Vec::new();
    if !turn.capabilities().metered {
        match turn.firmware_job() {
            Some(true) => waits.push(turn.reason(Reason::FirmwareJob, "its BMC is running a firmware job")),
            // A fence waits for the first look to end, but not for it to work.
            None if turn.trust.unarmed().is_none() => {
                waits.push(turn.reason(Reason::NotChecked, "its BMC is being checked for a firmware job"));
            }
            Some(false) | None => {}
        }
    }
    let Some(node) = turn.case.node() else { return waits };
    if node.cordoned && !node.marks().cordon {
        waits.push(turn.reason(Reason::Cordoned, "somebody else has cordoned its Node"));
    }
    if let Some(mark) = is_being_remediated(node) {
        waits.push(
            turn.reason(Reason::OtherRemediator, format!("another tool is working on its Node: {mark}")),
        );
    }
    if turn.status.boot.as_ref().is_some_and(|boot| boot.shutting_down) {
        waits.push(turn.reason(Reason::ShuttingDown, "its kubelet has said that the node is shutting down"));
    }
    if want.is_repair() {
        waits.extend(autonomy(turn, node));
    }
    waits
}

/// OpenYurt's annotations say how long silence is to be taken for a partition.
fn autonomy(turn: &Turn<'_>, node: &Node) -> Option<Waiting> {
    let annotations = &node.meta.annotations;
    let for_ever = names::AUTONOMY_FOREVER.into_iter().find(|key| annotations.is_true(key));
    let key = for_ever.unwrap_or(names::AUTONOMY_DURATION);
    let value = annotations.get(key).filter(|value| !value.is_empty())?;
    // Zero and negative durations mean for ever, and one that we cannot read is taken so too.
    let since = turn.status.incident_since.unwrap_or(turn.now());
    let over = value.parse::<Period>().is_ok_and(|period| turn.time.watched(since, period.0));
    (!over).then(|| turn.reason(Reason::Autonomy, format!("its Node has OpenYurt autonomy: {key}={value}")))
}
