"""Writes what a cell did into a cache entry, and does it again from there.

An entry is a line of JSON, the pickled values and random states, and the files' bytes in a row.
"""

from __future__ import annotations

import ast
import collections
import contextlib
import hashlib
import importlib
import io
import json
import os
import sys
import time
import warnings
from collections.abc import Iterable
from typing import Any

from cellwright.guest.analysis import random_state
from cellwright.guest.constants import FILE_KINDS
from cellwright.guest.dataflow import (
    cell_trace,
    data_fingerprints,
    file_hashes,
    fingerprints,
    function_effects,
    kernel_state,
    user_modules,
)
from cellwright.guest.dataflow.cache import pickling

FORMAT = 3
_LEAST_SECONDS = 1
# A hit copies the entry, checks it and loads it.
_HIT_BYTES_A_SECOND = 100_000_000
_MOST_LEFT_BYTES = 4_000_000_000
_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class Unfit(Exception):
    """Its text says why, as a clause."""


class _Meter:
    """A file that hashes what it is given, and gives up at a size or a time."""

    def __init__(self, file: Any, room: float, seconds: float) -> None:
        self._file, self._room, self._deadline = file, room, time.monotonic() + seconds
        self.hash, self.size = hashlib.sha256(), 0

    def write(self, content: Any) -> None:
        content = content.raw() if hasattr(content, "raw") else content
        self.size += len(content)
        if self.size > self._room or time.monotonic() > self._deadline:
            raise Unfit("its results are too large for that to pay")
        self.hash.update(content)
        self._file.write(content)


def is_worth_keeping(seen: cell_trace.Observation, is_tagged: bool) -> bool:
    return is_tagged or seen.seconds > _LEAST_SECONDS


def _require_repeatable(seen: cell_trace.Observation, is_tagged: bool) -> None:
    if seen.surprise and not is_tagged:
        raise Unfit(f"it uses {seen.surprise}. If that does not matter, tag it `cache`")
    if seen.sees_all:
        raise Unfit("it looks variables up as it runs")
    if seen.has_left_threads:
        raise Unfit("it leaves a thread running")
    if seen.traffic.is_summarised:
        raise Unfit("it changes a folder of thousands of files")
    for thing in seen.writes:
        if thing.startswith("setting:"):
            raise Unfit(f"it sets {thing.split(':')[2]}. Do that in a cell of its own")
        if thing.startswith("file:/"):
            raise Unfit("it writes outside the workspace's folder")
    for name in seen.changed & kernel_state.namespace.keys():
        if module := user_modules.holder_of(kernel_state.namespace[name]):
            raise Unfit(f"it changes {name}, which {module} has too")
    decorators = [one for node in seen.body for one in getattr(node, "decorator_list", ())]
    if seen.changed & {getattr(n, "id", "") for one in decorators for n in ast.walk(one)}:
        raise Unfit("a decorator changes an earlier value")


def _referred(seen: cell_trace.Observation) -> dict[int, str]:
    """The values that it read and left alone, and that its own now hold."""
    its = set().union(*(version.print.parts for version in seen.writes.values()))
    alone = [
        name for name, one in seen.reads.items() if name not in seen.writes and one.print.parts
    ]
    referred = {
        id(kernel_state.namespace[name]): name
        for name in alone
        if not its.isdisjoint(seen.reads[name].print.parts)
    }
    # The array that owns the memory may have no name, as after a reshape.
    for name in list(referred.values()):
        if type(value := kernel_state.namespace[name]).__name__ == "ndarray":
            referred.setdefault(id(data_fingerprints.base_of(value)), f"{name}.base")
    for name, version in seen.writes.items():
        if referred and version.print.parts:
            parts = data_fingerprints.print_of(
                kernel_state.namespace[name], frozenset(referred)
            ).parts
        else:
            parts = version.print.parts
        if other := _unwritten_holder(parts | version.assumed, seen.writes):
            raise Unfit(f"{name} shares objects with {other}, and a copy would not")
    return referred


def _unwritten_holder(parts: set[int], allowed: Any) -> str | None:
    others = ((n, one) for n, one in kernel_state.held.items() if parts and n not in allowed)
    return next((name for name, one in others if not parts.isdisjoint(one.print.parts)), None)


def _company(
    ties: Iterable[str], referred: Iterable[str], before: dict[str, kernel_state.Held]
) -> dict[str, str]:
    """Equal content does not say which objects are one and the same. Equal lineages do."""
    found = set(referred)
    for name in (name for name in ties if name in before):
        its = before[name].print
        others = {n for n, one in before.items() if its.shares_parts_with(one.print)} - {name}
        found |= others | {name} if others else set()
    return {name: before[name].lineage for name in found}


def _relations(reads: dict[str, kernel_state.Held]) -> list[list[str]]:
    """What `is` and `isinstance` can tell, and content does not."""
    named = sorted((n, one.print) for n, one in reads.items() if one.print.parts)
    pairs = ((a, one, b, two) for a, one in named for b, two in named if a != b)
    return [
        [a, b] for a, one, b, two in pairs if one.shares_parts_with(two) or one.borrows_from(two)
    ]


