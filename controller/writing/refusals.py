"""Finding out what the server objects to in a write that it has refused.

The items that the write would have changed are withheld at once, so other writes can go on. Dry
runs of parts of the write then tell the refused items from the others, which are released.

After 24 dry runs that clear nothing, the search pauses, for longer each time. A write that fails
without its items too is blocked as a whole, and so is one that is refused over ten times in a row
although dry runs pass. An EndpointSlice whose delete is refused is emptied meanwhile. An item that
admission removes counts as refused.
"""

import math
from collections.abc import Callable, Generator, Iterator

import attrs

from slicekit.controller.kube.backoff import Backoff
from slicekit.controller.planning.index import SliceIndex
from slicekit.controller.planning.items import Entries, Group
from slicekit.controller.planning.writes import Target, Write
from slicekit.controller.problems import Problem

RETRY_SECONDS = 300
"""How long a refused item is left alone. The policy that refused it may be gone by then."""
TRIALS_IN_A_ROW = 24
"""After this many dry runs that clear no item, the search pauses, for longer each time."""
_TRIALS_FOR_A_NEW_WRITE = 8
_MOST_CONTRADICTIONS = 10  # Enough to halve 1,000 items down to one.
_MOST_EVICTIONS = 16
_HOPELESS_AFTER = 6

_Trials = Generator[Entries, str | None, None]
"""Yields entries to try, and is sent the server's objection to them, or None."""


@attrs.define(eq=False)
class _Search:
    write: Write
    message: str
    slices: int
    """How many there were when the write was last tried without its changes."""
    trials: _Trials = attrs.field(init=False)
    next_entries: Entries = attrs.field(init=False)
    blocks_target: bool = True
    """True until the changed items are known to be the cause."""


