"""Who publishes what in a cluster, and what is amiss."""

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from itertools import combinations

import attrs

from slicekit.controller.admin.inventory import (
    Inventory,
    OwnerName,
    OwnerState,
    child_shapes,
)
from slicekit.controller.api.controller import Controller
from slicekit.controller.api.finalizers import identity_behind, removal_command
from slicekit.controller.builtin.backends.spec import BACKENDS
from slicekit.controller.crd.resources import kind_of
from slicekit.controller.kinds import (
    ENDPOINT_SLICE,
    SECRET,
    Kind,
    Object,
    key_of,
    object_key,
    split_key,
)
from slicekit.controller.planning.codec import Codec
from slicekit.controller.planning.codecs import codec_for
from slicekit.controller.planning.endpointslices import MAX_ENDPOINTS
from slicekit.controller.planning.limits import weight
from slicekit.controller.planning.objects import APPLIED_ANNOTATION
from slicekit.controller.writing.marks import OWNER_ANNOTATION, SHAPE_LABEL, controller_reference
from slicekit.labels.identity import BUILT_IN_MANAGERS, manager_label

_, _MIRRORING_MANAGER = BUILT_IN_MANAGERS
_EXAMPLES = 3


@attrs.frozen
class SliceUse:
    kind: str
    key: str
    items: int | None
    """None for a Secret, whose content is not read."""
    fill: float | None
    """The share of its limit, on items or on bytes, that it uses. None for a whole object too."""


@attrs.define
class Holding:
    """The children that one manager has for one owner."""

    manager: str
    owner: OwnerName | None
    state: OwnerState | None = None
    """None if the owner is gone, or may not be read."""
    slices: list[SliceUse] = attrs.Factory(list)
    has_our_marks: bool = False
    expects_status: bool = False
    """Whether the owner is of a kind to which slicekit gives a status."""

    @property
    def is_slicekit(self) -> bool:
        return self.has_our_marks or self.expects_status

    @property
    def ready(self) -> Object | None:
        return self.state.ready if self.state else None

    @property
    def is_answered(self) -> bool:
        """Whether a controller has acted on it. A CRD's default status observes no generation."""
        if self.slices:
            return True
        is_observed = "observedGeneration" in (self.ready or {})
        return bool(self.state and is_observed and not self.state.is_status_outdated)

    @property
    def items(self) -> int:
        return sum(each.items or 0 for each in self.slices)

    @property
    def fill(self) -> float:
        known = [each.fill for each in self.slices if each.fill is not None]
        return sum(known) / max(len(known), 1)


@attrs.frozen(order=True)
class Finding:
    kind: str
    key: str
    message: str


@attrs.frozen
class Survey:
    holdings: list[Holding]
    orphans: list[Finding]
    conflicts: list[Finding]
    empty_services: list[str]
    """The keys of the Services that have a backend, and no address to send to."""
    deleting: list[Finding]
    """The owners whose deletion waits for a controller's `finalize`."""
    denied: list[str]


