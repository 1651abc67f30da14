"""Reading and changing the conditions of endpoints. No I/O."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

import attrs

from slicekit.controller import Item, Object
from slicekit.controller.builtin.backends.failover import Mode
from slicekit.controller.builtin.backends.probes.health import HEALTHY, State

Assessed = tuple[Item, State]
"""An endpoint as it is published if nothing holds it back, and what it is fit for."""

SERVING = {
    Mode.SERVE: HEALTHY,
    Mode.FAIL_OPEN: HEALTHY | {State.FAILING},
    Mode.HOLD: frozenset[State](),
    Mode.STAND_BY: frozenset[State](),
}
"""The states in which an endpoint takes traffic, apart from those that a handover holds."""


def family_of(endpoint: Item) -> str:
    return str((endpoint.group or {})["addressType"])


def family_of_address(address: str) -> str:
    return "IPv6" if ":" in address else "IPv4"


def address_of(endpoint: Item) -> str:
    return str(endpoint.value["addresses"][0])


def ports_of(endpoint: Item) -> Sequence[Object]:
    return (endpoint.group or {}).get("ports") or ()


def is_serving(value: Object) -> bool:
    return bool(value.get("conditions", {}).get("serving", True))


def is_terminating(value: Object) -> bool:
    return bool(value.get("conditions", {}).get("terminating"))


def takes_traffic(value: Object) -> bool:
    """Like `ready`, which says nothing on a Service that has `publishNotReadyAddresses`."""
    return is_serving(value) and not is_terminating(value)


def not_serving(endpoint: Item, *, ready: bool = False) -> Item:
    """The very same item where that will do, which spares the engine encoding it again."""
    conditions = endpoint.value.get("conditions", {})
    wanted = conditions | {"ready": ready, "serving": False}
    if wanted == conditions:
        return endpoint
    value = {key: field for key, field in endpoint.value.items() if ready or key != "hints"}
    return attrs.evolve(endpoint, value=value | {"conditions": wanted})


def in_modes(
    endpoints: Iterable[Assessed],
    modes: Mapping[str, Mode],
    held: Sequence[Item],
    *,
    is_always_ready: bool,
) -> Iterator[Item]:
    """What to publish, given each family's mode. The `held` endpoints stay as they are."""
    yield from held
    identities = set(map(identity_of, held))
    for endpoint, state in endpoints:
        mode = modes[family_of(endpoint)]
        if identities and identity_of(endpoint) in identities:
            continue
        if state is State.DRAINING or state in SERVING[mode]:
            yield endpoint
        else:
            # `publishNotReadyAddresses` overrides health. It does not override a priority.
            is_outranked = mode is Mode.STAND_BY or state is State.RESERVE
            yield not_serving(endpoint, ready=is_always_ready and not is_outranked)


def identity_of(endpoint: Item) -> Hashable:
    """The same for an endpoint as a source gives it and as a slice stores it."""
    ports = frozenset((port.get("name", ""), port.get("port")) for port in ports_of(endpoint))
    return address_of(endpoint), endpoint.value.get("targetRef", {}).get("name"), ports
