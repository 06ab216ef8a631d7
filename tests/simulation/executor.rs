//! A model of the executor. An effect runs in stages, and anything can happen between two of them.

use jiff::Timestamp;
use powerhand::{
    model::{
        Action, BmcFault, FaultKind, Host, Metal3Mode, Node, Policy, Purpose, Reading, Remediation,
        STATUS_NOT_WRITTEN, login_pause, names,
    },
    observe::{Change, Ending, Event, Observation, Owners, Probe, Seen, Sent},
    plan::{Effect, Evacuation, PowerCommand, Preconditions, SEND_WITHIN, Target, Version},
};

use crate::{
    bmc::{Delivery, SLOWEST_ANSWER},
    checker::Sending,
    cluster::Watched,
    machine::Actor,
    world::{Due, Millis, SECOND, World, name, note, number},
};

/// How long a call to the API server takes.
const CALL: Millis = 5;

pub(crate) struct Job {
    effect: Effect,
    run: Run,
}

/// How far an effect is.
struct Run {
    process: usize,
    life: u32,
    stage: u8,
    has_cued: bool,
    has_queued: bool,
    /// By its process's clock.
    began: Timestamp,
    /// The answer on its way back from a BMC, and when it was asked for.
    answer: Option<(Timestamp, Result<Reading, BmcFault>)>,
    /// What was so when the BMC was read for a command.
    sending: Sending,
    intended: Option<Timestamp>,
    result: Option<Result<(), BmcFault>>,
}

/// The wait before the next stage, or how the effect ended.
type Progress = Result<Millis, Ending>;
const DONE: Progress = Err(Ending::Done);

fn unreachable() -> Ending {
    Ending::Failed("the API server did not answer".into())
}

fn blocked() -> Ending {
    Ending::Failed(format!("{STATUS_NOT_WRITTEN} the host: a webhook denies it"))
}

impl World {
    pub(crate) fn begin(&mut self, process: usize, effect: Effect) {
        let (life, began) = (self.processes[process].life, self.clock(process));
        let mut sending = Sending::default();
        sending.sees_since = self.processes[process].sees_since;
        let run = Run {
            process,
            life,
            stage: 0,
            has_cued: false,
            has_queued: false,
            began,
            answer: None,
            sending,
            intended: None,
            result: None,
        };
        self.after(CALL, Due::Step(Box::new(Job { effect, run })));
    }

    pub(crate) fn step(&mut self, mut job: Box<Job>) {
        let Job { effect, run } = &mut *job;
        let index = run.process;
        if !std::mem::replace(&mut run.has_queued, true)
            && let Some(wait) = self.queue_for_bmc(effect)
        {
            return self.after(wait, Due::Step(job));
        }
        // A fault that this stage cues comes a moment before it.
        if effect.needs_leadership()
            && !std::mem::take(&mut run.has_cued)
            && self.count_stage(index, effect, run.stage)
        {
            run.has_cued = true;
            return self.after(1, Due::Step(job));
        }
        let process = &self.processes[index];
        if process.life != run.life {
            return;
        } else if self.now < process.paused_until {
            return self.after(process.paused_until - self.now, Due::Step(job));
        }
        match self.carry_out(effect, run) {
            Ok(wait) => {
                run.stage += 1;
                self.after(wait, Due::Step(job));
            }
            Err(ending) => {
                if ending != Ending::Done {
                    note!(self, "p{index} {:?}: {ending:?}", effect.task());
                }
                self.fold(index, Event::Ended { task: effect.task(), ending });
            }
        }
    }

