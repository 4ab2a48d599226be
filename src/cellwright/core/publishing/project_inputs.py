"""Finds the inputs of a notebook that works in the project, and locks them by their content.

A clean room that has a watcher fills itself as the cells ask, and its record is the answer. One
that has none gets what the cells' traces name or, if those do not tell, a copy of the project.
"""

import asyncio
import hashlib
import posixpath
import secrets
from collections.abc import AsyncIterator, Mapping
from dataclasses import replace
from pathlib import Path

from cellwright import limits
from cellwright.core.documents.git_files import commit_of
from cellwright.core.jobs.jobs import Job
from cellwright.core.publishing.access_log import AccessLog
from cellwright.core.publishing.candidate import Candidate
from cellwright.core.publishing.project_context import LocalImports, ProjectContext, SeenFile
from cellwright.core.publishing.result import Finding, GateFile
from cellwright.core.publishing.starting_point import FileSource, StartingPoint
from cellwright.core.workspaces.workspace import Workspace
from cellwright.errors import Refusal
from cellwright.folder import SMALL_BYTES, private_mode
from cellwright.guest.file_signatures import is_by_product
from cellwright.runtimes.api.files import Files
from cellwright.store.contents import Content

# By path: whether it is read, and how it is seen.
Given = Mapping[str, tuple[bool, SeenFile]]


