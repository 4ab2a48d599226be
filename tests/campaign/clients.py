"""Agents that work at random, each through a relay of its own, and write down what they hear."""

import json
import random
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

from support.harness import BareClient

from .ledger import ABSENT, CellChange, Content, Outcome, note

_STEPS_AFTER_THE_FAULT, _MOST_STEPS = 2, 30
# Each run leaves an empty file, which a full disk still has room for.
_MARK = "import os, time; open(f'ran-{token}-{{os.urandom(6).hex()}}', 'w').close()\n"
_BODIES = (
    "",
    "for n in range(5): print(n, flush=True); time.sleep(0.03)\n",
    # Large enough for the blob store.
    "display({'text/html': os.urandom(10_000).hex(), 'text/plain': 'a table'}, raw=True)\n",
)
_DESTRUCTIONS = (
    ("run_code", "code", "open({!r}, 'w').close()"),
    ("run_code", "code", "with open({!r}, 'r+') as file: file.write('new')"),
    ("run_code", "code", "import os; os.remove({!r})"),
    ("run_shell", "command", "echo new > {}"),
    ("run_shell", "command", "rm {}"),
    ("write_file", "path", "{}"),
    ("remove_file", "path", "{}"),
)


@dataclass
class Answer:
    status: str
    error: str | None = None
    text: str = ""
    facts: dict = field(default_factory=dict, repr=False)

    @property
    def outcome(self):
        if self.error == "runtime_lost" or self.status == "relay_died":
            return Outcome.UNKNOWN
        return Outcome.REFUSED if self.status == "refused" else Outcome.DONE


class Connection:
    """A client that starts another relay when its own has died."""

    def __init__(self, site, ledger, transcript):
        self._site, self._ledger, self._transcript = site, ledger, transcript
        self.relay = None

    def request(self, method, **params):
        """None if the relay died."""
        try:
            self.relay = self.relay or BareClient(self._site)
            self.relay.send(1, method, **params)
            message = self.relay.receive()
        except (BrokenPipeError, json.JSONDecodeError):
            self.disconnect()
            return None
        text = json.dumps(message)
        # Once its watcher is killed, a kernel's calls fail, and IPython may print that in time.
        has_traceback = "Traceback" in text and "its file watcher ended" not in text
        if "Cellwright itself failed" in text or has_traceback:
            self._ledger.crashes.append(text)
        return message

    def call(self, tool, **arguments):
        answer, begun = Answer("relay_died"), time.monotonic()
        if message := self.request("tools/call", name=tool, arguments=arguments):
            if "result" not in message:
                self._ledger.crashes.append(json.dumps(message))
                return answer
            facts, text = message["result"]["_meta"]["cellwright"], message["result"]["content"][0]
            answer = Answer(facts["status"], facts.get("error"), text["text"], facts)
        times = f"{begun:.3f} to {time.monotonic():.3f}"
        self._transcript.append(f"{times}: {tool} {json.dumps(arguments)}\n    {answer}")
        return answer

    def disconnect(self):
        if self.relay:
            with suppress(BrokenPipeError):
                self.relay.__exit__()
        self.relay = None


@dataclass
class Assignment:
    """The workspace that one client, or several, are working in."""

    workspace: object


