"""Stands in for the watcher where there is none: audit events, and the folder as a whole.

Audit events tell nothing of C libraries, programs or `stat`. So a cell depends on all of the folder
unless it uses only what is known to open its files through Python.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from typing import Any

from cellwright.guest import file_rules
from cellwright.guest.audit import AccessRefused
from cellwright.guest.dataflow import file_hashes
from cellwright.guest.file_signatures import CHANGED, LISTED, READ, REPLACED, Signature
from cellwright.guest.watcher import access_record, path_resolver

_FULLY_AUDITED = frozenset(
    """__future__ __main__ _collections _csv _functools _io _json _operator _random _struct abc
    array bisect builtins bz2 calendar cmath collections contextlib copy csv dataclasses datetime
    decimal enum fractions functools gzip hashlib heapq io itertools json logging lzma math
    matplotlib numbers numpy operator pandas pickle pprint random re seaborn sklearn statistics
    string struct sys textwrap time tqdm types typing uuid warnings yaml""".split()  # noqa: SIM905
)
# Where those libraries hand a path to C, and where IPython runs what we cannot see.
_UNAUDITED = re.compile(
    r"parquet|feather|_orc|_hdf|HDF|_sql|_spss|_xml|_iceberg|^__shell__|^%(?!%?(time|matplotlib))",
    re.MULTILINE,
)


def is_fully_audited(libraries: Collection[str], calls: str) -> bool:
    return not calls or (_FULLY_AUDITED.issuperset(libraries) and not _UNAUDITED.search(calls))


class AuditFallback:
    """The record of one execution. `guard` has the rules, if code works in a project."""

    def __init__(self, guard: dict[str, Any] | None) -> None:
        top = file_hashes.top
        self.record = access_record.AccessRecord(top, path_resolver.PathResolver(top, "", False))
        self._guard = guard
        self._rules = file_rules.FileRules(**guard["patterns"]) if guard else None
        self._before: dict[str, Signature] | None = None
        self.tree_hash: str | None = None
        self.refusals: list[dict[str, str]] = []

    def compare_the_folder(self) -> None:
        if self._before is None:
            self._before = file_hashes.scan(file_hashes.top)
            self.tree_hash = file_hashes.hash_of_tree(self._before)

    def take(self, left_open: Collection[str]) -> dict[str, Any]:
        """Returns the record. `left_open` are files that earlier cells wrote and may hold open."""
        record = self.record.take()
        before = {path: file_hashes.last_signature(path) for path in left_open}
        now = {path: file_hashes.signature_at(path) for path in left_open}
        if self._before is not None:
            before.update(self._before)
            now.update(file_hashes.scan(file_hashes.top))
        for path in before.keys() | now.keys():
            was, found = before.get(path), now.get(path)
            is_folder = was and found and os.path.isdir(path)
            if was != found and not is_folder:
                access = READ if self._before is None else REPLACED
                entry = record["paths"].setdefault(path, [0, was, None])
                entry[0] |= 0 if entry[0] & CHANGED else CHANGED | access
        return record

    def _path(self, given: Any, folder: Any = None) -> str | None:
        if isinstance(given, int) or folder not in (None, -1):
            return None
        path = os.path.abspath(os.fsdecode(given or "."))
        if not file_hashes.place_of(path):
            return None
        return path if path.startswith(file_hashes.top + "/") else os.path.realpath(path)

    def _require_allowed(self, path: str, is_change: bool) -> None:
        path = os.path.realpath(path)
        if not (self._rules and self._guard and path.startswith(file_hashes.top + "/")):
            return
        inner, why = path[len(file_hashes.top) + 1 :], None
        is_granted = path in self._guard["read"]
        if self._rules.is_secret(inner) and os.path.isfile(path) and not is_granted:
            why = "secret"
        is_listed = (path + "/").startswith(tuple(f"{one}/" for one in self._guard["protected"]))
        if is_change and (is_listed or self._rules.is_protected(file_hashes.top, inner)):
            why = "protected"
        if why:
            self.refusals.append({"refused": why, "file": path})
            raise AccessRefused(path)

    def opening(self, given: Any, flags: int) -> None:
        if (path := self._path(given)) and not os.path.isdir(path):
            is_writing = bool(flags & (os.O_WRONLY | os.O_RDWR))
            keeps_content = not (is_writing and flags & (os.O_TRUNC | os.O_EXCL))
            if keeps_content:
                self.record.used(path, READ)
            self._require_allowed(path, is_writing)
            if is_writing:
                self.record.changing(path, keeps_content)

    def listing(self, given: Any) -> None:
        if path := self._path(given):
            self.record.used(path, LISTED)

    def on_remove(self, given: Any, folder: Any = None) -> None:
        if path := self._path(given, folder):
            self._require_allowed(path, is_change=True)
            self.record.changing(path, keeps_content=False)

    def on_make(self, given: Any, folder: Any) -> None:
        if not os.path.lexists(given):
            self.on_remove(given, folder)

    def on_rename(self, old: Any, new: Any) -> None:
        self.opening(old, os.O_RDWR)
        self.on_remove(old)
        self.on_remove(new)
