"""A running rack with everything installed, and the checks that end every trial."""

import contextlib
import ctypes
import os
import pathlib
import shutil
import signal
import time
from collections.abc import Iterator

from . import install
from .base import (
    HERE,
    MACHINES,
    STATE,
    Failure,
    Observers,
    kubectl,
    run,
    say,
    until,
    wait_for,
)
from .bmcs import Tally
from .cluster import Cluster
from .workloads import Database, Etcd, Writer

CLONE_NEWNET = 0x40000000
LOGS = STATE / "log"


class Site:
    def __init__(self, release: install.Release, image: str, observers: Observers) -> None:
        self.release, self.image, self.observers = release, image, observers
        self.cluster = Cluster(observers)
        self.database = Database(observers)
        self.writer = Writer(observers)
        self.etcd = Etcd(observers)
        self.tally = Tally()
        observers.repeat("powerhand's logs", keep_logs, 1)

    def powerhand(self, *arguments: object, timeout: float = 600) -> str:
        return run(self.release.binary, *arguments, timeout=timeout)

    def leader(self) -> tuple[str, str]:
        """The leader's machine and pod."""
        deadline = time.monotonic() + 60
        while not (pod := self.cluster.leader()):
            if time.monotonic() > deadline:
                raise Failure("powerhand has had no leader for 60 s")
            time.sleep(0.1)
        return pod["spec"]["nodeName"], pod["metadata"]["name"]

    def move_writer(self, machine: str) -> None:
        if self.writer.machine == machine:
            return
        kubectl("label", "--overwrite", "node", machine, "rack/writer=here")
        kubectl("delete", "pod", "writer-0", "--wait=false", "--ignore-not-found")
        until(f"the writer to start on {machine}", lambda: self.writer.machine == machine)
        kubectl("label", "node", machine, "rack/writer-")
        self.settle()

    def until_writer_left(self, machine: str, since: float) -> None:
        until(f"the writer to leave {machine}", lambda: self.writer.machine != machine)
        say(f"  the writer runs on {self.writer.machine} after {self.writer.arrived - since:.1f} s")

    def unsettled(self) -> list[str]:
        reasons = self.cluster.unsettled()
        reasons += [f"etcd on {machine} is not healthy" for machine in MACHINES if machine not in self.etcd.members]
        if time.time() - self.writer.last_write > 2:
            reasons.append("the writer does not write")
        if time.time() - self.database.last_commit > 2:
            reasons.append("the database does not commit")
        return reasons

    def settle(self, timeout: float = 240) -> None:
        wait_for("the cluster to be whole and free of marks", self.unsettled, timeout)

    def broken_promises(self, expected: dict[str, list[str]], repeats: bool = False) -> list[str]:
        return [
            *self.tally.differences(expected, repeats),
            *self.writer.second_writers(),
            *self.database.lost_rows(),
            *self.etcd.outages,
            *(f"a storm was raised at {since}" for since in sorted(self.cluster.storms)),
            *self.cluster.leftover_marks(),
            *self.observers.dead(),
        ]

    def check(self, expected: dict[str, list[str]], repeats: bool = False) -> None:
        """Waits for the end of the trouble. Since the last check, each BMC must have been sent just these commands."""
        for machine in expected:
            until(f"{machine} to be turned on", lambda: self.tally.sent(machine, "On"), 300)  # noqa: B023
        self.settle()
        if broken := self.broken_promises(expected, repeats):
            raise Failure("\n".join(broken))
        for machine in expected:
            say(f"  {machine}: {', '.join(map(str, self.tally.writes(machine)))}")
        say(f"  all checks hold, with {len(self.database.acknowledged)} rows committed so far")
        self.forget()

    def forget(self) -> None:
        """What has been reported once does not fail the next trial."""
        self.tally = Tally()
        self.writer.clashes.clear()
        self.etcd.outages.clear()
        self.cluster.storms.clear()


def keep_logs() -> None:
    """A second link keeps a container's log when the kubelet deletes the pod's."""
    with contextlib.suppress(OSError):
        for log in STATE.glob("m?/var/log/pods/powerhand-system_*/powerhand/*.log"):
            machine, pod = log.relative_to(STATE).parts[0], log.parts[-3].split("_")[1]
            with contextlib.suppress(FileExistsError):
                os.link(log, LOGS / f"{pod}-{machine}-{log.name}")


def enter_lab_network() -> None:
    """Moves this thread, and every thread and process that it starts, to a network that has no way out."""
    group = next(line for line in (STATE / "cgroups").read_text().splitlines() if "/unified/" in line)
    switch = pathlib.Path(group, "switch/cgroup.procs").read_text().split()[0]
    with open(f"/proc/{switch}/ns/net", "rb") as namespace:
        if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET) != 0:
            raise Failure(f"cannot enter the rack's network: {os.strerror(ctypes.get_errno())}")
    os.environ.update(KUBECONFIG=str(STATE / "kubeconfig"), KUBECACHEDIR=str(STATE / "cache"))
    for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
        os.environ.pop(name, None)


def take_down() -> None:
    """Ends every process and frees the disks. The logs stay. A second signal waits until that is done."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
    try:
        run(HERE / "rack", "down")
        for folder in (*STATE.glob("m?/var/lib"), STATE / "images"):
            shutil.rmtree(folder, ignore_errors=True)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextlib.contextmanager
def new_site(release: install.Release) -> Iterator[Site]:
    take_down()  # A driver that was killed may have left its rack running.
    shutil.rmtree(STATE, ignore_errors=True)
    observers = Observers()
    try:
        say(f"starting three machines in {STATE}")
        run(HERE / "rack", "up", timeout=600)
        enter_lab_network()
        say("installing powerhand, PostgreSQL and the writer")
        image = install.load_release(release)
        install.apply_release(release, image)
        install.start_workloads()
        install.enrol_hosts(release)
        yield Site(release, image, observers)
    finally:
        observers.stopping.set()
        take_down()
