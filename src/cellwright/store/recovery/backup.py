"""A backup of a home is a zip of its files, less those that can be made again.

Names are percent-encoded, as code may use any bytes in one. An entry's comment is its time of
modification in nanoseconds, and a link's content is its target.
"""

import os
import shutil
import stat
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from urllib.parse import quote, unquote_to_bytes

from cellwright.errors import Refusal
from cellwright.folder import Folder
from cellwright.store.blobs import holding_blobs
from cellwright.store.damage import damaged, naming_damage
from cellwright.store.database import copy_database, format_of, reading
from cellwright.store.recovery.check import find_damage
from cellwright.store.recovery.replacing import REPLACED, STORE, replace_from, staging
from cellwright.store.unclaimed import RECORD

_COMMENT = b"Cellwright backup, format 1"
_SQLITE = b"SQLite format 3\0"
# What is not listed here is backed up, so that nothing new is forgotten.
_LEFT_OUT = (
    *("/environments", "/cache", "/download-cache", "/downloads", "/signing-in", "/run"),
    *("/backups", f"/{REPLACED}", f"/{RECORD}", f"/{STORE}*", "/.*", "/*.lock", "/*.port"),
    *("/*.log", "/*.log.1", "/workspaces/*/*.log", "/workspaces/*/*.log.1"),
    *("/workspaces/*/tmp", "/workspaces/*/clean-room"),
)


def _is_backed_up(path: str) -> bool:
    return path.count("/") > 2 or not any(map(PurePosixPath("/", path).match, _LEFT_OUT))


def back_up(home: Path, target: Path) -> int:
    """Writes the backup while a daemon may be at work, and gives the number of its files."""
    if not (home / STORE).exists():
        raise Refusal("not_found", f"{home} has no store to back up. Name the home with --home.")
    if target.exists() and not (target.is_file() and _is_backup(target)):
        raise Refusal("invalid_input", f"{target} exists, and is no backup. Name another file.")
    if not target.parent.is_dir():
        raise Refusal("not_found", f"There is no folder {target.parent}. Make it first.")
    with holding_blobs(home), staging(home) as staged, naming_damage():
        # First, as files are on disk before the rows that name them.
        with reading(home / STORE) as sql:
            if not format_of(sql, home / STORE):
                raise damaged("it is empty")
            copy_database(sql, staged / STORE)
        if damage := find_damage(staged / STORE, home):
            raise damaged(damage)
        _require_private(target, home, staged / STORE)
        place = Folder(target.parent, str(target.parent))
        with place.replacing(target.name, mode=0o600) as file, zipfile.ZipFile(file, "w") as zipped:
            zipped.comment = _COMMENT
            zipped.write(staged / STORE, STORE, zipfile.ZIP_DEFLATED, compresslevel=1)
            for path, name, folder in _entries(home.resolve()):
                # A kernel may remove a file at any moment.
                with suppress(FileNotFoundError):
                    _add(zipped, path, name, folder)
            return sum(not entry.is_dir() for entry in zipped.infolist())


def _is_backup(path: Path) -> bool:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as zipped:
        return zipped.comment == _COMMENT
    return False


def _require_private(target: Path, home: Path, store: Path) -> None:
    if target.is_relative_to(home.resolve()):
        raise Refusal("invalid_input", f"{target} is in the home itself. Name a file elsewhere.")
    with reading(store) as sql:
        roots = sql.execute("SELECT DISTINCT root FROM workspaces").fetchall()
    for (root,) in roots:
        if target.is_relative_to(root):
            raise Refusal(
                "denied",
                f"A backup holds your secrets and sign-ins, and agents can read what is in {root}. "
                "Name a file outside your projects.",
            )


def _entries(home: Path) -> Iterator[tuple[str, str, int]]:
    """Each one's path in the home, its name and its open folder. No link is followed."""
    for top, folders, files, folder in os.fwalk(home):
        paths = {name: os.path.relpath(f"{top}/{name}", home) for name in (*folders, *files)}
        folders[:] = [name for name in folders if _is_backed_up(paths[name])]
        yield from ((path, name, folder) for name, path in paths.items() if _is_backed_up(path))


def _add(zipped: zipfile.ZipFile, path: str, name: str, folder: int) -> None:
    status = os.lstat(name, dir_fd=folder)
    entry = zipfile.ZipInfo(quote(os.fsencode(path)) + "/" * stat.S_ISDIR(status.st_mode))
    entry.external_attr, entry.comment = status.st_mode << 16, b"%d" % status.st_mtime_ns
    if stat.S_ISDIR(status.st_mode):
        zipped.writestr(entry, b"")
    elif stat.S_ISLNK(status.st_mode):
        zipped.writestr(entry, os.readlink(os.fsencode(name), dir_fd=folder))
    elif stat.S_ISREG(status.st_mode):
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        with open(descriptor, "rb") as source, zipped.open(entry, "w", force_zip64=True) as copy:
            shutil.copyfileobj(source, copy)


def unpack(backup: Path, staged: Path) -> None:
    """Reads all of a backup, or of a copy of store.db alone, before anything is replaced."""
    with backup.open("rb") as file:
        is_store = file.read(len(_SQLITE)) == _SQLITE
    if is_store:
        if not (damage := find_damage(backup, None)):
            with reading(backup) as sql:
                copy_database(sql, staged / STORE)
    elif _is_backup(backup):
        try:
            _extract(backup, staged)
            damage = find_damage(staged / STORE, staged)
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError) as error:
            damage = str(error)
    else:
        damage = "`cellwright backup` did not write it, or it is cut short"
    if not damage:
        with reading(staged / STORE) as sql:
            damage = None if format_of(sql, backup) else "it holds no store"
    if damage:
        raise Refusal(
            "invalid_input",
            f"{backup} is no whole backup, so nothing was changed: {damage}. Name another.",
        )


def _extract(backup: Path, staged: Path) -> None:
    links = {}
    with zipfile.ZipFile(backup) as zipped:
        zipped.getinfo(STORE)
        for entry in zipped.infolist():
            path = PurePosixPath(os.fsdecode(unquote_to_bytes(entry.filename)))
            if path.is_absolute() or ".." in path.parts:
                raise ValueError(f"{entry.filename} leads out of the home")
            mode, target = entry.external_attr >> 16, staged / path
            if stat.S_ISDIR(mode):
                target.mkdir(mode & 0o777 | 0o700)
            elif stat.S_ISLNK(mode):
                links[target] = zipped.read(entry)
            else:
                with zipped.open(entry) as source, target.open("xb") as copy:
                    shutil.copyfileobj(source, copy)
                target.chmod(mode & 0o777)
                if entry.comment:
                    os.utime(target, ns=(int(entry.comment), int(entry.comment)))
    # Last, and only in real folders, so that nothing is written through one.
    if not all(link.parent.is_dir() for link in links):
        raise ValueError("a link has no folder")
    for link, leads_to in links.items():
        os.symlink(leads_to, link)


def put_back(staged: Path, home: Path) -> Path:
    """Replaces the home's files with what `unpack` has read. Gives where the old ones are now."""
    is_whole_home = os.listdir(staged) != [STORE]
    others = filter(_is_backed_up, os.listdir(home)) if is_whole_home else ()
    return replace_from(staged, home, list(others))
