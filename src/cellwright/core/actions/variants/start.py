"""Starts a run of variants, and takes up those that an earlier daemon left unfinished."""

import asyncio
import hashlib
import json
import logging
import time
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from difflib import get_close_matches
from typing import Any

from cellwright.core.access.caller import Caller
from cellwright.core.actions.preflight import (
    execution_of,
    preflight,
    require_current,
    require_python_notebook,
)
from cellwright.core.jobs.jobs import Job, Stopped
from cellwright.core.variants.places import Places
from cellwright.core.variants.sweep import Sweep
from cellwright.core.workspaces import preparation
from cellwright.core.workspaces.manager import WorkspaceManager
from cellwright.core.workspaces.workspace import Workspace
from cellwright.errors import Refusal
from cellwright.folder import remove_tree
from cellwright.notebook.cell import Cell
from cellwright.notebook.literals import for_json
from cellwright.notebook.parameters import require_parameters, with_edits
from cellwright.notebook.variant_plan import VariantPlan
from cellwright.runtimes.api.files import VARIANTS_FOLDER
from cellwright.store.records import Run, RunStatus
from cellwright.store.variants import Variant, put_variants, variants_of
from cellwright.text import count, printable, shorten

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class VariantsRequest:
    """What a call asks for, besides its variants. The fields' names are stored keys."""

    metrics: list[str]
    runtime: str | None
    timeout: float | None


async def start_variants(
    core: WorkspaceManager,
    caller: Caller,
    workspace: Workspace,
    values: Sequence[dict[str, Any]],
    wanted: VariantsRequest,
) -> Run:
    require_python_notebook(workspace)
    if wanted.runtime:
        core.providers.get(wanted.runtime)
    await preflight(caller, workspace, "process")
    await workspace.notebook.catch_up()
    await workspace.queue.look()
    cells = [cell for cell in workspace.document if cell.is_runnable]
    require_current(caller, workspace, [cell.id for cell in cells], None)
    for other in workspace.jobs.active.values():
        if other.run.kind == "variants":
            raise Refusal("invalid_input", f"Variants are running. Wait for {other.run.id}.")
    if not cells:
        raise Refusal("invalid_input", "The notebook has no code to vary. Call run_code first.")
    # Python reads names in this form.
    wanted = replace(wanted, metrics=list(dict.fromkeys(map(_as_name, wanted.metrics))))
    variants = [Variant({_as_name(name): one[name] for name in one}) for one in values]
    for variant in variants:
        with_edits(cells, variant.parameters)
        if for_json(variant.parameters) != variant.parameters:
            advice = "Pass it as text, and have a cell call float() on that."
            raise Refusal("invalid_input", f"NaN and infinities cannot be values. {advice}")
    plan = _plan(workspace, cells, variants, wanted)
    _require_metrics(plan, wanted.metrics)
    _require_budget(caller, workspace, plan, variants)
    need = execution_of(cells, wanted.timeout)
    shown = [variant.parameters for variant in variants]
    what = f"{count(len(variants), 'variant')} of {need.what}"
    runner = workspace.permit(
        caller, replace(need, what=what, details={**need.details, "variants": shown})
    )
    with workspace.journal.transaction():
        run = workspace.jobs.record("variants", caller.actor, variants=len(variants))
        run.request = {"wanted": asdict(wanted), "terms": _terms(caller, workspace, cells)}
        run.request["time_limit"] = runner.policy.cell_time_limit(wanted.timeout)
        put_variants(run, variants)
        workspace.journal.store.save_run(workspace.manifest.id, run)
    _start_job(core, workspace, runner, run, cells, is_new=True)
    return run


def _as_name(name: str) -> str:
    return unicodedata.normalize("NFKC", name.strip())


def _plan(
    workspace: Workspace, cells: Sequence[Cell], variants: list[Variant], wanted: VariantsRequest
) -> VariantPlan:
    stale = workspace.document.flow_to(None).stale
    parameters = require_parameters(cells, {name for one in variants for name in one.parameters})
    return VariantPlan(cells, stale, parameters.values(), wanted.metrics)


def _require_metrics(plan: VariantPlan, metrics: list[str]) -> None:
    for name in metrics:
        shown = shorten(printable(name), 80)
        if not name.isidentifier():
            advice = "Assign it to one in a cell, and give that name."
            raise Refusal("invalid_input", f"The metric {shown!r} is not a variable. {advice}")
        if not plan.may_bind(name):
            meant = get_close_matches(name, plan.names, 1)
            advice = f"Did you mean {meant[0]}?" if meant else "Compute it in a cell first."
            raise Refusal("invalid_input", f"No cell sets the metric {shown!r}. {advice}")


