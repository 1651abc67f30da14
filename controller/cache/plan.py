"""Which watches the claims on one kind need. No I/O.

No two watches of a store cover the same object. Before one watch replaces many, a list of one
object shows that the right to it exists. The old watches then end, and their objects are used until
the new one has listed, as in any relist.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from slicekit.controller.kinds import Kind

MAX_NAMESPACES = 16
"""With more claimed namespaces than this, one watch of all serves them, if that is allowed."""
MAX_NAMES = 100
"""The most objects of one kind that are watched by name in one namespace."""
MAX_NAMES_IN_ALL = 500
"""The same for all namespaces together, which get equal shares. Each watch holds a connection."""
LINGER_SECONDS = 60
"""How long a released claim is still watched, since an owner that is replaced claims it again."""


class Scope(NamedTuple):
    """What one watch covers: all namespaces, one namespace, or one object."""

    namespace: str = ""
    name: str = ""


ALL = Scope()


class WatchPlan:
    """No two planned watches cover the same object."""

    def __init__(self, kind: Kind, namespaces: Sequence[str]) -> None:
        """`namespaces` are the only ones that may be watched, if there are any."""
        self.watches: set[Scope] = set()
        """As of the last `update`."""
        self.may_widen: bool | None = None
        """Whether the server allows a watch of all namespaces. None if that is not known."""
        self._kind = kind
        self._allowed = {each: Scope(each) for each in namespaces if kind.namespaced}
        self._counts: Counter[Scope] = Counter()
        self._lingering: dict[Scope, float] = {}
        self._shares: Counter[str] = Counter()  # The planned watches by name, in each namespace.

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
        if kind.names is not None and not scope.name:
            return f"{kind.resource} are declared with by_name, so they cannot be listed"
        if kind.names is not None and kind.namespaced and not scope.namespace:
            return (
                f"{kind.name} {scope.name} is looked up in no namespace; "
                "a cluster-scoped owner must give `get` a `namespace`"
            )
        if self._allowed and scope.namespace not in self._allowed:
            namespace = scope.namespace
            return f"namespace {namespace} is not watched; run with --namespace {namespace}"
        return None

    def __contains__(self, scope: Scope) -> bool:
        """Whether it is claimed, or was a moment ago."""
        return scope in self._counts or scope in self._lingering

    def acquire(self, scope: Scope) -> bool:
        """Returns whether it is new."""
        is_new = scope not in self
        self._lingering.pop(scope, None)
        self._counts[scope] += 1
        return is_new

    def has_room_for(self, scope: Scope) -> bool:
        """False if `update` would not watch a new claim. That reads all claims, and this none."""
        if self.refusal(scope):
            return False
        share = self._shares[scope.namespace]
        if self._shares.total() >= MAX_NAMES_IN_ALL:
            return share + 1 < max(self._shares.values())
        return share < MAX_NAMES

    def release(self, scope: Scope, now: float) -> None:
        self._counts[scope] -= 1
        if not self._counts[scope]:
            del self._counts[scope]
            self._lingering[scope] = now + LINGER_SECONDS

    def expire(self, now: float) -> list[Scope]:
        """Ends the released claims that have lingered long enough, and returns them."""
        expired = [scope for scope, end in self._lingering.items() if end <= now]
        for scope in expired:
            del self._lingering[scope]
        return expired

    @property
    def wants_to_widen(self) -> bool:
        """Whether one watch of all namespaces should serve claims on single ones."""
        if self._allowed or self._kind.names is not None:
            return False  # There may be no right to more, and the operator has set their number.
        claims = len(self._counts) + len(self._lingering)
        # The way back is at half the bound, so that one namespace cannot cause list after list.
        bound = MAX_NAMESPACES // 2 if ALL in self.watches else MAX_NAMESPACES
        return claims > (1 if ALL in self else bound)

    def update(self) -> None:
        """Works out `watches`. They stay as they are while `may_widen` is needed and not known."""
        if self._kind.names is not None:
            self.watches = self._share_names()
            self._shares = Counter(scope.namespace for scope in self.watches)
        elif not self.wants_to_widen:
            self.watches = set(self._watchable())
        elif self.may_widen:
            self.watches = {ALL}
        elif self.may_widen is not None:
            self.watches = set(self._watchable()) - {ALL}

    def _share_names(self) -> set[Scope]:
        """Every namespace gets its first name before any gets its second, and so on."""
        taken: Counter[str] = Counter()
        ranked: list[tuple[int, Scope]] = []
        # A call that is repeated lets go of its names for a moment, and must not lose them.
        for scope in sorted(self._watchable(), key=lambda scope: scope not in self.watches):
            taken[scope.namespace] += 1
            if taken[scope.namespace] <= MAX_NAMES:
                ranked.append((taken[scope.namespace], scope))
        ranked.sort(key=lambda each: each[0])  # Stable, so a watch yields only to a lower rank.
        return {scope for _, scope in ranked[:MAX_NAMES_IN_ALL]}

    def _watchable(self) -> Iterator[Scope]:
        return (scope for scope in chain(self._counts, self._lingering) if not self.refusal(scope))
