"""The cases that can be chosen by name. Each starts from a settled cluster and ends with `Site.check`."""

import json
import time

from . import install
from .base import MACHINES, NAMESPACE, Failure, kubectl, rack, say, until
from .bmcs import FENCE, GRACEFUL, set_latency
from .site import Site


def strike_writer(site: Site, machine: str, verb: str) -> float:
    """Does `rack VERB` to a machine that runs the writer, and waits for the writer to move. Returns when it struck."""
    site.move_writer(machine)
    return strike_now(site, machine, verb)


def strike_now(site: Site, machine: str, verb: str) -> float:
    say(f"  {verb} {machine}; the leader is on {site.leader()[0]}")
    start = time.time()
    rack(verb, machine)
    site.until_writer_left(machine, start)
    return start


def hang_one(site: Site, machine: str) -> None:
    strike_writer(site, machine, "hang")
    site.check({machine: FENCE})


def cut_power(site: Site, machine: str) -> None:
    strike_writer(site, machine, "off")
    site.check({machine: ["On"]})


def cut_cable(site: Site, machine: str) -> None:
    """The cable stays cut until the machine has booted once more, which must not earn it a second fence."""
    strike_writer(site, machine, "cut")
    until(f"{machine} to be turned on", lambda: site.tally.sent(machine, "On"))
    time.sleep(30)
    say(f"  mend {machine}")
    rack("mend", machine)
    site.check({machine: FENCE})


def hang(site: Site) -> None:
    """each machine hangs in turn"""
    for machine in MACHINES:
        hang_one(site, machine)


def leader(site: Site) -> None:
    """the leader's machine loses power, and then the next leader's hangs"""
    cut_power(site, site.leader()[0])
    hang_one(site, site.leader()[0])


def cable(site: Site) -> None:
    """the cable of the leader's machine is cut, and then another's"""
    cut_cable(site, site.leader()[0])
    leading = site.leader()[0]
    cut_cable(site, next(machine for machine in MACHINES if machine != leading))


def roll(site: Site) -> None:
    """`powerhand reboot` of all three"""
    site.powerhand("reboot", *MACHINES, timeout=900)
    site.check(dict.fromkeys(MACHINES, GRACEFUL))


def forced_roll(site: Site) -> None:
    """`powerhand reboot --force` of all three"""
    site.powerhand("reboot", "--force", *MACHINES, timeout=900)
    site.check(dict.fromkeys(MACHINES, FENCE))


def upgrade(site: Site, old: install.Release) -> None:
    """an earlier commit turns a hung machine off, and this one must turn it on"""

    def runs_only(image: str) -> bool:
        return [pod["spec"]["containers"][0]["image"] for pod in site.cluster.replicas()] == [image] * 2

    old_image = install.load_release(old)
    if old_image == site.image:
        raise Failure("both releases have the same binary, so nothing would be upgraded")
    set_latency(0)  # b8fc2b2 cannot work a slow BMC.
    say("  rolling back")
    install.apply_release(old, old_image)
    until("the rollback", lambda: runs_only(old_image))
    # The machine stays off for long enough that the upgrade falls inside its action.
    pause = {"spec": {"repair": {"backoff": {"initial": "2m", "max": "2m"}}}}
    kubectl("patch", "powerpolicy", "rack", "--type=merge", "-p", json.dumps(pause))
    site.check({})

    taken = {pod["spec"]["nodeName"] for pod in site.cluster.replicas()}
    (machine,) = set(MACHINES) - taken
    strike_writer(site, machine, "hang")
    say("  upgrading")
    install.apply_release(site.release, site.image)
    until(f"the pods in {NAMESPACE} to be upgraded", lambda: runs_only(site.image))
    if site.tally.sent(machine, "On"):
        raise Failure(f"{machine} was turned on before the upgrade had ended, so the case proved nothing")
    site.cluster.storms.clear()  # Those are the earlier commit's.
    site.check({machine: FENCE})
    install.apply_policy()


def bench(site: Site) -> None:
    """times a hang of each machine, with BMCs that act at once"""
    set_latency(0)
    rows: list[str] = []
    waiting = list(MACHINES)
    while waiting:
        leading = site.leader()[0]
        # First the leader's machine, then others where there is a choice.
        machine = next((name for name in waiting if name != leading), leading) if rows else leading
        waiting.remove(machine)
        site.move_writer(machine)
        # Silence is timed from the last heartbeat, so a hang just after one is the slowest.
        beat = site.cluster.heartbeats.items[machine]
        until("a heartbeat", lambda: site.cluster.heartbeats.items[machine] != beat)  # noqa: B023
        start = strike_now(site, machine, "hang")
        moved = site.writer.arrived - start
        site.check({machine: FENCE})
        boot = site.cluster.boot_id(machine)
        untainted = site.cluster.untainted[boot] - site.cluster.returned[boot]
        rows.append(f"{machine + (' (leader)' if machine == leading else ''):<12}{moved:>22.1f} s{untainted:>24.1f} s")
    print(f"{'machine':<12}{'hang to writer elsewhere':>24}{'return to taints gone':>26}", *rows, sep="\n")
    print(f"{'target':<12}{28:>22.1f} s{5:>24.1f} s")
