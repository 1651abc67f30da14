"""Keeping a copy of a collection current. `Progress` decides each step, and this carries it out."""

import asyncio
import logging
import re
import time
import traceback
from collections.abc import Callable, Coroutine
from contextlib import aclosing
from typing import Any, Protocol

import attrs
import msgspec
import orjson

from slicekit.controller.errors import SlicekitError
from slicekit.controller.kinds import Kind, Object, key_of
from slicekit.controller.kube.collection import Collection
from slicekit.controller.kube.discovery import is_served, may_be_custom
from slicekit.controller.kube.errors import ApiError, KindNotServed
from slicekit.controller.kube.fields import Decoder, Encoded, decoder_of
from slicekit.controller.kube.progress import Event, Failure, Progress, Step
from slicekit.controller.pacing import Pacer

log = logging.getLogger("slicekit")

Spawn = Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]

_DELETION = re.compile(rb'"DELETED"|"deletionTimestamp"')
_WARN_EVERY = 60
_LIST_GRACE = 2
_MISSING_SECONDS = 1


class Receiver(Protocol):
    """Keeps the copy."""

    @property
    def lag(self) -> object:
        """None if it takes the copy for current."""

    def list_started(self) -> set[str]:
        """Returns the keys held. The informer takes those that it finds out of that set."""

    def put(self, key: str, obj: Object, encoded: Encoded) -> None: ...

    def remove(self, key: str, obj: Object) -> None: ...

    async def list_ended(self, gone: set[str]) -> None: ...

    def progressed(self) -> None:
        """The informer's `progress` may have changed."""

    def restarted(self) -> None:
        """A request has failed or expired."""


class _Line(msgspec.Struct):
    type: str
    object: msgspec.Raw


_decode_line = msgspec.json.Decoder(_Line).decode
_decode_head = decoder_of(
    frozenset(("metadata", name) for name in ("name", "namespace", "uid", "resourceVersion"))
)
# The server stores deeper nesting than the decoders take.
_UNREADABLE = (ValueError, TypeError, LookupError, AttributeError, RecursionError)


@attrs.define
class ServerState:
    """What the informers of one server share."""

    heartbeats: set[Kind] = attrs.Factory(set)
    """The kinds that have a short watch now."""
    missing_until: dict[Kind, float] = attrs.Factory(dict)
    """How long discovery's answer that a kind is not served stands for all of them."""


