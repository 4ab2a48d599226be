"""Traces: what a cell read and wrote when it last ran.

A resource is a variable, by its name, `random:LIBRARY`, `setting:LIBRARY:NAME:KIND` for a library's
setting or state, `package:NAME`, `secret:NAME`, or a path as `file:`, `entry:`, `folder:` or
`tree:`.
"""

from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

from cellwright.guest.constants import NO_CELL as NO_CELL
from cellwright.guest.constants import PACKAGE, SECRET, WORKING_FOLDER
from cellwright.guest.constants import SCRATCH as SCRATCH
from cellwright.guest.resources import setting_in_words
from cellwright.notebook.snapshot import SourceSnapshot
from cellwright.text import shorten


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
    # Names for which an equal object would not do: a class that the cell read beside instances, or
    # a value that it gave to a library to keep.
    compared: list[str] = []
    # Names that changed through an object shared with one in `changed`, with their earlier hashes.
    drags: dict[str, str | None] = {}
    # The kernel's versions of `drags`, and of the names that a clean run would have among them.
    around: dict[str, ResourceVersion] = {}
    # The libraries whose settings and state the cell depends on.
    libraries: list[str] = []
    # Those whose state it could change with other code or inputs, though it may not have.
    stateful: list[str] = []
    # Running it again may repeat an effect: on a server, or on the files that it reads and changes.
    uses_network: bool = False
    builds_on: list[str] = []
    # What it leaves depends on no clock or chance, and `writes` has all its changes to files.
    is_repeatable: bool = False
    # What it brought in, if it is a source.
    snapshot: SourceSnapshot | None = None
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
    def secrets(self) -> list[str]:
        """The names of the secrets that the cell read."""
        read = (resource for resource, had in self.reads.items() if had.hash)
        return sorted(one.removeprefix(SECRET) for one in read if one.startswith(SECRET))

    @property
    def ties(self) -> set[str]:
        """The resources that the cell read, and changed or keeps part of. A copy would not do."""
        linked = (name for write in self.writes.values() for name in write.shares + write.borrows)
        return {*linked, *self.changed, *self.compared} & self.reads.keys()


def is_variable(resource: str) -> bool:
    return ":" not in resource


def is_file(resource: str) -> bool:
    return resource.startswith(("file:", "entry:", "folder:", "tree:"))


def is_input(resource: str) -> bool:
    """Whether it lies outside the kernel, and can change at any time, as a file can."""
    return is_file(resource) or resource.startswith((PACKAGE, SECRET))


def is_setting(resource: str) -> bool:
    return resource.startswith("setting:") and resource.count(":") > 2


def in_words(resource: str) -> str:
    if resource == WORKING_FOLDER:
        return "the working folder"
    if is_setting(resource):
        return shorten(setting_in_words(resource), 80)
    kind, _, rest = resource.partition(":")
    words = {
        "file": rest,
        "entry": rest,
        "tree": "the workspace's files" if rest == "." else f"the files in {rest}",
        "folder": f"the listing of {rest}",
        "random": f"{rest}'s random state",
        "secret": f"the secret {rest}",
        "package": f"the package {rest}",
    }
    return shorten(words[kind] if rest and kind in words else resource, 80)
