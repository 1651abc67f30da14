"""Which watches the claims on one kind need. No I/O."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from slicekit.controller.kinds import Kind

MAX_NAMESPACES = 16
"""With more claimed namespaces than this, one watch of all namespaces serves them."""
MAX_NAMES = 100
"""The most objects of one kind that are watched by name. Each holds a connection."""
LINGER_SECONDS = 60
"""How long a released claim is still watched, since an owner that is replaced claims it again."""


class Scope(NamedTuple):
    """What one watch covers: all namespaces, one namespace, or one object."""

    namespace: str = ""
    name: str = ""


ALL = Scope()


class Claims:
    def __init__(self, kind: Kind, namespaces: Sequence[str]) -> None:
        """`namespaces` are the only ones that may be watched, if there are any."""
        self._kind = kind
        self._allowed = {each: Scope(each) for each in namespaces if kind.namespaced}
        self._counts: Counter[Scope] = Counter()
        self._lingering: dict[Scope, float] = {}
        self._is_wide = False
        self._named: set[Scope] = set()

    def scopes(self, namespace: str, name: str) -> list[Scope]:
        """What a claim on a namespace, or on an object in it, stands for."""
        namespace = namespace if self._kind.namespaced else ""
        if self._kind.names is not None:
            return [Scope(namespace, name)]
        return (
            list(self._allowed.values()) if self._allowed and not namespace else [Scope(namespace)]
        )

    def refusal(self, scope: Scope) -> str | None:
        """Why `scope` can never be watched."""
        kind = self._kind
        if kind.names is not None and not (scope.name and (scope.namespace or not kind.namespaced)):
            return f"{kind.resource} are declared with by_name, so they cannot be listed"
        if self._allowed and scope.namespace not in self._allowed:
            namespace = scope.namespace
            return f"namespace {namespace} is not watched; run with --namespace {namespace}"
        return None

    def __contains__(self, scope: Scope) -> bool:
        return scope in self._counts

    def acquire(self, scope: Scope) -> bool:
        """Returns whether it is new."""
        is_new = scope not in self._counts and scope not in self._lingering
        self._lingering.pop(scope, None)
        self._counts[scope] += 1
        return is_new

    def release(self, scope: Scope, now: float) -> None:
        self._counts[scope] -= 1
        if not self._counts[scope]:
            del self._counts[scope]
            self._lingering[scope] = now + LINGER_SECONDS

    def expire(self, now: float) -> None:
        self._lingering = {scope: end for scope, end in self._lingering.items() if end > now}

    def plan(self) -> set[Scope]:
        """The watches to have now."""
        if self._kind.names is not None:
            # A call that is repeated lets go of its names for a moment, and must not lose them.
            watched_first = sorted(self._watchable(), key=lambda scope: scope not in self._named)
            self._named = set(watched_first[:MAX_NAMES])
            return self._named
        if self._allowed:  # There may be no right to more, and the operator has set their number.
            return set(self._watchable())
        # The way back is at half the bound, so that one namespace cannot cause list after list.
        bound = MAX_NAMESPACES // 2 if self._is_wide else MAX_NAMESPACES
        is_all_claimed = ALL in self._counts or ALL in self._lingering
        self._is_wide = is_all_claimed or len(self._counts) + len(self._lingering) > bound
        return {ALL} if self._is_wide else set(self._watchable())

    def _watchable(self) -> Iterator[Scope]:
        return (scope for scope in chain(self._counts, self._lingering) if not self.refusal(scope))
