"""The browsers that have one notebook open. A room exists only while there are any."""

import asyncio
import json
import time
import uuid
from contextlib import suppress
from typing import Any

from pycrdt import Decoder, Doc, Encoder, Map, YMessageType, YSyncMessageType, read_message
from starlette.websockets import WebSocketDisconnect

from cellwright.core.actions.pages.live_notebook import LiveNotebook
from cellwright.core.actions.runs import Activity
from cellwright.core.workspaces.workspace import Workspace
from cellwright.errors import Refusal
from cellwright.notebook.document import Draft
from cellwright.store.records import Run
from cellwright.tasks import in_background
from cellwright.ui.lab.concurrent_edits import (
    ConcurrentEdit,
    UpdateLog,
    has_conflict,
    recover_typing,
    typed_in,
)
from cellwright.ui.lab.status_bar import failure_notice, kernel_loss_notice, status_of
from cellwright.ui.lab.yjs_socket import RELOAD, YjsSocket, sync_message
from cellwright.ui.lab.yjs_sync import YjsSync

_TICK_SECONDS = 0.2
# Typing becomes a version after this pause, and at the latest after the longer time.
_PAUSE_SECONDS = 1.5
_LONGEST_BURST_SECONDS = 10
# For this long after a keystroke, the person counts as typing in the cell.
_TYPING_SECONDS = 3
# A browser that is drawing a large notebook can take several seconds.
_SYNC_SECONDS = 10
_EMPTY_SECONDS = 10
_NOTICE_SECONDS = 60
_OWN_MESSAGE = 2
_NOTHING_KNOWN = b"\0"

# Notices for a reloading page, by workspace. They are kept here, as its room may end first.
_held_notices: dict[str, list[str]] = {}


