"""One owner with many items, from its source to the bytes of its writes."""

import asyncio
import random
from collections import Counter
from contextlib import AsyncExitStack

import orjson
import pytest

from perf.growth.recording import NAMESPACE, Recording
from slicekit.controller import Controller, Kind, Members, Polled, Selector

OWNER = Kind("v1", "Owner")
MEMBER = Kind("v1", "Member")
MANY = 100_000
CHANGES = 50


def encoded(name, **spec):
    metadata = {"name": name, "namespace": NAMESPACE, "uid": name, "resourceVersion": "1"}
    return orjson.dumps({"metadata": metadata, "spec": spec})


def member(number, revision=0):
    return encoded(f"member-{number}", number=number, revision=revision)


@pytest.fixture
def publish(run, subject):
    """Starts a controller with one owner, and returns the recording that it runs on."""
    stack = AsyncExitStack()

    async def play(recording, controller, started):
        async with recording.playing(controller):
            started.set()
            await asyncio.Future()

    async def start(source, members=0):
        lists = {OWNER: lambda: [encoded("big")], MEMBER: lambda: map(member, range(members))}
        recording = Recording(subject.shape.kind, lists)
        controller = Controller(
            "bench.example.com", owner=OWNER, children=subject.shape, source=source
        )
        started = asyncio.Event()
        playing = asyncio.create_task(play(recording, controller, started))
        playing.add_done_callback(lambda _: started.set())
        stack.callback(playing.cancel)
        await started.wait()
        assert recording.writes, "nothing was published"
        return recording

    yield lambda *args, **options: run(start(*args, **options))
    run(stack.aclose())


@pytest.mark.parametrize("size", [1000, MANY])
def test_one_change(benchmark, run, subject, publish, size):
    source = Members(
        MEMBER, select=lambda _: Selector(), items=lambda _, each: [subject.item(**each["spec"])]
    )
    recording = publish(source, members=size)
    chance, revisions, before = random.Random(1), Counter(), recording.writes

    async def change():
        for number in chance.sample(range(size), CHANGES):
            revisions[number] += 1
            await recording.change(MEMBER, member(number, revisions[number]))
        await recording.settled()

    benchmark.extra_info["operations"] = CHANGES
    benchmark.pedantic(lambda: run(change()), rounds=40)
    assert recording.writes - before == revisions.total()


@pytest.fixture(scope="module")
def answers(subject):
    """Two answers of a source that are equal, and share no object."""
    return [[subject.item(number, 0) for number in range(MANY)] for _ in range(2)]


def test_dumps(benchmark, answers):
    """The yardstick. It leaves out keys and groups, which a comparison has to look at."""
    benchmark.pedantic(orjson.dumps, [[item.value for item in answers[0]]], rounds=7)


@pytest.mark.parametrize("difference", ["none", "order", "one item"])
def test_poll(benchmark, run, subject, publish, answers, difference):
    pushes, polls = asyncio.Queue(), []
    answers = [list(each) for each in answers]
    if difference == "order":
        random.Random(1).shuffle(answers[1])
    elif difference == "one item":
        answers[1][0] = subject.item(0, 1)

    async def fetch(_):
        polls.append(None)
        return answers[len(polls) % 2]

    async def trigger(_):
        while True:
            yield await pushes.get()

    recording = publish(Polled(fetch, interval=None, trigger=trigger))
    before = recording.writes

    async def poll():
        pushes.put_nowait(None)
        done = len(polls)
        while len(polls) == done:
            await asyncio.sleep(0)
        await recording.settled()

    benchmark.pedantic(lambda: run(poll()), rounds=5)
    assert recording.writes - before == (len(polls) - 1) * (difference == "one item")
