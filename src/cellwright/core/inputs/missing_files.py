"""Hints for files that a private workspace's code looked for, and that are in the project."""

import asyncio
import json
import posixpath
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from cellwright.core.access.caller import Caller
from cellwright.core.access.file_grants import file_rules
from cellwright.core.access.permissions import PermissionRequest, Permissions
from cellwright.core.artifacts.consistent_copy import LOG
from cellwright.core.artifacts.inputs import Inputs
from cellwright.core.artifacts.registry import Artifacts
from cellwright.core.artifacts.uris import LATEST, ArtifactUri
from cellwright.core.jobs.jobs import Job
from cellwright.core.machines.lifecycle import MachineLifecycle
from cellwright.errors import Refusal
from cellwright.folder import Entry
from cellwright.guest.file_rules import is_environment
from cellwright.guest.file_signatures import is_by_product
from cellwright.store.records import Manifest
from cellwright.text import shorten, some

_MOST_HINTS = 3
# Libraries look whether these exist before they write them, whatever the answer.
PICTURES = (".png", ".jpg", ".jpeg", ".gif", ".svg", ".pdf", ".webp")
# Libraries and programs look for these wherever they start, and do without.
_TOOL_FILES = re.compile(
    r"pyproject\.toml|setup\.(cfg|py)|(tox|pytest|mypy)\.ini|matplotlibrc|pyvenv\.cfg|uv\.toml"
    r"|package\.json|node_modules|HEAD|.*\.(egg|dist)-info|.*\.ipynb"
)