    /// How long an effect takes to reach the last request of its reading, which is the one for power and identity.
    fn queue_for_bmc(&mut self, effect: &Effect) -> Option<Millis> {
        let (target, purpose) = match effect {
            Effect::Read(target, purpose) => (&**target, *purpose),
            Effect::Power(order) => (&order.target, order.purpose()),
            Effect::ArmInstaller(order) => (&order.target, Purpose::Power),
            _ => return None,
        };
        let has_address = target.spec.bmc.is_some() || target.spec.metal3_host.is_some();
        let machine = has_address.then(|| self.behind(&target.spec))?;
        let bmc = &mut self.machines[machine].bmc;
        // A long read gives way to a write, but for the request that is being served.
        if !matches!(effect, Effect::Read(..)) {
            bmc.busy_until = bmc.busy_until.min(self.now + bmc.latency);
        }
        bmc.queue(purpose, self.now)
    }

    fn carry_out(&mut self, effect: &Effect, run: &mut Run) -> Progress {
        let (process, at) = (run.process, run.began);
        if run.stage == 0 && effect.needs_leadership() {
            self.in_term(process)?;
        }
        match effect {
            Effect::Read(target, purpose) if run.stage == 0 => return Ok(self.ask(run, target, *purpose)),
            Effect::Read(target, purpose) => drop(self.hear(run, target, *purpose)),
            Effect::ReadEventLog(target, action) => {
                let news =
                    Observation::EventLog { action: action.clone(), entries: vec!["power lost".into()] };
                self.learn(process, &target.host, news);
            }
            Effect::Probe(node, address) => {
                let value = Probe { address: *address, reply: self.probe(number(node)) };
                self.fold(process, Event::Probed { node: node.clone(), probe: Seen { at, value } });
            }
            Effect::ListPods(node) => {
                self.call(process)?;
                let pods = Seen { at, value: self.pods(number(node)) };
                self.fold(process, Event::Pods { node: node.clone(), pods });
            }
            Effect::ListVolumes(host, node) => {
                self.call(process)?;
                let volumes = &self.machines[number(&node.meta.name)].volumes;
                let value = volumes.iter().map(|(volume, _)| volume.clone()).collect();
                self.learn(process, host, Observation::Volumes(Seen { at, value }));
            }
            Effect::ReadOwners { host, .. } => {
                self.learn(process, host, Observation::Owners(Owners::Labelled))
            }
            Effect::ReadGuard => self.fold(process, Event::Guard(false)),
            Effect::Power(order) => return self.power(order, run),
            Effect::Evacuate(evacuation) => return self.evacuate(evacuation, run),
            Effect::ArmInstaller(order) if run.stage == 0 => {
                return Ok(self.ask(run, &order.target, Purpose::Power));
            }
            Effect::ArmInstaller(order) => {
                let reading = self.hear(run, &order.target, Purpose::Power);
                reading.filter(|reading| order.accepts(reading)).ok_or(Ending::Stale)?;
                self.verify(process, &order.preconditions)?;
                if self.clock(process) >= order.begin_by {
                    return Err(Ending::Stale);
                }
                self.set_installer(process, &order.target, true, run.sending.read_at);
            }
            Effect::ClearInstaller(target, identity, _) => {
                self.ask(run, target, Purpose::Power);
                let fault = match run.answer.take().unwrap().1 {
                    Ok(reading) if identity.is_still(&reading.identity) => {
                        self.set_installer(process, target, false, self.now);
                        return DONE;
                    }
                    Ok(_) => BmcFault::new(FaultKind::Unsupported, "it is another machine"),
                    Err(fault) => fault,
                };
                self.learn(process, &target.host, Observation::Installer(Err(fault)));
            }
            Effect::Store(store) if run.stage == 0 && store.admits => {
                self.verify(process, &store.preconditions)?;
                self.check_admission(process, store);
                return Ok(CALL);
            }
            _ => self.write(process, effect)?,
        }
        DONE
    }

