"""Reading an owner: calling `when`, `template` and `select` to learn what it asks for."""

import enum
from typing import Any

import attrs

from slicekit.controller.api.finalizers import finalizer_of, finalizers_on
from slicekit.controller.api.functions import wrong_result
from slicekit.controller.api.owner import NotReady, Owner, Template
from slicekit.controller.cache.dependencies import Call, current_call
from slicekit.controller.crd.resources import parse_spec
from slicekit.controller.encoding import canonical
from slicekit.controller.engine.context import Context
from slicekit.controller.engine.owner_api import OwnerApi
from slicekit.controller.engine.parts import read_parts
from slicekit.controller.kinds import Kind, Object
from slicekit.controller.planning.items import NO_HEADER, Defaults
from slicekit.controller.sources.feed import Part
from slicekit.controller.writing.childset import Blueprint
from slicekit.controller.writing.marks import Marks


class Phase(enum.Enum):
    UNREAD = enum.auto()
    """The owner has not been read yet, or `when` waits for a cache."""
    ABSENT = enum.auto()
    """Children name an owner that is not in the cache. They are left alone, unless it exists."""
    NOT_SERVED = enum.auto()
    """`when` is false. Its children are deleted, and it gets no status."""
    WAITING = enum.auto()
    """It is served, but `template` or `select` waits for a cache."""
    FAILED = enum.auto()
    """A function has raised. Its children are left alone."""
    WITHDRAWN = enum.auto()
    """A function has raised NotReady with `withdraw`. Its children are deleted."""
    PUBLISHING = enum.auto()
    FINALIZING = enum.auto()
    """It is being deleted and has our finalizer. Its children are left alone."""


@attrs.frozen
class Intent:
    phase: Phase
    owner: Owner[Any] | None = attrs.field(default=None, eq=False)
    blueprints: tuple[Blueprint, ...] = ()
    """One for each shape, if children are to be written or deleted."""
    parts: tuple[Part, ...] = ()
    is_several: bool = False
    """Whether the parts are told apart: there are several sources, or `select` has given a list."""
    despite_pause: bool = False

    place: tuple[str, str] | None = attrs.field(init=False)
    """The namespace and the name that the items are published under."""

    @place.default
    def _place_of_stamps(self) -> tuple[str, str] | None:
        stamps = [each.stamp for each in self.blueprints if each.stamp]
        return (max(stamp.namespace for stamp in stamps), stamps[0].name) if stamps else None

    def can_follow(self, earlier: "Intent") -> bool:
        """Whether the children and the feed of an earlier intent can go on under this one."""
        layouts = {each._layout for each in (self, earlier)}
        defaults = {
            tuple(each.defaults for each in intent.blueprints) for intent in (self, earlier)
        }
        return bool(self.blueprints) and len(defaults) == len(layouts) == 1

    @property
    def _layout(self) -> object:
        return self.is_several or tuple(p.selection and p.selection.cluster for p in self.parts)


def read_intent(
    context: Context, obj: Object, state: dict[str, Any], api: OwnerApi, call: Call
) -> Intent:
    """What the functions read and warn of, and any failure, are put down to `call`."""
    controller = context.controller
    deleting = _deleting(context)
    phase_if_waiting = Phase.UNREAD
    call.reset()
    api.begin_intent()
    is_deleted = controller.finalize is not None and "deletionTimestamp" in obj["metadata"]
    if is_deleted and finalizer_of(controller.identity) not in finalizers_on(obj["metadata"]):
        return Intent(Phase.NOT_SERVED)  # Nothing would clean up after the source.
    token = current_call.set(call)
    try:
        owner = Owner(obj, _spec(context, obj), state, api)
        if is_deleted:
            return Intent(Phase.FINALIZING, owner, despite_pause=True)
        is_served = not controller.when or controller.when(owner)
        call.check_answered()
        if not is_served:
            return Intent(Phase.NOT_SERVED, blueprints=deleting)
        phase_if_waiting = Phase.WAITING
        blueprints = _blueprints(context, obj, _template(context, owner))
        call.check_answered()
        parts, is_several = read_parts(context, owner, call)
        despite_pause = any(part.despite_pause for part in parts)
        return Intent(Phase.PUBLISHING, owner, tuple(blueprints), parts, is_several, despite_pause)
    except BaseException as error:
        if call.is_waiting:
            return Intent(phase_if_waiting)
        call.warn(context.failures.of(error))
        if isinstance(error, NotReady) and error.withdraw:
            api.record_withdrawal()
            return Intent(Phase.WITHDRAWN, blueprints=deleting, despite_pause=error.despite_pause)
        return Intent(Phase.FAILED)
    finally:
        current_call.reset(token)


def absent_intent(context: Context) -> Intent:
    """An owner that has stopped `matching` is no longer watched, and so looks like a deleted one.

    The read of the owner that comes before any such delete tells the two apart.
    """
    is_narrowed = context.caches.owner_kind.selector is not None
    return Intent(Phase.ABSENT, blueprints=_deleting(context) if is_narrowed else ())


def _deleting(context: Context) -> tuple[Blueprint, ...]:
    return (Blueprint(stamp=None),) * len(context.encoder.codecs)


def _spec(context: Context, obj: Object) -> Any:
    declared = context.controller.owner
    if isinstance(declared, Kind):
        return obj.get("spec") or {}
    try:
        return parse_spec(declared, obj)
    except ValueError as error:
        raise NotReady("InvalidSpec", str(error)) from error


def _template(context: Context, owner: Owner[Any]) -> Template:
    function = context.controller.template
    template = function(owner) if function else Template()
    if function and not isinstance(template, Template):
        raise wrong_result(function, template, "return a Template")
    return template


def _blueprints(context: Context, obj: Object, template: Template) -> list[Blueprint]:
    for path in template.header:
        if not any(codec.is_in_header(path) for codec in context.encoder.codecs):
            raise NotReady("BadTemplate", f"the template's header has {path!r}, and no shape's has")
    return [_blueprint(context, cache.marks, obj, template) for cache in context.caches.children]


def _blueprint(context: Context, marks: Marks, obj: Object, template: Template) -> Blueprint:
    codec, stamp, metadata = marks.codec, marks.stamp(obj, template), obj["metadata"]
    node = metadata["name"] if marks.is_for_nodes else None
    header = codec.default_header(template.header, stamp.name, node)
    defaults = Defaults(
        stamp.name,
        stamp.namespace or (None if codec.shape.kind.namespaced else ""),
        canonical(header) if header else NO_HEADER,
        # Kubernetes collects a child at once if its owner is in another namespace.
        (stamp.namespace,) if marks.owner_kind.namespaced else context.settings.namespaces,
    )
    may_create = "deletionTimestamp" not in metadata
    blueprint = Blueprint(stamp, defaults, may_create=may_create, is_urgent=bool(template.urgent))
    if defaults.namespace is None:
        return blueprint
    context.caches.check_reach(codec.shape.kind, stamp.namespace, "", "")
    first = next((each for each in context.encoder.codecs if not each.is_whole_object), None)
    groups = template.placeholders if codec is first else None
    if groups is None and codec.shape.keep_empty:
        if len(header) == len(codec.shape.header):
            groups = [{}]
        elif codec.empty_group:
            groups = [{**codec.empty_group, **header}]
        else:
            return attrs.evolve(blueprint, keeps_last=True)
    placeholders = tuple(codec.group(group, defaults.header) for group in groups or ())
    return attrs.evolve(blueprint, placeholders=placeholders)
