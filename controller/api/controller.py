"""The declaration of a controller. It holds no state, and nothing here talks to a cluster."""

from collections.abc import Callable, Iterable
from typing import Any

import attrs

from slicekit.controller.api.owner import Owner, Template
from slicekit.controller.api.sources import Members, Polled, check_kind, check_not_async
from slicekit.controller.crd.resources import kind_of
from slicekit.controller.kinds import Kind
from slicekit.controller.planning.shapes import Shape
from slicekit.labels import Identity


def _kinds(kinds: Iterable[Kind]) -> tuple[Kind, ...]:
    return tuple(kinds)


@attrs.frozen(eq=False)
class Controller:
    """Publishes each owner's items, from `source`, in `children`."""

    identity: str
    """A name under your domain, such as `edge.example.com`. It marks the children as yours."""
    owner: Kind | type = attrs.field(kw_only=True)
    children: Shape = attrs.field(kw_only=True)
    source: Members | Polled = attrs.field(kw_only=True)
    reads: tuple[Kind, ...] = attrs.field(default=(), converter=_kinds, kw_only=True)
    """The kinds that the controller's functions look up with `Owner.get` and `Owner.list`."""
    when: Callable[[Owner[Any]], bool] | None = attrs.field(default=None, kw_only=True)
    """Whether to serve an owner. One that is not served has no children of ours, and no status."""
    template: Callable[[Owner[Any]], Template] | None = attrs.field(default=None, kw_only=True)
    name: str = attrs.field(kw_only=True)
    """For logs and metrics. Default: the owner's plural."""

    @name.default
    def _owner_plural(self) -> str:
        return kind_of(self.owner).plural

    def __attrs_post_init__(self) -> None:
        Identity(self.identity)
        if not isinstance(self.children, Shape):
            raise ValueError("children must be a shape, such as EndpointSlices() or ConfigMaps()")
        if not isinstance(self.source, Members | Polled):
            raise ValueError("source must be Members(...) or Polled(...)")
        owner, child = kind_of(self.owner), self.children.kind
        check_not_async(self.when, self.template)
        check_kind(owner, "owner")
        check_kind(child, "children")
        for kind in self.reads:
            check_kind(kind, "reads", may_be_optional=True)
            if self.reads.count(kind) > 1:
                raise ValueError(f"reads has {kind.name} twice; give all its fields to one only()")
        if owner.namespaced and not child.namespaced:
            raise ValueError(
                f"a namespaced {owner.name} cannot own a cluster-scoped {child.name}: "
                "Kubernetes would never collect the child"
            )
        if child.namespaced and not owner.namespaced and self.template is None:
            raise ValueError(
                f"a cluster-scoped {owner.name} needs a template that says in which namespace "
                f"each {child.name} goes"
            )


def watched_kinds(controller: Controller) -> list[Kind]:
    """The owner's kind, the child's, the members' if any, and those that it reads."""
    members = [controller.source.kind] if isinstance(controller.source, Members) else []
    return [kind_of(controller.owner), controller.children.kind, *members, *controller.reads]
