"""Real elections on a virtual clock, over a store of Leases whose requests are slow or fail."""

import asyncio
import math
import random
from itertools import pairwise
from types import SimpleNamespace

import orjson
import pytest
from simulation.loop import VirtualLoop
from simulation.network import Request

from slicekit.controller import SERVICE, ConfigMaps, Controller, Polled
from slicekit.controller.kube.errors import ApiError
from slicekit.controller.runtime.candidacy import Timing
from slicekit.controller.runtime.election import Election
from slicekit.controller.testing.store import Store, failure

IDENTITY = "a.example.com"
PATH = f"/apis/coordination.k8s.io/v1/namespaces/home/leases/{IDENTITY}"


class Replica:
    """Stands in for an Election's client and manager, and notes when it may write."""

    def __init__(self, site, identities, is_released):
        self.site, self.name = site, f"replica-{len(site.replicas)}"
        self.is_released = is_released
        self.controllers = [
            Controller(each, owner=SERVICE, children=ConfigMaps(), source=Polled(print))
            for each in identities
        ]
        self.settings, self.writer = SimpleNamespace(namespaces=()), self
        self.spans = []
        self.catch_ups = []
        self.step_downs = 0

    @property
    def may_write(self):
        return bool(self.spans) and self.site.loop.now < self.spans[-1][1]

    def lead(self, until):
        now = self.site.loop.now
        if self.may_write:
            self.spans[-1][1] = max(until, now)
        elif until > now:
            self.spans.append([now, until])

    async def follow(self):
        self.step_downs += 1
        self.lead(0)

    async def warm_up(self, _):
        pass

    def catch_up(self):
        self.catch_ups.append(self.site.loop.now)

    def kill(self):
        self.task.cancel()

    async def request(self, method, path, body=None, *, timeout):
        """It lands even if its sender has given up."""
        loop, reply = self.site.loop, self.site.loop.create_future()
        name = body["metadata"]["name"] if body else path.rpartition("/")[2]
        request = Request(method, "leases", f"home/{name}", False, {}, body)
        there, back = self.site.delays(self, method)
        self.site.requests += 1

        def arrive():
            outcome = self.site.store.execute(request)
            loop.call_later(back, lambda: reply.done() or reply.set_result(outcome))

        if there < math.inf:
            loop.call_later(there, arrive)
        await asyncio.wait([reply], timeout=timeout)
        outcome = reply.result() if reply.done() else failure(0, "no answer")
        if isinstance(outcome, ApiError):
            raise outcome
        return outcome


async def as_released(replica):
    """The election of 0.1.0, which knows no notice and keeps the annotations that it finds."""
    loop, seen, since = replica.site.loop, None, 0
    while True:
        pause = 0.5
        try:
            lease = orjson.loads(await replica.request("GET", PATH, timeout=5))
            spec, now = lease["spec"], loop.now
            if spec != seen:
                seen, since = spec, now
            is_expired = now - since >= spec["leaseDurationSeconds"]
            if is_expired or spec["holderIdentity"] in ("", replica.name):
                ours = {"holderIdentity": replica.name, "leaseDurationSeconds": 15}
                lease["spec"] = spec | ours | {"renewTime": str(now)}
                await replica.request("PUT", PATH, lease, timeout=5)
                replica.lead(now + 10)
                pause = 2
        except ApiError:
            pass
        await asyncio.sleep(pause)


class Site:
    def __init__(self):
        self.loop, self.store = VirtualLoop(), Store()
        self.run = self.loop.run_for
        self.replicas, self.requests = [], 0
        self.delays = holding_writes(0)

    def start(self, *identities, is_released=False, duration=15):
        replica = Replica(self, identities or [IDENTITY], is_released)
        election = Election(replica, replica, "home", Timing(duration))
        replica.task = self.loop.create_task(
            as_released(replica) if is_released else election.run()
        )
        self.replicas.append(replica)
        return replica

    def pair(self, *identities, phase=0, **options):
        leader = self.start(*identities, **options)
        self.run(1 + phase)
        standby = self.start(*identities, **options)
        self.run(5)
        return leader, standby

    def seconds_to_replace(self, leader, standby):
        killed_at = self.loop.now
        leader.kill()
        self.run(70)
        return standby.spans[0][0] - killed_at

    def gaps(self):
        """From the end of one replica's right to write to the start of another's."""
        spans = sorted((*span, each.name) for each in self.replicas for span in each.spans)
        return [b[0] - a[1] for a, b in pairwise(spans) if a[2] != b[2]]

    def close(self):
        for each in self.replicas:
            each.kill()
        self.run(1)
        self.loop.close()
        assert all(each.task.cancelled() for each in self.replicas)


def holding_writes(seconds):
    return lambda _, method: (0.005 + (0 if method == "GET" else seconds), 0.005)


@pytest.fixture
def site():
    site = Site()
    yield site
    site.close()


PHASES = [0, 0.2, 0.45, 0.7, 0.95]


@pytest.mark.parametrize("identities", [[IDENTITY], [IDENTITY, "b.example.com"]])
@pytest.mark.parametrize("phase", PHASES)
def test_a_standby_leads_soon_after_a_crash(site, phase, identities):
    leader, standby = site.pair(*identities, phase=phase)
    site.run(1.05 - phase)  # Just after a renewal, which is the worst moment.
    assert site.seconds_to_replace(leader, standby) < 4.4
    [(start, _)], [caught_up_at] = standby.spans, standby.catch_ups
    assert start - caught_up_at > 0.6


