"""Sharing sockets among backends. A job that never ends stands for a silent address."""

import asyncio

import pytest

from slicekit.controller.builtin.backends.fairness import FairPool, Limit


@pytest.mark.parametrize(
    ("hogs", "namespace", "held"),
    [
        (["a"], "a", 4),
        (["a"] * 5, "a", 5 + 6),
        (["a"] * 100, "b", 8 + 6),
        ([f"n{number}" for number in range(19)], "b", 19 + 10),
    ],
)
async def test_silent_queues_hold_a_bounded_number_of_slots_and_delay_no_other(
    hogs, namespace, held
):
    pool = FairPool(per_queue=4, first=Limit(8, 20), others=Limit(6, 10))
    started, done = [], []

    async def hang(job):
        started.append(job)
        await asyncio.Event().wait()

    async def answer(job):
        await asyncio.sleep(0)
        done.append(job)

    tasks = [asyncio.create_task(pool.run(each, range(200), hang)) for each in hogs]
    for _ in range(10):
        await asyncio.sleep(0)
    async with asyncio.timeout(30):
        await pool.run(namespace, range(50), answer)
    assert (sorted(done), len(started)) == (list(range(50)), held)
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
