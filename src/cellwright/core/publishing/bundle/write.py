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
from dataclasses import dataclass
from pathlib import PurePosixPath

from pydantic import TypeAdapter

from cellwright.core.publishing.bundle import layout
from cellwright.core.publishing.bundle.ro_crate import write_receipt
from cellwright.core.publishing.project_context import ProjectContext
from cellwright.core.publishing.result import GateResult, ProvedEnvironment, ProvedFile
from cellwright.errors import Refusal
from cellwright.folder import STAGED_PREFIX, Folder
from cellwright.text import encodable, some

_ABANDONED_AFTER_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Bundle:
    # Both are relative to the root.
    path: str
    report: str
    # Of the receipt, which has the hash of everything else.
    digest: str
    notes: list[str]


def write_bundle(proof: GateResult, root: Folder) -> Bundle:
    assert proof.verdict == "REPRODUCIBLE"
    staged = f"{layout.FOLDER}/{STAGED_PREFIX}{secrets.token_hex(6)}.tmp"
    with root.parent_of(staged, create=True) as (bundles, staged_name):
        _remove_abandoned(root, bundles)
        try:
            digest = _fill(proof, root, staged)
            path = f"{layout.FOLDER}/{_move_into_place(proof, bundles, staged_name)}"
        finally:
            shutil.rmtree(staged_name, ignore_errors=True, dir_fd=bundles)
    left_out = [
        f"{file.path} ({reason})"
        for file in proof.inputs
        if (reason := layout.reason_to_leave_out(file))
    ]
    note = f"The bundle only refers to {some(left_out)}. To verify it elsewhere, pass --input."
    return Bundle(path, f"{path}/{layout.REPORT}", f"sha256:{digest}", [note] * bool(left_out))


def _fill(proof: GateResult, root: Folder, staged: str) -> str:
    # Its templates, Markdown and highlighting would add a tenth to the daemon's start.
    from cellwright.core.publishing.bundle.report import render_report, title_of

    digests: dict[str, str] = {}

    def write(path: str, content: bytes) -> tuple[str, int]:
        with root.replacing(f"{staged}/{path}") as file:
            file.write(content)
        digests[path] = hashlib.sha256(content).hexdigest()
        return digests[path], len(content)

    def copy(folder: str, file: ProvedFile) -> None:
        path = f"{folder}/{file.path}"
        with file.content.open("rb") as source, root.replacing(f"{staged}/{path}") as target:
            digests[path] = layout.sha256_of(source, copy=target)
        if digests[path] != file.sha256:
            raise Refusal("gate_failed", f"{file.path} changed after it was proved. Publish again.")

    for file in proof.inputs:
        if not layout.reason_to_leave_out(file):
            copy(layout.INPUTS, file)
    for file in proof.outputs:
        copy(layout.OUTPUTS, file)
    environment = proof.environment
    needed = sorted({*environment.imported, *map(str, environment.layer)})
    texts = {
        layout.NOTEBOOK: json.dumps(proof.executed, indent=1, ensure_ascii=False, sort_keys=True),
        layout.LOCK: TypeAdapter(ProvedEnvironment).dump_json(environment, indent=1).decode(),
        layout.REQUIREMENTS: "\n".join([f"# Python {environment.python}", *needed]),
        layout.REPORT: render_report(proof),
    }
    if proof.surroundings != ProjectContext():
        texts[layout.PROJECT] = json.dumps(proof.surroundings.model_dump())
    own = {path: write(path, f"{encodable(text)}\n".encode()) for path, text in texts.items()}
    digest, _ = write(layout.RECEIPT, write_receipt(proof, title_of(proof), own))
    write(layout.CHECKSUMS, layout.checksum_list(digests))
    return digest


def _move_into_place(proof: GateResult, bundles: int, staged: str) -> str:
    stem = re.sub(r"[^\w.-]+", "-", PurePosixPath(proof.notebook).stem)[:50].strip(".-")
    first = f"{stem or 'notebook'}-r{proof.revision}"
    names = itertools.chain([first], (f"{first}-{number}" for number in itertools.count(2)))
    while True:
        name = next(names)
        try:
            os.rename(staged, name, src_dir_fd=bundles, dst_dir_fd=bundles)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR):
                raise
        else:
            os.fsync(bundles)
            return name


def _remove_abandoned(root: Folder, bundles: int) -> None:
    """What a daemon was writing when it was killed."""
    for entry in root.entries(layout.FOLDER):
        name = PurePosixPath(entry.path).name
        is_old = entry.modified_ns / 1e9 < time.time() - _ABANDONED_AFTER_SECONDS
        if name.startswith(STAGED_PREFIX) and is_old:
            shutil.rmtree(name, ignore_errors=True, dir_fd=bundles)
