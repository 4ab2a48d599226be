"""Copies a workspace's files to a remote machine or VM, and back before that is released."""

import asyncio
import json
import os
import posixpath
import shutil
import time
from collections import Counter
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from cellwright import limits
from cellwright.core.artifacts.inputs import Inputs
from cellwright.errors import Refusal
from cellwright.folder import Entry, Folder, remove_tree
from cellwright.guest.syncing import sync_folder
from cellwright.runtimes.api.files import Files, chunks_of, in_one_piece
from cellwright.runtimes.api.launch import Progress
from cellwright.runtimes.api.machine import RemoteMachine
from cellwright.runtimes.support.files import FolderFiles
from cellwright.store.records import Manifest
from cellwright.text import count, size, some

_AT_ONCE = 4
# What is copied from a machine leaves this much of the local disk free.
SPARE_DISK_BYTES = 500 * limits.MB
# With less than this free, the disk is at fault and not the files, so the machine waits for room.
_FULL_DISK_BYTES = 10 * limits.MB
# These are about one path. Any other refusal is about the machine, and may pass.
_ABOUT_THE_PATH = ("outside_root", "denied", "invalid_input", "not_found")


@dataclass
class SyncResult:
    """Which files were copied back from a remote machine, and which were not."""

    fetched: list[str] = field(default_factory=list)
    # Each with its reason.
    left: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)

    @property
    def notes(self) -> list[str]:
        left = self.left + [f"{path} (no regular file)" for path in self.links]
        lists = {"Copied back": some(self.fetched), "Not copied back": some(left, 20)}
        return [f"{words}: {names}." for words, names in lists.items() if names]


