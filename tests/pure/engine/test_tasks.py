"""Whatever a controller's async or blocking function does, it ends only its own poll."""

import asyncio
import concurrent.futures
import itertools
import threading
import time

import pytest

from slicekit.controller import Item, NotReady, Owner, Polled
from slicekit.controller.cache.dependencies import Call
from slicekit.controller.sources import tasks
from slicekit.controller.sources.failures import Failures
from slicekit.controller.sources.tasks import TaskRunner
from slicekit.controller.sources.threads import THREADS_PER_OWNER

ITEM = Item("1", key="a")


class Polls:
    def __init__(self):
        self.runner = TaskRunner()

    def start(self, source, name="web", namespace="default", *, is_retry=False):
        """A future of the poll's items, or of what it raised."""
        source = source if isinstance(source, Polled) else Polled(source, timeout=5)
        outcome, items = asyncio.get_running_loop().create_future(), []
        owner = Owner({"metadata": {"name": name, "namespace": namespace}}, {}, {}, None)
        self.runner.poll(
            source,
            owner,
            Call(),
            lambda answer: iter(items.extend(answer) or ()),
            lambda error: outcome.set_result(error or items),
            is_retry=is_retry,
        )
        return outcome


@pytest.fixture
async def polls():
    return Polls()


@pytest.fixture
def release():
    """Threads hang on it until the test ends."""
    yield (event := threading.Event())
    event.set()


async def healthy(_):
    return [await asyncio.to_thread(lambda: ITEM)]


def problem_of(error):
    return Failures("test", lambda _: None).of(error)


class Unusual(BaseException):
    def __str__(self):
        raise SystemExit


def raising(error):
    def plain(_=None):
        raise error

    async def coroutine(_=None):
        raise error

    async def in_to_thread(_):
        await asyncio.to_thread(plain)

    async def in_a_task(_):
        await asyncio.create_task(coroutine())

    async def in_gathered_threads(_):
        await asyncio.gather(asyncio.to_thread(plain), asyncio.sleep(0))

    async def in_a_task_group(_):
        async with asyncio.TaskGroup() as group:
            group.create_task(coroutine())
        raise error  # A group takes a task's CancelledError for a normal end.

    return plain, coroutine, in_to_thread, in_a_task, in_gathered_threads, in_a_task_group


@pytest.mark.parametrize(
    "error",
    [
        SystemExit,
        KeyboardInterrupt,
        GeneratorExit,
        StopIteration,
        asyncio.CancelledError,
        concurrent.futures.CancelledError,
        Unusual,
    ],
)
def test_anything_that_a_poll_raises_is_its_failure(error):
    async def poll(fetch):
        return await Polls().start(Polled(fetch, timeout=2))

    for fetch in raising(error):
        try:
            outcome = asyncio.run(poll(fetch))
        except (SystemExit, KeyboardInterrupt):
            pytest.fail(f"{fetch.__name__} has stopped the event loop")
        assert not isinstance(outcome, TimeoutError), fetch.__name__
        assert problem_of(outcome).reason == "SourceFailed"


async def test_a_task_that_is_cancelled_before_it_starts_leaves_no_warning(polls, recwarn):
    async def fetch(owner):
        task = asyncio.create_task(healthy(owner), name="unwanted")
        task.cancel()
        await asyncio.wait([task])
        return [ITEM] if task.get_name() == "unwanted" else []

    assert await polls.start(fetch) == [ITEM]
    assert not recwarn.list


@pytest.mark.parametrize("get_loop", [asyncio.get_event_loop, asyncio.get_running_loop])
async def test_a_plain_fetch_that_needs_the_event_loop_is_told_to_be_async(polls, get_loop):
    problem = problem_of(await polls.start(lambda _: get_loop() and [ITEM]))
    assert "make it an `async def` (at test_tasks.py:" in problem.detail


@pytest.mark.parametrize("odd", [lambda _: asyncio.get_event_loop(), healthy])
async def test_one_owners_plain_fetch_moves_no_other_to_the_event_loop(polls, odd):
    def fetch(owner):
        return odd(owner) if owner.name == "odd" else [threading.current_thread()]

    source = Polled(fetch)
    outcome = await polls.start(source, "odd")
    assert outcome == [ITEM] if odd is healthy else isinstance(outcome, RuntimeError)
    (thread,) = await polls.start(source)
    assert thread is not threading.current_thread()


