"""What all the reconcilers of one running controller share."""

from collections.abc import Awaitable, Callable
from typing import Any

import attrs

from slicekit.controller.api.controller import Controller
from slicekit.controller.api.owner import Opener
from slicekit.controller.engine.caches import ControllerCaches
from slicekit.controller.engine.events import Events
from slicekit.controller.engine.metrics import ControllerMetrics
from slicekit.controller.engine.settings import Settings
from slicekit.controller.kinds import Kind
from slicekit.controller.planning.codecs import Encoder
from slicekit.controller.sources.failures import Failures
from slicekit.controller.sources.feed import Runner
from slicekit.controller.writing.requests import WriteContext


@attrs.frozen(eq=False, kw_only=True)
class Context:
    controller: Controller
    settings: Settings
    encoder: Encoder
    caches: ControllerCaches
    runner: Runner
    shared: Callable[[Opener[Any]], Awaitable[Any]]
    open_client: Opener[Any]
    """For `Owner.client`."""
    writing: WriteContext
    failures: Failures
    events: Events
    metrics: ControllerMetrics
    enqueue: Callable[[str], None]
    """Puts the owner with that key into the work queue."""
    catch_up: Callable[[str, float], None]
    """Reconciles that owner at once if it is in the work queue, so that a request is up to date."""

    @property
    def has_status(self) -> bool:
        return not isinstance(self.controller.owner, Kind)
