"""File access that cannot leave one folder, whatever links are planted in it."""

from __future__ import annotations

import errno
import functools
import hashlib
import operator
import os
import secrets
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import BinaryIO, Literal

from cellwright.errors import ErrorCode, Refusal
from cellwright.guest.syncing import sync_folder
from cellwright.safe_rename import move_away, move_over, signature_of
from cellwright.text import shorten

STAGED_PREFIX = ".cellwright-"
# Less is read or written quicker than a thread can be asked to.
SMALL_BYTES = 64 << 10
_OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW

Kind = Literal["file", "folder", "link", "special"]
_KINDS: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}


@dataclass(frozen=True)
class Entry:
    """A file, folder or link, as `lstat` describes it."""

    path: str
    kind: Kind
    size: int
    modified_ns: int
    inode: int
    mode: int
    # The ctime. Unlike the time of writing, no program can set it.
    changed_ns: int = field(default=0, compare=False)

    @property
    def signature(self) -> str:
        """Changes when the file is written or replaced, and survives a rename."""
        return signature_of(self.inode, self.size, self.modified_ns)

    @property
    def private_mode(self) -> int | None:
        return private_mode(self.mode)

    @classmethod
    def of(cls, path: str, status: os.stat_result) -> Entry:
        kind = _KINDS.get(stat.S_IFMT(status.st_mode), "special")
        mode = stat.S_IMODE(status.st_mode)
        facts = status.st_size, status.st_mtime_ns, status.st_ino, mode, status.st_ctime_ns
        return cls(path, kind, *facts)


def private_mode(mode: int) -> int | None:
    """A file's permissions if not everyone may read it, for its copies to keep. Otherwise None."""
    return None if mode & 0o044 == 0o044 else mode & 0o777 | 0o400


def strictest(*modes: int | None) -> int | None:
    """The permissions that all the modes give. None stands for no restriction."""
    given = [mode for mode in modes if mode is not None]
    return functools.reduce(operator.and_, given) if given else None


def is_hidden(path: str) -> bool:
    return any(part.startswith(".") and part not in (".", "..") for part in path.split("/"))


def sha256_of(file: BinaryIO, copy: BinaryIO | None = None) -> str:
    """Hashes a file, and writes it to any `copy`. Python 3.9 lacks hashlib.file_digest."""
    digest = hashlib.sha256()
    while piece := file.read(1 << 20):
        digest.update(piece)
        if copy:
            copy.write(piece)
    return digest.hexdigest()


def _real_path(whole: str) -> str:
    """os.path.realpath of an absolute path, at a third of the cost if no link is on the way."""
    start = ""
    for name in whole.split("/")[1:]:
        if name in ("", ".", ".."):
            return os.path.realpath(whole)
        start = f"{start}/{name}"
        try:
            if stat.S_ISLNK(os.lstat(start).st_mode):
                return os.path.realpath(whole)
        except OSError:
            continue
    return whole


