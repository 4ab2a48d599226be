"""Whether running its cells again in a new kernel would give what the present kernel holds."""

from collections.abc import Callable, Collection, Mapping

from cellwright.guest.constants import IMPORT_EFFECT
from cellwright.notebook.cell import Cell, State
from cellwright.notebook.flow import Flow
from cellwright.notebook.planning import RunPlanner
from cellwright.notebook.trace import ABSENT, ResourceVersion, Trace, is_input, is_variable

UNASKED_SECONDS = 60
Versions = Mapping[str, ResourceVersion]


def repeatable_cells(flow: Flow, held: Versions, among: Collection[str]) -> list[Cell]:
    """Those of these cells that can run again unasked, in order, and need no cell but each other.

    Of `held`, only the files count.
    """
    planner = RunPlanner(flow, {}, {}, (), (), not_replayed=())
    found: dict[int, Cell] = {}
    for index, step in enumerate(flow.steps):
        trace = step.cell.trace
        if step.cell.id not in among or trace is None or trace.source is not None:
            continue
        needs = (resource for resource in planner.needs(index) if not is_input(resource))
        providers = filter(None, (flow.provider(resource, index) for resource in needs))
        if any(provider.step not in found for provider in providers):
            continue
        if planner.replays(index):
            is_repeatable = not flow.sources[index].left_out
        else:
            is_repeatable = _repeats_no_effect(trace, held, is_stale=bool(step.cause))
        if is_repeatable:
            found[index] = step.cell
    return list(found.values())


def _repeats_no_effect(trace: Trace, held: Versions, is_stale: bool) -> bool:
    """Whether a second run would only make the same values, and write files as they are now."""
    files = {resource: one.hash for resource, one in trace.writes.items() if is_input(resource)}
    if trace.uses_network or trace.builds_on or (files and is_stale) or not trace.is_repeatable:
        return False
    # Removing a file may fail the second time.
    return all(digest and held.get(file, ABSENT).hash == digest for file, digest in files.items())


def cells_to_rebuild(
    flow: Flow, held: Versions, is_cached: Callable[[Cell], bool]
) -> list[Cell] | None:
    """The cells that ran in this kernel, if they can safely and quickly give all that it holds."""
    ran = [step for step in flow.steps if step.cell.is_runnable and step.cell.state is State.OK]
    cells = repeatable_cells(flow, held, {step.cell.id for step in ran if not step.cause})
    if len(cells) < len(ran):
        return None
    traces = [(cell, cell.trace) for cell in cells if cell.trace]
    given = {r: (write.hash, t.run) for _, t in traces for r, write in t.writes.items()}
    for resource, version in held.items():
        # A setting that no code has changed, or that an import brings, is the same in a new kernel.
        is_set = version.by and not (is_input(resource) or resource.startswith(IMPORT_EFFECT))
        if (is_variable(resource) or is_set) and given.get(resource) != version[:2]:
            return None
    is_replayed = {flow.steps[step].cell.id for step, one in flow.sources.items() if one.hosts}
    slow = (t for cell, t in traces if not (cell.id in is_replayed or is_cached(cell)))
    return cells if sum(trace.seconds for trace in slow) <= UNASKED_SECONDS else None
