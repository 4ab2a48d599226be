"""A repeated `request_id` gets the first answer, and the action happens once."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from cellwright.core.access.caller import Caller
from cellwright.errors import Refusal
from cellwright.store.records import RequestRecord
from cellwright.store.store import Store


@dataclass
class Attempt:
    """Filled in by whoever performs the action. With no answer, the id can be used again."""

    workspace: str | None = None
    answer: str | None = None


class Requests:
    """The calls that were made with a `request_id`, and their answers."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._under_way: dict[int, asyncio.Event] = {}
        # Those that ended while the store had no room to say how.
        self._unstored: dict[int, Attempt] = {}

    async def earlier(
        self, caller: Caller, request_id: str, workspace: str | None, fingerprint: str
    ) -> RequestRecord | None:
        while True:
            known = self._store.requests(caller.subject, str(caller.settings.root), request_id)
            current = filter(None, map(self._as_it_ended, known))
            request = next((r for r in current if _same_scope(r, caller, workspace)), None)
            if request is None:
                return None
            if request.fingerprint != fingerprint:
                raise Refusal(
                    "invalid_input",
                    f"The request_id {request_id!r} was used for a different call. Use a new one.",
                )
            if request.answer is not None:
                return request
            if request.id not in self._under_way:
                raise Refusal(
                    "runtime_lost",
                    f"The daemon stopped while it was handling {request_id!r}, so that call may "
                    "have taken effect. Look with read_notebook, then use a new request_id.",
                )
            await self._under_way[request.id].wait()

    def _as_it_ended(self, request: RequestRecord) -> RequestRecord | None:
        if (ended := self._unstored.get(request.id)) is None:
            return request
        if ended.answer is None:
            return None
        return replace(request, workspace=ended.workspace, answer=ended.answer)

    @contextmanager
    def attempt(
        self, caller: Caller, request_id: str, workspace: str | None, fingerprint: str
    ) -> Iterator[Attempt]:
        """Recorded before the action, so that not even a crash lets it happen twice."""
        new = RequestRecord(0, workspace, caller.connection, fingerprint, None)
        with self._store.transaction(durable=False):
            row = self._store.add_request(
                caller.subject, str(caller.settings.root), request_id, new
            )
        # SQLite gives the number of a removed row out again.
        self._unstored.pop(row, None)
        self._under_way[row] = asyncio.Event()
        attempt = Attempt()
        try:
            yield attempt
            self._settle(row, attempt)
        finally:
            self._under_way.pop(row).set()

    def _settle(self, row: int, attempt: Attempt) -> None:
        """The action is over, so the caller gets its answer even from a full disk."""
        try:
            with self._store.transaction():
                if attempt.answer is None:
                    self._store.remove_request(row)
                else:
                    self._store.answer_request(row, attempt.workspace, attempt.answer)
        except Refusal:
            self._unstored[row] = attempt


def _same_scope(request: RequestRecord, caller: Caller, workspace: str | None) -> bool:
    """Two tasks may well pick the same id, and that must not put them in one workspace."""
    if caller.token and request.connection != caller.connection:
        # Another's answer may hold what this token is not granted, and links in their name.
        return False
    if workspace is not None and request.workspace is not None:
        return request.workspace == workspace
    return request.connection == caller.connection
