"""Random histories of changes and faults, under the `Checker`.

A history is a seed, which chooses the `Scenario`, and a list of steps. A step is the name of a
method of `History`, a number from which that method makes its choices, and the seconds that pass
after it. Any step can be taken in any state, so a history can be shortened by leaving steps out.
"""

import random
import re
from contextlib import closing
from itertools import count

from simulation.checker import CALM, FORBIDDEN, Checker, Violation, owner_of
from simulation.layouts import Book
from simulation.network import HANG
from simulation.scenario import BAD_TEXTS, JUNK, MALFORMED, POLL_SECONDS, RAISES, Scenario
from simulation.world import NAMESPACE
from slicekit.controller.kinds import key_of
from slicekit.controller.testing.store import failure

TROUBLED = ("one", "two")
"""The owners that faults are aimed at."""
BOOKS = 60
_TEXTS = ["v0", "v1", "v2", FORBIDDEN, "v1", "v2", "v0", "v1", "v2", MALFORMED, *BAD_TEXTS]
_MODES = ["on", "on", "on", "off", "withdrawn", "failing"]
_LONGEST_BACKOFF = 15


class History:
    def __init__(self, seed):
        chance = random.Random(seed)
        self.scenario = scenario = Scenario(chance)
        self.world = world = scenario.world
        self.checker = Checker(scenario)
        self.policy = self.write_fault = None
        self._is_status_failing = False
        self._status_backoff_ends = 0
        self._departed = {}  # When each owner of a passing name was deleted.
        self._serial = count()
        self._backups = {}
        self._mistakes_before = self._mistakes()
        self._waits_for_refused = chance.random() < 0.1
        world.store.admit, world.intercept = self._admit, self._intercept
        if chance.random() < 0.4:
            world.start()
        scenario.set_owner("broken", mode=chance.choice(["failing"] * 9 + ["unencodable"]))
        scenario.set_owner(CALM, namespace=chance.choice([NAMESPACE, "elsewhere"]))
        for owner in TROUBLED:
            scenario.set_owner(owner)
        scenario.put_books(Book("spare", 300, "broken", "v1"), Book("quiet", 301, CALM, "v1"))
        if scenario.has_second:
            scenario.put_books(Book("second", 303, CALM, "v1"))
        size = chance.choice([0, 4, 10, BOOKS])
        scenario.put_books(*(_book(number, "v1") for number in range(size)))
        self.head_start = chance.choice([0, 0.01, 2, 5])

    def wait(self, seconds):
        self._delete_unadopted()
        self.world.run(seconds)
        self.checker.check()
        if seconds > 5 and self._is_quiet() and all(map(self.checker.is_right, TROUBLED)):
            self.checker.expect_no_loss()

    # Steps: changes.

    def put_book(self, number):
        title = number % (8 if number % 3 else BOOKS)
        text = _TEXTS[number // BOOKS % len(_TEXTS)]
        self.scenario.put_books(_book(title, text, group=int(number % 7 == 0)))

    def put_many(self, number):
        titles = range(number % 2, BOOKS, 2)[number // 2 % 10 :]
        texts = [["v1"], ["v2", "v0"], ["v2"] * 9 + [FORBIDDEN], [FORBIDDEN]][number // 20 % 4]
        self.scenario.put_books(*(_book(each, texts[each // 2 % len(texts)]) for each in titles))

    def remove_book(self, number):
        if book := _pick(self._books_of(number), number // 2):
            self.scenario.remove_books(book)

    def empty(self, number):
        self.scenario.remove_books(*self._books_of(number)[number // 2 % 2 :])

    def spoil(self, number):
        """The source starts to give malformed values, or keys."""
        text = [MALFORMED, MALFORMED, JUNK][number // 2 % 3]
        self.scenario.put_books(*(each._replace(text=text) for each in self._books_of(number)))

    def duplicate(self, number):
        books = self._books_of(number)[: [1, 20][number // 2 % 2]]
        twin = ["", "v0", "v1", "v2"][number // 4 % 4]
        self.scenario.put_books(*(each._replace(twin=twin) for each in books))

    def lose_data(self, number):
        """The source answers with nothing, or nearly. The leader is quiet before, if it can be."""
        self.wait(6)
        books = self._backups[_owner(number)] = self._books_of(number)
        self.scenario.replace_books(_owner(number), books[: [0, 0, 1][number // 2 % 3]])

    def restore_data(self, number):
        self.scenario.replace_books(_owner(number), self._backups.get(_owner(number), []))

    def allow_drop(self, number):
        self.checker.end_waits(_owner(number), is_lasting=True)
        self._annotate(_owner(number), "slicekit.dev/allow-drop", f"n{next(self._serial)}")

    def regroup(self, number):
        books = self._books_of(number)
        self.scenario.put_books(*(each._replace(group=number // 2 % 2) for each in books))

    def relabel(self, number):
        if book := _pick(self._books_of(number), number // 2):
            self.scenario.put_books(book._replace(owner=_owner(number + 1)))

    def churn(self, number):
        """One item or many change again and again, for longer than a change may wait."""
        books = self._books_of(number)[: [1, 20][number // 2 % 2]] or [_book(number % 2, "")]
        for turn in range(24):
            text = f"v1.{next(self._serial)}"
            self.scenario.put_books(*(each._replace(text=text) for each in books))
            if turn == 2:
                self.put_book(number)
                self.change_calm(number)
            self.wait(0.5)

    def change_calm(self, number):
        text = f"v{number % 3}.{next(self._serial)}"
        self.scenario.put_books(self.scenario.books["quiet"]._replace(text=text))

    def toggle_calm_book(self, number):
        """It has the same name as the book that stays, so its removal has nothing to wait for."""
        book = Book("passing", 361, CALM, "v1")
        is_there = book.name in self.scenario.books
        (self.scenario.remove_books if is_there else self.scenario.put_books)(book)

    def pass_names(self, number):
        """Items come and go, and so do owners, under names that are never used again."""
        scenario, serials = self.scenario, [next(self._serial) for _ in range(8)]
        if number // 2 % 3:
            if number // 6 % 2:
                self._annotate(_owner(number), "slicekit.dev/paused", "true")
            books = [Book(f"gone{n}", 1000 + n, _owner(number), "v1") for n in serials]
            scenario.put_books(*books)
            self.wait(POLL_SECONDS + 0.5)
            scenario.remove_books(*books)
        else:
            for name in (names := [f"gone{n}" for n in serials]):
                scenario.set_owner(name, namespace="passing")
            self.wait(0.5)
            for name in names:
                self._delete_owner(name, is_collected=True)
                del scenario.owners[name]
                self._departed[name] = self.world.now
            self.wait(1)
            self._collect_garbage()
        self.wait(6)
        # A failing source and a wait both keep items on purpose.
        owners = (each for e in self.world.leader.manager.engines for each in e.owners.values())
        may_keep = any(each.waits() for each in owners) or scenario.max_drop
        may_keep = may_keep or any(map(self._is_source_failing, TROUBLED))
        if self._is_quiet() and not may_keep:
            self._check_memory()

    def edit_note(self, number):
        self.scenario.set_note([None, "-a", "-b"][number % 3])

    def new_edition(self, number):
        self.scenario.set_edition(f"-e{number % 3}")

    def edit_owner(self, number):
        self._annotate(_owner(number), "n", str(number))
        self.scenario.set_owner(_owner(number), colour=f"c{number // 2 % 2}")

    def set_mode(self, number):
        self.scenario.set_owner(_owner(number), mode=_MODES[number // 2 % len(_MODES)])

    def toggle_pause(self, number):
        is_paused = self.scenario.owners[_owner(number)].is_paused
        self._annotate(_owner(number), "slicekit.dev/paused", None if is_paused else "true")

    def recreate_owner(self, number):
        # The old owner's children are garbage, and one source does not wait for another's answer.
        if self.scenario.has_second:
            self.checker.allow_any_loss()
        self._replace_owner(number)

    def _replace_owner(self, number):
        self.checker.end_waits(_owner(number))
        self._delete_owner(_owner(number), is_collected=number // 2 % 2)
        self.scenario.set_owner(_owner(number))

    def tamper(self, number):
        if not (found := _pick(self._children(_owner(number)), number // 8)):
            return
        (plural, child), choice = found, number // 2 % 4
        metadata = child["metadata"]
        if choice == 0:
            self.checker.allow_any_loss()
            self.world.store.delete(plural, key_of(child))
            return
        edit = [
            {"annotations": {**metadata["annotations"], "theirs": str(number)}},
            {"labels": {**metadata["labels"], "colour": "wrong"}},
            {"ownerReferences": []},
        ][choice - 1]
        self.world.store.put(plural, {**child, "metadata": metadata | edit})

    def restore_owner(self, number):
        """As from a backup: the owner has a new UID, and its children have no reference."""
        for plural, child in self._children(_owner(number)):
            metadata = child["metadata"] | {"ownerReferences": []}
            self.world.store.put(plural, {**child, "metadata": metadata})
        self._replace_owner(number % 2)

    # Steps: faults.

    def toggle_source(self, number):
        outage = None if _owner(number) in self.scenario.outages else "raises"
        self.scenario.set_outage(_owner(number), outage and ["raises", "hangs"][number // 2 % 2])

    def toggle_second(self, number):
        """The calm owner's second source goes down, once its book is stored, or comes back."""
        is_down = not self.scenario.is_second_down and self.checker.is_right(CALM)
        self.scenario.set_second_down(is_down)
        if is_down and number % 2:
            self._before_new_leader()
            self.world.leader.kill()
            self.toggle_calm_book(number)
            self.world.restart()
            self._review_faults()

    def toggle_policy(self, number):
        policies = ["item", "item", "item", "everything", "quota"]
        self.policy = None if self.policy else policies[number % len(policies)]

    def toggle_writes(self, number):
        """Those of the first owner, or of both."""
        outcome = [failure(500), failure(429), HANG][number % 3]
        methods = [("POST", "PUT", "PATCH", "DELETE"), ("POST",), ("DELETE",)][number // 3 % 5 // 2]
        fault = outcome, methods, TROUBLED[: 1 + number // 15 % 2]
        self.write_fault = None if self.write_fault else fault

    def toggle_status_writes(self, number):
        self._is_status_failing = not self._is_status_failing
        self._status_backoff_ends = self.world.now + _LONGEST_BACKOFF
        self.checker.excuse(ready=_LONGEST_BACKOFF)
        self._review_faults()

    def break_watch(self, number):
        link = _pick(self._links(), number // 2)
        if link:
            link.fail() if number % 2 else link.silence()
            self._review_faults()

    def mend_watches(self, number):
        for link in self._links():
            link.restore()
        self._review_faults()

    def expire_watch(self, number):
        if link := _pick(self._links(), number):
            link.expire()

    def delay_watch(self, number):
        if link := _pick(self._links(), number // 3):
            link.delay = [0, 0.03, 0.2][number % 3]

    def set_latency(self, number):
        self.world.latency = [0.001, 0.001, 0.02, 0.1][number % 4]

    def lose(self, number):
        """A change is being written, and a request is lost, or its reply."""
        self._until_in_flight(number)
        if flight := _pick(self.world.flights, number):
            if number % 2 and flight.outcome is None:
                self.world.execute(flight, self._error_for(flight.request))
            flight.outcome = flight.outcome or failure(0)
            self.world.reply(flight, failure(0, "no answer"))

    def new_leader(self, number):
        if number % 2:
            self._until_in_flight(number)
        self._before_new_leader()
        (self.world.change_leader if len(self.world.processes) > 1 else self.world.restart)()
        self._review_faults()

    def downtime(self, number):
        """Something changes while no process leads."""
        self._before_new_leader()
        self.world.leader.kill()
        [self.set_mode, self.put_book, self.empty][number % 3](number // 3)
        self.world.run(0.5)
        self.world.restart()
        self._review_faults()

    # The end.

    def finish(self):
        """Once the faults stop it converges, and then it writes nothing, even after a restart."""
        world, scenario = self.world, self.scenario
        self._end_faults()
        owners = *TROUBLED, CALM
        for seconds in (2, 4, 8, 16, 32, 64, 128, 128):  # A refused item waits for five minutes.
            self.wait(seconds)
            if not any(map(self._unconverged, owners)):
                break
            for number, owner in enumerate(TROUBLED):
                if "dropped" in self._ready(owner).get("message", ""):
                    self.allow_drop(number)
        for owner in owners:
            if details := self._unconverged(owner):
                raise Violation("it converges", f"{owner}: {details}")
        if self._ready("broken").get("status") != "False":
            raise Violation("a bad owner is reported", self._ready("broken"))
        self.wait(max(3, self._status_backoff_ends - world.now))
        self._check_memory()
        sent, status_writes = len(world.requests), world.status_writes
        self._before_new_leader()
        world.restart()
        self.wait(1.5)
        if world.requests[sent:] or world.status_writes != status_writes:
            raise Violation("a restart writes nothing", world.requests[sent:] or "a status")
        scenario.put_books(scenario.books["quiet"]._replace(text="v9"))
        if (verbs := world.run(POLL_SECONDS + 1)) != ["update"]:
            raise Violation("one change is one write", verbs)
        if self._mistakes() != self._mistakes_before:
            raise Violation("there is no internal error, and no repair by a resync", "see the log")

    def _end_faults(self):
        scenario = self.scenario
        self.policy = self.write_fault = None
        if self._is_status_failing:
            self.toggle_status_writes(0)
        self.mend_watches(0)
        scenario.set_second_down(False)
        unwanted = [RAISES, JUNK] if self._waits_for_refused else [RAISES, JUNK, FORBIDDEN]
        books = [each for each in scenario.books.values() if each.text in unwanted]
        scenario.put_books(*(each._replace(text="v1") for each in books))
        for owner in TROUBLED:
            scenario.set_outage(owner, None)
            self._annotate(owner, "slicekit.dev/paused", None)
            if scenario.owners[owner].mode == "failing":
                scenario.set_owner(owner, mode="on")

    def _unconverged(self, owner):
        """What is not yet as it should be, if anything."""
        scenario, mode = self.scenario, self.scenario.owners[owner].mode
        children = [child["metadata"] for _, child in self._children(owner)]
        stored = scenario.stored_owner(owner)
        status, metadata = stored.get("status", {}), stored["metadata"]
        if mode != "on":
            # One that has lost its reference is no longer the owner's to delete.
            children = [each for each in children if each["ownerReferences"]]
            expected = "Withdrawn" if mode == "withdrawn" else None
            return children or (self._ready(owner).get("reason") != expected and status)
        if not self.checker.is_right(owner):
            return self.checker.differences(owner) or "an item is stored twice"
        marks = {
            (c["labels"]["colour"], *(r["uid"] for r in c["ownerReferences"])) for c in children
        }
        if marks - {(stored["spec"]["colour"], metadata["uid"])}:
            return marks
        skipped = sum(each.text == MALFORMED for each in scenario.books_of(owner))
        reason = "ItemSkipped" if skipped else "Published"
        shape = scenario.layout.shapes[0]
        if not children and shape.keep_empty and shape.kind.name == "Peer":
            reason = "NoPlaceholder"  # Only items say what its header is.
        conflicts = scenario.count_conflicts(owner)
        more = re.search(r"and (\d+) more", self._ready(owner).get("message", ""))
        if more and int(more[1]) >= skipped + conflicts + (reason == "NoPlaceholder"):
            return self._ready(owner)  # A last good value is still refused.
        expected = {
            "reason": "ItemConflict" if conflicts else reason,
            "items": self.checker.count(owner),
            "slices": len(children),
            "observedGeneration": metadata["generation"],
        }
        said = {**status, **self._ready(owner)}
        return not expected.items() <= said.items() and f"it says {said}, not {expected}"

    # The faults' workings.

    def _admit(self, plural, obj):
        if not self.policy or obj["metadata"].get("labels", {}).get("owner") not in TROUBLED:
            return obj
        is_new = key_of(obj) not in self.world.store.objects[plural]
        if self.policy == "everything" or (self.policy == "quota" and is_new):
            raise failure(403, self.policy)
        if self.policy == "item" and FORBIDDEN in str(self.scenario.layout.read(obj)):
            raise failure(422, "a forbidden item")
        return obj

    def _intercept(self, request):
        if request.is_status:
            return failure(500) if self._is_status_failing else None
        if self.write_fault:
            outcome, methods, owners = self.write_fault
            if request.method in methods and owner_of(request, self.world.store) in owners:
                return outcome
        return None

    def _error_for(self, request):
        outcome = self._intercept(request)
        return failure(504) if outcome == HANG else outcome

    def _links(self):
        clients = (client for each in self.world.processes for client in each.clients.values())
        return [client.links[plural] for client in clients for plural in sorted(client.links)]

    def _review_faults(self):
        checker, clients = self.checker, self.world.leader.clients
        links = [link for client in clients.values() for link in client.links.values()]
        checker.excuse(calm=_LONGEST_BACKOFF if checker.is_disturbed else None)
        checker.is_disturbed = any(link.error or not link.events for link in links)
        checker.is_blind = (
            self._is_status_failing
            or clients[""].links[self.scenario.plural].error is not None
            or any(not link.events for link in links)
        )
        if checker.is_disturbed:
            checker.allow_any_loss()

    def _before_new_leader(self):
        """It has its own 5 s, and its predecessor's writes may land late."""
        self.checker.excuse(ready=0.5, calm=0.5)
        if any(flight.outcome is None for flight in self.world.flights):
            self.checker.allow_any_loss()

    def _until_in_flight(self, number):
        self.put_book(number)
        for _ in range(6):
            if not self.world.flights:
                self.wait(self.world.latency)

    def _is_quiet(self):
        has_fault = self.checker.is_blind or self.checker.is_disturbed or self.write_fault
        is_idle = self.world.loop.call(self.world.leader.manager.is_idle)
        is_heard = all(link.events and not link.error for link in self._links())
        return is_idle and is_heard and not has_fault and not self.scenario.outages

    def _check_memory(self):
        """A resync keeps its list of owners until its round is over."""
        since = self.world.now - 1.5 * self.world.settings.resync_seconds
        self.checker.check_memory(name for name, time in self._departed.items() if time > since)

    def _is_source_failing(self, owner):
        has_bad_book = any(each.text in BAD_TEXTS for each in self.scenario.books_of(owner))
        return has_bad_book or self.scenario.owners[owner].mode == "failing"

    def _delete_owner(self, name, *, is_collected):
        self.world.store.delete(self.scenario.plural, self.scenario.key_of(name))
        if is_collected:
            self._collect_garbage()

    def _delete_unadopted(self):
        """A Service that has neither a reference nor an item is left for a person to delete."""
        for key, child in list(self.world.store.objects["services"].items()):
            metadata = child["metadata"]
            owner = metadata["labels"]["owner"]
            if not metadata["ownerReferences"] and metadata["name"] not in self.scenario.desired(
                owner
            ):
                self.checker.allow_any_loss()
                self.world.store.delete("services", key)

    def _collect_garbage(self):
        store = self.world.store
        uids = {each["metadata"]["uid"] for each in store.objects[self.scenario.plural].values()}
        for plural, child in self._children():
            if any(each["uid"] not in uids for each in child["metadata"]["ownerReferences"]):
                self.checker.allow_any_loss()
                store.delete(plural, key_of(child))

    def _annotate(self, owner, key, value):
        annotations = self.scenario.owners[owner].annotations | {key: value}
        self.scenario.set_owner(owner, annotations={k: v for k, v in annotations.items() if v})

    def _books_of(self, number):
        return self.scenario.books_of(_owner(number))

    def _children(self, owner=None):
        return [
            (shape.kind.plural, child)
            for shape in self.scenario.layout.shapes
            for child in self.world.store.objects[shape.kind.plural].values()
            if owner in (None, child["metadata"]["labels"]["owner"])
        ]

    def _ready(self, owner):
        conditions = self.scenario.stored_owner(owner).get("status", {}).get("conditions", ())
        return next((each for each in conditions if each["type"] == "Ready"), {})

    def _mistakes(self):
        metric = self.world.metric
        return metric("resync_repairs_total") + metric("errors_total", cause="internal")


def _owner(number):
    return TROUBLED[number % 2]


def _book(title, text, group=0):
    return Book(f"b{title}", title, _owner(title), text, group)


def _pick(choices, number):
    return choices[number % len(choices)] if choices else None


WEIGHTS = {
    "put_book": 14,
    "put_many": 4,
    "remove_book": 6,
    "empty": 2,
    "toggle_calm_book": 2,
    "toggle_second": 3,
    "spoil": 2,
    "duplicate": 3,
    "lose_data": 3,
    "restore_data": 2,
    "allow_drop": 0.3,
    "restore_owner": 1,
    "regroup": 2,
    "relabel": 3,
    "churn": 2,
    "change_calm": 8,
    "pass_names": 2,
    "edit_note": 3,
    "new_edition": 1,
    "edit_owner": 3,
    "set_mode": 4,
    "toggle_pause": 2,
    "recreate_owner": 2,
    "tamper": 5,
    "toggle_source": 2,
    "toggle_policy": 5,
    "toggle_writes": 4,
    "toggle_status_writes": 0.3,
    "break_watch": 2,
    "mend_watches": 5,
    "expire_watch": 3,
    "delay_watch": 3,
    "set_latency": 2,
    "lose": 5,
    "new_leader": 3,
    "downtime": 2,
}
_PAUSES = {0: 4, 0.002: 2, 0.01: 2, 0.1: 3, 0.5: 3, 2: 2, 11: 1.5}


def random_steps(seed, length=25):
    chance = random.Random(f"steps {seed}")
    names = chance.choices(list(WEIGHTS), list(WEIGHTS.values()), k=length)
    pauses = chance.choices(list(_PAUSES), list(_PAUSES.values()), k=length)
    return [
        (name, chance.randrange(10_000), pause) for name, pause in zip(names, pauses, strict=True)
    ]


def replay(seed, steps):
    history = History(seed)
    with closing(history.world):
        history.wait(history.head_start)
        for name, number, seconds in steps:
            getattr(history, name)(number)
            history.wait(seconds)
        history.finish()


def broken_promise(seed, steps):
    """The first that the history breaks, or None."""
    try:
        replay(seed, steps)
    except Exception as error:
        return getattr(error, "promise", str(error).partition(":")[0])
    return None


def shorten(seed, steps):
    """Leaves out every step that the failure does not need."""
    promise = broken_promise(seed, steps)
    for position in reversed(range(len(steps) if promise else 0)):
        if broken_promise(seed, shorter := steps[:position] + steps[position + 1 :]) == promise:
            steps = shorter
    return steps


def check_history(seed):
    """If it fails, the error's notes give the shortest steps that do, ready for `replay`."""
    steps = random_steps(seed)
    try:
        replay(seed, steps)
    except Exception as error:
        scenario = Scenario(random.Random(seed))
        scenario.world.close()
        error.add_note(f"{scenario}\nreplay({seed}, {shorten(seed, steps)})")
        raise
