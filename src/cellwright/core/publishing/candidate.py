"""What the gate is asked to prove."""

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from cellwright.core.publishing.project_context import ProjectContext
from cellwright.core.publishing.result import Finding, ProvedEnvironment, ProvedFile
from cellwright.notebook.ipynb import FileNotebook


@dataclass(frozen=True)
class Candidate:
    # Its outputs are the recorded results.
    notebook: FileNotebook
    name: str
    start_folder: str = "."
    # Their hashes are checked as they are placed.
    inputs: Sequence[ProvedFile] = ()
    # Its inputs are the project's files that the cells read, which the gate has to find first.
    in_project: bool = False
    surroundings: ProjectContext = field(default_factory=ProjectContext)
    # A bundle's. With none, the workspace's lock holds, and cells may add pinned packages to it.
    lock: ProvedEnvironment | None = None
    # With none, all the files that cells write.
    outputs: Sequence[str] | None = None
    # A bundle's outputs, each of which has to be written again.
    expected: Sequence[ProvedFile] | None = None
    revision: int = 0
    # For each cell.
    time_limit: float | None = None
    # The cells that have run in this workspace, whose files are therefore results too.
    ran_here: frozenset[str] = frozenset()
    # Why a cell's recorded result may not follow from the notebook, where that is known.
    doubts: Mapping[str, str] = field(default_factory=dict)
    # The files that a cell wrote in this workspace, each with that cell.
    written_here: Mapping[str, str] = field(default_factory=dict)
    # The inputs whose copies in the workspace's folder are no longer as they were registered.
    altered_inputs: frozenset[str] = frozenset()
    # For cells that met a file which an earlier run had left: the cause and the fix.
    leftovers: Mapping[str, str] = field(default_factory=dict)
    # For findings.
    how_to_rerun: str = "call run_cells(restart=true)"
    # A person has asked at the command line, and so has no tools.
    is_command: bool = False
    waivers_allowed_by: str = "person"

    def how_to_import(self, path: str) -> str:
        if self.is_command:
            return f"pass `--input {shlex.quote(path)}`"
        return f"call import_artifact(source={json.dumps(path, ensure_ascii=False)})"

    def how_to_run(self, cell: str | None) -> str:
        """And the cells that depend on it."""
        if self.is_command or cell is None:
            return self.how_to_rerun
        return f'call run_cells(cells=["{cell}"]), then run_cells()'

    def written_by(
        self, reader: str | None, path: str, writer: str, has_to_run: bool = False
    ) -> Finding:
        then = f" and {self.how_to_run(reader)}" if has_to_run else ""
        return Finding(
            reader,
            f"It reads {path}, which was last written by {writer}. Write it in a cell above or, to "
            f"publish it as an input, {self.how_to_import(path)}{then}.",
        )