class Surveyor:
    def __init__(
        self, inventory: Inventory, controllers: Sequence[Controller], max_items: int | None
    ) -> None:
        self._inventory = inventory
        self._controllers = controllers
        self._max_items = max_items
        self._declared_codecs = {
            (each.identity, shape.kind, shape.name): codec_for(shape, max_items)
            for each in controllers
            for shape in each.shapes
        }
        declared = [(kind_of(c.owner), c.identity) for c in controllers if _is_custom(c)]
        self._custom_owners = [*((each, "") for each in BACKENDS), *declared]
        """With the identity that serves those which name none."""
        self._kinds_with_status = {kind.resource for kind, _ in self._custom_owners}
        self._holdings: dict[tuple[str, OwnerName | None], Holding] = {}
        self._orphans: list[Finding] = []
        self._conflicts: set[Finding] = set()
        self._addresses: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        """By Service, then by manager."""
        self._serving: set[str] = set()

    async def survey(self) -> Survey:
        for shape in child_shapes(self._controllers):
            kind, label = shape.kind, manager_label(shape.label_domain)
            codec = codec_for(shape, self._max_items)
            # An EndpointSlice routes traffic even if it names no manager.
            selector = "" if kind == ENDPOINT_SLICE else label
            async for child in self._inventory.objects(kind, selector):
                await self._count(codec, child, child["metadata"].get("labels", {}).get(label, ""))
        await self._add_childless()
        self._find_shared_addresses()
        holdings = sorted(self._holdings.values(), key=_order)
        conflicts = sorted(self._conflicts)
        deleting = sorted({each async for each in self._deleting()})
        filled = {
            object_key(split_key(key)[0], state.service_name or "")
            for kind in BACKENDS
            for key, state in (await self._inventory.owners(kind) or {}).items()
        }
        empty = sorted(filled - self._serving)
        return Survey(
            holdings, sorted(self._orphans), conflicts, empty, deleting, self._inventory.denied
        )

    async def _count(self, codec: Codec, child: Object, manager: str) -> None:
        kind, metadata = codec.shape.kind, child["metadata"]
        name = await self._inventory.owner_name(metadata)
        owners = await self._inventory.owners(name.kind) if name else None
        state = owners.get(name.key) if name and owners else None
        holding = self._holding(manager, name, state)
        holding.slices.append(self._use(codec, child, manager))
        holding.has_our_marks |= OWNER_ANNOTATION in metadata.get("annotations", {})
        reference = controller_reference(metadata)
        if name and owners is not None:
            owner = f"{name.kind.name} {name.key}"
            if not state:
                self._orphans.append(Finding(kind.name, key_of(child), f"there is no {owner}"))
            elif reference and reference["uid"] != state.uid:
                words = f"it belongs to an earlier {owner}"
                self._orphans.append(Finding(kind.name, key_of(child), words))
        service = metadata.get("labels", {}).get(codec.name_label)
        if kind == ENDPOINT_SLICE and service:
            key, endpoints = (
                object_key(metadata["namespace"], service),
                child.get("endpoints") or (),
            )
            self._addresses[key][manager].update(a for each in endpoints for a in each["addresses"])
            if any(map(_takes_traffic, endpoints)):
                self._serving.add(key)

    def _use(self, usual: Codec, child: Object, manager: str) -> SliceUse:
        """`usual` is for a child whose controller has not been named."""
        kind, metadata = usual.shape.kind, child["metadata"]
        if APPLIED_ANNOTATION in metadata.get("annotations", {}):
            return SliceUse(kind.name, key_of(child), 1, None)
        if kind == SECRET:
            return SliceUse(kind.name, key_of(child), None, None)
        shape_name = metadata.get("labels", {}).get(SHAPE_LABEL)
        codec = self._declared_codecs.get((manager, kind, shape_name), usual)
        _, entries, _ = codec.decode(child)
        most = MAX_ENDPOINTS if manager == _MIRRORING_MANAGER else codec.limits.items
        fill = max(len(entries) / most, sum(map(weight, entries.values())) / codec.limits.bytes)
        return SliceUse(kind.name, key_of(child), len(entries), fill)

    def _holding(self, manager: str, name: OwnerName | None, state: OwnerState | None) -> Holding:
        holding = self._holdings.setdefault((manager, name), Holding(manager, name))
        if name and state:
            if not self._may_have_status(manager, name.kind):  # A Node has a Ready of its own.
                state = attrs.evolve(state, ready=None)
            holding.state = state
            holding.expects_status = name.kind.resource in self._kinds_with_status
            words = None
            if state.controller_name not in (None, manager):
                words = f"it asks for {state.controller_name}, but {manager} has slices for it"
            elif state.ready and state.ready.get("reason") == "Contested":
                words = state.ready.get("message")
            if words:
                self._conflicts.add(Finding(name.kind.name, name.key, words))
        return holding

    def _may_have_status(self, manager: str, kind: Kind) -> bool:
        """Without a controller's file, any kind that a CRD could define may be its own."""
        declared = [
            each
            for each in self._controllers
            if each.identity == manager and kind_of(each.owner).resource == kind.resource
        ]
        return any(map(_is_custom, declared)) if declared else "." in kind.group

    async def _add_childless(self) -> None:
        """A custom owner that has published nothing is often the one that is being looked for."""
        seen = {(name.kind.resource, name.key) for _, name in self._holdings if name}
        for kind, identity in self._custom_owners:
            for key, state in (await self._inventory.owners(kind) or {}).items():
                if (kind.resource, key) not in seen:
                    self._holding(state.controller_name or identity, OwnerName(kind, key), state)

    async def _deleting(self) -> AsyncIterator[Finding]:
        kinds = {name.kind for _, name in self._holdings if name}
        for kind in kinds | {kind_of(each.owner) for each in self._controllers if each.finalize}:
            for key, state in (await self._inventory.owners(kind) or {}).items():
                for finalizer in state.finalizers if state.is_being_deleted else ():
                    if identity := identity_behind(finalizer):
                        command = removal_command(kind, key, state.finalizers, finalizer)
                        words = f"it waits for {identity}; to skip that clean-up: {command}"
                        yield Finding(kind.name, key, words)

    def _find_shared_addresses(self) -> None:
        for service, by_manager in self._addresses.items():
            for one, other in combinations(sorted(by_manager), 2):
                if shared := sorted(by_manager[one] & by_manager[other]):
                    names = " and ".join(each or "slices with no manager" for each in (one, other))
                    words = f"{names} both publish {', '.join(shared[:_EXAMPLES])}"
                    if len(shared) > _EXAMPLES:
                        words += f" and {len(shared) - _EXAMPLES} more"
                    self._conflicts.add(Finding("Service", service, words))


def _takes_traffic(endpoint: Object) -> bool:
    """One that drains does, if no other is ready."""
    conditions = endpoint.get("conditions") or {}
    is_draining = conditions.get("terminating") and conditions.get("serving", True)
    return bool(conditions.get("ready", True) or is_draining)


def _is_custom(controller: Controller) -> bool:
    return isinstance(controller.owner, type)


def _order(holding: Holding) -> tuple[str, ...]:
    name = holding.owner
    return holding.manager, *((*split_key(name.key), name.kind.name) if name else ())
