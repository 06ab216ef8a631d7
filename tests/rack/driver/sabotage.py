"""Breaks each promise on purpose, to show that its check notices."""

import base64
import contextlib
import http.client
import json
import ssl
import time

from .base import MACHINES, STATE, Failure, bmc_address, kubectl, rack, say, until
from .site import Site


def expect(site: Site, complaint: str) -> None:
    until(f"the complaint '{complaint}'", lambda: any(complaint in found for found in site.broken_promises({})), 60)
    say(f"  noticed: {complaint}")


def press(machine: str, kind: str) -> None:
    login = base64.b64encode(b"admin:" + (STATE / "bmc-password").read_bytes()).decode()
    context = ssl.create_default_context(cafile=STATE / f"bmc{machine[1]}.pem")
    context.check_hostname = False
    with contextlib.closing(http.client.HTTPSConnection(bmc_address(machine), context=context, timeout=60)) as bmc:
        reset = "/redfish/v1/Systems/1/Actions/ComputerSystem.Reset"
        bmc.request("POST", reset, json.dumps({"ResetType": kind}), {"Authorization": f"Basic {login}"})
        bmc.getresponse()


def checks(site: Site) -> None:
    """breaks each promise on purpose, and fails unless its check notices"""
    if early := site.broken_promises({}):
        raise Failure("\n".join(early))

    kubectl("scale", "statefulset", "writer", "--replicas=2")
    expect(site, "two writers")
    kubectl("scale", "statefulset", "writer", "--replicas=1")

    row = site.database.acknowledged[0]
    site.database.query(f"DELETE FROM ledger WHERE n = {row}")
    expect(site, "committed rows are lost")
    site.database.query(f"INSERT INTO ledger VALUES ({row})")

    kubectl("annotate", "--overwrite", "node", "m2", "karpenter.sh/do-not-disrupt=true")
    expect(site, "m2 has karpenter.sh/do-not-disrupt")
    kubectl("annotate", "node", "m2", "karpenter.sh/do-not-disrupt-")

    storm = {"status": {"storm": {"since": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())}}}
    kubectl("patch", "powerpolicy", "rack", "--subresource=status", "--type=merge", "-p", json.dumps(storm))
    expect(site, "a storm was raised")

    for machine in MACHINES[1:]:
        rack("cut", machine)
    expect(site, "etcd lost its quorum")
    for machine in MACHINES[1:]:
        rack("mend", machine)
    site.settle()

    press("m3", "ForceRestart")
    expect(site, "m3's BMC was sent ['ForceRestart'")
    expect(site, "m3 booted 1 times")
    site.settle()
    site.forget()
