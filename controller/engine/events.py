"""Events on owners, and the log lines that go with them.

Events wait in a line of their own, at low priority, with up to 100 in a namespace.
"""

import logging
import math
import time
from collections import Counter, OrderedDict
from collections.abc import Callable, Collection
from datetime import UTC, datetime

import attrs

from slicekit.controller.api.controller import Controller
from slicekit.controller.crd.resources import kind_of
from slicekit.controller.kinds import Kind, Object, split_key
from slicekit.controller.kube.errors import ApiError
from slicekit.controller.problems import Problem
from slicekit.controller.writing.requests import Outbox, Outcome, Request, Urgency
from slicekit.labels.identity import digest

log = logging.getLogger("slicekit")

EVENT = Kind("v1", "Event")
_REMEMBER_SECONDS = 3600  # How long a server keeps an Event by default.
_REMEMBERED = 20_000
_MOST_WAITING_IN_A_NAMESPACE = 100
_MAX_MESSAGE = 1000
_BURST_SECONDS = 60
# Of the owners that get problems with one reason within that time:
_LOGGED_OWNERS = 3
_OWNERS_WITH_EVENTS = 20
_LOGGED_RETURNS = 3
"""How often in an hour the log follows a problem that ends and comes back."""
_WORDINGS = 10
"""How many messages with one reason an owner gets in an hour. They may differ only by a time."""


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def log_fields(controller: str, key: str, reason: str) -> dict[str, str]:
    """The `extra` of a log line about one owner."""
    namespace, name = split_key(key)
    return {"controller": controller, "namespace": namespace, "owner": name, "reason": reason}


@attrs.frozen(eq=False)
class _Event:
    """Implements `Requester`."""

    request: Request
    on_start: Callable[[], None]
    on_failure: Callable[[ApiError], None]

    def next_request(self, now: float) -> Request:
        self.on_start()
        return self.request

    def finish(self, request: Request, outcome: Outcome, now: float) -> None:
        if isinstance(outcome, ApiError):
            self.on_failure(outcome)

    def record_crash(self, error: Exception) -> None:
        log.error("an Event was lost", exc_info=error)