class Informer:
    def __init__(
        self,
        collection: Collection,
        decode: Decoder,
        receiver: Receiver,
        server: ServerState,
        *,
        is_remote: bool,
    ) -> None:
        self.collection = collection
        # Listing a kind that is not installed gives 403 if nobody has granted a right to it.
        first = Step.DISCOVER if collection.kind.optional else Step.LIST
        self.progress = Progress(first, time.monotonic())
        self._decode = decode
        self._receiver = receiver
        self._heartbeats = server.heartbeats
        self._missing_until = server.missing_until
        self._is_remote = is_remote
        self._may_be_custom = may_be_custom(collection.kind)
        self._listed_from = ""
        self._running: tuple[Spawn, asyncio.Task[None]] | None = None
        self._pacer = Pacer()
        self._warn_at = 0.0

    def start(self, spawn: Spawn) -> None:
        self.progress.heard(time.monotonic())
        self._running = spawn, spawn(self._run())

    def stop(self) -> None:
        if self._running:
            self._running[1].cancel()
            self._running = None

    def catch_up(self) -> None:
        if self.progress.catch_up():
            self.abandon_step()

    def restart(self, failure: Failure | None = None) -> None:
        """Gives up a watch that may be dead. The next waits for a consistent read."""
        if self.progress.step is Step.WATCH:
            if failure:
                self.progress.server_failed(failure)
            self._receiver.restarted()
            self.abandon_step()

    def list_again(self) -> None:
        """Gives up the step in progress, and starts a list."""
        self.progress.list_again()
        self.abandon_step()

    def check(self, now: float) -> bool:
        """Notices what a long request hides. Returns whether its watch has just proved silent."""
        progress = self.progress
        is_watching = progress.step is Step.WATCH
        if progress.check_silence(now):
            self._receiver.progressed()
            return is_watching
        # A watch that began before a list was needed may have minutes left.
        if is_watching and (self._has_moved() or progress.is_list_due(now - _LIST_GRACE)):
            self.list_again()
        return False

    def abandon_step(self) -> None:
        """Cancels the request in progress, and goes on with the next step."""
        self.progress.abandoned(time.monotonic())
        if self._running:
            spawn, task = self._running
            task.cancel()
            self._running = spawn, spawn(self._run())
        self._receiver.progressed()

    async def _run(self) -> None:
        """Ends only with the SlicekitError of a kind that is declared wrongly."""
        steps = {
            Step.DISCOVER: self._discover,
            Step.LIST: self._list,
            Step.PROBE: self._probe,
            Step.WATCH: self._watch,
        }
        while True:
            pause = 0.0
            if self._has_moved():
                self.progress.list_again()
            step = self.progress.begin(time.monotonic())
            self._receiver.progressed()
            try:
                await steps[step]()
            except KindNotServed:
                pause = await self._not_served()
            except SlicekitError as error:
                if not isinstance(error, ApiError) and not self._is_remote:
                    raise
                pause = self._failed(error)
            except Exception as error:  # Perhaps over a name that one owner's function has given.
                if not self.progress.failure:
                    log.exception("cannot read %s", self.collection)
                self.progress.list_again()
                pause = self._failed(SlicekitError(f"reading it raised {error!r}"))
            self._receiver.progressed()
            await asyncio.sleep(pause)

    def _server(self) -> str:
        """A remote's kubeconfig may come to name another cluster, whose versions are unrelated."""
        return self.collection.client.credentials.server if self._is_remote else ""

    def _has_moved(self) -> bool:
        return self._listed_from not in ("", self._server())

    async def _discover(self) -> None:
        kind = self.collection.kind
        # Each namespace that waits for the kind would ask the same. Catching up needs a new answer.
        if time.monotonic() < self._missing_until.get(kind, 0) and not self.progress.is_behind:
            raise KindNotServed(kind)
        await self._check_served()
        self.progress.served(time.monotonic())

    async def _list(self) -> None:
        unseen, size, self._listed_from = self._receiver.list_started(), 0, ""
        async with aclosing(self.collection.pages(self.progress.page_size)) as pages:
            async for page in pages:
                version = self.collection.version_of(page)
                self._listed_from = self._listed_from or self._server()
                for encoded in page.items or ():
                    try:
                        obj, is_whole = self._read(encoded)
                        key = key_of(obj)
                        unseen.discard(key)
                        if is_whole:
                            self._put(key, obj, encoded)
                    except _UNREADABLE as error:
                        self._warn(error)
                    size += 1
                    if self._pacer.is_due():
                        await self._pacer.pause()
                self.progress.heard(time.monotonic())
        if self._may_be_custom:
            await self._check_served()
        await self._receiver.list_ended(unseen)
        self.progress.listed(version, size, time.monotonic())

    async def _probe(self) -> None:
        self.progress.probed(await self.collection.current_version(), time.monotonic())

    async def _watch(self) -> None:
        kind, started = self.collection.kind, time.monotonic()
        is_heartbeat = kind not in self._heartbeats
        version, seconds, silence = self.progress.watch_request(started, is_heartbeat=is_heartbeat)
        self._heartbeats.add(kind)
        try:
            async with aclosing(self.collection.lines(version, seconds, silence)) as batches:
                async for batch in batches:
                    await self._take(batch)
                    if self.progress.step is not Step.WATCH:
                        log.info("listing %s again: its history has changed", self.collection)
                        return
        finally:
            if is_heartbeat:
                self._heartbeats.discard(kind)
        if time.monotonic() - started < 0.9 * seconds:
            raise ApiError(f"watch {self.collection}", 0, {"message": "the server ended it early"})
        self.progress.watch_works(time.monotonic())

    async def _take(self, batch: list[bytes]) -> None:
        progress = self.progress
        # Deleting a CRD first deletes its objects, which must not pass for ordinary deletions.
        if self._may_be_custom and any(map(_DELETION.search, batch)):
            await self._check_served()
        for line in batch:
            try:
                self._apply(line)
            except _UNREADABLE as error:
                self._warn(error)
                progress.skipped(time.monotonic())
            if progress.step is not Step.WATCH:
                return
            if len(batch) > 1 and self._pacer.is_due():
                await self._pacer.pause()
        progress.watch_works(time.monotonic())
        if self._receiver.lag:  # Events can only end a lag.
            self._receiver.progressed()

    def _apply(self, text: bytes) -> None:
        line = _decode_line(text)
        if line.type == "ERROR":
            status = orjson.loads(memoryview(line.object))
            raise ApiError(f"watch {self.collection}", status.get("code", 500), status)
        is_put = line.type in ("ADDED", "MODIFIED")
        obj, is_whole = self._read(line.object) if is_put else (_decode_head(line.object), False)
        event = Event(line.type, int(obj["metadata"]["resourceVersion"]), text)
        if not self.progress.is_news(event):
            return
        if is_whole:
            self._put(key_of(obj), obj, line.object)
        elif line.type == "DELETED":
            self._receiver.remove(key_of(obj), obj)
        self.progress.applied(event, time.monotonic())

    def _put(self, key: str, obj: Object, encoded: Encoded) -> None:
        try:
            self._receiver.put(key, obj, encoded)
        except _UNREADABLE as error:  # A list would bring the same object again.
            self._warn(error, f"this version of {key}")

    def _read(self, encoded: Encoded) -> tuple[Object, bool]:
        """The object and True, or if it cannot be decoded, its name and version and False."""
        try:
            return self._decode(encoded), True
        except _UNREADABLE as error:
            head = _decode_head(encoded)
            self._warn(error, f"this version of {key_of(head)}")
            return head, False

    def _warn(self, error: Exception, what: str = "an object") -> None:
        if time.monotonic() >= self._warn_at:
            self._warn_at = time.monotonic() + _WARN_EVERY
            log.warning("%s: ignoring %s, which cannot be read: %s", self.collection, what, error)

    async def _check_served(self) -> None:
        kind = self.collection.kind
        if not await is_served(self.collection.client, kind):
            self._missing_until[kind] = time.monotonic() + _MISSING_SECONDS
            raise KindNotServed(kind)

    async def _not_served(self) -> float:
        if self.collection.kind.optional:
            await self._receiver.list_ended(self._receiver.list_started())
        return self.progress.not_served(time.monotonic())

    def _failed(self, error: SlicekitError) -> float:
        status, wait = (error.status, error.retry_after) if isinstance(error, ApiError) else (0, 0)
        pause = self.progress.failed(str(error), status, wait, time.monotonic())
        if status == 410 and self.progress.step is Step.LIST:
            log.info("listing %s again: its version has expired", self.collection)
        self._receiver.restarted()
        _free_frames(error)
        return pause


def _free_frames(error: BaseException | None) -> None:
    """Frames and exceptions refer to each other, and the cycle collector runs rarely."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error.__traceback__ = None
        error = error.__cause__ or error.__context__
