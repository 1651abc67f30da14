"""One controller at work, from the moment its kinds are served until one no longer is."""

import asyncio
import logging
from functools import partial

from slicekit.controller.api.controller import Controller
from slicekit.controller.api.sources import Members
from slicekit.controller.cache.store import Store
from slicekit.controller.crd.resources import kind_of
from slicekit.controller.engine import metrics
from slicekit.controller.engine.children import Children
from slicekit.controller.engine.context import Context, watched_owner_kind
from slicekit.controller.engine.events import Events
from slicekit.controller.engine.members import Membership
from slicekit.controller.engine.ownership import Marks, controller_reference
from slicekit.controller.engine.publication import Publication
from slicekit.controller.engine.queue import Queue
from slicekit.controller.engine.reporter import Reporter
from slicekit.controller.engine.settings import Settings
from slicekit.controller.engine.waiting import wait_until_served
from slicekit.controller.engine.writer import Writer
from slicekit.controller.kinds import Kind, Object
from slicekit.controller.kube.client import Client
from slicekit.controller.kube.errors import KindNotServed
from slicekit.controller.kube.informer import Informer, Sink
from slicekit.controller.planning.codecs import codec_for
from slicekit.labels import Identity

log = logging.getLogger("slicekit")

WORKERS = 8
_RETRY_AFTER_BUG = 10


class Session:
    def __init__(
        self, controller: Controller, settings: Settings, client: Client, writer: Writer
    ) -> None:
        owner_kind, source = kind_of(controller.owner), controller.source
        codec = codec_for(controller.children, settings.max_per_slice)
        marks = Marks(Identity(controller.identity), owner_kind, codec, settings.label_prefix)
        self._tasks = asyncio.TaskGroup()
        self.context = Context(
            controller=controller,
            settings=settings,
            client=client,
            writer=writer,
            marks=marks,
            owners=Store(self._owner_changed),
            children=Children(marks, self._child_changed, self._children_listed),
            membership=Membership(source) if isinstance(source, Members) else None,
            reads={kind: Store() for kind in controller.reads},
            events=Events(writer, controller.identity, owner_kind),
            spawn=self._tasks.create_task,
        )
        self.publications: dict[str, Publication] = {}
        self.queue: Queue[Publication] = Queue()
        self.orphans: dict[str, list[str]] = {}
        """Children by the key of the missing owner that they name."""
        self.is_synced = False
        self._reporter = Reporter(self.context)
        self._informers: list[Informer] = []

    def is_idle(self) -> bool:
        """Whether it has done all that it can for now."""
        if not (self.is_synced and self.queue.is_idle and self._reporter.is_idle):
            return False
        return not any(each.is_at_work for each in list(self.publications.values()))

    def wake_all(self) -> None:
        for publication in self.publications.values():
            publication.wake()

    def catch_up(self) -> None:
        """Writes nothing until every cache is as new as this moment."""
        self.context.lagging.update(self._informers)
        for informer in self._informers:
            informer.catch_up(partial(self._caught_up, informer))

    def _caught_up(self, informer: Informer) -> None:
        self.context.lagging.discard(informer)
        if not self.context.lagging:
            self.wake_all()

    async def run(self) -> None:
        """Ends only with an ExceptionGroup, which holds KindNotServed if a kind went away."""
        try:
            async with self._tasks:
                for synced in self._start_watches():
                    await synced.wait()
                self.is_synced = True
                log.info(
                    "%s: started as %s", self.context.controller.name, self.context.marks.identity
                )
                self._tasks.create_task(self._reporter.run())
                for _ in range(WORKERS):
                    self._tasks.create_task(self.queue.work(self._step))
        finally:
            for publication in self.publications.values():
                publication.stop()

    def _start_watches(self) -> list[asyncio.Event]:
        context = self.context
        ours = f"{context.marks.manager_label}={context.marks.identity}"
        watches: list[tuple[Kind, Sink, str]] = [
            (watched_owner_kind(context.controller), context.owners, ""),
            (context.children.kind, context.children, ours),
            *((kind, store, "") for kind, store in context.reads.items()),
        ]
        if context.membership:
            watches.append((context.membership.source.kind, context.membership.store, ""))
        synced = []
        for kind, sink, selector in watches:
            restarts = metrics.WATCH_RESTARTS.labels(context.controller.name, kind.resource)
            for namespace in (kind.namespaced and context.settings.namespaces) or [""]:
                informer = Informer(context.client, kind, sink, namespace, selector, restarts.inc)
                self._tasks.create_task(
                    self._optional(informer) if kind.optional else informer.run()
                )
                synced.append(informer.synced)
                self._informers.append(informer)
        return synced

    async def _optional(self, informer: Informer) -> None:
        """An optional kind has no objects for as long as it is not served."""

        async def is_missing(_: list[Kind]) -> None:
            held = await informer.sink.listing(informer.namespace)
            await informer.sink.listed(informer.namespace, gone=held)
            informer.synced.set()
            informer.confirm()

        while True:
            await wait_until_served(informer.client, [informer.kind], is_missing)
            try:
                await informer.run()
            except KindNotServed as gone:
                log.info("%s: %s", self.context.controller.name, gone)
                await asyncio.sleep(1)

    async def _step(self, publication: Publication) -> None:
        if self.publications.get(publication.key) is not publication:
            return
        try:
            await publication.step()
        except KindNotServed:
            raise
        except Exception:  # A fault of ours with one owner must not stop the others.
            log.exception("%s: starting %s afresh", self.context.controller.name, publication.key)
            publication.stop()
            asyncio.get_running_loop().call_later(_RETRY_AFTER_BUG, publication.stale)
        self._reporter.notice(publication)
        if publication.owner is None:
            self._mind_ownerless(publication.key)
        elif self.orphans:
            self.orphans.pop(publication.key, None)

    def _mind_ownerless(self, owner_key: str) -> None:
        """Children that still refer to it are the garbage collector's. Others are only reported."""
        children = self.context.children
        keys = children.keys_of(owner_key)
        reported = self.orphans.pop(owner_key, ())
        for key in keys:
            child = children.get(key)
            if child and not controller_reference(child.metadata):
                self.orphans.setdefault(owner_key, []).append(key)
                if key not in reported:
                    owner = f"{self.context.marks.owner_kind.name} {owner_key}"
                    log.warning(
                        "%s %s is an orphan: there is no %s", children.kind.name, key, owner
                    )
        if not keys and self.context.owners.get(owner_key) is None:
            del self.publications[owner_key]

    def _publication(self, key: str) -> Publication:
        if key not in self.publications:
            self.publications[key] = Publication(self.context, key, self.queue.add)
        return self.publications[key]

    def _owner_changed(self, key: str, old: Object | None, new: Object | None) -> None:
        if self.context.essence(old) != self.context.essence(new):
            self._publication(key).stale()

    def _child_changed(self, owner_key: str, key: str) -> None:
        self._publication(owner_key).child_changed(key)

    def _children_listed(self) -> None:
        for publication in self.publications.values():
            if publication.is_behind:
                publication.wake()