class FileSync:
    """Copies only what differs between the local folder and the remote one."""

    def __init__(self, folder: Folder, inputs: Inputs, manifest: Manifest) -> None:
        self._manifest = manifest
        self._folder = folder
        self._inputs = inputs
        self.files = FolderFiles(folder)
        self._record = folder.top.with_name("carried.json")
        # Each file's signatures here and there, when the two were last the same.
        self._synced: dict[str, list[str]] = {}
        # Inputs that went there, of which we still have a copy.
        self._inputs_sent: set[str] = set()
        # What `back_up` has copied from the present machine, and when its last whole pass began.
        self._backed_up: set[str] = set()
        self.backed_up_at: float | None = None
        with suppress(OSError, ValueError):
            self._synced, inputs_sent = json.loads(self._record.read_bytes())
            self._inputs_sent = set(inputs_sent)

    def _remember(self) -> None:
        # If this record is lost, files are only copied once more than they need be.
        with suppress(OSError):
            self._record.write_text(json.dumps([self._synced, list(self._inputs_sent)]))

    async def send(self, remote: RemoteMachine, progress: Progress) -> list[str]:
        """Sends changed files, and returns notes. Our copies stay, in case the machine is lost."""
        local = await asyncio.to_thread(self._local_entries)
        sent: list[tuple[Entry, Entry]] = []
        set_aside = []

        async def send_one(entry: Entry) -> None:
            if entry.kind == "folder":
                await _make_folder(remote.files, entry.path)
                return
            here, there = self._synced.get(entry.path, ("", ""))
            present = await remote.files.find(entry.path) if there or remote.is_borrowed else None
            is_theirs = present is not None and remote.is_borrowed and present.signature != there
            is_current = present is not None and (is_theirs or present.signature == there)
            if is_current and here == entry.signature and not self._inputs.is_our_copy(entry):
                return
            if is_theirs:
                entry = await self._set_aside(entry)
                set_aside.append(entry.path)
            sent.append((entry, await _copy(entry, self.files, remote.files)))

        for path in self._synced.keys() - {entry.path for entry in local}:
            present = await _find(remote.files, path)
            if present and present.signature == self._synced[path][1]:
                await remote.files.remove(path)
            del self._synced[path]
        movable = [entry for entry in local if entry.kind in ("file", "folder")]
        await _for_each(movable, send_one, progress, "sending files")
        self._note_copies(sent, is_outbound=True)
        links = [entry.path for entry in local if entry.kind not in ("file", "folder")]
        notes = {
            "Sent to the machine from the workspace's folder": [copy.path for _, copy in sent],
            "The machine has other files of the same names, so the workspace's are": set_aside,
            "Not sent, as they are no regular files": links,
        }
        return [f"{words}: {some(sorted(paths), 5)}." for words, paths in notes.items() if paths]

    async def _set_aside(self, entry: Entry) -> Entry:
        async with aclosing(self.files.read(entry.path)) as content:
            copy = await self.files.write(f"{entry.path}.{entry.modified_ns // 10**9}", content)
        self._folder.remove(entry.path)
        self._inputs.forget(entry.path)
        return copy

    def _note_copies(self, copies: list[tuple[Entry, Entry]], is_outbound: bool) -> None:
        for original, copy in copies:
            here, there = (original, copy) if is_outbound else (copy, original)
            self._synced[copy.path] = [here.signature, there.signature]
            self._inputs_sent.discard(copy.path)
            if self._inputs.is_our_copy(original):
                self._inputs.note_move(copy)
                self._inputs_sent |= {copy.path} if is_outbound else set()
        self._remember()

    def mark_local(self) -> None:
        """Points each input at our copy again, unless a newer one was imported on the machine."""
        for path in self._inputs_sent & self._inputs.by_path.keys() & self._synced.keys():
            here, there = self._synced[path]
            with suppress(Refusal):
                if (copy := self._folder.find(path)) and copy.signature == here:
                    if self._inputs.by_path[path].copy_signature == there:
                        self._inputs.note_move(copy)
                    else:
                        self._folder.remove(path)
        self._inputs_sent.clear()
        self._backed_up, self.backed_up_at = set(), None
        self._remember()

    def first_written_ns(self, entry: Entry) -> int:
        """When the file was written, going by the original if this is a copy that we made."""
        pair = self._synced.get(entry.path, [])
        if entry.signature not in pair:
            return entry.modified_ns
        return min(int(signature.rpartition(":")[2]) for signature in pair)

    async def write_in_both(self, remote: Files, path: str, content: AsyncIterable[bytes]) -> Entry:
        """Writes a file here and then on the machine, so that it is not lost with the machine."""
        async with self._waiting_copy("copy-of-a-write", content) as (waiting, copy):
            written = await remote.write(path, chunks_of(waiting))
            self._put_in_place(waiting, copy, written)
            return written

    @asynccontextmanager
    async def _waiting_copy(
        self, name: str, content: AsyncIterable[bytes]
    ) -> AsyncIterator[tuple[Path, Entry]]:
        beside = Folder(self._folder.top.parent, "Cellwright's home")
        copy = await FolderFiles(beside).write(name, content)
        try:
            yield beside.top / name, copy
        finally:
            (beside.top / name).unlink(missing_ok=True)

    def _put_in_place(self, waiting: Path, copy: Entry, there: Entry) -> None:
        # A file of ours may stand where the machine has a folder by now, or the other way round.
        with (
            suppress(Refusal, IsADirectoryError),
            self._folder.parent_of(there.path, True) as (folder, name),
        ):
            waiting.chmod(_safe_mode(there))
            os.rename(waiting, name, dst_dir_fd=folder)
            sync_folder(folder)
            self._synced[there.path] = [copy.signature, there.signature]

    def _has_changed(self, there: Entry) -> bool:
        return self._synced.get(there.path, ("", ""))[1] != there.signature

    async def back_up(self, remote: RemoteMachine, lock: asyncio.Lock) -> None:
        """Copies changes back while the machine is in use. File tools wait only for `lock`."""
        started = time.time()
        there = {entry.path: entry for entry in await remote.own_files()}
        files = (entry for entry in there.values() if entry.kind == "file")
        changed = [e for e in files if self._has_changed(e) and not self._inputs.is_our_copy(e)]
        try:
            for entry in self._within_limits(remote, changed)[0]:
                try:
                    await self._back_up_one(remote.files, entry, lock)
                except Refusal:
                    # One bad file must not keep the others there, but a dead machine ends it all.
                    await _find(remote.files, entry.path)
            async with lock:
                await self._drop_what_is_gone(remote, there)
            self.backed_up_at = started
        finally:
            self._remember()

    async def _back_up_one(self, remote: Files, entry: Entry, lock: asyncio.Lock) -> None:
        async with (
            aclosing(remote.read(entry.path)) as content,
            self._waiting_copy("copy-for-backup", content) as (waiting, copy),
            lock,
        ):
            # One that was being written must not replace the last whole copy.
            if (now := await _find(remote, entry.path)) and now.signature == entry.signature:
                self._put_in_place(waiting, copy, entry)
                self._inputs_sent.discard(entry.path)
                self._backed_up.add(entry.path)

    async def fetch(self, remote: RemoteMachine, progress: Progress, result: SyncResult) -> None:
        """Copies changes back. After a Refusal, `result` has those done, and a retry resumes."""
        await asyncio.to_thread(self._folder.top.mkdir, parents=True, exist_ok=True)
        there = {entry.path: entry for entry in await remote.own_files()}
        await self._drop_what_is_gone(remote, there)
        spare_inputs = {path for path, e in there.items() if self._inputs.can_be_taken_again(e)}
        changed = [e for e in there.values() if e.path not in spare_inputs and self._has_changed(e)]
        result.links = [entry.path for entry in changed if entry.kind not in ("file", "folder")]
        chosen, left = self._within_limits(
            remote, [entry for entry in changed if entry.kind == "file"]
        )
        result.left = [f"{entry.path} ({size(entry.size)}, past the limit)" for entry in left]
        fetched: list[tuple[Entry, Entry]] = []
        failures: list[Refusal] = []

        async def fetch_one(entry: Entry) -> None:
            try:
                await self._remove_what_is_in_the_way(entry)
                if entry.kind == "file":
                    fetched.append((entry, await _copy(entry, remote.files, self.files)))
            except Refusal as refusal:
                if refusal.code in _ABOUT_THE_PATH:
                    result.left.append(f"{entry.path} ({refusal.message.rstrip('.')})")
                    return
                failures.append(refusal)
                # One bad file must not keep the others there, but a dead machine ends it all.
                await _find(remote.files, entry.path)

        try:
            folders = [entry for entry in changed if entry.kind == "folder"]
            await _for_each(chosen + folders, fetch_one, progress, "copying files back")
        finally:
            self._note_copies(fetched, is_outbound=False)
            earlier = (self._backed_up & there.keys()) - {entry.path for entry in changed}
            result.fetched = sorted({*result.fetched, *earlier, *(c.path for _, c in fetched)})
        if failures:
            raise failures[0]
        for path in spare_inputs if remote.is_borrowed else ():
            # A later workspace would take it for the owner's, however old.
            await remote.files.remove(path)

    async def _drop_what_is_gone(self, remote: RemoteMachine, there: dict[str, Entry]) -> None:
        for entry in await asyncio.to_thread(self._local_entries):
            if entry.path not in there and entry.kind in ("file", "folder"):
                present = await _find(remote.files, entry.path)
                if present is None or (present.kind, entry.kind) == ("folder", "file"):
                    self._folder.remove(entry.path)
                    self._synced.pop(entry.path, None)

    async def _remove_what_is_in_the_way(self, entry: Entry) -> None:
        present = self._folder.find(entry.path)
        if present and present.kind != entry.kind and present.kind == "folder":
            await asyncio.to_thread(remove_tree, self._folder.top / present.path)
        elif entry.kind == "folder":
            if present and present.kind != "folder":
                self._folder.remove(entry.path)
            self._folder.make_folder(entry.path)

    def _within_limits(
        self, remote: RemoteMachine, entries: list[Entry]
    ) -> tuple[list[Entry], list[Entry]]:
        """Picks what to copy back: new files in small folders first, as trained models are."""
        free = shutil.disk_usage(self._folder.top).free
        if entries and free < _FULL_DISK_BYTES:
            raise Refusal(
                "runtime_unavailable", f"The disk of {self._folder.top} is full. Free some space."
            )
        free -= min(SPARE_DISK_BYTES, free // 2)
        budget = (self._manifest.metering or {}).get("budget", {}).get("max_disk_bytes")
        room, chosen = min(budget or limits.COPY_BACK_BYTES, free), []
        tab = remote.tab
        most_bytes, most_files = tab.copy_back_limit if tab else (room, limits.COPY_BACK_FILES)
        room = min(room, most_bytes)
        for entry in sorted(entries, key=lambda entry: -entry.modified_ns):
            if entry.size <= room:
                chosen.append(entry)
                room -= entry.size
        per_folder = Counter(posixpath.dirname(entry.path) for entry in chosen)
        chosen.sort(key=lambda entry: (per_folder[posixpath.dirname(entry.path)], -entry.size))
        del chosen[most_files:]
        return chosen, sorted(set(entries) - set(chosen), key=lambda entry: -entry.size)

    def _local_entries(self) -> list[Entry]:
        """All local entries, except the folders that are not empty."""
        found: list[Entry] = []
        pending = self._folder.entries(".") if self._folder.top.exists() else []
        while pending:
            entry = pending.pop()
            if posixpath.basename(entry.path) != "__pycache__":
                inside = self._folder.entries(entry.path) if entry.kind == "folder" else []
                pending += inside
                found += [] if inside else [entry]
        return found


async def _find(files: Files, path: str) -> Entry | None:
    try:
        return await files.find(path)
    except Refusal as refusal:
        if refusal.code in _ABOUT_THE_PATH:
            return Entry(path, "link", 0, 0, 0, 0)
        raise


def _safe_mode(entry: Entry) -> int:
    """The mode for a copy: readable to us and never set-user-id, whatever the machine says."""
    return entry.mode & 0o777 | 0o400


async def _copy(entry: Entry, source: Files, target: Files) -> Entry:
    async with aclosing(source.read(entry.path)) as content:
        return await target.write(entry.path, content, _safe_mode(entry))


async def _make_folder(files: Files, path: str) -> None:
    """Makes a folder by writing a file in it, and removing that again."""
    await files.remove((await files.write(f"{path}/.cellwright-folder", in_one_piece(b""))).path)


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
