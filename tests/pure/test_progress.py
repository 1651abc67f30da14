"""The informer's decisions, on a clock that the test moves."""

import random

import pytest

from slicekit.controller.kube.progress import QUICK_LIST, Event, Progress, Step

LARGE = QUICK_LIST + 1


def watching(size=LARGE, version=100):
    progress = Progress(Step.LIST, 0)
    progress.begin(0)
    progress.listed(version, size, 0)
    assert progress.begin(0) is Step.WATCH
    return progress


def receive(progress, *fields, now=0):
    if is_news := progress.is_news(Event(*fields)):
        progress.applied(Event(*fields), now)
    return is_news


def request(progress, now):
    return progress.watch_request(now, is_heartbeat=False)


def reconnect(progress, now, server_version):
    progress.failed("reset", 0, 0, now)
    assert progress.begin(now) is Step.PROBE
    progress.probed(server_version, now)
    return progress.begin(now)


def catch_up(progress, now):
    if progress.catch_up():
        progress.abandoned(now)
    return progress.begin(now)


def test_one_broken_connection_is_no_failure_but_two_are():
    progress = watching()
    progress.failed("reset", 0, 0, 1)
    assert progress.failure is None
    progress.failed("refused", 0, 0, 2)
    progress.failed("forbidden", 403, 0, 3)
    assert progress.failure == ("forbidden", 403, 2)
    progress.heard(4)
    assert progress.failure
    progress.watch_works(5)
    assert progress.failure is None


@pytest.mark.parametrize("is_heartbeat", [True, False])
def test_silence_is_a_failure_since_the_watch_should_have_ended(is_heartbeat):
    progress, now = watching(), 0
    for _ in range(500):
        seconds = progress.watch_request(now, is_heartbeat=is_heartbeat)[1]
        assert seconds < 30 if is_heartbeat else seconds > 120
        now += seconds
        assert not progress.check_silence(now + 3)
        progress.watch_works(now)
        assert progress.begin(now) is Step.WATCH
    assert progress.check_silence(now + 13)
    assert progress.failure.since == now


def test_the_break_of_a_long_quiet_watch_is_routine_each_time():
    progress = watching()
    for now in (100, 200):
        request(progress, now - 99)
        assert reconnect(progress, now, 130) is Step.WATCH
        assert progress.failure is None
        progress.watch_works(now + request(progress, now)[1])
        progress.list_again()
        progress.begin(now + 1)
        progress.listed(130, LARGE, now + 1)


def test_a_404_is_a_failure_only_if_discovery_has_the_kind():
    progress = Progress(Step.LIST, 0)
    progress.failed("not found", 404, 0, 1)
    assert (progress.begin(1), progress.failure) == (Step.DISCOVER, None)
    progress.served(2)
    progress.failed("not found", 404, 0, 3)
    assert progress.failure


def test_a_throttled_watch_waits_as_told_and_causes_no_list():
    progress = watching()
    assert progress.failed("slow down", 429, 7, 1) == 7
    assert progress.begin(1000) is Step.WATCH


def test_a_server_that_went_back_is_listed_at_once():
    assert reconnect(watching(), 1, server_version=99) is Step.LIST


def test_a_server_that_repeats_our_last_event_is_not_listed():
    progress = watching()
    receive(progress, "MODIFIED", 110, "a")
    receive(progress, "BOOKMARK", 120)
    assert reconnect(progress, 1, 130) is Step.WATCH
    assert request(progress, 1)[0] == 109
    assert not receive(progress, "MODIFIED", 110, "a")
    assert progress.begin(1000) is Step.WATCH


def test_many_breaks_of_a_quiet_watch_cost_one_list():
    progress = watching()
    assert {reconnect(progress, now, 130) for now in range(1, 20)} == {Step.WATCH}
    assert progress.begin(42) is Step.LIST
    progress.listed(130, LARGE, 43)
    assert progress.begin(1000) is Step.WATCH


def test_a_last_event_that_has_expired_leaves_the_watch_going_until_a_later_list():
    progress = watching()
    receive(progress, "MODIFIED", 110, "a")
    reconnect(progress, 1, 130)
    progress.failed("too old", 410, 0, 1)
    assert (progress.begin(2), request(progress, 2)[0]) == (Step.WATCH, 110)
    assert progress.begin(42) is Step.LIST


def test_an_expired_version_is_a_failure_only_if_a_list_does_not_help():
    progress = watching()
    receive(progress, "MODIFIED", 110, "a")
    reconnect(progress, 1, 130)
    for now in (2, 3):
        progress.failed("too old", 410, 0, now)
    assert (progress.failure, progress.begin(3)) == (None, Step.LIST)
    progress.failed("too old", 410, 0, 4)
    assert progress.failure == ("too old", 410, 4)


