"""One run of a notebook from top to bottom, in an emptied clean room."""

import asyncio
import hashlib
import json
import os
import posixpath
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from cellwright.core.execution.failure import Failure
from cellwright.core.execution.live_widgets import tell_of_captures
from cellwright.core.execution.timeouts import out_of_memory
from cellwright.core.jobs.jobs import Job
from cellwright.core.publishing.access_log import AccessLog
from cellwright.core.publishing.candidate import Candidate
from cellwright.core.publishing.clean_outputs import CleanOutputs
from cellwright.core.publishing.clean_packages import CleanPackages
from cellwright.core.publishing.project_context import LocalImports, SeenFile
from cellwright.core.publishing.project_inputs import ProjectInputs
from cellwright.core.publishing.result import GateFile
from cellwright.core.publishing.room_client import ROOM_ANSWER_SECONDS, RoomClient
from cellwright.core.publishing.source_replay import SourceReplay
from cellwright.core.workspaces.workspace import Workspace
from cellwright.errors import Refusal
from cellwright.folder import Entry, Folder
from cellwright.notebook.cell import Cell
from cellwright.notebook.heuristics import imported_packages, shell_commands
from cellwright.runtimes.api.files import hashing
from cellwright.runtimes.api.kernel import Message
from cellwright.runtimes.api.machine import CleanRoom
from cellwright.runtimes.api.packages import Environment
from cellwright.runtimes.code_bundle import script
from cellwright.runtimes.kernel.client import GuestFailed, KernelDied
from cellwright.runtimes.support.files import FolderFiles
from cellwright.store.records import RunStatus
from cellwright.text import duration, encodable

_BEGUN = TypeAdapter(tuple[str | None, bool])
# Another year, quarter, month, day of the month and of the week, and another time of day.
DAYS_LATER = 500
SHIFT_SECONDS = ((DAYS_LATER * 24 + 7) * 60 + 29) * 60


class Conditions(NamedTuple):
    """How a run differs from one that is made here and now."""

    is_later: bool
    # Each of its folders lists its names backwards.
    is_reversed: bool


VARIED, REVERSED, PLAIN = Conditions(True, True), Conditions(False, True), Conditions(False, False)


@dataclass(frozen=True)
class EarlyStop:
    """Why a run did not reach the notebook's end."""

    cell: str
    # For an exception, `cause` is its message. Otherwise it is a sentence, with the fix.
    cause: str
    exception: str | None = None
    failure: Failure | None = None


@dataclass
class RunOutcome:
    """What one clean run showed, read and wrote."""

    environment: Environment
    conditions: Conditions
    image: str | None = None
    # The conditions did not reach C code and other programs.
    is_python_only: bool = False
    outputs: CleanOutputs = field(default_factory=CleanOutputs)
    # For the cells that ran to their end.
    seconds: dict[str, float] = field(default_factory=dict)
    stop: EarlyStop | None = None
    access_log: AccessLog = field(default_factory=AccessLog)
    # All that was in the folder at the end, and the part of it that cells wrote.
    left: dict[str, Entry] = field(default_factory=dict)
    written: list[Entry] = field(default_factory=list)
    # Copies of the files to compare.
    files: list[GateFile] = field(default_factory=list)
    # The cells that listed a folder of several names, and whether the disk's own order for each is
    # as in the workspace.
    listers: set[str] = field(default_factory=set)
    lists_alike: bool = True
    # With `--refetch`: a source cell, its variable or file, and how that differs from its snapshot.
    changes: list[tuple[str, str, str]] = field(default_factory=list)