class Events:
    """Events are a courtesy. One that cannot be sent is not tried again."""

    def __init__(
        self,
        controller: Controller,
        outbox: Outbox,
        find_owner: Callable[[str], Object | None],
    ) -> None:
        """`find_owner` gives None while this process does not lead."""
        self._controller = controller
        self._kind = kind_of(controller.owner)
        self._outbox = outbox
        self._find_owner = find_owner
        self._seen: OrderedDict[str, tuple[float, int]] = OrderedDict()  # Since when, how often.
        self._waiting: Counter[str] = Counter()
        self._troubled: dict[str, set[str]] = {}  # For each reason, the owners that have it.
        self._recent: dict[str, tuple[float, set[str]]] = {}  # Those that have lately been told of.

    def add(self, key: str, event_type: str, news: Problem) -> None:
        """Records and logs it, unless the same was recorded within the hour."""
        self._add(key, event_type, news, is_newcomer=False, is_limited=False)

    def update_problems(
        self, key: str, before: Collection[Problem], now: Collection[Problem]
    ) -> None:
        """Records an owner's new problems. Many owners with one reason get only a few log lines."""
        for problem in now:
            owners = self._troubled.setdefault(problem.reason, set())
            is_newcomer = key not in owners
            owners.add(key)
            self._add(key, "Warning", problem, is_newcomer=is_newcomer, is_limited=True)
            is_milestone = is_newcomer and len(owners) in (10, 100, 1000, 10_000)
            if is_milestone and self._count(str(len(owners)), problem.reason) <= _LOGGED_RETURNS:
                words = f"{len(owners)} {self._kind.plural} now have a problem of this kind"
                self._log(logging.WARNING, key, problem.reason, f"{problem.full_message} ({words})")
        for reason in {each.reason for each in before} - {each.reason for each in now}:
            self._troubled[reason].discard(key)
            if not self._troubled[reason]:
                del self._troubled[reason]
                self._recent.pop(reason, None)
                if self._find_owner(key) and self._count("over", reason) <= _LOGGED_RETURNS:
                    words = f"no {self._kind.name} has this problem any more"
                    self._log(logging.INFO, key, reason, words)

    def _add(
        self, key: str, event_type: str, news: Problem, *, is_newcomer: bool, is_limited: bool
    ) -> None:
        owner = self._find_owner(key)
        if owner is None:
            return
        metadata = owner["metadata"]
        # The name follows from the content, so a restart or a new leader cannot repeat an Event.
        suffix = digest(self._controller.identity, metadata["uid"], news.reason, news.message)
        name = f"{metadata['name'][:200].rstrip('.-')}.{suffix}"
        is_warning = event_type == "Warning"
        is_unsent = self._count(name) == 1
        is_new = self._count(name, news.detail) == 1 if news.detail else is_unsent
        if is_new and is_warning:
            is_new = self._count(metadata["uid"], news.reason) <= _WORDINGS
        is_back = is_newcomer and not is_new and self._count("back", name) <= _LOGGED_RETURNS
        if not (is_new or is_back):
            return
        owners = self._count_recent(key, news.reason) if is_limited else 1
        if owners <= _LOGGED_OWNERS:
            self._log(
                logging.WARNING if is_warning else logging.INFO, key, news.reason, news.full_message
            )
        # A custom owner shows the problem in its status. For any other, the Event is all there is.
        has_room = owners <= _OWNERS_WITH_EVENTS or isinstance(self._controller.owner, Kind)
        if is_new and is_unsent and has_room:
            self._send(name, metadata, event_type, news)

    def _count_recent(self, key: str, reason: str) -> int:
        """Counts an owner's news, and returns how many have had that reason in its minute."""
        since, owners = self._recent.get(reason, (-math.inf, set()))
        if time.monotonic() - since >= _BURST_SECONDS:
            since, owners = self._recent[reason] = time.monotonic(), set()
        owners.add(key)
        return len(owners)

    def _send(self, name: str, metadata: Object, event_type: str, news: Problem) -> None:
        namespace = metadata.get("namespace", "default")
        if self._waiting[namespace] >= _MOST_WAITING_IN_A_NAMESPACE:
            return
        self._waiting[namespace] += 1
        involved = {field: metadata.get(field) for field in ("namespace", "name", "uid")}
        event = {
            "metadata": {"name": name, "namespace": namespace},
            "involvedObject": {
                "apiVersion": self._kind.api_version,
                "kind": self._kind.name,
                **involved,
            },
            "type": event_type,
            "reason": news.reason,
            "message": news.message[:_MAX_MESSAGE],
            "source": {"component": self._controller.identity},
            "firstTimestamp": timestamp(),
            "lastTimestamp": timestamp(),
            "count": 1,
        }

        def leave_queue() -> None:
            self._waiting -= Counter([namespace])

        request = Request("POST", EVENT.path(namespace), event)
        # Events have a line of their own, so that they are never ahead of a child or a status.
        self._outbox.submit(
            _Event(request, leave_queue, self._failed), f"{namespace}/events", Urgency.QUIET
        )

    def _failed(self, error: ApiError) -> None:
        is_expected = error.status == 409 or "NamespaceTerminating" in error.causes
        if not is_expected and self._count(f"failure {error.status}") == 1:
            log.warning("%s", error, extra={"controller": self._controller.name})

    def _log(self, level: int, key: str, reason: str, message: str) -> None:
        fields = log_fields(self._controller.name, key, reason)
        log.log(level, "%s %s: %s: %s", self._kind.name, key, reason, message, extra=fields)

    def _count(self, *words: str) -> int:
        """Counts one more of something, and returns how many there have been in its hour."""
        name, now = digest(*words), time.monotonic()
        since, times = self._seen.pop(name, (now, 0))
        if now - since >= _REMEMBER_SECONDS:
            since, times = now, 0
        self._seen[name] = since, times + 1
        if len(self._seen) > _REMEMBERED:
            self._seen.popitem(last=False)
        return times + 1
