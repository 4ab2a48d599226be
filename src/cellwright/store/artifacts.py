"""The versions of artifacts. Their bytes are in `contents`."""

import hashlib
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal

from cellwright.policy.rules import DataClass, highest
from cellwright.store.database import Tables
from cellwright.text import timestamp

# `added` by a person, or `replaced` by an export that took its place.
ArtifactKind = Literal["input", "output", "added", "replaced"]
# A longer list is stored once, as a thousand outputs may each have the same thousand inputs.
_INLINE_INPUTS = 20


@dataclass(frozen=True)
class Lineage:
    """The cell, inputs and environment that an artifact was made from."""

    notebook: str
    revision: int
    cell: str | None
    inputs: list[str] = field(default_factory=list)
    environment_hash: str | None = None
    run: str | None = None
    # In words, where `cell` does not say it all.
    written_by: str | None = None


@dataclass(frozen=True)
class Artifact:
    """One registered version of a file."""

    uri: str
    collection: str
    version: str
    path: str
    sha256: str
    size: int
    media_type: str
    data_class: DataClass
    owner: str
    root: str
    kind: ArtifactKind
    created: float
    # A path under the root, or in an object store.
    source: str | None = None
    lineage: Lineage | None = None
    # Why it is unsafe to load, in words.
    pickle: str | None = None
    # The gate has reproduced it.
    proved: bool = False
    # The file's permissions, if not everyone could read it. Its copies keep them.
    private_mode: int | None = None

    def facts(self, most_inputs: int | None = None) -> dict[str, Any]:
        lineage = self.lineage and {
            **vars(self.lineage),
            "inputs": self.lineage.inputs[:most_inputs],
        }
        if self.lineage and lineage and (more := len(self.lineage.inputs) - len(lineage["inputs"])):
            lineage["inputs_left_out"] = more
        shown = {"lineage": lineage, "created": timestamp(self.created)}
        return {**vars(self), **shown, "unsafe": bool(self.pickle)}


@dataclass(frozen=True)
class BundleRecord:
    """A bundle: where it was written, from which workspace, and the artifacts that it names."""

    folder: str
    subject: str
    workspace: str
    uris: list[str]


@lru_cache(maxsize=8)
def _as_list(uris: tuple[str, ...]) -> tuple[str, str]:
    """A row of `input_lists`."""
    text = json.dumps(uris)
    return hashlib.sha256(text.encode()).hexdigest(), text