class Folder:
    """A folder that paths cannot lead out of.

    Paths are resolved first, then opened a step at a time without following links. A link that
    appears between the two steps therefore fails the call instead of leading out.
    """

    def __init__(
        self, top: Path, label: str, is_private: Callable[[str], bool] = lambda path: False
    ) -> None:
        self.top = top
        self.label = label
        self._is_private = is_private
        # Paths are handled as text, since pathlib would take most of the time for a small file.
        self._inside = os.path.join(top, "")

    def locate(self, path: str) -> str:
        """The link-free path relative to the top; "." for the top itself."""
        try:
            resolved = _real_path(path if path.startswith("/") else self._inside + path)
        except (OSError, ValueError):
            with self.explained(path):
                raise
        if not f"{resolved}/".startswith(self._inside):
            raise Refusal(
                "outside_root",
                f"{shorten(path, 200)} leads outside {self.label}. Use a path inside it.",
            )
        relative = resolved[len(self._inside) :] or "."
        if self._is_private(relative):
            raise Refusal(
                "denied", f"{path} holds Cellwright's own data or credentials. Use another path."
            )
        return relative

    def hides(self, relative: str) -> bool:
        """Whether `entries` leaves that path out."""
        return self._is_private(relative)

    def find(self, path: str) -> Entry | None:
        return self.entry_at(self.locate(path))

    def entry_at(self, relative: str) -> Entry | None:
        """As `find`, once the path's folder is located. A link at its end is not followed."""
        try:
            return Entry.of(relative, os.lstat(self._inside + relative))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError:
            with self.explained(relative):
                raise

    def entries(self, path: str) -> list[Entry]:
        relative = self.locate(path)
        with self.explained(path), self.opened_folder(relative) as folder:
            found = []
            for name in sorted(os.listdir(folder)):
                child = name if relative == "." else f"{relative}/{name}"
                if not self._is_private(child):
                    with suppress(FileNotFoundError):
                        found.append(Entry.of(child, os.lstat(name, dir_fd=folder)))
            return found

    def open(self, path: str) -> BinaryIO:
        with self.parent_of(path) as (folder, name):
            # Without O_NONBLOCK, opening a named pipe would wait for ever.
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        kind = Entry.of(path, os.fstat(descriptor)).kind
        if kind != "file":
            os.close(descriptor)
            what = "a folder" if kind == "folder" else "not a regular file"
            raise Refusal("invalid_input", f"{path} is {what}. Name a file.")
        return os.fdopen(descriptor, "rb")

    def sha256(self, path: str) -> str:
        with self.open(path) as file:
            return sha256_of(file)

    @contextmanager
    def replacing(self, path: str, mode: int | None = None) -> Iterator[BinaryIO]:
        """Write a file that takes the place of `path` only once it is whole and on disk."""
        with self.staging(path, mode) as staged:
            yield staged.file
            staged.seal()
            staged.publish()

    @contextmanager
    def staging(
        self, path: str, mode: int | None = None, prefix: str = STAGED_PREFIX
    ) -> Iterator[StagedFile]:
        existing = self.entry_at(relative := self.locate(path))
        if existing and existing.kind == "folder":
            raise Refusal("invalid_input", f"{path} is a folder. Name a file.")
        if mode is None and existing:
            mode = existing.mode
        with self.explained(path), self.opened_folder(os.path.dirname(relative), True) as folder:
            staged = StagedFile(folder, relative, mode, prefix)
            try:
                yield staged
            finally:
                staged.discard()

    def make_folder(self, path: str) -> None:
        with self.explained(path), self.opened_folder(self.locate(path), create=True):
            pass

    def remove(self, path: str) -> None:
        """Remove a file, a link (not what it points to) or an empty folder."""
        named = PurePosixPath(path)
        if named.name in ("", ".."):
            self.locate(path)
            raise Refusal("invalid_input", f"{path} is a folder. Name a file.")
        with self.explained(path), self.opened_folder(self.locate(str(named.parent))) as folder:
            if stat.S_ISDIR(os.lstat(named.name, dir_fd=folder).st_mode):
                self.locate(path)
                os.rmdir(named.name, dir_fd=folder)
            else:
                os.unlink(named.name, dir_fd=folder)
            sync_folder(folder)

    def remove_if_unchanged(self, seen: Entry) -> bool:
        with self.parent_of(seen.path) as (folder, name):
            with spare_name(folder) as aside:
                is_removed = move_away(folder, name, aside, seen.signature)
            sync_folder(folder)
        return is_removed

    @contextmanager
    def parent_of(self, path: str, create: bool = False) -> Iterator[tuple[int, str]]:
        parent, _, name = self.locate(path).rpartition("/")
        with self.explained(path), self.opened_folder(parent, create) as folder:
            yield folder, name

    @contextmanager
    def opened_folder(self, relative: str, create: bool = False) -> Iterator[int]:
        """Yields a descriptor of the folder. `relative` must have no links in it."""
        folder = os.open(self.top, _OPEN_FOLDER)
        try:
            for name in (one for one in relative.split("/") if one not in ("", ".")):
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=folder)
                        sync_folder(folder)
                parent, folder = folder, os.open(name, _OPEN_FOLDER, dir_fd=folder)
                os.close(parent)
            yield folder
        finally:
            os.close(folder)

    @contextmanager
    def explained(self, path: str) -> Iterator[None]:
        """Turns the system's errors about that path into refusals."""
        try:
            yield
        except FileNotFoundError as error:
            raise self.missing(shorten(path, 200)) from error
        except OSError as error:
            cause = f"{shorten(path, 200)} in {self.label}: {error.strerror}."
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                advice = "Free some space, then try again."
                raise Refusal("runtime_unavailable", f"{cause} {advice}") from error
            code: ErrorCode = "denied" if isinstance(error, PermissionError) else "invalid_input"
            raise Refusal(code, f"{cause} Fix that or use another path.") from error
        except ValueError as error:
            shown = shorten(path, 200)
            raise Refusal("invalid_input", f"{shown!r} is not a path. Name a file.") from error

    def missing(self, path: str) -> Refusal:
        return Refusal(
            "not_found", f"There is no {path} in {self.label}. list_files shows what there is."
        )