class Client:
    def __init__(self, name, connection, assignment, campaign):
        self.name, self.connection, self._assignment = name, connection, assignment
        self._ledger, self._runtime = campaign.ledger, campaign.site.runtime
        self._root = campaign.site.root
        self._tokens = 0
        self.calls_begun = threading.Semaphore(0)
        self.tally = Counter()

    def work(self, seed, was_injected, moves_on):
        """Until a little after the fault, so that even one that is slow to come meets work."""
        self._random, steps_left = random.Random(f"{seed} {self.name}"), _STEPS_AFTER_THE_FAULT
        actions = [self._add_cell] * 4 + [self._edit] * 3 + [self._replace_cell]
        actions += [self._scratch, self._shell, self._write_file]
        actions += [self._destroy] * 3 * (self._runtime == "local")
        for step in range(_MOST_STEPS):
            if (steps_left := steps_left - was_injected.is_set()) < 0:
                return
            self._tokens += 1
            action = self._move_on if moves_on and step == 0 else self._random.choice(actions)
            action(self._assignment.workspace, f"{self.name}{self._tokens}")

    def _change(self, workspace, tool, token, **arguments):
        """Half of the calls can be repeated safely, and are if they are cut off."""
        arguments["workspace"] = workspace.name
        if self._random.random() < 0.5:
            arguments["request_id"] = token
        self.calls_begun.release()
        self._begun = time.monotonic()
        answer = self.connection.call(tool, **arguments)
        self.tally["calls"] += 1
        if answer.outcome is Outcome.UNKNOWN and "request_id" in arguments:
            again = self.connection.call(tool, **arguments)
            answer = again if again.outcome is Outcome.DONE else answer
        self.tally[answer.outcome.value] += 1
        self.tally["of those, not ok"] += answer.outcome is Outcome.DONE and answer.status != "ok"
        return answer

    def _note_cell(self, workspace, cell, content, outcome):
        workspace.note_change(CellChange(cell, content, outcome, self._begun, time.monotonic()))

    def _run(self, workspace, tool, token, **arguments):
        self._ledger.runs[token] = (0, 1)
        answer = self._change(workspace, tool, token, timeout=30, **arguments)
        if answer.outcome is Outcome.REFUSED:
            self._ledger.runs[token] = (0, 0)
        elif answer.status == "ok":
            self._ledger.runs[token] = (1, 1)
        return answer

    def _code(self, token):
        body = self._random.choice(_BODIES)
        return f"{_MARK.format(token=token)}{body}print('result', 'of', {token!r})"

    def _add_cell(self, workspace, token, cell=None):
        code, result = self._code(token), f"result of {token}"
        answer = self._run(workspace, "run_code", token, code=code, cell=cell or token)
        shown = result * (result in answer.text)
        self._note_cell(workspace, cell or token, Content(code, shown), answer.outcome)

    def _replace_cell(self, workspace, token):
        self._add_cell(workspace, token, self._one_of_mine(workspace))

    def _scratch(self, workspace, token):
        self._run(workspace, "run_code", token, code=self._code(token), scratch=True)

    def _shell(self, workspace, token):
        self._run(
            workspace, "run_shell", token, command=f": > ran-{token}-$(date +%s%N) && sleep 0.1"
        )

    def _edit(self, workspace, token):
        changes = {token: Content(f"{token} = 'new'")}
        edits = [{"op": "insert", "cell": token, "source": changes[token].text}]
        is_deletion = self._random.random() < 0.5
        if (cell := self._one_of_mine(workspace)) and is_deletion:
            changes[cell] = ABSENT
            edits.append({"op": "delete", "cell": cell})
        elif cell:
            changes[cell] = Content(f"{token} = 'changed'")
            edits.append({"op": "update", "cell": cell, "source": changes[cell].text})
        outcome = self._change(workspace, "edit_cells", token, edits=edits).outcome
        for cell, content in changes.items():
            self._note_cell(workspace, cell, content, outcome)

    def _write_file(self, workspace, token):
        path, text = f"{workspace.name}-{self.name}.txt", f"written by {token}."
        outcome = self._change(workspace, "write_file", token, path=path, content=text).outcome
        note(workspace.files, path, Content(text), outcome)

    def _destroy(self, workspace, token):
        path, content = f"original-{token}", self._random.randbytes(100_000)
        tool, argument, form = self._random.choice(_DESTRUCTIONS)
        try:
            (self._root / path).write_bytes(content)
        except OSError:
            return
        workspace.originals[path] = content
        extra = {"run_code": {"scratch": True}, "write_file": {"content": "new"}}.get(tool, {})
        self._change(workspace, tool, token, **{argument: form.format(path)}, **extra)

    def _move_on(self, old, token):
        """Releasing a machine and starting another are where things leak."""
        new = self._ledger.new_workspace()
        old.is_retired, self._assignment.workspace = True, new
        old.is_closed = self._change(old, "close_workspace", token).status == "ok"
        opening = self._change(new, "open_workspace", f"{token}-open", runtime=self._runtime)
        new.is_opened = opening.outcome is Outcome.DONE

    def _one_of_mine(self, workspace):
        cells, place = workspace.settled_cells(self.name), self._random.random()
        return cells[int(place * len(cells))] if cells else None
