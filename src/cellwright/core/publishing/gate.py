"""The gate: clean runs of a claim, and the six checks on them."""

import asyncio
import logging
import posixpath
import re
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from importlib import import_module
from itertools import count
from pathlib import Path
from typing import Any

from cellwright.core.access.file_grants import file_rules
from cellwright.core.jobs.jobs import Job
from cellwright.core.publishing.access_log import AccessLog
from cellwright.core.publishing.candidate import Candidate
from cellwright.core.publishing.checks.changed_inputs import ChangesInProject, changes_in_private
from cellwright.core.publishing.checks.order_and_inputs import (
    Strays,
    check_altered_inputs,
    check_ending,
    check_modules,
    check_overheard,
    check_reads,
    check_swallowed_errors,
    unseen_read,
)
from cellwright.core.publishing.checks.state_and_outputs import (
    Results,
    choose_outputs,
    keep,
    last_of,
)
from cellwright.core.publishing.clean_packages import CleanLayer
from cellwright.core.publishing.clean_run import CleanRun, Outcome
from cellwright.core.publishing.compare.date_use import DAYS_LATER, uses_the_date
from cellwright.core.publishing.compare.output_masks import Masks
from cellwright.core.publishing.machine import machine_for_gate, no_room
from cellwright.core.publishing.project_context import LocalImports
from cellwright.core.publishing.project_inputs import ProjectInputs
from cellwright.core.publishing.result import Finding, GateResult, ProvedFile
from cellwright.core.publishing.waivers import waivers_of
from cellwright.core.workspaces import preparation
from cellwright.core.workspaces.manager import WorkspaceManager
from cellwright.core.workspaces.workspace import Workspace
from cellwright.errors import Refusal
from cellwright.folder import remove_tree
from cellwright.notebook.cell import METADATA_KEY, Cell
from cellwright.notebook.ipynb import FileCell, FileNotebook
from cellwright.notebook.outputs import Output
from cellwright.runtimes.api.machine import CleanRoom, ProvingMachine, RemoteMachine
from cellwright.runtimes.support.files import FolderFiles

_log = logging.getLogger(__name__)
_SECRET_CHECK = "cellwright.core.publishing.checks.secrets"
# Unseeded results can agree by chance, so such a notebook is run again while that is cheap.
_MOST_RUNS, _SECONDS_FOR_RUNS = 6, 20
_LISTS = re.compile(r"\b(?:[ir]?glob|listdir|scandir|iterdir|walk)\(")
_OWN_ENTROPY = re.compile(r"\b(?:default_rng|RandomState|Random|SystemRandom)\((?:None)?\)")


def require_room(workspace: Workspace, job: Job | None = None) -> None:
    manifest = workspace.manifest
    if not (manifest.gate_runtime or isinstance(workspace.machine.current, ProvingMachine)):
        raise no_room(workspace, manifest.runtime)
    gates = (other for other in workspace.jobs.active.values() if other.run.kind == "gate")
    if (first := next(gates, job)) and first is not job:
        raise Refusal("invalid_input", f"The gate is running already. Wait for {first.run.id}.")


@asynccontextmanager
async def prove(
    core: WorkspaceManager, workspace: Workspace, job: Job, claim: Candidate
) -> AsyncIterator[GateResult]:
    """The workspace lends its machine and its budget. Its kernel and folder stay as they are."""
    require_room(workspace, job)
    await job.unless_stopped(preparation.furnish(workspace, job))
    workspace.meter.begin_code(job)
    shelf = workspace.proof_folder
    project = ProjectInputs(workspace, job, claim) if claim.in_project else None

    @asynccontextmanager
    async def proving_on(machine: ProvingMachine, runtime: str) -> AsyncIterator["_Proving"]:
        room = machine.clean_room()
        try:
            await job.unless_stopped(room.remove())
            is_remote = isinstance(machine, RemoteMachine)
            yield _Proving(workspace, job, claim, room, runtime, is_remote, project)
        finally:
            await _remove(room, workspace)

    try:
        await asyncio.to_thread(remove_tree, shelf)
        await asyncio.to_thread(shelf.mkdir, parents=True)
        if project:
            await job.unless_stopped(project.start.look_back())
        own, runtime = workspace.machine.current, workspace.manifest.runtime
        if project and workspace.manifest.gate_runtime not in (None, runtime):
            # Found here, so that no other file of the project goes to that machine.
            assert isinstance(own, ProvingMachine)
            async with proving_on(own, runtime) as finding:
                claim = await job.unless_stopped(finding.find_inputs(shelf))
        async with (
            machine_for_gate(core, workspace, job) as (machine, runtime),
            proving_on(machine, runtime) as proving,
        ):
            proof = await job.unless_stopped(proving.perform(shelf))
        yield proof
    finally:
        if project:
            project.let_go()
        await asyncio.to_thread(remove_tree, shelf)


