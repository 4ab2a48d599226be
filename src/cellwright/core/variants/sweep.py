"""The job of one call: hands its variants to the places that run them, and stores each result."""

import asyncio
import re
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from cellwright.core.jobs.jobs import Job
from cellwright.core.variants.attempt import (
    CommonGround,
    StartAgain,
    VariantAttempt,
    VariantFailure,
)
from cellwright.core.variants.places import Place, Places
from cellwright.core.variants.shared_results import SharedResults
from cellwright.core.variants.starting_files import PrivateStart, ProjectStart
from cellwright.core.variants.variant_kernel import VariantKernel
from cellwright.core.workspaces.workspace import Workspace
from cellwright.errors import Refusal
from cellwright.notebook.cell import Cell
from cellwright.notebook.outputs import Output, OutputChanges
from cellwright.notebook.parameters import with_edits
from cellwright.notebook.variant_plan import VariantPlan
from cellwright.runtimes.api.files import VARIANTS_FOLDER
from cellwright.store.variants import Variant, outputs_key, put_variants
from cellwright.text import some

# On machines that can be replaced. A variant may be what ends them.
_MOST_LOSSES = 2
_FOR_WANT_OF_MEMORY = re.compile("MemoryError|(little|out of) memory")


class _MachineLost(Exception):
    """A variant's machine may be gone, so it waits for another."""


