"""No namespace can crowd out another."""

import random
from collections import Counter

import pytest

from slicekit.controller.fairqueue import FairQueue


def queue_of(*, shared=1000, reserved=0, total=1000, **jobs):
    """Each namespace gets that many urgent jobs."""
    queue = FairQueue(shared=shared, reserved=reserved, total=total)
    for namespace, count in jobs.items():
        for number in range(count):
            queue.add(f"{namespace}{number}", namespace, is_urgent=True)
    return queue


def start_all(queue, paused=()):
    return [job for job, _ in iter(lambda: queue.start_next(paused), None)]


def test_namespaces_take_turns():
    assert start_all(queue_of(a=4, b=2, c=1)) == ["a0", "b0", "c0", "a1", "b1", "a2", "a3"]


def test_every_fifth_turn_is_for_what_is_not_urgent():
    queue = queue_of(a=10)
    for job in ("x", "y"):
        queue.add(job, "b", is_urgent=False)
    order = start_all(queue)
    assert (order.index("x"), order.index("y")) == (4, 9)


def test_a_job_that_is_added_again_keeps_its_place():
    queue = queue_of(a=2)
    queue.add("a0", "a", is_urgent=True)
    assert start_all(queue) == ["a0", "a1"]


def test_jobs_that_hang_leave_other_namespaces_their_reserve():
    queue = queue_of(shared=4, reserved=2, total=7, a=10)
    assert len(start_all(queue)) == 4
    for job in ("b0", "b1", "b2", "c0", "c1"):
        queue.add(job, job[0], is_urgent=True)
    assert start_all(queue) == ["b0", "c0", "b1"]
    queue.finish("a")
    assert start_all(queue) == ["c1"]


def test_a_paused_namespace_is_passed_over():
    queue = queue_of(a=2, b=1)
    assert start_all(queue, paused={"a"}) == ["b0"]
    assert start_all(queue) == ["a0", "a1"]


@pytest.mark.parametrize("seed", range(20))
def test_each_job_starts_once_and_within_the_limits(seed):
    rng, queue = random.Random(seed), queue_of(shared=3, reserved=1, total=5)
    waiting, running = set(), []
    for _ in range(1000):
        job, dice = rng.randrange(30), rng.random()
        if dice < 0.4:
            queue.add(job, str(job % 6), is_urgent=rng.random() < 0.5)
            waiting.add(job)
        elif dice < 0.5:
            queue.discard(job)
            waiting.discard(job)
        elif dice < 0.7 and running:
            queue.finish(running.pop(rng.randrange(len(running))))
        else:
            busy = Counter(running)
            may_start = {j for j in waiting if len(running) < 3 or not busy[str(j % 6)]}
            turn = queue.start_next()
            assert bool(turn) == bool(may_start and len(running) < 5)
            if turn:
                assert turn[0] in may_start
                waiting.remove(turn[0])
                running.append(turn[1])
        assert (len(queue), queue.running) == (len(waiting), len(running))
