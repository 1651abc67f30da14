"""Making one owner's planned writes, one at a time, and dealing with each way they can fail."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from itertools import count

import orjson

from slicekit.controller.api.reading import Problem
from slicekit.controller.engine import metrics
from slicekit.controller.engine.blame import blame
from slicekit.controller.engine.context import Context, watched_owner_kind
from slicekit.controller.engine.ownership import Stamp
from slicekit.controller.engine.rivalry import Rivalry
from slicekit.controller.engine.wants import Wants
from slicekit.controller.engine.writer import Written
from slicekit.controller.kinds import Object, key_of, split_key
from slicekit.controller.kube.backoff import Backoff
from slicekit.controller.kube.errors import ApiError, KindNotServed
from slicekit.controller.kube.fields import decoder
from slicekit.controller.planning.items import Entries
from slicekit.controller.planning.planner import Write

_INVALID = (400, 413, 422)
_FORGIVE_AFTER = 300
_CONFLICTS_WITHOUT_PAUSE = 3


def _may_be_an_items_fault(error: ApiError) -> bool:
    """Admission webhooks and policies can refuse what a slice holds with a 403, too."""
    if error.status == 403:
        return not error.lacks_right and "NamespaceTerminating" not in error.causes
    return error.status in _INVALID


class _Interrupted(Exception):
    """Writing was forbidden during a wait. The owner is woken when it is allowed again."""


class Sender:
    def __init__(self, context: Context, owner: Object, wants: Wants, wake: Callable[[], None]):
        self.owner = owner
        self.stamp: Stamp | None = None
        """None while children are only being deleted."""
        self.doubts_owner = False
        """Set when a child suggests that our copy of the owner is old, as by being collected."""
        self.disturbed_by: str | None = None
        """Set when someone else has changed a child."""
        self._context = context
        self.wants = wants
        self._planner = wants.planner
        self._wake = wake
        self._unsure_of: str | None = None  # A child that a failed write may have changed.
        self._taken: set[str] = set()  # Names that belong to others, or to children being deleted.
        self._number = 0
        self._backoff = Backoff()
        self._rivalry: Rivalry | None = None
        self._not_before = 0.0
        self._forgive_at = 0.0
        self._timer: asyncio.TimerHandle | None = None

    @property
    def is_blocked(self) -> bool:
        """Whether its writes fail, or are held back."""
        return self in self.wants.problems or self._rivalry in self.wants.problems

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()

    def forgive(self) -> None:
        """Tries again what was refused or taken. The policy or the other object may be gone."""
        self.wants.retry_refused()
        self._taken.clear()
        self._forgive_at = 0

    def plan(self) -> Write | None:
        anchor = self.stamp.child_key(0) if self.stamp and self.stamp.is_ordinal else None
        is_anchored = self._planner.placeholders and anchor not in self._taken
        self._planner.anchor = anchor if is_anchored else None
        return self._planner.next_write()

    async def advance(self, refresh: Callable[[], Awaitable[bool]], trigger: str | None) -> bool:
        """Makes at most one write. True if none is left to make.

        `refresh` brings the planner up to date after a wait, and says whether to go on.
        """
        now = time.monotonic()
        if 0 < self._forgive_at <= now:
            self.forgive()
        rival, self.disturbed_by = self.disturbed_by, None
        write = self.plan()
        if write is None and self._unsure_of is None:
            self._converged(now)
            return True
        if rival is not None and self._context.writer.is_allowed():
            self._mind_rival(rival, now)
        if now < self._not_before:
            self._wake_in(self._not_before - now)
            return False
        try:
            self._check_allowed()
            if self._unsure_of:
                await self._look_at(self._unsure_of)
            elif self.doubts_owner:
                await self._look_at_owner()
            else:
                if await self._context.writer.turn():
                    write = self.plan() if await refresh() else None
                if write and not self.doubts_owner:
                    await self._send(write, trigger)
            self._wake()
        except ApiError as error:
            self._failed(error)
        except _Interrupted:
            pass
        return False

    async def _send(self, write: Write, trigger: str | None) -> None:
        context = self._context
        key = write.name or self._free_key()
        method, path, body = self._request_for(write, key, trigger)
        self._check_allowed()
        self._planner.rotate()
        try:
            with context.children.request(key):
                self._record(write, key, await context.writer.send(method, path, body))
        except ApiError as error:
            if _may_be_an_items_fault(error) and write.verb != "delete":
                if await self._skip_bad_items(write, method, path, body["metadata"], error):
                    return
            elif error.status in (0, 404, 409) or error.status >= 500:
                self._unsure_of = key
            raise
        self._backoff.reset()
        self.wants.problems.pop(self, None)
        metrics.WRITES.labels(context.controller.name, write.verb).inc()

    def _request_for(self, write: Write, key: str, trigger: str | None) -> tuple[str, str, Object]:
        codec = self._context.marks.codec
        namespace, name = split_key(key)
        child = self._context.children.get(key)
        path = codec.shape.kind.path(namespace, name if child else "")
        if child and write.verb == "delete":
            preconditions = {field: child.metadata[field] for field in ("uid", "resourceVersion")}
            return "DELETE", path, {"preconditions": preconditions}
        assert self.stamp
        metadata = self.stamp.over(child.metadata if child else {"name": name})
        if codec.trigger_annotation:
            metadata["annotations"].pop(codec.trigger_annotation, None)
            if trigger:
                metadata["annotations"][codec.trigger_annotation] = trigger
        return "PUT" if child else "POST", path, codec.body(metadata, write.group, write.entries)

    def _record(self, write: Write, key: str, reply: bytes) -> None:
        if write.verb == "delete":
            self._context.children.deleted(key)
            self._planner.gone(key)
        else:
            self._context.children.wrote(key_of(self.owner), key, reply, write.group, write.entries)
            self._planner.stored(key, write.group, write.entries)
        if listener := self._context.writer.listener:
            stored = {} if write.verb == "delete" else orjson.loads(reply)
            listener(Written(write.verb, self._context.children.kind.name, *split_key(key), stored))

    def _free_key(self) -> str:
        assert self.stamp
        # Ordinals fill their gaps. Hashes need not, and a search from 0 would be quadratic.
        for number in count(0 if self.stamp.is_ordinal else self._number):
            key = self.stamp.child_key(number)
            if self._context.children.is_free(key) and key not in self._taken:
                break
        self._number = number
        return key

    async def _look_at(self, key: str) -> None:
        """Learns what became of a child after a write that failed, or may have."""
        children = self._context.children
        with children.request(key):
            reply = await self._get(children.kind.path(*split_key(key)))
            children.fetched(key, reply)
        self._unsure_of = None
        if reply and children.get(key) is None:
            self._taken.add(key)
            self._forgive_later()
            if self.stamp and self.stamp.is_ordinal:
                words = f"{children.kind.name} {key} is not ours to write, so its name is skipped"
                self._context.events.add(self.owner, "Warning", Problem("NameTaken", words))

    async def _look_at_owner(self) -> None:
        """Watches of two kinds run apart: a child can be collected before we see its owner go."""
        kind = watched_owner_kind(self._context.controller)
        self.doubts_owner = False  # First, so that a doubt which arises meanwhile is kept.
        is_confirmed = False
        try:
            reply = await self._get(kind.path(*split_key(key_of(self.owner))))
            live = self._context.essence(decoder(kind)(reply) if reply else None)
            # Only metadata: a Service's spec can read differently in a GET than in a watch.
            is_confirmed = live is not None and live["metadata"] == self.owner["metadata"]
        finally:
            self.doubts_owner |= not is_confirmed
        if not is_confirmed:
            self._not_before = time.monotonic() + min(self._backoff.next(), 1)

    async def _get(self, path: str) -> bytes | None:
        try:
            return await self._context.client.request("GET", path)
        except ApiError as error:
            if error.status == 404 and not error.kind_is_missing:
                return None
            raise

    async def _skip_bad_items(
        self, write: Write, method: str, path: str, metadata: Object, refusal: ApiError
    ) -> bool:
        writer, codec = self._context.writer, self._context.marks.codec

        async def trial(entries: Entries) -> str | None:
            await writer.turn()
            self._check_allowed()
            try:
                body = codec.body(metadata, write.group, entries)
                await writer.send(method, path, body, dry_run=True)
            except ApiError as error:
                if not _may_be_an_items_fault(error):
                    raise
                return error.message
            return None

        piece = self._planner.slices.get(write.name)
        stored = piece.stored if piece and piece.pool.group == write.group else {}
        culprits = await blame(write.entries, stored, refusal.message, trial)
        for key, words in culprits.items():
            self.wants.refuse(write.group, key, write.entries[key], words)
            self._forgive_later()
        return bool(culprits)

    def _failed(self, error: ApiError) -> None:
        if error.kind_is_missing:
            raise KindNotServed(self._context.children.kind) from error
        if "NamespaceTerminating" in error.causes:
            self._planner.may_create = False
            self._wake()
            return
        delay = self._backoff.next(error.retry_after)
        is_race = error.status in (404, 409) and self._backoff.failures <= _CONFLICTS_WITHOUT_PAUSE
        metrics.ERRORS.labels(
            self._context.controller.name, "conflict" if is_race else "write"
        ).inc()
        if is_race:
            delay = 0
        else:
            self.wants.problems[self] = (Problem("WriteFailed", str(error)),)
        # A slice that is invalid says nothing about the owner's others, which must not wait long.
        pause = min(delay, 1) if error.status in _INVALID else delay
        self._not_before = time.monotonic() + pause
        self._wake_in(pause if self._planner.has_other_work else delay)

    def _mind_rival(self, rival: str, now: float) -> None:
        self._rivalry = self._rivalry or Rivalry()
        if now >= self._not_before and (pause := self._rivalry.pause_before_repair(now)):
            self._not_before = now + pause
            self.wants.problems[self._rivalry] = (
                Problem(
                    "Contested",
                    f"{rival or 'another client'} keeps undoing our writes, so they are slowed; "
                    f"do two installs use the identity {self._context.controller.identity}?",
                ),
            )

    def _converged(self, now: float) -> None:
        self._backoff.reset()
        self.wants.problems.pop(self, None)
        if self._rivalry and self._rivalry.is_over(now):
            self.wants.problems.pop(self._rivalry, None)
        if self._forgive_at or self._rivalry in self.wants.problems:
            self._wake_in(10)

    def _forgive_later(self) -> None:
        self._forgive_at = self._forgive_at or time.monotonic() + _FORGIVE_AFTER

    def _check_allowed(self) -> None:
        if not self._context.may_write():
            raise _Interrupted

    def _wake_in(self, seconds: float) -> None:
        self.stop()
        self._timer = asyncio.get_running_loop().call_later(seconds, self._wake)
