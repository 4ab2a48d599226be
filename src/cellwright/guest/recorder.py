"""Fills in a clean run's access log, cell by cell, as the daemon calls it."""

from __future__ import annotations

import contextlib
import json
import os
import stat
import sys
import time
from typing import Any

from cellwright.guest import (
    chance,
    conventions,
    folder_use,
    imports,
    overhearing,
    tripwire,
    watcher_link,
    witness,
    witness_hooks,
)

_IMAGE_VARIABLES = ("COLAB_RELEASE_TAG", "JUPYTER_IMAGE_SPEC", "JUPYTER_IMAGE")

_starts: list[tuple[str, int]] = []
_last_error: BaseException | None = getattr(sys, "last_value", None)
_has_gaps = False


def begin(terms_json: str) -> str | None:
    """Gives the name of the machine's image, if it has one."""
    witness.begin(terms := json.loads(terms_json))
    imports.begin(terms["layer"])
    tripwire.begin()
    chance.begin()
    if witness.overhears:
        overhearing.begin(witness.working, witness.room)
    witness_hooks.begin()
    if witness.is_watched:
        watcher_link.ask("begin")
    return next(filter(None, map(os.environ.get, _IMAGE_VARIABLES)), None)


def turn_to(next_json: str) -> None:
    """The cell that is about to run, with what notebook/heuristics.py finds in its source."""
    with witness.unheard():
        _close_cell()
        witness.cell, commands, modules, draws = json.loads(next_json)
        _starts.append((witness.cell, time.time_ns()))
        imports.expect(modules)
        chance.turn_to(draws)
        for command in commands:
            witness_hooks.command(command)


def _close_cell() -> None:
    global _last_error
    if witness.cell and witness.is_watched:
        _take_record()
    if witness.cell:
        imports.collect()
        if (error := getattr(sys, "last_value", None)) is not _last_error:
            _last_error = error
            witness.note("raised", type(error).__name__)
        if "unseeded" not in witness.notes and chance.has_drawn():
            witness.note("unseeded", "")
    for path in overhearing.opened() if witness.cell and witness.overhears else ():
        witness.note("overheard", path)


def _take_record() -> None:
    """With no new `begin`, so that nothing which a thread does between two cells is lost."""
    global _has_gaps
    record = watcher_link.ask("end")
    _has_gaps |= record["gaps"]
    for path, (ways, was, _) in record["paths"].items():
        if witness.lies_in(path, witness.top):
            _recorded_inside(path, ways, was and tuple(was))
        elif not (witness.lies_in(path, *witness.passed_over) or witness.is_scratch(path)):
            _recorded_outside(path, ways, was)


def _recorded_inside(path: str, ways: int, was: conventions.Signature | None) -> None:
    place = os.path.relpath(path, witness.top)
    if any(map(conventions.is_by_product, place.split("/"))):
        return
    witness.use.add(place, ways, was)
    if was is None and ways & (conventions.READ | conventions.LOOKED):
        witness.note("missed", place)
    elif ways & (conventions.READ | conventions.LISTED):
        witness.note("read" if ways & conventions.READ else "listed", place)
    if ways & conventions.CHANGED:
        # SQLite opens a file for writing even to read it.
        is_as_it_was = False
        with contextlib.suppress(OSError):
            now = conventions.signature_of(os.stat(path, dir_fd=watcher_link.own_call()))
            is_as_it_was = bool(was and now[:2] == was[:2] and not ways & conventions.REPLACED)
        if not is_as_it_was:
            witness.note("wrote", place)


def _recorded_outside(path: str, ways: int, was: conventions.Signature | None) -> None:
    # An empty signature is for a file on a mount that the watcher keeps out of.
    is_file = was is not None and (not was or stat.S_ISREG(was[3]))
    is_theirs = witness.is_original(path)
    is_written = ways & conventions.CHANGED and (is_theirs or os.path.isfile(path))
    if is_written and (
        is_theirs or witness.lies_in(path, witness.room) or not witness.is_nobodys(path)
    ):
        witness.note("escaped", path)
    if is_file and ways & conventions.READ and not witness.lies_in(path, witness.room):
        # Imports have a check of their own, and programs are the machine's.
        is_machines = witness.is_system(path) or witness.CODE.search(path) or _is_program(path)
        is_on_path = os.path.dirname(path) in os.get_exec_path() and os.access(path, os.X_OK)
        if not is_on_path and (is_theirs or not (is_machines or witness.is_from_this_run(path))):
            witness.note("outside", path)
    elif (
        is_theirs
        and witness.lies_in(path, witness.working)
        and not witness.lies_in(witness.top, os.path.dirname(path))
    ):
        # Libraries look for their settings in each folder above the working one.
        witness.note("working", os.path.relpath(path, witness.working))


def finish() -> dict[str, Any]:
    witness.inside.is_busy = True
    _close_cell()
    tripwire.finish()
    for path, of_cell in witness.suspects.items():
        if witness.is_data(path) and not witness.is_from_this_run(path):
            witness.note("outside", path, of_cell)
    given = witness.use.finish()
    changed = {
        place: status.st_ctime_ns
        for place, status in folder_use.walk(witness.top)
        if status.st_ctime_ns >= witness.began_ns and not stat.S_ISDIR(status.st_mode)
    }
    imported = imports.distributions()
    return {
        "notes": {kind: list(known) for kind, known in witness.notes.items()},
        "starts": _starts,
        "changed": changed,
        "imported": imported,
        "given": given,
        "is_complete": witness.is_watched and not _has_gaps,
    }


def _is_program(path: str) -> bool:
    """By its place too, as some disks mark every file as executable."""
    return os.access(path, os.X_OK) and any(f"/{name}/" in path for name in ("bin", "libexec"))