    fn write(&mut self, process: usize, effect: &Effect) -> Result<(), Ending> {
        self.call(process)?;
        match effect {
            Effect::Store(_) if self.now < self.script.status_blocked_until => Err(blocked()),
            Effect::Store(store) => self.swap(process, &store.host, |world, host: &mut Host| {
                world.check_store(process, host, store);
                host.status = store.status.clone();
            }),
            Effect::SetFinalizers(host, finalizers) => self.swap(process, host, |world, host: &mut Host| {
                note!(world, "p{process} {}: finalizers {finalizers:?}", host.meta.name);
                world.check_release(host);
                host.meta.finalizers.clone_from(finalizers);
            }),
            Effect::Mark(_, node) => self.mark(process, node),
            Effect::Evict(host, node, pods) => {
                let (index, mut refusals) = (number(node), Vec::new());
                for pod in pods {
                    self.check_eviction(pod);
                    if self.now < self.machines[index].budget_blocks_until {
                        refusals.push((pod.path(), "its budget forbids it".into()));
                    } else {
                        let own =
                            self.cluster.objects.pods[index].iter_mut().filter(|own| own.uid == pod.uid);
                        own.for_each(|own| own.terminating = true);
                    }
                }
                self.fold(process, Event::PodsChanged { node: node.clone() });
                self.learn(process, host, Observation::Evicted(refusals));
                Ok(())
            }
            Effect::HoldMetal3(host, hold) => {
                note!(self, "p{process} {host}: Metal3 annotation {:?}", hold.wanted);
                self.machines[number(&hold.host)].metal3_hold = hold.wanted != Metal3Mode::Released;
                self.wrote()?;
                self.learn(process, host, Observation::Metal3(hold.wanted));
                Ok(())
            }
            Effect::Request(name, spec) => {
                let existing = self.get::<Action>(name);
                let action = existing.unwrap_or_else(|| {
                    note!(self, "p{process} makes {name}: {:?}", spec.cause);
                    self.create(name, Action { spec: (**spec).clone(), ..Action::default() })
                });
                self.wrote()?;
                self.fold(process, Event::Action(Change::Seen(Box::new(action))));
                Ok(())
            }
            Effect::Stamp(version) => self.swap(process, version, |_, action: &mut Action| {
                action.meta.annotations.set(names::FIRST_UID, Some(&version.uid));
            }),
            Effect::Record(version, status) => self.swap(process, version, |world, action: &mut Action| {
                world.check_record(action, status);
                action.status = (**status).clone();
            }),
            Effect::Prune(version) => self.swap(process, version, |_, action: &mut Action| {
                action.meta.deleted = Some(action.meta.created);
            }),
            Effect::StorePolicy(version, status, _) => {
                self.swap(process, version, |world, policy: &mut Policy| {
                    world.check_policy(policy, status);
                    policy.status = (**status).clone();
                })
            }
            Effect::StoreRemediation(version, status) => {
                self.swap(process, version, |_, remediation: &mut Remediation| {
                    remediation.status = status.clone()
                })
            }
            _ => panic!("{effect:?} is no write"),
        }
    }

    fn learn(&mut self, process: usize, host: &str, news: Observation) {
        self.fold(process, Event::Learned { host: host.into(), news });
    }

    fn call(&mut self, process: usize) -> Result<(), Ending> {
        if self.reaches_api(process) { Ok(()) } else { Err(unreachable()) }
    }

    fn in_term(&self, process: usize) -> Result<(), Ending> {
        if self.now < self.processes[process].term_ends { Ok(()) } else { Err(Ending::Stale) }
    }

    /// Notes a write, whose reply may be lost.
    fn wrote(&mut self) -> Result<(), Ending> {
        (self.stirred, self.ledger.last_write) = (self.now, self.now);
        if self.now < self.script.replies_lost_until && self.dice.one_in(2) {
            Err(unreachable())
        } else {
            Ok(())
        }
    }

    /// Reads an object again, and folds it in.
    fn reread<T: Watched>(&mut self, process: usize, name: &str) -> Result<T, Ending> {
        let Some(fresh) = self.get::<T>(name) else {
            self.fold(process, T::event(Change::Gone(name.into())));
            return Err(Ending::Stale);
        };
        self.fold(process, T::event(Change::Written(Box::new(fresh.clone()))));
        Ok(fresh)
    }

