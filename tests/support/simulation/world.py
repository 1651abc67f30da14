"""Stores, processes, the requests between them, and the clock."""

import asyncio
import random
from typing import ClassVar, NamedTuple

from prometheus_client import REGISTRY

from simulation.loop import VirtualLoop
from simulation.network import HANG, LATENCY, SimulatedClient
from simulation.process import Process
from slicekit.controller import Kind, custom_resource
from slicekit.controller.api.controller import watched_kinds
from slicekit.controller.engine.settings import Settings
from slicekit.controller.kinds import object_key, split_key
from slicekit.controller.testing.store import Store

IDENTITY = "sim.example.com"
NAMESPACE = "shop"
MOMENT = 0.05
"""Long enough for a few requests in turn, and too short for any wait that is meant."""
SHELF = Kind("sim.test/v1", "Shelf", plural="shelves")


@custom_resource("sim.test/v1", plural="shelves")
class Shelf:
    colour: str = "red"


class Sent(NamedTuple):
    """A request for a child."""

    verb: str
    key: str
    time: float
    has_succeeded: bool

    @property
    def is_write(self):
        return self.has_succeeded and self.verb not in ("get", "trial")


class World:
    """It starts with one process, which leads. Time passes only in `run`."""

    open: ClassVar[list["World"]] = []

    def __init__(self, *controllers, **settings):
        random.seed(0)  # The engine's jitter.
        self.controllers, self.settings = controllers, Settings(**settings)
        self.loop = VirtualLoop()
        self.store = Store()
        self.remotes = {name: Store() for name in self.settings.remotes}
        self.latency = LATENCY
        """Each way, of the requests for one object."""
        self.intercept = lambda request: None
        """May give an ApiError in place of the store's answer, or HANG.

        It is asked again about the requests that hang, at the start of each run.
        """
        self.on_sent, self.on_executed = [], []
        """Functions that are called with each `Flight`."""
        self.flights = []
        self.requests = []
        self.status_writes = 0
        self.processes = []
        self._hanging = []
        self._child_plurals = {s.kind.plural for each in controllers for s in each.shapes}
        self.open.append(self)
        self.start().lead()

    def close(self):
        async def cancel_all():
            while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)
            await self.loop.shutdown_asyncgens()

        self.open.remove(self)
        try:
            for process in self.processes:
                process.kill()
            self.loop.complete(cancel_all())
        finally:
            self.loop.close()

    @property
    def now(self):
        return self.loop.now

    def run(self, seconds=3):
        """Returns the verbs of the writes to children that succeeded meanwhile."""
        start = len(self.requests)
        hanging, self._hanging = self._hanging, []
        for flight in hanging:
            self._arrive(flight)
        self.loop.run_for(seconds)
        return [each.verb for each in self.requests[start:] if each.is_write]

    def run_until(self, condition, seconds, step=0.1):
        """Returns how long it took."""
        start = self.now
        while not condition():
            assert self.now - start < seconds, f"it has not happened in {seconds} s"
            self.run(step)
        return self.now - start

    # Processes.

    @property
    def leader(self):
        return self.processes[0]

    def start(self, *controllers):
        """A further process, which stands by. By default it has the same controllers."""
        controllers = controllers or self.controllers
        kinds = [kind for each in controllers for kind in watched_kinds(each)]
        clients = {
            name: SimulatedClient(name or "local", store, kinds, self._depart)
            for name, store in {"": self.store, **self.remotes}.items()
        }
        self.processes.append(Process(self.loop, clients, controllers, self.settings))
        return self.processes[-1]

    def restart(self):
        """Kills the leader, and returns the new one. That has read nothing yet."""
        self.leader.kill()
        self.start().lead()
        self.processes[0] = self.processes.pop()
        return self.leader

    def change_leader(self):
        """To the standby, which must have been started."""
        self.leader.follow()
        self.processes.reverse()
        self.leader.take_over()

    def metric(self, name, **labels):
        """A gauge is that of the process that was started last."""
        labels = {"controller": self.controllers[0].name, **labels}
        return self.loop.call(REGISTRY.get_sample_value, f"slicekit_{name}", labels)

    # Requests. A test may execute and answer those that hang, in any order.

    def execute(self, flight, error=None):
        request = flight.request
        flight.outcome = error or self.store.execute(request)
        if request.is_status:
            self.status_writes += 1
        elif request.plural in self._child_plurals:
            has_succeeded = isinstance(flight.outcome, bytes)
            self.requests.append(Sent(request.verb, request.key, self.now, has_succeeded))
        for listener in self.on_executed:
            listener(flight)

    def reply(self, flight, error=None):
        if not flight.reply.done():
            flight.reply.set_result(error or flight.outcome)
            self.flights.remove(flight)

    def _depart(self, flight):
        def forget(reply):
            if reply.cancelled():
                self.flights.remove(flight)

        self.flights.append(flight)
        flight.reply.add_done_callback(forget)
        for listener in self.on_sent:
            listener(flight)
        self.loop.call_later(self.latency, self._arrive, flight, True)

    def _arrive(self, flight, is_new=False):
        """A request that is new lands even if its sender has died or given up meanwhile."""
        if flight.reply.done() and not is_new:
            return
        if flight.outcome is None:
            error = self.intercept(flight.request)
            if error == HANG:
                self._hanging.append(flight)
                return
            self.execute(flight, error)
        self.loop.call_later(self.latency, self.reply, flight)

    # Owners and children.

    def add_shelf(self, name="shelf", *, namespace=NAMESPACE, metadata=None, **spec):
        """Adds it, or replaces all of it but its status."""
        old = self.store.objects["shelves"].get(object_key(namespace, name), {})
        metadata = {"name": name, "namespace": namespace, **(metadata or {})}
        return self.store.put("shelves", {**old, "metadata": metadata, "spec": spec})

    def status(self, name="shelf", namespace=NAMESPACE):
        return self.store.objects["shelves"][object_key(namespace, name)].get("status", {})

    def ready(self, name="shelf", namespace=NAMESPACE):
        conditions = self.status(name, namespace).get("conditions", ())
        return next((each for each in conditions if each["type"] == "Ready"), {})

    def reason(self, name="shelf", namespace=NAMESPACE):
        return self.ready(name, namespace).get("reason")

    def events(self):
        return [event["reason"] for event in self.store.objects["events"].values()]

    def children(self, plural="configmaps"):
        """By name."""
        return {split_key(key)[1]: child for key, child in self.store.objects[plural].items()}

    def files(self):
        return {k: v for child in self.children().values() for k, v in child["data"].items()}
