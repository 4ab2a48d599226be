"""Registers versions of files, and finds them for those who may see them."""

import asyncio
import mimetypes
import posixpath
import time
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from cellwright import limits
from cellwright.core.access import workspace_names
from cellwright.core.access.caller import OPERATOR, Caller
from cellwright.core.artifacts import object_stores, pickle_check
from cellwright.core.artifacts.uris import LATEST, ArtifactUri
from cellwright.core.artifacts.web_addresses import is_web_address
from cellwright.errors import Refusal
from cellwright.folder import Folder, private_mode
from cellwright.guest.file_rules import FileRules
from cellwright.policy.rules import DataClass, highest
from cellwright.runtimes.api.files import chunks_of
from cellwright.runtimes.support.files import FolderFiles
from cellwright.scanning import pickles
from cellwright.store.artifacts import Artifact, ArtifactKind, BundleRecord, Lineage
from cellwright.store.contents import Content
from cellwright.store.records import Manifest
from cellwright.store.store import Store
from cellwright.text import shorten, timestamp

# Python's own table, so that a type does not depend on the machine.
_TYPES = {
    **mimetypes.MimeTypes().types_map[True],
    ".ipynb": "application/x-ipynb+json",
    ".md": "text/markdown",
    ".parquet": "application/vnd.apache.parquet",
    ".gz": "application/gzip",
    ".yaml": "application/yaml",
    ".yml": "application/yaml",
    ".jsonl": "application/jsonl",
    ".xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}
# In place of a subject, for a mark that binds them all.
_EVERYONE = ""


def place_of(caller: Caller, name: str) -> str:
    return name if "://" in name else str(caller.settings.root / name)


def secret_source(artifact: Artifact, rules: FileRules) -> str | None:
    """The path under its root, if it is a copy of a secret file there."""
    source = artifact.source
    is_file = source and artifact.kind != "added" and "://" not in source
    return source if source and is_file and rules.is_secret(source) else None


def facts_for_a_reply(artifacts: Sequence[Artifact]) -> list[dict[str, Any]]:
    listed = artifacts[: limits.REPLY_ARTIFACTS]
    return [one.facts(limits.REPLY_LINEAGE_INPUTS // len(listed)) for one in listed]


class Artifacts:
    """The artifact registry: versions of files, their data classes, and published bundles."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._rows = store.artifacts
        self._contents = store.contents
        self.read_bundles()

    def read_bundles(self) -> None:
        self._bundles = {Path(bundle.folder): bundle for bundle in self._rows.bundles()}
        # The files of one export have the same inputs, and a version's class never changes.
        self._class_of_all = lru_cache(maxsize=8)(self._highest_class)

    def find(self, caller: Caller, uri: str) -> Artifact:
        address = ArtifactUri.parse(uri)
        latest = self._latest(caller, address.name)
        is_latest = address.version == LATEST
        found = latest if is_latest else self._rows.get(caller.subject, str(address))
        if found and _may_see(caller, found):
            return found
        advice = "An export's reply gives the URI, and `cellwright artifacts` lists them."
        if latest and _may_see(caller, latest):
            advice = f"The latest version is {latest.uri}."
        raise Refusal("not_found", f"There is no artifact {shorten(uri, 300)}. {advice}")

    def in_folder(self, caller: Caller, address: ArtifactUri) -> list[Artifact]:
        """The latest files below a folder's URI. Only `latest` works: each has its own versions."""
        if address.version != LATEST or self._latest(caller, address.name):
            return []
        names = self._rows.names_below(caller.subject, address.name.rstrip("/"))
        found = [a for name in names if (a := self._latest(caller, name)) and _may_see(caller, a)]
        root = str(caller.settings.root)
        # Never a mix of two projects' folders.
        return [a for a in found if a.root == root or a.kind == "added"] or found

    def _latest(self, caller: Caller, name: str) -> Artifact | None:
        """The latest version, from the caller's root first, as every project has a work-1."""
        subject, root = caller.subject, str(caller.settings.root)
        if caller.token:
            return self._rows.latest(subject, name, root)
        return self._rows.latest(subject, name, root, True) or self._rows.latest(subject, name)

    def with_content(self, caller: Caller, sha256: str) -> list[Artifact]:
        return [a for a in self._rows.with_content(caller.subject, sha256) if _may_see(caller, a)]

    def proved_version(
        self, caller: Caller, manifest: Manifest, path: str, sha256: str
    ) -> Artifact | None:
        """The latest version of a workspace's file that has these bytes, and the gate's proof."""
        name = ArtifactUri(manifest.name, LATEST, path).name
        versions = self._rows.versions_of(caller.subject, name, manifest.root)
        proved = (one for one in versions if one.proved and one.sha256 == sha256)
        return next((one for one in proved if _may_see(caller, one)), None)

    def url_of(self, manifest: Manifest, sha256: str) -> str | None:
        """The URL that these bytes were last downloaded from, for that workspace's root."""
        versions = reversed(self._rows.with_content(manifest.subject, sha256))
        sources = (a.source or "" for a in versions if a.root == manifest.root and a.size)
        return next(filter(is_web_address, sources), None)

    def content(self, artifact: Artifact) -> Path:
        """The path of its bytes, to read or copy. Only shared_copies.py may link to it."""
        return self._contents.path(artifact.sha256)

    def read(self, artifact: Artifact) -> AsyncGenerator[bytes, None]:
        return self._contents.read(artifact.sha256, artifact.uri)

    async def store_content(self, source: Path | AsyncIterable[bytes]) -> Content:
        await self.sync([content := await self.store_unsynced(source)])
        return content

    async def store_unsynced(self, source: Path | AsyncIterable[bytes]) -> Content:
        """For one of many files. Call `sync` for them all before they are recorded."""
        if isinstance(source, Path):
            folder = Folder(source.parent.resolve(), str(source.parent))
            source = FolderFiles(folder).read(source.name)
        return await self._checked_for_pickles(await self._contents.put(source))

    async def store_staged(self, file: Path, sha256: str) -> Content:
        """The same for a copy that the daemon has made and hashed, and no kernel can reach."""
        content = self._contents.link(file, sha256) or await self._contents.put(chunks_of(file))
        await asyncio.sleep(0)
        return await self._checked_for_pickles(content)

    async def _checked_for_pickles(self, content: Content) -> Content:
        path = self._contents.path(content.sha256)
        content.pickle = await pickle_check.warning_for(path, content.head)
        return content

    async def sync(self, contents: Iterable[Content]) -> None:
        await asyncio.to_thread(self._contents.sync, {content.sha256 for content in contents})

    def record(
        self,
        owner: Manifest | Caller,
        collection: str,
        path: str,
        content: Content,
        kind: ArtifactKind,
        data_class: DataClass,
        source: str | None = None,
        lineage: Lineage | None = None,
        proved: bool = False,
    ) -> Artifact:
        """Adds a version, or returns the latest if that is the same in every field."""
        now = time.time()
        address = ArtifactUri(collection, timestamp(now)[:10], path)
        media_type = _TYPES.get(posixpath.splitext(path)[1].lower(), "application/octet-stream")
        pickle = content.pickle
        if pickles.is_pickle(content.head):
            media_type, pickle = "application/x-pickle", pickle or pickle_check.UNSCANNED
        artifact = Artifact(
            uri=str(address),
            **vars(address),
            sha256=content.sha256,
            size=content.size,
            media_type=media_type,
            data_class=data_class,
            owner=owner.subject,
            root=owner.root if isinstance(owner, Manifest) else str(owner.settings.root),
            kind=kind,
            created=now,
            source=source,
            lineage=lineage,
            pickle=pickle,
            proved=proved,
            private_mode=content.private_mode,
        )
        with self._store.transaction():
            # Every empty file has the same bytes, and they give nothing away.
            if content.size:
                self.mark(owner.subject, content.sha256, data_class)
            last = self._rows.latest(owner.subject, address.name, artifact.root, or_added=True)
            if last and last == replace(
                artifact, uri=last.uri, version=last.version, created=last.created
            ):
                return last
            if earlier := self._rows.count_from(owner.subject, address.name, address.version):
                address = replace(address, version=f"{address.version}.{earlier + 1}")
                artifact = replace(artifact, uri=str(address), version=address.version)
            self._rows.add(address.name, artifact)
        return artifact

    def mark(self, subject: str, key: str, data_class: DataClass) -> None:
        """Remember the class of some bytes or a place, which a copy or an edit must not shed."""
        if data_class in ("confidential", "restricted"):
            with self._store.transaction():
                self._rows.mark(subject, key, self.at_least(subject, data_class, key))

    def at_least(self, subject: str, data_class: DataClass, *keys: str) -> DataClass:
        return highest(data_class, *(self._rows.mark_of(subject, key) for key in keys))

    def mark_saved(self, caller: Caller, name: str, data_class: DataClass) -> None:
        """Marks a saved file's class. In an object store, which all can read, it holds for all."""
        is_shared = name.startswith(object_stores.SCHEME)
        self.mark(_EVERYONE if is_shared else caller.subject, place_of(caller, name), data_class)

    def class_at(self, caller: Caller, name: str, stated: DataClass) -> DataClass:
        """The data class of a path under the root, or of an object in a store."""
        place, team_root = place_of(caller, name), caller.settings.team_root
        known = self.at_least(caller.subject, stated, place)
        if name.startswith(object_stores.SCHEME):
            return self.at_least(_EVERYONE, known, place)
        return self.at_least(OPERATOR, known, str(Path(team_root, name))) if team_root else known

    def class_now(self, caller: Caller, artifact: Artifact) -> DataClass:
        """The artifact's class, raised by the caller's policy or by later marks on its bytes."""
        names = filter(None, (artifact.uri, artifact.source))
        stated = highest(artifact.data_class, *map(caller.policy.data.listed_class_of, names))
        return self.at_least(caller.subject, stated, artifact.sha256)

    def discard_unrecorded(self, contents: Iterable[Content]) -> None:
        unclaimed = self._store.unclaimed.in_folder("artifacts")
        for content in contents:
            if not (self._rows.has_content(content.sha256) or content.sha256 in unclaimed):
                self._contents.discard(content)

    def add_output(
        self,
        manifest: Manifest,
        path: str,
        content: Content,
        lineage: Lineage,
        proved: bool = False,
        source: str | None = None,
    ) -> Artifact:
        of_inputs = self._class_of_all(manifest.subject, tuple(lineage.inputs))
        classes = manifest.data_class or "internal", of_inputs
        data_class = self.at_least(manifest.subject, highest(*classes), content.sha256)
        return self.record(
            manifest, manifest.name, path, content, "output", data_class, source, lineage, proved
        )

    def _highest_class(self, subject: str, uris: tuple[str, ...]) -> DataClass:
        found = (self._rows.get(subject, uri) for uri in uris)
        return highest("public", *(one.data_class for one in found if one))

    def check_name(self, caller: Caller, name: str) -> tuple[str, str]:
        """The collection and path that `add` would use."""
        own = caller.only_workspace if caller.token else None
        first, slash, rest = name.strip().partition("/")
        collection, path = (first, rest) if slash else (own or "uploads", first)
        if own and collection != own:
            collection, path = own, name.strip()
        workspace_names.check_name(collection)
        if {"", ".", ".."} & set(path.split("/")) or not path.isprintable() or len(path) > 1000:
            raise Refusal(
                "invalid_input",
                f"{shorten(name, 200)!r} cannot name an artifact. Write it like sales/input.csv.",
            )
        return collection, path

    async def add(
        self,
        caller: Caller,
        name: str,
        source: Path | AsyncIterable[bytes],
        data_class: DataClass | None = None,
        origin: Path | None = None,
    ) -> Artifact:
        """Registers a file. Only the operator can lower the class of its bytes or `origin`."""
        collection, path = self.check_name(caller, name)
        content = await self.store_content(source)
        with suppress(OSError):
            status = await asyncio.to_thread(origin.stat) if origin else None
            content.private_mode = private_mode(status.st_mode) if status else None
        keys = [str(key) for key in (content.size and content.sha256, origin) if key]
        root = caller.settings.root
        known_as = str(origin.relative_to(root)) if origin and origin.is_relative_to(root) else path
        with self._store.transaction():
            if data_class and caller.is_operator:
                for key in keys:
                    self._rows.mark(caller.subject, key, _mark_for(data_class))
            else:
                stated = highest(caller.policy.data.class_of(known_as), data_class)
                data_class = self.at_least(caller.subject, stated, *keys)
            artifact = self.record(caller, collection, path, content, "added", data_class)
            data = {"uri": artifact.uri, "sha256": artifact.sha256, "data_class": data_class}
            self._store.events.append(None, caller.actor, "artifact.added", data)
        return artifact

    def hold(self, manifest: Manifest, folder: Path, uris: Iterable[str]) -> None:
        bundle = BundleRecord(str(folder), manifest.subject, manifest.name, list(uris))
        with self._store.transaction():
            self._rows.add_bundle(bundle)
        self._bundles[folder] = bundle

    def bundle_folders(self) -> list[str]:
        return [bundle.folder for bundle in self._bundles.values()]

    def is_in_anothers_bundle(self, subject: str, only_workspace: str | None, path: Path) -> bool:
        """Whether the path is in another's bundle, which shows their notebook and artifacts."""
        found = map(self._bundles.get, (path, *path.parents) if self._bundles else ())
        return any(
            bundle.subject != subject or only_workspace not in (None, bundle.workspace)
            for bundle in filter(None, found)
        )


def _may_see(caller: Caller, artifact: Artifact) -> bool:
    own = (caller.only_workspace, str(caller.settings.root))
    is_in_reach = not caller.token or (artifact.collection, artifact.root) == own
    return artifact.owner == caller.subject and is_in_reach


def _mark_for(data_class: DataClass) -> DataClass:
    """The mark to store for a class. A mark is a floor, and the two lower classes set none."""
    return "public" if data_class == "internal" else data_class
