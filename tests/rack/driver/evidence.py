"""What a person needs after a failure: the short of it printed, and all of it in a folder."""

import contextlib
import pathlib
import shutil

from . import bmcs
from .base import MACHINES, STATE, Failure, run
from .site import LOGS, Site, keep_logs

OBJECTS = "nodes,pods,leases,baremetalhosts.powerhand.io,powerpolicies,poweractions,events"


def ask(*command: object) -> str:
    try:
        return run(*command, timeout=30)
    except Failure as failure:
        return str(failure)


def show(title: str, text: str) -> None:
    print(f"--- {title}\n{text.rstrip()}")


def collect(site: Site, folder: pathlib.Path) -> None:
    keep_logs()
    shutil.copytree(LOGS, folder, dirs_exist_ok=True)
    for machine in MACHINES:
        # The kubelet deletes logs as they are being copied.
        with contextlib.suppress(OSError):
            shutil.copytree(STATE / machine / "var/log", folder / machine, ignore=shutil.ignore_patterns("containers"))
    (folder / "objects.yaml").write_text(ask("kubectl", "get", OBJECTS, "--all-namespaces", "-o", "yaml"))

    for machine in MACHINES:
        show(f"all that {machine}'s BMC was sent", "\n".join(map(str, bmcs.writes(machine))) or "nothing")
    show("nodes and pods", ask("kubectl", "get", "nodes,pods", "--all-namespaces", "-o", "wide"))
    for machine in MACHINES:
        show(f"powerhand explain {machine}", ask(site.release.binary, "explain", machine))
    for log in sorted(folder.glob("powerhand-*.log"), key=lambda log: log.stat().st_mtime)[-3:]:
        lines = log.read_text(errors="replace").splitlines()[-25:]
        # containerd puts three words of its own before each line.
        show(f"the end of {log.name}", "\n".join(line.split(" ", 3)[-1] for line in lines))
    print(f"--- every log and object is in {folder}")
