"""Reading a server's warnings, and logging each once."""

from slicekit.controller.kube.warning_headers import WarningLog, warnings_in


def test_headers_that_a_proxy_has_joined_are_told_apart():
    headers = [r'299 - "one, \"two\"", 299 - "back\\slash"', '110 cache "Response is stale"']
    assert warnings_in(headers) == ['one, "two"', "back\\slash"]


def test_a_flood_of_other_warnings_neither_grows_the_log_nor_repeats_a_frequent_one(caplog):
    log = WarningLog(size=3)
    for warning in ["rare", *(each for n in range(10) for each in ("frequent", str(n))), "rare"]:
        log.add(warning)
    logged = [message.rpartition(" ")[2] for message in caplog.messages]
    assert (logged.count("frequent"), logged.count("rare")) == (1, 2)


def test_a_warning_cannot_act_on_a_terminal(caplog):
    WarningLog().add("\x1b[2J" + "x" * 10_000)
    assert caplog.messages[0].isprintable()
    assert len(caplog.messages[0]) < 1000
