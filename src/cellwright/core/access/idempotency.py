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
    """The outcome of a call, which its performer fills in. No answer frees the id for reuse."""

    workspace: str | None = None
    answer: str | None = None


class Requests:
    """The calls that were made with a `request_id`, and their answers."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._under_way: dict[int, asyncio.Event] = {}
        # Attempts that ended while the store was too full to record their outcome.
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
        """Records the request before its action, so that even a crash cannot cause a repeat."""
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
        """Stores the outcome. On a full disk it stays in memory, so the caller still gets it."""
        try:
            with self._store.transaction():
                if attempt.answer is None:
                    self._store.remove_request(row)
                else:
                    self._store.answer_request(row, attempt.workspace, attempt.answer)
        except Refusal:
            self._unstored[row] = attempt


def _same_scope(request: RequestRecord, caller: Caller, workspace: str | None) -> bool:
    """Whether an earlier request is of this task, since two tasks may pick the same id."""
    if caller.token and request.connection != caller.connection:
        # Another caller's answer may hold data beyond this token's grants, or their signed links.
        return False
    if workspace is not None and request.workspace is not None:
        return request.workspace == workspace
    return request.connection == caller.connection