def test_a_longer_duration_scales_the_wait(site):
    assert 8 < site.seconds_to_replace(*site.pair(duration=60)) < 15


def test_an_idle_pair_makes_under_two_requests_a_second(site):
    leader, _ = site.pair()
    before = site.requests
    site.run(20)
    assert site.requests - before < 40
    assert len(leader.spans) == 1


@pytest.mark.parametrize("is_released", [False, True])
@pytest.mark.parametrize("phase", PHASES)
def test_writes_that_are_suddenly_held_do_not_even_pause_the_leader(site, phase, is_released):
    leader = site.start()
    site.run(1 + phase)
    standby = site.start(is_released=is_released)
    for seconds in (0, 4, 0, 4, 1, 4.5):
        site.delays = holding_writes(seconds)
        site.run(30.3)
    assert (len(leader.spans), leader.may_write, leader.step_downs) == (1, True, 0)
    assert not standby.spans


@pytest.mark.parametrize("phase", PHASES)
def test_a_server_that_is_slow_to_read_too_costs_one_pause_and_not_the_lead(site, phase):
    leader, standby = site.pair(phase=phase)
    site.delays = lambda *_: (1, 1)
    site.run(6)
    spans = len(leader.spans)
    site.run(60)
    assert (len(leader.spans), leader.may_write, leader.step_downs) == (spans, True, 0)
    assert not standby.spans


def test_one_slow_renewal_does_not_slow_the_take_over(site):
    leader, standby = site.pair()
    site.run(0.5)
    site.delays = holding_writes(0.95)
    site.run(1)
    site.delays = holding_writes(0)
    site.run(1.6)
    assert site.seconds_to_replace(leader, standby) < 4.4


def test_the_take_over_is_quick_again_soon_after_a_slow_spell(site):
    leader, standby = site.pair()
    site.delays = holding_writes(4)
    site.run(20)
    site.delays = holding_writes(0)
    site.run(10)
    assert site.seconds_to_replace(leader, standby) < 4.4


@pytest.mark.parametrize("phase", PHASES)
def test_a_leader_whose_renewal_is_lost_answers_the_notice(site, phase):
    leader, standby = site.pair(phase=phase)
    losses = [math.inf]
    site.delays = lambda replica, method: (
        losses.pop() if losses and (replica, method) == (leader, "PUT") else 0.005,
        0.005,
    )
    site.run(20)
    assert (losses, leader.may_write, leader.step_downs, standby.spans) == ([], True, 0, [])


@pytest.mark.parametrize("seconds", range(2, 9))
def test_a_shorter_notice_binds_even_if_its_reply_is_lost(site, seconds):
    leader, _ = site.pair()
    site.delays = holding_writes(4)
    site.run(12)
    site.delays = holding_writes(0)
    site.run(seconds)  # One of these ends just before the notice is short again.
    site.delays = lambda replica, _: (0.005, 60 if replica is leader else 0.005)
    site.run(40)
    assert min(site.gaps()) > 2 / 3


def test_a_leader_that_can_only_read_stops_when_its_term_ends(site):
    leader = site.start()
    site.run(2.5)
    site.delays = holding_writes(math.inf)
    site.run(20)
    [(start, end)] = leader.spans
    assert (round(end - start), leader.step_downs) == (12, 1)


def test_a_released_leader_gets_its_whole_duration_despite_an_earlier_notice(site):
    first = site.start()
    site.run(1)
    old = site.start(is_released=True)
    assert site.seconds_to_replace(first, old) > 14
    assert site.seconds_to_replace(old, site.start()) > 15


@pytest.mark.parametrize("seed", range(16))
def test_no_two_replicas_may_write_at_once(site, seed):
    """Requests and replies are late or lost, and replicas of both kinds crash and start.

    To an election, a process that was frozen is one whose replies came late.
    """
    rng, weather = random.Random(seed), {}
    kinds = [[0.005], [0.005], [0.005, 0.005, 0.5, 3], [1.5], [4], [0.005, 7, 20], [math.inf]]

    def delays(replica, method):
        there, back = weather.get((replica, method == "GET"), ([0.005], [0.005]))
        return rng.choice(there), min(rng.choice(back), 60)

    site.delays = delays
    identities = [IDENTITY, "b.example.com"][: 1 + seed % 2]
    alive = [site.start(*identities) for _ in range(3)]
    for _ in range(40):
        site.run(rng.uniform(0, 10))
        replica = rng.choice([each for each in alive if each.may_write] * 3 + alive)
        if rng.random() < 0.15:
            replica.kill()
            alive.remove(replica)
            alive.append(site.start(*identities, is_released=rng.random() < 0.3))
        elif rng.random() < 0.3:
            weather.clear()
        else:
            legs = [rng.choice(kinds), [0.005]]
            rng.shuffle(legs)
            for is_read in rng.choice([[True], [False], [False], [True, False]]):
                weather[replica, is_read] = legs
    assert min(site.gaps()) > 2 / 3  # What is left of the shortest notice.
    spans = sorted((*span, each.name, each) for each in site.replicas for span in each.spans)
    for (_, end, name, _), (start, _, next_name, replica) in pairwise(spans):
        if name != next_name and not replica.is_released:
            assert any(end <= time <= start for time in replica.catch_ups)
