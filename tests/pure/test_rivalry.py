from slicekit.controller.writing.retries import Rivalry


def test_occasional_repairs_never_wait():
    rivalry = Rivalry()
    assert {rivalry.pause_before_repair(now) for now in range(0, 600, 4)} == {0}


def test_a_fight_is_slowed_until_it_has_long_been_quiet():
    rivalry = Rivalry()
    pauses = [rivalry.pause_before_repair(now) for now in range(20)]
    assert [pause > 0 for pause in pauses] == [False] * 10 + [True] * 10
    assert pauses[10] < pauses[-1]
    assert not rivalry.is_over(120)
    assert rivalry.pause_before_repair(600) == 0