class Refusals:
    def __init__(self, index: SliceIndex, count_item_error: Callable[[], None]) -> None:
        self._index = index
        self._count_item_error = count_item_error
        self._refused: dict[tuple[Group, str], tuple[bytes, str]] = {}
        self._retry_at = math.inf
        self._searches: list[_Search] = []
        self._trials_left = TRIALS_IN_A_ROW
        self._resume_at = 0.0
        self._backoff = Backoff(first=10, longest=RETRY_SECONDS)
        self._rejected: list[tuple[Target, str]] = []
        # The writes refused since a dry run cleared items. None once a write has succeeded.
        self._contradictions: int | None = None
        self._distrusted_until = 0.0

    @property
    def blocked(self) -> Iterator[Target]:
        return (search.write.target for search in self._searches if search.blocks_target)

    def is_retry_due(self, now: float) -> bool:
        return now >= self._retry_at

    @property
    def wake_at(self) -> float:
        is_paused = self._searches and not self._trials_left
        return min(self._retry_at, self._resume_at if is_paused else math.inf)

    def problems(self, *, is_slowed: bool) -> Iterator[Problem]:
        """A search is a problem only while it is paused, or `is_slowed` to the pace of retries."""
        for (group, key), (data, message) in self._refused.items():
            if self._index.desired_value(group, key) == data:
                yield Problem("ItemSkipped", f"the server refuses item {key!r}: {message}")
        for search in self._searches if is_slowed or not self._trials_left else ():
            if self._suspects(search.write):
                words = "the server refuses too many items to try each at once"
                yield Problem("ItemSkipped", f"{words}: {search.message}")

    def start_search(self, write: Write, message: str, now: float) -> bool:
        """False if a search would tell nothing, as dry runs pass where real writes keep failing."""
        if now < self._distrusted_until:
            return False
        if self._contradictions is not None:
            self._contradictions += 1
            if self._contradictions > _MOST_CONTRADICTIONS:
                self._distrusted_until = now + self._backoff.next()
                self.close()
                return False
        slice_ = self._index.slices.get(write.name)
        stored = slice_.stored if slice_ and slice_.group == write.group else {}
        unchanged = {key: data for key, data in write.entries.items() if stored.get(key) == data}
        changed = [key for key in write.entries if key not in unchanged]
        for key in changed:
            if self._index.desired_value(write.group, key) == write.entries[key]:
                self._index.withhold(write.group, key)
        search = _Search(write, message, len(self._index.slices))
        search.trials = self._search(search, unchanged, changed)
        search.next_entries = next(search.trials)
        self._searches.append(search)
        self._trials_left = max(self._trials_left, _TRIALS_FOR_A_NEW_WRITE)
        return True

    def record_success(self, group: Group, stored: Entries) -> None:
        """A write has succeeded, and its slice now stores these items."""
        for key, data in stored.items() if self._refused else ():
            if self._is_refused(group, key, data):
                del self._refused[group, key]
        self._contradictions, self._distrusted_until = None, 0

    def record_dropped(self, write: Write, key: str, now: float) -> None:
        """The server has accepted a write, but stored it without this item."""
        if self._index.desired_value(write.group, key) == write.entries[key]:
            self._index.withhold(write.group, key)
            self._refuse(write, key, "admission removes it from every write")
            self._retry_at = min(self._retry_at, now + RETRY_SECONDS)

    def next_trial(self, now: float) -> Write | None:
        if self.is_retry_due(now):
            self.retry_refused()
        if not self._trials_left and now >= self._resume_at:
            self._trials_left = TRIALS_IN_A_ROW
        for search in self._searches.copy():
            if not search.blocks_target and not self._suspects(search.write):
                self._end(search)  # The source has moved on.
        current = self._current()
        return attrs.evolve(current.write, entries=current.next_entries) if current else None

    def record_trial(self, objection: str | None, now: float) -> list[tuple[Target, str]]:
        """Returns the writes that have turned out to be refused as a whole, with the reasons."""
        search = self._current()
        assert search
        if not search.blocks_target:
            self._trials_left = TRIALS_IN_A_ROW if objection is None else self._trials_left - 1
            if not self._trials_left:
                self._resume_at = now + self._backoff.next()
        try:
            search.next_entries = search.trials.send(objection)
        except StopIteration:
            self._end(search)
        if self._refused:
            self._retry_at = min(self._retry_at, now + RETRY_SECONDS)
        rejected, self._rejected = self._rejected, []
        return rejected

    def retry_refused(self) -> None:
        for (group, key), (data, _) in self._refused.items():
            if self._index.desired_value(group, key) == data:
                self._index.release(group, key)
        self._refused.clear()
        self._retry_at = math.inf

    def close(self) -> None:
        for search in self._searches.copy():
            self._release(search.write, self._suspects(search.write))
            self._end(search)
        self.retry_refused()
        self._contradictions = None

    def _is_refused(self, group: Group, key: str, data: bytes) -> bool:
        refusal = self._refused.get((group, key))
        return refusal is not None and refusal[0] == data

    def _current(self) -> _Search | None:
        """One that blocks a slice goes first. Then the newest, as it has the best prospects."""
        blocking = [search for search in self._searches if search.blocks_target]
        candidates = blocking or (self._searches if self._trials_left else [])
        return candidates[-1] if candidates else None

    def _end(self, search: _Search) -> None:
        search.trials.close()
        self._searches.remove(search)

    def _suspects(self, write: Write) -> list[str]:
        """The items of a write that are still withheld, and have had no verdict."""
        state = self._index.groups.get(write.group)
        return [
            key
            for key, data in (write.entries.items() if state else ())
            if state and state.withheld.get(key) == data
            if not self._is_refused(write.group, key, data)
        ]

    def _search(self, search: _Search, unchanged: Entries, changed: list[str]) -> _Trials:
        write = search.write
        objection = yield unchanged
        # A kind may forbid empty slices for a reason of its own, so compare the messages.
        if objection is None or (not unchanged and objection != search.message):
            if changed:
                search.blocks_target = False
                yield from self._search_changed(search, unchanged, changed, search.message)
                return
            objection = search.message
        # The write fails without its changes too, so they are not the cause.
        self._release(write, changed)
        may_be_stored_items = unchanged and (yield {}) != objection
        if not (may_be_stored_items and (yield from self._search_stored(write, unchanged))):
            self._rejected.append((write.target, search.message))

    def _search_changed(
        self, search: _Search, base: Entries, keys: list[str], objection: str
    ) -> _Trials:
        """Halves `keys`, which are known to be refused together."""
        write = search.write
        if len(keys) == 1:
            self._refuse(write, keys[0], objection)
            return
        for half in (keys[: len(keys) // 2], keys[len(keys) // 2 :]):
            words = yield base | {key: write.entries[key] for key in half}
            if words is None:
                self._release(write, half)
                self._contradictions = self._contradictions or 0
                continue
            # A slice that was created meanwhile may have used up a quota, which is no item's fault.
            if write.verb == "create" and search.slices < len(self._index.slices):
                search.slices = len(self._index.slices)
                if (yield base) is not None:
                    self._release(write, self._suspects(write))
                    return
            yield from self._search_changed(search, base, half, words)

    def _search_stored(self, write: Write, stored: Entries) -> Generator[Entries, str | None, bool]:
        """Looks for a few stored items that a new policy refuses. True if there are some.

        No update can keep them, so they have to go before another item of the slice can change.
        If the server refuses most of the slice, an outdated slice is better than an empty one.
        """
        culprits: dict[str, str] = {}
        most = min(_MOST_EVICTIONS, len(write.entries) // 2)
        # Neighbours tend to be refused together, and the order of hashes parts them.
        batches, has_passed = [sorted(stored, key=hash)], False
        while batches:
            keys = batches.pop()
            words = yield {key: stored[key] for key in keys}
            if words is None:
                has_passed = True
            elif len(keys) > 1:
                batches += keys[: len(keys) // 2], keys[len(keys) // 2 :]
            else:
                culprits[keys[0]] = words
                if len(culprits) > most or (len(culprits) >= _HOPELESS_AFTER and not has_passed):
                    return False
        slice_, state = self._index.slices.get(write.name), self._index.groups.get(write.group)
        if not culprits or not slice_ or not state:
            return False
        is_in_the_way = any(state.desired(key) != data for key, data in slice_.stored.items())
        for key, words in culprits.items():
            self._refuse(write, key, words)
            if is_in_the_way and state.desired(key):
                self._refused[write.group, key] = state.desired(key) or b"", words
                self._index.withhold(write.group, key, keep_stored=False)
                self._index.record_refused(write.group, key)
        return is_in_the_way

    def _refuse(self, write: Write, key: str, message: str) -> None:
        self._count_item_error()
        self._refused[write.group, key] = write.entries[key], message
        if self._index.desired_value(write.group, key) == write.entries[key]:
            self._index.record_refused(write.group, key)

    def _release(self, write: Write, keys: list[str]) -> None:
        for key in keys:
            if self._index.desired_value(write.group, key) == write.entries[key]:
                self._index.release(write.group, key)
