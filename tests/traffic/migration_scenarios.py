"""Follows the steps that `slicekit migrate` prints, while requests go on."""

import re

from installing import Shell
from isolated import PORT
from operating import leader_of
from slices import MANAGED_BY, SERVICE_NAME, slices_of
from waiting import eventually_equal

from tests.traffic.clients import expose
from tests.traffic.consumers import DNS, NAMESERVER, OUTSIDE, OUTSIDE_NAME, ROUTES, headless
from tests.traffic.publishers import IDENTITY

READY, UNREADY = OUTSIDE, "10.244.0.3"
PORTS = [{"name": "http", "port": PORT}]


def test_each_old_form_migrates_and_no_request_is_lost(here, clients_of, tmp_path):
    api, shell = here.api, Shell(tmp_path, here.cluster.kubeconfig)
    here.machines.alive.update([*READY, UNREADY])
    # Only `ports` in the old objects say where the machines listen.
    wrong_target = [{"name": "http", "port": 80, "targetPort": 1}]
    targets = [expose(api, name, here.name, ports=wrong_target) for name in ("mirrored", "by-hand")]
    targets.append(expose(api, "alias", here.name))
    subset = {"addresses": [{"ip": each} for each in READY], "ports": PORTS}
    # Only these have an unready address: Traefik would call one that Kubernetes has mirrored.
    listed = [
        {"addresses": [each], "conditions": dict.fromkeys(("ready", "serving"), each != UNREADY)}
        for each in (*READY, UNREADY)
    ]
    for name in ("mirrored", headless("mirrored")):
        here.apply("v1", "Endpoints", name, subsets=[subset])
    for name in ("by-hand", headless("by-hand")):
        metadata = {"name": name, "namespace": here.name, "labels": {SERVICE_NAME: name}}
        body = {"metadata": metadata, "addressType": "IPv4", "ports": PORTS, "endpoints": listed}
        api.create({"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", **body})
    # An alias has no route but DNS.
    api.delete(api.get("Service", headless("alias"), here.name))
    alias = {"type": "ExternalName", "externalName": OUTSIDE_NAME}
    here.apply("v1", "Service", headless("alias"), spec=alias)
    no_route = [("alias", route) for route in ROUTES if route != DNS]
    here.cluster.start_controller_manager(["endpointslice-mirroring-controller"])

    def managers():
        slices = slices_of(here.cluster, here.name)
        return {each["metadata"]["labels"].get(MANAGED_BY) for each in slices}

    replica = here.replica(f"--nameserver={NAMESERVER}", enable=["external-backends"])
    with replica as running, clients_of(targets, but=no_route) as clients:
        leader_of(running)
        printed = shell.attempt(f"slicekit migrate --namespace {here.name} > backends.yaml")
        steps = re.findall(r"^ +(kubectl .*)", printed.stderr, re.M)
        assert {each.split()[1] for each in steps} == {"apply", "wait", "delete", "patch"}
        *earlier, switch = steps
        for step in earlier:
            shell.run(step)
        eventually_equal(managers, {IDENTITY})
        assert running.stop() == 0  # No answer may depend on how fast it follows the switch.
        shell.run(switch)
        clients.expect(READY)
        assert clients.answered() == set(READY)
    here.cluster.stop_controller_manager()
