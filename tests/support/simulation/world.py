"""A store, a leading process, the requests between them, and the clock."""

import math
import random
from typing import NamedTuple

import attrs

from simulation.process import Process
from simulation.store import Address, Store
from slicekit.controller import custom_resource
from slicekit.controller.engine.settings import Settings
from slicekit.controller.kinds import split_key

IDENTITY = "sim.example.com"
NAMESPACE = "shop"
_VERBS = {"POST": "create", "PUT": "update", "PATCH": "apply", "DELETE": "delete", "GET": "get"}


@custom_resource("sim.test/v1", plural="shelves")
class Shelf:
    colour: str = "red"


class Sent(NamedTuple):
    """A request for a child."""

    verb: str
    """As for `Written`, or `get`, `apply` or `trial`."""
    key: str
    time: float
    has_succeeded: bool


@attrs.define(eq=False)
class Flight:
    process: Process
    exchange: object
    outcome: object = None
    """None until the store has executed it."""


class World:
    def __init__(self, *controllers, **settings):
        random.seed(0)  # The engine's jitter.
        self.store = Store()
        self.now = 1000.0
        self.flights = []
        self.requests = []
        self.status_writes = 0
        self.intercept = lambda request: None
        """May give an ApiError in place of the store's answer, or "hang"."""
        self.controllers, self.settings = controllers, Settings(**settings)
        self.processes = [self.new_process()]
        self.leader.set_leading(True)

    @property
    def leader(self):
        return self.processes[0]

    def new_process(self):
        return Process(self.store, self.controllers, self.settings)

    def restart(self):
        self.processes[0] = self.new_process()
        self.leader.set_leading(True)

    def change_leader(self):
        """To the standby, which `processes` must have."""
        self.leader.set_leading(False)
        self.processes.reverse()
        self.leader.set_leading(True)

    # Single steps, which a test may take in any order.

    def work(self, engine):
        """Empties its work queue. False if that was empty."""
        for steps in range(10_000):
            if not engine.work(self.now):
                return steps > 0
        raise AssertionError("the work queue never empties")

    def send(self, requester):
        del self.leader.waiting[requester]
        if exchange := requester.next_exchange(self.now):
            self.flights.append(Flight(self.leader, exchange))

    def execute(self, flight):
        """False if it hangs."""
        request = flight.exchange.request
        outcome = self.intercept(request)
        if outcome == "hang":
            return False
        flight.outcome = outcome or self.store.execute(request)
        address = Address.of(request)
        if address.is_status:
            self.status_writes += 1
        elif address.plural not in ("events", "shelves"):
            verb = "trial" if "dryRun" in request.params else _VERBS[request.method]
            self.requests.append(
                Sent(verb, address.key, self.now, isinstance(flight.outcome, bytes))
            )
        return True

    def reply(self, flight):
        self.flights.remove(flight)
        flight.exchange.on_outcome(flight.outcome, self.now)

    # Fair running.

    def step(self):
        """Lets everything that can happen now happen once. False if nothing could."""
        has_moved = False
        for process in self.processes:
            for watch in process.watches:
                while watch.has_news:
                    watch.deliver()
                    has_moved = True
            for job in process.jobs.copy():
                has_moved |= job in process.jobs and job.advance()
            for engine in process.engines:
                has_moved |= self.work(engine)
        for flight in self.flights.copy():
            if flight.outcome is not None or self.execute(flight):
                self.reply(flight)
                has_moved = True
        waiting = self.leader.waiting
        if waiting and not has_moved:
            self.send(max(waiting, key=waiting.get))
            has_moved = True
        return has_moved

    def run(self, seconds=3, on_time=lambda: None):
        """Returns the verbs of the writes to children that succeeded meanwhile."""
        start, end = len(self.requests), self.now + seconds
        while True:
            steps = 0
            while self.step():
                steps += 1
                assert steps < 5000, "it never stops"
            on_time()
            if self.now >= end:
                return [each.verb for each in self.requests[start:] if is_write(each)]
            due = (engine.wake_at for process in self.processes for engine in process.engines)
            self.now = min(end, max(min(due, default=math.inf), self.now + 0.001))

    # Owners and children.

    def add_shelf(self, name="shelf", *, namespace=NAMESPACE, metadata=None, **spec):
        """Adds it, or replaces all of it but its status."""
        old = self.store.objects["shelves"].get(f"{namespace}/{name}", {})
        metadata = {"name": name, "namespace": namespace, **(metadata or {})}
        return self.store.put("shelves", {**old, "metadata": metadata, "spec": spec})

    def status(self, name="shelf"):
        return self.store.objects["shelves"][f"{NAMESPACE}/{name}"].get("status", {})

    def ready(self, name="shelf"):
        conditions = self.status(name).get("conditions", ())
        return next((each for each in conditions if each["type"] == "Ready"), {})

    def reason(self, name="shelf"):
        return self.ready(name).get("reason")

    def events(self):
        return [event["reason"] for event in self.store.objects["events"].values()]

    def children(self, plural="configmaps"):
        """By name."""
        return {split_key(key)[1]: child for key, child in self.store.objects[plural].items()}

    def files(self):
        return {k: v for child in self.children().values() for k, v in child["data"].items()}


def is_write(sent):
    return sent.has_succeeded and sent.verb not in ("get", "trial")