class ArtifactStore(Tables):
    """Artifacts' versions, the data classes given to bytes and places, and published bundles."""

    _last_list: tuple[str, list[str]] = ("", [])

    def add(self, name: str, artifact: Artifact) -> None:
        body = dict(vars(artifact))
        if (lineage := artifact.lineage) and len(lineage.inputs) > _INLINE_INPUTS:
            digest, uris = _as_list(tuple(lineage.inputs))
            self._sql.execute("INSERT OR IGNORE INTO input_lists VALUES (?, ?)", (digest, uris))
            body["lineage"] = {**vars(lineage), "inputs": digest}
        row = artifact.owner, artifact.uri, name, artifact.sha256, 0, json.dumps(body, default=vars)
        self._insert("artifacts", None, *row)

    def reserve(self, rows: Iterable[dict[str, Any]]) -> None:
        """Adds another store's versions as removed, so that their URIs are not given out again."""
        self._sql.executemany(
            "INSERT OR IGNORE INTO artifacts"
            " VALUES (NULL, :subject, :uri, :name, :sha256, 1, :body)",
            rows,
        )

    def get(self, subject: str, uri: str) -> Artifact | None:
        return next(iter(self._where("subject = ? AND uri = ?", subject, uri)), None)

    def latest(
        self, subject: str, name: str, root: str | None = None, or_added: bool = False
    ) -> Artifact | None:
        """The latest version, of `root` if given. `or_added` includes those added from any root."""
        condition = (
            "subject = ?1 AND name = ?2 AND (?3 IS NULL OR json_extract(body, '$.root') = ?3"
            " OR (?4 AND json_extract(body, '$.kind') = 'added')) ORDER BY id DESC LIMIT 1"
        )
        return next(iter(self._where(condition, subject, name, root, or_added)), None)

    def versions_of(self, subject: str, name: str, root: str) -> list[Artifact]:
        """The newest first."""
        condition = "subject = ? AND name = ? AND json_extract(body, '$.root') = ? ORDER BY id DESC"
        return self._where(condition, subject, name, root)

    def is_named(self, artifact: Artifact) -> bool:
        """Whether a bundle, another artifact's lineage or a workspace's input has its URI."""
        query = (
            "SELECT EXISTS (SELECT 1 FROM bundles WHERE subject = ?1 AND instr(uris, ?2))"
            " OR EXISTS (SELECT 1 FROM artifacts WHERE subject = ?1 AND uri != ?3"
            " AND NOT removed AND (instr(body, ?2) OR json_extract(body, '$.lineage.inputs')"
            " IN (SELECT digest FROM input_lists WHERE instr(uris, ?2))))"
            " OR EXISTS (SELECT 1 FROM inputs WHERE instr(body, ?2))"
        )
        return bool(self._value(query, artifact.owner, json.dumps(artifact.uri), artifact.uri))

    def names_below(self, subject: str, folder: str) -> list[str]:
        """The names below a folder. Names are ASCII, in which 0 comes right after the slash."""
        query = (
            "SELECT DISTINCT name FROM artifacts WHERE subject = ?1 AND NOT removed"
            " AND name > ?2 || '/' AND name < ?2 || '0' ORDER BY name"
        )
        return self._column(query, subject, folder)

    def exported_sizes(self, subject: str, root: str, collection: str) -> dict[str, int]:
        """By SHA-256, what the exports of one workspace have put here."""
        query = (
            "SELECT sha256, json_extract(body, '$.size') FROM artifacts"
            " WHERE subject = ? AND NOT removed AND json_extract(body, '$.root') = ?"
            " AND json_extract(body, '$.collection') = ?"
            " AND json_extract(body, '$.kind') IN ('output', 'replaced')"
        )
        return dict(self._sql.execute(query, (subject, root, collection)))

    def has_content(self, sha256: str) -> bool:
        query = "SELECT 1 FROM artifacts WHERE sha256 = ? AND NOT removed LIMIT 1"
        return bool(self._value(query, sha256))

    def with_content(self, subject: str, sha256: str) -> list[Artifact]:
        return self._where("+subject = ? AND sha256 = ? ORDER BY id", subject, sha256)

    def everything(self) -> list[Artifact]:
        return self._where("1 ORDER BY id")

    def newest(
        self, subject: str | None, collection: str | None, root: str | None, skip: int, most: int
    ) -> list[Artifact]:
        """A page of versions, the newest first. A filter of None matches any."""
        condition = (
            "(?1 IS NULL OR subject = ?1)"
            " AND (?2 IS NULL OR json_extract(body, '$.collection') = ?2)"
            " AND (?3 IS NULL OR json_extract(body, '$.root') = ?3)"
            f" ORDER BY id DESC LIMIT {most:d} OFFSET {skip:d}"
        )
        return self._where(condition, subject, collection, root)

    def count_from(self, subject: str, name: str, day: str) -> int:
        """Counts the versions of that day, removed ones too."""
        query = (
            "SELECT count(*) FROM artifacts"
            " WHERE subject = ? AND name = ? AND json_extract(body, '$.version') LIKE ?"
        )
        return int(self._value(query, subject, name, f"{day}%"))

    def remove(self, artifact: Artifact) -> None:
        query = "UPDATE artifacts SET removed = 1 WHERE subject = ? AND uri = ?"
        self._sql.execute(query, (artifact.owner, artifact.uri))

    def mark(self, subject: str, key: str, data_class: DataClass) -> None:
        self._insert("class_marks", subject, json.dumps(key), data_class, replace=True)

    def class_marked_below(self, subject: str, folder: str) -> DataClass | None:
        """The highest class that is marked on any file that still exists below the folder."""
        rows = self._sql.execute(
            "SELECT thing, data_class FROM class_marks WHERE subject = ? AND data_class != 'public'"
            " AND substr(thing, 1, ?) = ?",
            (subject, len(start := json.dumps(f"{folder}/")[:-1]), start),
        )
        marked = [data_class for key, data_class in rows if os.path.exists(json.loads(key))]
        return highest(*marked) if marked else None

    def mark_of(self, subject: str, key: str) -> DataClass | None:
        query = "SELECT data_class FROM class_marks WHERE subject = ? AND thing = ?"
        row = self._sql.execute(query, (subject, json.dumps(key))).fetchone()
        return row[0] if row else None

    def add_bundle(self, bundle: BundleRecord) -> None:
        row = (json.dumps(bundle.folder), bundle.subject, bundle.workspace, json.dumps(bundle.uris))
        self._insert("bundles", *row, replace=True)

    def bundles(self) -> list[BundleRecord]:
        return [
            BundleRecord(json.loads(folder), subject, workspace, json.loads(uris))
            for folder, subject, workspace, uris in self._sql.execute("SELECT * FROM bundles")
        ]

    def _lineage(self, inputs: list[str] | str, **rest: Any) -> Lineage:
        if isinstance(inputs, str):
            digest = inputs
            if self._last_list[0] != digest:
                uris = self._value("SELECT uris FROM input_lists WHERE digest = ?", digest)
                # Only a store that was recovered from damage lacks it.
                self._last_list = (digest, json.loads(uris)) if uris else ("", [])
            inputs = self._last_list[1]
        return Lineage(inputs=inputs, **rest)

    def _where(self, condition: str, *values: object) -> list[Artifact]:
        return [
            Artifact(**{**body, "lineage": body["lineage"] and self._lineage(**body["lineage"])})
            for body in self._bodies(f"artifacts WHERE NOT removed AND {condition}", *values)
        ]
