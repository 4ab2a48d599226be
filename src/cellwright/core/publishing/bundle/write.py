"""Writes a bundle under the root. It appears whole or not at all, and replaces nothing."""

import errno
import hashlib
import itertools
import json
import os
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import BinaryIO

from pydantic import TypeAdapter

from cellwright.core.publishing.bundle import layout
from cellwright.core.publishing.bundle.ro_crate import write_receipt
from cellwright.core.publishing.project_context import ProjectContext
from cellwright.core.publishing.result import GateFile, GateResult, LockedEnvironment
from cellwright.errors import Refusal
from cellwright.folder import STAGED_PREFIX, Folder, sha256_of, strictest
from cellwright.guest.syncing import sync_folder, sync_paths
from cellwright.notebook.snapshot import SNAPSHOTS
from cellwright.notebook.widgets.saved_state import moved_into_metadata
from cellwright.policy.requirements import Pin
from cellwright.text import encodable

_ABANDONED_AFTER_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Bundle:
    """A bundle that has been written."""

    # Both are relative to the root.
    path: str
    report: str
    # The receipt's digest. The receipt has the hash of everything else.
    digest: str


def write_bundle(result: GateResult, root: Folder, is_dated: bool) -> Bundle:
    """It is named after the notebook, and the revision or, if `is_dated`, the local date."""
    assert result.verdict == "REPRODUCIBLE"
    staged = f"{layout.FOLDER}/{STAGED_PREFIX}{secrets.token_hex(6)}.tmp"
    with root.parent_of(staged, create=True) as (bundles, staged_name):
        _remove_abandoned(root, bundles)
        try:
            digest = _fill(result, root, staged)
            name = _move_into_place(_name_of(result, is_dated), bundles, staged_name)
            path = f"{layout.FOLDER}/{name}"
        finally:
            shutil.rmtree(staged_name, ignore_errors=True, dir_fd=bundles)
    return Bundle(path, f"{path}/{layout.REPORT}", f"sha256:{digest}")


def _fill(result: GateResult, root: Folder, staged: str) -> str:
    # Imported late: templates, Markdown and highlighting would add a tenth to the daemon's start.
    from cellwright.core.publishing.bundle.report import render_report, title_of

    digests: dict[str, str] = {}
    modes = _private_modes(result, root)

    @contextmanager
    def create(path: str, mode: int | None) -> Iterator[BinaryIO]:
        """Nothing shows before the folder is moved, so one sync at the end serves every file."""
        with root.staging(f"{staged}/{path}", mode) as new:
            yield new.file
            new.publish_unsynced()

    def write(path: str, content: bytes) -> tuple[str, int]:
        with create(path, modes.get(path)) as file:
            file.write(content)
        digests[path] = hashlib.sha256(content).hexdigest()
        return digests[path], len(content)

    def copy(folder: str, file: GateFile) -> None:
        path = f"{folder}/{file.path}"
        with file.content.open("rb") as source, create(path, file.private_mode) as target:
            digests[path] = sha256_of(source, copy=target)
        if digests[path] != file.sha256:
            raise Refusal(
                "gate_failed", f"{file.path} changed after it was checked. Publish again."
            )

    for file in result.inputs:
        if not layout.reason_to_leave_out(file):
            copy(layout.INPUTS, file)
    for file in result.snapshot_files:
        if not layout.reason_to_leave_out(file):
            copy(layout.SOURCES, file)
    for file in result.outputs:
        copy(layout.OUTPUTS, file)
    environment = result.environment
    needed = sorted({*environment.imported} - {*map(str, environment.layer)})
    needed = sorted([*needed, *map(_requirement_line, environment.layer)])
    texts = {
        layout.NOTEBOOK: json.dumps(
            moved_into_metadata(result.executed), indent=1, ensure_ascii=False, sort_keys=True
        ),
        layout.LOCK: TypeAdapter(LockedEnvironment).dump_json(environment, indent=1).decode(),
        layout.REQUIREMENTS: "\n".join([f"# Python {environment.python}", *needed]),
        layout.REPORT: render_report(result),
    }
    if result.context != ProjectContext():
        texts[layout.PROJECT] = json.dumps(result.context.model_dump())
    if result.sources:
        snapshots = {source.cell: source.snapshot for source in result.sources}
        texts[layout.SOURCE_LIST] = SNAPSHOTS.dump_json(snapshots, indent=1).decode()
    own = {path: write(path, f"{encodable(text)}\n".encode()) for path, text in texts.items()}
    digest, _ = write(layout.RECEIPT, write_receipt(result, title_of(result), own))
    write(layout.CHECKSUMS, layout.checksum_list(digests))
    folders = {str(one) for path in digests for one in PurePosixPath(path).parents}
    with root.explained(layout.FOLDER):
        sync_paths([f"{root.top}/{staged}/{path}" for path in (*digests, *folders)])
    return digest


def _requirement_line(pin: Pin) -> str:
    """A comment where pip would take the name from the wrong place."""
    if pin.index:
        return f"# First: pip install --no-deps --index-url {pin.index} {pin}"
    is_local = pin.source and pin.source.is_local
    return f"# From the project: {pin.described}" if is_local else pin.requirement_text()


def _private_modes(result: GateResult, root: Folder) -> dict[str, int | None]:
    """The modes of the notebook's copy, and of the report, which shows it and the outputs."""
    notebook = None
    with suppress(Refusal):
        notebook = entry.private_mode if (entry := root.find(result.notebook)) else None
    shown = *result.outputs, *result.linked_images
    report = strictest(notebook, *(file.private_mode for file in shown))
    return {layout.NOTEBOOK: notebook, layout.REPORT: report and report & 0o666}


def _name_of(result: GateResult, is_dated: bool) -> str:
    stem = re.sub(r"[^\w.-]+", "-", PurePosixPath(result.notebook).stem)[:50].strip(".-")
    day = time.strftime("%Y-%m-%d", time.localtime(result.started))
    return f"{stem or 'notebook'}-{day if is_dated else f'r{result.revision}'}"


def _move_into_place(first: str, bundles: int, staged: str) -> str:
    names = itertools.chain([first], (f"{first}-{number}" for number in itertools.count(2)))
    while True:
        name = next(names)
        try:
            os.rename(staged, name, src_dir_fd=bundles, dst_dir_fd=bundles)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR):
                raise
        else:
            sync_folder(bundles)
            return name


def _remove_abandoned(root: Folder, bundles: int) -> None:
    """Removes old, unfinished bundles that a killed daemon left behind."""
    for entry in root.entries(layout.FOLDER):
        name = PurePosixPath(entry.path).name
        is_old = entry.modified_ns / 1e9 < time.time() - _ABANDONED_AFTER_SECONDS
        if name.startswith(STAGED_PREFIX) and is_old:
            shutil.rmtree(name, ignore_errors=True, dir_fd=bundles)
