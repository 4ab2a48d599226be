"""The outputs of a clean run. They stay in memory, as the notebook's own must not change."""

from cellwright import limits
from cellwright.notebook.ipynb import for_file
from cellwright.notebook.outputs import Output, OutputReducer


class Transcript:
    def __init__(self) -> None:
        self._reducers: dict[str, OutputReducer] = {}
        self._outputs: dict[str, dict[int, Output]] = {}
        self._displays: dict[str, list[tuple[str, int]]] = {}
        self._room = limits.RUN_OUTPUT_BYTES
        # The first cell whose output was over the limit, and so cannot be compared.
        self.flooded: str | None = None

    def begin(self, cell: str) -> None:
        if self._reducers:
            self._room -= next(reversed(self._reducers.values())).kept_bytes
        self._reducers[cell], self._outputs[cell] = OutputReducer(limit=self._room), {}

    def apply(self, cell: str, message_type: str, content: Output) -> None:
        reducer, outputs = self._reducers[cell], self._outputs[cell]
        reducer.apply(message_type, content)
        if reducer.is_cut:
            self.flooded = self.flooded or cell
        changes = reducer.take()
        for index in list(outputs) if changes.cleared else changes.dropped:
            outputs.pop(index, None)
        outputs.update(changes.written)
        for index, display_id in changes.display_ids.items():
            self._displays.setdefault(display_id, []).append((cell, index))
        for display_id, shown in changes.display_updates.items():
            for other, index in self._displays.get(display_id, ()):
                self._outputs[other].get(index, {}).update(shown)

    def of(self, cell: str) -> list[Output]:
        return for_file(output for _, output in sorted(self._outputs.get(cell, {}).items()))