@pytest.mark.long
async def test_a_plain_fetch_that_hangs_holds_two_threads_at_most(polls, release):
    threads = []

    def fetch(owner):
        if owner.name == "hanging":
            threads.append(threading.current_thread())
            release.wait()
        return [ITEM]

    source = Polled(fetch, timeout=0.1)
    for _ in range(5):
        assert isinstance(await polls.start(source, "hanging"), TimeoutError)
    assert await polls.start(Polled(fetch)) == [ITEM]
    release.set()
    for thread in threads:
        thread.join()
    assert len(threads) == 2  # The polls that timed out while they waited are not made up for.


@pytest.mark.long
async def test_calls_that_hang_in_to_thread_take_only_their_owners_threads(polls, release):
    calls = []

    async def fetch(_):
        hang = lambda: (calls.append(1), release.wait())  # noqa: E731
        await asyncio.gather(*(asyncio.to_thread(hang) for _ in range(40)))

    for _ in range(2):
        assert isinstance(await polls.start(Polled(fetch, timeout=0.2), "hanging"), TimeoutError)
    assert await polls.start(healthy) == [ITEM]
    assert len(calls) == THREADS_PER_OWNER


async def endless(_):
    while True:
        yield ITEM


def endless_and_plain(_):
    return itertools.repeat(ITEM)


async def endless_in_its_result(_):
    return itertools.repeat(ITEM)


ENDLESS = [endless, endless_and_plain, endless_in_its_result]


@pytest.mark.parametrize("fetch", ENDLESS)
@pytest.mark.long
async def test_an_endless_answer_is_refused_at_the_item_limit(polls, fetch):
    error = await polls.start(Polled(fetch, timeout=60))
    assert isinstance(error, NotReady)
    assert (error.reason, "1,000,000" in error.message) == ("TooManyItems", True)


@pytest.mark.long
async def test_a_generator_that_never_awaits_shares_the_loop_and_times_out(polls):
    async def slow(_):
        for _ in range(1000):
            time.sleep(0.005)
            yielded.append(ITEM)
            yield ITEM

    yielded = []
    hanging = polls.start(Polled(slow, timeout=0.5), "slow")
    assert await polls.start(healthy) == [ITEM]
    assert isinstance(await hanging, TimeoutError)
    assert len(yielded) < 200


@pytest.mark.long
async def test_many_busy_polls_hold_up_neither_the_loop_nor_another_namespace(polls):
    steps = []

    async def fetch(owner):
        for _ in range(8):
            steps.append(owner.namespace)
            time.sleep(0.011 if len(steps) < 70 else 0)
            for _ in range(25):
                yield ITEM

    noisy = [polls.start(Polled(fetch), str(n), "noisy") for n in range(20)]
    while len(steps) <= 40:  # Each takes two steps before it has to wait for a turn.
        await asyncio.sleep(0)
    before = len(steps)
    await asyncio.sleep(0)
    assert len(steps) - before <= 1
    await polls.start(Polled(fetch), "web", "quiet")
    assert len(steps) - before <= 20
    await asyncio.gather(*noisy)


async def test_a_poll_that_swallows_its_timeout_is_given_up(polls, monkeypatch):
    monkeypatch.setattr(tasks, "_GRACE_SECONDS", 0.05)
    is_stubborn = True

    async def fetch(_):
        while is_stubborn:
            try:
                await asyncio.sleep(0.01)
            except BaseException:
                continue
        return [ITEM]

    outcome = await polls.start(Polled(fetch, timeout=0.05))
    is_stubborn = False
    assert isinstance(outcome, TimeoutError)
    await polls.runner.close()


@pytest.mark.parametrize(("namespaces", "most"), [(1, 200), (500, 300)])
@pytest.mark.long
async def test_the_polls_of_many_owners_are_bounded(polls, namespaces, most):
    running, counts = set(), []

    async def fetch(owner):
        running.add(owner.name)
        counts.append(len(running))
        await asyncio.sleep(0.001)
        running.remove(owner.name)
        return [ITEM]

    started = [polls.start(fetch, str(n), str(n % namespaces)) for n in range(2000)]
    assert await asyncio.gather(*started) == [[ITEM]] * 2000
    assert max(counts) == most


@pytest.mark.parametrize(("namespace", "is_retry"), [("other", False), ("default", True)])
async def test_polls_that_hang_leave_room_for_a_healthy_one(polls, namespace, is_retry):
    """In their own namespace too, once they are known to fail."""
    answering = asyncio.Event()

    async def hang(_):
        await answering.wait()
        return []

    hanging = [polls.start(hang, str(n), namespace, is_retry=is_retry) for n in range(500)]
    assert await polls.start(healthy) == [ITEM]
    assert not any(each.done() for each in hanging)
    answering.set()
    await asyncio.gather(*hanging)
