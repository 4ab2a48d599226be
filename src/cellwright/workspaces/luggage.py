"""Carries a workspace's files to a far machine, and home again before that is released."""

import asyncio
import posixpath
import shutil
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing

from cellwright import limits
from cellwright.errors import Refusal
from cellwright.folder import Entry, Folder
from cellwright.runtimes.folder_files import FolderFiles
from cellwright.runtimes.seams import FarMachine, Files, Progress
from cellwright.text import count, size, some
from cellwright.workspaces.inputs import Inputs

_AT_ONCE = 4
_SPARE_DISK_BYTES = 500 * limits.MB


class Luggage:
    def __init__(self, kept: Folder, inputs: Inputs) -> None:
        self._kept = kept
        self._inputs = inputs
        self.files = FolderFiles(kept)
        # For files that are the same in both places: their signature on the far machine.
        self._in_step: dict[str, str] = {}

    async def send(self, far: FarMachine, progress: Progress) -> list[str]:
        """Our copies stay, in case the machine is lost. Gives notes for the reply."""
        self._in_step.clear()
        files, theirs = await asyncio.to_thread(self._at_home), []
        moved_inputs = []

        async def send_one(entry: Entry) -> None:
            if far.is_borrowed and await far.files.find(entry.path):
                theirs.append(entry.path)
                return
            copy = await _copy(entry, self.files, far.files)
            if self._inputs.is_our_copy(entry):
                moved_inputs.append(copy)
            else:
                self._in_step[entry.path] = copy.signature

        regular = [entry for entry in files if entry.kind == "file"]
        await _for_each(regular, send_one, progress, "sending files")
        for copy in moved_inputs:
            self._inputs.note_move(copy)
            self._kept.remove(copy.path)
        notes = []
        if sent := [entry.path for entry in regular if entry.path not in theirs]:
            notes.append(f"Sent to the machine from the workspace's folder: {some(sent, 5)}.")
        if theirs:
            notes.append(f"The machine has its own {some(theirs, 5)}, left as it is.")
        if links := [entry.path for entry in files if entry.kind != "file"]:
            notes.append(f"Not sent, as they are no regular files: {some(links, 5)}.")
        return notes

    async def fetch(self, far: FarMachine, progress: Progress) -> tuple[list[str], list[str]]:
        """The files that came home, and those left behind, each with the reason."""
        await asyncio.to_thread(self._kept.top.mkdir, parents=True, exist_ok=True)
        there = {entry.path: entry for entry in await far.own_files()}
        for entry in await asyncio.to_thread(self._at_home):
            is_missing = entry.kind == "file" and entry.path not in there
            if is_missing and not await _exists(far.files, entry.path):
                self._kept.remove(entry.path)
        changed = [
            entry
            for entry in there.values()
            if self._in_step.get(entry.path) != entry.signature
            and not self._inputs.can_be_taken_again(entry)
        ]
        chosen, left = self._within_limits(changed)
        fetched, moved_inputs = [], []

        async def fetch_one(entry: Entry) -> None:
            for is_last in (False, True):
                try:
                    copy = await _copy(entry, far.files, self.files)
                except Refusal as refusal:
                    # If the machine itself is the trouble, this fails too, and ends it all.
                    if await _exists(far.files, entry.path) and is_last:
                        left.append(f"{entry.path} ({refusal.message.rstrip('.')})")
                else:
                    if self._inputs.is_our_copy(entry):
                        moved_inputs.append(copy)
                    else:
                        self._in_step[entry.path] = entry.signature
                    fetched.append(entry.path)
                    return

        await _for_each(chosen, fetch_one, progress, "copying files back")
        for copy in moved_inputs:
            self._inputs.note_move(copy)
        return sorted(fetched), left

    def _within_limits(self, entries: list[Entry]) -> tuple[list[Entry], list[str]]:
        """The newest first: a trained model matters more than the data that it was trained on."""
        free = shutil.disk_usage(self._kept.top).free - _SPARE_DISK_BYTES
        room = min(limits.COPY_BACK_BYTES, free)
        chosen: list[Entry] = []
        left = []
        for entry in sorted(entries, key=lambda entry: -entry.modified_ns):
            if entry.kind != "file":
                left.append(f"{entry.path} (no regular file)")
            elif entry.size > room or len(chosen) == limits.COPY_BACK_FILES:
                left.append(f"{entry.path} ({size(entry.size)}, past the limit)")
            else:
                chosen.append(entry)
                room -= entry.size
        return chosen, left

    def _at_home(self) -> list[Entry]:
        found, pending = [], ["."] * self._kept.top.exists()
        while pending:
            for entry in self._kept.entries(pending.pop()):
                if entry.kind != "folder":
                    found.append(entry)
                elif posixpath.basename(entry.path) != "__pycache__":
                    pending.append(entry.path)
        return found


async def _exists(files: Files, path: str) -> bool:
    try:
        return await files.find(path) is not None
    except Refusal as refusal:
        if refusal.code in ("outside_root", "denied", "invalid_input"):
            return True
        raise


async def _copy(entry: Entry, source: Files, target: Files) -> Entry:
    # Always readable to us, and never set-user-id, whatever the far machine says.
    async with aclosing(source.read(entry.path)) as content:
        return await target.write(entry.path, content, entry.mode & 0o777 | 0o400)


async def _for_each(
    entries: Sequence[Entry], act: Callable[[Entry], Awaitable[None]], progress: Progress, what: str
) -> None:
    total = f"{count(len(entries), 'file')}, {size(sum(entry.size for entry in entries))}"
    pending = enumerate(entries, 1)

    async def work() -> None:
        for number, entry in pending:
            progress(f"{what}: {entry.path}, {number:,} of {total}")
            await act(entry)

    workers = [asyncio.create_task(work()) for _ in range(_AT_ONCE)]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
        await asyncio.gather(*workers, return_exceptions=True)
