"""Traces: what a cell read and wrote when it last ran.

A resource is a variable, by its name, `random:LIBRARY`, `setting:LIBRARY:NAME:HASH`, or a path as
`file:`, `entry:`, `folder:` or `tree:`.
"""

from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

from cellwright.guest.constants import WORKING_FOLDER
from cellwright.text import shorten

# No cell can have this id.
SCRATCH = "scratch code"


class ResourceVersion(NamedTuple):
    """A resource's content, and who wrote it. It is stored as a list, so the order is fixed."""

    # Equal hashes mean equal content. What is absent has none.
    hash: str | None
    # The execution that wrote it, and that one's cell. Both are empty for what came from outside.
    run: str = ""
    by: str = ""


ABSENT = ResourceVersion(None)


class ResourceWrite(NamedTuple):
    """What a cell left in a resource. It is stored as a list, so the order is fixed."""

    hash: str | None
    is_mutable: bool
    # The names with which it has objects in common.
    shares: list[str]
    # Names whose changes affect it, but not the other way round: an instance borrows its class.
    borrows: list[str]
    # The globals that its functions read when they are called.
    uses: list[str]


class Trace(BaseModel):
    """One execution's reads and writes. The fields' names are stored keys."""

    model_config = ConfigDict(frozen=True)

    run: str = ""
    reads: dict[str, ResourceVersion] = {}
    writes: dict[str, ResourceWrite] = {}
    # Names that the cell read and changed in place.
    changed: list[str] = []
    # Classes that the cell read beside instances. An equal class would fail `isinstance` on those.
    compared: list[str] = []
    # Names that changed through an object shared with one in `changed`, with their earlier hashes.
    drags: dict[str, str | None] = {}
    # The kernel's versions of the names that share objects with `changed` in a clean run.
    around: dict[str, ResourceVersion] = {}
    # The libraries whose settings the cell depends on.
    libraries: list[str] = []
    # The cell looks variables up as it runs, so it may have read any.
    sees_all: bool = False
    seconds: float = 0
    # The source that it ran, if the cell has another now.
    source: str | None = None
    # Something that it read, and that has since been changed from outside the notebook.
    overtaken_by: str | None = None
    # A later run has begun, and has not reported.
    is_superseded: bool = False

    @property
    def ties(self) -> set[str]:
        """The resources that the cell read, and changed or keeps part of. A copy would not do."""
        linked = (name for write in self.writes.values() for name in write.shares + write.borrows)
        return {*linked, *self.changed, *self.compared} & self.reads.keys()


def is_variable(resource: str) -> bool:
    return ":" not in resource


def is_file(resource: str) -> bool:
    return resource.startswith(("file:", "entry:", "folder:", "tree:"))


def in_words(resource: str) -> str:
    if resource == WORKING_FOLDER:
        return "the working folder"
    kind, _, rest = resource.partition(":")
    words = {
        "file": rest,
        "entry": rest,
        "tree": "the workspace's files" if rest == "." else f"the files in {rest}",
        "folder": f"the listing of {rest}",
        "random": f"{rest}'s random state",
        "setting": f"the setting {rest.partition(':')[2].rpartition(':')[0]}",
    }
    return shorten(words[kind] if rest and kind in words else resource, 80)
