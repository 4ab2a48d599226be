"""What the clients have been told, and so what has to be true.

Each cell and file has one writer, so its possible contents are a short list: one entry after an
answer, and both the old and the new after a call whose outcome nobody learned.
"""

from dataclasses import dataclass, field
from enum import Enum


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


@dataclass
class ExpectedWorkspace:
    """What one workspace may hold by now."""

    name: str
    cells: dict[str, list[Content]] = field(default_factory=dict)
    files: dict[str, list[Content]] = field(default_factory=dict)
    # A person's files that something was asked to destroy, each with its bytes.
    originals: dict[str, bytes] = field(default_factory=dict)
    is_opened: bool = False
    is_retired: bool = False
    is_closed: bool = False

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

    def new_workspace(self):
        self.workspaces.append(ExpectedWorkspace(f"task-{len(self.workspaces) + 1}"))
        return self.workspaces[-1]

    @property
    def current(self):
        return [workspace for workspace in self.workspaces if not workspace.is_retired]