class ProjectInputs:
    """Gives a clean room the project's files, and copies those that the cells read."""

    def __init__(self, workspace: Workspace, job: Job, candidate: Candidate) -> None:
        assert job.caller
        self._workspace = workspace
        self._job = job
        self._caller = job.caller
        self._candidate = candidate
        self.start = StartingPoint(workspace, job.caller, candidate.name)
        self.findings: list[Finding] = []
        # What the room was given up front. None if that was more than the traces name.
        self._traced: Given | None = None
        # The inputs' stored contents, held so that their bytes are not collected.
        self._contents: list[Content] = []
        self._unplaced: set[str] = set()
        self.is_locked = False

    def by_traces(self) -> tuple[dict[str, tuple[bool, SeenFile]], bool]:
        """What the cells used when they ran, and whether that is sure to be all."""
        given: dict[str, tuple[bool, SeenFile]] = {}
        is_complete, provided = True, set[str]()
        for cell in (item.cell for item in self._candidate.notebook.cells if item.cell.is_runnable):
            trace = cell.trace
            is_complete &= bool(trace and trace.source is None and not trace.is_superseded)
            for resource in (*trace.reads, *trace.writes) if trace else ():
                kind, _, path = resource.partition(":")
                is_complete &= kind != "tree"
                if kind not in ("file", "entry", "folder") or path.startswith("/"):
                    continue
                is_read = bool(trace and kind == "file" and resource in trace.reads)
                is_read &= resource not in provided
                for inner, source in self.start.inside(path) if kind == "folder" else ():
                    given.setdefault(inner, (False, SeenFile(source.seen.is_folder, 0, 0, 0)))
                while path not in ("", "."):
                    if (found := self.start.find(path)) and not given.get(path, [False])[0]:
                        given[path] = is_read and not found.seen.is_folder, found.seen
                    path, is_read = posixpath.dirname(path), False
            provided.update(trace.writes if trace else ())
        return given, is_complete

    async def use_traces(self) -> bool:
        """If the traces are complete, they name the inputs from now on."""
        given, is_complete = await asyncio.to_thread(self.by_traces)
        self._traced = given if is_complete else None
        return is_complete

    async def place_earlier(self, files: Files) -> dict[str, SeenFile]:
        """Places the old versions of changed files. One that no cell read gets only its size."""
        traced, is_complete = await asyncio.to_thread(self.by_traces)
        earlier = {path: was for path, was in self.start.earlier.items() if was}
        wanted = {p for p in earlier if not is_complete or traced.get(p, [False])[0]}
        return await self._place(files, earlier, wanted)

    async def place_up_front(self, files: Files) -> dict[str, SeenFile]:
        """Copies the project's files in before the run, for a room with no watcher."""
        given, is_complete = await asyncio.to_thread(self.by_traces)
        self._traced = given if is_complete else None
        sources = None if is_complete else await asyncio.to_thread(self._everything)
        if sources is not None:
            return await self._place(files, sources, set(sources))
        given = self._with_imports(given)
        sources = {path: found for path in given if (found := self.start.find(path))}
        seen = await self._place(files, sources, {path for path in given if given[path][0]})
        return {path: given[path][1] for path in seen}

    def _everything(self) -> dict[str, FileSource] | None:
        """All of the project's files, or None if that is too much to copy."""
        sources, room = {}, limits.SNAPSHOT_BYTES
        for path, source in self.start.everything():
            sources[path], room = source, room - source.seen.size
            if room < 0 or len(sources) > limits.SNAPSHOT_FILES:
                return None
        return sources

    def _with_imports(self, given: Given) -> dict[str, tuple[bool, SeenFile]]:
        """Adds the imported files. Where a read may go unseen, an import makes a file an input."""
        named = (one.path for one in self._workspace.inputs.by_path.values() if not one.is_carried)
        found = {path: self.start.find(path) for path in named}
        return {**given, **{path: (True, one.seen) for path, one in found.items() if one}}

    async def _place(
        self, files: Files, sources: Mapping[str, FileSource], wanted: set[str]
    ) -> dict[str, SeenFile]:
        for path, source in sources.items():
            if path in wanted and source.folder and not self.start.is_withheld(path, source):
                self._job.set_phase(f"placing {path}")
                try:
                    await files.write(path, chunks_of_source(source), source.seen.mode | 0o600)
                    continue
                except Refusal as refusal:
                    if refusal.code.startswith("runtime"):
                        raise
            self._unplaced.add(path)
        return {path: source.seen for path, source in sources.items()}

    def found_all_inputs(self, access_log: AccessLog) -> bool:
        """Whether a run with only the inputs that it has found would have been the same."""
        read = {path for path, (is_read, _) in access_log.given.items() if is_read}
        is_known = access_log.is_complete or self._traced is not None
        return is_known and read.isdisjoint(self._unplaced)

    async def lock(self, access_log: AccessLog, has_ended: bool) -> Candidate:
        """The candidate, with the inputs that this run has found."""
        given: Given = access_log.given if self._traced is None else self._traced
        if not has_ended:
            traced = (await asyncio.to_thread(self.by_traces))[0]
            given = {**traced, **given}
        if not access_log.is_complete:
            given = self._with_imports(given)
        inputs, seen, self.is_locked = [], {}, True
        for path, (is_read, how) in sorted(given.items()):
            seen[path] = how
            reader = next(iter(access_log.cells_that("read", path)), None)
            is_read &= not is_by_product(posixpath.basename(path))
            if is_read and (file := await self._lock(path, how, reader)):
                inputs.append(file)
        commit = await asyncio.to_thread(commit_of, Path(self.start.top))
        imports = access_log.local_imports or LocalImports()
        context = ProjectContext(commit=commit, imports=imports, seen=seen)
        return replace(self._candidate, inputs=inputs, context=context)

    async def _lock(self, path: str, seen: SeenFile, reader: str | None) -> GateFile | None:
        candidate, source = self._candidate, self.start.find(path)
        file, problem = None, "changed while the gate ran. Try again once it has stopped changing"
        if source and self.start.is_withheld(path, source):
            problem = (
                "is a secret file that no person has allowed. Run the cell, which asks one, or "
                "stop reading it"
            )
        elif source and source.folder is None:
            problem = (
                f"{self.start.writers.get(path, 'a cell')} has changed, and whose old version is "
                f"no longer kept. To start from it as it is now, {candidate.how_to_import(path)} "
                f"and {candidate.how_to_run(reader)}"
            )
        elif source:
            self._job.set_phase(f"locking {path}")
            file = await self._copy(path, source)
            after = self.start.find(path)
            if not (after and after.seen.matches(seen) and file.size == seen.size):
                file = None
        if file is None:
            self.findings.append(Finding(reader, f"It reads {path}, which {problem}."))
        elif (writer := self.start.foreign_writer(path)) and not await self.start.is_imported(
            path, source
        ):
            self.findings.append(candidate.written_by(reader, path, writer))
        return file

    async def _copy(self, path: str, source: FileSource) -> GateFile:
        if source.is_secret:
            # Not into the registry, where other workspaces could read it with no approval.
            copy = self._workspace.staging_folder / secrets.token_hex(8)
            sha256, size = await asyncio.to_thread(_write_privately, source, copy)
            return GateFile(path, sha256, size, copy, is_secret=True, private_mode=0o600)
        workspace, caller = self._workspace, self._caller
        contents, artifacts = workspace.journal.store.contents, workspace.artifacts
        self._contents.append(content := await contents.put(chunks_of_source(source)))
        content.private_mode = private_mode(source.seen.mode)
        names = {path, source.path if source.folder is workspace.root.own else path}
        data_class = caller.policy.data.class_of(path)
        for name in names:
            data_class = artifacts.class_at(caller, name, data_class)
        data_class = artifacts.at_least(caller.subject, data_class, content.sha256)
        await workspace.data_classes.require_fit(caller, data_class)
        workspace.data_classes.raise_to(data_class)
        stored = contents.path(content.sha256)
        return GateFile(
            path,
            content.sha256,
            content.size,
            stored,
            data_class=data_class,
            locked=content,
            private_mode=content.private_mode,
        )

    def release(self) -> None:
        """Discards the copies that publishing has not registered."""
        self._workspace.artifacts.discard_unrecorded(self._contents)


async def chunks_of_source(source: FileSource) -> AsyncIterator[bytes]:
    chunks = source.chunks()
    if source.seen.size < SMALL_BYTES:
        await asyncio.sleep(0)
        for chunk in chunks:
            yield chunk
        return
    while chunk := await asyncio.to_thread(next, chunks, b""):
        yield chunk


def _write_privately(source: FileSource, copy: Path) -> tuple[str, int]:
    digest = hashlib.sha256()
    copy.touch(0o600)
    with copy.open("wb") as file:
        for chunk in source.chunks():
            digest.update(chunk)
            file.write(chunk)
        return digest.hexdigest(), file.tell()
