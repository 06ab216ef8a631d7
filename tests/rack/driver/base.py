"""Paths, commands and waiting."""

import os
import pathlib
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

HERE = pathlib.Path(__file__).resolve().parent.parent
PROJECT = HERE.parent.parent
STATE = pathlib.Path(os.environ["RACK_DIR"]).resolve()
TARGET = pathlib.Path(os.environ["RACK_TARGET"])
DEBIAN = pathlib.Path(os.environ["RACK_DEBIAN"])
MACHINES = ("m1", "m2", "m3")
NAMESPACE = "powerhand-system"

Json = dict[str, Any]


class Failure(Exception):
    """A check failed, or the rack did not do what it was told."""


def address(machine: str) -> str:
    return f"10.77.0.1{machine[1]}"


def bmc_address(machine: str) -> str:
    return f"10.77.0.10{machine[1]}"


def clock(at: float) -> str:
    return time.strftime("%H:%M:%S", time.gmtime(at)) + f".{int(at % 1 * 10)}"


def say(message: str) -> None:
    print(clock(time.time()), message)


def run(*command: object, feed: str = "", timeout: float = 300) -> str:
    words = [str(word) for word in command]
    try:
        done = subprocess.run(words, input=feed, capture_output=True, text=True, timeout=timeout, check=False)
    except subprocess.TimeoutExpired as error:
        raise Failure(f"`{' '.join(words)}` did not end in {timeout} s") from error
    if done.returncode != 0:
        raise Failure(f"`{' '.join(words)}` failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def rack(verb: str, machine: str, *arguments: object) -> None:
    run(HERE / "rack", verb, machine[1], *arguments)


def kubectl(*arguments: object, feed: str = "") -> str:
    """Tries for a minute, since API servers come and go. The command must be safe to repeat."""
    deadline = time.monotonic() + 60
    while True:
        try:
            return run("kubectl", "--request-timeout=15s", *arguments, feed=feed)
        except Failure:
            if time.monotonic() > deadline:
                raise
            time.sleep(1)


def wait_for(what: str, missing: Callable[[], Sequence[str]], timeout: float) -> None:
    """Waits until `missing` names nothing."""
    deadline = time.monotonic() + timeout
    while reasons := missing():
        if time.monotonic() > deadline:
            raise Failure(f"waited {timeout:.0f} s for {what}: {'; '.join(reasons)}")
        time.sleep(0.1)


def until(what: str, holds: Callable[[], object], timeout: float = 180) -> None:
    wait_for(what, lambda: [] if holds() else ["it did not happen"], timeout)


class Observers:
    """Threads that watch the rack. One that dies fails the run, since its check could no longer fail."""

    def __init__(self) -> None:
        self.stopping = threading.Event()
        self.threads: list[threading.Thread] = []

    def repeat(self, name: str, step: Callable[[], None], pause: float) -> None:
        def loop() -> None:
            while not self.stopping.wait(pause):
                step()

        self.threads.append(threading.Thread(target=loop, name=name, daemon=True))
        self.threads[-1].start()

    def dead(self) -> list[str]:
        return [f"the observer of {thread.name} died" for thread in self.threads if not thread.is_alive()]