@dataclass
class CleanRun:
    """Places the inputs, starts a new kernel, runs the cells and collects the access log."""

    workspace: Workspace
    job: Job
    candidate: Candidate
    room: CleanRoom
    packages: CleanPackages
    is_remote: bool
    conditions: Conditions
    # If set, the run finds its inputs in the project.
    project: ProjectInputs | None = None

    def __post_init__(self) -> None:
        assert self.job.caller
        self._caller = self.job.caller
        self._root = "" if self.is_remote else self.workspace.manifest.root
        self._home = "" if self.is_remote else os.path.realpath(self.job.caller.settings.home)
        # The signatures of the files that were there before the first cell.
        self._placed: dict[str, str] = {}
        self._imports = LocalImports()

    async def perform(self, cells: Sequence[Cell], title: str) -> RunOutcome:
        job, budget = self.job, self.workspace.budget
        await self.room.empty()
        self._placed = {file.path: await self._place(file) for file in self.candidate.inputs}
        seen = self.candidate.context.seen
        launch = self.workspace.launcher.launch_for(self._caller, self.candidate.start_folder)
        if project := self.project:
            # A placeholder would keep the watcher from fetching the file itself.
            seen = {path: how for path, how in seen.items() if path in self._placed}
            seen |= await project.place_earlier(self.room.files)
        if self.conditions != PLAIN:
            launch = replace(launch, preload=await self.room.add_library(launch))
        if self._root:
            # With all of it left out, the watcher only keeps the project from being changed.
            left_out = project.start.left_out if project else (self._root, *launch.files.folders)
            launch = replace(launch, on_demand=(self._root, left_out))
        kernel = await self.room.start_kernel(launch, job.set_phase)
        self._client = RoomClient(kernel, self.packages, self.workspace.redactor)
        self._sources = SourceReplay(self.candidate, self._client)
        metered = [kernel.process] if kernel.process.is_metered else []
        budget.shells += metered
        is_idle = False
        try:
            outcome = await self._prepare(seen)
            for number, cell in enumerate(cells, 1):
                phase = f"{title}: {cell.id}, cell {number} of {len(cells)}"
                if stop := await self._execute(cell, outcome, phase):
                    outcome.stop = stop
                    break
            if is_idle := not outcome.stop or bool(outcome.stop.exception):
                await self._read_access_log(outcome, cells)
        finally:
            await self._client.end(politely=is_idle)
            budget.shells = [process for process in budget.shells if process not in metered]
        outcome.left = await self._list_room()
        outcome.access_log.local_imports = self._imports
        outcome.written = await asyncio.to_thread(self._written, outcome)
        sizes = Counter(posixpath.dirname(path) or "." for path in outcome.left)
        if listings := [note for note in outcome.access_log.of("listed") if sizes[note[1]] > 1]:
            outcome.listers = {cell for cell, _ in listings}
            outcome.lists_alike = await self.room.lists_alike([*{path for _, path in listings}])
        return outcome

    def _written(self, outcome: RunOutcome) -> list[Entry]:
        def is_as_given(path: str, entry: Entry) -> bool:
            if path in self._placed or not self.project:
                return entry.signature == self._placed.get(path)
            # The room has taken it from the project in the meantime.
            source = self.project.start.find(path)
            is_alike = source and source.seen.matches(entry)
            is_new = entry.modified_ns >= min((t for _, t in outcome.access_log.starts), default=0)
            is_written = outcome.access_log.cells_that("wrote", path)
            return not is_written and bool(is_alike or (source and not is_new))

        left = sorted(outcome.left.items())
        return [e for path, e in left if e.kind != "folder" and not is_as_given(path, e)]

    async def _place(self, file: GateFile) -> str:
        """Copies an input in, and gives its signature. It is writable, as a cell may replace it."""
        digest, source = hashlib.sha256(), file.content.resolve()
        content = FolderFiles(Folder(source.parent, "its folder")).read(source.name)
        self.job.set_phase(f"placing {file.path}")
        mode = (file.private_mode or 0o644) | 0o200
        copy = await self.room.files.write(file.path, hashing(content, digest.update), mode)
        if digest.hexdigest() != file.sha256:
            raise Refusal(
                "invalid_input", f"The input {file.path} does not have its hash. Import it again."
            )
        return copy.signature

    async def _prepare(self, seen: Mapping[str, SeenFile]) -> RunOutcome:
        client, room = self._client, self.room
        options = {
            "is_isolated": room.is_isolated,
            "working": room.workspace_paths["files"],
            "project": self._root,
            "home": self._home,
            "layer": self.packages.path,
            "shift": SHIFT_SECONDS if self.conditions.is_later else 0,
            "reverses": self.conditions.is_reversed,
            "is_online": self.candidate.refetch is not None,
            "child_startup": script("guest.clean_run.child_startup"),
        }
        try:
            async with asyncio.timeout(ROOM_ANSWER_SECONDS):
                await client.get_ready(self.candidate.start_folder)
                found = await client.ask("kernel.package_path", "initialize", self.packages.path)
                await client.load("clean_run.recorder")
                if self.is_remote:
                    await self.workspace.dataflow.watch_from_within(client)
                is_watched = await client.ask("watcher.watcher_client", "is_watched")
            await self._sources.prepare(self._place)
            if self.project and not is_watched:
                seen = {**seen, **await self.project.place_up_front(room.files)}
            async with asyncio.timeout(ROOM_ANSWER_SECONDS):
                if seen:
                    await client.ask("clean_run.folder_setup", "arrange", json.dumps(seen))
                    present = await self._list_room()
                    self._placed = {path: entry.signature for path, entry in present.items()}
                given = self.candidate.context.imports.model_dump_json()
                imports = await client.ask(
                    "clean_run.folder_setup", "redirect_imports", self._root, given
                )
                self._imports = LocalImports.model_validate(imports)
                begun = await client.ask("clean_run.recorder", "begin", json.dumps(options))
            image, is_python_only = _BEGUN.validate_python(begun)
            environment = Environment.model_validate(found)
            return RunOutcome(environment, self.conditions, image, is_python_only, client.outputs)
        except (KernelDied, GuestFailed, TimeoutError, ValidationError) as error:
            raise Refusal(
                "runtime_unavailable",
                f"The clean run's kernel did not start ({error or 'no answer'}). "
                f"{client.kernel.start_failure()}",
            ) from error

    async def _execute(self, cell: Cell, outcome: RunOutcome, phase: str) -> EarlyStop | None:
        job, client = self.job, self._client
        execution = job.begin(
            cell.id, self._caller.policy.cell_time_limit(self.candidate.time_limit)
        )
        job.set_phase(phase)
        client.begin_cell(cell.id, execution.key)

        async def run() -> Message:
            named = cell.id, shell_commands(cell.source), imported_packages(cell.source)
            await tell_of_captures(client.outputs.widgets, client)
            await client.ask("clean_run.recorder", "next_cell", json.dumps(named))
            code = encodable(cell.source)
            if self._sources.replays(cell):
                if failure := await self._sources.replay(cell):
                    return {"status": "unreplayed", "cause": failure}
                # So that the cells below have their usual numbers.
                code = "pass"
            reply = await client.execute(
                execution.key, code, cell.id, counted=True, allow_input=False
            )
            if reply.get("status") == "ok":
                outcome.changes += [(cell.id, *one) for one in await self._sources.changes(cell)]
            return reply

        request = asyncio.create_task(run())
        status: RunStatus = "interrupted"
        try:
            await job.within_time_limit(request)
            if not request.done():
                status = "timed_out"
                return EarlyStop(
                    cell.id,
                    f"It passed its time limit of {duration(execution.time_limit)}. Make it "
                    "quicker, or give a longer timeout.",
                )
            reply = self.workspace.redactor.redact_output(request.result())
            status = "ok" if reply.get("status") == "ok" else "error"
        except (KernelDied, GuestFailed, ValidationError) as error:
            status = "kernel_died"
            cause = f"The kernel failed in it ({error}). Make it run in a new kernel."
            return EarlyStop(cell.id, out_of_memory(job, client.kernel.process) or cause)
        finally:
            request.cancel()
            execution.status, execution.ended = status, time.time()
        if reply.get("status") == "unreplayed":
            cause = f"Its snapshot could not be replayed ({reply.get('cause')})"
            return EarlyStop(cell.id, f"{cause}. Let it only fetch plain data or files.")
        if self._sources.replays(cell):
            item = next(one for one in self.candidate.notebook.cells if one.cell.id == cell.id)
            client.outputs.put(cell.id, item.outputs)
        if status == "error" and not cell.has_tag("raises-exception"):
            # For an error in showing a result, only the output has its name.
            shown = [output for output in client.outputs.of(cell.id) if "ename" in output]
            raised = shown[-1] if shown and reply.get("ename") == "NoneType" else reply
            name, message = str(raised.get("ename", "An error")), str(raised.get("evalue", ""))
            return EarlyStop(cell.id, message, name, await client.last_failure())
        outcome.seconds[cell.id] = execution.ended - execution.started
        return None

    async def _read_access_log(self, outcome: RunOutcome, cells: Sequence[Cell]) -> None:
        """A run with no access log counts as failed."""
        try:
            async with asyncio.timeout(ROOM_ANSWER_SECONDS):
                logged = await self._client.ask("clean_run.recorder", "finish")
            outcome.access_log = AccessLog.model_validate(logged)
        except (KernelDied, GuestFailed, TimeoutError, ValidationError):
            cause = "The kernel failed after it. Look for code that ends or changes the kernel."
            outcome.stop = outcome.stop or EarlyStop(cells[-1].id, cause)

    async def _list_room(self) -> dict[str, Entry]:
        found, pending = {}, ["."]
        while pending:
            for entry in await self.room.files.entries(pending.pop()):
                if Path(entry.path).name != "__pycache__":
                    found[entry.path] = entry
                    if entry.kind == "folder":
                        pending.append(entry.path)
        return found
