"""Undo without a watcher: files are copied before each run, and compared after it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cellwright import limits
from cellwright.guest import file_rules, file_signatures, file_versions
from cellwright.guest.file_versions import State
from cellwright.guest.syncing import make_folders, sync_path
from cellwright.text import size


class ProjectTooLarge(Exception):
    """The project is too large to copy before each run. The text gives the limit."""


def walk(top: str) -> Iterator[str]:
    """Lists the project, less environments and .git, which are large and closed to writes."""
    pending = [""]
    for folder in pending:
        with suppress(OSError), os.scandir(os.path.join(top, folder)) as entries:
            for entry in entries:
                is_folder = entry.is_dir(follow_symlinks=False)
                if entry.name == ".git" or file_signatures.is_by_product(entry.name):
                    continue
                if not (is_folder and file_rules.is_environment(entry.path)):
                    yield folder + entry.name
                    if is_folder and not os.path.ismount(entry.path):
                        pending.append(f"{folder}{entry.name}/")


def states_in(top: str, undo_size: int, but: tuple[str, ...]) -> dict[str, State]:
    """Each path's state, except below `but`: absolute paths that end in a slash."""
    states: dict[str, State] = {}
    room = most = min(undo_size, limits.SNAPSHOT_BYTES)
    for path in walk(top):
        if not f"{top}/{path}/".startswith(but) and (state := file_versions.state_of(top, path)):
            states[path], room = state, room - state.get("size", 0)
            if len(states) > limits.SNAPSHOT_FILES:
                raise ProjectTooLarge(f"it has over {limits.SNAPSHOT_FILES:,} files")
            if room < 0:
                raise ProjectTooLarge(f"it holds over {size(most)}")
    return states


class Snapshots:
    """One workspace's copies of the project's files, each as it was before the latest run."""

    def __init__(self, top: str, folder: Path) -> None:
        self._top, self._folder = top, folder
        self._copies: dict[str, tuple[State, str]] = {}

    def take(
        self,
        journal: file_versions.ChangeJournal,
        undo_size: int,
        but: tuple[str, ...],
        is_alone: bool,
    ) -> None:
        """Copies changed files. Old copies go only if `is_alone`: other journals may need them."""
        states, copies = states_in(self._top, undo_size, but), {}
        make_folders(self._folder, 0o700)
        for path, state in states.items():
            known = self._copies.get(path)
            if known and known[0] == state:
                copies[path] = known
            elif state["kind"] == "file":
                copy = str(self._folder / os.urandom(8).hex())
                with suppress(FileNotFoundError, PermissionError):
                    file_versions.copy_file(f"{self._top}/{path}", copy, state["size"])
                    copies[path] = state, copy
        self._copies = copies
        file_versions.outwait_tick(max((s.get("changed", 0) for s in states.values()), default=0))
        whole = {path: (state, copies.get(path, (0, None))[1]) for path, state in states.items()}
        journal.note(whole=whole, but=but)
        sync_path(self._folder)
        journal.sync()
        wanted = {copy for _, copy in copies.values()}
        for copy in map(str, self._folder.iterdir()) if is_alone else ():
            if copy not in wanted:
                os.unlink(copy)