def _require_budget(
    caller: Caller, workspace: Workspace, plan: VariantPlan, variants: list[Variant]
) -> None:
    seconds = plan.seconds_for_each({name for one in variants for name in one.parameters})
    amounts = {"max_training_runs": len(variants), "max_runtime": seconds * len(variants)}
    workspace.budget.require_fit(caller, count(len(variants), "variant"), amounts)


def _terms(caller: Caller, workspace: Workspace, cells: Sequence[Cell]) -> str:
    """Hashes all that has to be the same for another daemon to go on with a run."""
    code = [(cell.id, cell.source, cell.metadata.get("tags")) for cell in cells]
    variables = sorted(one for one in caller.launch(".").environment.items() if one[0] != "PATH")
    # With a key, as a variable may be a password.
    key, policy = workspace.journal.store.secrets.hash_key, caller.policy.model_dump(mode="json")
    terms = [key, code, policy, caller.settings.python, variables]
    return hashlib.sha256(json.dumps(terms).encode()).hexdigest()


def _start_job(
    core: WorkspaceManager,
    workspace: Workspace,
    caller: Caller,
    run: Run,
    cells: list[Cell],
    is_new: bool,
) -> None:
    wanted, variants = VariantsRequest(**run.request["wanted"]), variants_of(run)
    ahead, folder = list(workspace.queue.queued), workspace.state_folder / VARIANTS_FOLDER

    async def sweep(job: Job) -> None:
        for earlier in ahead:
            job.set_phase(f"waiting for {earlier.run.id}")
            await workspace.jobs.finished(earlier.run)
        if is_new:
            await asyncio.to_thread(remove_tree, folder)
        await preparation.prepare_machine(workspace, job)
        await workspace.originals.follow(job)
        await workspace.cache.finish_copies()
        workspace.secret_files.mask()
        places = Places(core, workspace, job)
        most_at_once = await places.choose(wanted.runtime)
        # With the traces of the runs that it has waited for.
        now = [workspace.document.by_id.get(cell.id) for cell in cells]
        pairs = list(zip(cells, now, strict=True))
        is_same = all(new and new.source == old.source for old, new in pairs)
        latest = [new if new and is_same else replace(old, trace=None) for old, new in pairs]
        workspace.budget.begin_code(job)
        job.kernels, time_limit = 0, run.request["time_limit"]
        job.begin("variants", time_limit)
        plan = _plan(workspace, latest, variants, wanted)
        given = latest, plan, variants, wanted.metrics, time_limit
        await Sweep(workspace, job, places, *given).perform(most_at_once)

    async def work(job: Job) -> RunStatus:
        # A daemon that is exiting cancels this, and leaves all as it is for the next.
        try:
            await job.unless_stopped(sweep(job))
        except Exception as error:
            await _wind_up(workspace, run, variants)
            if not isinstance(error, Stopped):
                raise
            run.notes.append(f"{job.stop.result()}.")
            return "interrupted"
        await _wind_up(workspace, run, variants)
        return "ok" if any(variant.status == "ok" for variant in variants) else "error"

    workspace.jobs.start(run, work, caller)


async def _wind_up(workspace: Workspace, run: Run, variants: list[Variant]) -> None:
    for variant in variants:
        variant.status = "interrupted" if variant.is_pending else variant.status
    put_variants(run, variants)
    for execution in run.executions:
        execution.status, execution.ended = "ok", time.time()
    with suppress(OSError):
        await asyncio.to_thread(remove_tree, workspace.state_folder / VARIANTS_FOLDER)


async def resume_variants(core: WorkspaceManager) -> None:
    """Goes on with the variants that were not done. They change nothing, so may start again."""
    for workspace in core.open_in_memory():
        for run in core.store.unfinished_runs(workspace.manifest.id):
            if run.request and run.number not in workspace.jobs.active:
                try:
                    await _resume(core, workspace, run)
                except Refusal as refusal:
                    _log.warning("%s of %s was not taken up: %s", run.id, workspace.name, refusal)


async def _resume(core: WorkspaceManager, workspace: Workspace, run: Run) -> None:
    cells, caller = [cell for cell in workspace.document if cell.is_runnable], None
    with suppress(Refusal):
        caller = core.workers.of(workspace.manifest)
    if (
        caller
        and workspace.manifest.status.is_open
        and _terms(caller, workspace, cells) == run.request["terms"]
    ):
        run.status = "running"
        run.notes.append(f"The daemon stopped during {run.id}, and a new one went on with it.")
        _start_job(core, workspace, replace(caller, actor=run.actor), run, cells, is_new=False)
        return
    await _wind_up(workspace, run, variants_of(run))
    run.notes.append(
        f"The daemon stopped during {run.id}, and the notebook or the settings have changed. "
        "Call run_variants for those that are not done."
    )
    workspace.jobs.finish(run, "interrupted", "runtime_lost")
