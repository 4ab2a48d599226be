"""Which cells have to run, so that the notebook and the kernel are as after a clean run."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass

from cellwright.guest.analysis.random_state import GENERATORS
from cellwright.guest.constants import (
    HISTORY,
    IMPORT_SETTINGS,
    NO_FIGURES,
    OPEN_FIGURES,
    WORKING_FOLDER,
)
from cellwright.notebook.cell import Cell, State
from cellwright.notebook.flow import UNKNOWN, Definition, Flow
from cellwright.notebook.snapshot import NO_SOURCE
from cellwright.notebook.static_analysis import predict
from cellwright.notebook.trace import (
    ABSENT,
    NO_CELL,
    SCRATCH,
    ResourceVersion,
    is_file,
    is_setting,
    is_variable,
)

_CHEAP_SECONDS = 1


@dataclass(frozen=True)
class NamespaceSetup:
    """What the kernel does to its namespace before one cell."""

    # What a clean run would not have there.
    hide: list[str]
    # What a cell below has provided, and this one is about to replace.
    keep: list[str]
    put_back: dict[str, ResourceVersion]


def can_be_replayed(cell: Cell, is_stale: bool) -> bool:
    """Whether the cell is a source whose snapshot stands for running it now."""
    trace = cell.trace
    if not (trace and trace.snapshot) or trace.snapshot.problem or cell.has_tag(NO_SOURCE):
        return False
    return cell.state in (State.OK, State.SAVED) and not (is_stale or trace.is_superseded)


class RunPlanner:
    """Chooses the cells to run. The flow has to have taken every step that is asked about."""

    def __init__(
        self,
        flow: Flow,
        held: Mapping[str, ResourceVersion],
        hidden: Mapping[str, ResourceVersion],
        held_settings: Collection[str],
        irreversible: Collection[str],
        not_replayed: Collection[str] | None,
    ) -> None:
        """`not_replayed` are the source cells that have to run for real. None stands for all."""
        self._not_replayed = not_replayed
        self._flow, self._held, self._hidden = flow, held, hidden
        self._held_settings, self._irreversible = held_settings, irreversible

    def is_settled(self, step: int) -> bool:
        cell, cause = self._flow.steps[step].cell, self._flow.steps[step].cause
        return not cell.is_runnable or (cell.state is State.OK and cause is None)

    def replays(self, step: int) -> bool:
        """Whether the step, if it is taken, is replayed from its snapshot."""
        snapshot, one = self._flow.sources.get(step), self._flow.steps[step]
        # One that only read a secret bothers no server by running.
        if not (snapshot and snapshot.hosts) or snapshot.obstacle or self._not_replayed is None:
            return False
        return one.cell.id not in self._not_replayed and can_be_replayed(one.cell, bool(one.cause))

    def _is_left_out(self, resource: str, provider: Definition | None) -> bool:
        snapshot = self._flow.sources.get(provider.step) if provider else None
        return bool(snapshot and resource in snapshot.left_out)

    def needed_for_real(self, step: int) -> dict[int, str]:
        """The sources that have to run for this step, each with what no snapshot gives it."""
        needs = self.needs(step) if self._flow.sources else ()
        providers = ((resource, self._flow.provider(resource, step)) for resource in sorted(needs))
        left_out = ((r, p) for r, p in providers if p and self._is_left_out(r, p))
        return {p.step: resource for resource, p in left_out if not self._is_available(resource, p)}

    def needs(self, step: int) -> set[str]:
        needs = self._needs_to_run(step)
        if self.replays(step):
            return {r for r in needs if not self._is_left_out(r, self._flow.provider(r, step))}
        return needs

    def _needs_to_run(self, step: int) -> set[str]:
        flow, cell = self._flow, self._flow.steps[step].cell
        trace, named, changed = cell.trace, set[str](), set[str]()
        if trace:
            named = {*trace.reads, *trace.drags, *flow.implied_reads(trace, step)}
            changed = set(trace.changed)
        is_unfinished = cell.state is State.FAILED or (trace and trace.is_superseded)
        if trace is None or trace.source is not None or is_unfinished:
            prediction = predict(cell.source)
            named = {resource for resource in named if not is_variable(resource)} | prediction.reads
            named |= set(GENERATORS) if prediction.may_draw else set()
            changed |= prediction.edits
        if trace and trace.sees_all:
            named |= set(filter(is_variable, [*self._held, *flow.definitions]))
        rebound = trace.writes.keys() - trace.reads.keys() if trace and trace.source is None else ()
        named |= flow.globals_used_by(named, step).difference(rebound)
        return named | flow.within_reach(changed, step)

    def _is_held(self, resource: str, definition: Definition) -> bool:
        held = self._held.get(resource, ABSENT)
        if not definition.run:
            return not held.by and self._flow.steps[definition.step].cell.state is State.OK
        is_same = held.run == definition.run or not (
            definition.is_mutable and is_variable(resource)
        )
        return held.hash == definition.hash and is_same

    def _can_be_put_back(self, resource: str, definition: Definition) -> bool:
        has_run = self._flow.steps[definition.step].cell.state is State.OK
        if resource in GENERATORS:
            return has_run
        if resource == OPEN_FIGURES:
            return definition.hash == NO_FIGURES
        if is_setting(resource):
            return has_run and definition.hash != UNKNOWN and resource not in self._irreversible
        return self._hidden.get(resource, ABSENT)[:2] == definition.version[:2]

    def _is_available(self, resource: str, definition: Definition) -> bool:
        is_deleted = definition.hash is None and is_variable(resource)
        return (
            is_deleted
            or self._is_held(resource, definition)
            or self._can_be_put_back(resource, definition)
        )

    def lacking(self, step: int) -> set[int]:
        """The steps that have to be taken again before this one."""
        providers = (
            (resource, self._flow.provider(resource, step)) for resource in self.needs(step)
        )
        lacked = ((r, p) for r, p in providers if p and not self._is_available(r, p))
        return {p.step for resource, p in lacked if not self._is_past(resource, step)}

    def _is_past(self, resource: str, step: int) -> bool:
        """Whether the kernel has a version from which no cell above this step can go on."""
        if resource not in self._irreversible:
            return False
        held = self._held.get(resource, ABSENT)
        if not is_setting(resource) or resource == HISTORY:
            return True
        if resource.endswith(IMPORT_SETTINGS):
            return not self._flow.is_above(held.by, step)
        above = (one for one in self._flow.definitions.get(resource, ()) if one.step < step)
        return bool(held.by) and all(one.hash != held.hash for one in above)

    def needing_a_new_kernel(self, steps: Iterable[int]) -> str | None:
        """A resource that one of these steps needs as it was, and that cannot be put back."""
        for step in steps if self._irreversible else ():
            for resource in sorted(self.needs(step).intersection(self._irreversible)):
                if self._is_past(resource, step) and not self._sets_again(resource, step):
                    return resource
        return None

    def _sets_again(self, resource: str, step: int) -> bool:
        """Whether the step last set it, from the right version. Setting it again needs no undo."""
        trace, provider = self._flow.steps[step].cell.trace, self._flow.provider(resource, step)
        if not (trace and resource.endswith(":") and resource in trace.writes):
            return False
        is_last = self._held.get(resource, ABSENT).run == trace.run
        return is_last and trace.reads.get(resource, ABSENT).hash == (provider and provider.hash)

    def plan(self, may_run: Callable[[Cell], bool]) -> list[int]:
        steps = self._flow.steps
        tied = defaultdict(list)
        for index, step in enumerate(steps):
            for provider in step.tied_to:
                tied[provider].append(index)
        chosen: set[int] = set()

        def choose(wanted: Iterable[int]) -> None:
            pending = list(wanted)
            while pending:
                if (step := pending.pop()) not in chosen and may_run(steps[step].cell):
                    chosen.add(step)
                    # A rerun makes new objects, so the cells that hold the old ones run too.
                    pending += [*self.lacking(step), *tied[step]]

        choose(index for index in range(len(steps)) if not self.is_settled(index))
        choose(self._needed_for_final_state(chosen))
        return sorted(chosen)

    def _needed_for_final_state(self, chosen: set[int]) -> list[int]:
        """Returns the steps that restore final values. An unread name is restored only if cheap."""
        flow, needed = self._flow, []
        traces = [step.cell.trace for step in flow.steps if step.cell.trace]
        read = {resource for trace in traces for resource, had in trace.reads.items() if had.hash}
        for resource, (*_, last) in flow.definitions.items():
            if last.step in chosen or not last.run or self._is_available(resource, last):
                continue
            if self._is_left_out(resource, last):
                continue
            by = self._held[resource].by if resource in self._held else SCRATCH
            trace = flow.steps[last.step].cell.trace
            # What a person or a tool did to a file, or in their own kernel, is not undone.
            if (
                not by
                or (is_file(resource) and by in NO_CELL)
                or self._is_past(resource, last.step)
            ):
                continue
            is_cheap = trace and trace.seconds < _CHEAP_SECONDS and not self.lacking(last.step)
            if resource in read or is_cheap or not is_variable(resource):
                needed.append(last.step)
        return needed

    def put_back_for(self, resources: Iterable[str], step: int) -> dict[str, ResourceVersion]:
        """Returns the versions to restore, with all settings. ABSENT is as the kernel started."""
        settings = {WORKING_FOLDER, *self._flow.settings, *self._held_settings}
        providers = {one: self._flow.provider(one, step) for one in (*resources, *settings)}
        versions = {
            resource: p.version
            for resource, p in providers.items()
            if p and not self._is_held(resource, p) and self._can_be_put_back(resource, p)
        }
        for resource in settings.difference(self._irreversible):
            if not providers[resource] and self._held.get(resource, ABSENT).by:
                versions[resource] = ABSENT
        return versions

    def set_up(
        self, step: int, needs: set[str], is_to_run: Callable[[str], bool]
    ) -> NamespaceSetup:
        flow, resources = self._flow, needs | set(GENERATORS)
        unprovided = (one for one in resources if not ((p := flow.provider(one, step)) and p.hash))
        ours = (resource for resource in unprovided if self._held.get(resource, ABSENT).by)
        hide = [resource for resource in ours if is_variable(resource) or resource in GENERATORS]
        keep = [
            name
            for name in filter(is_variable, flow.steps[step].gives)
            if (owner := self._owner_of(name)) and owner.step > step and not is_to_run(owner.cell)
        ]
        return NamespaceSetup(sorted(hide), keep, self.put_back_for(resources, step))

    def _owner_of(self, name: str) -> Definition | None:
        run = self._held.get(name, ABSENT).run
        return next((p for p in self._flow.definitions[name] if run and p.run == run), None)