class Room:
    """One notebook's shared Yjs document, and the browser tabs that are connected to it."""

    @classmethod
    def of(cls, workspace: Workspace) -> "Room":
        known = LiveNotebook(workspace).editors
        room = known if isinstance(known, Room) else cls(workspace)
        # Restart the timer, or the room might end before the caller has joined.
        room._empty_since = time.monotonic()
        return room

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._notebook = LiveNotebook(workspace)
        self._sync = YjsSync(self._notebook)
        self._sync.on_replacing = self._watch_concurrent_edits
        self._doc = self._sync.doc
        self._updates = UpdateLog(self._doc)
        self._tabs: list[YjsSocket] = []
        self._connections = 0
        self._empty_since = self._last_typed = self._burst_began = time.monotonic()
        self._notices: list[tuple[float, str]] = []
        self._watched: list[Run] = []
        self._settling: set[asyncio.Task[None]] = set()
        self._ours = _ours_in(self._doc)
        self._ours["room"] = self._id = uuid.uuid4().hex
        self._subscription = self._doc.observe(lambda event: self._broadcast(event.update))
        self._notebook.show_to(self)
        self._ticking = asyncio.create_task(self._tick_until_empty())

    def commit_typing(self) -> None:
        self._sync.commit()

    async def catch_up(self) -> None:
        if not await self._sync_tabs(self._tabs):
            raise Refusal(
                "stale_revision",
                "A person has the notebook open, and their browser did not say in time whether "
                "they are typing. Nothing was done. Call again.",
            )
        if self._settling:
            await asyncio.wait(self._settling)
        self.commit_typing()

    def is_typing_in(self, cell_id: str) -> bool:
        typed_at = self._sync.typed_at.get(cell_id)
        return typed_at is not None and time.monotonic() - typed_at < _TYPING_SECONDS

    def end_typing(self, cell_id: str) -> None:
        self._sync.typed_at.pop(cell_id, None)

    def report_failure_of(self, run: Run) -> None:
        self._watched.append(run)

    def show(self, draft: Draft) -> None:
        self._sync.show(draft)

    def show_outputs(self, keys: set[str]) -> None:
        self._sync.show_outputs(keys)

    def _broadcast(self, update: bytes) -> None:
        self._updates.add(update)
        message = sync_message(YSyncMessageType.SYNC_UPDATE, update)
        for tab in self._tabs:
            tab.send(message)

    async def _sync_tabs(self, tabs: list[YjsSocket], ends: ConcurrentEdit | None = None) -> bool:
        """Waits for the tabs' typing. Drops a silent tab, so a sleeping laptop blocks nobody."""
        state = self._doc.get_state()
        asked = {tab.request_sync(state, ends): tab for tab in tabs}
        if not asked:
            return True
        _, silent = await asyncio.wait(asked, timeout=_SYNC_SECONDS)
        for answer in silent:
            asked[answer].drop()
        return not silent

    def _watch_concurrent_edits(self, sources: dict[str, str]) -> None:
        if not (tabs := list(self._tabs)):
            return
        edit = ConcurrentEdit(self._updates.until_now(), sources)
        by_id = self._notebook.document.by_id
        theirs = {cell_id: by_id[cell_id] for cell_id in sources if cell_id in by_id}
        for tab in tabs:
            tab.concurrent_edits.append(edit)

        async def settle() -> None:
            await self._sync_tabs(tabs, edit)
            edit.settle(self._notebook, theirs, self._notify)

        self._settling.add(task := asyncio.create_task(settle()))
        task.add_done_callback(self._settling.discard)

    def _notify(self, text: str) -> None:
        self._notices.append((time.time(), text))

    def _notify_next_tab(self, text: str) -> None:
        _held_notices.setdefault(self._workspace.manifest.id, []).append(text)

    async def serve(self, tab: YjsSocket) -> None:
        self._connections += 1
        steps = [
            asyncio.create_task(step) for step in (tab.keep_sending(), self._read_messages(tab))
        ]
        try:
            done, _ = await asyncio.wait(steps, return_when="FIRST_COMPLETED")
            with suppress(WebSocketDisconnect):
                done.pop().result()
        finally:
            tab.drop()
            self._tabs = [other for other in self._tabs if other is not tab]
            self._connections -= 1
            self._empty_since = time.monotonic()
            self.commit_typing()
            for step in steps:
                step.cancel()
            await asyncio.gather(*steps, return_exceptions=True)

    async def _read_messages(self, tab: YjsSocket) -> None:
        # A new tab gets no updates until it has sent its whole document, which may be old.
        tab.request_sync(_NOTHING_KNOWN)
        async for message in tab.messages():
            if tab.is_gone:
                continue
            if message[0] == YMessageType.AWARENESS:
                # Echo it to the sender too, which is how a browser knows that it is connected.
                for other in self._tabs:
                    other.send(message)
            elif message[0] == _OWN_MESSAGE:
                in_background(self._save(tab, message))
            elif message[:2] == bytes([YMessageType.SYNC, YSyncMessageType.SYNC_UPDATE]):
                if tab in self._tabs:
                    self._receive(tab, read_message(message[2:]))
            elif message[:2] == bytes([YMessageType.SYNC, YSyncMessageType.SYNC_STEP2]):
                if tab not in self._tabs:
                    self._admit(tab, read_message(message[2:]))
                tab.note_answer()

    def _receive(self, tab: YjsSocket, update: bytes) -> None:
        if not tab.may_edit:
            return
        had_typing = self._sync.has_typing
        self._sync.receive(update)
        for edit in tab.concurrent_edits:
            edit.receive(update)
        self._last_typed = time.monotonic()
        self._burst_began = self._burst_began if had_typing else self._last_typed

    def _admit(self, tab: YjsSocket, everything: bytes) -> None:
        view: Doc[Any] = Doc()
        view.apply_update(everything)
        self.commit_typing()
        typed, came_from = list(typed_in(view)) if tab.may_edit else [], _ours_in(view).get("room")
        is_behind = any(has_conflict(self._notebook, one) for one in typed)
        if came_from is not None and (came_from != self._id or is_behind):
            # Reload the tab, as merging a document with another history would double every cell.
            recover_typing(self._notebook, typed, self._notify_next_tab)
            tab.drop(RELOAD)
            return
        self._receive(tab, everything)
        if came_from:
            self.commit_typing()
            recover_typing(self._notebook, typed, self._notify)
        if tab.may_edit:
            for text in _held_notices.pop(self._workspace.manifest.id, []):
                self._notify(text)
        self._show_status()
        missing = self._doc.get_update(view.get_state())
        tab.send(sync_message(YSyncMessageType.SYNC_STEP2, missing))
        self._tabs.append(tab)

    async def _save(self, tab: YjsSocket, request: bytes) -> None:
        asked = Decoder(request[1:])
        asked.read_var_string()
        status = "success" if await self._notebook.save() and not self._sync.problem else "failed"
        reply = Encoder()
        reply.write_var_uint(_OWN_MESSAGE)
        reply.write_var_string(
            json.dumps({"type": "save", "responseTo": asked.read_var_uint(), "status": status})
        )
        tab.send(reply.to_bytes())

    async def _tick_until_empty(self) -> None:
        try:
            while self._connections or time.monotonic() - self._empty_since < _EMPTY_SECONDS:
                now = time.monotonic()
                is_paused = now - self._last_typed > _PAUSE_SECONDS
                if is_paused or now - self._burst_began > _LONGEST_BURST_SECONDS:
                    self.commit_typing()
                await self._notebook.check_file()
                self._show_status()
                await asyncio.sleep(_TICK_SECONDS)
        finally:
            self._notebook.show_to(None)
            self._doc.unobserve(self._subscription)
            for tab in self._tabs:
                tab.drop()

    def _show_status(self) -> None:
        for run in [run for run in self._watched if run.finished]:
            self._watched.remove(run)
            if text := failure_notice(run):
                self._notify(text)
        for event in self._notebook.take_events():
            if text := kernel_loss_notice(event):
                self._notify(text)
        self._notices = [n for n in self._notices if n[0] > time.time() - _NOTICE_SECONDS]
        self._sync.show_running(self._notebook.running_cells())
        status = status_of(self._notebook, Activity.of(self._workspace))
        status["notices"] = [{"id": when, "text": text} for when, text in self._notices]
        if self._sync.problem:
            status["problem"] = f"Your latest changes are not saved. {self._sync.problem}"
        if self._ours.get("status") != (text := json.dumps(status)):
            self._ours["status"] = text
        state = self._doc.get("state", type=Map)
        if state.get("dirty") != self._sync.has_typing:
            state["dirty"] = self._sync.has_typing


def _ours_in(doc: Doc[Any]) -> Map[str]:
    ours: Map[str] = doc.get("cellwright", type=Map)
    return ours
