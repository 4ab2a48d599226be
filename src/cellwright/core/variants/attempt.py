"""One attempt at a variant: its cells from top to bottom, each loaded from the cache or run."""

import hashlib
import json
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from cellwright import limits
from cellwright.core.execution.dataflow import Report
from cellwright.core.variants.file_checks import changed_input, missed_a_file
from cellwright.core.variants.shared_results import SharedResults
from cellwright.core.variants.variant_kernel import OutOfTime, VariantKernel
from cellwright.notebook.cell import Cell
from cellwright.notebook.heuristics import installs
from cellwright.notebook.outputs import Output
from cellwright.notebook.static_analysis import predict
from cellwright.notebook.terminal import plain
from cellwright.notebook.trace import Trace
from cellwright.notebook.variant_plan import VariantPlan, Way
from cellwright.runtimes.api.kernel import Message
from cellwright.runtimes.kernel.client import GuestFailed, KernelDied
from cellwright.store.variants import VariantStatus
from cellwright.text import duration, shorten, some

_SLOW_SECONDS = 1
_METRIC_CHARACTERS = 200
# What a cell may raise for want of something that a cell above, which was left out, would make.
_LACKS = ("FileNotFoundError", "OSError", "NameError", "ModuleNotFoundError", "ImportError")


class StartAgain(Exception):
    """The attempt has shown that it needs more than it was given. The next one gets that."""


@dataclass
class VariantFailure(Exception):
    """Why a variant has no metrics."""

    status: VariantStatus
    cause: str
    outputs: list[Output] = field(default_factory=list)


@dataclass
class CommonGround:
    """What all variants of one call share, and what they learn from each other."""

    plan: VariantPlan
    results: SharedResults
    values: list[dict[str, Any]]
    metrics: list[str]
    # The hash of each file that was read as it came from outside.
    inputs: dict[str, str]
    # By step, as in SharedResults.
    failures: dict[str, VariantFailure] = field(default_factory=dict)
    # The slow cells that ran again for each variant, each with why.
    repeated: dict[str, str] = field(default_factory=dict)
    # The shared cells that did not give what they gave in the workspace.
    unrepeatable: set[str] = field(default_factory=set)
    # The cells whose entries are not to be loaded, each with why.
    unloadable: dict[str, str] = field(default_factory=dict)

    def step(self, cell: Cell, values: Mapping[str, Any]) -> str | None:
        """Names what the cell does for these values, if another variant does the very same."""
        names = sorted(self.plan.reached_by[cell.id])

        def given(one: Mapping[str, Any]) -> str:
            return json.dumps([cell.id, {name: one[name] for name in names if name in one}])

        # Variants with equal values are repeats, each of which takes its own chances.
        is_own = bool(names) and all(one.keys() <= set(names) for one in self.values)
        own = given(values)
        if is_own or cell.has_tag("no-cache") or sum(given(one) == own for one in self.values) < 2:
            return None
        return hashlib.sha256(own.encode()).hexdigest()


