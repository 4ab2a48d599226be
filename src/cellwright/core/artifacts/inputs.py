"""Inputs: registered versions of files, placed in the workspace's folder.

In the project, an input is only a mark on a file that was imported by name.
"""

import asyncio
from contextlib import suppress
from dataclasses import replace

from cellwright.core.access.project_root import Root
from cellwright.core.artifacts.consistent_copy import find_original, version_of
from cellwright.core.journal import Journal
from cellwright.errors import Refusal
from cellwright.folder import Entry
from cellwright.guest.file_signatures import HASHED_BYTES
from cellwright.store.artifacts import Artifact
from cellwright.store.records import Input


class Inputs:
    """The records of a workspace's inputs: where each came from, and which copy is ours."""

    def __init__(self, journal: Journal, root: Root) -> None:
        self._journal, self._manifest, self._store = journal, journal.manifest, journal.store
        self._root = root
        # Held while copies are put back or brought up to date.
        self.lock = asyncio.Lock()
        self.by_path = {record.path: record for record in self._store.inputs(self._manifest.id)}
        # By path under the root: the version that was last read, and its hash.
        self._hashes: dict[str, tuple[str, str]] = {}

    def registered(self, known: Input) -> Artifact | None:
        return self._store.artifacts.get(self._manifest.subject, known.uri) if known.uri else None

    def save(self, record: Input) -> None:
        with self._store.transaction(durable=False):
            self._store.save_input(self._manifest.id, record)
        self.by_path[record.path] = record

    def is_our_copy(self, present: Entry | None) -> bool:
        known = self.by_path.get(present.path) if present else None
        return bool(present and known and known.copy_signature == present.signature)

    def source_now(self, known: Input) -> Entry | Artifact | None:
        if not known.from_root:
            return self.registered(known)
        with suppress(Refusal):
            source = find_original(self._root, known.source)
            return source if source and source.kind == "file" else None
        return None

    async def matches_original(self, known: Input, original: Entry) -> bool:
        """Whether the original has the input's bytes, which it may after `touch` or a checkout."""
        version = version_of(original)
        if version == known.source_signature:
            return True
        if original.size != known.size or original.size > HASHED_BYTES:
            return known.source_signature.split(":")[:3] == version.split(":")[:3]
        if self._hashes.get(original.path, ("", ""))[0] != version:
            try:
                found = await asyncio.to_thread(self._root.sha256, original.path)
            except Refusal:
                return False
            self._hashes[original.path] = version, found
        return self._hashes[original.path][1] == known.sha256

    def can_be_taken_again(self, present: Entry) -> bool:
        if not self.is_our_copy(present):
            return False
        known = self.by_path[present.path]
        source = self.source_now(known)
        if isinstance(source, Entry):
            return known.source_signature in (version_of(source), source.signature)
        return source is not None

    def note_move(self, copy: Entry) -> None:
        self.save(replace(self.by_path[copy.path], copy_signature=copy.signature))

    def require_changeable(self, path: str) -> None:
        known = self.by_path.get(path)
        if known and not (known.automatic or self._manifest.returns_to_project):
            raise Refusal("denied", f"{path} is an input, and read-only. Write another file.")

    def forget(self, path: str) -> None:
        """Drops an input, and keeps a followed folder from importing it again."""
        manifest = self._manifest
        is_followed = any(is_within(path, target) for target, _ in manifest.followed)
        if path in self.by_path:
            with self._journal.transaction():
                if is_followed and not manifest.in_place:
                    manifest.unfollowed.append(path)
                self.drop(path)

    def drop(self, path: str) -> None:
        with self._store.transaction(durable=False):
            self._store.remove_input(self._manifest.id, path)
        self.by_path.pop(path, None)


def is_within(path: str, folder: str) -> bool:
    return folder in (".", path) or path.startswith(f"{folder}/")
