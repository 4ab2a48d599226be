"""One round after another: start the clients, strike, let things settle, and check."""

import os
import random
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor, wait

from . import checks
from .clients import Client, Desk, Line
from .faults import IN_A_MOVE
from .ledger import Ledger

_MOVE_CHANCE = {"local": 0.2, "colab": 0.1, "kubernetes": 0.1}
# No speed test: it is only ever reached by something that has hung.
_PATIENCE_SECONDS = int(os.environ.get("PATIENCE", 180))
# Longer than the daemon waits to write a notebook, so that a write meets a fault that lasts.
_LEAST_FAULT_SECONDS = 0.5


class Broken(Exception):
    """A promise was not kept."""


class Scene:
    """What a fault has to work with."""

    def __init__(self, campaign, number, work):
        self.stage, self.clients = campaign.stage, campaign.clients
        self.inspector = campaign.inspector
        self._campaign = campaign
        self.number, self.random = number, random.Random(f"{campaign.seed} fault {number}")
        # Those that had a notebook on disk when the round began.
        self.books = campaign.ledger.current
        self._work, self.has_struck = work, threading.Event()
        # Set if a machine's disk is taken, and with it the marks that nobody has counted.
        self.loses_marks = False

    def require_old_bytes(self):
        """That also clears the originals away."""
        self._campaign.checks.books = self.books
        self._campaign.require(checks.Checks.old_bytes_are_safe)

    def is_over(self):
        return all(future.done() for future in self._work)

    def let_them_work(self):
        self.has_struck.set()
        time.sleep(_LEAST_FAULT_SECONDS)
        self.await_clients()

    def await_clients(self):
        self.has_struck.set()
        if wait(self._work, _PATIENCE_SECONDS).not_done:
            raise Broken("A call was never answered")
        for future in self._work:
            future.result()


class Campaign:
    def __init__(self, stage, seed, kinds):
        self.stage, self.seed, self._kinds = stage, seed, kinds
        self.ledger, self.transcript = Ledger(), []
        self._random = random.Random(seed)
        self.lines = [Line(stage, self.ledger, self.transcript) for _ in range(4)]
        self.inspector = self.lines[3]
        shared, single = Desk(self.ledger.new_book()), Desk(self.ledger.new_book())
        self.clients = [
            Client(name, line, desk, self)
            for name, line, desk in zip("abd", self.lines, (shared, shared, single), strict=False)
        ]
        self.checks = checks.Checks(self)
        self.tallies = defaultdict(Counter)
        self._threads = ThreadPoolExecutor(len(self.clients))

    def faults(self, count):
        """Shuffled decks, so that even a short campaign has every kind."""
        kinds = self._kinds
        decks = [self._random.sample(kinds, len(kinds)) for _ in range(0, count, len(kinds))]
        return [fault for deck in decks for fault in deck][:count]

    def play(self, number, fault):
        self.transcript.append(f"--- fault {number}: {fault.__name__}")
        pick, books, work = self._random, self.ledger.current, []
        earlier_runs = set(self.ledger.runs)
        scene, lead = Scene(self, number, work), pick.choice(self.clients)
        moves_on = pick.random() < _MOVE_CHANCE[self.stage.runtime] or fault in IN_A_MOVE
        for client in self.clients:
            while client.calls_begun.acquire(blocking=False):
                pass
            terms = f"{self.seed} {number}", scene.has_struck, moves_on and client is lead
            work.append(self._threads.submit(client.work, *terms))
        if fault not in IN_A_MOVE:
            # In a move, the second call starts a kernel, which takes a while.
            calls = pick.randint(1, 2 if moves_on else 3)
            for _ in range(calls):
                lead.calls_begun.acquire(timeout=_PATIENCE_SECONDS)
            time.sleep(pick.random() * (0.5 if moves_on and calls == 2 else 0.04))
        fault(scene)
        scene.await_clients()
        for token in self.ledger.runs.keys() - earlier_runs if scene.loses_marks else ():
            self.ledger.runs[token] = (0, self.ledger.runs[token][1])
        self.tallies[fault.__name__]["faults"] += 1
        for client in self.clients:
            self.tallies[fault.__name__] += client.tally
            client.tally.clear()
        self.check([*books, *(book for book in self.ledger.current if book not in books)])

    def check(self, books):
        for book in books:
            self._settle(book)
        self.checks.books = books
        for check in checks.for_stage(self.stage):
            self.require(check)

    def require(self, check):
        """A file is written, and a machine released, a moment after the reply."""
        deadline, pause = time.monotonic() + _PATIENCE_SECONDS / 3, 0.1
        while problems := list(check(self.checks)):
            if time.monotonic() > deadline:
                raise Broken("\n".join([f"It is not so that {check.__name__}:", *problems[:10]]))
            time.sleep(pause := min(pause * 1.5, 2))

    def _settle(self, book):
        """Finish what a client was cut off in. Code that runs shows that the queue is empty."""
        if not book.is_opened:
            self._insist("open_workspace", workspace=book.name, runtime=self.stage.runtime)
        if not book.is_retired:
            self._insist("run_code", workspace=book.name, code="pass", scratch=True)
        elif not book.is_closed:
            self._insist("close_workspace", workspace=book.name)
        book.is_opened, book.is_closed = True, book.is_retired

    def _insist(self, tool, **arguments):
        """The first call may be the one that finds out what has died."""
        for _ in range(3):
            if (answer := self.inspector.call(tool, wait=50, **arguments)).status == "ok":
                return
        raise Broken(f"{arguments['workspace']} does not work again: {answer}")

    def finish(self):
        """Everything is looked at once more by a new daemon, and then nothing may be left."""
        for book in self.ledger.books:
            book.is_retired = book.is_closed = True
        self._shut_down()
        self.check(self.ledger.books)
        self._shut_down()
        self.require(checks.Checks.no_process_has_leaked)

    def _shut_down(self):
        for line in self.lines:
            line.hang_up()
        self.stage.command("shutdown")
