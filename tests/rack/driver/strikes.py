"""Trouble at random. A seed fixes the sequence of strikes, but not their timing."""

import functools
import random
import time
from collections.abc import Callable, Iterator

from .base import MACHINES, NAMESPACE, kubectl, rack, say
from .bmcs import FENCE, GRACEFUL, set_latency
from .cases import cut_cable, cut_power, hang_one
from .site import Site

LATENCIES = (0, 0, 0.5, 2, 2, 4, 8)


def hang(site: Site, machine: str, _: float) -> None:
    hang_one(site, machine)


def power_cut(site: Site, machine: str, _: float) -> None:
    cut_power(site, machine)


def cable_cut(site: Site, machine: str, _: float) -> None:
    cut_cable(site, machine)


def short_cable_cut(site: Site, machine: str, _: float) -> None:
    rack("cut", machine)
    time.sleep(3)
    rack("mend", machine)
    expect_nothing(site)


def leader_crash(site: Site, _: str, __: float) -> None:
    rack("crash", site.leader()[0], "powerhand")
    expect_nothing(site)


def leader_pod_deleted(site: Site, _: str, __: float) -> None:
    kubectl("delete", "pod", "-n", NAMESPACE, site.leader()[1], "--wait=false", "--ignore-not-found")
    expect_nothing(site)


def hang_then_leader_crash(site: Site, machine: str, pause: float) -> None:
    site.move_writer(machine)
    rack("hang", machine)
    time.sleep(pause)
    if (leading := site.leader()[0]) != machine:
        say(f"  crash the leader on {leading}")
        rack("crash", leading, "powerhand")
    # The new leader cannot know whether the last command was sent.
    site.check({machine: FENCE}, repeats=True)


def kubelet_stopped(site: Site, machine: str, _: float) -> None:
    site.move_writer(machine)
    rack("stop-kubelet", machine)
    site.check({machine: GRACEFUL})


def bmc_away(site: Site, machine: str, pause: float) -> None:
    rack("cut-bmc", machine)
    time.sleep(pause)
    rack("mend-bmc", machine)
    site.check({})


def hang_with_bmc_away(site: Site, machine: str, pause: float) -> None:
    site.move_writer(machine)
    rack("cut-bmc", machine)
    rack("hang", machine)
    time.sleep(pause + 20)
    rack("mend-bmc", machine)
    site.check({machine: FENCE})


def planned_reboot(site: Site, machine: str, _: float) -> None:
    site.move_writer(machine)
    site.powerhand("reboot", machine)
    site.check({machine: GRACEFUL})


def forced_reboot(site: Site, machine: str, _: float) -> None:
    site.move_writer(machine)
    site.powerhand("reboot", "--force", machine)
    site.check({machine: FENCE})


def expect_nothing(site: Site) -> None:
    time.sleep(30)  # Longer than silentFor, so that a wrong fence would have begun.
    site.check({})


Strike = Callable[[Site, str, float], None]
STRIKES: tuple[Strike, ...] = (
    hang,
    power_cut,
    cable_cut,
    short_cable_cut,
    leader_crash,
    leader_pod_deleted,
    hang_then_leader_crash,
    kubelet_stopped,
    bmc_away,
    hang_with_bmc_away,
    planned_reboot,
    forced_reboot,
)


def carry_out(strike: Strike, machine: str, latency: float, pause: float, site: Site) -> None:
    set_latency(latency)
    strike(site, machine, pause)


def trials(seed: int, minutes: float) -> Iterator[tuple[str, Callable[[Site], None]]]:
    """Every kind of strike comes once before any comes again."""
    dice = random.Random(seed)
    say(f"striking for {minutes:g} minutes with --seed {seed}")
    deadline = time.monotonic() + minutes * 60
    while True:
        for strike in dice.sample(STRIKES, len(STRIKES)):
            if time.monotonic() > deadline:
                return
            machine, latency, pause = dice.choice(MACHINES), dice.choice(LATENCIES), dice.uniform(10, 45)
            name = f"{strike.__name__.replace('_', ' ')} ({machine}, BMCs at {latency} s)"
            yield name, functools.partial(carry_out, strike, machine, latency, pause)
