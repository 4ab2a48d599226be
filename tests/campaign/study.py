"""A notebook with source cells and a parameter, and the server on loopback that it asks."""

import re
import threading
from itertools import count

from support.servers.web_server import WebServer, request_in

from .ledger import STUDY, Replay, Sweep

BODY_BYTES = 400_000
_FILE = "study.bin"
_GET = """\
import urllib.request as web
body = web.urlopen('{url}/data').read()
ticket = int(body[:12])
with open('{file}', 'wb') as file: file.write(body)
print('got', ticket)"""
_SHOW = """\
with open('{file}', 'rb') as kept: print('has', ticket, int(body[:12]), kept.read() == body)
# {turn}"""
_FIT = "turn = int(web.urlopen(f'{url}/fit/{{n}}').read())\nscore = [n, ticket]"
_ENDED = ("ok", "error", "timed_out", "kernel_died", "interrupted")


class _Server(WebServer):
    """No two answers are the same, so each shows which request it came from."""

    def __init__(self):
        super().__init__()
        self._tickets, self.given = count(1), []
        self._skips, self.is_holding, self._may_go = None, threading.Event(), threading.Event()

    def answer(self, target, headers):
        self.given.append((target, ticket := next(self._tickets)))
        if self._skips is not None and not next(self._skips, False):
            self.is_holding.set()
            self._may_go.wait()
        return 200, {}, (b"%12d" % ticket).ljust(BODY_BYTES if target == "/data" else 0)

    def hold(self, after=0):
        self._may_go.clear()
        self.is_holding.clear()
        self._skips = iter([True] * after)

    def release(self):
        self._skips = None
        self._may_go.set()

    def tickets_for(self, target):
        return [ticket for asked, ticket in self.given if asked == target]


class Study:
    """What it finds goes into the ledger, for the checks to judge."""

    def __init__(self, site, connection, ledger):
        self._site, self._connection, self._ledger = site, connection, ledger
        self.server, self._turns = _Server(), count(1)
        self.call("open_workspace")
        self.call("run_code", cell="settings", code="n = 0")
        get = _GET.format(url=self.server.url, file=_FILE)
        refused = self.call("run_code", cell="get", code=get)
        site.command("approve", request_in(refused.text), "--always")
        cells = {"show": "", "fit": _FIT.format(url=self.server.url)}
        edits = [{"op": "insert", "cell": cell, "source": text} for cell, text in cells.items()]
        self.call("edit_cells", edits=edits)
        # What the snapshot has, if a reply has said that one is kept.
        self.kept = None
        self.fetch()
        self.replay()

    def call(self, tool, **arguments):
        waits = {} if tool in ("edit_cells", "read_notebook") else {"wait": 50}
        return self._connection.call(tool, workspace=STUDY, **{**waits, **arguments})

    def _until_ok(self, tool, **arguments):
        """The first call may be the one that finds out what has died."""
        for _ in range(3):
            if (answer := self.call(tool, **arguments)).status == "ok":
                return answer
        raise AssertionError(f"{STUDY} does not work again: {answer}")

    @property
    def manifest(self):
        return next(each for each in self._site.manifests() if each["name"] == STUDY)

    def fetch(self):
        answer = self.call("run_cells", cells=["get"])
        is_kept = answer.status == "ok" and "is kept (" in answer.text
        self.kept = self.server.tickets_for("/data")[-1] if is_kept else None

    def forget(self):
        """Takes away all that the source brought in, so that a refresh has to bring it back."""
        self._until_ok("run_code", code="body = ticket = None", scratch=True)
        (self._site.root / _FILE).unlink(missing_ok=True)
        show = _SHOW.format(file=_FILE, turn=next(self._turns))
        self._until_ok("edit_cells", edits=[{"op": "update", "cell": "show", "source": show}])

    def replay(self):
        self.forget()
        refreshed = self._until_ok("run_cells").text
        shown = self.call("read_notebook", cell="get").text
        found = re.search(r"has (\d+) (\d+) (\w+)", refreshed)
        told = re.search(r"got (\d+)", shown)
        tickets = [int(found[1]), int(found[2]), told and int(told[1])]
        latest = self.server.tickets_for("/data")[-1]
        self._ledger.replays.append(Replay(self.kept, latest, tickets, found[3] == "True"))
        self.kept = tickets[0]

    def start_variants(self, values):
        """With values that no earlier run has had. Gives the run's id."""
        variants = [{"n": n} for n in values]
        answer = self.call("run_variants", variants=variants, metrics=["score", "turn"], wait=0)
        assert answer.status in ("running", "ok"), answer
        return answer.facts["run"]

    def ended_variants(self, run):
        rows = self.call("wait_for_run", run=run, wait=0).facts.get("variants", [])
        return [row for row in rows if row["status"] in _ENDED]

    def finish_variants(self, run, values, earlier=(), restarts=0, may_fail=0):
        answer = self.call("wait_for_run", run=run)
        while answer.status == "running":
            answer = self.call("wait_for_run", run=run)
        turns = {n: self.server.tickets_for(f"/fit/{n}") for n in values}
        rows = answer.facts.get("variants", [])
        self._ledger.sweeps.append(Sweep(self.kept, turns, rows, earlier, restarts, may_fail))
