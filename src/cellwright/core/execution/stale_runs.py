"""run_cells() with no ids: runs what is stale, and plans again after each cell."""

from collections import Counter
from collections.abc import Callable, Iterable

from cellwright.core.execution.dataflow import Dataflow
from cellwright.core.execution.rebuild_plan import UNASKED_SECONDS
from cellwright.guest.analysis.random_state import GENERATORS
from cellwright.notebook.cell import Cell
from cellwright.notebook.document import Document
from cellwright.notebook.heuristics import installs
from cellwright.notebook.planning import NamespaceSetup, RunPlanner
from cellwright.notebook.trace import ResourceVersion, in_words
from cellwright.text import duration

_MOST_RUNS_OF_A_CELL = 3
# Planning takes time in proportion to the notebook. One that has n times this many cells keeps to a
# plan for n² steps, so that all of its planning costs the same.
_SHORT_NOTEBOOK = 100


class StaleRun:
    """Chooses the next cell to run, until the notebook is as after a clean run."""

    def __init__(self, document: Document, dataflow: Dataflow, replays: bool) -> None:
        self._document = document
        self._dataflow = dataflow
        # Whether a cell may run that was not in the first plan.
        self.may_add: Callable[[Cell], bool] = lambda cell: True
        # What was there when the run was asked for. No unseen code is run.
        self._as_queued = dict(document.by_id)
        self._runs: Counter[str] = Counter()
        self._needs: set[str] = set()
        self._current = ""
        # A refresh restarts the kernel once at most.
        self._is_kernel_final = False
        self._steps_on_this_plan = 0
        # The first plan is made as the run is queued, and much may happen before its turn.
        self._must_plan = True
        # The plan, in reverse: the last key is the next cell.
        self._ahead: dict[str, bool] = {}
        self._replays = replays
        # The sources that have to run though they have a snapshot, each with why.
        self.not_replayed: dict[str, str] = {}
        self._failed_replays: dict[str, str] = {}

    def keep_to(self, cells: Iterable[Cell]) -> None:
        """No other cell will run, and the kernel will not be restarted."""
        self._as_queued = {cell.id: cell for cell in cells}
        self.rule_out_restart()

    def _planner(self) -> RunPlanner:
        return self._dataflow.planner(self.not_replayed if self._replays else None)

    def rule_out_replay(self, cell_id: str, reason: str) -> str:
        self._failed_replays[cell_id] = self.not_replayed[cell_id] = reason
        return reason

    def replays(self, cell_id: str) -> bool:
        if (cell := self._document.by_id.get(cell_id)) is None:
            return False
        self._document.flow_to((step := self._document.index_of(cell)) + 1)
        return self._planner().replays(step)

    @property
    def ahead(self) -> list[Cell]:
        return [self._as_queued[cell_id] for cell_id in reversed(self._ahead)]

    @property
    def is_new_plan(self) -> bool:
        return self._steps_on_this_plan == 0

    def plan(self, is_left_out: Callable[[Cell], bool] = lambda cell: False) -> list[Cell]:
        def may_run(cell: Cell) -> bool:
            is_known = cell.id in self._as_queued and not is_left_out(cell)
            return is_known and self._runs[cell.id] < _MOST_RUNS_OF_A_CELL

        # What an edited cell was expected to need may have turned out otherwise.
        self.not_replayed = dict(self._failed_replays)
        steps, planner = self._document.flow_to(None).steps, self._planner()
        chosen = planner.plan(may_run)
        while self._find_needed_sources(planner, chosen):
            chosen = planner.plan(may_run)
        self._ahead = {steps[step].cell.id: planner.is_settled(step) for step in reversed(chosen)}
        self._steps_on_this_plan = 0
        return self.ahead

    def _find_needed_sources(self, planner: RunPlanner, chosen: list[int]) -> bool:
        """Notes the sources whose replay lacks what a later cell needs. False if none is new."""
        steps, known = self._document.flow.steps, len(self.not_replayed)
        for step in chosen if self._replays else ():
            for source, resource in planner.needed_for_real(step).items():
                reason = f"{steps[step].cell.id} needs {in_words(resource)}, which no snapshot has"
                self.not_replayed.setdefault(steps[source].cell.id, reason)
        return len(self.not_replayed) > known

    def needs_a_new_kernel(self) -> str | None:
        """A resource that the plan needs as it was, and that this kernel cannot put back."""
        document = self._document
        if self._is_kernel_final or not self.is_new_plan:
            return None
        planned = (self._current, *self._ahead)
        steps = [document.index_of(document.by_id[one]) for one in planned if one in document.by_id]
        return self._planner().needing_a_new_kernel(steps)

    def reason_against_restart(self, is_cached: Callable[[Cell], bool]) -> str | None:
        """Why the cells that would run only for the sake of a new kernel should not run unasked."""
        planned, flow = {self._current, *self._ahead}, self._document.flow_to(None)
        seconds = {"scratch code": self._dataflow.seconds_of_scratch_variables}
        for step, cell in enumerate(one.cell for one in flow.steps):
            if not cell.is_runnable or cell.id in planned:
                continue
            if not self.may_add(cell):
                return f"the policy has to allow {cell.id} first"
            if (trace := cell.trace) is None or installs(cell.source):
                continue
            if self._planner().replays(step):
                continue
            if trace.uses_network:
                return f"{cell.id} would use the network again"
            if files := [file for file in trace.builds_on if not flow.provider(file, step)]:
                return f"{cell.id} would change {in_words(files[0])} once more"
            seconds[cell.id] = 0 if is_cached(cell) else trace.seconds
        if (total := sum(seconds.values())) > UNASKED_SECONDS:
            slowest = max(seconds, key=seconds.__getitem__)
            return f"that would cost {duration(total)} of work, most of it in {slowest}"
        return None

    def note_restart(self) -> None:
        self._is_kernel_final = self._must_plan = True
        self._runs.clear()

    def rule_out_restart(self) -> None:
        self._is_kernel_final = True

    def next(self) -> tuple[Cell, NamespaceSetup] | None:
        document = self._document
        self._steps_on_this_plan += 1
        most_steps = len(document) ** 2 // _SHORT_NOTEBOOK**2
        if not self._must_plan and self._steps_on_this_plan <= most_steps:
            while self._ahead:
                cell_id, is_for_others = self._ahead.popitem()
                if (cell := document.by_id.get(cell_id)) is None:
                    continue
                document.flow_to((step := document.index_of(cell)) + 1)
                planner = self._planner()
                if is_for_others or not planner.is_settled(step):
                    if planner.lacking(step):
                        break
                    return self._begin(cell)
        self._must_plan = False
        return self._begin(document.by_id[self._ahead.popitem()[0]]) if self.plan() else None

    def _begin(self, cell: Cell) -> tuple[Cell, NamespaceSetup]:
        step, planner = self._document.index_of(cell), self._planner()
        self._runs[cell.id] += 1
        self._current = cell.id
        self._needs = planner.needs(step)
        return self._as_queued[cell.id], planner.set_up(step, self._needs, self._ahead.__contains__)

    def deserves_another_run(self, cell_id: str) -> bool:
        """Whether the cell should run again, as its run showed a need that was not met."""
        document, cell = self._document, self._document.by_id.get(cell_id)
        if cell is None or document.cause_of(cell_id) is None:
            return False
        step, planner = document.index_of(cell), self._planner()
        awaits_restart = not self._is_kernel_final and planner.needing_a_new_kernel([step])
        if planner.needs(step) <= self._needs and not awaits_restart:
            self._runs[cell_id] = _MOST_RUNS_OF_A_CELL
        self._must_plan = True
        return self._runs[cell_id] < _MOST_RUNS_OF_A_CELL

    def final_state(self) -> dict[str, ResourceVersion] | None:
        """The values to restore at the end. None if the kernel has nothing to clear up."""
        flow = self._document.flow_to(None)
        resources = {*flow.definitions, *GENERATORS}
        final = self._planner().put_back_for(resources, len(flow.steps))
        return final if final or self._dataflow.hidden_values else None
