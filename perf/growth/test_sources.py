"""One change to a member, alone and beside a large second source of the same owner."""

import random
import time
from collections import Counter
from statistics import median

from perf.growth.test_owner_size import CHANGES, MANY, MEMBER, member
from perf.growth.test_owner_size import publish as publish
from slicekit.controller import Members, Polled, Selector

FEW = 1000


def test_sources(benchmark, run, subject, publish):
    """Its figures are the CPU time of one change."""
    members = Members(
        MEMBER, select=lambda _: Selector(), items=lambda _, each: [subject.item(**each["spec"])]
    )

    async def many(_):
        return [subject.item(number, 0) for number in range(FEW, FEW + MANY)]

    recordings = {
        "alone": publish(members, members=FEW),
        "beside": publish([members, Polled(many, interval=None, timeout=600)], members=FEW),
    }
    chance, revisions, seconds = random.Random(1), Counter(), {name: [] for name in recordings}

    async def change(recording, numbers):
        for number in numbers:
            await recording.change(MEMBER, member(number, revisions[number]))
        await recording.settled()

    def change_both():
        """In turns, so that whatever else the machine does falls on both."""
        numbers = chance.sample(range(FEW), CHANGES)
        revisions.update(numbers)
        for name, recording in recordings.items():
            start, before = time.process_time(), recording.writes
            run(change(recording, numbers))
            seconds[name].append((time.process_time() - start) / CHANGES)
            assert recording.writes - before == CHANGES

    benchmark.pedantic(change_both, rounds=40)
    benchmark.extra_info |= {name: median(each) for name, each in seconds.items()}
