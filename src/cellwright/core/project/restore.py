"""Undo: puts a run's files back. Each step is atomic, so a second attempt finishes the first."""

import os
import posixpath
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path, PurePosixPath

from cellwright.core.project.change_journal import (
    UNREADABLE,
    is_by_product,
    is_same,
    state_now,
    sync_changed,
)
from cellwright.errors import Refusal
from cellwright.folder import Folder, spare_name
from cellwright.guest import file_versions
from cellwright.guest.file_versions import ChangeJournal, State
from cellwright.safe_rename import move_away, move_over, signature_of
from cellwright.store.file_changes import FileChange
from cellwright.text import some


def _depth(path: str) -> int:
    return path.count("/")


def _links_in(folder: Path) -> dict[int, list[Path]]:
    """By inode, the hard links that are kept there to files which have lost a name."""
    by_inode: dict[int, list[Path]] = {}
    for link in folder.glob("*.link"):
        with suppress(OSError):
            by_inode.setdefault(link.lstat().st_ino, []).append(link)
    return by_inode


class Restoration:
    """The undoing of one run: checks that it is safe, then restores each path."""

    def __init__(self, root: Folder, versions: Path, run: str, rows: Sequence[FileChange]) -> None:
        self._root, self._top, self._versions, self._run = root, str(root.top), versions, run
        self._rows = rows
        # By path: the change to go back before, and the latest.
        self._first: dict[str, FileChange] = {}
        self._last: dict[str, FileChange] = {}
        for row in rows:
            last = self._last.get(row.path)
            # If someone else has changed it in between, theirs is the version to have back.
            if not (last and is_same(row.path, last.after, row.before)):
                self._first[row.path] = row
            self._last[row.path] = row
        self._restored: dict[int, str] = {}
        # Each path that is due, as it was when checked. None once it is cleared.
        self._seen: dict[str, State | None] = {}
        # Links to the files that this undo removes. The run may only have moved them there.
        self._removed: dict[int, list[Path]] = {}
        self.left: list[str] = []

    @property
    def paths(self) -> list[str]:
        return list(self._first)

    def check(self, modes: dict[str, int] | None = None) -> dict[str, State | None]:
        """Gives the paths that are not yet as they were, each as it is now.

        `modes` has the true ones of the folders that have been opened up.
        """
        present = {path: state_now(self._top, path) for path in self._first}
        for path in present.keys() & (modes or {}).keys():
            present[path] = {"kind": "folder", "mode": (modes or {})[path]}
        due = {p: now for p, now in present.items() if not self._is_back(p, now)}
        altered = [
            path
            for path, now in due.items()
            if not (is_same(path, now, self._last[path].after) or is_by_product(path))
            and UNREADABLE not in (now, self._last[path].after)
            and not (now is None and self._is_half_done(path))
        ]
        if not due:
            raise Refusal("invalid_input", f"The files of {self._run} are as they were before it.")
        if altered:
            raise Refusal(
                "stale_revision",
                f"{some(altered, 5)} changed after {self._run}, so nothing was undone. If a later "
                "run did that, undo that one first.",
            )
        if lost := [path for path in due if self._needs_bytes(path) and not self._bytes_of(path)]:
            raise Refusal(
                "not_found",
                f"The old version of {some(lost, 5)} is not kept, as it was past undo-size. "
                "Nothing was undone.",
            )
        return due

    def _is_back(self, path: str, now: State | None) -> bool:
        first, last = self._first[path], self._last[path]
        # `cp -p` can leave other bytes with the same size and time.
        is_disguised = now == last.after != first.before and not last.is_companion
        return is_same(path, now, first.before) and not is_disguised

    def _is_half_done(self, path: str) -> bool:
        """Whether an earlier attempt may have removed what was in the way, and then stopped."""
        before, after = self._first[path].before, self._last[path].after
        return bool(before and after and before["kind"] != after["kind"])

    def _needs_bytes(self, path: str) -> bool:
        before = self._first[path].before
        return before is not None and before["kind"] == "file"

    def _bytes_of(self, path: str) -> Path | str | None:
        """Where the old bytes are: a kept version, or a path in the project that still has them."""
        row = self._first[path]
        while not row.kept and row.source:
            later = (r for r in self._rows if r.id > row.id and r.journal != row.journal)
            if (successor := next((r for r in later if r.path == row.source), None)) is None:
                is_there = is_same(
                    row.source, state_now(self._top, row.source), self._after(row.source)
                )
                return row.source if is_there else None
            row = successor
        kept = self._versions / row.kept if row.kept else None
        return kept if kept and kept.exists() else None

    def _after(self, path: str) -> State | None:
        return self._last[path].after if path in self._last else state_now(self._top, path)

    def perform(self, journal: ChangeJournal) -> None:
        """Restores the files. `journal` keeps the present versions, so this can be undone too."""
        modes: dict[str, int] = {}
        with self._folders_opened(modes, journal):
            due = self.check(modes)
            self._seen = dict(due)
            sources = {path: self._bytes_of(path) for path in due if self._needs_bytes(path)}
            in_place = {path for path in sources if self._is_in_place(path, due[path])}
            for path, now in due.items():
                is_mode_alone = sources.get(path) == path and self._has_its_size(path, now)
                journal.before(
                    path, "add" if is_mode_alone else "overwrite" if path in in_place else "remove"
                )
                if is_mode_alone:
                    sources[path] = None
                    in_place.add(path)
            for other in {one for one in sources.values() if isinstance(one, str)} - due.keys():
                journal.before(other, "overwrite")
            kept = {
                e["path"]: e.get("bytes", "")
                for e in file_versions.read_entries(journal.folder)
                if "path" in e
            }
            self._removed = _links_in(Path(journal.folder))
            for path in sorted(due, key=_depth, reverse=True):
                self._clear(path, due[path])
            # A file's other names can be linked to it again only once it is as it was.
            for path in sorted(due, key=lambda path: (path not in in_place, _depth(path))):
                if (before := self._first[path].before) and path not in self.left:
                    source = sources.get(path)
                    held = Path(journal.folder, kept[source]) if isinstance(source, str) else source
                    self._put_back(path, before, held, path in in_place, modes)
        for path in self.left:
            journal.withdraw(path)
        sync_changed(self._top, due)

    def _signature_seen(self, path: str) -> str | None:
        """Of a file that a person may save while this works. A hard link changes with its twin."""
        seen = self._seen[path]
        if not seen or "inode" not in seen or seen["inode"] in self._restored:
            return None
        size, modified = seen["size"], seen["modified"]
        return None if is_by_product(path) else signature_of(seen["inode"], size, modified)

    def _is_in_place(self, path: str, now: State | None) -> bool:
        """Whether to restore within the same inode, for the sake of hard links or an open log."""
        before = self._first[path].before
        if not (before and now and now.get("inode") == before["inode"]):
            return False
        return bool(before["links"] > 1 or file_versions.has_writer(f"{self._top}/{path}"))

    def _has_its_size(self, path: str, now: State | None) -> bool:
        before = self._first[path].before
        return bool(before and now and now.get("size") == before["size"])

    @contextmanager
    def _folders_opened(self, modes: dict[str, int], journal: ChangeJournal) -> Iterator[None]:
        """Makes read-only folders writable for the block, and then sets the modes in `modes`."""
        parents = {str(parent) for path in self._first for parent in PurePosixPath(path).parents}
        try:
            for path in sorted({*parents, *self._first} - {"."}, key=_depth):
                now = state_now(self._top, path)
                if now and now["kind"] == "folder" and now["mode"] & 0o700 != 0o700:
                    journal.before(path, "add")
                    modes[path] = now["mode"]
                    self._set_mode(path, now["mode"] | 0o700)
            yield
        finally:
            for path in sorted(modes, key=_depth, reverse=True):
                if (now := state_now(self._top, path)) and now["kind"] == "folder":
                    self._set_mode(path, modes[path])

    def _set_mode(self, path: str, mode: int) -> None:
        with self._beside(path) as (folder, name):
            if not stat.S_ISLNK(os.lstat(name, dir_fd=folder).st_mode):
                os.chmod(name, mode, dir_fd=folder)

    @contextmanager
    def _beside(self, path: str) -> Iterator[tuple[int, str]]:
        parent, name = posixpath.split(path)
        with self._root.opened_folder(parent or ".", create=True) as folder:
            yield folder, name

    def _clear(self, path: str, now: State | None) -> None:
        before = self._first[path].before
        if now is None or (before and (before["kind"] == "folder") == (now["kind"] == "folder")):
            return
        signature, self._seen[path] = self._signature_seen(path), None
        with self._beside(path) as (folder, name):
            if signature:
                with spare_name(folder) as aside:
                    if not move_away(folder, name, aside, signature):
                        self.left.append(path)
                        return
            elif now["kind"] != "folder":
                os.unlink(name, dir_fd=folder)
            else:
                shutil.rmtree(f"{name}/__pycache__", ignore_errors=True, dir_fd=folder)
                try:
                    os.rmdir(name, dir_fd=folder)
                except OSError:
                    self.left.append(path)
            if path.endswith("-wal"):
                # SQLite's index of the journal, which it makes again.
                with suppress(FileNotFoundError):
                    os.unlink(f"{name[:-3]}shm", dir_fd=folder)

    def _put_back(
        self, path: str, before: State, held: Path | None, is_in_place: bool, modes: dict[str, int]
    ) -> None:
        signature = self._signature_seen(path)
        with self._beside(path) as (folder, name), spare_name(folder) as staged:
            if before["kind"] == "folder":
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
                modes[path] = before["mode"]
                return
            if before["kind"] == "file" and (held is None or is_in_place):
                if signature and not is_same(path, state_now(self._top, path), self._seen[path]):
                    self.left.append(path)
                    return
                self._fill(folder, name, before, held, os.O_WRONLY | os.O_NOFOLLOW)
                self._restored[before["inode"]] = path
                return
            if before["kind"] == "link":
                os.symlink(before["target"], staged, dir_fd=folder)
            elif before["kind"] != "file":
                self.left.append(path)
                return
            elif not self._link_again(before, held, folder, staged):
                self._fill(folder, staged, before, held, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
                self._restored[before["inode"]] = path
                self._follow_with_links(before, folder, staged)
            if self._seen[path] and not signature:
                os.rename(staged, name, src_dir_fd=folder, dst_dir_fd=folder)
            elif not move_over(folder, staged, name, signature):
                self.left.append(path)

    def _link_again(self, before: State, held: Path | None, folder: int, staged: str) -> bool:
        """Restores a hard link to another of the file's names. Returns whether it could."""
        if before["links"] == 1:
            return False
        other, moved = self._restored.get(before["inode"]), self._removed.get(before["inode"], ())
        kept = (("/", str(link)[1:]) for link in (f"{held}.link", *moved))
        for top, name in [(self._top, other)] if other else kept:
            if is_same(name, state_now(top, name), before):
                os.link(os.path.join(top, name), staged, dst_dir_fd=folder, follow_symlinks=False)
                return True
        return False

    @cached_property
    def _kept_links(self) -> dict[int, list[Path]]:
        return _links_in(self._versions)

    def _follow_with_links(self, before: State, folder: int, staged: str) -> None:
        """The file comes back as a copy, so its names that earlier runs removed belong to that."""
        for link in self._kept_links.pop(before["inode"], ()) if before["links"] > 1 else ():
            with suppress(OSError):
                link.unlink()
                os.link(staged, link, src_dir_fd=folder)

    def _fill(self, folder: int, name: str, before: State, held: Path | None, flags: int) -> None:
        if held:
            if not flags & os.O_CREAT:
                os.chmod(name, 0o600, dir_fd=folder)
            if not os.access(held, os.R_OK):
                held.chmod(0o600)
            with (
                held.open("rb") as source,
                open(os.open(name, flags, 0o600, dir_fd=folder), "wb") as copy,
            ):
                file_versions.copy_bytes(source.fileno(), copy.fileno(), before["size"])
                copy.truncate(before["size"])
                os.fsync(copy.fileno())
        os.utime(name, ns=(before["modified"],) * 2, dir_fd=folder, follow_symlinks=False)
        if stat.S_ISREG(os.lstat(name, dir_fd=folder).st_mode):
            os.chmod(name, before["mode"], dir_fd=folder)
