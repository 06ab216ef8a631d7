"""What the cluster is for: a database, a writer that may move, and etcd. Each is watched from the outside."""

import contextlib
import functools
import http.client
import socket
import subprocess
import time

from .base import MACHINES, STATE, Observers, address, clock, run


class Database:
    """Commits numbered rows for as long as it can, and remembers each commit that was acknowledged."""

    # The timeouts end a connection to a machine that has gone silent.
    SERVER = (
        f"host={address('m1')} user=postgres connect_timeout=3 tcp_user_timeout=3000 "
        "keepalives_idle=1 keepalives_interval=1"
    )
    PSQL = ("psql", "--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "--set=ON_ERROR_STOP=1", SERVER)

    def __init__(self, observers: Observers) -> None:
        self.acknowledged: list[int] = []
        self.last_commit = 0.0
        self.row = 0
        self.stopping = observers.stopping
        observers.repeat("the database", self.commit_rows, 0.5)

    def commit_rows(self) -> None:
        pipe = subprocess.PIPE
        with (
            contextlib.suppress(BrokenPipeError),
            subprocess.Popen(self.PSQL, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True) as psql,
        ):
            assert psql.stdin and psql.stdout
            psql.stdin.write("CREATE TABLE IF NOT EXISTS ledger (n bigint PRIMARY KEY);\n")
            while not self.stopping.wait(0.05):
                self.row += 1
                print(f"INSERT INTO ledger VALUES ({self.row}) RETURNING n;", file=psql.stdin, flush=True)
                if psql.stdout.readline() != f"{self.row}\n":
                    return
                self.acknowledged.append(self.row)
                self.last_commit = time.time()

    def query(self, sql: str) -> str:
        return run(*self.PSQL, feed=sql, timeout=60)

    def lost_rows(self) -> list[str]:
        expected = set(self.acknowledged)
        lost = sorted(expected - {int(row) for row in self.query("SELECT n FROM ledger").split()})
        return [f"{len(lost)} of {len(expected)} committed rows are lost, such as {lost[:5]}"] if lost else []


class Writer:
    """Reads what the writer in workloads.yaml appends to the shared volume."""

    def __init__(self, observers: Observers) -> None:
        self.machine = ""
        self.arrived = 0.0
        self.last_write = 0.0
        self.clashes: dict[str, float] = {}
        self.offset = 0
        self.file = STATE / "san/writes"
        self.file.touch()
        observers.repeat("the writer", self.read, 0.05)

    def read(self) -> None:
        with contextlib.suppress(FileNotFoundError), self.file.open("rb") as file:
            file.seek(self.offset)
            for line in file:
                if not line.endswith(b"\n"):
                    return
                self.offset += len(line)
                self.note(*line.decode().split())

    def note(self, event: str, machine: str) -> None:
        self.last_write = time.time()
        if event == "clash":
            self.clashes.setdefault(machine, time.time())
        elif machine != self.machine:
            self.arrived, self.machine = time.time(), machine

    def second_writers(self) -> list[str]:
        return [f"two writers: one started on {machine} at {clock(at)} beside another" for machine, at in dict(self.clashes).items()]


class Etcd:
    """A member counts from its first healthy answer until its port closes or goes silent.

    Asking for its health all the time would count an election, or a busy processor, as a lost member.
    """

    PORT = 2381

    def __init__(self, observers: Observers) -> None:
        self.members: set[str] = set()
        self.outages: list[str] = []
        for machine in MACHINES:
            observers.repeat(f"etcd on {machine}", functools.partial(self.look, machine), 0.2)

    def look(self, machine: str) -> None:
        if machine not in self.members:
            if self.is_healthy(machine):
                self.members.add(machine)
        elif not self.is_listening(machine):
            self.members.discard(machine)
            if len(self.members) < 2:
                self.outages.append(f"etcd lost its quorum at {clock(time.time())}, when {machine} went too")

    def is_listening(self, machine: str) -> bool:
        with contextlib.suppress(OSError), socket.create_connection((address(machine), self.PORT), timeout=0.5):
            return True
        return False

    def is_healthy(self, machine: str) -> bool:
        connection = http.client.HTTPConnection(address(machine), self.PORT, timeout=0.5)
        with contextlib.closing(connection), contextlib.suppress(OSError, http.client.HTTPException):
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        return False
