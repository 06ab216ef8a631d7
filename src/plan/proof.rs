//! Proof that a machine is off. An accepted command or elapsed time is never proof.

use std::time::Duration;

use jiff::Timestamp;

use super::{judge::Port, time::secs, turn::Turn};
use crate::model::{Command, elapsed, later};

/// A BMC can read Off for an instant in the middle of a reset.
pub(super) const BETWEEN_READS: Duration = secs(2);
/// No machine gets from off to running a pod in this time.
pub(super) const PROOF_LASTS: Duration = secs(15);
/// Some BMCs read Off for a minute after they have started a machine.
const START_LAG: Duration = secs(180);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Proof {
    /// Read back twice. It holds as of this time.
    Bmc(Timestamp),
    /// A person's word.
    Word,
}

/// When the BMC first answered Off to a question asked after the node's last sign of life.
pub(super) fn first_off(turn: &Turn<'_>) -> Option<Timestamp> {
    let offs = turn.case.notes.bmc.offs.iter().rev();
    offs.filter(|(asked, _)| *asked >= turn.case.life.last_sign).map(|(_, answered)| *answered).next()
}

/// When the BMC last answered, if it has said Off twice since the node's last sign of life. A proof
/// counts from the answer, or a slow BMC could give none. The node's silence covers the time that it took.
pub(super) fn off_twice(turn: &Turn<'_>) -> Option<Timestamp> {
    let bmc = &turn.case.notes.bmc;
    let (asked, answered) = bmc.offs.first().filter(|_| bmc.faults < 2)?;
    (elapsed(first_off(turn)?, *asked) >= BETWEEN_READS).then_some(*answered)
}

/// Whether the machine is off, by its BMC and its node's silence. After our own power-off one
/// witness of the silence is enough. The caller decides whether the BMC is believed.
pub(super) fn bmc_shows_off(turn: &Turn<'_>, we_turned_it_off: bool) -> Option<Timestamp> {
    let (case, read) = (turn.case, off_twice(turn)?);
    let Some(node) = case.binding.node else { return Some(read) };
    let quiet = case.is_silent()
        || (we_turned_it_off
            && (case.life.port == Port::Silent || (case.life.port == Port::Uncounted && case.life.overdue)));
    let probed = node.notes.probe.as_ref().filter(|_| case.life.port == Port::Silent).map(|probe| probe.at);
    quiet.then(|| probed.map_or(read, |probed| probed.min(read)))
}

/// The proof on which workloads may be evacuated.
pub(super) fn proof(turn: &Turn<'_>, we_turned_it_off: bool) -> Option<Proof> {
    let by_bmc = bmc_shows_off(turn, we_turned_it_off).filter(|_| turn.trust.unbelieved.is_none());
    let word = turn.status.confirmed_off.filter(|_| is_quiet(turn));
    word.map(|_| Proof::Word).or(by_bmc.map(Proof::Bmc))
}

/// Whether we have listened for signs of life, and heard none.
pub(super) fn is_quiet(turn: &Turn<'_>) -> bool {
    turn.case.life.overdue && matches!(turn.case.life.port, Port::Silent | Port::Uncounted)
}

/// Whether the node was certainly alive between two readings of Off.
pub(super) fn is_contradicted(turn: &Turn<'_>) -> bool {
    let (case, bmc) = (turn.case, &turn.case.notes.bmc);
    let (Some(since), Some((_, until)), Some(node)) = (bmc.off_since, bmc.offs.first(), case.binding.node)
    else {
        return false;
    };
    let starting = |at| turn.time.age(at) < START_LAG;
    if turn.status.intent.as_ref().is_some_and(|intent| intent.command == Command::On && starting(intent.at))
    {
        return false;
    }
    // Between two readings far apart, a machine can boot and lose its power again.
    let mut answers = [since].into_iter().chain(bmc.offs.iter().rev().map(|(_, answered)| *answered));
    let Some(since) = answers.find(|at| Some(*at) >= node.notes.rebooted) else { return false };
    let since = later(since, BETWEEN_READS);
    let answered = node.notes.answered.filter(|at| case.life.port != Port::Uncounted && *at >= since);
    let beat = case.beats.and_then(|beats| beats.surely_after(since));
    [answered, beat].into_iter().flatten().any(|alive| alive <= *until)
}
