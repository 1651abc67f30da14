"""The addresses that a backend offers, and their form in a slice. No I/O."""

import enum
from collections.abc import Iterable
from functools import lru_cache

import attrs

from slicekit.controller import Item, Object
from slicekit.controller.builtin.service_spec import hints_for

Ports = frozenset[tuple[str, int, str]]
"""The name, number and protocol of each."""
Key = tuple[str, Ports]
"""An address and its ports."""


class State(enum.StrEnum):
    """How an address is published, from the best to the worst."""

    READY = "Ready"
    DRAINING = "Draining"
    UNREADY = "Unready"
    ABSENT = "Absent"


@attrs.frozen(kw_only=True)
class Candidate:
    """What a source says about an address. Many addresses may share one."""

    item: Item | None = None
    """All of its endpoint but the address and the conditions. None if only a slice has that."""
    state: State = State.READY
    """As its Pod or the spec has it. What may not be published is ABSENT, and has a `refusal`."""
    refusal: tuple[str, str] | None = None
    """A reason and a message."""
    pod: str | None = None
    srv: tuple[str, int] | None = None
    """The name and priority of the SRV record that gave it."""
    is_doubted: bool = False
    """Whether its source has long failed to confirm it."""

    @property
    def uid(self) -> str | None:
        """Of its Pod in this cluster. A new Pod may be given an old address."""
        return self.item.value.get("targetRef", {}).get("uid") if self.item else None


def family_of(address: str) -> str:
    return "IPv6" if ":" in address else "IPv4"


def address_of(endpoint: Item) -> str:
    return str(endpoint.value["addresses"][0])


def key_of(endpoint: Item) -> Key:
    return address_of(endpoint), ports_of((endpoint.group or {}).get("ports"))


def ports_of(ports: Iterable[Object] | None) -> Ports:
    """From those of a slice. Equal ones are mostly the same object."""
    return _shared(
        tuple(
            (p.get("name", ""), p.get("port") or 0, p.get("protocol", "TCP")) for p in ports or ()
        )
    )


@lru_cache(1024)
def _shared(ports: tuple[tuple[str, int, str], ...]) -> Ports:
    return frozenset(ports)


def state_of(value: Object) -> State:
    """It ignores `ready`, which says nothing on a Service with `publishNotReadyAddresses`."""
    conditions = value.get("conditions") or {}
    if not conditions.get("serving", True):
        return State.UNREADY
    return State.DRAINING if conditions.get("terminating") else State.READY


def best_states(endpoints: Iterable[tuple[Key, Object]]) -> dict[Key, State]:
    states: dict[Key, State] = {}
    for key, value in endpoints:
        state = state_of(value)
        states[key] = min(state, states[key], key=RANK.__getitem__) if key in states else state
    return states


RANK = {state: position for position, state in enumerate(State)}


def in_state(item: Item, address: str, state: State, service_spec: Object) -> Item:
    """The endpoint to publish. It is the very same item if that will do, which spares encoding."""
    old = item.value["conditions"]
    conditions = {
        "ready": state is State.READY or service_spec.get("publishNotReadyAddresses", False),
        "serving": state is not State.UNREADY,
        "terminating": state is State.DRAINING
        or (state is State.UNREADY and old.get("terminating", False)),
    }
    if conditions == old and address == address_of(item):
        return item
    value = item.value | {"addresses": [address], "conditions": conditions}
    distribution = service_spec.get("trafficDistribution") if conditions["ready"] else None
    if hints := hints_for(distribution, value.get("zone"), value.get("nodeName")):
        value["hints"] = hints
    else:
        value.pop("hints", None)
    return Item(value, group=item.group, cohort=item.cohort)
