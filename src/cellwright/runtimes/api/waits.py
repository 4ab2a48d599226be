"""What a run can wait for from a person, and how a provider makes the current run wait."""

from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal, Protocol


@dataclass
class Wait:
    """Something that only a person can do."""

    # What they have to do, or the prompt of input().
    text: str
    link: str | None = None
    # An action, such as an approval or an upload, also stops the clock of the time limit.
    kind: Literal["action", "input", "password", "consent"] = "action"
    # Once a caller has been told of it, wait_for_run goes on waiting until it is done.
    is_shown: bool = field(default=False, compare=False)


class RunWaits(Protocol):
    """The waits of one run."""

    @property
    def is_over(self) -> bool: ...

    def waiting(self, wait: Wait) -> AbstractContextManager[None]: ...


# Tasks inherit it. Outside a run nobody waits for a person, and a call is refused instead.
current_waits: ContextVar[RunWaits | None] = ContextVar("current_waits", default=None)


def waiting_for_person(text: str, link: str | None = None) -> AbstractContextManager[None]:
    """Marks the current run, if there is one, as `waiting_human` for the block."""
    waits = current_waits.get()
    return waits.waiting(Wait(text, link)) if waits else nullcontext()