class StagedFile:
    """A hidden file beside its target, which `publish` moves into place in one step."""

    def __init__(self, folder: int, path: str, mode: int | None, prefix: str) -> None:
        self.name = f"{prefix}{secrets.token_hex(6)}.tmp"
        self._folder = folder
        self._path = path
        self._target = os.path.basename(path)
        self._is_ours = True
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        # Whoever opened it before a chmod could go on reading.
        first = 0o666 if mode is None else 0o600
        self.file: BinaryIO = os.fdopen(os.open(self.name, flags, first, dir_fd=folder), "wb")
        if mode is not None:
            os.fchmod(self.file.fileno(), mode)

    def _flushed(self) -> Entry:
        self.file.flush()
        return Entry.of(self._path, os.fstat(self.file.fileno()))

    def seal(self) -> Entry:
        self.file.flush()
        os.fsync(self.file.fileno())
        # After the sync, as a file server may date the file only then.
        return self._flushed()

    def leave(self) -> Entry:
        """Leaves the file under its hidden name, for the caller to sync and move or remove."""
        self.file.close()
        entry = Entry.of(self._path, os.lstat(self.name, dir_fd=self._folder))
        self._is_ours = False
        return entry

    def publish_over(self, signature: str | None) -> bool:
        """As `move_over` does."""
        if is_replaced := move_over(self._folder, self.name, self._target, signature):
            self.discard()
        self.sync_name()
        return is_replaced

    def publish(self) -> None:
        os.rename(self.name, self._target, src_dir_fd=self._folder, dst_dir_fd=self._folder)
        self.sync_name()

    def sync_name(self) -> None:
        sync_folder(self._folder)

    def publish_unsynced(self, name: str | None = None) -> Entry:
        """Moves it into place, or to `name` beside that. Any sync is left to the caller."""
        entry = self._flushed()
        os.rename(self.name, name or self._target, src_dir_fd=self._folder, dst_dir_fd=self._folder)
        self._is_ours = False
        return entry

    def discard(self) -> None:
        if self._is_ours:
            with suppress(FileNotFoundError):
                os.unlink(self.name, dir_fd=self._folder)
        # Closing flushes, which fails again if a full disk is why we are here.
        with suppress(OSError):
            self.file.close()


@contextmanager
def spare_name(folder: int) -> Iterator[str]:
    """A hidden name in the folder. What has it at the end is removed."""
    name = f"{STAGED_PREFIX}{secrets.token_hex(6)}.tmp"
    try:
        yield name
    finally:
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=folder)


def remove_tree(top: Path) -> None:
    """Remove a folder that a kernel has used, even if it made parts of it read-only."""
    if not top.exists():
        return
    if not top.is_symlink():
        top.chmod(0o700)
    for parent, folders, _files in os.walk(top):
        for name in folders:
            child = os.path.join(parent, name)
            if not os.path.islink(child):
                os.chmod(child, 0o700)
    shutil.rmtree(top)
