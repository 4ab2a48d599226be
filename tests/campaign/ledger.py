"""What the clients have been told, and so what has to be true.

Each cell and file has one writer, so its possible contents are a short list: one entry after an
answer, and both the old and the new after a call whose outcome nobody learned.
"""

from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path


class Outcome(Enum):
    DONE = "acknowledged"
    REFUSED = "refused"
    UNKNOWN = "cut off"


@dataclass(frozen=True)
class Content:
    # None for what is not there.
    text: str | None
    # Output that a reply has shown.
    shown: str = ""


ABSENT = Content(None)
# The workspace for sources and variants, in which no client works.
STUDY = "study"


@dataclass(frozen=True)
class CellChange:
    """What one call did to a cell, some time between its start and its answer."""

    cell: str
    content: Content
    outcome: Outcome
    begun: float
    ended: float


@dataclass(frozen=True)
class Replay:
    """A refresh of the study. A ticket is the number of one of the server's answers."""

    # That of the snapshot, unless no reply has said that one is kept; and the last one given.
    kept: int | None
    latest: int
    # As two variables and the source's output have it.
    tickets: list[int | None]
    is_file_right: bool


@dataclass(frozen=True)
class Sweep:
    """A run of the study's variants."""

    ticket: int
    # For each value, the tickets that the server gave to runs of its variant.
    turns: dict[int, list[int]]
    rows: list[dict]
    # The rows that had been shown as ended before the fault.
    earlier: list[dict]
    # How often a variant that had not ended may start again, and how many may give no result.
    restarts: int
    may_fail: int


@dataclass
class ExpectedWorkspace:
    """What one workspace may hold by now."""

    name: str
    file_name: str
    cells: dict[str, list[Content]] = field(default_factory=dict)
    files: dict[str, list[Content]] = field(default_factory=dict)
    # A person's files that something was asked to destroy, each with its bytes.
    originals: dict[str, bytes] = field(default_factory=dict)
    # Those of this round.
    changes: list[CellChange] = field(default_factory=list)
    is_opened: bool = False
    is_retired: bool = False
    is_closed: bool = False

    def note_change(self, change):
        self.changes.append(change)
        note(self.cells, change.cell, change.content, change.outcome)

    def replace_cells(self, cells, begun, ended):
        """The file was replaced between those times. Only a later change is sure to have stayed."""
        self.cells = {cell: [cells.get(cell, ABSENT)] for cell in (*self.cells, *cells)}
        for change in self.changes:
            if change.begun > ended or change.outcome is Outcome.REFUSED:
                note(self.cells, change.cell, change.content, change.outcome)
            elif change.ended > begun:
                note(self.cells, change.cell, Content(change.content.text), Outcome.UNKNOWN)

    def settled_cells(self, writer):
        return [
            cell
            for cell, possible in list(self.cells.items())
            if cell.startswith(writer) and len(possible) == 1 and possible != [ABSENT]
        ]


def note(table, key, content, outcome):
    before = table.get(key, [ABSENT])
    after = {Outcome.DONE: [content], Outcome.REFUSED: before, Outcome.UNKNOWN: [*before, content]}
    table[key] = after[outcome]


@dataclass
class Ledger:
    workspaces: list[ExpectedWorkspace] = field(default_factory=list)
    # The least and the most times that each piece of code may have run, by its token.
    runs: dict[str, tuple[int, int]] = field(default_factory=dict)
    # Replies that no client should ever get.
    crashes: list[str] = field(default_factory=list)
    # Files that nobody has had a reason to write since git did, with None for one that it removed.
    left_by_git: dict[Path, bytes | None] = field(default_factory=dict)
    replays: list[Replay] = field(default_factory=list)
    sweeps: list[Sweep] = field(default_factory=list)

    def new_workspace(self):
        name = f"task-{len(self.workspaces) + 1}"
        self.workspaces.append(ExpectedWorkspace(name, f"{name}.ipynb"))
        return self.workspaces[-1]

    @property
    def current(self):
        return [workspace for workspace in self.workspaces if not workspace.is_retired]