@dataclass
class VariantAttempt:
    """Takes the plan's cells in a new kernel. It raises VariantFailure or StartAgain."""

    common: CommonGround
    kernel: VariantKernel
    values: Mapping[str, Any]
    cells: list[Cell]

    def __post_init__(self) -> None:
        self._plan, self._workspace = self.common.plan, self.kernel.workspace
        assert self.kernel.job.caller
        self._caller = self.kernel.job.caller
        self._files = self.kernel.start.checks_for(self.kernel.place)
        self._taken: dict[str, Way] = {}
        self._loaded: set[str] = set()
        self._seconds: dict[str, float] = {}
        # A cell that is loaded leaves nothing in `_` and `Out`.
        self._may_load = not any(predict(cell.source).reads_history for cell in self.cells)

    @property
    def _own_cells(self) -> list[str]:
        return [cell_id for cell_id in self._taken if self._plan.reached_by[cell_id]]

    @property
    def seconds(self) -> float:
        return round(sum(self._seconds.get(cell_id, 0) for cell_id in self._own_cells), 3)

    def outputs(self) -> list[Output]:
        return [
            one for cell_id in self._own_cells for one in self.kernel.client.outputs.of(cell_id)
        ]

    async def perform(self) -> dict[str, Any]:
        where, kernel = "reading the metrics", self.kernel
        try:
            for index, cell in enumerate(self.cells):
                where = cell.id
                await self._take(cell, self.cells[:index])
            self._require_plan_kept(self.cells)
            where = "Reading the metrics"
            found = await kernel.metrics(self.common.metrics)
        except OutOfTime:
            limit = duration(kernel.time_limit)
            raise VariantFailure("timed_out", f"{where} passed its time limit of {limit}") from None
        except (KernelDied, GuestFailed, ValidationError) as error:
            is_full = kernel.client.kernel.process.ran_out_of_memory
            cause = "it ran out of memory" if is_full else shorten(str(error), 200)
            raise VariantFailure("kernel_died", f"{where}: the kernel died ({cause})") from None
        if unset := [name for name in self.common.metrics if name not in found]:
            raise VariantFailure("error", f"No cell set {some(unset)} with these values")
        redact = self._workspace.redactor.redact_output
        return {
            name: _shortened(redact({"json": found[name]})["json"]) for name in self.common.metrics
        }

    def _require_plan_kept(self, above: list[Cell]) -> None:
        """Starts again if, by what has been learnt, a cell above had to run and did not."""
        for cell in above:
            way = self._plan.ways.get(cell.id)
            if way and self._taken.get(cell.id) not in (way, "run"):
                raise StartAgain

    async def _take(self, cell: Cell, above: list[Cell]) -> None:
        if cell.id not in self._plan.ways:
            return
        self._require_plan_kept(above)
        if self._plan.ways[cell.id] == "replay":
            self._taken[cell.id] = "replay"
            if not await self.kernel.replay(cell):
                self._plan.rule_out_replay(cell.id)
                raise StartAgain
        elif step := self.common.step(cell, self.values):
            await self._share(cell, above, step)
        elif not await self._load(cell, None):
            await self._run(cell, above, None)

    async def _share(self, cell: Cell, above: list[Cell], step: str) -> None:
        """The first variant to get here runs the cell, and the others wait and load its result."""
        common, results = self.common, self.common.results
        if await self._load(cell, step):
            return
        async with results.turns[step]:
            if cell.id not in self._plan.ways:
                return
            if failure := common.failures.get(step):
                raise failure
            if not (step in results.unshared or results.has(step)):
                await self._run(cell, above, step)
                return
        if await self._load(cell, step):
            return
        if await self._run(cell, above, None) > _SLOW_SECONDS:
            why = common.unloadable.get(cell.id) or results.unshared.get(step)
            common.repeated.setdefault(cell.id, why or "its result did not fit another kernel")

    async def _load(self, cell: Cell, step: str | None) -> bool:
        common, kernel = self.common, self.kernel
        if not self._may_load or cell.id in common.unloadable:
            return False
        results = common.results.find(cell, step, kernel.environment)
        if not (hit := await kernel.load(cell, results)):
            return False
        result, report = hit
        if report.unusable:
            common.unloadable[cell.id] = self._workspace.redactor.redact(report.unusable)
            raise StartAgain
        self._taken[cell.id], self._seconds[cell.id] = "run", result.entry.seconds
        self._loaded.add(cell.id)
        common.results.note_hit(result)
        if report.trace:
            self._check(cell, report.trace, None, None)
            self._plan.learn(cell.id, report.trace, has_succeeded=True)
        return True

    async def _run(self, cell: Cell, above: list[Cell], step: str | None) -> float:
        """Runs a cell, and gives its time less imports. With `step`, it runs for others too."""
        kernel, common, name = self.kernel, self.common, uuid.uuid4().hex
        keep = self._keep_options(cell, name, is_shared=bool(step))
        self._taken[cell.id], began = "run", time.monotonic()
        try:
            reply, report = await kernel.execute(cell, keep=keep)
        except OutOfTime:
            if step:
                limit = duration(kernel.time_limit)
                cause = f"{cell.id} passed its time limit of {limit}"
                common.failures[step] = VariantFailure("timed_out", cause)
            raise
        finally:
            self._seconds[cell.id] = time.monotonic() - began
        has_failed = reply.get("status") != "ok" and not cell.has_tag("raises-exception")
        failure = await kernel.client.last_failure() if has_failed else None
        if trace := report.trace:
            error = str(reply.get("evalue")) if has_failed else ""
            self._check(cell, trace, failure.module if failure else None, error)
            self._plan.learn(cell.id, trace, has_succeeded=not has_failed)
        elif not kernel.placed.is_whole:
            cause = f"{cell.id} could not be followed, so it may have lacked the project's files"
            raise VariantFailure("error", f"{cause}. Leave out runtime")
        # With no trace, nothing says that the cell did without those that were left out.
        if not trace or missed_a_file(cell, trace) or (has_failed and reply.get("ename") in _LACKS):
            self._plan.take_all_above(cell.id)
        if has_failed:
            self._require_plan_kept(above)
        # It may have turned out to read a parameter.
        step = step if step == common.step(cell, self.values) else None
        if has_failed:
            failed = self._failure(cell, reply, failure.frames if failure else [])
            common.failures.update({step: failed} if step else {})
            raise failed
        if report.entry and trace:
            await self._keep(cell, name, step, report, trace)
        elif step:
            common.results.unshared[step] = self._workspace.redactor.redact(report.not_cacheable)
        return trace.seconds if trace else 0

    def _keep_options(self, cell: Cell, name: str, is_shared: bool) -> dict[str, object] | None:
        room = self._caller.settings.cache_size if not is_shared else limits.COPY_BACK_BYTES
        if not room or cell.has_tag("no-cache") or installs(cell.source):
            return None
        disk = self._caller.policy.budget.max_disk_bytes
        return {
            "path": f"{self.kernel.staging.path}/{name}",
            "room": min(room, disk // 10 if disk else room),
            "is_tagged": cell.has_tag("cache"),
            "is_shared": is_shared,
            "unread": sorted(self._plan.unread_below(cell.id)) if is_shared else [],
            "time_limit": self.kernel.time_limit,
        }

    async def _keep(
        self, cell: Cell, name: str, step: str | None, report: Report, trace: Trace
    ) -> None:
        kernel, kept = self.kernel, report.entry
        assert kept
        outputs = json.dumps(kernel.client.outputs.of(cell.id)).encode()
        outputs = outputs if len(outputs) <= limits.CACHED_OUTPUT_BYTES else b""
        described = name, kernel.environment, kept, outputs, trace.seconds
        entry = self._workspace.cache.new_entry(self._caller, cell, *described)
        names_the_room = await kernel.hand_out(name)
        is_source = trace.uses_network or report.secrets or report.downloads
        is_lasting = kept.is_lasting and not (names_the_room or is_source)
        await self.common.results.add(kernel.staging.files, entry, outputs, step, is_lasting)
        await kernel.clear_tray()

    def _check(self, cell: Cell, trace: Trace, module: str | None, error: str | None) -> None:
        """Makes sure that the cell found the files that it would have in the workspace.

        `error` is empty if it succeeded, and None if it was loaded.
        """
        kernel, common = self.kernel, self.common
        if kernel.start.has_lacked(kernel.placed, trace.reads, module):
            raise StartAgain
        if error is not None and (path := self._files.stray_path(trace, error)):
            # A loaded value may hold the path of where it was made.
            if self._loaded:
                common.unloadable |= dict.fromkeys(self._loaded, "a value holds an absolute path")
                raise StartAgain
            cause = (
                f"{cell.id} uses {shorten(path, 200)}, but a variant has its own copy of the files"
            )
            raise VariantFailure("error", f"{cause}. Name them by relative paths")
        self._files.note_writes(trace)
        common.unrepeatable |= self._plan.unlike_the_record(cell.id, trace)
        if path := changed_input(trace, common.inputs):
            raise VariantFailure("error", f"{path} changed while the variants ran. Run them again")

    def _failure(
        self, cell: Cell, reply: Message, frames: list[tuple[str, int | None, str]]
    ) -> VariantFailure:
        outputs = self.kernel.client.outputs.of(cell.id)
        # For an error in showing a result, only the output has its name.
        raised = next((output for output in reversed(outputs) if "ename" in output), reply)
        line = next((f" line {line}" for place, line, _ in frames if line), "")
        text = plain(f"{raised.get('ename', 'Error')}: {raised.get('evalue', '')}")
        cause = f"{cell.id}{line}: {shorten(' '.join(text.removesuffix(': ').split()), 300)}"
        return VariantFailure("error", cause, [] if self._plan.reached_by[cell.id] else outputs)


def _shortened(value: Any) -> Any:
    if isinstance(value, dict):
        return {shorten(key, _METRIC_CHARACTERS): _shortened(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_shortened, value))
    return shorten(value, _METRIC_CHARACTERS) if isinstance(value, str) else value
