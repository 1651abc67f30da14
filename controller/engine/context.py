"""What all the reconcilers of one running controller share."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol

import attrs

from slicekit.controller.api.controller import Controller
from slicekit.controller.api.owner import Opener
from slicekit.controller.engine.caches import ControllerCaches
from slicekit.controller.engine.events import Events
from slicekit.controller.engine.metrics import ControllerMetrics
from slicekit.controller.engine.reports import Report
from slicekit.controller.engine.settings import Settings
from slicekit.controller.kinds import Kind
from slicekit.controller.planning.codecs import Encoder
from slicekit.controller.sources.failures import Failures
from slicekit.controller.sources.feed import Runner
from slicekit.controller.writing.steps import WriteContext


class Peer(Protocol):
    """A reconciler of the same owner, in any controller of the process."""

    @property
    def is_served(self) -> bool: ...
    @property
    def is_unread(self) -> bool: ...
    def report(self, now: float) -> Report | None: ...
    def status_changed(self) -> None: ...


@attrs.frozen(eq=False, kw_only=True)
class Context:
    controller: Controller
    settings: Settings
    encoder: Encoder
    caches: ControllerCaches
    runner: Runner
    shared: Callable[[Opener[Any]], Awaitable[Any]]
    writing: WriteContext
    failures: Failures
    events: Events
    metrics: ControllerMetrics
    enqueue: Callable[[str], None]
    """Puts the owner with that key into the work queue."""
    peers: Callable[[str], Sequence[Peer | None]]
    """One for each controller that owns this kind. None for one that has not seen the owner."""

    @property
    def has_status(self) -> bool:
        return not isinstance(self.controller.owner, Kind)
