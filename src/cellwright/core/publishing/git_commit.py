"""A project's present commit, read from git's files. git itself would obey their configuration."""

import os
import re
from pathlib import Path

from cellwright.guest.file_rules import start_of

_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_LARGEST_BYTES = 50_000_000
_MOST_STEPS = 5


def commit_of(root: Path) -> str | None:
    """The hash of HEAD. The root may be a folder of the repository, a worktree or a submodule."""
    git = next(
        (one / ".git" for one in (root, *root.parents) if os.path.lexists(one / ".git")), None
    )
    if git is None:
        return None
    if (pointer := _text_of(git)).startswith("gitdir: "):
        git = git.parent / pointer.removeprefix("gitdir: ")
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
