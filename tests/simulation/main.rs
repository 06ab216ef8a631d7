//! A deterministic simulation of the real planner, executor and election in virtual time, with one checker
//! for the promises. docs/promises.md says what is simulated, and how to run other seeds.
#![allow(clippy::unwrap_used, clippy::panic, clippy::print_stdout)]

mod bmc;
mod calm;
mod checker;
mod cluster;
mod dice;
mod faults;
mod io;
mod kubelet;
mod machine;
mod people;
mod process;
mod runtime;
mod script;
mod setup;
mod world;

use std::{collections::BTreeMap, ops::Range, panic::catch_unwind, time::Instant};

use checker::Tally;
use world::{MINUTE, World};

const SEEDS: Range<u64> = 0..2000;
/// One seed for each kind of failure that a long run has found, in the planner or in the checker.
#[rustfmt::skip]
const RARE: &[u64] = &[
    15946, 31119, 32048, 33381, 41975, 44558, 49449, 52911, 53788, 61129, 66543, 80842, 81732, 92790, 120052,
    128668, 141677, 163781, 174581, 176537, 232682, 233954, 266188, 278349, 287773, 290027, 307093, 311670,
    327228, 332388, 338479, 363822, 369817, 373352, 405115, 407419, 428166, 501807, 503264, 512827, 513996,
    514484, 519301, 522169, 546025, 557894, 562297, 571926, 574818, 577241, 606532, 611034, 655193, 655329,
    662813, 666563, 676436, 692229, 700731, 709151, 709707, 720543, 736501, 764967, 775639, 775680, 781578,
    861401, 863997, 880451, 881027, 885288, 929704, 966542, 986473,
];
const TRACE_LINES: usize = 60;

/// `POWERHAND_SEEDS` is one seed, whose whole trace is printed, or a range such as `0..1000000`.
/// With `POWERHAND_KEEP_GOING` set, a run does not stop at its first failure.
fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("POWERHAND_SEEDS") else { return SEEDS };
    let number =
        |text: &str| text.parse::<u64>().expect("POWERHAND_SEEDS is a seed, or a range such as 0..5000");
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

/// `POWERHAND_HOSTS` gives each of those seeds a fleet of that size.
fn hosts() -> Option<usize> {
    std::env::var("POWERHAND_HOSTS").ok().map(|text| text.parse().expect("POWERHAND_HOSTS is a number"))
}

fn run(seed: u64, hosts: Option<usize>) -> Result<Tally, String> {
    let outcome = catch_unwind(|| {
        let mut world = World::new(seed, hosts, false);
        world.run().map(|()| world.ledger.tally)
    });
    outcome.unwrap_or(Err("panic".into()))
}

fn trace(mut world: World) -> (Result<(), String>, Vec<String>) {
    (world.run(), world.trace.unwrap())
}

/// The last lines of a trace, and the faults before them.
fn shorten(lines: &[String]) -> String {
    let (earlier, last) = lines.split_at(lines.len().saturating_sub(TRACE_LINES));
    let shown = earlier.iter().filter(|line| line.contains("FAULT")).chain(last);
    shown.cloned().collect::<Vec<_>>().join("\n")
}

#[test]
fn the_promises_hold_whatever_goes_wrong() {
    let (seeds, hosts, began) = (seeds(), hosts(), Instant::now());
    if seeds.end - seeds.start == 1 {
        let (verdict, lines) = trace(World::new(seeds.start, hosts, true));
        println!("{}", lines.join("\n"));
        return verdict.unwrap();
    }
    let stops_early = std::env::var_os("POWERHAND_KEEP_GOING").is_none();
    let (mut total, mut failures) = (Tally::default(), BTreeMap::<String, Vec<u64>>::new());
    for seed in seeds.clone() {
        match run(seed, hosts) {
            Ok(tally) => total += tally,
            Err(message) => failures.entry(message).or_default().push(seed),
        }
        if stops_early && !failures.is_empty() {
            break;
        } else if (seed + 1) % 10_000 == 0 {
            println!("up to seed {seed} in {:.0?}, failed: {failures:?}", began.elapsed());
        }
    }
    println!("seeds {seeds:?} in {:.1?}: {total:?}", began.elapsed());
    for (message, seeds) in &failures {
        println!("{} failed, such as {:?}: {message}", seeds.len(), &seeds[..seeds.len().min(5)]);
    }
    if let Some(seed) = failures.values().map(|seeds| seeds[0]).min() {
        let (verdict, lines) = trace(World::new(seed, hosts, true));
        panic!("{}\n{verdict:?}; POWERHAND_SEEDS={seed} prints the whole trace", shorten(&lines));
    }
    let Tally { commands, evacuations, installs, .. } = total;
    assert!(
        commands.min(evacuations).min(installs) >= (seeds.end - seeds.start) / 50,
        "too little happened: {total:?}"
    );
}

#[test]
fn the_promises_hold_where_long_runs_found_rare_faults() {
    for &seed in RARE {
        assert_eq!(run(seed, None).map(drop), Ok(()), "seed {seed}");
    }
}

/// Over 256 hosts, those at rest take turns and routine work queues.
#[test]
fn the_promises_hold_in_large_fleets() {
    for (seed, hosts) in [(1, 200), (0, 300), (3, 300), (14, 300), (15, 300)] {
        let (verdict, lines) = trace(World::new(seed, Some(hosts), true));
        assert_eq!(verdict, Ok(()), "seed {seed} with {hosts} hosts: {}", shorten(&lines));
    }
}

#[test]
fn a_quiet_fleet_causes_no_writes() {
    for seed in 0..5 {
        let mut world = World::new(seed, Some(4), true);
        world.script.faults.clear();
        world.ledger.quiet_for = 120 * MINUTE;
        assert_eq!(world.run(), Ok(()));
        assert!(world.ledger.last_write < MINUTE, "{}", shorten(&world.trace.unwrap()));
    }
}

#[test]
fn a_seed_always_tells_the_same_story() {
    for seed in 0..10 {
        assert_eq!(trace(World::new(seed, None, true)), trace(World::new(seed, None, true)));
    }
}
