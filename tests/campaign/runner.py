"""One round after another: start the clients, inject a fault, let them finish, and check."""

import os
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cached_property

from . import checks
from .catalog import IN_A_MOVE, NOT_IN_A_MOVE
from .clients import Assignment, Client, Connection
from .ledger import Content, Ledger
from .study import Study

_MOVE_CHANCE = {"local": 0.2, "colab": 0.1, "kubernetes": 0.1}
# No speed test: it is only ever reached by something that has hung.
_PATIENCE_SECONDS = int(os.environ.get("PATIENCE", 180))
# Longer than the daemon waits to write a notebook, so that a write meets a fault that lasts.
_LEAST_FAULT_SECONDS = 0.5


class BrokenPromise(Exception):
    """A promise was not kept."""


class Trial:
    """One round of the campaign, as its fault sees it."""

    def __init__(self, campaign, number, work):
        self.site, self.clients = campaign.site, campaign.clients
        self.inspector, self.ledger = campaign.inspector, campaign.ledger
        self._campaign = campaign
        self.number, self.random = number, random.Random(f"{campaign.seed} fault {number}")
        # Those that had a notebook on disk when the round began.
        self.workspaces = campaign.ledger.current
        self._work, self.was_injected = work, threading.Event()
        # Set if a machine's disk is taken, and with it the marks that nobody has counted.
        self.loses_marks = False

    @property
    def study(self):
        return self._campaign.study

    def require(self, check, workspaces=None):
        self._campaign.checks.workspaces = workspaces or self.workspaces
        self._campaign.require(check)

    def check(self):
        self._campaign.check(self.workspaces)

    def add_a_cell(self, workspaces):
        """And waits until the files have it. No client may be at work."""
        for workspace in workspaces:
            cell = f"extra{self.number}_{len(workspace.cells)}"
            edits = [{"op": "insert", "cell": cell, "source": f"{cell} = 1"}]
            answer = self.inspector.call("edit_cells", workspace=workspace.name, edits=edits)
            assert answer.status == "ok", answer
            workspace.cells[cell] = [Content(f"{cell} = 1")]
        self.require(checks.Checks.acknowledged_changes_are_there, workspaces)
        self.require(checks.Checks.notebook_files_have_them_too, workspaces)

    def is_over(self):
        return all(future.done() for future in self._work)

    def let_them_work(self):
        self.was_injected.set()
        time.sleep(_LEAST_FAULT_SECONDS)
        self.await_clients()

    def await_clients(self):
        self.was_injected.set()
        if wait(self._work, _PATIENCE_SECONDS).not_done:
            raise BrokenPromise("A call was never answered")
        for future in self._work:
            future.result()


class Campaign:
    """Three clients, the record of what they were told, and the rounds that they work in."""

    def __init__(self, site, seed, kinds):
        self.site, self.seed, self._kinds = site, seed, kinds
        self.ledger, self.transcript = Ledger(), []
        self._random = random.Random(seed)
        self.connections = [Connection(site, self.ledger, self.transcript) for _ in range(4)]
        self.inspector = self.connections[3]
        shared, single = (
            Assignment(self.ledger.new_workspace()),
            Assignment(self.ledger.new_workspace()),
        )
        self.clients = [
            Client(name, connection, assignment, self)
            for name, connection, assignment in zip(
                "abd", self.connections, (shared, shared, single), strict=False
            )
        ]
        self.checks = checks.Checks(self)
        self._threads = ThreadPoolExecutor(len(self.clients))

    @cached_property
    def study(self):
        return Study(self.site, self.inspector, self.ledger)

    def faults(self, count):
        """Shuffled decks, so that even a short campaign has every kind."""
        kinds = self._kinds
        decks = [self._random.sample(kinds, len(kinds)) for _ in range(0, count, len(kinds))]
        return [fault for deck in decks for fault in deck][:count]

    def run_round(self, number, fault):
        """Gives the counts of the clients' calls."""
        self.transcript.append(f"--- fault {number}: {fault.__name__}")
        pick, workspaces, work = self._random, self.ledger.current, []
        earlier_runs = set(self.ledger.runs)
        trial, lead = Trial(self, number, work), pick.choice(self.clients)
        moves_on = pick.random() < _MOVE_CHANCE[self.site.runtime] or fault in IN_A_MOVE
        moves_on &= fault not in NOT_IN_A_MOVE
        for workspace in workspaces:
            workspace.changes.clear()
        prepared = [fault.preparation(trial)] if hasattr(fault, "preparation") else []
        for client in self.clients:
            while client.calls_begun.acquire(blocking=False):
                pass
            arguments = f"{self.seed} {number}", trial.was_injected, moves_on and client is lead
            work.append(self._threads.submit(client.work, *arguments))
        if fault not in IN_A_MOVE:
            # In a move, the second call starts a kernel, which takes a while.
            calls = pick.randint(1, 2 if moves_on else 3)
            for _ in range(calls):
                lead.calls_begun.acquire(timeout=_PATIENCE_SECONDS)
            time.sleep(pick.random() * (0.5 if moves_on and calls == 2 else 0.04))
        self.transcript.append(f"{time.monotonic():.3f}: the fault begins")
        fault(trial, *prepared)
        trial.await_clients()
        for token in self.ledger.runs.keys() - earlier_runs if trial.loses_marks else ():
            self.ledger.runs[token] = (0, self.ledger.runs[token][1])
        tally = sum((client.tally for client in self.clients), Counter())
        for client in self.clients:
            client.tally.clear()
        self.check(
            [
                *workspaces,
                *(workspace for workspace in self.ledger.current if workspace not in workspaces),
            ]
        )
        return tally

    def check(self, workspaces):
        for workspace in workspaces:
            self._finish_cut_off_calls(workspace)
        self.checks.workspaces = workspaces
        for check in checks.for_site(self.site):
            self.require(check)

    def require(self, check):
        """A file is written, and a machine released, a moment after the reply."""
        deadline, pause = time.monotonic() + _PATIENCE_SECONDS / 3, 0.1
        while problems := list(check(self.checks)):
            if time.monotonic() > deadline:
                raise BrokenPromise(
                    "\n".join([f"It is not so that {check.__name__}:", *problems[:10]])
                )
            time.sleep(pause := min(pause * 1.5, 2))

    def _finish_cut_off_calls(self, workspace):
        """Finish what a client was cut off in. Code that runs shows that the queue is empty."""
        if not workspace.is_opened:
            self._call_until_ok(
                "open_workspace", workspace=workspace.name, runtime=self.site.runtime
            )
        if not workspace.is_retired:
            self._call_until_ok("run_code", workspace=workspace.name, code="pass", scratch=True)
        elif not workspace.is_closed:
            self._call_until_ok("close_workspace", workspace=workspace.name)
        workspace.is_opened, workspace.is_closed = True, workspace.is_retired

    def _call_until_ok(self, tool, **arguments):
        """The first call may be the one that finds out what has died."""
        for _ in range(3):
            if (answer := self.inspector.call(tool, wait=50, **arguments)).status == "ok":
                return
        raise BrokenPromise(f"{arguments['workspace']} does not work again: {answer}")

    def finish(self):
        """Everything is looked at once more by a new daemon, and then nothing may be left."""
        for workspace in self.ledger.workspaces:
            workspace.is_retired = workspace.is_closed = True
        self._shut_down()
        self.check(self.ledger.workspaces)
        self._shut_down()
        self.require(checks.Checks.no_process_has_leaked)

    def _shut_down(self):
        for connection in self.connections:
            connection.disconnect()
        self.site.command("shutdown")
