"""A person's browser tab, for a machine that is reached only through their notebook page."""

import asyncio
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from cellwright.notebook.outputs import Output
from cellwright.runtimes.api.interface import Interface

ManualAction = Literal["restart", "release"]


@dataclass(frozen=True)
class TabCell:
    """A cell as the tab shows it."""

    # The page chooses it.
    id: str
    kind: str
    source: str
    execution_count: int | None = None
    outputs: list[Output] = field(default_factory=list)
    # The runtime's own, and no part of the notebook. It still has an index.
    is_helper: bool = False


class BrowserTab(Interface):
    """A notebook that a person edits. A cell of the workspace can run only once it is in there.

    While it is not open, reading and changing it are refused at once.
    """

    # Held from a reading until the last change that relies on its indexes.
    editing: asyncio.Lock
    # Set by the workspace: puts one of its cells in the page, and gives the id that it has there.
    place_cell: Callable[[str], Awaitable[str | None]]
    # What the person clicks for the things that we cannot do.
    manual_steps: Mapping[ManualAction, str]
    # The most bytes and files that are worth copying back unasked.
    copy_back_limit: tuple[int, int]

    @property
    @abstractmethod
    def is_open(self) -> bool: ...

    @property
    @abstractmethod
    def connection_count(self) -> int:
        """Counts connections. After each, the tab may lack changes, or be another notebook."""

    @abstractmethod
    async def wait_until_open(self) -> None:
        """Marks the run `waiting_human` until the tab is open."""

    @abstractmethod
    def show(self) -> None:
        """Tries to open it in the person's browser."""

    @abstractmethod
    def disconnect(self) -> None: ...

    @abstractmethod
    async def cells(self) -> list[TabCell]:
        """The tab's cells, without their outputs."""

    @abstractmethod
    async def cell_at(self, index: int, with_outputs: bool = False) -> TabCell | None: ...

    @abstractmethod
    async def add(self, index: int, kind: str, source: str) -> str: ...

    @abstractmethod
    async def update(self, cell_id: str, source: str) -> None: ...

    @abstractmethod
    async def move(self, cell_id: str, index: int) -> None:
        """Moves a cell so that it ends up at `index`."""

    @abstractmethod
    async def delete(self, cell_id: str) -> None: ...


def same_text(one: str, other: str) -> bool:
    """Whether two sources are equal but for line endings, which a page's editor may change."""
    return one == other or one.replace("\r\n", "\n") == other.replace("\r\n", "\n")
