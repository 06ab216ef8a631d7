"""What the BMCs were sent, and how often the machines booted."""

import json
from dataclasses import dataclass

from .base import MACHINES, STATE, clock, rack

FENCE = ["ForceOff", "On"]
GRACEFUL = ["GracefulShutdown", "On"]


@dataclass
class Write:
    at: float
    command: str
    status: int

    def __str__(self) -> str:
        return f"{clock(self.at)} {self.command} ({self.status})"


def writes(machine: str) -> list[Write]:
    log = STATE / f"log/bmc{machine[1]}.writes"
    found = []
    for entry in map(json.loads, log.read_text().split("\n")[:-1] if log.exists() else []):
        is_reset = entry["status"] in (204, 409)
        command = json.loads(entry["body"])["ResetType"] if is_reset else f"{entry['request']} {entry['body']}"
        found.append(Write(entry["at"], command, entry["status"]))
    return found


def boots(machine: str) -> int:
    return (STATE / f"log/{machine}.log").read_text().count(" boot ")


def set_latency(seconds: float) -> None:
    for machine in MACHINES:
        rack("latency", machine, seconds)


class Tally:
    """Counts from the moment that it is made."""

    def __init__(self) -> None:
        self.earlier_writes = {machine: len(writes(machine)) for machine in MACHINES}
        self.earlier_boots = {machine: boots(machine) for machine in MACHINES}

    def writes(self, machine: str) -> list[Write]:
        return writes(machine)[self.earlier_writes[machine] :]

    def sent(self, machine: str, command: str) -> bool:
        return any(write.command == command for write in self.writes(machine))

    def differences(self, expected: dict[str, list[str]], repeats: bool) -> list[str]:
        """With `repeats`, a command that found the machine already in that state is passed over."""
        found = []
        for machine in MACHINES:
            wanted = expected.get(machine, [])
            got = [write.command for write in self.writes(machine) if not (repeats and write.status == 409)]
            if got != wanted:
                found.append(f"{machine}'s BMC was sent {got}, not {wanted}")
            if (booted := boots(machine) - self.earlier_boots[machine]) != wanted.count("On"):
                found.append(f"{machine} booted {booted} times, not {wanted.count('On')}")
        return found
