"""Steady requests on every route, and the count of those that are lost."""

import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from ipaddress import ip_address
from itertools import count, product

from isolated import PORT
from slices import SERVICE_NAME
from waiting import eventually

from slicekit.controller.testing import service
from tests.traffic.consumers import ROUTES, Lost, Target, headless

_PAUSE = 0.02


def expose(api, name, namespace, **spec):
    """Creates a Service, its headless twin and its Ingress."""
    created = api.create(service(name, namespace, **spec))
    api.create(service(headless(name), namespace, **spec, clusterIP="None"))
    target = Target(name, namespace, created["spec"]["clusterIP"])
    backend = {"service": {"name": name, "port": {"name": "http"}}}
    paths = [{"path": "/", "pathType": "Prefix", "backend": backend}]
    api.create(
        {
            "apiVersion": "networking.k8s.io/v1",
            "kind": "Ingress",
            "metadata": {"name": name, "namespace": namespace},
            "spec": {"rules": [{"host": target.host, "http": {"paths": paths}}]},
        }
    )
    return target


class Canary:
    """A Service whose slices the test writes itself, to learn how far the consumers have read.

    Each consumer has one watch on all slices. Once it follows a write to the canary's, it has
    applied every earlier write too. So no scenario depends on the speed of the machine.
    """

    def __init__(self, api, machines):
        self.target = expose(api, "canary", "default")
        self._api, self._machines = api, machines
        self._addresses = (str(ip_address("10.244.128.0") + n) for n in count(1))

    def move(self):
        """Returns its new address."""
        address = next(self._addresses)
        self._machines.alive.add(address)
        for name in (self.target.name, headless(self.target.name)):
            self._api.apply(
                {
                    "apiVersion": "discovery.k8s.io/v1",
                    "kind": "EndpointSlice",
                    "metadata": {"name": name, "labels": {SERVICE_NAME: name}},
                    "addressType": "IPv4",
                    "ports": [{"name": "http", "port": PORT}],
                    "endpoints": [{"addresses": [address], "conditions": {"ready": True}}],
                }
            )
        return address


class Clients:
    """A thread for each route, which calls the targets in turn. Counts are by (Service, route)."""

    def __init__(self, consumers, canary, targets, routes=ROUTES, but=()):
        self.lost = defaultdict(Counter)
        """By cause."""
        self._consumers, self._canary = consumers, canary
        self._targets, self._routes = targets, routes
        self.pairs = set(product((each.name for each in targets), routes)).difference(but)
        self._answers = {pair: [] for pair in self.pairs}
        self._canary_at = {}
        self._has_ended = threading.Event()

    def __enter__(self):
        """Counting starts when every Service answers on every route."""
        self._pool = ThreadPoolExecutor(len(self._routes))
        self._threads = [self._pool.submit(self._call, route) for route in self._routes]
        try:
            eventually(lambda: all(self._answers.values()))
            self.start_counting()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._has_ended.set()
        self._pool.shutdown()
        for thread in self._threads:
            thread.result()
        self._consumers.check()
        lost = sum(causes.total() for causes in self.lost.values())
        print(f"Lost {lost} of {lost + sum(map(len, self._answers.values()))} requests")

    def catch_up(self):
        """Waits until requests follow the slices as they are now, and all earlier ones are over."""
        address = self._canary.move()
        eventually(lambda: all(self._canary_at.get(each) == address for each in self._routes))

    def start_counting(self):
        self.catch_up()
        self.lost.clear()

    def answered(self):
        """Every machine that has answered so far."""
        return {machine for answers in self._answers.values() for machine in answers}

    def expect(self, machines, *, on=None):
        """The next requests are answered by all these machines and by no other, and none is lost.

        `on` names the routes to look at. Default: all.
        """
        self.catch_up()
        marks = {
            pair: len(answers)
            for pair, answers in self._answers.items()
            if pair[1] in (on or self._routes)
        }

        def since():
            return {pair: self._answers[pair][mark:] for pair, mark in marks.items()}

        def has_enough(answers):
            return len(answers) >= 10 and set(answers) >= set(machines)

        eventually(lambda: self.lost or all(map(has_enough, since().values())))
        assert not self.lost, dict(self.lost)
        for pair, answers in since().items():
            assert set(answers) == set(machines), pair

    def _call(self, route):
        self._consumers.enter(route)
        targets = [each for each in self._targets if (each.name, route) in self.pairs]
        while not self._has_ended.is_set():
            for target in targets:
                try:
                    answer = self._consumers.request(route, target)
                    self._answers[target.name, route].append(answer)
                except Lost as cause:
                    self.lost[target.name, route][str(cause)] += 1
                time.sleep(_PAUSE)
            with suppress(Lost):  # It has no endpoint until its first move.
                self._canary_at[route] = self._consumers.request(route, self._canary.target)