@dataclass
class Sweep:
    """Runs those of `variants` that are pending."""

    workspace: Workspace
    job: Job
    places: Places
    cells: Sequence[Cell]
    plan: VariantPlan
    variants: list[Variant]
    metrics: list[str]
    time_limit: float

    def __post_init__(self) -> None:
        workspace, caller = self.workspace, self.job.caller
        assert caller
        self._caller = caller
        results = SharedResults(
            workspace, caller, workspace.state_folder / VARIANTS_FOLDER / "shared"
        )
        values = [variant.parameters for variant in self.variants]
        inputs = self.job.run.request.setdefault("inputs", {})
        self._common = CommonGround(self.plan, results, values, self.metrics, inputs)
        kind = ProjectStart if workspace.manifest.in_place else PrivateStart
        self._start: ProjectStart | PrivateStart = kind(workspace, caller)
        self._waiting = deque(i for i, variant in enumerate(self.variants) if variant.is_pending)
        self._losses: Counter[int] = Counter()
        self._busy: set[int] = set()
        # The lanes that have a place, and why the latest gave up.
        self._placed: set[int] = set()
        self._refusal: Refusal | None = None
        # Whether variants share a machine's memory, and those that failed for want of it.
        self._is_crowded = False
        self._crowded_out: list[int] = []

    async def perform(self, most_at_once: int) -> None:
        await self._start.load()
        await self._run_waiting(most_at_once)
        self._waiting.extend(self._crowded_out)
        await self._run_waiting(1)
        self._add_notes()

    async def _run_waiting(self, most_at_once: int) -> None:
        numbers = range(min(most_at_once, len(self._waiting)))
        self._is_crowded = len(numbers) > 1 and not self.places.is_extra
        lanes = {number: asyncio.create_task(self._serve(number)) for number in numbers}
        self._show_progress()
        try:
            pending = set(lanes.values())
            while pending and (self._waiting or self._busy):
                done, pending = await asyncio.wait(pending, return_when="FIRST_COMPLETED")
                for lane in done:
                    lane.result()
            for number in lanes.keys() - self._placed:
                lanes[number].cancel()
            await asyncio.gather(*lanes.values(), return_exceptions=True)
        except BaseException:
            for lane in lanes.values():
                lane.cancel()
            await asyncio.gather(*lanes.values(), return_exceptions=True)
            raise
        # A lane that gets no place leaves its share to the others, if there are any.
        if self._waiting:
            assert self._refusal
            raise self._refusal

    async def _serve(self, number: int) -> None:
        """One lane: gets a place, and runs variants there until none is waiting."""
        losses = 0
        while self._waiting:
            self._placed.discard(number)
            try:
                async with self.places.place(number, self._show_progress) as place:
                    self._placed.add(number)
                    while self._waiting:
                        await self._run(self._waiting.popleft(), place)
            except _MachineLost:
                continue
            except Refusal as refusal:
                losses += 1
                is_replaceable = self.places.is_extra and number not in self._placed
                if not (is_replaceable and refusal.code == "runtime_lost") or losses > _MOST_LOSSES:
                    self._refusal = refusal
                    return

    async def _run(self, index: int, place: Place) -> None:
        variant, budget = self.variants[index], self.workspace.budget
        self._busy.add(index)
        try:
            if variant.status == "queued":
                budget.require_fit(self._caller, "One more variant", {"max_training_runs": 1})
                budget.charge_training_run(self._caller)
                variant.status = "running"
                self._save()
            self._show_progress()
            while True:
                with suppress(StartAgain):
                    return await self._attempt(index, place)
        except Refusal as refusal:
            self._waiting.appendleft(index)
            if refusal.code.startswith("runtime") and self._may_replace(index, place):
                raise _MachineLost from refusal
            raise
        except _MachineLost:
            self._waiting.appendleft(index)
            raise
        finally:
            self._busy.remove(index)
            self._show_progress()

    def _may_replace(self, index: int, place: Place) -> bool:
        self._losses[index] += 1
        return place.is_extra and self._losses[index] <= _MOST_LOSSES

    async def _attempt(self, index: int, place: Place) -> None:
        variant = self.variants[index]
        kernel = VariantKernel(self.workspace, self.job, place, self._start, self.time_limit)
        cells = with_edits(self.cells, variant.parameters)
        attempt = VariantAttempt(self._common, kernel, variant.parameters, cells)
        async with kernel.running():
            try:
                variant.metrics = await attempt.perform()
                variant.status, outputs = "ok", attempt.outputs()
            except VariantFailure as failure:
                is_full = kernel.client.kernel.process.ran_out_of_memory
                may_be_lost = failure.status == "kernel_died" and not is_full
                if may_be_lost and self._may_replace(index, place):
                    raise _MachineLost from None
                if self._is_crowded and _FOR_WANT_OF_MEMORY.search(failure.cause):
                    self._crowded_out.append(index)
                    return
                variant.status, variant.error = failure.status, failure.cause
                outputs = attempt.outputs() + failure.outputs
            variant.seconds = attempt.seconds
            # On a full disk the variant has run all the same, and must not run again.
            self.workspace.journal.write_or_defer(partial(self._save, index, outputs))

    def _save(self, index: int = 0, outputs: Sequence[Output] = ()) -> None:
        journal, run = self.workspace.journal, self.job.run
        put_variants(run, self.variants)
        with journal.store.transaction():
            if outputs:
                changes = OutputChanges(cleared=True, written=dict(enumerate(outputs)))
                journal.store.outputs.apply(
                    journal.id, outputs_key(journal.id, run, index), changes
                )
            journal.store.save_run(journal.id, run)

    def _show_progress(self, phase: str = "") -> None:
        """`phase` is that of a machine that is coming up, which matters while nothing runs."""
        done = sum(not variant.is_pending for variant in self.variants)
        doing = f"{len(self._busy)} running" if self._busy else phase
        self.job.kernels = len(self._busy)
        told = f"{done} of {len(self.variants)} variants done"
        self.job.set_phase(f"{told}, {doing}" if doing else told)

    def _add_notes(self) -> None:
        notes, given = self.job.run.notes, {n for one in self.variants for n in one.parameters}
        has_results = any(variant.status == "ok" for variant in self.variants)
        if has_results and (idle := sorted(given - self.plan.reach_metrics)):
            notes.append(f"No metric depends on {some(idle)}.")
        if has_results and (varying := sorted(self._common.unrepeatable)):
            notes.append(
                f"{some(varying)} gave other values than in the notebook, so run_cells may not "
                "repeat these numbers. Seed what is random."
            )
        for cell_id, why in list(self._common.repeated.items())[:3]:
            notes.append(f"{cell_id} ran again for each variant, as {why}.")
