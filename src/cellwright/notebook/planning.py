"""Which cells have to run, so that the notebook and the kernel are as after a clean run."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from cellwright.guest.generators import GENERATORS
from cellwright.notebook.cell import Cell, State
from cellwright.notebook.flow import UNKNOWN, Flow, Provision
from cellwright.notebook.static_analysis import forecast_of
from cellwright.notebook.trace import ABSENT, SCRATCH, WORKING_FOLDER, Version, is_file, is_variable

_CHEAP_SECONDS = 1


@dataclass(frozen=True)
class SetUp:
    """What the kernel does to its namespace before one cell."""

    # What a clean run would not have there.
    hide: list[str]
    # What a cell below has provided, and this one is about to replace.
    keep: list[str]
    put_back: dict[str, Version]


class Planner:
    """The flow has to have taken every step that is asked about."""

    def __init__(self, flow: Flow, held: Mapping[str, Version], shelf: Mapping[str, Version]):
        self._flow, self._held, self._shelf = flow, held, shelf

    def is_settled(self, step: int) -> bool:
        cell, cause = self._flow.steps[step].cell, self._flow.steps[step].cause
        return not cell.is_runnable or (cell.state is State.OK and cause is None)

    def needs(self, step: int) -> set[str]:
        flow, cell = self._flow, self._flow.steps[step].cell
        trace, named, changed = cell.trace, set[str](), set[str]()
        if trace:
            named = {*trace.reads, *flow.implied_reads(trace, step)}
            changed = set(trace.changed)
        if trace is None or trace.source is not None or cell.state is State.FAILED:
            forecast = forecast_of(cell.source)
            named = {thing for thing in named if not is_variable(thing)} | forecast.reads
            named |= set(GENERATORS) if forecast.may_draw else set()
            changed |= forecast.edits
        if trace and trace.sees_all:
            named |= set(filter(is_variable, [*self._held, *flow.provisions]))
        rebound = trace.writes.keys() - trace.reads.keys() if trace and trace.source is None else ()
        named |= flow.behind(named, step).difference(rebound)
        return named | flow.within_reach(changed, step)

    def _is_held(self, thing: str, provision: Provision) -> bool:
        held = self._held.get(thing, ABSENT)
        if not provision.run:
            return not held.by and self._flow.steps[provision.step].cell.state is State.OK
        is_same = held.run == provision.run or not (provision.is_mutable and is_variable(thing))
        return held.stamp == provision.stamp and is_same

    def _can_be_put_back(self, thing: str, provision: Provision) -> bool:
        has_run = self._flow.steps[provision.step].cell.state is State.OK
        if thing in GENERATORS:
            return has_run
        if thing == WORKING_FOLDER:
            return has_run and provision.stamp != UNKNOWN
        return self._shelf.get(thing, ABSENT)[:2] == provision.version[:2]

    def _is_at_hand(self, thing: str, provision: Provision) -> bool:
        is_deleted = provision.stamp is None and is_variable(thing)
        return (
            is_deleted or self._is_held(thing, provision) or self._can_be_put_back(thing, provision)
        )

    def lacking(self, step: int) -> set[int]:
        """The steps that have to be taken again before this one."""
        providers = ((thing, self._flow.provider(thing, step)) for thing in self.needs(step))
        return {p.step for thing, p in providers if p and not self._is_at_hand(thing, p)}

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
                    # New objects leave behind whatever holds the old ones.
                    pending += [*self.lacking(step), *tied[step]]

        choose(index for index in range(len(steps)) if not self.is_settled(index))
        choose(self._owing_the_end(chosen))
        return sorted(chosen)

    def _owing_the_end(self, chosen: set[int]) -> list[int]:
        """A name that no other cell reads, such as a loop's, is not worth much work."""
        flow, owing = self._flow, []
        traces = [step.cell.trace for step in flow.steps if step.cell.trace]
        read = {thing for trace in traces for thing, had in trace.reads.items() if had.stamp}
        for thing, (*_, last) in flow.provisions.items():
            if last.step in chosen or not last.run or self._is_at_hand(thing, last):
                continue
            by = self._held[thing].by if thing in self._held else SCRATCH
            trace = flow.steps[last.step].cell.trace
            # What a person or a tool did to a file, or in their own kernel, is not undone.
            if not by or (is_file(thing) and by == SCRATCH):
                continue
            is_cheap = trace and trace.seconds < _CHEAP_SECONDS and not self.lacking(last.step)
            if thing in read or is_cheap or not is_variable(thing):
                owing.append(last.step)
        return owing

    def put_back_for(self, things: Iterable[str], step: int) -> dict[str, Version]:
        """The working folder is always among them. An absent one is where the kernel started."""
        providers = {t: self._flow.provider(t, step) for t in (*things, WORKING_FOLDER)}
        versions = {
            thing: p.version
            for thing, p in providers.items()
            if p and not self._is_held(thing, p) and self._can_be_put_back(thing, p)
        }
        if not providers[WORKING_FOLDER] and self._held.get(WORKING_FOLDER, ABSENT).by:
            versions[WORKING_FOLDER] = ABSENT
        return versions

    def set_up(self, step: int, needs: set[str], is_to_run: Callable[[str], bool]) -> SetUp:
        flow, things = self._flow, needs | set(GENERATORS)
        unprovided = (t for t in things if not ((p := flow.provider(t, step)) and p.stamp))
        ours = (thing for thing in unprovided if self._held.get(thing, ABSENT).by)
        hide = [thing for thing in ours if is_variable(thing) or thing in GENERATORS]
        keep = [
            name
            for name in filter(is_variable, flow.steps[step].gives)
            if (owner := self._owner_of(name)) and owner.step > step and not is_to_run(owner.cell)
        ]
        return SetUp(sorted(hide), keep, self.put_back_for(things, step))

    def _owner_of(self, name: str) -> Provision | None:
        run = self._held.get(name, ABSENT).run
        return next((p for p in self._flow.provisions[name] if run and p.run == run), None)