def test_a_list_that_always_expires_ends_as_one_page():
    progress = Progress(Step.LIST, 0)
    for now in range(4):
        assert progress.begin(now) is Step.LIST
        progress.failed("expired", 410, 0, now)
    assert progress.page_size > 1_000_000


@pytest.mark.parametrize(("size", "now"), [(10, 1), (LARGE, 60)])
def test_a_small_or_quiet_collection_catches_up_by_listing(size, now):
    progress = watching(size)
    receive(progress, "BOOKMARK", 101)
    assert catch_up(progress, now) is Step.LIST
    assert progress.is_behind
    progress.listed(102, size, now)
    assert not progress.is_behind


def test_a_large_collection_catches_up_when_its_watch_reaches_the_servers_version():
    progress = watching()
    receive(progress, "BOOKMARK", 101)
    assert catch_up(progress, 1) is Step.PROBE
    progress.probed(150, 1)
    receive(progress, "MODIFIED", 149, "a")
    assert progress.is_behind
    receive(progress, "BOOKMARK", 150)
    assert not progress.is_behind


def test_a_watch_that_ends_on_time_is_no_proof_of_having_caught_up():
    progress = watching()
    receive(progress, "BOOKMARK", 101)
    catch_up(progress, 1)
    progress.probed(150, 1)
    assert progress.begin(1) is Step.WATCH
    end = 1 + request(progress, 1)[1]
    progress.watch_works(end)
    assert progress.is_behind
    assert progress.begin(end) is Step.LIST


def test_only_a_list_that_began_after_the_call_has_caught_up():
    progress = Progress(Step.LIST, 0)
    progress.begin(0)
    assert not progress.catch_up()
    progress.listed(100, 10, 1)
    assert progress.is_behind
    assert progress.begin(1) is Step.LIST
    progress.listed(101, 10, 2)
    assert not progress.is_behind


def test_a_list_in_progress_does_not_serve_as_a_list_that_is_asked_for_later():
    progress = Progress(Step.LIST, 0)
    progress.begin(0)
    progress.list_again()
    progress.listed(100, 10, 1)
    assert progress.begin(1) is Step.LIST


class History:
    """A versioned store, and a copy that a `Progress` keeps of it."""

    def __init__(self, chance):
        self.chance, self.now, self.size = chance, 0, chance.choice([1, LARGE])
        # By version: None for a write to another kind, or a key and a value, negative to delete.
        self.log = [None]
        self.copy, self.progress = {}, Progress(Step.LIST, 0)

    def state(self):
        return {key: value for key, value in dict(filter(None, self.log)).items() if value > 0}

    def write(self, count):
        for _ in range(count):
            change = self.chance.choice("abc"), self.chance.uniform(-1, 2)
            self.log.append(self.chance.choice([change, None, None]))

    def restore(self):
        del self.log[self.chance.randint(1, len(self.log)) :]
        self.write(self.chance.randrange(12))
        self.progress.failed("reset", 0, 0, self.now)

    def step(self, behind=0):
        """The watch comes from a server that is `behind` versions late."""
        progress = self.progress
        match progress.begin(self.now):
            case Step.LIST:
                self.copy = self.state()
                progress.listed(len(self.log), self.size, self.now)
            case Step.PROBE:
                progress.probed(len(self.log), self.now)
            case Step.WATCH:
                start, seconds, _ = progress.watch_request(self.now, is_heartbeat=True)
                for version in range(start + 1, len(self.log) + 1 - behind):
                    change = self.log[version - 1]
                    event = ("MODIFIED", version, str(change)) if change else ("BOOKMARK", version)
                    is_sent = change or self.chance.random() < 0.3
                    if is_sent and receive(progress, *event, now=self.now):
                        self.copy.update([change] if change else [])
                    if progress.step is not Step.WATCH:
                        return
                self.now += seconds
                progress.watch_works(self.now)

    def is_right(self):
        return {key: value for key, value in self.copy.items() if value > 0} == self.state()


@pytest.mark.parametrize("seed", range(4))
def test_the_copy_is_right_within_a_minute_of_any_restore(seed):
    chance = random.Random(seed)
    for _ in range(500):
        history = History(chance)
        for _ in range(10):
            history.write(chance.randrange(4))
            history.step(behind=chance.randrange(3))
            if chance.random() < 0.2:
                history.restore()
        end = history.now + 50
        while history.now < end:
            history.step()
        assert history.is_right()


@pytest.mark.parametrize("seed", range(4))
def test_a_copy_that_has_caught_up_has_all_that_came_before_the_call(seed):
    chance = random.Random(seed)
    for _ in range(500):
        history = History(chance)
        for _ in range(5):
            history.step(behind=chance.randrange(3))
            history.write(chance.randrange(4))
        called_at = history.now
        catch_up(history.progress, called_at)
        while history.progress.is_behind:
            history.step(behind=chance.choice([0, 5]))
            assert history.now <= called_at + 3
        assert history.is_right()
