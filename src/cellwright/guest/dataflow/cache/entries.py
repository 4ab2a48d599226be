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


class NotCacheable(Exception):
    """Its text says why, as a clause."""


class _LimitedWriter:
    """A file that hashes what it is given, and gives up at a size or a time."""

    def __init__(self, file: Any, most_bytes: float, seconds: float) -> None:
        self._file, self._most_bytes, self._deadline = file, most_bytes, time.monotonic() + seconds
        self.hash, self.size = hashlib.sha256(), 0

    def write(self, content: Any) -> None:
        content = content.raw() if hasattr(content, "raw") else content
        self.size += len(content)
        if self.size > self._most_bytes or time.monotonic() > self._deadline:
            raise NotCacheable("its results are too large for that to pay")
        self.hash.update(content)
        self._file.write(content)


def is_worth_caching(tracer: cell_trace.CellTracer, is_tagged: bool) -> bool:
    return is_tagged or tracer.seconds > _LEAST_SECONDS


def _require_repeatable(tracer: cell_trace.CellTracer, is_tagged: bool) -> None:
    if tracer.uncacheable_reason and not is_tagged:
        raise NotCacheable(
            f"it uses {tracer.uncacheable_reason}. If that does not matter, tag it `cache`"
        )
    if tracer.sees_all:
        raise NotCacheable("it looks variables up as it runs")
    if tracer.has_left_threads:
        raise NotCacheable("it leaves a thread running")
    if tracer.files.is_summarised:
        raise NotCacheable("it changes a folder of thousands of files")
    for resource in tracer.writes:
        if resource.startswith("setting:"):
            raise NotCacheable(f"it sets {resource.split(':')[2]}. Do that in a cell of its own")
        if resource.startswith("file:/"):
            raise NotCacheable("it writes outside the workspace's folder")
    for name in tracer.changed & kernel_state.namespace.keys():
        if module := user_modules.holder_of(kernel_state.namespace[name]):
            raise NotCacheable(f"it changes {name}, which {module} has too")
    decorators = [one for node in tracer.body for one in getattr(node, "decorator_list", ())]
    if tracer.changed & {getattr(n, "id", "") for one in decorators for n in ast.walk(one)}:
        raise NotCacheable("a decorator changes an earlier value")


def _referred(tracer: cell_trace.CellTracer) -> dict[int, str]:
    """The values that it read and left alone, and that its own now hold."""
    its = set().union(*(version.fingerprint.parts for version in tracer.writes.values()))
    alone = [
        name
        for name, one in tracer.reads.items()
        if name not in tracer.writes and one.fingerprint.parts
    ]
    referred = {
        id(kernel_state.namespace[name]): name
        for name in alone
        if not its.isdisjoint(tracer.reads[name].fingerprint.parts)
    }
    # The array that owns the memory may have no name, as after a reshape.
    for name in list(referred.values()):
        if type(value := kernel_state.namespace[name]).__name__ == "ndarray":
            referred.setdefault(id(data_fingerprints.base_of(value)), f"{name}.base")
    for name, version in tracer.writes.items():
        if referred and version.fingerprint.parts:
            parts = data_fingerprints.fingerprint_of(
                kernel_state.namespace[name], frozenset(referred)
            ).parts
        else:
            parts = version.fingerprint.parts
        if other := _unwritten_holder(parts | version.assumed, tracer.writes):
            raise NotCacheable(f"{name} shares objects with {other}, and a copy would not")
    return referred


def _unwritten_holder(parts: set[int], allowed: Any) -> str | None:
    others = ((n, one) for n, one in kernel_state.versions.items() if parts and n not in allowed)
    return next((name for name, one in others if not parts.isdisjoint(one.fingerprint.parts)), None)


def _lineages(
    ties: Iterable[str], referred: Iterable[str], before: dict[str, kernel_state.Version]
) -> dict[str, str]:
    """Equal content does not say which objects are one and the same. Equal lineages do."""
    found = set(referred)
    for name in (name for name in ties if name in before):
        its = before[name].fingerprint
        others = {n for n, one in before.items() if its.shares_parts_with(one.fingerprint)} - {name}
        found |= others | {name} if others else set()
    return {name: before[name].lineage for name in found}


def _relations(reads: dict[str, kernel_state.Version]) -> list[list[str]]:
    """What `is` and `isinstance` can tell, and content does not."""
    named = sorted((n, one.fingerprint) for n, one in reads.items() if one.fingerprint.parts)
    pairs = ((a, one, b, two) for a, one in named for b, two in named if a != b)
    return [
        [a, b] for a, one, b, two in pairs if one.shares_parts_with(two) or one.borrows_from(two)
    ]


def _sharing(current: dict[str, fingerprints.Fingerprint]) -> list[list[str]]:
    named = sorted((name, one) for name, one in current.items() if one.parts)
    return [[a, b] for a, one in named for b, two in named if a < b and one.shares_parts_with(two)]


