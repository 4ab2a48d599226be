"""The promises. Each check yields what is wrong, and nothing if its promise holds."""

import hashlib
import json
import os
import re
import sqlite3
from collections import Counter
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import psutil
from support.harness import read_valid

from cellwright.store.blobs import holding_blobs

from .fleets import marks_under
from .ledger import STUDY

_SPARES_FOLDER = re.compile(r"/workspaces/([0-9a-f]{12})/")


def _sha256(text):
    return None if text is None else hashlib.sha256(text.encode()).hexdigest()


class Checks:
    def __init__(self, campaign):
        self._campaign = campaign
        self._site, self._ledger = campaign.site, campaign.ledger
        self._connection = campaign.inspector
        # By name, as a machine's files may be copied back, or be lost with it.
        self._marks = set()
        # The workspaces to look at.
        self.workspaces = []

    def acknowledged_changes_are_there(self):
        for workspace in self.workspaces:
            message = self._connection.request("resources/read", uri=f"notebook://{workspace.name}")
            if "result" not in message:
                yield f"{workspace.name} cannot be read: {message}"
                continue
            cells = json.loads(message["result"]["contents"][0]["text"])["cells"]
            stored = {cell["id"]: cell["source_hash"] for cell in cells}
            for cell in stored.keys() - workspace.cells.keys():
                yield f"{workspace.name} has {cell}, which nobody wrote"
            for cell, possible in workspace.cells.items():
                # From now on, what has been seen counts as acknowledged.
                if found := [each for each in possible if _sha256(each.text) == stored.get(cell)]:
                    workspace.cells[cell] = found[:1]
                else:
                    yield f"{cell} of {workspace.name} is {stored.get(cell)}, none of {possible}"
            for path, possible in workspace.files.items():
                answer = self._connection.call("read_file", workspace=workspace.name, path=path)
                if not any(
                    each.text in answer.text if each.text else answer.error == "not_found"
                    for each in possible
                ):
                    yield f"{path} of {workspace.name} gives {answer}, and none of {possible}"

    def notebook_files_have_them_too(self):
        for workspace in self.workspaces:
            try:
                notebook = json.loads((self._site.notebooks / workspace.file_name).read_text())
            except (OSError, ValueError) as error:
                yield f"{workspace.name}.ipynb: {error}"
                continue
            cells = {cell["id"]: cell for cell in notebook["cells"]}
            for name, (expected, *_) in workspace.cells.items():
                cell = cells.get(name)
                if (cell and "".join(cell["source"])) != expected.text or (
                    cell and expected.shown not in printed(cell)
                ):
                    yield f"{name} in {workspace.name}.ipynb is {str(cell)[:600]}, not {expected}"

    def no_cell_shows_anothers_result(self):
        """Unless it is marked as stale, as after an edit."""
        for workspace in self.workspaces:
            notebook = json.loads((self._site.notebooks / workspace.file_name).read_text())
            for cell in notebook["cells"]:
                tokens = re.findall(r"result of (\w+)", printed(cell))
                is_marked = "stale" in cell["metadata"].get("cellwright", {})
                if not is_marked and any(repr(t) not in "".join(cell["source"]) for t in tokens):
                    yield f"{workspace.file_name} has {str(cell)[:600]}"

    def what_git_left_stays(self):
        for path, content in self._ledger.left_by_git.items():
            if (path.read_bytes() if path.exists() else None) != content:
                yield f"{path.name} was written, though nobody has changed it"

    def sources_give_what_was_kept(self):
        """The server is not asked again for what is kept, and no two values disagree."""
        for replay in self._ledger.replays:
            is_kept = replay.kept in (None, replay.latest) and replay.kept in (
                None,
                *replay.tickets,
            )
            if not (is_kept and len(set(replay.tickets)) == 1 and replay.is_file_right):
                yield str(replay)

    def each_variant_has_one_right_result(self):
        for sweep in self._ledger.sweeps:
            if [row["parameters"]["n"] for row in sweep.rows] != list(sweep.turns):
                yield f"The rows are not one for each variant: {sweep}"
                continue
            if sum(row["status"] != "ok" for row in sweep.rows) > sweep.may_fail:
                yield f"Too many variants have no result: {sweep}"
            yield from (f"{row} has changed" for row in sweep.earlier if row not in sweep.rows)
            for row, (value, turns) in zip(sweep.rows, sweep.turns.items(), strict=True):
                if len(turns) > 1 + (0 if row in sweep.earlier else sweep.restarts):
                    yield f"The variant {value} ran {len(turns)} times: {sweep}"
                right = {"score": [value, sweep.ticket], "turn": turns and turns[-1]}
                if (row.get("metrics") or None) != (right if row["status"] == "ok" else None):
                    yield f"{row} should have {right}, or else nothing"

    def no_cell_ran_twice(self):
        self._marks |= marks_under(self._site.home / "workspaces") | marks_under(self._site.root)
        self._marks |= self._site.fleet.marks() if self._site.fleet else set()
        times = Counter(mark.split("-")[1] for mark in self._marks)
        for token, (least, most) in self._ledger.runs.items():
            if not least <= times[token] <= most:
                yield f"{token} ran {times[token]} times, not {least} to {most}"

    def old_bytes_are_safe(self):
        """Each original is whole, or is once the run that changed it has been undone."""
        for workspace in self.workspaces:
            whole = []
            for path, content in workspace.originals.items():
                file, answer = self._site.root / path, None
                if not (file.exists() and file.read_bytes() == content):
                    answer = self._undo(workspace, path)
                if file.exists() and file.read_bytes() == content:
                    whole.append(path)
                else:
                    yield f"{path} of {workspace.name} is lost: {answer}"
            # Only now, or it would be a later change that stops the undo of the run's other files.
            for path in whole:
                (self._site.root / path).unlink()
                del workspace.originals[path]

    def _undo(self, workspace, path):
        # Any undo first takes in what a full disk has kept out of the store.
        self._connection.call("undo_run", workspace=workspace.name, run="none")
        with self._site.store() as store:
            query = "SELECT run FROM file_changes WHERE path = ? ORDER BY id"
            row = store.execute(query, [json.dumps(path)]).fetchone()
        return row and self._connection.call("undo_run", workspace=workspace.name, run=f"r{row[0]}")

    def every_notebook_validates(self):
        for path in self._site.notebooks.iterdir():
            with suppress(FileNotFoundError):
                status = path.stat()
                if path.suffix != ".ipynb":
                    yield f"{path.name} was left beside the notebooks"
                elif error := _error_in(path, status.st_ino, status.st_mtime_ns):
                    yield f"{path.name}: {error}"

    def no_temporary_file_is_left(self):
        names = os.listdir(self._site.root)
        yield from (f"{name} is in the project" for name in names if name.endswith(".tmp"))

    def the_store_is_sound(self):
        with holding_blobs(self._site.home):
            yield from self._damage_in_the_store()

    def _damage_in_the_store(self):
        try:
            with self._site.store() as store:
                verdicts = store.execute("PRAGMA integrity_check").fetchall()
                yield from (verdict for (verdict,) in verdicts if verdict != "ok")
                yield from map(str, store.execute("PRAGMA foreign_key_check").fetchall())
                blobs = store.execute("SELECT blob FROM outputs WHERE blob NOT NULL").fetchall()
        except sqlite3.DatabaseError as error:
            yield f"The store: {error}"
            return
        present = set(os.listdir(self._site.home / "blobs"))
        yield from (f"The blob {blob} is missing" for (blob,) in blobs if blob not in present)

    def no_process_has_leaked(self):
        """The namespace holds only what the campaign has caused, so each process needs a reason."""
        site, daemon = self._site, self._site.daemon()
        relays = {
            connection.relay.process.pid
            for connection in self._campaign.connections
            if connection.relay
        }
        accounted = site.own_pids | relays | {daemon and daemon.pid}
        kernels = [manifest["kernel"] or {} for manifest in site.open_manifests()]
        owned = [str(Path(k["connection"]["ip"]).parent) for k in kernels if "connection" in k]
        owned += site.fleet.process_folders() if site.fleet else []
        everyone = psutil.process_iter(["cmdline", "ppid", "status"])
        living = [each for each in everyone if each.info["status"] != psutil.STATUS_ZOMBIE]
        commands = {each.pid: " ".join(each.info["cmdline"] or ()) for each in living}
        unexplained = {each.pid: each.info["ppid"] for each in living if each.pid not in accounted}
        tops = [pid for pid, parent in unexplained.items() if parent not in unexplained]
        orphans = [pid for pid in tops if not any(folder in commands[pid] for folder in owned)]
        # The daemon may have one spare kernel, in a folder that no workspace has ever had.
        taken = {manifest["folder"] for manifest in site.manifests()}
        children = [pid for pid in orphans if daemon and unexplained[pid] == daemon.pid]
        extra = [pid for pid in children if set(_SPARES_FOLDER.findall(commands[pid])) - taken]
        for pid in set(orphans) - set(extra[:1]):
            yield f"Process {pid} belongs to nothing: {commands[pid][-400:]}"

    def no_vm_or_pod_has_leaked(self):
        held = json.dumps([manifest["machine"] for manifest in self._site.open_manifests()])
        for name in self._site.fleet.names():
            if name not in held:
                yield f"{name} belongs to no open workspace"

    def only_current_workspaces_are_open(self):
        found = {manifest["name"] for manifest in self._site.open_manifests()} - {STUDY}
        if found != (expected := {workspace.name for workspace in self._ledger.current}):
            yield f"The open workspaces are {sorted(found)}, not {sorted(expected)}"

    def no_sandbox_was_given_up(self):
        first, *later = sorted(self._site.manifests(), key=lambda manifest: manifest["created"])
        for manifest in later:
            for shortfall in set(manifest["shortfalls"]) - set(first["shortfalls"]):
                yield f"{manifest['name']}: {shortfall}"

    def no_client_saw_a_crash(self):
        yield from self._ledger.crashes

    def no_crash_was_logged(self):
        log = (self._site.home / "daemon.log").read_text(errors="replace")
        yield from re.findall(r"Traceback .*\n(?: .*\n)*.*", log)


def for_site(site):
    every = [check for name, check in vars(Checks).items() if not name.startswith("_")]
    only_local = (
        *(Checks.old_bytes_are_safe, Checks.what_git_left_stays),
        *(Checks.sources_give_what_was_kept, Checks.each_variant_has_one_right_result),
    )
    elsewhere = only_local if site.fleet else (Checks.no_vm_or_pod_has_leaked,)
    return [check for check in every if check not in elsewhere]


def printed(cell):
    return "".join("".join(output.get("text", "")) for output in cell["outputs"])


@lru_cache(maxsize=4096)
def _error_in(path, *_version):
    try:
        read_valid(path)
    except FileNotFoundError:
        raise
    except Exception as error:
        return repr(error)[:300]
    return None