async def _remove(room: CleanRoom, workspace: Workspace) -> None:
    """What stays behind goes with the machine, or before the next clean run."""
    try:
        if workspace.machine.is_up:
            await room.remove()
    except (Refusal, OSError) as error:
        _log.warning("The clean room of %s was not removed: %s", workspace.name, error)


class _Proving:
    def __init__(
        self,
        workspace: Workspace,
        job: Job,
        claim: Candidate,
        room: CleanRoom,
        runtime: str,
        is_remote: bool,
        project: ProjectInputs | None,
    ) -> None:
        self._workspace = workspace
        self._job = job
        self._claim = claim
        self._room = room
        self._is_remote = is_remote
        self._project = project
        self._runs = 0
        # A run that had all of the project, if it does not count as the first, and its files.
        self._survey: tuple[Outcome, list[ProvedFile]] | None = None
        self._items = list(_with_ids(claim.notebook.cells))
        self._cells = [item.cell for item in self._items if item.cell.is_runnable]
        self._layer = CleanLayer(workspace, job, room, claim.lock, runtime)

    async def find_inputs(self, shelf: Path) -> Candidate:
        """For a gate on another machine. With whole traces, no cell has to run for it."""
        assert self._project
        await self._layer.build()
        is_known = await self._project.goes_by_traces()
        await self._run_in_project([] if is_known else self._cells, shelf)
        return self._claim

    async def _run_in_project(self, cells: list[Cell], shelf: Path) -> Outcome:
        assert self._project
        outcome = await self._run("clean run", cells=cells, project=self._project)
        self._claim = await self._project.lock(outcome.testimony, not outcome.stop, shelf)
        return outcome

    async def _first_run(self, shelf: Path) -> Outcome:
        if self._project and not self._project.is_locked:
            outcome = await self._run_in_project(self._cells, shelf)
            if outcome.stop or self._project.is_proved_by(outcome.testimony):
                return outcome
            self._survey = outcome, await self._keep_outputs(outcome, shelf)
            return await self._run("clean run with only the files that it read")
        return await self._run("clean run")

    async def perform(self, shelf: Path) -> GateResult:
        claim, room, started = self._claim, self._room, time.time()
        waivers = waivers_of((item.cell for item in self._items), claim.waivers_allowed_by)
        if not self._cells:
            raise Refusal("invalid_input", f"{claim.name} has no code to run, so nothing to prove.")
        # The scanner is slow to load, so it does that during the clean run.
        scanner = asyncio.get_running_loop().run_in_executor(None, import_module, _SECRET_CHECK)
        await self._layer.build()
        first = await self._first_run(shelf)
        claim, imports = self._claim, first.testimony.local_imports or LocalImports()
        imports = imports.only_for([file.path for file in claim.inputs])
        proof = GateResult(
            self._workspace.name,
            claim.name,
            claim.revision,
            self._workspace.manifest.subject,
            claim.start_folder,
            self._executed(first),
            self._layer.environment(first.environment, first.testimony.imported, first.image),
            started,
            started,
            waivers=waivers,
            inputs=[
                replace(file, cells=list(first.testimony.cells_that("read", file.path)))
                for file in claim.inputs
            ],
            surroundings=claim.surroundings.model_copy(update={"imports": imports}),
            seconds=first.seconds,
            isolated=room.is_isolated,
        )
        await self._check_changes(first.testimony, proof)
        runs = await self._compare(first, proof, shelf)
        check_overheard(proof, runs, claim)
        for outcome in runs:
            await self._check(outcome, proof)
        assert self._job.caller
        self._job.set_phase("looking for secrets")
        secrets = await scanner
        held = secrets.held_secrets(self._workspace, self._job.caller)
        await asyncio.to_thread(secrets.check_secrets, proof, held, self._recorded())
        proof.ended = time.time()
        return proof

    async def _run(
        self,
        title: str,
        days_later: int = 0,
        cells: list[Cell] | None = None,
        project: ProjectInputs | None = None,
    ) -> Outcome:
        self._runs += 1
        place = self._room, self._layer, self._is_remote
        run = CleanRun(self._workspace, self._job, self._claim, *place, project)
        return await run.perform(self._cells if cells is None else cells, title, days_later)

    async def _check_changes(self, testimony: AccessLog, proof: GateResult) -> None:
        claim, workspace = self._claim, self._workspace
        if self._project:
            changes = ChangesInProject(workspace, claim, self._project.start, testimony)
            found = await asyncio.to_thread(changes.findings)
            proof.add("inputs_versioned", *found, *self._project.findings)
            self._claim = replace(claim, leftovers=changes.leftovers)
        elif claim.expected is None:
            assert self._job.caller
            found = await changes_in_private(workspace, self._job.caller, claim, testimony)
            proof.add("inputs_versioned", *found)

    async def _keep_outputs(self, outcome: Outcome, shelf: Path) -> list[ProvedFile]:
        self._job.set_phase("taking the files that the clean run wrote")
        paths = choose_outputs(self._claim, outcome)[0] if not outcome.stop else []
        writers_of = outcome.testimony.writers_of
        return [await keep(self._room.files, path, shelf, writers_of(path)) for path in paths]

    async def _compare(self, first: Outcome, proof: GateResult, shelf: Path) -> list[Outcome]:
        """Gives the runs that it took."""
        proof.outputs = await self._keep_outputs(first, shelf)
        assert self._job.caller
        for file in proof.outputs if self._claim.expected is None else ():
            file.is_secret = file_rules(self._job.caller).is_secret(file.path)
        places = {path: name for name, path in self._room.working_places.items()}
        places |= {f"{self._room.place}/{name}": name for name in ("files", "home", "tmp")}
        masks = await asyncio.to_thread(Masks, self._cells, places)
        results = Results(self._claim, self._items, masks, first, proof, self._room.place)
        runs = [first]
        recorded = await self._recorded_files(results.files_to_compare, shelf)
        await asyncio.to_thread(results.compare_with_record, recorded)
        proof.unseeded = _first_unseeded(first, self._cells)
        proof.unsorted = _first_unsorted(first, self._cells)
        days_later = DAYS_LATER * await asyncio.to_thread(uses_the_date, self._cells)
        is_in_doubt = bool(days_later or proof.unseeded or first.testimony.of("overheard"))
        # A second run tells why results differ, and a changed input is reason enough.
        is_explained = results.has_differences and not proof.checks["inputs_versioned"].passed
        needs_second, unlike_survey = results.needs_second_run, None
        if self._survey:
            unlike_survey = await asyncio.to_thread(results.first_to_differ_in, *self._survey)
            needs_second = unlike_survey is not None
            unlike_survey = unlike_survey or (first.stop.cell if first.stop else None)
        is_needed = (needs_second or is_in_doubt) and not is_explained
        while is_needed and not runs[-1].stop:
            runs.append(later := await self._run(f"clean run {self._runs + 1}", days_later))
            files = await self._keep_outputs(later, shelf)
            await asyncio.to_thread(results.compare_with_later, later, files)
            for file in files:
                file.content.unlink()
            is_cheap = len(runs) < _MOST_RUNS and time.time() < proof.started + _SECONDS_FOR_RUNS
            is_needed = bool(proof.unseeded) and is_cheap and not results.has_differences
        if unlike_survey and not (results.varies or is_explained):
            proof.add("inputs_versioned", unseen_read(self._claim, unlike_survey))
        proof.clean_runs = self._runs
        proof.add("no_hidden_state", *await asyncio.to_thread(results.findings, is_explained))
        return runs

    async def _recorded_files(self, ours: Sequence[ProvedFile], shelf: Path) -> list[ProvedFile]:
        if self._claim.expected is not None:
            return list(self._claim.expected)
        files, recorded = self._workspace.machine.files, []
        for file in ours:
            entry = None
            with suppress(Refusal):
                if last_of(file.cells) in self._claim.ran_here:
                    entry = await files.find(file.path)
            if entry and entry.kind == "file":
                recorded.append(await keep(files, file.path, shelf))
                if recorded[-1].sha256 == file.sha256:
                    recorded[-1].content.unlink()
        return recorded

    async def _check(self, outcome: Outcome, proof: GateResult) -> None:
        claim, workspace, testimony = self._claim, self._workspace, outcome.testimony
        assert self._job.caller
        root = FolderFiles(self._job.caller.root)
        places = [root, workspace.machine.files]
        if claim.expected is not None or claim.ran_here:
            places = places[1:] if claim.ran_here else []
        working = self._room.working_places["files"]
        await check_reads(proof, outcome, Strays(places, outcome), working, claim)
        check_altered_inputs(proof, outcome, claim)
        proof.add("packages_locked", *self._layer.findings)
        proof.add("packages_locked", *self._layer.check_imports(testimony.imported))
        await check_modules(proof, outcome, Strays([root], outcome), claim)
        proof.add("outputs_registered", *choose_outputs(claim, outcome)[1])
        check_swallowed_errors(proof, outcome, self._cells)
        if (stop := outcome.stop) and outcome.days_later:
            message = (
                f"It ran today, and failed when the date was put {outcome.days_later} days on. "
                "Write the date out in the code, here or in the cells above."
            )
            proof.add("no_hidden_state", Finding(stop.cell, message))
        elif stop:
            check_ending(proof, stop, self._items, claim)

    def _recorded(self) -> dict[str, Any]:
        cells = [_cell_json(item.cell, item.outputs, None) for item in self._items]
        return {**self._claim.notebook.fields, "cells": cells}

    def _executed(self, outcome: Outcome) -> dict[str, Any]:
        """A cell that did not run shows no result, as none was proved."""
        ran = [*outcome.seconds, *([outcome.stop.cell] if outcome.stop else [])]
        numbers = dict(zip(ran, count(1)))
        cells = [
            _cell_json(item.cell, outcome.transcript.of(item.cell.id), numbers.get(item.cell.id))
            for item in self._items
        ]
        return _notebook_json(self._claim.notebook, cells, self._claim.start_folder)


