"""What git has done in a project, read from its files. git would obey their configuration."""

import hashlib
import os
import re
import struct
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cellwright.errors import Refusal
from cellwright.folder import Entry, Folder
from cellwright.guest.file_rules import is_tracked, start_of

_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_LARGEST_BYTES = 50_000_000
_MOST_STEPS = 5
_LOCK_LOOKS = 100
_OLD_LOCK_SECONDS = 30
_OBJECT_HASHES = ("sha1", "sha256")
_POP_NS = 5 * 10**9
# A regular file's entry, with no times, inode, owner or size.
_FORGOTTEN_ENTRY = re.compile(rb"\0{26}\x81[\xa4\xed]\0{12}")


class _Repository(NamedTuple):
    top: Path
    git: Path


def _repository_of(folder: Path) -> _Repository | None:
    """The folder may be anywhere in a repository, a worktree or a submodule."""
    for top in (folder, *folder.parents):
        if os.path.lexists(git := top / ".git"):
            if (pointer := _text_of(git)).startswith("gitdir: ") and "\0" not in pointer:
                git = top / pointer.removeprefix("gitdir: ")
            return _Repository(top, git)
    return None


def _settled_index(git: Path) -> bytes:
    """git changes files first, and its index last. A lock that is old was left by a crash."""
    with suppress(OSError):
        for _ in range(_LOCK_LOOKS):
            if time.time() - (git / "index.lock").stat().st_mtime > _OLD_LOCK_SECONDS:
                break
            time.sleep(0.05)
    return start_of(str(git / "index"), _LARGEST_BYTES)


def is_from_git(folder: Path, file: Entry) -> bool:
    """Whether git wrote this very file, as in a checkout, a reset or a stash."""
    if (repository := _repository_of(folder)) is None:
        return False
    index = _settled_index(repository.git)
    seconds, nanoseconds = divmod(file.modified_ns, 10**9)
    words = (seconds, nanoseconds, file.inode, file.size)
    when, exactly, inode, size = (re.escape(struct.pack(">I", n % 2**32)) for n in words)
    # In every version, an entry has the time, device, inode, mode, user, group and size in a row.
    entry = rb"%s(?:%s|\0{4}).{4}%s.{12}%s" % (when, exactly, inode, size)
    return bool(re.search(entry, index, re.DOTALL)) or _is_popped(repository, index, folder, file)


def _is_popped(repository: _Repository, index: bytes, folder: Path, file: Entry) -> bool:
    """`stash pop` writes a file that git has stored, and then an index that forgets its state."""
    with suppress(OSError, Refusal):
        after = (repository.git / "index").stat().st_mtime_ns - file.modified_ns
        if 0 <= after < _POP_NS and _FORGOTTEN_ENTRY.search(index):
            objects = repository.git / _text_of(repository.git / "commondir") / "objects"
            with Folder(folder, "the project").open(os.path.basename(file.path)) as content:
                digests = [hashlib.new(kind, b"blob %d\0" % file.size) for kind in _OBJECT_HASHES]
                while piece := content.read(1 << 20):
                    for digest in digests:
                        digest.update(piece)
            return any(_has_object(objects, digest.digest()) for digest in digests)
    return False


def _has_object(objects: Path, name: bytes) -> bool:
    is_loose = (objects / name.hex()[:2] / name.hex()[2:]).exists()
    packs = objects.glob("pack/*.idx")
    return is_loose or any(name in start_of(str(pack), _LARGEST_BYTES) for pack in packs)


def has_git_removed(folder: Path, name: str, written_ns: int) -> bool:
    """Whether git has been at work since a missing file was written, and does not expect it."""
    if repository := _repository_of(folder):
        index = _settled_index(repository.git)
        with suppress(OSError):
            if (repository.git / "index").stat().st_mtime_ns >= written_ns:
                return not is_tracked(str((folder / name).relative_to(repository.top)), index)
    return False


def commit_of(root: Path) -> str | None:
    """The hash of HEAD."""
    if (repository := _repository_of(root)) is None:
        return None
    git = repository.git
    common = git / _text_of(git / "commondir")
    value = _text_of(git / "HEAD")
    for _ in range(_MOST_STEPS):
        if (name := value.removeprefix("ref: ")).startswith("refs/") and ".." not in name:
            value = _text_of(common / name) or _packed(common, name)
    return value if _COMMIT.fullmatch(value) else None


def _packed(common: Path, name: str) -> str:
    lines = (line.partition(" ") for line in _text_of(common / "packed-refs").splitlines())
    return next((commit for commit, _, ref in lines if ref == name), "")


def _text_of(path: Path) -> str:
    # git's files may name a path with a null character in it.
    return "" if "\0" in str(path) else os.fsdecode(start_of(str(path), _LARGEST_BYTES)).strip()
