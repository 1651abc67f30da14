"""The way from a source's items into a planner, past the checks that stop bad ones."""

import logging
from collections.abc import Iterable

from slicekit.controller.api.owner import NotReady
from slicekit.controller.api.reading import Problem, Problems, Reader
from slicekit.controller.engine import metrics
from slicekit.controller.planning.items import BadItem, Group, Item, Slot
from slicekit.controller.planning.planner import Planner
from slicekit.controller.planning.shapes import Codec

log = logging.getLogger("slicekit")


def failure(controller: str, error: Exception) -> Problem:
    """What to report about an exception from one of a controller's own functions."""
    if isinstance(error, NotReady):
        return Problem(error.reason, error.message)
    metrics.ERRORS.labels(controller, "source").inc()
    log.debug("%s: a function raised", controller, exc_info=error)
    return Problem("SourceFailed", f"{type(error).__name__}: {error}")


class Wants:
    """What one owner wants published, less what the server has refused."""

    def __init__(self, controller: str, codec: Codec, planner: Planner, problems: Problems) -> None:
        self.planner = planner
        self.problems = problems
        self.controller = controller
        self._codec = codec
        self._refused: dict[Slot, bytes] = {}

    def encode(self, items: Iterable[Item], reader: Reader) -> dict[Slot, bytes]:
        """Bad items are skipped, and become the reader's problems."""
        entries = {}
        for item in items:
            try:
                group, key, data = self._codec.encode(item)
            except BadItem as error:
                metrics.ERRORS.labels(self.controller, "item").inc()
                reader.warn("ItemSkipped", str(error))
            else:
                entries[group, key] = data
        return entries

    def want(self, slot: Slot, data: bytes) -> None:
        if self._refused:
            if self._refused.get(slot) == data:
                return
            self._pardon(slot)
        self.planner.want(*slot, data)

    def unwant(self, slot: Slot) -> None:
        self._pardon(slot)
        self.planner.unwant(*slot)

    def slots(self) -> set[Slot]:
        wanted = self.planner.wanted()
        return {(group, key) for group in wanted for key in wanted[group]} | self._refused.keys()

    def refuse(self, group: Group, key: str, data: bytes, why: str) -> None:
        """The server will not store this value. The one that it has stored, if any, stays."""
        slot = group, key
        if self.planner.wanted_value(group, key) != data:
            return  # The source has moved on meanwhile.
        metrics.ERRORS.labels(self.controller, "item").inc()
        self._refused[slot] = data
        self.problems[slot] = (Problem("ItemSkipped", f"the server refuses item {key!r}: {why}"),)
        stored = self.planner.stored_value(group, key)
        if stored and stored != data:
            self.planner.want(group, key, stored)
        else:
            self.planner.unwant(group, key)

    def retry_refused(self) -> None:
        for slot, data in list(self._refused.items()):
            self._pardon(slot)
            self.planner.want(*slot, data)

    def _pardon(self, slot: Slot) -> None:
        if self._refused.pop(slot, None):
            del self.problems[slot]