def _sharing(prints_now: dict[str, fingerprints.Print]) -> list[list[str]]:
    named = sorted((name, one) for name, one in prints_now.items() if one.parts)
    return [[a, b] for a, one in named for b, two in named if a < b and one.shares_parts_with(two)]


def _imported(seen: cell_trace.Observation) -> set[str]:
    """The names that hold a module's own object, which a copy would not be."""
    return {
        name
        for node in seen.body
        if isinstance(node, ast.ImportFrom) and node.module in sys.modules
        for alias in node.names
        if (name := alias.asname or alias.name) in kernel_state.namespace
        and kernel_state.namespace[name] is vars(sys.modules[node.module]).get(alias.name)
    }


def _can_be_compared(found: fingerprints.Print) -> bool:
    """A library may leave out of a pickle what it can work out again."""
    return not (found.has_library_objects or found.is_sealed)


def save(seen: cell_trace.Observation, account: dict[str, Any], terms: dict[str, Any]) -> Any:
    _require_repeatable(seen, terms["is_tagged"])
    referred, namespace = _referred(seen), kernel_state.namespace
    written = {
        name: one.print for name, one in seen.writes.items() if ":" not in name and one.stamp
    }
    files = {
        t: file_hashes.path_of(t)
        for t, one in seen.writes.items()
        if t[:5] == "file:" and one.stamp
    }
    conditions = {**{thing: one.stamp for thing, one in seen.reads.items()}, **seen.drags}
    # A library looks at a path before it writes there. Its own earlier result changes nothing.
    vacant = {thing: seen.writes[thing].stamp for thing in seen.traffic.vacant & seen.writes.keys()}
    conditions = {thing: stamp for thing, stamp in conditions.items() if thing not in vacant}
    named = sorted(name.removesuffix(".base") for name in referred.values())
    before = {**_but(set(seen.writes)), **seen.dragged, **seen.reads}
    ties = sorted(seen.ties | (seen.reads.keys() & seen.writes.keys()))
    imported = _imported(seen) & written.keys()
    # What the cell did to a helper's object would be lost.
    compared = {name for name in imported if user_modules.holder_of(namespace[name])}
    compared |= {name for name, one in written.items() if _can_be_compared(one)}
    header = {
        "format": FORMAT,
        "account": account,
        "conditions": conditions,
        "vacant": vacant,
        "folder": os.path.relpath(os.getcwd(), file_hashes.top),
        "imports": [name for name in seen.effects.imports if name in sys.modules],
        "imported": sorted(imported),
        "read_on_import": seen.traffic.read_on_import,
        "lineage": seen.lineage,
        "ties": ties,
        "referred": named,
        "relations": _relations({**seen.reads, **seen.dragged}),
        "company": _company(ties, named, before),
        "digests": {name: written[name].digest for name in compared},
        "sharing": _sharing(written),
        "made": [thing for thing in seen.traffic.made if os.path.isdir(file_hashes.path_of(thing))],
        "files": {t: (os.stat(path).st_size, os.stat(path).st_mode) for t, path in files.items()},
    }
    values = {name: namespace[name] for name in written.keys() - imported}
    values.update(
        {t: random_state.state_of(t) for t in random_state.GENERATORS if t in seen.writes}
    )
    defined = {node.name for node in seen.body if hasattr(node, "name")}
    remade = defined | (seen.reads.keys() - seen.writes.keys())
    counted = collections.Counter(part for one in written.values() for part in one.parts)
    bases = {part for part, count in counted.items() if count > 1} | referred.keys()
    seconds = (
        terms["seconds_left"]
        if terms["is_tagged"]
        else min(terms["seconds_left"], seen.seconds / 2)
    )
    room = min(terms["room"], seconds * _HIT_BYTES_A_SECOND)
    _make_room(os.path.dirname(terms["path"]))
    try:
        with open(terms["path"], "wb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            meter = _Meter(file, room, seconds)
            meter.write(json.dumps(header).encode() + b"\n")
            if referred:
                pickling.ReferringPacker(meter, remade, bases, referred).dump(values)
            else:
                pickling.Packer(meter, remade, bases).dump(values)
            for block in (
                block for path in files.values() for block in file_hashes.blocks_of(path)
            ):
                meter.write(block)
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.remove(terms["path"])
        if isinstance(error, Unfit):
            raise
        raise Unfit(f"its values cannot be stored ({type(error).__name__}: {error})") from None
    return {"size": meter.size, "sha256": meter.hash.hexdigest(), "conditions": conditions}


def _make_room(folder: str) -> None:
    """A remote machine keeps its latest entries, which spares a hit the upload."""
    os.makedirs(folder, exist_ok=True)
    total = 0
    for entry in sorted(os.scandir(folder), key=lambda entry: -entry.stat().st_mtime):
        if (total := total + entry.stat().st_size) > _MOST_LEFT_BYTES:
            os.remove(entry.path)


def _found_now(thing: str) -> kernel_state.Held:
    if thing.startswith(FILE_KINDS):
        return kernel_state.file_as_found(thing, file_hashes.stamp_of(thing))
    return (
        kernel_state.held.get(thing, kernel_state.ABSENT)
        if ":" in thing
        else kernel_state.variable(thing)
    )


def _applies(header: dict[str, Any]) -> bool:
    account, conditions = header["account"], header["conditions"]
    replaced = account["writes"].keys() - conditions.keys()
    return (
        header["format"] == FORMAT
        and all(_found_now(thing).stamp == stamp for thing, stamp in conditions.items())
        and all(_found_now(thing).stamp in (None, own) for thing, own in header["vacant"].items())
        and kernel_state.settings_for(account["libraries"]).keys() <= conditions.keys()
        and os.path.relpath(os.getcwd(), file_hashes.top) == header["folder"]
        and not user_modules.outdated()
        and header["relations"] == _relations({t: _found_now(t) for t in conditions})
        and header["company"] == _company(header["ties"], header["referred"], _but(replaced))
    )


def _but(names: set[str]) -> dict[str, kernel_state.Held]:
    return {name: one for name, one in kernel_state.held.items() if name not in names}


def load(
    terms: dict[str, Any], run: str, by: str, body: list[ast.stmt], filename: str
) -> dict[str, Any] | None:
    """The cell's account, or None if the entry is for another state. Raises if it is no good."""
    whole = hashlib.sha256()
    for block in file_hashes.blocks_of(terms["path"]):
        whole.update(block)
    if whole.hexdigest() != terms["sha256"]:
        raise Unfit("its cache entry is damaged")
    with open(terms["path"], "rb") as file:
        header = json.loads(file.readline())
        if not _applies(header):
            return None
        account = header["account"]
        reads = {t: _found_now(t)[:3] for t in header["conditions"] if t not in account["drags"]}
        before = kernel_state.namespace.copy()
        try:
            with (
                contextlib.redirect_stdout(io.StringIO()),
                contextlib.redirect_stderr(io.StringIO()),
            ):
                values, found = _load_values(file, header, body, filename)
            _load_files(file, header)
        except BaseException:
            for name in kernel_state.namespace.keys() - before.keys():
                del kernel_state.namespace[name]
            kernel_state.namespace.update(before)
            raise
    kernel_state.rebound()
    for thing in random_state.GENERATORS:
        random_state.state_of(thing)
    function_effects.learn((code for one in found.values() for code in one.codes), body)
    for thing, (stamp, *_) in account["writes"].items():
        if thing in random_state.GENERATORS:
            random_state.set_state(thing, values[thing])
            random_state.stamp_of(values[thing])
        stamp = file_hashes.stamp_of(thing, afresh=True) if thing.startswith("file:") else stamp
        account["writes"][thing][0] = stamp
        its = found.get(thing, kernel_state.ABSENT.print)
        kernel_state.put(thing, kernel_state.Held(stamp, run, by, its, lineage=header["lineage"]))
    files = [thing for thing in account["writes"] if thing.startswith("file:")]
    kernel_state.notice_effects(map(file_hashes.path_of, [*files, *header["made"]]), run, by)
    return {**account, "reads": reads}


def _load_values(
    file: Any, header: dict[str, Any], body: list[ast.stmt], filename: str
) -> tuple[dict[str, Any], dict[str, fingerprints.Print]]:
    namespace = kernel_state.namespace
    states = {thing: random_state.state_of(thing) for thing in random_state.GENERATORS}
    # One at a time, as IPython compiles them.
    for node in (node for node in body if isinstance(node, _DEFINITIONS)):
        exec(compile(ast.Module([node], []), filename, "exec", dont_inherit=True), namespace)
    for name in header["imports"]:
        importlib.import_module(name)
    values = pickling.Unpacker(file).load()
    values.update({name: namespace[name] for name in header["imported"]})
    user_modules.notice(header["read_on_import"])
    for thing, state in states.items():
        if thing in kernel_state.held:
            random_state.set_state(thing, state)
    for name in header["account"]["writes"]:
        if ":" not in name:
            namespace.update({name: values[name]}) if name in values else namespace.pop(name, None)
    found = {name: kernel_state.print_now(name) for name in values if ":" not in name}
    altered = [name for name, digest in header["digests"].items() if found[name].digest != digest]
    if altered or _sharing(found) != header["sharing"]:
        raise Unfit(f"{(altered or ['a shared object'])[0]} did not come back as it was")
    return values, found


def _load_files(file: Any, header: dict[str, Any]) -> None:
    for thing in header["made"]:
        os.makedirs(file_hashes.path_of(thing), exist_ok=True)
    for thing, (size, mode) in header["files"].items():
        os.makedirs(os.path.dirname(path := file_hashes.path_of(thing)), exist_ok=True)
        with open(path, "wb") as copy:
            while size and (block := file.read(min(size, 1 << 20))):
                size -= copy.write(block)
        os.chmod(path, mode & 0o777)
    for thing, (stamp, *_) in header["account"]["writes"].items():
        if thing.startswith("file:") and stamp is None:
            with contextlib.suppress(FileNotFoundError):
                os.remove(file_hashes.path_of(thing))