def _first_unseeded(outcome: Outcome, cells: Sequence[Cell]) -> str | None:
    heard = {cell for cell, _ in outcome.testimony.of("unseeded")}
    return next((c.id for c in cells if c.id in heard or _OWN_ENTROPY.search(c.source)), None)


def _first_unsorted(outcome: Outcome, cells: Sequence[Cell]) -> str | None:
    files = Counter(posixpath.dirname(path) or "." for path in outcome.left)
    listing = {cell for cell, folder in outcome.testimony.of("listed") if files[folder] > 1}
    unsorted = (c for c in cells if _LISTS.search(c.source) and "sort" not in c.source)
    return next((cell.id for cell in unsorted if cell.id in listing), None)


def _with_ids(items: Sequence[FileCell]) -> Iterator[FileCell]:
    given, used = {item.cell.id for item in items}, {""}
    free = (name for number in count(1) if (name := f"c{number}") not in given)
    for item in items:
        name = next(free) if item.cell.id in used else item.cell.id
        used.add(name)
        yield FileCell(replace(item.cell, id=name), item.outputs)


def _cell_json(cell: Cell, outputs: list[Output], number: int | None) -> dict[str, Any]:
    # Jupyter keeps the times of the last run there.
    metadata = {key: value for key, value in cell.metadata.items() if key != "execution"}
    fields = {"cell_type": cell.kind, "id": cell.id, "metadata": metadata, "source": cell.source}
    if cell.is_code:
        return {**fields, "execution_count": number, "outputs": outputs}
    return {**fields, **{key: cell.extra[key] for key in cell.extra.keys() & {"attachments"}}}


def _notebook_json(
    notebook: FileNotebook, cells: list[dict[str, Any]], start_folder: str
) -> dict[str, Any]:
    # The state of widgets belongs to the kernel that is gone.
    metadata = {k: v for k, v in notebook.fields.get("metadata", {}).items() if k != "widgets"}
    ours = metadata.get(METADATA_KEY)
    ours = {**(ours if isinstance(ours, dict) else {}), "start_folder": start_folder}
    metadata[METADATA_KEY] = ours
    return {"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 5}