    fn expect<T: Watched>(&mut self, process: usize, version: &Version) -> Result<(), Ending> {
        let stored = T::table(&mut self.cluster.objects).get(&version.name);
        if stored.is_some_and(|stored| stored.meta().version == version.version) {
            return Ok(());
        }
        self.reread::<T>(process, &version.name).and(Err(Ending::Stale))
    }

    fn swap<T: Watched>(
        &mut self,
        process: usize,
        version: &Version,
        change: impl FnOnce(&mut Self, &mut T),
    ) -> Result<(), Ending> {
        self.expect::<T>(process, version)?;
        let mut object = self.get::<T>(&version.name).unwrap();
        change(self, &mut object);
        let written = self.put(object);
        self.wrote()?;
        self.fold(process, T::event(Change::Written(Box::new(written))));
        Ok(())
    }

    fn mark(&mut self, process: usize, new: &Node) -> Result<(), Ending> {
        self.swap(process, &(&new.meta).into(), |world, node: &mut Node| {
            world.check_mark(node, new);
            (node.taints, node.cordoned) = (new.taints.clone(), new.cordoned);
            node.meta.annotations = new.meta.annotations.clone();
        })
    }

    fn verify(&mut self, process: usize, preconditions: &Preconditions) -> Result<(), Ending> {
        self.call(process)?;
        self.in_term(process)?;
        preconditions.host.iter().try_for_each(|host| self.expect::<Host>(process, host))?;
        preconditions.policy.iter().try_for_each(|policy| self.expect::<Policy>(process, policy))?;
        if let Some(precondition) = &preconditions.action
            && !precondition.holds(&self.reread::<Action>(process, precondition.name())?.meta)
        {
            return Err(Ending::Stale);
        }
        let Some(node) = &preconditions.node else { return Ok(()) };
        let fresh = self.reread::<Node>(process, &node.meta.name)?;
        let lease = self.cluster.objects.leases[number(&node.meta.name)].clone();
        if preconditions.lease.as_ref().is_some_and(|renewed| *renewed != lease.renewed) {
            self.fold(process, Event::Lease(Change::Written(Box::new(lease))));
            return Err(Ending::Stale);
        }
        if preconditions.node_is_unmoved(&fresh) { Ok(()) } else { Err(Ending::Stale) }
    }

    /// Reads a BMC through the driver's gate, which does not repeat a refused login.
    fn ask(&mut self, run: &mut Run, target: &Target, purpose: Purpose) -> Millis {
        if target.spec.bmc.is_none() && target.spec.metal3_host.is_none() {
            run.answer = Some((run.began, Err(BmcFault::new(FaultKind::Unsupported, "it has no address"))));
            return CALL;
        }
        let (now, machine) = (self.now, self.behind(&target.spec));
        let secret = self.cluster.objects.secrets["bmc"].version;
        let barred = &self.processes[run.process].barred;
        let answer = if barred.iter().any(|own| (own.0, own.1) == (machine, secret) && now < own.2) {
            Err(BmcFault::new(FaultKind::LoginRefused, "it was refused before"))
        } else {
            self.read(run.process, machine, purpose).inspect_err(|fault| {
                if fault.kind == FaultKind::LoginRefused {
                    self.processes[run.process].barred.push((
                        machine,
                        secret,
                        now + login_pause(1).as_millis() as Millis,
                    ));
                }
            })
        };
        run.answer = Some((run.began, answer));
        run.sending.read_at = now;
        let bmc = &self.machines[machine].bmc;
        if now < bmc.slow_until { self.dice.seconds(5, SLOWEST_ANSWER / SECOND) } else { bmc.latency }
    }

