"""Copies files to the staging folder, and finds the workspace's versions of a clean run's files."""

import asyncio
import hashlib
import posixpath
import secrets
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cellwright.core.publishing.candidate import Candidate
from cellwright.core.publishing.compare.table_files import (
    LOG_SUFFIXES,
    kind_of,
    without_random_name,
)
from cellwright.core.publishing.result import GateFile
from cellwright.errors import Refusal
from cellwright.folder import Entry
from cellwright.runtimes.api.files import Files, hashing, write_chunks


async def stage_file(files: Files, path: str, staging: Path, cells: Sequence[str] = ()) -> GateFile:
    """Copies a file to the staging folder, where no kernel can change it."""
    content, digest = staging / secrets.token_hex(8), hashlib.sha256()
    with content.open("wb") as copy:
        await write_chunks(copy, hashing(files.read(path), digest.update))
        return GateFile(path, digest.hexdigest(), copy.tell(), content, list(cells))


async def recorded_files(
    candidate: Candidate, ours: Sequence[GateFile], files: Files, staging: Path
) -> list[GateFile]:
    """What the cells wrote when their results were recorded, in place of each of `ours`."""
    if candidate.expected is not None:
        return list(candidate.expected)
    ours = [file for file in ours if file.cells and file.cells[-1] in candidate.ran_here]
    paths, parts = [], Counter[str]()
    kinds = await asyncio.to_thread(lambda: [kind_of(file) for file in ours])
    for file, kind in zip(ours, kinds, strict=True):
        if (name := without_random_name(file.path)) != file.path:
            parts[name] += 1
            continue
        is_database = kind in ("sqlite", "duckdb")
        for path in (file.path + end for end in ("", *(LOG_SUFFIXES if is_database else ()))):
            with suppress(Refusal):
                paths += (
                    [path] if (entry := await files.find(path)) and entry.kind == "file" else []
                )
    for folder in {posixpath.dirname(name) or "." for name in parts}:
        with suppress(Refusal):
            paths += _latest_parts(candidate, await files.entries(folder), parts)
    same, recorded = {file.sha256: file.content for file in ours}, []
    for path in dict.fromkeys(paths):
        recorded.append(file := await stage_file(files, path, staging))
        if file.sha256 in same:
            file.content.unlink()
            file.content = same[file.sha256]
    return recorded


def _latest_parts(candidate: Candidate, entries: Sequence[Entry], parts: Counter[str]) -> list[str]:
    """A dataset's parts from the cells' last runs. Those of earlier runs may lie beside them."""
    found: dict[str, list[str]] = {}
    for entry in sorted(entries, key=lambda entry: -entry.modified_ns):
        if entry.kind == "file" and (name := without_random_name(entry.path)) in parts:
            found.setdefault(name, []).append(entry.path)
    return [
        path
        for name, paths in found.items()
        for path in [p for p in paths if p in candidate.written_here] or paths[: parts[name]]
    ]
