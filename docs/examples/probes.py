"""The hosts of labelled Ingresses, as targets for Prometheus' file discovery."""

from collections.abc import AsyncIterator

import attrs

import slicekit.controller as sk

PROBED = sk.Selector.from_labels({"example.com/probe": "true"})
INGRESS = sk.Kind("networking.k8s.io/v1", "Ingress").only("spec.rules.host").matching(PROBED)


@sk.custom_resource("example.com/v1")
class ProbeModule:
    """How to probe."""

    scheme: str = "https"


@attrs.frozen
class Found:
    ingresses: int


@sk.custom_resource("example.com/v1", status=Found)
class ProbeList:
    """What to probe: the Ingresses of this namespace."""

    module: str


async def targets(probes: sk.Owner[ProbeList]) -> AsyncIterator[sk.Item]:
    name = probes.spec.module
    module = probes.get(ProbeModule, name)
    probes.set_condition("ModuleFound", bool(module), "Found" if module else "NotFound", name)
    if not module:
        raise sk.NotReady("NoModule", f"there is no ProbeModule {name}")
    ingresses = probes.list(INGRESS)
    probes.set_status(Found(len(ingresses)))
    for rule in (rule for each in ingresses for rule in each["spec"].get("rules", ())):
        if "host" in rule and not rule["host"].startswith("*"):
            url = f"{module['spec']['scheme']}://{rule['host']}"
            yield sk.Item({"targets": [url], "labels": {"module": name}})


controller = sk.Controller(
    "probes.example.com",
    owner=ProbeList,
    children=sk.JsonLists("targets.json", names="ordinal", keep_empty=True),
    source=sk.Polled(targets, interval=None, empty_wait=0),
    reads=[INGRESS, ProbeModule],
)
