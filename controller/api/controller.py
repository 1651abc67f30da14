"""The declaration of a controller. It holds no state, and nothing here talks to a cluster."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Generic

import attrs

from slicekit.controller.api.functions import check_not_async, check_takes
from slicekit.controller.api.owner import Owner, Spec, Template
from slicekit.controller.api.sources import (
    Members,
    Polled,
    Source,
    Streamed,
    check_kind,
)
from slicekit.controller.crd.resources import kind_of
from slicekit.controller.errors import SlicekitError
from slicekit.controller.kinds import NODE, FinalizedKind, Kind
from slicekit.controller.planning.shapes import Shape
from slicekit.labels import Identity


def _kinds(kinds: Iterable[Kind | type]) -> tuple[Kind, ...]:
    if isinstance(kinds, Kind | type):
        raise ValueError("reads takes a list, even of one kind")
    return tuple(kind_of(each) if isinstance(each, type) else each for each in kinds)


@attrs.frozen(eq=False)
class Controller(Generic[Spec]):
    """Publishes each owner's items, from `source`, in `children`."""

    identity: str
    """A name under your domain, such as `edge.example.com`. It marks the children as yours."""
    owner: Kind | type[Spec] = attrs.field(kw_only=True)
    children: Shape | Sequence[Shape] = attrs.field(kw_only=True)
    source: Source[Spec] | Sequence[Source[Spec]] = attrs.field(kw_only=True)
    reads: tuple[Kind, ...] = attrs.field(default=(), converter=_kinds, kw_only=True)
    """The kinds that the controller's functions look up with `Owner.get` and `Owner.list`."""
    when: Callable[[Owner[Spec]], bool] | None = attrs.field(default=None, kw_only=True)
    """Whether to serve an owner. One that is not served has no children of ours, and no status."""
    template: Callable[[Owner[Spec]], Template] | None = attrs.field(default=None, kw_only=True)
    finalize: Callable[[Owner[Spec]], object] | None = attrs.field(default=None, kw_only=True)
    """Cleans up once an owner is being deleted. The deletion waits until it has returned."""
    name: str = attrs.field(kw_only=True)
    """For logs and metrics. Default: the owner's plural."""

    @name.default
    def _owner_plural(self) -> str:
        return kind_of(self.owner).plural

    @property
    def shapes(self) -> tuple[Shape, ...]:
        return tuple(self.children) if isinstance(self.children, Sequence) else (self.children,)

    @property
    def sources(self) -> tuple[Source[Spec], ...]:
        return tuple(self.source) if isinstance(self.source, Sequence) else (self.source,)

    @property
    def member_kinds(self) -> list[Kind]:
        return [source.kind for source in self.sources if isinstance(source, Members)]

    def __attrs_post_init__(self) -> None:
        Identity(self.identity)
        if not self.shapes or not all(isinstance(shape, Shape) for shape in self.shapes):
            raise ValueError(
                "children must be a shape, such as EndpointSlices() or ConfigMaps(), or a list"
            )
        for role in ("when", "template", "finalize"):
            check_takes(getattr(self, role), role, "owner")
        kinds = Members, Polled, Streamed
        if not self.sources or not all(isinstance(source, kinds) for source in self.sources):
            raise ValueError("source must be Members(...), Polled(...) or Streamed(...), or a list")
        check_not_async(self.when, self.template)
        if inspect.isgeneratorfunction(self.when):  # A generator would pass for True.
            raise ValueError("when takes a function that returns True or False, and does not yield")
        for shape in self.shapes:
            check_takes(shape.merge, "merge", "values")
            check_takes(shape.urgent, "urgent", "before", "after")
            check_not_async(shape.merge, shape.urgent)
        check_kind(kind_of(self.owner), "owner")
        self._check_finalize()
        marks = [(shape.kind, shape.name) for shape in self.shapes]
        for kind, name in marks:
            self._check_child(kind)
            if marks.count((kind, name)) > 1:
                raise ValueError(f"two shapes make {kind.plural}; give the newer one a `name`")
        for kind in self.reads:
            check_kind(kind, "reads", is_looked_up=True)
            if self.reads.count(kind) > 1:
                raise ValueError(f"reads has {kind.name} twice; give all its fields to one only()")

    def _check_finalize(self) -> None:
        finalize = self.finalize
        if finalize is None:
            return
        if inspect.isgeneratorfunction(finalize) or inspect.isasyncgenfunction(finalize):
            raise ValueError("finalize takes a function that does not yield")
        if kind_of(self.owner).selector:
            raise ValueError(
                "an owner that stops `matching` would keep its finalizer for ever; "
                "with finalize, choose the owners with `when`"
            )

    def _check_child(self, child: Kind) -> None:
        owner = kind_of(self.owner)
        check_kind(child, "children")
        if owner.namespaced and not child.namespaced:
            raise ValueError(
                f"a namespaced {owner.name} cannot own a cluster-scoped {child.name}: "
                "Kubernetes would never collect the child"
            )


def owner_kind(controller: Controller) -> Kind:
    """The owners' kind, as it is watched."""
    kind = kind_of(controller.owner)
    return FinalizedKind(**attrs.asdict(kind, recurse=False)) if controller.finalize else kind


def watched_kinds(controller: Controller) -> list[Kind]:
    """The owner's kind, the children's, the members' if any, and those that it reads."""
    children = [shape.kind for shape in controller.shapes]
    return [owner_kind(controller), *children, *controller.member_kinds, *controller.reads]


def check_per_node(controllers: Iterable[Controller]) -> None:
    """Raises SlicekitError unless a process on each Node can run them side by side."""
    for each in controllers:
        if each.owner != NODE:
            raise SlicekitError(
                f"the controller {each.name} cannot run on each Node, as its owner is not NODE; "
                "run it in a process of its own"
            )