@dataclass(eq=False)
class MissingFiles:
    """Adds a note for each file that code looked for in vain, and that could be imported."""

    manifest: Manifest
    inputs: Inputs
    artifacts: Artifacts
    machine: MachineLifecycle
    permissions: Permissions

    async def explain(self, job: Job) -> None:
        """Adds the notes after a run, except for files that a failure's hint has named."""
        # `cellwright run` judges its own lookups.
        if (caller := job.caller) is None or self.manifest.one_shot:
            return
        said = " ".join(h for e in job.run.executions if e.failure for h in e.failure["hints"])
        hints: list[str] = []
        # A run's own outcome must not be lost to a machine that has gone.
        with suppress(Refusal):
            if self.manifest.returns_to_project:
                hints += await self._made_without_the_original(caller, job)
            listed = [path for path in sorted(job.listed) if not _is_noise(caller, path)]
            for path in listed:
                if len(hints) < _MOST_HINTS and (found := await self._about_listing(caller, path)):
                    hints.append(found)
            for path in sorted(job.missed):
                if len(hints) >= _MOST_HINTS:
                    break
                if not (_is_noise(caller, path) or _quoted(path) in " ".join([said, *hints])):
                    hints += filter(None, [await self._about_path(caller, path)])
        job.run.notes += hints

    async def _made_without_the_original(self, caller: Caller, job: Job) -> list[str]:
        """Marks files that code made anew, as by an append, so they never replace the project's."""
        manifest, hints = self.manifest, []
        for path in sorted(job.missed - self.inputs.by_path.keys()):
            original = None if path.lower().endswith(PICTURES) else self._in_project(caller, path)
            if original and original.kind == "file" and await self.machine.files.find(path):
                manifest.made_anew = sorted({*manifest.made_anew, path})
                hints.append(
                    f"The project's {path} did not come along, so the code made a new one, which "
                    "will not replace it. To work on the project's, call "
                    f"remove_file(path={_quoted(path)}), then {_call(path)}."
                )
        return hints[:_MOST_HINTS]

    async def hint(self, caller: Caller | None, paths: Iterable[str]) -> str | None:
        """Says how to get the first of these files that the workspace lacks, and could import."""
        if caller is None or self.manifest.in_place:
            return None
        for path in paths:
            with suppress(Refusal):
                if found := await self._about_path(caller, path):
                    return found
        return None

    def _in_project(self, caller: Caller, path: str) -> Entry | None:
        """Finds the project's file, if the caller may list it. A hint reveals that it exists."""
        if path.startswith(("/", "../")) or path in (".", ".."):
            return None
        with suppress(Refusal):
            if entry := caller.root.find(path):
                located = f"{entry.path}/" if entry.kind == "folder" else entry.path
                need = PermissionRequest("artifact.import", path, paths=(located,))
                return entry if self.permissions.is_in_scope(caller, self.manifest, need) else None
        return None

    async def _about_path(self, caller: Caller, path: str) -> str | None:
        manifest, known = self.manifest, self.inputs.by_path.get(path)
        if known and manifest.inputs_missing:
            return f"{path} is an input, and is copied in again by the next run."
        original = self._in_project(caller, path)
        kept = None if original or known else self._kept_at_expiry(caller, path)
        if not (original or kept or (known and not known.from_root)):
            return None
        if present := await self.machine.files.find(path):
            # sqlite3.connect leaves an empty file where it finds no database.
            is_stand_in = (
                original and original.kind == "file" and original.size and not present.size
            )
            if not is_stand_in or known:
                return None
            return (
                f"{path} is under the root, but is not an input, so the code made an empty one. "
                f"Call remove_file(path={_quoted(path)}), then {_call(path)}."
            )
        if known and not known.from_root:
            source = f"source={_quoted(str(known.uri))}, path={_quoted(path)}"
            return f"The input {path} was removed. import_artifact({source}) brings it back."
        if kept:
            return f"{path} was kept when the workspace expired. {_call(kept)} brings it back."
        return f"{path} is under the root, but is not an input of this workspace. {_advice(path)}"

    def _kept_at_expiry(self, caller: Caller, path: str) -> str | None:
        manifest = self.manifest
        if not any(path == top or path.startswith(f"{top}/") for top in manifest.kept_at_expiry):
            return None
        uri = str(ArtifactUri(manifest.name, LATEST, path))
        with suppress(Refusal):
            self.artifacts.find(caller, uri)
            return uri
        return None

    async def _about_listing(self, caller: Caller, folder: str) -> str | None:
        manifest, files = self.manifest, self.machine.files
        need = PermissionRequest("artifact.import", folder, paths=(f"{folder}/",))
        is_in_scope = self.permissions.is_in_scope(caller, manifest, need)
        if not (is_in_scope and self.permissions.allows_unasked(caller, manifest, need)):
            return None
        try:
            there = await asyncio.to_thread(caller.root.entries, folder)
        except Refusal:
            return None
        names = [name for entry in there if (name := self._name_if_of_concern(caller, entry))]
        if not (names and await files.find(folder)):
            return None
        here = {posixpath.basename(entry.path) for entry in await files.entries(folder)}
        lacking = [posixpath.normpath(f"{folder}/{name}") for name in names if name not in here]
        if not (lacking := [path for path in lacking if path not in manifest.unfollowed]):
            return None
        is_followed = any(target == folder for target, _ in manifest.followed)
        source = lacking[0] if folder == "." or is_followed or len(lacking) == 1 else folder
        where = "the top folder" if folder == "." else folder
        return (
            f"The code listed {where}, which under the root also has "
            f"{shorten(some(lacking, 5), 400)}. Only inputs show here. {_advice(source)}"
        )

    def _name_if_of_concern(self, caller: Caller, entry: Entry) -> str | None:
        manifest, name = self.manifest, posixpath.basename(entry.path)
        if name.startswith(".") or _is_noise(caller, entry.path):
            return None
        if entry.kind == "folder":
            if is_environment(f"{manifest.root}/{entry.path}"):
                return None
            # The folder that was made for the notebook.
            if entry.path == posixpath.dirname(manifest.notebook):
                inside = caller.root.entries(entry.path)
                return None if all(_is_noise(caller, one.path) for one in inside) else name
        return None if f"{manifest.root}/{entry.path}" == caller.settings.policy else name


def _is_noise(caller: Caller, path: str) -> bool:
    """Whether a path deserves no hint. Of hidden files, only a secret one such as .env does."""
    names = path.split("/") if path != "." else []
    is_hidden = any(name.startswith(".") for name in names)
    return (
        any(is_by_product(name) or _TOOL_FILES.fullmatch(name) for name in names)
        or names[:1] == ["bundles"]
        # An imported database has its log within it.
        or path.endswith(LOG)
        or (is_hidden and not file_rules(caller).is_secret(path))
    )


def _advice(source: str) -> str:
    return f"Call {_call(source)}, then try again."


def _call(source: str) -> str:
    return f"import_artifact(source={_quoted(source)})"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
