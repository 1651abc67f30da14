"""The difference between two answers of a poll."""

import random
from itertools import islice
from types import SimpleNamespace

import pytest

from slicekit.controller import Item
from slicekit.controller.sources.answers import Answer


class Poller:
    """Applies differences to desired items that are a plain dict, by key."""

    def __init__(self):
        self.desired = {}
        desired = SimpleNamespace(get=self.desired.get, encode=lambda item: (item.key, item.value))
        self.answer = Answer(SimpleNamespace(desired=desired))

    def start(self, files):
        difference = yield from self.answer.compare([Item(text, key=key) for key, text in files])
        for key in list(self.desired) if difference.is_whole else difference.removed:
            del self.desired[key]
        self.desired.update({key: text for key, (text, _) in difference.added.items()})
        self.answer.record(difference)

    def poll(self, files):
        list(self.start(files))


@pytest.mark.parametrize("seed", range(20))
def test_the_desired_items_are_always_the_last_answer(seed):
    chance, poller = random.Random(seed), Poller()
    for _ in range(50):
        keys = chance.choices("abcdefgh", k=chance.randrange(7))
        files = [(key, chance.choice("12")) for key in keys]
        poller.poll(files)
        assert poller.desired == dict(files)


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_a_resync_may_discard_the_last_answer_at_any_step_of_a_comparison(steps):
    poller = Poller()
    poller.poll([("kept", "1"), ("changed", "1"), ("gone", "1")])
    files = [("kept", "1"), ("changed", "2")]
    polling = poller.start(files)
    assert len(list(islice(polling, steps))) == steps
    poller.desired["kept"] = "wrong"
    poller.answer.forget()
    list(polling)
    assert poller.desired == dict(files)