    fn hear(&mut self, run: &mut Run, target: &Target, purpose: Purpose) -> Option<Reading> {
        let (at, answer) = run.answer.take().unwrap();
        let reading = Seen { at, value: answer.clone().map(Box::new) };
        self.learn(run.process, &target.host, Observation::Read { epoch: target.epoch, purpose, reading });
        answer.ok()
    }

    fn set_installer(&mut self, process: usize, target: &Target, armed: bool, read_at: Millis) {
        let index = self.behind(&target.spec);
        let result = self.log_in(process, index).and_then(|()| {
            let (result, acts) = self.fate(index);
            // The driver reads the setting back.
            if acts.is_none() {
                return result.and(Err(BmcFault::new(FaultKind::Unsupported, "it was not kept")));
            }
            self.check_installer(process, &target.host, index, armed, read_at);
            self.machines[index].installer = armed.then_some((Actor::Us, self.now));
            result
        });
        note!(self, "p{process} sets the installer of {} to {armed}: {result:?}", name(index));
        (self.stirred, self.ledger.last_write) = (self.now, self.now);
        self.learn(process, &target.host, Observation::Installer(result.map(|()| armed)));
    }

    fn power(&mut self, order: &PowerCommand, run: &mut Run) -> Progress {
        let (process, target) = (run.process, &order.target);
        match run.stage {
            0 => return Ok(self.ask(run, target, order.purpose())),
            1 => {
                let reading = self.hear(run, target, order.purpose());
                reading.filter(|reading| order.accepts(reading)).ok_or(Ending::Stale)?;
                if order.stored.is_some() || order.preconditions.host.is_some() {
                    self.verify(process, &order.preconditions)?;
                }
                run.sending = self.check_order(process, order, &run.sending);
            }
            2 => {
                run.intended = Some(self.clock(process));
                if let Some((version, status, _)) = order.intend(self.clock(process)) {
                    self.call(process)?;
                    if self.now < self.script.status_blocked_until {
                        return Err(blocked());
                    }
                    self.swap(process, &version, |world, host: &mut Host| {
                        world.check_intent(host, order, &run.sending);
                        host.status = status;
                    })?;
                }
            }
            3 => {
                let late = self.clock(process) > run.intended.unwrap() + SEND_WITHIN;
                let machine = self.behind(&target.spec);
                run.result = Some(if late || (order.stored.is_some() && self.in_term(process).is_err()) {
                    Err(BmcFault::new(FaultKind::Unreachable, "it was too late to send it"))
                } else {
                    self.check_send(process, order, machine, &run.sending);
                    self.send(
                        process,
                        Delivery {
                            machine,
                            command: order.command,
                            sending: run.sending.clone(),
                            accepted: false,
                        },
                    )
                });
                return Ok(self.machines[machine].bmc.latency);
            }
            _ => {
                let (intended, result) = (run.intended.unwrap(), run.result.take().unwrap());
                let sent = Sent { command: order.command, action: order.action.clone(), intended, result };
                self.learn(process, &target.host, Observation::Sent(sent));
                return DONE;
            }
        }
        Ok(CALL)
    }

    fn evacuate(&mut self, evacuation: &Evacuation, run: &Run) -> Progress {
        let (process, index) = (run.process, number(&evacuation.node));
        if run.stage == 0 {
            self.verify(process, &evacuation.preconditions)?;
            self.check_evacuation_rules(process, &evacuation.host);
            return Ok(CALL);
        }
        self.in_term(process)?;
        self.call(process)?;
        if self.clock(process) > evacuation.until {
            return Err(Ending::Stale);
        }
        if run.stage == 1 {
            evacuation.marked.iter().try_for_each(|node| self.mark(process, node))?;
            return Ok(CALL);
        }
        for pod in &evacuation.pods {
            self.check_deletion(index, pod);
            self.cluster.objects.pods[index].retain(|own| own.uid != pod.uid);
            self.wrote()?;
        }
        self.fold(process, Event::PodsChanged { node: evacuation.node.clone() });
        DONE
    }
}
