"""Calling `select`, to learn which sources and selections an owner has."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import attrs

from slicekit.controller.api.functions import wrong_result
from slicekit.controller.api.owner import NotReady, Owner
from slicekit.controller.api.sources import Members, Polled, Selection, Source
from slicekit.controller.cache.dependencies import Call
from slicekit.controller.engine.context import Context
from slicekit.controller.errors import Misuse
from slicekit.controller.sources.feed import Part, lookup_problem
from slicekit.labels import Selector
from slicekit.labels.identity import digest

_MOST_SELECTIONS = 1000


def read_parts(context: Context, owner: Owner[Any], call: Call) -> tuple[tuple[Part, ...], bool]:
    """Returns the parts, and whether they are told apart. If they are, each fails by itself."""
    sources, parts = context.controller.sources, []
    for source in sources:
        try:
            selections, is_list = _select(source, owner)
            call.check_answered()
        except BaseException as error:
            if len(sources) == 1:
                raise
            parts.append(_failed(context, Part(source), error, call))
            continue
        if len(sources) == 1 and not is_list:
            _check_reach(context, owner, only := Part(source, selections[0]))
            return (only,), False
        for part in (Part(source, each) for each in selections):
            try:
                _check_reach(context, owner, part)
            except NotReady as error:
                part = _failed(context, part, error, call)
            parts.append(part)
    return tuple(_named(parts, sources)), True


def _select(source: Source[Any], owner: Owner[Any]) -> tuple[Sequence[Selection | None], bool]:
    """Also says whether `select` has given a list."""
    if not isinstance(source, Members):
        return [None], False
    given = source.select(owner)
    if not isinstance(given, list | tuple):
        return [_complete(source, owner, given)], False
    if len(given) > _MOST_SELECTIONS:
        raise NotReady("TooManySelections", f"`select` gives over {_MOST_SELECTIONS} selections")
    return [_complete(source, owner, each) for each in given], True


def _complete(source: Members[Any], owner: Owner[Any], selection: object) -> Selection:
    if isinstance(selection, Selector):
        selection = Selection(selection)
    if not isinstance(selection, Selection):
        raise wrong_result(source.select, selection, "return a Selector or a Selection, or a list")
    if not (selection.items or source.items):
        raise Misuse("give `items` to Members, or to each Selection")
    namespace = owner.namespace if selection.namespace is None else selection.namespace
    namespace = namespace if source.kind.namespaced else ""
    return attrs.evolve(selection, namespace=namespace, cluster=selection.cluster or "")


def _check_reach(context: Context, owner: Owner[Any], part: Part) -> None:
    if (selection := part.selection) and isinstance(part.source, Members):
        namespace = selection.namespace or ""
        context.caches.check_reach(part.source.kind, namespace, selection.cluster, owner.namespace)


def _failed(context: Context, part: Part, error: BaseException, call: Call) -> Part:
    if call.is_waiting:
        call.is_waiting = False  # It is invalidated all the same, once the cache is complete.
        return attrs.evolve(part, problem=lookup_problem(error), is_waiting=True)
    part = attrs.evolve(part, problem=context.failures.of(error))
    if isinstance(error, NotReady) and error.withdraw:
        return attrs.evolve(part, is_withdrawn=True, despite_pause=error.despite_pause)
    return part


def _named(parts: Sequence[Part], sources: Sequence[Source[Any]]) -> Iterator[Part]:
    """A name is stored on the children, so it must not pass to another part if a list changes.

    Sources that look alike are numbered, and all get new names when there are more or fewer.
    """
    alike = Counter(map(_title, sources))
    numbers: dict[int, int] = {}
    seen: Counter[object] = Counter()
    for source in sources:
        numbers.setdefault(id(source), seen[_title(source)])
        seen[_title(source)] += 1
    for part in parts:
        title, selection = _title(part.source), part.selection
        words = [title, f"{numbers[id(part.source)]}/{alike[title]}"]
        if selection:
            words += [selection.cluster, selection.namespace or "", str(selection.selector)]
            title += f" of cluster {selection.cluster}" if selection.cluster else ""
        seen[key := tuple(words)] += 1
        yield attrs.evolve(part, name=digest(*words, str(seen[key])), title=title)


def _title(source: Source[Any]) -> str:
    if isinstance(source, Members):
        return source.kind.resource
    function: object = source.fetch if isinstance(source, Polled) else source.feed
    while isinstance(function, partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))