def _imported(tracer: cell_trace.CellTracer) -> set[str]:
    """The names that hold a module's own object, which a copy would not be."""
    return {
        name
        for node in tracer.body
        if isinstance(node, ast.ImportFrom) and node.module in sys.modules
        for alias in node.names
        if (name := alias.asname or alias.name) in kernel_state.namespace
        and kernel_state.namespace[name] is vars(sys.modules[node.module]).get(alias.name)
    }


def _can_be_compared(found: fingerprints.Fingerprint) -> bool:
    """A library may leave out of a pickle what it can work out again."""
    return not (found.has_library_objects or found.is_opaque)


def save(tracer: cell_trace.CellTracer, trace: dict[str, Any], options: dict[str, Any]) -> Any:
    _require_repeatable(tracer, options["is_tagged"])
    referred, namespace = _referred(tracer), kernel_state.namespace
    written = {
        name: one.fingerprint for name, one in tracer.writes.items() if ":" not in name and one.hash
    }
    files = {
        t: file_hashes.path_of(t)
        for t, one in tracer.writes.items()
        if t[:5] == "file:" and one.hash
    }
    conditions = {**{resource: one.hash for resource, one in tracer.reads.items()}, **tracer.drags}
    # A library looks at a path before it writes there. Its own earlier result changes nothing.
    vacant = {
        resource: tracer.writes[resource].hash
        for resource in tracer.files.vacant & tracer.writes.keys()
    }
    conditions = {
        resource: digest for resource, digest in conditions.items() if resource not in vacant
    }
    named = sorted(name.removesuffix(".base") for name in referred.values())
    before = {**_but(set(tracer.writes)), **tracer.dragged, **tracer.reads}
    ties = sorted(tracer.ties | (tracer.reads.keys() & tracer.writes.keys()))
    imported = _imported(tracer) & written.keys()
    # What the cell did to a module's object would be lost.
    compared = {name for name in imported if user_modules.holder_of(namespace[name])}
    compared |= {name for name, one in written.items() if _can_be_compared(one)}
    header = {
        "format": FORMAT,
        "account": trace,
        "conditions": conditions,
        "vacant": vacant,
        "folder": os.path.relpath(os.getcwd(), file_hashes.top),
        "imports": [name for name in tracer.effects.imports if name in sys.modules],
        "imported": sorted(imported),
        "read_on_import": tracer.files.read_on_import,
        "lineage": tracer.lineage,
        "ties": ties,
        "referred": named,
        "relations": _relations({**tracer.reads, **tracer.dragged}),
        "company": _lineages(ties, named, before),
        "digests": {name: written[name].hash for name in compared},
        "sharing": _sharing(written),
        "made": [
            resource
            for resource in tracer.files.made
            if os.path.isdir(file_hashes.path_of(resource))
        ],
        "files": {t: (os.stat(path).st_size, os.stat(path).st_mode) for t, path in files.items()},
    }
    values = {name: namespace[name] for name in written.keys() - imported}
    values.update(
        {t: random_state.state_of(t) for t in random_state.GENERATORS if t in tracer.writes}
    )
    defined = {node.name for node in tracer.body if hasattr(node, "name")}
    remade = defined | (tracer.reads.keys() - tracer.writes.keys())
    counted = collections.Counter(part for one in written.values() for part in one.parts)
    bases = {part for part, count in counted.items() if count > 1} | referred.keys()
    seconds = (
        options["seconds_left"]
        if options["is_tagged"]
        else min(options["seconds_left"], tracer.seconds / 2)
    )
    most_bytes = min(options["room"], seconds * _HIT_BYTES_A_SECOND)
    _make_room(os.path.dirname(options["path"]))
    try:
        with open(options["path"], "wb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            writer = _LimitedWriter(file, most_bytes, seconds)
            writer.write(json.dumps(header).encode() + b"\n")
            if referred:
                pickling.ReferencePickler(writer, remade, bases, referred).dump(values)
            else:
                pickling.ValuePickler(writer, remade, bases).dump(values)
            for block in (
                block for path in files.values() for block in file_hashes.blocks_of(path)
            ):
                writer.write(block)
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.remove(options["path"])
        if isinstance(error, NotCacheable):
            raise
        raise NotCacheable(
            f"its values cannot be stored ({type(error).__name__}: {error})"
        ) from None
    return {"size": writer.size, "sha256": writer.hash.hexdigest(), "conditions": conditions}


def _make_room(folder: str) -> None:
    """A remote machine keeps its latest entries, which spares a hit the upload."""
    os.makedirs(folder, exist_ok=True)
    total = 0
    for entry in sorted(os.scandir(folder), key=lambda entry: -entry.stat().st_mtime):
        if (total := total + entry.stat().st_size) > _MOST_LEFT_BYTES:
            os.remove(entry.path)


def _found_now(resource: str) -> kernel_state.Version:
    if resource.startswith(FILE_KINDS):
        return kernel_state.file_as_found(resource, file_hashes.hash_of(resource))
    return (
        kernel_state.versions.get(resource, kernel_state.ABSENT)
        if ":" in resource
        else kernel_state.variable(resource)
    )


def _applies(header: dict[str, Any]) -> bool:
    trace, conditions = header["account"], header["conditions"]
    replaced = trace["writes"].keys() - conditions.keys()
    return (
        header["format"] == FORMAT
        and all(_found_now(resource).hash == digest for resource, digest in conditions.items())
        and all(
            _found_now(resource).hash in (None, own) for resource, own in header["vacant"].items()
        )
        and kernel_state.settings_for(trace["libraries"]).keys() <= conditions.keys()
        and os.path.relpath(os.getcwd(), file_hashes.top) == header["folder"]
        and not user_modules.outdated()
        and header["relations"] == _relations({t: _found_now(t) for t in conditions})
        and header["company"] == _lineages(header["ties"], header["referred"], _but(replaced))
    )


def _but(names: set[str]) -> dict[str, kernel_state.Version]:
    return {name: one for name, one in kernel_state.versions.items() if name not in names}


def load(
    options: dict[str, Any], run: str, by: str, body: list[ast.stmt], filename: str
) -> dict[str, Any] | None:
    """The cell's account, or None if the entry is for another state. Raises if it is no good."""
    whole = hashlib.sha256()
    for block in file_hashes.blocks_of(options["path"]):
        whole.update(block)
    if whole.hexdigest() != options["sha256"]:
        raise NotCacheable("its cache entry is damaged")
    with open(options["path"], "rb") as file:
        header = json.loads(file.readline())
        if not _applies(header):
            return None
        trace = header["account"]
        reads = {t: _found_now(t)[:3] for t in header["conditions"] if t not in trace["drags"]}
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
    for resource in random_state.GENERATORS:
        random_state.state_of(resource)
    function_effects.learn((code for one in found.values() for code in one.codes), body)
    for resource, (digest, *_) in trace["writes"].items():
        if resource in random_state.GENERATORS:
            random_state.set_state(resource, values[resource])
            random_state.hash_of(values[resource])
        digest = (
            file_hashes.hash_of(resource, afresh=True) if resource.startswith("file:") else digest
        )
        trace["writes"][resource][0] = digest
        its = found.get(resource, kernel_state.ABSENT.fingerprint)
        kernel_state.put(
            resource, kernel_state.Version(digest, run, by, its, lineage=header["lineage"])
        )
    files = [resource for resource in trace["writes"] if resource.startswith("file:")]
    kernel_state.notice_effects(map(file_hashes.path_of, [*files, *header["made"]]), run, by)
    return {**trace, "reads": reads}


def _load_values(
    file: Any, header: dict[str, Any], body: list[ast.stmt], filename: str
) -> tuple[dict[str, Any], dict[str, fingerprints.Fingerprint]]:
    namespace = kernel_state.namespace
    states = {resource: random_state.state_of(resource) for resource in random_state.GENERATORS}
    # One at a time, as IPython compiles them.
    for node in (node for node in body if isinstance(node, _DEFINITIONS)):
        exec(compile(ast.Module([node], []), filename, "exec", dont_inherit=True), namespace)
    for name in header["imports"]:
        importlib.import_module(name)
    values = pickling.ValueUnpickler(file).load()
    values.update({name: namespace[name] for name in header["imported"]})
    user_modules.notice(header["read_on_import"])
    for resource, state in states.items():
        if resource in kernel_state.versions:
            random_state.set_state(resource, state)
    for name in header["account"]["writes"]:
        if ":" not in name:
            namespace.update({name: values[name]}) if name in values else namespace.pop(name, None)
    found = {name: kernel_state.fingerprint_of(name) for name in values if ":" not in name}
    altered = [name for name, digest in header["digests"].items() if found[name].hash != digest]
    if altered or _sharing(found) != header["sharing"]:
        raise NotCacheable(f"{(altered or ['a shared object'])[0]} did not come back as it was")
    return values, found


def _load_files(file: Any, header: dict[str, Any]) -> None:
    for resource in header["made"]:
        os.makedirs(file_hashes.path_of(resource), exist_ok=True)
    for resource, (size, mode) in header["files"].items():
        os.makedirs(os.path.dirname(path := file_hashes.path_of(resource)), exist_ok=True)
        with open(path, "wb") as copy:
            while size and (block := file.read(min(size, 1 << 20))):
                size -= copy.write(block)
        os.chmod(path, mode & 0o777)
    for resource, (digest, *_) in header["account"]["writes"].items():
        if resource.startswith("file:") and digest is None:
            with contextlib.suppress(FileNotFoundError):
                os.remove(file_hashes.path_of(resource))
