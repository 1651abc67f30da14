"""`topology-mode: Auto`: hints that follow the zones' shares of CPU."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from functools import lru_cache

from slicekit.controller import NODE, Item, Object, Owner
from slicekit.controller.builtin.pods import ZONE_LABEL
from slicekit.controller.builtin.services.allocation import NoHints, Place, allocate

NODES = NODE.only("status.allocatable.cpu", "status.conditions.type", "status.conditions.status")

_MODE = "service.kubernetes.io/topology-mode"
_OLDER_MODE = "service.kubernetes.io/topology-aware-hints"
_CONTROL_PLANE = {"node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"}
_HINTED = "hinted families"
_UNITS = {
    **{unit: Decimal(1000) ** power for power, unit in enumerate([*"num", "", *"kMGTPE"], -3)},
    **{f"{unit}i": Decimal(1024) ** power for power, unit in enumerate("KMGTPE", 1)},
}


def is_auto(service: Owner[Object]) -> bool:
    annotations = service.annotations
    return annotations.get(_OLDER_MODE, annotations.get(_MODE)) in ("Auto", "auto")


def note_if_withdrawn(service: Owner[Object]) -> None:
    if service.state.pop(_HINTED, None):
        service.note("TopologyAwareHintsDisabled", f"{_MODE} is no longer Auto")


def with_hints(service: Owner[Object], endpoints: Sequence[Item]) -> Iterator[Item]:
    """The endpoints, with the hints of the ready ones moved or removed as the zones need."""
    # Starting from what is published keeps hints in place across restarts and leaders.
    published = {_identity(each.value): _hint(each.value) for each in service.published()}
    nodes = service.list(NODE)
    hinted: set[str] = service.state.setdefault(_HINTED, set())
    for family in service.spec["ipFamilies"]:
        ready = []
        for each in endpoints:
            if each.group and each.group["addressType"] == family:
                if each.value["conditions"]["ready"]:
                    ready.append(each)
                else:
                    yield each
        places = [Place(e.value.get("zone"), published.get(_identity(e.value))) for e in ready]
        try:
            zones: Sequence[str | None] = allocate(zone_capacity(nodes), places)
        except NoHints as reason:
            service.warn("TopologyAwareHintsDisabled", f"no {family} hints: {reason}")
            hinted.discard(family)
            zones = [None] * len(ready)
        else:
            if family not in hinted and not any(place.hint for place in places):
                service.note("TopologyAwareHintsEnabled", f"{family} endpoints have zone hints")
            hinted.add(family)
        yield from map(_hinted, ready, zones)


def zone_capacity(nodes: Sequence[Object]) -> Mapping[str, int]:
    """The allocatable millicores of each zone's ready workers. Raises NoHints."""
    capacity: Counter[str] = Counter()
    for node in nodes:
        labels, status = node["metadata"].get("labels") or {}, node.get("status", {})
        conditions = {each["type"]: each["status"] for each in status.get("conditions") or ()}
        if conditions.get("Ready") != "True" or _CONTROL_PLANE & labels.keys():
            continue
        zone, cpu = labels.get(ZONE_LABEL), _millis(status.get("allocatable", {}).get("cpu", "0"))
        if not zone or not cpu:
            missing = "allocatable CPU" if zone else f"label {ZONE_LABEL}"
            raise NoHints(f"Node {node['metadata']['name']} has no {missing}")
        capacity[zone] += cpu
    return capacity


@lru_cache(256)
def _millis(quantity: str) -> int:
    number, unit = re.split(r"(?=[a-zA-Z]*$)", quantity, maxsplit=1)
    return math.ceil(Decimal(number) * _UNITS[unit] * 1000)


def _identity(endpoint: Object) -> tuple[str, str | None]:
    return endpoint["addresses"][0], endpoint.get("targetRef", {}).get("name")


def _hint(endpoint: Object) -> str | None:
    zones = endpoint.get("hints", {}).get("forZones")
    return zones[0]["name"] if zones else None


def _hinted(endpoint: Item, zone: str | None) -> Item:
    """The very same item where that will do, which spares the engine encoding it again."""
    hints = {"forZones": [{"name": zone}]} if zone else None
    if endpoint.value.get("hints") == hints:
        return endpoint
    value = {key: field for key, field in endpoint.value.items() if key != "hints"}
    return Item(value | {"hints": hints} if hints else value, group=endpoint.group)
