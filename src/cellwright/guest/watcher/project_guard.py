"""Guards a project's files: it hides secrets, protects paths, and keeps versions for undo.

The daemon gives it rules through a folder that code cannot see, so that the guard outlasts it:

    current       a link whose text is `JOURNAL VERSION`: where changes go, and the rules' version
    rules.json    the patterns, the protected paths, the limit, and what a person has allowed
    JOURNAL/      a run's changes and refusals, as file_versions.py writes them
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import hashlib
import json
import os
import re
import shutil
import stat
from typing import Any

from cellwright.guest import file_rules, file_versions
from cellwright.guest.file_signatures import missed_and_listed
from cellwright.guest.watcher.path_resolver import ResolvedPath

_MOST_REFUSALS = 50
_LARGEST_SHOWN_BYTES = 10_000_000
# New bytecode is refused: Python checks it only by second and size, and the host would run it too.
_NEW_BYTECODE = re.compile(r"(?!.*(-packages|/lib/python[\d.]+)/).*\.pyc\.\d+$")
# Outside the project, programs look for these by themselves, and do without.
_NOT_DATA = re.compile(
    r"/(tmp|etc|usr|proc|sys|dev|run|s?bin|lib\w*|snap|nix|var/(lib|cache|run))(/|$)|/(opt|var)$|.*/\."
    r"|.*(\.(toml|cfg|ini|py|pyc)|/(node_modules|package\.json|HEAD|bin/[^/]+))$"
)
_OWNER_OF_NAMESPACE, _DETACH_UNFOLLOWED = 0xB701, 2 | 8


class CallDenied(Exception):
    """Fails the system call with this errno."""

    def __init__(self, number: int = errno.EACCES) -> None:
        self.number = number


class ProjectGuard:
    """Judges each use of a path. Its methods raise CallDenied to refuse one."""

    def __init__(self, options: dict[str, Any], process: int) -> None:
        self._top: str = options["top"]
        self._folder: str = options["changes"]
        self._is_project: bool = options["is_project"]
        # A shell command has one journal for all of its life.
        self._own_journal: str | None = options["journal"]
        # Where secret files are looked for: the project, and the sources of editable installs.
        self._guarded = tuple(f"{folder}/" for folder in options["guarded"])
        self._forbidden = tuple(f"{folder}/" for folder in options["forbidden"])
        self._ours = tuple(f"{folder}/" for folder in options["ours"])
        self._exempt = tuple(f"{folder}/" for folder in options["exempt"])
        self._unwritable: list[str] = options["unwritable"]
        # All that the sandbox shows. None where there is no sandbox.
        self._shown = options["shown"] and tuple(f"{path}/" for path in options["shown"])
        self._masked = set(options["masked"])
        self._process = process
        self._had_open = False
        self._copies = file_versions.DatabaseCopies(f"{self._folder}/spares-{os.getpid()}")
        self._current = ["", ""]
        self._set_rules({})
        self._use_journal("unclaimed")

    def _set_rules(self, rules: dict[str, Any]) -> None:
        self._patterns = rules.get("patterns", {})
        self._file_rules: file_rules.FileRules | None = None
        self._protected = tuple(f"{p}/" for p in (*self._unwritable, *rules.get("protected", ())))
        self._readable, self._losable = set(rules.get("read", ())), set(rules.get("lose", ()))
        self._limit = rules.get("limit", 0)

    @property
    def _rules(self) -> file_rules.FileRules:
        """The file rules, compiled on first use, as many commands never need them."""
        if self._file_rules is None:
            self._file_rules = file_rules.FileRules(**self._patterns)
        return self._file_rules

    def _use_journal(self, name: str) -> None:
        folder = f"{self._folder}/{name}"
        self.journal = file_versions.ChangeJournal(self._top, folder, self._limit, self._copies)
        self._refused: set[tuple[str, str]] = set()
        self._has_listed_top = False

    def reload(self) -> None:
        try:
            name, version = os.readlink(f"{self._folder}/current").split()
        except FileNotFoundError:
            return
        name = self._own_journal or name
        if version != self._current[1]:
            with open(f"{self._folder}/rules.json", "rb") as file:
                self._set_rules(json.load(file))
            for path in self._masked & self._readable:
                self._masked.discard(path)
                _unmount(self._process, path)
        if name != self._current[0]:
            self._use_journal(name)
        self._current = [name, version]

    def close(self, used: dict[str, list[Any]]) -> None:
        """Cleans up. A shell command's record goes into its journal, as no kernel takes it."""
        shutil.rmtree(self._copies.folder, ignore_errors=True)
        if self._own_journal and not self._is_project:
            with contextlib.suppress(OSError):
                self.reload()
                self.journal.note(**missed_and_listed(self._top, used))

    def note_open(self, paths: list[str]) -> None:
        """Journals the files that are open, so that undo does not restore one that is in use."""
        inner = [one for one in map(self.in_project, paths) if one]
        if inner or self._had_open:
            with contextlib.suppress(OSError):
                self.reload()
                self.journal.note(open=inner)
        self._had_open = bool(inner)

    def _note_refusal(self, why: str, path: str, **more: Any) -> None:
        if (why, path) not in self._refused and len(self._refused) < _MOST_REFUSALS:
            self._refused.add((why, path))
            with contextlib.suppress(OSError):
                self.journal.note(refused=why, file=path, **more)

    def _refuse(self, why: str, path: str, number: int = errno.EACCES, **more: Any) -> CallDenied:
        self._note_refusal(why, path, **more)
        return CallDenied(number)

    def in_project(self, path: str) -> str | None:
        is_inside = self._is_project and (path + "/").startswith(self._top + "/")
        is_inside = is_inside and not (path + "/").startswith(self._exempt)
        return path[len(self._top) + 1 :] or "." if is_inside else None

    def looking(self, path: ResolvedPath) -> None:
        """Hides forbidden paths, and reports a link out of the project, which looks missing."""
        if path.links and self._shown and not (path.real + "/").startswith(self._shown):
            for link, target in reversed(path.links):
                if self.in_project(link) and os.path.exists(target):
                    self.reload()
                    self._note_refusal("link", link, target=os.path.realpath(target))
                    break
        # Its own name still shows, or a listing of the folder above would fail.
        if path.real.startswith(self._forbidden) and not self._is_own(path.real):
            raise CallDenied(errno.ENOENT)

    def seeking(self, path: str, is_listing: bool) -> None:
        """Reports a lookup outside the project, where a glob would silently find nothing."""
        if not (self._is_project and self._shown) or (path + "/").startswith(self._shown):
            return
        is_on_the_way = any(one.startswith(path + "/") for one in self._shown)
        is_data = path != "/" and not _NOT_DATA.match(path) and (is_listing or not is_on_the_way)
        if is_data and not (path + "/").startswith(self._ours) and os.path.exists(path):
            self.reload()
            self._note_refusal("above" if is_on_the_way else "outside", path)

    def listing(self, path: str) -> None:
        """Shows bundles as empty to a walk from the top, which would count each input twice."""
        bundles = f"{self._top}/bundles"
        if self._is_project and path == self._top:
            self.reload()
            self._has_listed_top = True
        elif self._has_listed_top and bundles in (path, os.path.dirname(path)):
            self.reload()
            names = os.listdir(path) if path == bundles else [os.path.basename(path)]
            published = [name for name in names if f"{bundles}/{name}/" in self._protected]
            if self._has_listed_top and published and published == names:
                raise self._refuse("bundles", bundles, number=0)

    def _is_own(self, path: str) -> bool:
        """Whether a path is in one of the workspace's own folders, or above one."""
        path += "/"
        return path.startswith(self._exempt) or any(one.startswith(path) for one in self._exempt)

    def _is_secret(self, path: str) -> bool:
        folder = next((one for one in self._guarded if path.startswith(one)), None)
        return folder is not None and self._rules.is_secret(path[len(folder) :])

    def _is_withheld(self, path: str) -> bool:
        if path in self._readable or not self._is_secret(path):
            return False
        with contextlib.suppress(OSError):
            is_own = self.journal.is_own(self.in_project(path) or "")
            return not (is_own or stat.S_ISDIR(os.lstat(path).st_mode))
        return False

    def reading(self, path: str, thread: int, is_quiet: bool) -> bytes | None:
        """Checks a read. Returns the content to show in place of the file's, if any."""
        if not path.startswith(self._guarded) or path.startswith(self._exempt):
            return None
        self.reload()
        if self._is_withheld(path):
            is_git = os.path.basename(os.readlink(f"/proc/{thread}/exe")) == "git"
            if is_git and (shown := _for_git(path)) is not None:
                return shown
            raise CallDenied if is_quiet else self._refuse("secret", path)
        if file_rules.is_git_configuration(path) and path not in self._readable:
            content = file_rules.start_of(path, _LARGEST_SHOWN_BYTES)
            if (shown := file_rules.without_passwords(content)) != content:
                return shown
        return None

    def changing(self, path: str, change: file_versions.Change) -> None:
        if _NEW_BYTECODE.match(path):
            raise CallDenied
        if (inner := self.in_project(path)) is None:
            return
        self.reload()
        self._require_changeable(path, inner)
        self._keep_version(inner, change)

    def _require_changeable(self, path: str, inner: str) -> None:
        if (path + "/").startswith(self._forbidden):
            raise CallDenied
        if (path + "/").startswith(self._protected) or self._rules.is_protected(self._top, inner):
            # Not reported: git tries to refresh its index on every read, and copes if it cannot.
            raise CallDenied if path.endswith("/index.lock") else self._refuse("protected", path)
        if self._is_withheld(path):
            raise self._refuse("secret", path)

    def _keep_version(self, inner: str, change: file_versions.Change) -> None:
        path = f"{self._top}/{inner}"
        database = file_versions.database_of(path)
        may_lose = not self._losable.isdisjoint((path, database, file_versions.ANY_FILE))
        try:
            self.journal.before(inner, change, may_lose)
        except file_versions.TooLarge as error:
            # SQLite needs its journal even to read, and cannot write the database itself.
            if database != path and error.is_alone and error.path != inner:
                return
            large = f"{self._top}/{error.path}" if error.is_alone else file_versions.ANY_FILE
            raise self._refuse("large", large) from None
        except OSError as error:
            number = error.errno or errno.EIO
            raise self._refuse("unkept", path, number, cause=error.strerror) from None

    def naming(self, pairs: list[tuple[str, str]], is_move: bool) -> None:
        """Checks a rename or link, and keeps versions. The first pair is the call's own."""
        (old, new), are_inside = pairs[0], [bool(self.in_project(path)) for path in pairs[0]]
        if not (any(are_inside) or old.startswith(self._guarded)):
            return
        # Fails as if between two disks, so that the program copies, and each step is seen.
        if not all(are_inside):
            raise CallDenied(errno.EXDEV)
        self.reload()
        for old, new in pairs:
            for path in (old, new):
                self._require_changeable(path, str(self.in_project(path)))
        self._keep_version(str(self.in_project(pairs[0][1])), "remove" if is_move else "add")
        for old, new in pairs:
            self._keep_version(str(self.in_project(new)), "add")
            self._keep_version(str(self.in_project(old)), "add")


def _for_git(path: str) -> bytes | None:
    """Returns a tracked secret's bytes if git has them, else stars. git stops at a refusal."""
    folder = os.path.dirname(path)
    while folder != "/" and not os.path.isdir(f"{folder}/.git"):
        folder = os.path.dirname(folder)
    index = file_rules.git_index(folder)
    if not file_rules.is_tracked(path[len(folder) + 1 :], index):
        return None
    content = file_rules.start_of(path, _LARGEST_SHOWN_BYTES)
    name = hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False)
    return content if name.digest() in index else b"*" * os.lstat(path).st_size


def _unmount(process: int, path: str) -> None:
    """Takes the mask off a secret file, in the mount namespace of that process."""
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        libc, mounts = ctypes.CDLL(None), os.open(f"/proc/{process}/ns/mnt", os.O_RDONLY)
        libc.setns(fcntl.ioctl(mounts, _OWNER_OF_NAMESPACE), 0)
        if libc.setns(mounts, 0) == 0:
            libc.umount2(os.fsencode(path), _DETACH_UNFOLLOWED)
    finally:
        os._exit(0)
