"""Fills in a clean run's access log, cell by cell, as the daemon calls it."""

from __future__ import annotations

import contextlib
import json
import os
import stat
import sys
import time
from typing import Any

from cellwright.guest import file_signatures
from cellwright.guest.clean_run import (
    access_log,
    audit_hooks,
    folder_use,
    import_origins,
    inotify,
    network_block,
    unseeded_random,
)
from cellwright.guest.watcher import watcher_client

_IMAGE_VARIABLES = ("COLAB_RELEASE_TAG", "JUPYTER_IMAGE_SPEC", "JUPYTER_IMAGE")

_starts: list[tuple[str, int]] = []
_last_error: BaseException | None = getattr(sys, "last_value", None)
_has_gaps = False


def begin(options_json: str) -> str | None:
    """Gives the name of the machine's image, if it has one."""
    access_log.begin(options := json.loads(options_json))
    import_origins.begin(options["layer"])
    network_block.begin()
    unseeded_random.begin()
    if access_log.uses_inotify:
        inotify.begin(access_log.working, access_log.room)
    audit_hooks.begin()
    if access_log.is_watched:
        watcher_client.ask("begin")
    return next(filter(None, map(os.environ.get, _IMAGE_VARIABLES)), None)


def next_cell(next_json: str) -> None:
    """The cell that is about to run, with what notebook/heuristics.py finds in its source."""
    with audit_hooks.hook.paused():
        audit_hooks.hook.listeners = [audit_hooks]
        _close_cell()
        access_log.cell, commands, modules, draws = json.loads(next_json)
        _starts.append((access_log.cell, time.time_ns()))
        import_origins.expect(modules)
        unseeded_random.next_cell(draws)
        for command in commands:
            audit_hooks.on_command(command)


def _close_cell() -> None:
    global _last_error
    if access_log.cell and access_log.is_watched:
        _take_record()
    if access_log.cell:
        import_origins.collect()
        if (error := getattr(sys, "last_value", None)) is not _last_error:
            _last_error = error
            access_log.note("raised", type(error).__name__)
        if "unseeded" not in access_log.notes and unseeded_random.has_drawn():
            access_log.note("unseeded", "")
    for path in inotify.opened() if access_log.cell and access_log.uses_inotify else ():
        access_log.note("overheard", path)


def _take_record() -> None:
    """With no new `begin`, so that nothing which a thread does between two cells is lost."""
    global _has_gaps
    record = watcher_client.ask("end")
    _has_gaps |= record["gaps"]
    for path, (access, was, _) in record["paths"].items():
        if access_log.lies_in(path, access_log.top):
            _recorded_inside(path, access, was and tuple(was))
        elif not (access_log.lies_in(path, *access_log.ignored) or access_log.is_scratch(path)):
            _recorded_outside(path, access, was)


def _recorded_inside(path: str, access: int, was: file_signatures.Signature | None) -> None:
    place = os.path.relpath(path, access_log.top)
    if any(map(file_signatures.is_by_product, place.split("/"))):
        return
    access_log.use.add(place, access, was)
    if was is None and access & (file_signatures.READ | file_signatures.LOOKED):
        access_log.note("missed", place)
    elif access & (file_signatures.READ | file_signatures.LISTED):
        access_log.note("read" if access & file_signatures.READ else "listed", place)
    if access & file_signatures.CHANGED:
        # SQLite opens a file for writing even to read it.
        is_unchanged = False
        with contextlib.suppress(OSError):
            now = file_signatures.signature_of(os.stat(path, dir_fd=watcher_client.own_call()))
            is_unchanged = bool(
                was and now[:2] == was[:2] and not access & file_signatures.REPLACED
            )
        if not is_unchanged:
            access_log.note("wrote", place)


def _recorded_outside(path: str, access: int, was: file_signatures.Signature | None) -> None:
    # An empty signature is for a file on a mount that the watcher keeps out of.
    is_file = was is not None and (not was or stat.S_ISREG(was[3]))
    is_original = access_log.is_original(path)
    is_written = access & file_signatures.CHANGED and (is_original or os.path.isfile(path))
    if is_written and (
        is_original or access_log.lies_in(path, access_log.room) or not access_log.is_common(path)
    ):
        access_log.note("escaped", path)
    if is_file and access & file_signatures.READ and not access_log.lies_in(path, access_log.room):
        # Imports have a check of their own, and programs are the machine's.
        is_machines = (
            access_log.is_system(path) or access_log.CODE.search(path) or _is_program(path)
        )
        is_on_path = os.path.dirname(path) in os.get_exec_path() and os.access(path, os.X_OK)
        if not is_on_path and (
            is_original or not (is_machines or access_log.is_from_this_run(path))
        ):
            access_log.note("outside", path)
    elif (
        is_original
        and access_log.lies_in(path, access_log.working)
        and not access_log.lies_in(access_log.top, os.path.dirname(path))
    ):
        # Libraries look for their settings in each folder above the working one.
        access_log.note("working", os.path.relpath(path, access_log.working))


def finish() -> dict[str, Any]:
    audit_hooks.hook.thread.is_paused = True
    _close_cell()
    network_block.finish()
    for path, of_cell in access_log.suspects.items():
        if access_log.is_data(path) and not access_log.is_from_this_run(path):
            access_log.note("outside", path, of_cell)
    given = access_log.use.finish()
    changed = {
        place: status.st_ctime_ns
        for place, status in folder_use.walk(access_log.top)
        if status.st_ctime_ns >= access_log.began_ns and not stat.S_ISDIR(status.st_mode)
    }
    imported = import_origins.distributions()
    return {
        "notes": {kind: list(known) for kind, known in access_log.notes.items()},
        "starts": _starts,
        "changed": changed,
        "imported": imported,
        "given": given,
        "is_complete": access_log.is_watched and not _has_gaps,
    }


def _is_program(path: str) -> bool:
    """By its place too, as some disks mark every file as executable."""
    return os.access(path, os.X_OK) and any(f"/{name}/" in path for name in ("bin", "libexec"))
