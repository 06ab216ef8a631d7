//! What people do to the cluster's objects. They never lie, and make every other mistake.

use powerhand::model::{
    Action, ActionSpec, ActionType, Host, HostSpec, Mode, Node, Policy, Remediation, Taint, names,
};

use crate::{
    checker::Consent,
    cluster::date,
    faults::Fault,
    machine::{Actor, State},
    script::Cue,
    world::{World, name, note},
};

pub(crate) const ADMIN_TAINT: &str = "example.com/admin";

#[derive(Clone, Copy, Debug)]
pub(crate) enum Deed {
    Reboots,
    TurnsOff,
    TurnsOn,
    Reinstalls,
    Rolls,
    ApprovesReinstall,
    ApprovesWrongly,
    ApprovesActions,
    AddsVolume,
    ArmsInstaller,
    ConfirmsOff,
    Holds,
    HoldsPolicy,
    Releases,
    Resumes,
    Observes,
    DeletesPolicy,
    DeletesAction,
    DeletesHost,
    DeletesNode,
    BreaksSpec,
    MistypesAddress,
    AddsTwin,
    Cordons,
    Taints,
    Remediates,
}

impl Deed {
    #[rustfmt::skip]
    pub(crate) const ALL: &[Self] = {
        use Deed::*;
        &[
            Reboots, TurnsOff, TurnsOn, Reinstalls, ApprovesReinstall, ApprovesReinstall, ApprovesWrongly,
            ApprovesActions, AddsVolume, ArmsInstaller, ArmsInstaller, ConfirmsOff, ConfirmsOff, Holds, Holds,
            HoldsPolicy, Releases, Resumes, Observes, DeletesPolicy, DeletesAction, DeletesAction,
            DeletesHost, DeletesNode, BreaksSpec, MistypesAddress, AddsTwin, Cordons, Taints, Remediates,
        ]
    };
}

impl World {
    pub(crate) fn ask_for(&mut self, host: &str, kind: ActionType, force: bool, batch: Option<&str>) {
        let spec = ActionSpec { host: host.into(), kind, force, ..ActionSpec::default() };
        let mut action = Action { spec, ..Action::default() };
        action.meta.labels.set(names::BATCH, batch);
        let name = format!("asked-{}", self.next_serial());
        note!(self, "a person makes {name}: {kind:?} {host}, force {force}");
        self.create(&name, action);
    }

    /// Puts the object's present incident in an annotation.
    pub(crate) fn answer(&mut self, host: &str, key: &str) {
        self.edit(host, |host: &mut Host| host.meta.annotations.set(key, host.status.incident.as_deref()));
    }

    pub(crate) fn person(&mut self, deed: Deed, index: usize) {
        use Deed::*;
        if !self.api_is_up() {
            return;
        }
        let (now, host, force) = (self.now, &name(index), self.dice.one_in(2));
        let neighbour = (index + 1) % self.machines.len();
        match deed {
            Reboots => self.ask_for(host, ActionType::Reboot, force, None),
            TurnsOff => self.ask_for(host, ActionType::PowerOff, force, None),
            TurnsOn => self.ask_for(host, ActionType::PowerOn, force, None),
            Reinstalls => {
                self.ask_for(host, ActionType::Reprovision, force, None);
                if !self.dice.one_in(4) {
                    self.script.faults.push((Cue::Within(30), Fault::Person(ApprovesReinstall)));
                }
            }
            Rolls => {
                let batch = self.next_serial().to_string();
                (0..self.machines.len().min(4))
                    .for_each(|index| self.ask_for(&name(index), ActionType::Reboot, false, Some(&batch)));
            }
            ApprovesReinstall => {
                let Some(offer) = self.get::<Host>(host).and_then(|host| host.status.reprovision) else {
                    return;
                };
                self.annotate::<Host>(host, names::APPROVE_REPROVISION, Some(&offer.token));
                self.ledger.of[index].consent = Some(Consent { volumes: offer.volumes, armed: false });
            }
            ApprovesWrongly => {
                let other = self.get::<Host>(&name(neighbour)).filter(|_| neighbour != index);
                let token = other
                    .and_then(|other| other.status.reprovision)
                    .map_or("true".into(), |offer| offer.token);
                self.annotate::<Host>(host, names::APPROVE_REPROVISION, Some(&token));
            }
            ApprovesActions => {
                for action in self.unfinished(host) {
                    self.annotate::<Action>(&action, names::APPROVED, Some("true"));
                }
            }
            AddsVolume => self.machines[index].volumes.push((format!("volume-{now}"), now)),
            ArmsInstaller => drop(self.machines[index].installer.get_or_insert((Actor::Other, now))),
            ConfirmsOff if self.machines[index].state == State::Off => {
                self.ledger.of[index].said_off = true;
                self.answer(host, names::CONFIRM_OFF);
            }
            ConfirmsOff => {}
            Holds => self.annotate::<Host>(host, names::HOLD, Some("a disk swap")),
            HoldsPolicy => self.annotate::<Policy>("policy", names::HOLD, Some("a freeze")),
            Releases => {
                self.annotate::<Host>(host, names::HOLD, None);
                self.annotate::<Policy>("policy", names::HOLD, None);
            }
            Resumes => self.answer(host, names::RESUME),
            Observes => self.edit("policy", |policy: &mut Policy| policy.spec.mode = Mode::Observe),
            DeletesPolicy => {
                self.remove::<Policy>("policy");
                self.ledger.forget_counts();
            }
            DeletesAction => {
                self.unfinished(host).iter().take(1).for_each(|action| self.remove::<Action>(action))
            }
            DeletesHost => self.edit(host, |host: &mut Host| _ = host.meta.deleted.get_or_insert(date(now))),
            DeletesNode => {
                self.remove::<Node>(host);
                self.ledger.of[index].admin_cordon = false;
            }
            BreaksSpec => self.edit(host, |host: &mut Host| {
                (host.spec, host.invalid) = (Default::default(), Some("it is malformed".into()));
            }),
            MistypesAddress => {
                let spec = HostSpec { identity: self.host_spec(index).identity, ..self.host_spec(neighbour) };
                self.edit(host, |host: &mut Host| (host.spec, host.invalid) = (spec, None));
            }
            AddsTwin if self.get::<Host>(&format!("twin-{host}")).is_none() => {
                let spec = self.host_spec(index);
                self.create(&format!("twin-{host}"), Host { spec, ..Host::default() });
            }
            AddsTwin => {}
            Cordons if self.get::<Node>(host).is_some_and(|node| !node.cordoned) => {
                self.edit(host, |node: &mut Node| node.cordoned = true);
                (self.ledger.of[index].admin_cordon, self.ledger.of[index].cordoned_at) = (true, now);
            }
            Cordons => {}
            Taints => self.edit(host, |node: &mut Node| {
                let (key, effect) = (ADMIN_TAINT.into(), "PreferNoSchedule".into());
                node.taints.push(Taint { key, value: None, effect, time_added: None });
            }),
            Remediates => {
                self.ledger.of[index].reported = true;
                self.create(&format!("checks/{host}"), Remediation::default());
            }
        }
    }

    pub(crate) fn unfinished(&self, host: &str) -> Vec<String> {
        let actions = self.cluster.objects.actions.values();
        let open = actions.filter(|action| action.spec.host == host && !action.status.is_finished());
        open.map(|action| action.meta.name.clone()).collect()
    }
}
